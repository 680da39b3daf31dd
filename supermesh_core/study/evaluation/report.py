"""An evaluation as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from supermesh_core.model.model import INTERPOLATION
from supermesh_core.predictors.metrics import COVERAGE
from supermesh_core.storage import write_atomically
from supermesh_core.study.evaluation import summary
from supermesh_core.study.evaluation.comparison import Comparison
from supermesh_core.study.evaluation.figures import FIGURE_WIDTH, TEXT_STYLE, draw_comparison
from supermesh_core.study.evaluation.legends import format_number
from supermesh_core.study.evaluation.panes import ScalarSelection
from supermesh_core.study.evaluation.quantities import describe_quantities
from supermesh_core.study.evaluation.scores import MODEL_METHOD, CaseScore, Evaluation

_MODEL_COLOUR, _REFERENCE_COLOUR = "#1565c0", "#616e7c"
_MAX_LABEL_COUNT, _MAX_LABEL_LENGTH = 30, 24
_MIN_PLOTTED_ERROR = 1e-9  # a logarithmic axis has no zero
_CHART_STYLE = TEXT_STYLE | {"axes.spines.top": False, "axes.spines.right": False}


def write_report(
    evaluation: Evaluation, compare: Callable[[str], Comparison], path: Path, force: bool = False
) -> None:
    """Write the report of `evaluation` to `path`.

    Parameters
    ----------
    evaluation
        The scores.
    compare
        Returns the comparison of a case, given its name.
    path
        The HTML file.
    force
        Allow replacing a file that SuperMesh did not write.
    """
    compare = cache(compare)
    curve = evaluation.training.get("curve")
    with matplotlib.rc_context(_CHART_STYLE):
        fields = [
            _build_field_section(evaluation, field_name, field_summary, compare)
            for field_name, field_summary in evaluation.summary().items()
        ]
        training_chart = _encode_figure(_draw_training_curve(curve)) if curve else None
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda fraction: f"{format_number(100 * fraction)}%"
    page = environment.get_template("report.html").render(
        model_name=evaluation.model,
        model_method=MODEL_METHOD,
        remarks=summary.list_remarks(evaluation),
        fields=fields,
        quantities=list(describe_quantities(evaluation.quantities)),
        method_descriptions={
            row[0]: summary.METHOD_DESCRIPTIONS[row[0]] for field in fields for row in field["rows"]
        },
        training_chart=training_chart,
    )
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def draw_case_chart(cases: list[CaseScore], field_name: str) -> Figure:
    """Plot the relative L2 error and the band's coverage of `cases`, in their order."""
    scores = [case.fields[field_name] for case in cases]
    coverages = np.array([score.band_coverage for score in scores], float)  # None becomes NaN
    has_band = not np.isnan(coverages).all()
    figure = Figure((FIGURE_WIDTH, 3.6), layout="constrained")
    subplots = figure.subplots(1, 1 + has_band, squeeze=False)[0]
    for method, marker, colour in (
        (INTERPOLATION, "s", _REFERENCE_COLOUR),
        (MODEL_METHOD, "o", _MODEL_COLOUR),
    ):
        errors = [max(score.methods[method].relative_l2, _MIN_PLOTTED_ERROR) for score in scores]
        subplots[0].semilogy(errors, marker, color=colour, label=method)
    subplots[0].set_title("Relative L2 error per case, worst first")
    _set_log_ticks(subplots[0])
    if has_band:
        subplots[1].plot(coverages, "o", color=_MODEL_COLOUR)
        subplots[1].axhline(COVERAGE, color=_REFERENCE_COLOUR, ls="--", label="target coverage")
        limits = min(0.5, np.nanmin(coverages) - 0.05), 1.02
        subplots[1].set(title="Values within the band", ylim=limits)
        subplots[1].yaxis.set_major_formatter(PercentFormatter(1))
    indices = range(0, len(cases), 1 + len(cases) // _MAX_LABEL_COUNT)
    labels = [_shorten_label(cases[index].name) for index in indices]
    for axes in subplots:
        axes.set_xticks(indices, labels, rotation=45, ha="right", fontsize=9)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.2)
    return figure


def _build_field_section(
    evaluation: Evaluation,
    field_name: str,
    field_summary: dict[str, Any],
    compare: Callable[[str], Comparison],
) -> dict[str, Any]:
    cases = sorted(
        evaluation.cases,
        key=lambda case: -case.fields[field_name].methods[MODEL_METHOD].relative_l2,
    )
    case_names = {
        f"Worst case: {cases[0].name}": cases[0].name,
        f"Best case: {cases[-1].name}": cases[-1].name,
    }
    if len(cases) == 1:
        case_names = {cases[0].name: cases[0].name}
    images = {}
    for title, case_name in case_names.items():
        comparison = compare(case_name)
        array_names = {field.name: name for name, field in comparison.fields.items()}
        selection = ScalarSelection(comparison, array_names[field_name])
        images[title] = _encode_figure(draw_comparison(selection))
    headings, rows = summary.build_table(field_summary)
    return {
        "name": field_name,
        "summary": field_summary,
        "headings": headings,
        "rows": rows,
        "remarks": list(summary.list_field_remarks(field_summary)),
        "chart": _encode_figure(draw_case_chart(cases, field_name)),
        "images": images,
    }


def _draw_training_curve(curve: list[tuple[int, float]]) -> Figure:
    figure = Figure((FIGURE_WIDTH, 3), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(*np.transpose(curve), "o-", color=_MODEL_COLOUR)
    _set_log_ticks(axes)
    axes.set(xlabel="step", ylabel="relative L2 error")
    return figure


def _set_log_ticks(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


def _shorten_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[-_MAX_LABEL_LENGTH:]}"


def _encode_figure(figure: Figure) -> str:
    """Return `figure` as a data URL."""
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
