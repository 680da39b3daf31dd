"""Meshes of every cell type, built with vtkmodules and numpy alone, as ParaView's Python has."""

from itertools import permutations

import numpy as np
from vtkmodules import vtkCommonDataModel
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkIdList

from supermesh_core import load_model
from supermesh_core.grids.cells import build_grid, build_points, get_cells, get_points
from supermesh_core.grids.elements import get_element
from supermesh_core.mesh.cells import Cells

_SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
_CUBE = np.array([*_SQUARE, *np.add(_SQUARE, (0, 0, 1)), (0.5, 0.5, 0.5)])
_CUBE_FACES = [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]
# By linear cell type: the corners of the cells that fill one cube.
_CUBE_FILLINGS = {
    vtkCommonDataModel.VTK_LINE: _CUBE[[[0, 1]]],
    vtkCommonDataModel.VTK_TRIANGLE: _CUBE[[[0, 1, 2], [0, 2, 3]]],
    vtkCommonDataModel.VTK_QUAD: _CUBE[None, :4],
    vtkCommonDataModel.VTK_TETRA: np.array(
        [np.tri(4, 3, -1)[:, order] for order in permutations(range(3))]
    ),
    vtkCommonDataModel.VTK_PYRAMID: _CUBE[[[*face[::-1], 8] for face in _CUBE_FACES]],
    vtkCommonDataModel.VTK_WEDGE: _CUBE[[[0, 1, 2, 4, 5, 6], [0, 2, 3, 4, 6, 7]]],
    vtkCommonDataModel.VTK_HEXAHEDRON: _CUBE[None, :8],
}
# By name: the VTK type, and the number of nodes where that varies.
CELL_TYPES = {
    name: (getattr(vtkCommonDataModel, f"VTK_{name.upper()}"), None)
    for name in (
        *("line", "triangle", "quad", "polygon", "tetra", "pyramid", "wedge", "hexahedron"),
        *("polyhedron", "quadratic_edge", "quadratic_triangle", "quadratic_quad"),
        *("biquadratic_quad", "quadratic_tetra", "quadratic_pyramid", "quadratic_wedge"),
        *("quadratic_hexahedron", "triquadratic_hexahedron"),
    )
} | {
    "lagrange_triangle": (vtkCommonDataModel.VTK_LAGRANGE_TRIANGLE, 10),
    "lagrange_quadrilateral": (vtkCommonDataModel.VTK_LAGRANGE_QUADRILATERAL, 25),
    "lagrange_tetrahedron": (vtkCommonDataModel.VTK_LAGRANGE_TETRAHEDRON, 20),
    "lagrange_wedge": (vtkCommonDataModel.VTK_LAGRANGE_WEDGE, 18),
    "lagrange_hexahedron": (vtkCommonDataModel.VTK_LAGRANGE_HEXAHEDRON, 27),
}
_POLYTOPE_SHAPES = {
    vtkCommonDataModel.VTK_POLYGON: vtkCommonDataModel.VTK_QUAD,
    vtkCommonDataModel.VTK_POLYHEDRON: vtkCommonDataModel.VTK_HEXAHEDRON,
}


def build_lattice(type_name, *ticks):
    """Fill the boxes between the `ticks` of each axis; axes beyond the cells' own are ignored."""
    cell_type, node_count = CELL_TYPES[type_name]
    element = get_element(_POLYTOPE_SHAPES.get(cell_type, cell_type), node_count)
    ticks = ticks[: element.dimension]
    counts = [len(axis) - 1 for axis in ticks] + [1] * (3 - len(ticks))
    nodes = element.node_weights @ _CUBE_FILLINGS[element.linear_type]
    nodes = np.indices(counts).reshape(3, -1).T[:, None, None] + nodes
    lattice, connectivity = np.unique(
        np.rint(nodes.reshape(-1, 3) * 24), axis=0, return_inverse=True
    )
    points = np.zeros(lattice.shape)
    for axis, coordinates in enumerate(ticks):
        points[:, axis] = np.interp(lattice[:, axis] / 24, range(len(coordinates)), coordinates)
    table = connectivity.reshape(-1, element.node_count)
    if cell_type != vtkCommonDataModel.VTK_POLYHEDRON:
        return build_grid(points, Cells.from_table(table), np.full(len(table), cell_type))
    grid = vtkCommonDataModel.vtkUnstructuredGrid()
    grid.SetPoints(build_points(points))
    for faces in table[:, _CUBE_FACES]:
        stream = [6, *np.insert(faces, 0, 4, axis=1).ravel().tolist()]
        point_ids = vtkIdList()
        for entry in stream:
            point_ids.InsertNextId(entry)
        grid.InsertNextCell(cell_type, point_ids)
    return grid


def transform_points(grid, transform):
    grid.SetPoints(build_points(np.asarray(transform(get_points(grid)))))
    return grid


def get_positions(grid, association):
    """Return the points, or the mean of each cell's points."""
    points = get_points(grid).astype(float)
    return (
        points if association == "point" else get_cells(grid.GetCells()).compute_centres(points).T
    )


def set_values(grid, association, name, values):
    array = numpy_to_vtk(values, deep=True)
    array.SetName(name)
    (grid.GetPointData() if association == "point" else grid.GetCellData()).AddArray(array)


def get_values(grid, association, name):
    data = grid.GetPointData() if association == "point" else grid.GetCellData()
    return vtk_to_numpy(data.GetArray(name))


def interpolate_function(coarse, fine, association, function):
    """Interpolate `function(positions)`; return the result's positions and values."""
    set_values(coarse, association, "field", function(get_positions(coarse, association)))
    result = load_model("interpolation").predict(coarse, fine)
    return get_positions(result, association), get_values(result, association, "field")


def generate_rotation(random):
    matrix = np.linalg.qr(random.normal(size=(3, 3)))[0]
    return matrix * np.linalg.det(matrix)
