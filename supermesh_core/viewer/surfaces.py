"""The surface that a pane draws: a grid's boundary, a slice, or the boundary of a clipped grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyvista as pv
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.cells import copy_structure, get_points
from supermesh_core.grids.surface import extract_surface_cells
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.study.evaluation.panes import Pane

# Relative to the extent. On a plane of cell faces, the slice and the probe could otherwise select
# cells on different sides.
_PLANE_OFFSET = 1e-6


class CutPlane(NamedTuple):
    """`mode` is "slice", or "clip", which removes the side with larger coordinates along `axis`."""

    mode: str
    axis: int
    origin: tuple[float, ...]


class SurfaceExtractor:
    """Maps panes on `grid` to panes on its surface. `mesh` is the grid's unmerged mesh."""

    def __init__(self, grid: vtkUnstructuredGrid, mesh: Mesh) -> None:
        is_solid = mesh.dimension == 3
        faces, owners = (
            (mesh.facets, mesh.facet_owners) if is_solid else extract_surface_cells(grid)
        )
        point_indices, connectivity = np.unique(faces.connectivity, return_inverse=True)
        cells = pv.CellArray.from_arrays(faces.offsets, connectivity, deep=True)
        points = get_points(grid)[point_indices]
        self.boundary = (
            pv.PolyData(points, lines=cells) if mesh.dimension == 1 else pv.PolyData(points, cells)
        )
        self._grid, self._source_indices = grid, {"point": point_indices, "cell": owners}

    def extract_panes(self, panes: Sequence[Pane], plane: CutPlane | None) -> list[Pane]:
        """Return `panes` on one shared surface, which is empty if a slice misses the grid."""
        attributes = f"{panes[0].association}_data"
        columns = {str(index): pane.values for index, pane in enumerate(panes)}
        surface = self.boundary.copy(deep=False)
        source_indices = self._source_indices[panes[0].association]
        getattr(surface, attributes).update(
            {name: values[source_indices] for name, values in columns.items()}
        )
        if plane:
            volume, normal = pv.wrap(copy_structure(self._grid)), np.eye(3)[plane.axis]
            getattr(volume, attributes).update(columns)
            origin = plane.origin - _PLANE_OFFSET * np.ptp(surface.points, axis=0) * normal
            section = volume.slice(normal, origin=origin)
            if plane.mode == "clip":
                section = section.append_polydata(surface.clip(normal, origin=origin))
            surface = section
        surface_values = [np.array(getattr(surface, attributes).get(name, [])) for name in columns]
        surface.clear_data()
        return [
            pane._replace(grid=surface, values=values)
            for pane, values in zip(panes, surface_values, strict=True)
        ]
