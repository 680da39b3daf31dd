"""Checks of a grid's points and cells, before any code indexes with them."""

from __future__ import annotations

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import VTK_BEZIER_CURVE, VTK_POLYHEDRON, vtkUnstructuredGrid

from supermesh_core.errors import MeshError
from supermesh_core.grids.cells import (
    VTK_VERSION,
    build_grid,
    copy_shallow,
    get_cell_types,
    get_cells,
    get_dimension,
    get_distinct_types,
    get_points,
    get_type_name,
)
from supermesh_core.grids.elements import get_point_count


def validate_grid(grid: vtkUnstructuredGrid, role: str) -> vtkUnstructuredGrid:
    """Return the grid, without any surplus points in its cells' lists.

    Raises
    ------
    MeshError
        If it is invalid or has unsupported cells. `role` names the mesh in the message.
    """
    cells, point_count = get_cells(grid.GetCells()), grid.GetNumberOfPoints()
    lowest, highest = cells.connectivity.min(initial=0), cells.connectivity.max(initial=0)
    if lowest < 0 or highest >= point_count:
        raise MeshError(
            f"The {role} mesh has cells that refer to points it does not have: "
            f"index {lowest if lowest < 0 else highest:,}, with {point_count:,} points."
        )
    if not np.isfinite(get_points(grid)).all():
        raise MeshError(f"The {role} mesh has NaN or infinite coordinates.")
    cell_types, degrees = get_distinct_types(grid), grid.GetCellData().GetHigherOrderDegrees()
    if cell_types[-1] >= VTK_BEZIER_CURVE:
        raise MeshError(
            f"The {role} mesh has {get_type_name(cell_types[-1])} cells, which are not supported. "
            "Export it with Lagrange or linear cells."
        )
    if degrees and np.ptp(vtk_to_numpy(degrees)[:, : get_dimension(grid)], axis=1).any():
        raise MeshError(f"The {role} mesh has cells whose order differs between their axes.")
    size_by_type = np.zeros(cell_types[-1] + 1, cells.offsets.dtype)
    size_by_type[cell_types] = list(map(get_point_count, cell_types))
    expected_sizes = size_by_type[cell_types[0] if len(cell_types) == 1 else get_cell_types(grid)]
    if (cells.sizes < expected_sizes).any():
        raise MeshError(f"The {role} mesh has cells with too few points for their type.")
    if ((cells.sizes > expected_sizes) & (expected_sizes > 0)).any():
        # Some writers list a cell's mid-side nodes too, but give it a linear type.
        cells = cells.select(
            np.arange(len(cells)), np.where(expected_sizes, expected_sizes, cells.sizes)
        )
    elif VTK_VERSION >= (9, 4) or VTK_POLYHEDRON in cell_types or grid.GetFaces() is None:
        return grid
    # Rebuilding also drops the empty face arrays of older .pvtu readers, on which filters crash.
    rebuilt = copy_shallow(grid)
    rebuilt.CopyStructure(build_grid(get_points(grid), cells, get_cell_types(grid)))
    return rebuilt
