"""Faces of a VTK grid, in the grid's own numbering."""

from __future__ import annotations

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import (
    VTK_HEXAHEDRON,
    VTK_PYRAMID,
    VTK_TETRA,
    VTK_WEDGE,
    vtkPolyData,
    vtkUnstructuredGrid,
)
from vtkmodules.vtkFiltersGeneral import vtkShrinkFilter
from vtkmodules.vtkFiltersGeometry import vtkDataSetSurfaceFilter, vtkGeometryFilter

from supermesh_core.grids.arrays import build_array
from supermesh_core.grids.cells import (
    apply_filter,
    copy_shallow,
    copy_structure,
    get_cells,
    get_distinct_types,
)
from supermesh_core.mesh.cells import Array, Cells

SOURCE_INDEX = "vtkSourceIndex"
_LINEAR_SOLID_TYPES = {VTK_TETRA, VTK_PYRAMID, VTK_WEDGE, VTK_HEXAHEDRON}


def extract_surface_cells(grid: vtkUnstructuredGrid) -> tuple[Cells, Array]:
    """Return the outer faces of 3D cells, or 2D and 1D cells themselves; and the cell of each.

    They are polygons or segments: those of higher order are subdivided at their nodes.
    """
    return _extract_outer_faces(add_source_indices(grid))


def _extract_outer_surface(grid: vtkUnstructuredGrid) -> vtkPolyData:
    """Return the outer surface of `grid`, with its arrays."""
    if not set(get_distinct_types(grid)) <= _LINEAR_SOLID_TYPES:
        return apply_filter(vtkDataSetSurfaceFilter(), grid)
    surface_filter = vtkGeometryFilter()  # several times faster
    surface_filter.MergingOn()  # by index: it removes the interior points
    return apply_filter(surface_filter, grid)


def extract_cell_faces(grid: vtkUnstructuredGrid, dimension: int) -> tuple[Cells, Array]:
    """Return every face of every 3D cell, or the 2D cells themselves; and the cell of each."""
    if dimension < 3:
        return extract_surface_cells(grid)
    # With no points shared, every face is an outer face.
    return _extract_outer_faces(apply_filter(vtkShrinkFilter(), add_source_indices(grid)))


def add_source_indices(grid: vtkUnstructuredGrid, keep_arrays: bool = False) -> vtkUnstructuredGrid:
    """Return a shallow copy with the arrays `SOURCE_INDEX`, which number its points and cells.

    VTK's vtkOriginalPointIds is wrong for cells of higher order.
    """
    result = copy_shallow(grid) if keep_arrays else copy_structure(grid)
    result.GetPointData().AddArray(build_array(SOURCE_INDEX, np.arange(grid.GetNumberOfPoints())))
    result.GetCellData().AddArray(build_array(SOURCE_INDEX, np.arange(grid.GetNumberOfCells())))
    return result


def _extract_outer_faces(grid: vtkUnstructuredGrid) -> tuple[Cells, Array]:
    surface = _extract_outer_surface(grid)
    faces = get_cells(surface.GetPolys() if surface.GetNumberOfPolys() else surface.GetLines())
    points, cells = (
        vtk_to_numpy(data.GetArray(SOURCE_INDEX))
        for data in (surface.GetPointData(), surface.GetCellData())
    )
    return Cells(faces.offsets.copy(), points[faces.connectivity]), cells.copy()
