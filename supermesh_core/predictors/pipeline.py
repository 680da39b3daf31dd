"""Prediction on arrays: range check, scaling, predictors, band and constraints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from supermesh_core.errors import OutOfRangeError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import convert_to_device, convert_to_numpy, get_namespace
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.networks import band
from supermesh_core.predictors.constraints import PEAK_CORRECTION, apply_constraints
from supermesh_core.predictors.descriptor import InputDescriptor, measure_mesh_pair
from supermesh_core.predictors.ensemble import Disagreement, EnsembleProbe
from supermesh_core.predictors.fields import Field, Scaling, split_fields
from supermesh_core.predictors.knn import KnnPredictor
from supermesh_core.predictors.network import NetworkInputs, NetworkPredictor
from supermesh_core.predictors.protocol import FieldEstimate, Predictor
from supermesh_core.predictors.regression import CORRECTED_NETWORK, RegressionPredictor
from supermesh_core.predictors.trained_model import FieldGroupModel


class FieldPrediction(NamedTuple):
    """Lists with an entry for each field.

    Attributes
    ----------
    values, bands
        New float64 numpy arrays of shape (fine nodes, components). `bands` holds half-widths,
        and is None if the model has no band.
    predictor_names
        The `Predictor.name` of the source of each field's values.
    expected_errors
        Relative L2 errors. Empty if the model has no ensemble.
    violation
        The cause for refusal, if an expected error is too large.
    constant_indices
        The fields that are constant in the coarse run. They pass through with a band of zero.
    """

    values: list[Array]
    bands: list[Array] | None
    predictor_names: list[str]
    expected_errors: Sequence[float] = ()
    violation: str | None = None
    constant_indices: Sequence[int] = ()


class PredictionPipeline:
    """A model bound to one mesh pair, on that pair's device. Several threads may share it.

    Coarse values are a sequence with an array of shape (coarse nodes, components) for each field.

    Parameters
    ----------
    network_inputs
        Those of another pipeline on the same pair and network, to avoid building them again.

    Raises
    ------
    MeshError
        If the meshes have another dimension or plane than the model.
    """

    def __init__(
        self,
        model: FieldGroupModel,
        pair: MeshPair,
        *,
        network_inputs: NetworkInputs | None = None,
    ) -> None:
        model.check_axes(pair.coarse.mesh, pair.coarse.frame.axes)
        self.model, self.pair = model, pair
        self.network_inputs = network_inputs or NetworkInputs(model.config, model.signature, pair)
        self.network_predictor = NetworkPredictor(model.fields, model.weights, self.network_inputs)
        self._predictors: list[Predictor] = [
            KnnPredictor(model.interpolated, pair),
            self.network_predictor,
        ]
        self._probe = model.ensemble and EnsembleProbe(
            model.weights, model.ensemble, self.network_inputs
        )
        self._regression = model.regressions and RegressionPredictor(model.regressions, pair)
        if self._regression:
            self._predictors.insert(0, self._regression)
        else:
            self.network_inputs.start_preparation()

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.model.fields

    def gather_values(self, values: Array) -> Array:
        """Convert from a row per point or cell of the coarse mesh to the rows of coarse values."""
        return self.pair.coarse.gather_values(values)

    def find_range_violation(
        self, coarse: Sequence[Array], check_fine_mesh: bool = True
    ) -> str | None:
        """Describe how the input is outside the model's range, or return None.

        `check_fine_mesh` includes the refinement ratio and the fit of the two boundaries.
        """
        descriptor = self._describe_input(coarse)
        if check_fine_mesh:
            descriptor = descriptor.add_measures(self._pair_measures)
        return self.model.ranges.find_violation(descriptor)

    def predict_fields(self, coarse: Sequence[Array]) -> FieldPrediction:
        """Predict the fine values of all fields. The range is not checked.

        Raises
        ------
        OutOfRangeError
            If a prediction is not finite.
        """
        prediction = self._predict_on_device(coarse)
        return prediction._replace(
            values=list(map(convert_to_numpy, prediction.values)),
            bands=prediction.bands and list(map(convert_to_numpy, prediction.bands)),
        )

    @cached_property
    def _pair_measures(self) -> dict[str, float]:
        return measure_mesh_pair(self.pair, self.model.ranges.range_type)

    def _describe_input(self, coarse: Sequence[Array]) -> InputDescriptor:
        range_type = self.model.ranges.range_type
        return InputDescriptor.from_run(self.pair.coarse, self.model.fields, coarse, range_type)

    def _predict_on_device(self, coarse: Sequence[Array]) -> FieldPrediction:
        fields, weights = self.model.fields, self.model.weights
        scaling, names = Scaling.from_values(fields, coarse), [field.name for field in fields]
        scaled = dict(zip(names, split_fields(fields, scaling.scale_values(coarse)), strict=True))
        sources, estimates = self._run_predictors(scaled)
        expected_errors, violation = self._estimate_errors(scaled, estimates)
        corrections = self._regression.predict_corrections(scaled) if self._regression else {}
        values, bands = [], []
        for index, name in enumerate(names):
            estimate = estimates.pop(name)
            if correction := corrections.get(name):
                factor = correction.expected_error or 0.0
                widths = None if estimate.band is None else estimate.band * factor
                estimate = FieldEstimate(estimate.values + correction.values, widths)
                if expected_errors:
                    expected_errors[index] *= factor
            values.append(scaling.unscale_field(index, estimate.values))
            if not get_namespace(values[-1]).isfinite(values[-1]).all():
                raise OutOfRangeError(f"The model gives no finite '{name}' for this input.")
            if band.SCALE in weights:
                bands.append(scaling.unscale_field(index, estimate.band, is_width=True))
        peak_corrections = weights.get(PEAK_CORRECTION, np.zeros((len(fields), 2))) * [
            [1, sources[name].needs_peak_correction and name not in corrections] for name in names
        ]
        apply_constraints(fields, self.pair, coarse, values, bands, peak_corrections)
        predictor_names = [
            CORRECTED_NETWORK if name in corrections else sources[name].name for name in names
        ]
        spreads = split_fields(fields, scaling.spreads)
        constant_indices = [index for index, spread in enumerate(spreads) if not spread.any()]
        return FieldPrediction(
            values, bands or None, predictor_names, expected_errors, violation, constant_indices
        )

    def _estimate_errors(
        self, scaled: Mapping[str, Array], estimates: dict[str, FieldEstimate]
    ) -> tuple[list[float], str | None]:
        """Return the expected errors and any cause for refusal, and scale the network's bands."""
        fields, calibration = self.model.fields, self.model.error_calibration
        if not ((ensemble := self.model.ensemble) and self._probe and calibration):
            return [], None
        known_errors = [
            estimates[name].expected_error if values.any() else float(constant_error)
            for (name, values), constant_error in zip(
                scaled.items(), calibration.constant_errors, strict=True
            )
        ]
        if None not in known_errors:
            return [error or 0.0 for error in known_errors], None
        inputs = np.hstack(list(scaled.values()))
        outputs = self._probe.compute_outputs(inputs, self.network_predictor.get_encoding(inputs))
        disagreement = Disagreement.from_outputs(
            self.pair.coarse, fields, inputs, outputs, ensemble.outlier_fraction
        )
        errors = calibration.estimate_errors(disagreement)
        interpolation_errors = calibration.estimate_interpolation_errors(disagreement)
        is_trained = self.model.ranges.range_type == "ensemble"
        factors = calibration.compute_band_factors(fields, disagreement, is_trained)
        factors = self.pair.upsample_values(convert_to_device(factors, self.pair.device))
        field_factors = split_fields(fields, factors)
        violation = None
        for index, (name, known_error) in enumerate(zip(scaled, known_errors, strict=True)):
            if known_error is not None:
                errors[index] = known_error
                continue
            estimates[name] = estimates[name]._replace(
                band=estimates[name].band * field_factors[index]
            )
            limit = calibration.max_error_ratios[index] * interpolation_errors[index]
            if is_trained and not errors[index] <= limit:
                violation = violation or (
                    f"the expected error of '{name}' is {errors[index]:.1%}, against "
                    f"{calibration.errors[index]:.1%} for runs like those in training and about "
                    f"{interpolation_errors[index]:.1%} for interpolation; the limit is "
                    f"{limit:.1%}. Add a pair like this run to the study."
                )
        return errors.tolist(), violation

    def _run_predictors(
        self, scaled: Mapping[str, Array]
    ) -> tuple[dict[str, Predictor], dict[str, FieldEstimate]]:
        """Take each field's values, and separately its band, from the first predictor with any."""
        sources: dict[str, Predictor] = {}
        estimates: dict[str, FieldEstimate] = {}
        for predictor in self._predictors:
            for name, estimate in predictor.predict_fields(scaled).items():
                sources.setdefault(name, predictor)
                if estimates.setdefault(name, estimate).band is None:
                    estimates[name] = estimates[name]._replace(band=estimate.band)
            needs_band = band.SCALE in self.model.weights
            if sum(e.band is not None or not needs_band for e in estimates.values()) == len(scaled):
                break
        return sources, estimates
