"""Gauss quadrature over the cells of a grid and over its boundary.

Every element is the image of the unit cube, collapsed for a simplex, so one rule serves all types.
"""

from __future__ import annotations

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.sparse import csr_matrix, vstack
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.cells import get_cell_types, get_cells, get_dimension, get_points
from supermesh_core.grids.element_mesh import ElementMesh
from supermesh_core.grids.elements import POLYTOPE_TYPES, Element
from supermesh_core.grids.surface import extract_cell_faces
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.jacobians import invert_jacobians
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.threads import split_range

_DIFFERENCE_STEP, _CHUNK_SIZE = 1e-5, 2048


class _Rule(NamedTuple):
    """Gauss weights (q,), shape functions (q, nodes), and their derivatives (axes, q, nodes)."""

    weights: Array
    functions: Array
    derivatives: Array


class BoundaryQuadrature(NamedTuple):
    """A row per Gauss point on the boundary.

    Attributes
    ----------
    area_vectors
        The outward normal times the point's weight, shape (rows, 3).
    values, normal_derivatives
        The matrices that give these from point data, shape (rows, points).
    """

    facet_indices: Array
    area_vectors: Array
    values: csr_matrix
    normal_derivatives: csr_matrix

    def select_rows(self, rows: Array) -> BoundaryQuadrature:
        return BoundaryQuadrature(*(array[rows] for array in self))


class Quadrature:
    """Integrates with the shape functions of `grid`, whose cells have one dimension."""

    def __init__(self, grid: vtkUnstructuredGrid) -> None:
        self.points, dimension = get_points(grid).astype(np.float64), get_dimension(grid)
        cell_types = get_cell_types(grid)
        self._is_polytope = np.isin(cell_types, list(POLYTOPE_TYPES))
        faces = extract_cell_faces(grid, dimension) if self._is_polytope.any() else None
        cells = get_cells(grid.GetCells())
        self._elements = ElementMesh(self.points.T.copy(), cells, cell_types, dimension, faces)

    @cached_property
    def cell_weights(self) -> csr_matrix:
        """The integral of each point's shape function over each cell, shape (cells, points)."""
        elements, matrices = self._elements, []
        for block in elements.blocks:
            rule = _build_rule(block.mapping.element)
            for chunk in split_range(block.connectivity.shape[1], _CHUNK_SIZE):
                nodes = block.connectivity[:, chunk]
                sizes = _compute_sizes(self._compute_tangents(rule, nodes))
                weights = sizes.T @ (rule.weights[:, None] * rule.functions)
                matrices.append(self._build_matrix(weights, nodes.T))
        owners = Cells.from_table(elements.cell_indices[:, None])
        return owners.build_incidence(elements.cell_count).T.tocsr() @ vstack(matrices, "csr")

    @cached_property
    def cell_sizes(self) -> Array:
        """Each cell's volume, area or length."""
        return self.cell_weights @ np.ones(len(self.points))

    @cached_property
    def cell_centroids(self) -> Array:
        """Shape (cells, 3)."""
        return self.cell_weights @ self.points / self.cell_sizes[:, None].clip(min=1e-300)

    def build_boundary(self, mesh: Mesh) -> BoundaryQuadrature:
        """Return the quadrature of the facets of `mesh`, which is the grid in some topology.

        With the Jacobian J and the face's reference normal m: n dA = |J| J (JᵀJ)⁻¹ m dA₀.
        """
        pieces = []
        for block in self._elements.blocks:
            element = block.mapping.element
            owners = self._elements.cell_indices[block.start :][: block.connectivity.shape[1]]
            rows = np.flatnonzero(np.isin(owners, mesh.facet_owners))
            for axis, side in np.ndindex(element.dimension, 2):
                rule = _build_rule(element, axis, side)
                is_on_face = np.count_nonzero(rule.functions, 0) > 0
                if self._is_polytope[owners[0]] and is_on_face[-1]:  # its last node is its centre
                    continue
                nodes = block.connectivity[:, rows]
                matches, facet_indices = self._match_facets(nodes[is_on_face].T, owners[rows], mesh)
                if not len(matches):
                    continue
                nodes = nodes[:, matches]
                tangents = self._compute_tangents(rule, nodes)
                inverses = _invert_jacobians(tangents)
                weights = (2 * side - 1) * rule.weights * _compute_sizes(tangents).T
                vectors = inverses[:, :, axis] * weights[..., None]
                normals = vectors / np.linalg.norm(vectors, axis=2, keepdims=True).clip(min=1e-300)
                derivatives = np.einsum("fqda,fqa,dqn->fqn", inverses, normals, rule.derivatives)
                columns = nodes.T.repeat(len(rule.weights), 0)
                pieces.append(
                    (
                        facet_indices.repeat(len(rule.weights)),
                        vectors.reshape(-1, 3),
                        self._build_matrix(np.tile(rule.functions, (len(vectors), 1)), columns),
                        self._build_matrix(derivatives, columns),
                    )
                )
        indices, vectors, values, derivatives = zip(*pieces, strict=True)
        return BoundaryQuadrature(
            np.hstack(indices),
            np.vstack(vectors),
            vstack(values, "csr"),
            vstack(derivatives, "csr"),
        )

    def _match_facets(self, face_nodes: Array, owners: Array, mesh: Mesh) -> tuple[Array, Array]:
        """Return the rows of `face_nodes` that are on the boundary, and a facet of each."""
        faces = self._build_matrix(np.ones(face_nodes.shape), face_nodes)
        if mesh.merged_into is not None:
            faces = faces @ Cells.from_table(mesh.merged_into[:, None]).build_incidence(
                len(self.points)
            )
        shared = (faces.sign() @ mesh.facets.build_incidence(len(self.points)).T).tocoo()
        is_match = shared.data == mesh.facets.sizes[shared.col]
        is_match &= owners[shared.row] == mesh.facet_owners[shared.col]
        # A face of higher order consists of several facets.
        matches, first = np.unique(shared.row[is_match], return_index=True)
        return matches, shared.col[is_match][first]

    def _compute_tangents(self, rule: _Rule, nodes: Array) -> Array:
        """Return dx/du, shape (3, axes, q, elements), for `nodes` of shape (nodes, elements)."""
        positions = self._elements.points.take(nodes, 1)
        return rule.derivatives @ (positions - positions[:, :1])[:, None]

    def _build_matrix(self, entries: Array, columns: Array) -> csr_matrix:
        """Return a row of `entries` for each row of `columns`, in terms of the grid's points."""
        offsets = np.arange(0, columns.size + 1, columns.shape[1])
        shape = len(columns), self._elements.points.shape[1]
        matrix = csr_matrix((entries.ravel(), columns.ravel(), offsets), shape, copy=True)
        matrix.eliminate_zeros()
        point_weights = self._elements.point_weights
        return matrix if point_weights is None else matrix @ point_weights


