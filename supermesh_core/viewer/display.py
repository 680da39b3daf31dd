"""One comparison under the user's view settings. This module needs neither trame nor OpenGL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from vtkmodules.vtkCommonCore import vtkIdList

from supermesh_core.grids.cells import get_points
from supermesh_core.grids.grid_mesh import Topology
from supermesh_core.grids.locator import CellLocator, Location
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Association
from supermesh_core.study.evaluation.comparison import Comparison
from supermesh_core.study.evaluation.legends import (
    COLOUR_MAPS,
    ERROR_SCALES,
    count_offset_digits,
    format_number,
)
from supermesh_core.study.evaluation.panes import Pane, ScalarSelection, compute_view_axes
from supermesh_core.viewer.surfaces import CutPlane, SurfaceExtractor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CUT_MARGIN = 1e-4  # a plane exactly on the boundary gives an empty slice
_ZERO_TOLERANCE = 1e-12  # relative to the extent; a smaller coordinate is round-off


@dataclass(frozen=True)
class ViewSettings:
    """The user's requests. One that a comparison cannot meet is retained for the next.

    `cut_mode` is "none", "slice" or "clip". `cut_fraction` runs from 0 to 1 along `cut_axis`.
    """

    field_name: str | None = None
    component: int | None = None
    colour_map: str = COLOUR_MAPS[0]
    error_scale: str = ERROR_SCALES[0]
    show_interpolation_error: bool = False
    show_edges: bool = False
    cut_mode: str = "none"
    cut_axis: int = 2
    cut_fraction: float = 0.5


class Drawing(NamedTuple):
    """The content of the panes. `error_pane` is on the whole grid, and `panes` are on surfaces."""

    display: Display
    settings: ViewSettings
    selection: ScalarSelection
    panes: list[Pane]
    error_pane: Pane | None
    cut_label: str

    def draw_figure(self, view_axes: Array, view_bounds: Array | None = None) -> Figure:
        """Draw the panes, titled with the case, the model, the cut and any range violation."""
        from supermesh_core.study.evaluation.figures import draw_panes  # slow to import

        display = self.display
        title = f"{display.sample_name}, model {display.model_name}"
        if self.cut_label:
            title += f", {self.settings.cut_mode} at {self.cut_label}"
        violation = display.comparison.result.violation
        return draw_panes(
            self.panes, view_axes, violation=violation, title=title, view_bounds=view_bounds
        )


class Display:
    """The geometry of a comparison, cached for repeated drawing and probing."""

    def __init__(self, comparison: Comparison, sample_name: str, model_name: str) -> None:
        self.comparison, self.sample_name, self.model_name = comparison, sample_name, model_name
        prepared = comparison.result.meshes
        self._coarse_surfaces = SurfaceExtractor(comparison.coarse, prepared.coarse.unmerged_mesh)
        self._fine_surfaces = SurfaceExtractor(
            comparison.prediction, prepared.get_fine_mesh(Topology.UNMERGED)
        )
        self.boundary_points = np.asarray(self._fine_surfaces.boundary.points, float)
        self._default_field = _select_default_field(comparison)
        meshes = comparison[self._default_field].meshes
        self._mesh, self.view_axes = meshes.fine.mesh, compute_view_axes(meshes.coarse.mesh)
        self.is_flat = len(self._mesh.find_varying_axes("cell")) < 3
        self.is_solid = self._mesh.dimension == 3 and not self.is_flat
        self._frame = CoordinateFrame.from_mesh(self._mesh, self._mesh.find_varying_axes("point"))

    @cached_property
    def locator(self) -> CellLocator:
        return CellLocator.from_grid(self.comparison.prediction, self._frame)

    def locate_positions(self, positions: Array) -> Location:
        """Find the fine cells at `positions`, shape (positions, 3)."""
        return self.locator.locate(self._frame.normalize_points(positions))

    def build_drawing(self, settings: ViewSettings) -> Drawing:
        selection, plane = self._select_scalar(settings), self._build_cut_plane(settings)
        coarse_pane, *fine_panes = selection.build_value_panes(settings.colour_map)
        error_pane = selection.build_error_pane(
            settings.error_scale, settings.show_interpolation_error
        )
        fine_panes += [error_pane] if error_pane else []
        panes = [
            *self._coarse_surfaces.extract_panes([coarse_pane], plane),
            *self._fine_surfaces.extract_panes(fine_panes, plane),
        ]
        cut_label = ""
        if plane:
            cut_label = f"{'xyz'[plane.axis]} = {self.format_position(plane.origin)[plane.axis]}"
        return Drawing(self, settings, selection, panes, error_pane, cut_label)

    def find_nodes(self, position: Array) -> Mapping[Association, int]:
        """Return the indices of the fine cell at or near `position`, and of its closest point.

        The nearest cell centre would often be that of another cell on a graded mesh.
        """
        cell_index = int(self.locate_positions(position[None]).cell_indices[0])
        point_indices = self._get_cell_points(cell_index)
        offsets = get_points(self.comparison.prediction)[point_indices] - position
        point_index = point_indices[np.square(offsets).sum(1).argmin()]
        return {"cell": cell_index, "point": point_index}

    def get_node_position(self, association: Association, index: int) -> Array:
        """Return the coordinates of a fine point, or the centre of a fine cell."""
        point_indices = [index] if association == "point" else self._get_cell_points(index)
        return get_points(self.comparison.prediction)[point_indices].mean(0, dtype=float)

    def format_position(self, position: Array | tuple[float, ...]) -> list[str]:
        """Format coordinates to about 1e-4 of the mesh's extent, however far from the origin."""
        position = np.where(
            np.abs(position) < _ZERO_TOLERANCE * self._mesh.extents.max(), 0, position
        )
        return [
            format_number(coordinate, 4 + count_offset_digits(bounds))
            for coordinate, bounds in zip(position, self._mesh.bounds.T, strict=True)
        ]

    def compute_cut_fraction(self, position: Array, axis: int) -> float:
        """Return the `cut_fraction` of the plane through `position`."""
        return float((position[axis] - self._mesh.bounds[0, axis]) / self._mesh.extents[axis])

    def _select_scalar(self, settings: ViewSettings) -> ScalarSelection:
        fields, name = self.comparison.fields, settings.field_name or self._default_field
        if name not in fields:
            return ScalarSelection(self.comparison, self._default_field)
        has_component = (settings.component or 0) < fields[name].components
        return ScalarSelection(self.comparison, name, settings.component if has_component else None)

    def _build_cut_plane(self, settings: ViewSettings) -> CutPlane | None:
        if settings.cut_mode == "none" or not self.is_solid:
            return None
        fraction = np.clip(settings.cut_fraction, _CUT_MARGIN, 1 - _CUT_MARGIN)
        origin = self._mesh.bounds[0] + fraction * self._mesh.extents
        return CutPlane(settings.cut_mode, settings.cut_axis, tuple(origin))

    def _get_cell_points(self, cell_index: int) -> list[int]:
        point_ids = vtkIdList()
        self.comparison.prediction.GetCellPoints(cell_index, point_ids)
        return [point_ids.GetId(index) for index in range(point_ids.GetNumberOfIds())]


def _select_default_field(comparison: Comparison) -> str:
    """Prefer a field that varies, then von Mises stress, then the last with fewest components."""

    def rank_field(name: str) -> tuple[bool, bool, int]:
        values = comparison[name]
        is_constant = not np.ptp(values.coarse, axis=0).any()
        return is_constant, not re.search(r"(?i)(?<!sg)mises", name), values.field.components

    return min(reversed(list(comparison.fields)), key=rank_field)
