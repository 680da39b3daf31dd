"""The plot of a field along a line, as SVG paths and ticks in percent of the plot area."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from supermesh_core.mesh.cells import Array
from supermesh_core.study.evaluation.legends import format_ticks
from supermesh_core.viewer.display import Drawing

_SAMPLE_COUNT = 1000
_ROUNDING_TOLERANCE = 1e-9  # a smaller relative range is plotted as a constant


def sample_line(drawing: Drawing, start: Array, end: Array) -> dict[str, Array]:
    """Return the curves at evenly spaced positions; they are NaN outside the mesh.

    The keys are "interpolated" and "predicted", and if available "truth", "lower" and "upper".
    The last two are the limits of the band. Vectors are interpolated before their magnitude is
    taken. On a curved surface, the line is projected onto the surface.
    """
    selection, values = drawing.selection, drawing.selection.values
    location = drawing.display.locate_positions(np.linspace(start, end, _SAMPLE_COUNT))
    is_inside = location.is_contained | ~location.is_outside
    weights = drawing.display.locator.build_weights(location)
    curves = {}
    for name in ("interpolated", "truth", "predicted", "band"):
        if (array := getattr(values, name)) is not None:
            is_on_points = selection.association == "point"
            samples = weights @ array if is_on_points else array[location.cell_indices]
            curves[name] = np.where(is_inside, selection.extract_scalars(samples), np.nan)
    if (band := curves.pop("band", None)) is not None:
        minimum = 0 if selection.is_magnitude or values.field.non_negative else -np.inf
        curves["lower"] = np.maximum(curves["predicted"] - band, minimum)
        curves["upper"] = curves["predicted"] + band
    return curves


def build_line_plot(drawing: Drawing, start: Array, end: Array) -> dict[str, Any]:
    """Return the plot's paths and ticks. It has no paths if the line is outside the mesh."""
    curves, length = sample_line(drawing, start, end), float(np.linalg.norm(end - start))
    inside_indices = np.flatnonzero(~np.isnan(curves["predicted"]))
    if not len(inside_indices) or not length:
        return {"label": drawing.selection.label, "paths": None}
    all_values = np.array(list(curves.values()))
    y_ticks = _compute_value_ticks(np.nanmin(all_values), np.nanmax(all_values))
    x_ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, length))
    x_ticks = x_ticks[x_ticks <= length]
    segments = np.split(inside_indices, np.flatnonzero(np.diff(inside_indices) > 1) + 1)

    def scale_values(values: Array) -> Array:
        return 100 * (y_ticks[-1] - values) / np.ptp(y_ticks)

    def format_points(name: str, indices: Array) -> str:
        points = zip(
            100 * indices / (_SAMPLE_COUNT - 1), scale_values(curves[name][indices]), strict=True
        )
        return " ".join(f"{x:.2f},{y:.2f}" for x, y in points)

    paths = {
        name: " ".join(f"M{format_points(name, segment)}" for segment in segments)
        for name in curves.keys() - {"lower", "upper"}
    }
    if "lower" in curves:
        paths["band"] = " ".join(
            f"M{format_points('lower', segment)} {format_points('upper', segment[::-1])}Z"
            for segment in segments
        )
    return {
        "label": drawing.selection.label,
        "paths": paths,
        "x_ticks": _describe_ticks(x_ticks, 100 * x_ticks / length),
        "y_ticks": _describe_ticks(y_ticks, scale_values(y_ticks)),
    }


def _compute_value_ticks(low: float, high: float) -> Array:
    """Return round values that enclose the range from `low` to `high`."""
    if high - low <= _ROUNDING_TOLERANCE * abs(high):
        low, high = (min(low, 0), max(high, 0)) if high else (0, 1)
    return np.asarray(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def _describe_ticks(ticks: Array, percentages: Array) -> list[dict[str, Any]]:
    return [
        {"label": label, "percent": percent}
        for label, percent in zip(format_ticks(ticks), percentages.tolist(), strict=True)
    ]
