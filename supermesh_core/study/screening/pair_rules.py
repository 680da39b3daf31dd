"""Rules that compare each fine run with its coarse run, and that comparison with other pairs'."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from supermesh_core.study.screening.measures import PairMeasures, combine_steps
from supermesh_core.study.screening.outliers import find_inlier_range, format_range
from supermesh_core.study.screening.summary import CaseSummary

# Limits on any pair, then gaps that separate one pair from the others.
_MAX_SCALE_RATIO, _MAX_PEAK_RATIO, _MAX_OFFSET = 8, 1e3, 5
_MAX_IRREGULAR_RATIO = 1e5
_OPPOSITE_CORRELATION, _MIN_CORRELATION, _HIGH_CORRELATION = -0.5, 0.25, 0.75
_SCALE_GAP, _PEAK_GAP, _OFFSET_GAP, _PATTERN_GAP, _BOUNDARY_GAP = 3.2, 5, 3, 2, 2.5
# Below these values a measure is never an outlier.
_OFFSET_FLOOR, _PATTERN_FLOOR, _BOUNDARY_FLOOR = 0.5, 0.3, 0.01

_SCALE_CAUSE = "One of the runs diverged, is unsolved or has other units."
_MISMATCH_CAUSE = "They are not the same case, or one has not converged."


def check_limits(
    cases: Sequence[CaseSummary], names: Sequence[str], irregular_names: Collection[str]
) -> None:
    """Exclude the pairs whose runs differ by more than any mesh refinement explains."""
    for case in (case for case in cases if case.is_pair):
        for name in names:
            pair = combine_steps(case.pair_measures[name])
            if cause := _find_violation(name, pair, name not in irregular_names):
                case.exclude("pair", cause)


def check_consistency(
    cases: Sequence[CaseSummary], names: Sequence[str], irregular_names: Collection[str]
) -> None:
    """Exclude the pairs whose runs differ by much more than those of the other pairs."""
    pairs = [case for case in cases if case.is_pair]
    table = {name: {c.name: combine_steps(c.pair_measures[name]) for c in pairs} for name in names}
    _exclude_outliers(
        pairs,
        lambda case: case.boundary_gap,
        _BOUNDARY_GAP,
        _BOUNDARY_FLOOR,
        "The coarse and the fine boundary lie {value:.2g} cell sizes apart on average{others}. "
        "They are not the same case.",
        trust_lowest=True,
    )
    for name in names:
        if name not in irregular_names:
            _check_field(pairs, name, table[name])
    for case in pairs:
        correlations = [table[name][case.name].correlation for name in names]
        if (best := np.nanmax(correlations)) < _MIN_CORRELATION:
            case.exclude(
                "pair",
                f"No field of the fine run resembles the coarse run's: the best correlation is "
                f"{best:.2f}. {_MISMATCH_CAUSE}",
            )


def _check_field(pairs: Sequence[CaseSummary], name: str, table: dict[str, PairMeasures]) -> None:
    subject = f"'{name}'".replace("{", "{{").replace("}", "}}")
    rules: list[tuple[Callable[[PairMeasures], float], float, float | None, str]] = [
        (
            _compute_scale_ratio,
            _SCALE_GAP,
            None,
            "is {value:.3g} times as large in the fine run as in the coarse run{others}. "
            + _SCALE_CAUSE,
        ),
        (
            lambda pair: _divide(pair.fine_peak, pair.coarse_peak),
            _PEAK_GAP,
            None,
            "peaks {value:.3g} times as high in the fine run as in the coarse run{others}. "
            "One of the runs diverged.",
        ),
        (
            _compute_offset,
            _OFFSET_GAP,
            _OFFSET_FLOOR,
            "is offset between the two runs by {value:.3g} times its variation{others}. "
            "Their units or reference values differ.",
        ),
        (
            lambda pair: np.sqrt(2 * np.clip(1 - pair.correlation, 0, 2)),
            _PATTERN_GAP,
            _PATTERN_FLOOR,
            "has another pattern in the fine run: the relative difference is {value:.2g}{others}. "
            + _MISMATCH_CAUSE,
        ),
    ]
    for measure, gap, floor, cause in rules:
        values = {case: measure(pair) for case, pair in table.items()}
        _exclude_outliers(pairs, lambda c, v=values: v[c.name], gap, floor, f"{subject} {cause}")
    correlations = np.nan_to_num([pair.correlation for pair in table.values()], nan=1)
    for case, correlation in zip(pairs, correlations, strict=True):
        if correlation < _MIN_CORRELATION and np.median(correlations) > _HIGH_CORRELATION:
            case.exclude(
                "pair",
                f"'{name}' has another pattern in the fine run: its correlation with the coarse "
                f"run is {correlation:.2f}. {_MISMATCH_CAUSE}",
            )


def _exclude_outliers(
    cases: Sequence[CaseSummary],
    measure: Callable[..., float],
    min_gap: float,
    floor: float | None,
    cause: str,
    trust_lowest: bool = False,
) -> None:
    """With a `floor`, only high values are outliers. `cause` has {value} and {others} fields.

    If `trust_lowest`, the lowest third of the values is the reference, and not the majority.
    """
    pairs = [case for case in cases if case.is_pair]
    values = np.array([measure(case) for case in pairs])
    clipped = values if floor is None else np.maximum(values, floor)
    is_trusted = clipped <= np.quantile(clipped, 1 / 3) if trust_lowest and pairs else None
    lower, upper = find_inlier_range(clipped, min_gap, is_trusted)
    is_outlier = (clipped > upper) | ((clipped < lower) & (floor is None))
    for index in np.flatnonzero(is_outlier):
        others = format_range(np.nanmin(values[~is_outlier]), np.nanmax(values[~is_outlier]))
        text = cause.format(value=values[index], others=f" (other pairs: {others})")
        pairs[index].exclude("pair", text)


def _find_violation(name: str, pair: PairMeasures, is_regular: bool) -> str | None:
    scale_ratio, peak_ratio = _compute_scale_ratio(pair), _divide(pair.fine_peak, pair.coarse_peak)
    if is_regular and bool(pair.coarse_peak) != bool(pair.fine_peak):
        level = "fine" if pair.coarse_peak else "coarse"
        return f"'{name}' is constant in the {level} run only, which has not been solved for it."
    if is_regular and _exceeds_factor(scale_ratio, _MAX_SCALE_RATIO):
        return (
            f"'{name}' is {scale_ratio:.3g} times as large in the fine run as in the coarse run. "
            + _SCALE_CAUSE
        )
    if _exceeds_factor(peak_ratio, _MAX_PEAK_RATIO if is_regular else _MAX_IRREGULAR_RATIO):
        return (
            f"'{name}' peaks {peak_ratio:.3g} times as high in the fine run as in the coarse run. "
            "One of the runs diverged."
        )
    if is_regular and (offset := _compute_offset(pair)) > _MAX_OFFSET:
        return (
            f"'{name}' is offset between the two runs by {pair.offset:.4g}, {offset:.3g} times its "
            "variation. Their units or reference values differ."
        )
    if is_regular and pair.correlation < _OPPOSITE_CORRELATION:
        return f"'{name}' has opposite signs in the two runs (correlation {pair.correlation:.2f})."
    return None


def _compute_scale_ratio(pair: PairMeasures) -> float:
    """Fine over coarse deviation, by the mean or the median, whichever is closer to 1.

    Units change both alike. A wall value that grows with refinement changes only the mean, and a
    front that sharpens changes only the median.
    """
    ratios = [
        ratio
        for ratio in (
            _divide(pair.fine_mean, pair.coarse_mean),
            _divide(pair.fine_median, pair.coarse_median),
        )
        if not np.isnan(ratio)
    ]
    return min(ratios, key=lambda ratio: abs(np.log(ratio)), default=np.nan)


def _compute_offset(pair: PairMeasures) -> float:
    variation = max(pair.coarse_mean, pair.fine_mean)
    return pair.offset / variation if variation else np.nan


def _divide(numerator: float, denominator: float) -> float:
    return numerator / denominator if numerator and denominator else np.nan


def _exceeds_factor(ratio: float, limit: float) -> bool:
    return ratio > limit or ratio < 1 / limit
