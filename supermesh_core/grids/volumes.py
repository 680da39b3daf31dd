"""The length, area or volume of cells, and the part of it that belongs to each node."""

from __future__ import annotations

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import VTK_TETRA, vtkUnstructuredGrid
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter

from supermesh_core.grids.cells import (
    apply_filter,
    copy_structure,
    get_cells,
    get_dimension,
    get_distinct_types,
    get_points,
)
from supermesh_core.mesh.cells import Array, compute_cross_products
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.threads import map_threads, split_range

_CHUNK_SIZE = 4096


def compute_cell_sizes(grid: vtkUnstructuredGrid) -> Array:
    if get_distinct_types(grid) == [VTK_TETRA]:  # VTK's filter is slow on scattered point indices
        points, table = get_points(grid), get_cells(grid.GetCells()).connectivity.reshape(-1, 4)
        chunks = split_range(len(table), _CHUNK_SIZE)
        return np.concatenate(
            map_threads(lambda rows: _compute_tetrahedron_volumes(points, table[rows]), chunks)
        )
    sizes = apply_filter(vtkCellSizeFilter(), copy_structure(grid)).GetCellData()
    return np.abs(
        vtk_to_numpy(sizes.GetArray(("Length", "Area", "Volume")[get_dimension(grid) - 1]))
    )


def compute_node_volumes(grid: vtkUnstructuredGrid, mesh: Mesh, association: Association) -> Array:
    """Return a size for each point or cell. A cell's size is divided equally among its points."""
    sizes = compute_cell_sizes(grid)
    return sizes if association == "cell" else mesh.incidence.T @ (sizes / mesh.cells.sizes)


def _compute_tetrahedron_volumes(points: Array, table: Array) -> Array:
    corners = points.take(table.T, 0).astype(np.float64, copy=False)
    first, second, third = (corners[1:] - corners[0]).swapaxes(1, 2)
    return np.abs((compute_cross_products(first, second) * third).sum(0)) / 6
