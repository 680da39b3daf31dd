"""Figures of panes, drawn with matplotlib, so that they need no display and no OpenGL."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pyvista as pv
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, TriMesh
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from supermesh_core.grids.cells import get_points
from supermesh_core.grids.surface import extract_surface_cells
from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.storage import PNG_METADATA, write_atomically
from supermesh_core.study.evaluation.legends import build_error_legend
from supermesh_core.study.evaluation.panes import Pane, ScalarSelection, compute_view_axes

# Dollar signs in array and case names must not start mathtext.
TEXT_STYLE: Any = {"text.parse_math": False, "font.size": 11}
FIGURE_WIDTH = 13.0  # inches
_WARNING_COLOUR = "#b71c1c"
_TITLE_LINE_LENGTH = 130
_MAX_EDGE_COUNT = 24_000
_LIGHT_DIRECTION = normalize_vectors(np.array([-0.2, 0.1, 1.0]))


def draw_comparison(selection: ScalarSelection) -> Figure:
    """Draw the values, then the errors of the prediction and of interpolation on one legend."""
    error_panes = [
        pane
        for of_interpolation in (False, True)
        if (pane := selection.build_error_pane(of_interpolation=of_interpolation))
    ]
    errors = np.concatenate([pane.values for pane in error_panes])
    legend = build_error_legend(error_panes[0].legend.label, errors, selection.error_scales[0])
    panes = selection.build_value_panes() + [pane._replace(legend=legend) for pane in error_panes]
    view_axes = compute_view_axes(selection.values.meshes.coarse.mesh)
    return draw_panes(panes, view_axes, violation=selection.comparison.result.violation)


def save_figure(figure: Figure, path: Path, force: bool = False) -> None:
    """Write `figure` as a PNG file. `force` replaces a file that SuperMesh did not write."""
    with write_atomically(path, force) as temporary_path:
        figure.savefig(temporary_path, dpi=100, metadata=PNG_METADATA)


@matplotlib.rc_context(TEXT_STYLE)
def draw_panes(
    panes: Sequence[Pane],
    view_axes: Array,
    *,
    violation: str | None,
    title: str = "",
    view_bounds: Array | None = None,
) -> Figure:
    """Draw `panes` in a row, or in a column if they are wide.

    Parameters
    ----------
    panes
        Consecutive panes with the same legend share a colour bar.
    view_axes
        As returned by `compute_view_axes`.
    violation
        Why the input is outside the model's range, if it is. The title then has a warning.
    title
        The first line of the figure's title.
    view_bounds
        The lower left and upper right corner along the first two `view_axes`, shape (2, 2).
        By default, those of the last pane's grid.
    """
    if view_bounds is None:
        projected = get_points(panes[-1].grid) @ view_axes[:2].T
        margin = 0.01 * np.ptp(projected, axis=0).max()
        view_bounds = np.array([projected.min(0) - margin, projected.max(0) + margin])
    warning = f"Extrapolated: {violation}" if violation else ""
    title_lines = [
        line for text in (title, warning) for line in textwrap.wrap(text, _TITLE_LINE_LENGTH)
    ]
    width, height = view_bounds[1] - view_bounds[0]
    pane_count, height_ratio = len(panes), float(np.clip(height / width, 0.05, 2.2))
    is_column = height_ratio < 0.35
    if is_column:
        figure_height = pane_count * (0.85 * FIGURE_WIDTH * height_ratio + 0.45)
    else:
        figure_height = 0.95 * FIGURE_WIDTH / pane_count * height_ratio + 1.3
    figure = Figure((FIGURE_WIDTH, figure_height + 0.25 * len(title_lines)), layout="constrained")
    if title_lines:
        figure.suptitle(
            "\n".join(title_lines), color=_WARNING_COLOUR if violation else "black", fontsize=12
        )
    subplots = figure.subplots(*((pane_count, 1) if is_column else (1, pane_count)))
    for pane, axes in zip(panes, subplots, strict=True):
        if pane.grid.GetNumberOfCells():
            _draw_surface(pane, axes, view_axes, show_edges=pane is panes[0])
        axes.set(title=pane.title, aspect="equal", xlim=view_bounds[:, 0], ylim=view_bounds[:, 1])
        axes.set_axis_off()
    for legend, indices in groupby(range(pane_count), lambda index: panes[index].legend):
        group = list(subplots[list(indices)])
        placement: Any = (
            {"pad": 0.01, "aspect": 8 * len(group)}
            if is_column
            else {"location": "bottom", "aspect": 15 * len(group), "shrink": 0.9}
        )
        colour_bar = figure.colorbar(legend.colours, ax=group, label=legend.label, **placement)
        ticks, labels = legend.compute_ticks(2 * len(group) + 1)
        colour_bar.set_ticks(list(ticks), labels=labels)
        colour_bar.minorticks_off()
    return figure


def _draw_surface(pane: Pane, axes: Axes, view_axes: Array, show_edges: bool) -> None:
    """Draw the boundary triangles, or the line segments, from back to front."""
    grid = pv.wrap(pane.grid).cast_to_unstructured_grid()
    faces, face_cell_indices = extract_surface_cells(grid)
    simplices, face_indices = faces.split_into_simplices()
    projected = get_points(grid) @ view_axes.T
    depth_order = np.argsort(projected[simplices, 2].mean(1), kind="stable")
    simplices, face_indices = simplices[depth_order], face_indices[depth_order]
    value_indices = simplices
    if pane.association == "cell":
        value_indices = face_cell_indices[face_indices, None].repeat(simplices.shape[1], 1)
    colours = pane.legend.colours.cmap(pane.legend.normalize_values(pane.values)[value_indices])
    vertices = projected[simplices]
    if simplices.shape[1] == 2:
        segments = list(vertices[..., :2])
        axes.add_collection(LineCollection(segments, colors=colours.mean(1), linewidths=6))
        return
    is_flat = np.ptp(vertices[..., 2]) < 0.01 * np.ptp(vertices[..., :2], axis=(0, 1)).max()
    if not is_flat:
        normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
        brightness = 0.6 + 0.4 * np.abs(normalize_vectors(normals, 1) @ _LIGHT_DIRECTION)
        colours[..., :3] *= brightness[:, None, None]
    x, y, _ = vertices.reshape(-1, 3).T
    triangles = Triangulation(x, y, np.arange(len(x)).reshape(-1, 3))
    axes.add_collection(TriMesh(triangles, facecolors=colours.reshape(-1, 4)), autolim=False)
    if show_edges and is_flat and len(faces.connectivity) < _MAX_EDGE_COUNT:
        edges = projected[np.column_stack([faces.connectivity, faces.get_successors()]), :2]
        axes.add_collection(LineCollection(list(edges), colors="white", linewidths=0.15))
