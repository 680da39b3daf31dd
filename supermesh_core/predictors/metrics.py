"""Errors of a prediction against the fine run. Arrays have shape (nodes, components)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.fields import compute_spread

COVERAGE = 0.9  # the fraction of the true values that an error band is meant to contain


def compute_magnitude(values: Array) -> Array:
    """Return the Euclidean norm of each row, shape (nodes,)."""
    return np.linalg.norm(values.reshape(len(values), np.prod(values.shape[1:], dtype=int)), axis=1)


def compute_relative_error(predicted: Array, truth: Array) -> float:
    """Return |predicted - truth| / |truth - mean(truth)|.

    For a constant `truth`, the RMS error is divided by its magnitude instead.
    """
    rmse = float(np.sqrt(np.mean(np.square(predicted - truth, dtype=np.float64))))
    return _normalize_rmse(rmse, compute_spread(truth.astype(np.float64)), _compute_peak(truth))


def compute_peak_error(predicted: Array, truth: Array) -> float:
    """Return max|predicted| / max|truth| - 1, which is negative if the peak is too low."""
    return _compare_peaks(_compute_peak(predicted), _compute_peak(truth))


class ErrorSums(NamedTuple):
    """The statistics of one partition of a mesh that `ErrorMetrics` combines."""

    node_count: int
    mean_square_error: float
    truth_mean: Array
    truth_variance: float
    peaks: list[float]  # of the error, the prediction and the truth
    error_integral: Array
    magnitude_integral: float

    @classmethod
    def from_values(
        cls, predicted: Array, truth: Array, volumes: Array, owned_rows: Array | slice
    ) -> ErrorSums:
        """All rows enter the integrals with their `volumes`; only `owned_rows` enter the rest."""
        integrals = volumes @ (predicted - truth), float(volumes @ compute_magnitude(truth))
        predicted, truth = predicted[owned_rows], truth[owned_rows]
        errors, node_count = predicted - truth, len(truth)
        mean = truth.sum(0) / max(node_count, 1)
        mean_square_error, variance = (
            float(np.square(array).sum() / max(array.size, 1)) for array in (errors, truth - mean)
        )
        peaks = [_compute_peak(array) for array in (errors, predicted, truth)]
        return cls(node_count, mean_square_error, mean, variance, peaks, *integrals)


class ErrorMetrics(NamedTuple):
    """The errors of one field in one case. Only `rmse` and `max_error` have the field's units."""

    rmse: float
    relative_l2: float
    max_error: float
    peak_error: float
    integral_error: float
    box_peak_error: float | None

    @classmethod
    def from_sums(
        cls, partitions: Sequence[ErrorSums], box_peak_error: float | None = None
    ) -> ErrorMetrics:
        """Combine the statistics of all `partitions` of a mesh."""
        counts, mean_squares, means, variances, peaks, error_integrals, magnitude_integrals = map(
            np.array, zip(*partitions, strict=True)
        )
        fractions = counts / counts.sum()
        variance = fractions @ (variances + ((means - fractions @ means) ** 2).mean(1))
        rmse = float(np.sqrt(fractions @ mean_squares))
        max_error, predicted_peak, true_peak = peaks.max(0).tolist()
        integral = error_integrals.sum(0)
        integral_error = float(integral[0] if len(integral) == 1 else np.linalg.norm(integral))
        return cls(
            rmse,
            _normalize_rmse(rmse, float(np.sqrt(variance)), true_peak),
            max_error,
            _compare_peaks(predicted_peak, true_peak),
            integral_error / (float(magnitude_integrals.sum()) or 1),
            box_peak_error,
        )


def _compute_peak(values: Array) -> float:
    return float(compute_magnitude(values).max(initial=0))


def _normalize_rmse(rmse: float, true_spread: float, true_peak: float) -> float:
    return rmse / (true_spread or true_peak or 1)


def _compare_peaks(predicted_peak: float, true_peak: float) -> float:
    return (predicted_peak - true_peak) / (true_peak or 1)
