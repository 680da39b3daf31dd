"""After training: select each field's predictor, then fit the peak correction and the band."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.networks import band
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.ensemble import CALIBRATION, Ensemble
from supermesh_core.predictors.trained_model import FieldGroupModel
from supermesh_core.training.band import ErrorSample, fit_band_scale, fit_band_shape
from supermesh_core.training.dataset import Pair, Split, subsample_evenly, subsample_pairs
from supermesh_core.training.expected_error import fit_expected_error
from supermesh_core.training.predictions import PairPrediction, WeightSet
from supermesh_core.training.selection import Selection, select_predictors
from supermesh_core.training.stages import TrainingPlan
from supermesh_core.training.statistics import DatasetStatistics
from supermesh_core.training.trainer import TrainedWeights

_MAX_FINE_CELL_COUNT = 6e6  # on each side of the split
_MAX_BAND_PAIR_COUNT, _BAND_NODES_PER_PAIR = 24, 6000
_MAX_PEAK_PAIR_COUNT, _MAX_PEAK_GAIN = 12, 0.1


class _Predictions(NamedTuple):
    """With `is_refitted`, the final weights were fitted to the validation pairs too."""

    training: list[PairPrediction]
    validation: list[PairPrediction]
    is_refitted: bool


class Calibrator:
    """Calibrates one field group, running the network once for each pair and set of weights.

    `step_count` is that of the training, and also limits the band's steps.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        statistics: DatasetStatistics,
        step_count: int,
        base_weights: Mapping[str, Array] | None,
    ) -> None:
        self._plan, self._recipe, self._statistics = plan, plan.recipe, statistics
        self._step_count, self._base_weights = step_count, base_weights

    def calibrate_weights(self, weights: TrainedWeights) -> Selection:
        plan, statistics = self._plan, self._statistics
        self._folds = weights.folds
        # Further folds would slow each prediction, and measure its error no better.
        ensemble = Ensemble([fold.weights for fold in weights.folds[:1]], statistics.spacing_ratios)
        is_trained = self._step_count >= plan.recipe.min_steps_for_ensemble_check
        group = FieldGroupModel(
            statistics.fields,
            statistics.axes,
            plan.options.network_config,
            weights.final,
            statistics.compute_input_range(is_trained and bool(weights.folds)),
            ensemble=ensemble if weights.folds else None,
        )
        predictions = self._predict_pairs(group, plan.split, weights.validated)
        selection = select_predictors(
            plan, statistics.mesh_pairs, group, weights, predictions.validation
        )
        group = selection.group
        group = replace(group, weights=self._fit_corrections(group, predictions))
        if weights.refined:
            refined = replace(group, weights=weights.refined)
            split = Split(*map(plan.data.refine_pairs, plan.split))
            predictions = self._predict_pairs(refined, split, weights.refined)
            group = replace(group, refined_weights=self._fit_corrections(refined, predictions))
        peaks = {name: array for name, array in group.weights.items() if name == PEAK_CORRECTION}
        held_out_groups = [replace(g, weights=g.weights | peaks) for g in selection.held_out_groups]
        return selection._replace(group=group, held_out_groups=held_out_groups)

    def _predict_pairs(
        self, group: FieldGroupModel, split: Split, validated_weights: dict[str, Array]
    ) -> _Predictions:
        factor = self._recipe.band_settings.sample_factor
        node_count = _BAND_NODES_PER_PAIR // round(factor**0.5)
        mesh_pairs = self._statistics.mesh_pairs
        is_refitted = validated_weights is not group.weights

        fold_weights = {case: fold.weights for fold in self._folds for case in fold.held_out_cases}

        def predict_pairs(
            pairs: Sequence[Pair], max_count: float, weights: dict[str, Array] | None
        ) -> list[PairPrediction]:
            return [
                PairPrediction(
                    pair, mesh_pairs, group, weights, fold_weights.get(pair.case), node_count
                )
                for pair in subsample_pairs(pairs, _MAX_FINE_CELL_COUNT * factor, max_count)
            ]

        return _Predictions(
            predict_pairs(split.training_pairs, _MAX_BAND_PAIR_COUNT * factor, None),
            predict_pairs(
                split.validation_pairs, np.inf, validated_weights if is_refitted else None
            ),
            is_refitted,
        )

    def _fit_corrections(
        self, group: FieldGroupModel, predictions: _Predictions
    ) -> dict[str, Array]:
        """Return the weights of `group`, with those of their peak correction and band."""
        weights, settings = dict(group.weights), self._recipe.band_settings
        if self._recipe.corrects_peaks:
            weights[PEAK_CORRECTION] = self._fit_peak_correction(group, predictions)

        max_count = _MAX_BAND_PAIR_COUNT * settings.sample_factor
        sides = [  # constant fields are not predicted
            [item for item in subsample_evenly(side, max_count) if any(item.varying_fields)]
            for side in (predictions.training, predictions.validation)
        ]
        if not all(sides):
            return weights

        def sample_errors(side: list[PairPrediction], weight_set: WeightSet) -> list[ErrorSample]:
            arguments = group.interpolated, weights.get(PEAK_CORRECTION), weight_set
            return [item.sample_errors(item.compute_values(*arguments)) for item in side]

        training, validation = (sample_errors(side, "validated") for side in sides)
        shape = {
            name: array
            for name, array in (self._base_weights or {}).items()
            if settings.reuses_base_shape and name.startswith(band.PREFIX)
        } or fit_band_shape(training + validation, self._step_count, settings)
        if group.ensemble:
            fitted = fit_expected_error(group, weights | shape, *sides)
            if group.ranges.range_type == "ensemble":
                return weights | shape | fitted
            weights[CALIBRATION] = fitted[CALIBRATION]
        refitted = sample_errors(sides[1], "final") if predictions.is_refitted else None
        scale = fit_band_scale(shape, settings.coverage, training, validation, refitted)
        return weights | shape | {band.SCALE: scale.astype(np.float32)}

    def _fit_peak_correction(self, group: FieldGroupModel, predictions: _Predictions) -> Array:
        """Return each field's predicted / coarse peak, and its true / predicted peak minus 1."""
        # Interpolation onto a refined mesh lowers the peak, so the true one is the solver's.
        solved_pairs = {pair.name: pair for pair in self._plan.data.pairs}

        def measure_ratios(prediction: PairPrediction) -> Array:
            solved_values = solved_pairs[prediction.pair.name].fine.values
            runs = (
                prediction.coarse,
                prediction.compute_values(group.interpolated).predicted,
                [solved_values[field.name] for field in group.fields],
            )
            peaks = np.array([[np.abs(values).max() for values in run] for run in runs]) + 1e-300
            return peaks[1:] / peaks[:-1]

        # Validation pairs are few and training pairs are optimistic, so each side weighs half.
        medians = [
            np.median(list(map(measure_ratios, subsample_evenly(side, _MAX_PEAK_PAIR_COUNT))), 0)
            for side in (predictions.training, predictions.validation)
        ]
        coarse_ratios, true_ratios = np.mean(medians, 0)
        is_corrected = [f.is_magnitude and f.name not in group.interpolated for f in group.fields]
        gains = (true_ratios - 1).clip(0, _MAX_PEAK_GAIN) * is_corrected
        return np.column_stack([coarse_ratios, gains]).astype(np.float32)
