"""Polyhedra in the .vtu layout that every ParaView reads.

VTK 9.4 and later write a new layout, in which ParaView 5.11 finds polyhedra without faces, and
they have no option for the earlier one. Its two arrays are therefore written as field data, and
their XML elements are then moved into the `Cells` element.
"""

from __future__ import annotations

import re

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.cells import get_cell_types

_NAME_PREFIX = "supermesh_polyhedron_"


def move_faces_to_field_data(grid: vtkUnstructuredGrid) -> bool:
    """Replace the polyhedra's faces by the arrays of the earlier layout; return whether any exist.

    `faces` has, for each polyhedron, its face count and then each face's point count and point
    indices. `faceoffsets` has the end of each cell's entry there, or -1 if it is no polyhedron.
    """
    faces = grid.GetPolyhedronFaces() if hasattr(grid, "SetPolyhedralCells") else None
    if faces is None or not faces.GetNumberOfCells():
        return False
    cell_faces = grid.GetPolyhedronFaceLocations()
    cell_offsets = vtk_to_numpy(cell_faces.GetOffsetsArray()).astype(np.int64)
    face_indices = vtk_to_numpy(cell_faces.GetConnectivityArray())
    face_offsets = vtk_to_numpy(faces.GetOffsetsArray()).astype(np.int64)

    point_counts = np.diff(face_offsets)[face_indices]
    point_offsets = np.concatenate([[0], np.cumsum(point_counts)])
    shifts = np.repeat(face_offsets[face_indices] - point_offsets[:-1], point_counts)
    point_indices = vtk_to_numpy(faces.GetConnectivityArray())[np.arange(len(shifts)) + shifts]
    stream = np.insert(point_indices.astype(np.int64), point_offsets[:-1], point_counts)

    face_counts = np.diff(cell_offsets)
    is_polyhedron = face_counts > 0
    stream_offsets = point_offsets[cell_offsets] + cell_offsets
    stream = np.insert(stream, stream_offsets[:-1][is_polyhedron], face_counts[is_polyhedron])
    end_offsets = np.where(is_polyhedron, stream_offsets[1:] + np.cumsum(is_polyhedron), -1)

    for name, values in (("faces", stream), ("faceoffsets", end_offsets)):
        array = numpy_to_vtk(values)
        array.SetName(_NAME_PREFIX + name)
        grid.GetFieldData().AddArray(array)
    cell_types = numpy_to_vtk(get_cell_types(grid), deep=True)
    grid.SetPolyhedralCells(cell_types, grid.GetCells(), None, None)
    return True


def move_face_elements_to_cells(document: str) -> str:
    """Complete `move_faces_to_field_data` in a `document` whose array data is appended."""
    header, separator, data = document.partition("</Cells>")
    element_pattern = f'<DataArray [^>]*Name="{_NAME_PREFIX}[^>]*/>'
    elements = "".join(re.findall(element_pattern, header)).replace(_NAME_PREFIX, "")
    header = re.sub(element_pattern, "", header).replace(' version="2.3"', ' version="2.2"', 1)
    return "".join((header, elements, separator, data))
