"""The points and cells of a VTK grid as arrays, and a grid from such arrays."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_ID_TYPE, VTK_UNSIGNED_CHAR, vtkPoints, vtkVersion
from vtkmodules.vtkCommonDataModel import (
    vtkCellArray,
    vtkDataObject,
    vtkGenericCell,
    vtkPointSet,
    vtkUnstructuredGrid,
)
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm
from vtkmodules.vtkFiltersCore import vtkThreshold

from supermesh_core.mesh.cells import Array, Cells

VTK_VERSION = (vtkVersion.GetVTKMajorVersion(), vtkVersion.GetVTKMinorVersion())


def get_points(grid: vtkPointSet) -> Array:
    return vtk_to_numpy(grid.GetPoints().GetData())


def get_cells(cells: vtkCellArray) -> Cells:
    return Cells(vtk_to_numpy(cells.GetOffsetsArray()), vtk_to_numpy(cells.GetConnectivityArray()))


def get_cell_types(grid: vtkUnstructuredGrid) -> Array:
    return vtk_to_numpy(grid.GetCellTypes() if VTK_VERSION >= (9, 6) else grid.GetCellTypesArray())


def get_distinct_types(grid: vtkUnstructuredGrid) -> list[int]:
    return sorted(vtk_to_numpy(grid.GetDistinctCellTypesArray()).tolist())


def create_cell(cell_type: int) -> vtkGenericCell:
    """Return an empty cell, which knows its type's dimension and name."""
    cell = vtkGenericCell()
    cell.SetCellType(cell_type)
    return cell


@cache
def get_type_dimension(cell_type: int) -> int:
    return int(create_cell(cell_type).GetCellDimension())


def get_dimension(grid: vtkUnstructuredGrid) -> int:
    """Return the highest dimension among the grid's cells."""
    return max(map(get_type_dimension, get_distinct_types(grid)), default=0)


def get_type_name(cell_type: int) -> str:
    return str(create_cell(cell_type).GetRepresentativeCell().GetClassName().removeprefix("vtk"))


def build_points(points: Array) -> vtkPoints:
    result = vtkPoints()
    result.SetData(numpy_to_vtk(points, deep=True))
    return result


def build_grid(points: Array, cells: Cells, types: Array) -> vtkUnstructuredGrid:
    cell_array = vtkCellArray()
    cell_array.SetData(
        numpy_to_vtk(cells.offsets, deep=True, array_type=VTK_ID_TYPE),
        numpy_to_vtk(cells.connectivity, deep=True, array_type=VTK_ID_TYPE),
    )
    grid = vtkUnstructuredGrid()
    grid.SetPoints(build_points(points))
    grid.SetCells(numpy_to_vtk(types.astype(np.uint8), True, VTK_UNSIGNED_CHAR), cell_array)
    return grid


def build_face_streams(faces: Cells, first_faces: Array, point_offset: int) -> Cells:
    """Return VTK's entries for polyhedra: the face count, then each face's size and points.

    Polyhedron `i` has the faces from `first_faces[i]` up to `first_faces[i + 1]`.
    """
    stream = np.insert(faces.connectivity + point_offset, faces.offsets[:-1], faces.sizes)
    offsets = faces.offsets[first_faces] + first_faces
    stream = np.insert(stream, offsets[:-1], np.diff(first_faces))
    return Cells(offsets + np.arange(len(offsets)), stream)


def apply_filter(algorithm: vtkAlgorithm, data: vtkDataObject) -> Any:
    algorithm.SetInputDataObject(data)
    algorithm.Update()
    return algorithm.GetOutputDataObject(0)


def copy_grid(grid: vtkUnstructuredGrid) -> vtkUnstructuredGrid:
    result = vtkUnstructuredGrid()
    result.DeepCopy(grid)
    return result


def copy_shallow(grid: vtkUnstructuredGrid) -> vtkUnstructuredGrid:
    """Return a grid that shares all memory, and whose lists of arrays can be changed."""
    result = vtkUnstructuredGrid()
    result.ShallowCopy(grid)
    return result


def extract_cells(grid: vtkUnstructuredGrid, cell_mask: Array) -> vtkUnstructuredGrid:
    """Return the masked cells in their order, with their points and all arrays."""
    if cell_mask.all():
        return grid
    masked, mask_name = copy_shallow(grid), "supermesh_mask"
    mask = numpy_to_vtk(cell_mask.astype(np.uint8), deep=True)
    mask.SetName(mask_name)
    masked.GetCellData().AddArray(mask)
    threshold = vtkThreshold()
    threshold.SetInputArrayToProcess(0, 0, 0, vtkDataObject.FIELD_ASSOCIATION_CELLS, mask_name)
    threshold.SetLowerThreshold(1)
    result = apply_filter(threshold, masked)
    result.GetCellData().RemoveArray(mask_name)
    result.GetFieldData().ShallowCopy(grid.GetFieldData())
    return result


def copy_structure(grid: vtkUnstructuredGrid) -> vtkUnstructuredGrid:
    """Return a grid that shares the points and cells, and has no arrays."""
    result = vtkUnstructuredGrid()
    result.CopyStructure(grid)
    return result
