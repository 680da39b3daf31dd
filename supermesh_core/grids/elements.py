"""VTK's standard cell types: their linear shape, their nodes and their shape functions."""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonDataModel import (
    VTK_CONVEX_POINT_SET,
    VTK_CUBIC_LINE,
    VTK_HEXAGONAL_PRISM,
    VTK_HEXAHEDRON,
    VTK_LAGRANGE_CURVE,
    VTK_LINE,
    VTK_PENTAGONAL_PRISM,
    VTK_POLYGON,
    VTK_POLYHEDRON,
    VTK_PYRAMID,
    VTK_QUAD,
    VTK_QUADRATIC_EDGE,
    VTK_QUADRATIC_HEXAHEDRON,
    VTK_QUADRATIC_POLYGON,
    VTK_QUADRATIC_PYRAMID,
    VTK_QUADRATIC_QUAD,
    VTK_QUADRATIC_TETRA,
    VTK_QUADRATIC_TRIANGLE,
    VTK_QUADRATIC_WEDGE,
    VTK_TETRA,
    VTK_TRIANGLE,
    VTK_TRIQUADRATIC_PYRAMID,
    VTK_WEDGE,
    vtkGenericCell,
)

from supermesh_core.grids.cells import build_grid, create_cell
from supermesh_core.mesh.cells import Array, Cells

QUADRATIC_TYPES = {
    VTK_LINE: VTK_QUADRATIC_EDGE,
    VTK_TRIANGLE: VTK_QUADRATIC_TRIANGLE,
    VTK_QUAD: VTK_QUADRATIC_QUAD,
    VTK_TETRA: VTK_QUADRATIC_TETRA,
    VTK_PYRAMID: VTK_QUADRATIC_PYRAMID,
    VTK_WEDGE: VTK_QUADRATIC_WEDGE,
    VTK_HEXAHEDRON: VTK_QUADRATIC_HEXAHEDRON,
}
# The types without polynomial shape functions. They are described by their faces.
POLYTOPE_TYPES = {
    *(VTK_POLYGON, VTK_POLYHEDRON, VTK_CONVEX_POINT_SET, VTK_PENTAGONAL_PRISM),
    *(VTK_HEXAGONAL_PRISM, VTK_QUADRATIC_POLYGON, VTK_TRIQUADRATIC_PYRAMID),
}
_LINEAR_TYPE_BY_EDGE_COUNT = {
    create_cell(linear_type).GetNumberOfEdges(): linear_type for linear_type in QUADRATIC_TYPES
}


@cache
def get_point_count(cell_type: int) -> int:
    """Return the number of points in a cell of `cell_type`, or 0 if it varies."""
    return 0 if cell_type >= VTK_LAGRANGE_CURVE else int(create_cell(cell_type).GetNumberOfPoints())


@cache
def is_linear(cell_type: int) -> bool:
    """Return whether all nodes of a cell of `cell_type` are corners."""
    return bool(create_cell(cell_type).IsLinear())


@cache
def get_element(cell_type: int, node_count: int | None = None) -> Element:
    """Return the cached element. Only Lagrange types need `node_count`."""
    return Element(cell_type, node_count or get_point_count(cell_type))


class Element:
    """The reference cell of a VTK cell type.

    Attributes
    ----------
    linear_type
        The cell type that the first `corner_count` nodes span.
    node_coordinates
        The nodes' parametric coordinates, shape (node_count, 3).
    order
        The highest power of one parametric coordinate in the shape functions.
    simplex_dimension
        The number of leading parametric coordinates whose sum is at most 1.
    """

    def __init__(self, cell_type: int, node_count: int) -> None:
        self.cell_type, self.node_count = cell_type, node_count
        cell = self._create_cell()
        self.dimension = int(cell.GetCellDimension())
        self.linear_type = _LINEAR_TYPE_BY_EDGE_COUNT[cell.GetNumberOfEdges()]
        self.corner_count = get_point_count(self.linear_type)
        self.node_coordinates = np.reshape(cell.GetParametricCoords(), (-1, 3))[:node_count]
        if cell_type == VTK_CUBIC_LINE:  # VTK's coordinate runs from -1 to 1 in this type alone
            self.node_coordinates[:, 0] = (self.node_coordinates[:, 0] + 1) / 2
        edge_node_count = np.count_nonzero(~self.node_coordinates[:, 1:].any(1))
        self.order = int(max(edge_node_count - 1, 2 if node_count > self.corner_count else 1))
        self.simplex_dimension = {VTK_TRIANGLE: 2, VTK_WEDGE: 2, VTK_TETRA: 3}.get(
            self.linear_type, 0
        )

    def evaluate_functions(self, coordinates: Array) -> Array:
        """Return the shape functions (n, node_count) at parametric `coordinates` (n, up to 3)."""
        cell = self._create_cell()  # a VTK cell cannot be shared between threads
        weights = np.zeros((len(coordinates), self.node_count))
        coordinates = 2 * coordinates - 1 if self.cell_type == VTK_CUBIC_LINE else coordinates
        for point, row in zip(coordinates, weights, strict=True):
            cell.EvaluateLocation(reference(0), [*point, 0.0, 0.0][:3], [0.0] * 3, row)
        return weights

    def evaluate_corner_functions(self, coordinates: Array) -> Array:
        """Return the linear shape functions (n, corner_count) at parametric `coordinates`."""
        linear_element = self if self.order == 1 else get_element(self.linear_type)
        return linear_element.evaluate_functions(coordinates)

    def convert_corner_weights(self, corner_weights: Array) -> Array:
        """Return the shape functions at the points that have these linear shape functions."""
        coordinates = corner_weights @ get_element(self.linear_type).node_coordinates
        if self.linear_type == VTK_PYRAMID:  # VTK's pyramid is a cube with a collapsed top face
            coordinates[:, :2] /= np.maximum(1 - coordinates[:, 2:], 1e-12)
        return self.evaluate_functions(coordinates)

    @cached_property
    def node_weights(self) -> Array:
        """The linear shape functions at each node, shape (node_count, corner_count)."""
        return self.evaluate_corner_functions(self.node_coordinates)

    @cached_property
    def edges(self) -> Array:
        """The corners of each edge, in the order of the quadratic type's mid-edge nodes."""
        weights = get_element(QUADRATIC_TYPES[self.linear_type]).node_weights[self.corner_count :]
        return np.nonzero(weights > 0.25)[1].reshape(-1, 2)

    @cached_property
    def corner_frames(self) -> Array:
        """A row for each corner but a pyramid's apex: the corner, then its adjacent corners."""
        edges = self.edges
        frames = [[corner, *edges[edges[:, ::-1] == corner]] for corner in range(self.corner_count)]
        return np.array([frame for frame in frames if len(frame) == self.dimension + 1])

    def _create_cell(self) -> vtkGenericCell:
        cell, cells = vtkGenericCell(), Cells.from_table(np.arange(self.node_count)[None])
        build_grid(np.zeros((self.node_count, 3)), cells, np.array([self.cell_type])).GetCell(
            0, cell
        )
        return cell
