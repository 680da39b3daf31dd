"""Calibration of the expected error, and of the band's width, on the errors of cross-validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.networks import band
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.ensemble import CALIBRATION, ErrorCalibration
from supermesh_core.predictors.fields import split_fields
from supermesh_core.predictors.metrics import COVERAGE, compute_relative_error
from supermesh_core.predictors.trained_model import FieldGroupModel
from supermesh_core.training.band import compute_band_ratios
from supermesh_core.training.predictions import PairPrediction, WeightSet

_MAX_ERROR_RATIO, _RATIO_MARGIN = 0.4, 1.5
_SHAPE_EXPONENT = 0.7  # the band's perceptron and the disagreement show partly the same pattern
# For a field that no pair has constant: its fine run is either constant too, or missed entirely.
_UNSEEN_ERROR = 0.5
_MIN_VALUE, _NO_LIMIT, _MAX_SAMPLE_SIZE = 1e-9, 1e30, 20_000


def fit_expected_error(
    group: FieldGroupModel,
    weights: Mapping[str, Array],
    training: Sequence[PairPrediction],
    validation: Sequence[PairPrediction],
) -> dict[str, Array]:
    """Return the `ErrorCalibration` and the band's changed weights. `weights` has a band.

    Each pair's error is that of the fold that lacks it, times a gain: a fold's network is trained
    only briefly. The validation pairs, which neither network was fitted to, give that gain.
    """
    predictions, names = [*validation, *training], [field.name for field in group.fields]
    peak_corrections = weights.get(PEAK_CORRECTION)
    # A constant field passes through the model, and says nothing of its error.
    is_varying = np.array([item.varying_fields for item in predictions])

    def measure_errors(weight_set: WeightSet, interpolated: Sequence[str]) -> Array:
        values = (p.compute_values(interpolated, peak_corrections, weight_set) for p in predictions)
        errors = [list(map(compute_relative_error, *arrays)) for arrays in values]
        return np.clip(errors, _MIN_VALUE, None)

    def compute_geometric_mean(rows: Array | Sequence[Array]) -> Array:
        mask = is_varying[: len(rows)]
        return np.exp((np.log(rows) * mask).sum(0) / mask.sum(0).clip(min=1))

    main_errors = measure_errors("validated", group.interpolated)
    fold_errors = measure_errors("fold", group.interpolated)
    gains = compute_geometric_mean((main_errors / fold_errors)[: len(validation)])
    # Few cases determine a gain, so it is shrunk towards the mean of all fields.
    gains = np.sqrt(gains * np.exp(np.log(gains).mean()))
    errors = fold_errors * gains.clip(max=1)  # the final network has more pairs than either
    # The kNN upsampler is a weak baseline for a smooth field: it is not exact for a linear one.
    interpolation_errors = np.minimum(
        measure_errors("fold", names), measure_errors("uncorrected", ())
    )
    disagreements = [item.disagreement for item in predictions]
    calibration = ErrorCalibration(
        errors=compute_geometric_mean(errors),
        fold_errors=compute_geometric_mean(fold_errors),
        interpolation_errors=compute_geometric_mean(interpolation_errors),
        constant_errors=np.ma.array(main_errors, mask=is_varying).mean(0).filled(_UNSEEN_ERROR),
        deviations=compute_geometric_mean([item.deviations for item in disagreements]),
        corrections=compute_geometric_mean([item.corrections for item in disagreements]),
        max_error_ratios=np.ones(len(names)),
    )
    # Where the model gains little over interpolation, it still accepts runs like its own pairs.
    ratios = is_varying * [
        calibration.estimate_errors(item) / calibration.estimate_interpolation_errors(item)
        for item in disagreements
    ]
    limits = (_RATIO_MARGIN * ratios.max(0)).clip(min=_MAX_ERROR_RATIO)
    # A field on which the model loses to interpolation in some pair leaves the others to decide.
    if not (is_unreliable := ratios.max(0) >= 1).all():
        limits[is_unreliable] = _NO_LIMIT
    calibration = calibration._replace(max_error_ratios=limits)

    # The stored fold has seen most pairs, so only a pair's own fold explains its error.
    deviations = np.array([item.held_out_disagreement.deviations for item in predictions])
    held_out = calibration._replace(deviations=compute_geometric_mean(deviations))
    normalized_errors = errors / [
        held_out.estimate_error_factors(item.held_out_disagreement) for item in predictions
    ]

    shape = {name: _SHAPE_EXPONENT * weights[name] for name in ("band.out", "band.out.bias")}
    node_ratios, component_counts = [], [field.components for field in group.fields]
    for item, item_errors in zip(predictions, main_errors, strict=True):
        values = item.compute_values(group.interpolated, peak_corrections)
        ratios = compute_band_ratios({**weights, **shape}, item.sample_errors(values, calibration))
        factors = calibration.estimate_error_factors(item.disagreement) / item_errors
        node_ratios.append(split_fields(group.fields, ratios * factors.repeat(component_counts)))
    scales = [
        _fit_band_scale(field_ratios, field_errors, mask, len(validation))
        for *field_ratios, field_errors, mask in zip(
            *node_ratios, normalized_errors.T, is_varying.T, strict=True
        )
    ]
    return shape | {
        CALIBRATION: np.array(calibration),
        band.SCALE: np.hstack(scales).astype(np.float32),
    }


def _fit_band_scale(
    node_ratios: Sequence[Array], normalized_errors: Array, is_varying: Array, validation_count: int
) -> Array:
    """Return one field's quantile of the products of any normalized error and any node ratio.

    Parameters
    ----------
    node_ratios
        For each pair, its nodes' errors over the band's shape, per unit of relative error. Those
        of the first `validation_count` pairs are preferred: fitting removes the largest errors.
    normalized_errors
        Each pair's relative error, over the factor that its disagreement predicts.
    """
    indices = np.flatnonzero(is_varying) if is_varying.any() else np.arange(len(is_varying))
    held_out = indices[indices < validation_count]
    sample = np.vstack([node_ratios[index] for index in (held_out if len(held_out) else indices)])
    sample = sample[:: 1 + len(sample) // _MAX_SAMPLE_SIZE]
    return np.quantile(sample * normalized_errors[indices, None, None], COVERAGE, (0, 1)) + 1e-30
