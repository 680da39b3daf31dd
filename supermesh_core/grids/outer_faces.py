"""The outer faces of a large solid mesh, without comparing the faces of its interior cells.

At each corner of a cell, the three adjacent corners span an oriented triangle. Around an interior
point these triangles form a closed surface, so their signed areas sum to zero wherever in a plane
the points are put. With random integer positions the sum is exact, and is not zero for an open
surface. An inverted or collapsed cell only makes its points look open too.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np
from vtkmodules.vtkCommonDataModel import VTK_HEXAHEDRON, VTK_TETRA, VTK_WEDGE, vtkUnstructuredGrid

from supermesh_core.grids.cells import build_grid, get_cell_types, get_distinct_types, get_points
from supermesh_core.grids.elements import get_element
from supermesh_core.grids.surface import extract_surface_cells
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.threads import split_range

_SUPPORTED_TYPES = {VTK_TETRA, VTK_WEDGE, VTK_HEXAHEDRON}
_MIN_CELL_COUNT = 30_000  # in a smaller mesh, too many cells touch the boundary
_MAX_OPEN_FRACTION = 0.7  # above it, as in a slab, nearly all cells would be selected
_CHUNK_SIZE = 8192
_MAX_POSITION = 2**22  # so that float64 holds a sum of areas exactly


def find_outer_faces(grid: vtkUnstructuredGrid, cells: Cells) -> tuple[Cells, Array]:
    """Return `extract_surface_cells(grid)`. `cells` are those of `grid`."""
    if len(cells) < _MIN_CELL_COUNT or not set(get_distinct_types(grid)) <= _SUPPORTED_TYPES:
        return extract_surface_cells(grid)
    cell_types, points = get_cell_types(grid), get_points(grid)
    is_open = _mask_open_points(cells, cell_types, len(points))
    if is_open.mean() > _MAX_OPEN_FRACTION:
        return extract_surface_cells(grid)
    open_entries = np.flatnonzero(is_open[cells.connectivity])
    # An outer face has at least this many open points: a collapsed quadrilateral may have one.
    min_count = 3 if get_distinct_types(grid) == [VTK_TETRA] else 1
    cell_indices = np.flatnonzero(np.bincount(cells.find_entry_cells(open_entries)) >= min_count)
    faces, owners = extract_surface_cells(
        build_grid(points, cells.select(cell_indices), cell_types[cell_indices])
    )
    rows = np.flatnonzero(faces.sum_entries(is_open[faces.connectivity]) >= min_count)
    return faces.select(rows), cell_indices[owners[rows]]


def _mask_open_points(cells: Cells, cell_types: Array, point_count: int) -> Array:
    positions = (
        np.random.default_rng(0).integers(_MAX_POSITION, size=(2, point_count)).astype(float)
    )
    sums = np.zeros(point_count)
    for cell_type, table, _ in cells.split_by_type(cell_types, np.ones(len(cells), bool)):
        chunks = Cells.from_table(table).map_chunks(partial(_sum_areas, cell_type, positions))
        for chunk_sums in chunks:
            sums[: len(chunk_sums)] += chunk_sums
    return sums != 0


def _sum_areas(cell_type: int, positions: Array, cells: Cells) -> Array:
    frames = _get_oriented_frames(cell_type)
    table = np.ascontiguousarray(cells.connectivity.reshape(-1, len(frames)).T, np.intp)
    areas = np.empty(table.shape)
    for chunk in split_range(len(cells), _CHUNK_SIZE):
        x, y = positions.take(table[:, chunk], 1)
        for corner, a, b, c in frames:
            areas[corner, chunk] = (x[b] - x[a]) * (y[c] - y[a]) - (x[c] - x[a]) * (y[b] - y[a])
    return np.bincount(table.ravel(), areas.ravel())


@cache
def _get_oriented_frames(cell_type: int) -> Array:
    """Return `Element.corner_frames`, each one right-handed."""
    element = get_element(cell_type)
    frames = element.corner_frames
    corners = element.node_coordinates[frames]
    is_right_handed = np.linalg.det(corners[:, 1:] - corners[:, :1]) > 0
    return np.where(is_right_handed[:, None], frames, frames[:, [0, 2, 1, 3]])
