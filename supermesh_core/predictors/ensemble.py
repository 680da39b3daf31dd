"""The expected error of a prediction, from how the cross-validation networks disagree with it.

The networks are compared at the coarse nodes, so the estimate does not depend on the fine mesh,
its numbering or its partitioning.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.networks import band
from supermesh_core.networks.default_features import build_probe_inputs
from supermesh_core.predictors.fields import Field, split_fields
from supermesh_core.predictors.network import NetworkInputs
from supermesh_core.predictors.projection import compute_local_mean

# The fractions of the squared error, and of the band's, that do not follow the disagreement.
_ERROR_FLOOR, _BAND_FLOOR = 0.2, 0.5
_ORDINARY_DEVIATION_FACTOR, _MAX_CORRECTION_FACTOR = 2.0, 2.0
_EPSILON = 1e-12
CALIBRATION = f"{band.PREFIX}calibration"  # the key of an `ErrorCalibration` among the weights


class Disagreement(NamedTuple):
    """How the folds' networks differ from the main one in a run, in scaled values.

    Attributes
    ----------
    variances
        The mean squared difference at each coarse node, shape (nodes, components).
    deviations, corrections
        Shape (fields,): the root of the mean variance, and the RMS of the folds' correction.
    """

    variances: Array
    deviations: Array
    corrections: Array

    @classmethod
    def from_outputs(
        cls,
        nodes: Nodes,
        fields: Sequence[Field],
        scaled: Array,
        outputs: Array,
        outlier_fraction: float,
    ) -> Disagreement:
        """`outputs` is that of `EnsembleProbe.compute_outputs(scaled)`. See also `Ensemble`."""
        variances = np.square(outputs[1:] - outputs[0], dtype=float).mean(0)
        rank = max(len(variances) - 1 - math.ceil(outlier_fraction * len(variances)), 0)
        variances = variances.clip(max=np.partition(variances, rank, 0)[rank])
        deviations, corrections = (
            np.sqrt([columns.mean(dtype=float) for columns in split_fields(fields, squares)])
            for squares in (variances, (outputs[1:].mean(0) - scaled) ** 2)
        )
        if len(outputs) == 2:  # one fold's difference is noisy, and passes through zero
            variances = compute_local_mean(nodes, variances)
        return cls(variances, deviations + _EPSILON, corrections + _EPSILON)


class ErrorCalibration(NamedTuple):
    """Typical values for a new run inside the training range. Each has shape (fields,).

    Attributes
    ----------
    errors, fold_errors, interpolation_errors
        The relative L2 errors of the final network, a fold's network and interpolation.
    constant_errors
        The error if the coarse field is constant, and so passes through the model.
    deviations, corrections
        See `Disagreement`.
    max_error_ratios
        The largest accepted expected error, over that of interpolation.
    """

    errors: Array
    fold_errors: Array
    interpolation_errors: Array
    constant_errors: Array
    deviations: Array
    corrections: Array
    max_error_ratios: Array

    def estimate_errors(self, disagreement: Disagreement) -> Array:
        """Return each field's expected relative L2 error.

        It is e sqrt(0.2 + 0.8 (d / D)^2), with d the deviation, and e and D the typical values.
        Where e < D, the folds are merely less accurate than the main network; that cannot explain
        a deviation beyond 2 D, which therefore counts in full.
        """
        ratios = disagreement.deviations / self.deviations
        squares = self.errors**2 * (_ERROR_FLOOR + (1 - _ERROR_FLOOR) * ratios**2)
        excess = (ratios - _ORDINARY_DEVIATION_FACTOR).clip(min=0)
        return np.sqrt(squares + (self.deviations**2 - self.errors**2).clip(min=0) * excess**2)

    def estimate_error_factors(self, disagreement: Disagreement) -> Array:
        """Return each field's expected error over the typical one."""
        return self.estimate_errors(disagreement) / self.errors

    def compute_band_factors(
        self, fields: Sequence[Field], disagreement: Disagreement, is_local: bool = True
    ) -> Array:
        """Return the factor on the band at each coarse node, shape (nodes, components).

        Unless `is_local`, it is uniform: barely trained folds do not show where the errors lie.
        """
        counts = [field.components for field in fields]
        profile = disagreement.variances / disagreement.deviations.repeat(counts) ** 2
        error_factors = self.estimate_error_factors(disagreement).repeat(counts)
        return error_factors * np.sqrt(1 + is_local * (1 - _BAND_FLOOR) * (profile - 1))

    def estimate_interpolation_errors(self, disagreement: Disagreement) -> Array:
        """Return interpolation's expected errors, which follow the size of the correction."""
        ratios = disagreement.corrections / self.corrections
        return self.interpolation_errors * ratios.clip(max=_MAX_CORRECTION_FACTOR)


@dataclass(frozen=True)
class Ensemble:
    """The `weights` of the stored folds, and the fine over the coarse cell size by axis.

    At `outlier_fraction` of the nodes, rounded up, the disagreement is clipped to that of the next
    node. At a singular point, such as a trailing edge, it is large in every run and hides the rest.
    """

    weights: Sequence[dict[str, Array]]
    spacing_ratios: Array
    outlier_fraction: float = 1e-3


class EnsembleProbe:
    """Runs the main network, with `main_weights`, and `ensemble` at the coarse nodes."""

    def __init__(
        self, main_weights: dict[str, Array], ensemble: Ensemble, inputs: NetworkInputs
    ) -> None:
        self._inputs, self._spacing_ratios = inputs, ensemble.spacing_ratios
        weights = [main_weights, *ensemble.weights]
        to_tensor = inputs.network.backend.to_tensor
        self._weights = [{name: to_tensor(a) for name, a in arrays.items()} for arrays in weights]

    def compute_outputs(self, scaled: Array, main_encoding: Any = None) -> Array:
        """Map (coarse nodes, components) to (1 + folds, coarse nodes, components), in numpy.

        `main_encoding` is the main network's coarse stage for `scaled`, if that has run already.
        """
        network, coarse_inputs = self._inputs.network, self._inputs.get_coarse_inputs()
        values, outputs = network.backend.to_tensor(scaled), []
        for index, weights in enumerate(self._weights):
            encoded = main_encoding if index == 0 else None
            encoded = encoded or network.encode_coarse(weights, coarse_inputs, values)
            embedded = network.embed_fine(weights, self._probe_inputs, encoded)
            outputs.append(network.backend.to_numpy(network.apply_correction(weights, *embedded)))
        return np.array(outputs)

    @cached_property
    def _probe_inputs(self) -> Any:
        inputs = build_probe_inputs(self._inputs.pair, self._spacing_ratios)
        return self._inputs.network.backend.move_to_device(inputs)
