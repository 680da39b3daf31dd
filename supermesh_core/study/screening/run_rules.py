"""Rules that compare each coarse run with the other cases' coarse runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import combinations

import numpy as np

from supermesh_core.study.screening.outliers import MIN_SAMPLE_SIZE, find_inlier_range, format_range
from supermesh_core.study.screening.summary import CaseSummary

# The gaps that make an outlier: for a pair, whose fine run confirms its values, and for a
# coarse-only run. A load may be extreme, but it scales the fields together.
_LENGTH_GAPS, _MAGNITUDE_GAPS, _FIELD_RATIO_GAPS = (8, 8), (1e5, 200), (200, 100)
_SPIKE_GAPS, _IRREGULAR_GAPS = (np.inf, 5), (1e8, 1e5)
# A floor and a gap, for well and for poorly resolved fields. White noise has a roughness of 1.41.
_ROUGHNESS_RULES = ((0.4, 2), (0.8, 1.3))


def check_layouts(cases: Sequence[CaseSummary]) -> None:
    """Exclude the runs whose cell dimension or plane is not that of most pairs."""
    cases = [case for case in cases if case.has_coarse]
    voters = [case for case in cases if case.is_pair] or cases
    counts = Counter(case.coarse.layout for case in voters)
    expected = max(counts, key=counts.__getitem__, default=())
    for case in cases:
        if (layout := case.coarse.layout) != expected:
            actual_text, expected_text = (
                f"{dimension}D cells along {''.join('xyz'[axis] for axis in axes)}"
                for dimension, *axes in (layout, expected)
            )
            case.exclude("coarse", f"It has {actual_text}; the other runs have {expected_text}.")


def check_lengths(cases: Sequence[CaseSummary]) -> None:
    """Exclude the runs in another length unit."""
    _exclude_outliers(
        cases, lambda run: run.extents.max(), _LENGTH_GAPS, "Its length", "Its length unit differs."
    )


def check_fields(
    cases: Sequence[CaseSummary], names: Sequence[str], irregular_names: Collection[str]
) -> None:
    """Exclude the runs that diverged, or that have a field in other units."""
    for name in names:
        is_regular = name not in irregular_names
        _exclude_outliers(
            cases,
            lambda run, name=name: run.measures[name].magnitude,
            _MAGNITUDE_GAPS if is_regular else _IRREGULAR_GAPS,
            f"Its largest '{name}'",
            "It diverged or has other units.",
            high_only=not is_regular,
        )
        if is_regular:
            _check_regular_field(cases, name)
    for first, second in combinations([name for name in names if name not in irregular_names], 2):
        _exclude_outliers(
            cases,
            lambda run, a=first, b=second: (
                run.measures[a].magnitude / (run.measures[b].magnitude or np.nan)
            ),
            _FIELD_RATIO_GAPS,
            f"The ratio of its largest '{first}' to its largest '{second}'",
            "One of these fields diverged or has other units.",
        )


def _check_regular_field(cases: Sequence[CaseSummary], name: str) -> None:
    _exclude_outliers(
        cases,
        lambda run: run.measures[name].peak / (run.measures[name].bulk or np.nan),
        _SPIKE_GAPS,
        f"The peak of '{name}' over the rest of that field",
        "It diverged in a few cells.",
        high_only=True,
    )
    for floor, min_gap in _ROUGHNESS_RULES:
        _exclude_outliers(
            cases,
            lambda run, floor=floor: max(run.measures[name].roughness, floor),
            (np.inf, min_gap),
            f"The change of '{name}' between neighbouring nodes, relative to its variation,",
            "It oscillates, so it diverged.",
            high_only=True,
        )


def _exclude_outliers(
    cases: Sequence[CaseSummary],
    measure: Callable[..., float],
    gaps: tuple[float, float],
    subject: str,
    conclusion: str,
    high_only: bool = False,
) -> None:
    """Judge the pairs among themselves, then the coarse-only runs against the remaining pairs.

    Too few pairs to have a majority are judged together with the coarse-only runs.
    """
    has_few_pairs = sum(case.is_pair for case in cases) < MIN_SAMPLE_SIZE
    for is_first_pass, min_gap in zip((True, False), gaps, strict=True):
        includes_unpaired = has_few_pairs or not is_first_pass
        group = [case for case in cases if (case.has_coarse if includes_unpaired else case.is_pair)]
        values = np.array([measure(case.coarse) for case in group])
        is_trusted = None if is_first_pass else np.array([case.is_pair for case in group], bool)
        lower, upper = find_inlier_range(values, min_gap, is_trusted, half_suffices=is_first_pass)
        for case, value in zip(group, values, strict=True):
            if value > upper or (0 < value < lower and not high_only):
                others = f"at most {upper:.3g}" if high_only else format_range(lower, upper)
                case.exclude(
                    "pair" if case.is_pair else "coarse",
                    f"{subject} is {value:.3g} (other runs: {others}). {conclusion}",
                )
