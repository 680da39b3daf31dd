"""Kernel ridge regression from coarse to fine values, for studies on one fixed pair of meshes.

A prediction is a weighted sum of the fine runs, with weights computed from the coarse runs. In a
linear problem this is exact for the square of a magnitude, such as von Mises stress. The same sum
of the network's errors in those runs is a correction to its prediction.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import convert_to_device
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.mesh.upsampler import match_positions, match_subset
from supermesh_core.predictors.protocol import FieldEstimate

MIN_RESIDUAL = 1e-7  # the rounding error of scaled values in single precision
CORRECTED_NETWORK = "network and regression"  # a predictor's name


@dataclass(frozen=True)
class Kernel:
    """k(a, b) = intercept + a.b / s + exp(-|a - b|^2 / (s width^2)), on the values ** `power`.

    s is the mean squared norm of the training runs. A `width` of 0 omits the Gaussian term.
    `ridge` is added to the diagonal of the Gram matrix. Runs are rows of shape (runs, values).
    """

    power: int
    intercept: int
    width: float
    ridge: float

    def apply_power(self, runs: Array) -> Array:
        """Return `runs ** power` in float64. The other methods take runs in this form."""
        return runs.astype(np.float64) ** self.power

    def invert_power(self, runs: Array) -> Array:
        """Invert `apply_power`, taking negative squares as zero."""
        return runs if self.power == 1 else np.sqrt(runs.clip(min=0))

    def compute_similarity(self, runs: Array, training_runs: Array) -> Array:
        """Return k, shape (runs, training runs)."""
        scale = (training_runs * training_runs).sum(1).mean() or 1.0
        similarity = self.intercept + runs @ training_runs.T / scale
        if self.width:
            squares = cdist(runs, training_runs, "sqeuclidean")
            similarity += np.exp(-squares / (scale * self.width**2))
        return similarity

    def compute_gram(self, training_runs: Array) -> Array:
        """Return the regularised Gram matrix."""
        similarity = self.compute_similarity(training_runs, training_runs)
        return similarity + self.ridge * np.eye(len(training_runs))

    def solve_weights(self, run: Array, training_runs: Array, gram: Array) -> Array:
        """Return the weight of each training run in the prediction for `run`."""
        # Solving is stable for nearly dependent runs; multiplying by the inverse is not.
        return np.linalg.solve(gram, self.compute_similarity(run.reshape(1, -1), training_runs)[0])


@dataclass(frozen=True)
class Regression:
    """The regression of one field.

    Attributes
    ----------
    tolerance
        The largest accepted residual: the RMS error with which the weights reproduce the input.
    coarse, fine
        The scaled values of the training pairs, shape (pairs, nodes * components).
    band
        The half-width of each fine value's band, per unit of residual.
    error_ratio
        The expected relative L2 error, per unit of residual.
    residual_floor
        Is added to the residual in quadrature: a run that the weights happen to reproduce closely
        still has most of the usual error.
    corrects_network
        `fine` holds the fine values minus the network's. There is then no `band`, and the expected
        error is a multiple of the network's.
    """

    kernel: Kernel
    tolerance: float
    coarse: Array
    fine: Array
    band: Array | None = None
    error_ratio: float = 0.0
    residual_floor: float = 0.0
    corrects_network: bool = False

    def predict_values(self, coarse: Array) -> FieldEstimate | None:
        """Predict from shape (nodes, components). Returns None if the residual is too large."""
        kernel, (coarse_runs, gram, fine_runs) = self.kernel, self._training_arrays
        weights = kernel.solve_weights(kernel.apply_power(coarse), coarse_runs, gram)
        reproduced = kernel.invert_power(weights @ coarse_runs)
        residual = np.sqrt(np.mean((reproduced - coarse.ravel()) ** 2))
        if residual > self.tolerance:
            return None
        values = kernel.invert_power(weights @ fine_runs).reshape(-1, coarse.shape[1])
        residual = np.hypot(residual + MIN_RESIDUAL, self.residual_floor)
        if self.band is None and not self.corrects_network:
            return FieldEstimate(values, None)
        band = None if self.band is None else self.band.reshape(values.shape) * residual
        return FieldEstimate(values, band, float(self.error_ratio * residual))

    @cached_property
    def _training_arrays(self) -> tuple[Array, Array, Array]:
        coarse_runs, fine_runs = map(self.kernel.apply_power, (self.coarse, self.fine))
        return coarse_runs, self.kernel.compute_gram(coarse_runs), fine_runs


@dataclass(frozen=True)
class Regressions:
    """Regressions by field name, and their node positions in the frame, shape (nodes, axes)."""

    by_field: dict[str, Regression]
    coarse_positions: Array
    fine_positions: Array

    def select_fields(self, names: Sequence[str]) -> Regressions:
        """Return only the regressions of the fields `names`."""
        return replace(self, by_field={name: self.by_field[name] for name in names})


class RegressionPredictor:
    """Predicts if `pair` has the coarse training nodes and some of the fine ones, in any order."""

    name = "regression"
    needs_peak_correction = False

    def __init__(self, regressions: Regressions, pair: MeshPair) -> None:
        self._regressions, self._device, self._fine_order = regressions, pair.device, None
        self._coarse_order = match_positions(regressions.coarse_positions, pair.coarse.positions.T)
        if self._coarse_order is not None:
            self._fine_order = match_subset(pair.fine.positions.T, regressions.fine_positions)

    def predict_fields(self, coarse: Mapping[str, Array]) -> dict[str, FieldEstimate]:
        """See `Predictor.predict_fields`."""
        return self._apply_regressions(coarse, corrects_network=False)

    def predict_corrections(self, coarse: Mapping[str, Array]) -> dict[str, FieldEstimate]:
        """Return what to add to the network's values. See `Regression.corrects_network`."""
        return self._apply_regressions(coarse, corrects_network=True)

    def _apply_regressions(
        self, coarse: Mapping[str, Array], corrects_network: bool
    ) -> dict[str, FieldEstimate]:
        estimates = {}
        for name, regression in self._regressions.by_field.items():
            if self._fine_order is None or regression.corrects_network != corrects_network:
                continue
            if estimate := regression.predict_values(coarse[name][self._coarse_order]):
                values, band = (
                    a if a is None else convert_to_device(a[self._fine_order], self._device)
                    for a in estimate[:2]
                )
                estimates[name] = FieldEstimate(values, band, estimate.expected_error)
        return estimates
