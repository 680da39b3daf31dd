"""The one set of predictions on which a model is calibrated."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import starmap
from typing import Literal, NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.networks.protocol import CORRECTION_SIZE
from supermesh_core.predictors.constraints import apply_constraints
from supermesh_core.predictors.ensemble import Disagreement, EnsembleProbe, ErrorCalibration
from supermesh_core.predictors.fields import Scaling, split_fields
from supermesh_core.predictors.knn import KnnPredictor
from supermesh_core.predictors.network import NetworkInputs, NetworkOutput, NetworkPredictor
from supermesh_core.predictors.protocol import Predictor
from supermesh_core.predictors.regression import RegressionPredictor
from supermesh_core.predictors.trained_model import FieldGroupModel
from supermesh_core.training.band import ErrorSample
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.dataset import Pair

WeightSet = Literal["validated", "final", "fold", "uncorrected"]


class FieldValues(NamedTuple):
    """Unscaled arrays of shape (nodes, components), one for each field."""

    predicted: list[Array]
    truth: list[Array]


class PairPrediction:
    """The network's output for one pair, before any constraint or peak correction.

    Parameters
    ----------
    group
        The model, with its final weights.
    validated_weights
        For a validation pair, the weights that were not fitted to it, if they are not the final
        ones.
    fold_weights
        Those of the cross-validation network that was not fitted to the pair.
    band_node_count
        The number of fine nodes to sample for the band.
    """

    def __init__(
        self,
        pair: Pair,
        mesh_pairs: MeshPairCache,
        group: FieldGroupModel,
        validated_weights: Mapping[str, Array] | None,
        fold_weights: Mapping[str, Array] | None,
        band_node_count: int,
    ) -> None:
        self.pair, self._mesh_pairs, self._fields = pair, mesh_pairs, group.fields
        meshes = self.meshes
        self.coarse = pair.coarse.gather_fields(meshes.coarse, group.fields)
        self.scaling = Scaling.from_values(group.fields, self.coarse)
        self._scaled = self.scaling.scale_values(self.coarse)
        shuffled = np.random.default_rng(0).permutation(len(meshes.fine))
        self._band_rows = np.sort(shuffled[:band_node_count])

        inputs = NetworkInputs(group.config, group.signature, meshes)

        def run_network(weights: Mapping[str, Array], rows: Array | None = None) -> NetworkOutput:
            return NetworkPredictor(group.fields, weights, inputs).run_network(self._scaled, rows)

        self._final = run_network(group.weights, self._band_rows)
        validated = run_network(validated_weights) if validated_weights else self._final
        self._outputs = {"final": self._final.values, "validated": validated.values}
        if group.ensemble and fold_weights:
            self._outputs["fold"] = run_network(fold_weights).values
            no_correction = {CORRECTION_SIZE: 0 * group.weights[CORRECTION_SIZE]}
            self._outputs["uncorrected"] = run_network(group.weights | no_correction).values
            ensemble = replace(group.ensemble, weights=[*group.ensemble.weights, {**fold_weights}])
            outputs = EnsembleProbe(group.weights, ensemble, inputs).compute_outputs(self._scaled)
            self.disagreement, self.held_out_disagreement = (
                Disagreement.from_outputs(
                    meshes.coarse, group.fields, self._scaled, selected, ensemble.outlier_fraction
                )
                for selected in (outputs[:-1], outputs[[0, -1]])
            )

    @property
    def meshes(self) -> MeshPair:
        """The mesh pair. It is not kept here, so that the cache's memory limit holds."""
        return self._mesh_pairs.get_pair(self.pair.coarse.mesh, self.pair.fine.mesh)

    @property
    def varying_fields(self) -> list[bool]:
        """Whether each field is other than constant in the coarse run."""
        return [bool(spreads.any()) for spreads in split_fields(self._fields, self.scaling.spreads)]

    def compute_values(
        self,
        replacement: Predictor | Collection[str] = (),
        peak_corrections: Array | None = None,
        weights: WeightSet = "validated",
    ) -> FieldValues:
        """Apply the constraints to the output of `weights`.

        `replacement` is a predictor to use for the fields that it can predict, or the names of the
        fields to interpolate.
        """
        fields, meshes = self._fields, self.meshes
        if isinstance(replacement, Collection):
            replacement = KnnPredictor(replacement, meshes)
        names = [field.name for field in fields]
        scaled, outputs = (
            dict(zip(names, split_fields(fields, array), strict=True))
            for array in (self._scaled, self._outputs[weights])
        )
        if isinstance(replacement, RegressionPredictor):
            for name, correction in replacement.predict_corrections(scaled).items():
                outputs[name] = outputs[name] + correction.values
        outputs |= {name: item.values for name, item in replacement.predict_fields(scaled).items()}
        predicted = list(starmap(self.scaling.unscale_field, enumerate(outputs.values())))
        apply_constraints(fields, meshes, self.coarse, predicted, None, peak_corrections)
        return FieldValues(predicted, self.pair.fine.gather_fields(meshes.fine, fields))

    def sample_errors(
        self, values: FieldValues, calibration: ErrorCalibration | None = None
    ) -> ErrorSample:
        """Return the final weights' band inputs, and the errors of `values` at the same nodes.

        With `calibration`, the errors are divided by its band factors.
        """
        predicted, truth = (
            self.scaling.scale_values([array[self._band_rows] for array in arrays])
            for arrays in values
        )
        assert self._final.band_inputs is not None
        assert self._final.band_units is not None
        units = self._final.band_units
        if calibration:
            factors = calibration.compute_band_factors(self._fields, self.disagreement)
            units = units * self.meshes.upsample_values(factors)[self._band_rows]
        return ErrorSample(self._final.band_inputs, abs(predicted - truth) / units)
