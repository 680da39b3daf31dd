"""An evaluation as tables and sentences, for both the terminal and the report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from supermesh_core.predictors.metrics import COVERAGE
from supermesh_core.study.discovery import join_names
from supermesh_core.study.evaluation.scores import MODEL_METHOD, Evaluation

METHOD_DESCRIPTIONS = {
    MODEL_METHOD: "The model that is evaluated.",
    "interpolation": "The coarse result, interpolated within its cells to the fine mesh.",
    "3-nearest": "The mean of the 3 nearest coarse values, weighted by inverse squared distance.",
    "patch recovery": "A quadratic fitted to the values around each coarse node.",
    "one factor": "Interpolation times one factor per field, fitted to other pairs.",
    "ridge regression": "A weighted sum of other pairs' fine results, fitted to the coarse result.",
}
_REFERENCE_REMARK = "Errors are against the fine run, which has its own mesh's error."
# The heading, the measure, its statistic over the cases, and its format.
_COLUMNS = [
    ("relative L2", "relative_l2", "mean", "#.3g"),
    ("worst L2", "relative_l2", "worst", "#.3g"),
    ("RMSE", "rmse", "mean", ".3g"),
    ("largest error", "max_error", "worst", ".3g"),
    ("peak", "peak_error", "mean", ".1%"),
    ("worst peak", "peak_error", "worst", "+.1%"),
    ("peak in box", "box_peak_error", "mean", ".1%"),
    ("worst in box", "box_peak_error", "worst", "+.1%"),
    ("integral", "integral_error", "mean", ".2%"),
]


def build_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """For one field: the heading, and a row per method."""
    columns = [column for column in _COLUMNS if column[1] in summary["methods"][MODEL_METHOD]]
    rows = [
        [method, *(format(errors[measure][key], style) for _, measure, key, style in columns)]
        for method, errors in summary["methods"].items()
    ]
    return ["method", *(column[0] for column in columns)], rows


def list_field_remarks(summary: dict[str, Any]) -> Iterator[str]:
    """The sentences below one field's table."""
    if summary["best"] != MODEL_METHOD:
        yield f"The model is beaten here by {summary['best']}."
    yield f"Worst case: {summary['methods'][MODEL_METHOD]['relative_l2']['worst_case']}."
    if summary["band_coverage"] is not None:
        yield f"The band holds {summary['band_coverage']:.0%} of the values (aim: {COVERAGE:.0%})."


def list_remarks(evaluation: Evaluation) -> Iterator[str]:
    """The sentences about the whole evaluation."""
    count = len(evaluation.cases)
    yield f"Scored on {count} case{'s' * (count > 1)}. {_REFERENCE_REMARK}"
    if evaluation.trained_on:
        seen_names = join_names(list(evaluation.trained_on))
        yield f"Left out, as the model was trained on them: {seen_names}."
    if evaluation.training and not evaluation.training["fingerprints"]:
        yield "This model does not record its training cases' content: they are matched by name."
    yield from map(str, evaluation.exclusions)
    for name, cause in evaluation.out_of_range.items():
        yield f"{name} is scored, but a prediction would be refused: {cause}"
    yield from evaluation.warnings
    if evaluation.fitted_to:
        yield f"One factor and ridge regression are fitted to {evaluation.fitted_to}."
    if (payback := evaluation.payback()) and payback.runs is None:
        yield "It never pays for itself: a coarse solve and a prediction are no quicker."
    elif payback:
        yield (
            f"It pays for itself after {payback.runs:,} predicted runs: the pairs and the training "
            f"cost {payback.cost:,.0f} s, and each run saves {payback.saving_per_run:,.1f} s."
        )