def _invert_jacobians(tangents: Array) -> Array:
    """Return (JᵀJ)⁻¹ Jᵀ, shape (elements, q, axes, 3); zero where a cell is degenerate."""
    columns = list(tangents.reshape(3, tangents.shape[1], -1).swapaxes(0, 1))
    inverses = invert_jacobians(columns)[0].reshape(len(columns), 3, *tangents.shape[2:])
    return inverses.transpose(3, 2, 0, 1)


def _compute_sizes(tangents: Array) -> Array:
    """Return sqrt(det JᵀJ), shape (q, elements)."""
    axis_count = tangents.shape[1]
    vectors = (
        tangents[:, 0] if axis_count == 1 else np.cross(tangents[:, 0], tangents[:, 1], axis=0)
    )
    if axis_count == 3:
        return np.abs((vectors * tangents[:, 2]).sum(0))
    return np.linalg.norm(vectors, axis=0)


@cache
def _build_rule(element: Element, face_axis: int | None = None, side: int = 0) -> _Rule:
    """Return the rule for the unit cube, or for its face at u[face_axis] = side."""
    abscissas, weights = leggauss(element.order + 1)
    rules = [
        ([side], [1]) if axis == face_axis else ((abscissas + 1) / 2, weights / 2)
        for axis in range(element.dimension)
    ]
    points, factors = (
        np.reshape(np.meshgrid(*rows), (element.dimension, -1)).T.astype(float)
        for rows in zip(*rules, strict=True)
    )

    def evaluate_functions(cube_points: Array) -> Array:
        coordinates = cube_points.copy()
        for axis in range(1, element.simplex_dimension):
            coordinates[:, :axis] *= 1 - cube_points[:, axis, None]
        return element.evaluate_functions(coordinates)

    derivatives = [
        (evaluate_functions(points + step) - evaluate_functions(points - step))
        for step in _DIFFERENCE_STEP * np.eye(element.dimension)
    ]
    functions = evaluate_functions(points)
    functions[np.abs(functions) < 1e-12] = 0
    return _Rule(factors.prod(1), functions, np.array(derivatives) / (2 * _DIFFERENCE_STEP))
