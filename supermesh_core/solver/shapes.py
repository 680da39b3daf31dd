"""Reference elements in VTK's node order, with shape function derivatives and quadrature."""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.jacobians import invert_matrices
from supermesh_core.mesh.simplices import Simplices

# By dimension and corner count: the corners' coordinates, the edges and the faces, as digits.
_TOPOLOGIES = {
    (1, 2): ("0 1", "01", "0 1"),
    (2, 3): ("00 10 01", "01 12 20", "12 20 01"),
    (2, 4): ("00 10 11 01", "01 12 23 30", "01 12 23 30"),
    (3, 4): ("000 100 010 001", "01 12 20 03 13 23", "1233 0322 0133 0211"),
    (3, 6): ("000 100 010 001 101 011", "01 12 20 34 45 53 03 14 25", "0122 3455 0143 1254 2035"),
    (3, 8): (
        "000 100 110 010 001 101 111 011",
        "01 12 23 30 45 56 67 74 04 15 26 37",
        "0123 4567 0154 1265 2376 3047",
    ),
}
_CORNER_COUNTS = {
    (dimension, corner_count + edge_count): corner_count
    for (dimension, corner_count), (_, edges, _) in _TOPOLOGIES.items()
    for edge_count in (0, len(edges.split()))
} | {(2, 9): 4}


def _parse_table(digits: str) -> Array:
    return np.array([list(map(int, word)) for word in digits.split()])


class Shape:
    """A linear or quadratic element. Get one from `get_shape`.

    Attributes
    ----------
    nodes
        The parametric coordinates, shape (node_count, dimension).
    faces
        The corners of each face. In 3D a triangle repeats its last corner. Face `i` of a simplex
        is opposite corner `i`.
    simplex_dimension
        The number of leading parametric coordinates whose sum is at most 1.
    """

    def __init__(self, dimension: int, node_count: int) -> None:
        self.dimension, self.node_count = dimension, node_count
        self.corner_count = _CORNER_COUNTS[dimension, node_count]
        corners, self.edges, self.faces = map(
            _parse_table, _TOPOLOGIES[dimension, self.corner_count]
        )
        self.nodes = np.vstack([corners, corners[self.edges].mean(1), corners.mean(0)])[:node_count]
        self.order = 1 if node_count == self.corner_count else 2
        self.is_simplex = self.corner_count == dimension + 1
        self.simplex_dimension = dimension if self.is_simplex else 2 * (self.corner_count == 6)
        exponents = np.array(list(product(range(self.order + 1), repeat=dimension)))
        split = self.simplex_dimension
        degrees = np.column_stack([exponents[:, :split].sum(1), exponents[:, split:]])
        is_serendipity = ((degrees == 2).sum(1) < 2) | (node_count == 9)
        self._exponents = exponents[(degrees.max(1) <= self.order) & is_serendipity]
        self._coefficients = np.linalg.inv((self.nodes[:, None] ** self._exponents).prod(2))

    @property
    def linear(self) -> Shape:
        """The element that the corners span."""
        return get_shape(self.dimension, self.corner_count)

    def evaluate_functions(self, coordinates: Array) -> Array:
        """Return the shape functions (..., node_count) at `coordinates` (..., dimension)."""
        return (coordinates[..., None, :] ** self._exponents).prod(-1) @ self._coefficients

    def evaluate_derivatives(self, coordinates: Array) -> Array:
        """Return the parametric derivatives, shape (points, node_count, dimension)."""
        # A central difference is exact for polynomials of degree 2 in each coordinate.
        steps = np.eye(self.dimension) / 2
        forward, backward = (
            self.evaluate_functions(coordinates[:, None] + sign * steps) for sign in (1, -1)
        )
        return (forward - backward).swapaxes(1, 2)

    def build_quadrature(self, is_reduced: bool = False) -> tuple[Array, Array]:
        """Return the points and weights with which solvers integrate this element's stiffness."""
        split = self.simplex_dimension
        count = self.order + (not is_reduced or split > 0)
        rules = [_build_gauss_rule(count)] * (self.dimension - split)
        if split:
            offset = (1 - (split + 2) ** -0.5) / (split + 1)
            points = offset + (1 - (split + 1) * offset) * np.eye(split + 1)[:, 1:]
            points = points if self.order == 2 else points.mean(0, keepdims=True)
            volume = 1 / np.prod(np.arange(1, split + 1))
            rules.insert(0, (points, np.full(len(points), volume / len(points))))
        return _multiply_rules(rules)

    def compute_gradients(self, positions: Array, coordinates: Array) -> tuple[Array, Array]:
        """Return the gradients (cells, points, nodes, axes) and Jacobian determinants.

        `positions` has shape (cells, nodes, axes).
        """
        inverses, determinants = invert_matrices(self.compute_jacobians(positions, coordinates))
        return self.evaluate_derivatives(coordinates) @ inverses, determinants

    def compute_jacobians(self, positions: Array, coordinates: Array) -> Array:
        """Return d(position)/d(coordinate), shape (cells, points, axes, dimension)."""
        derivatives = self.evaluate_derivatives(coordinates)
        return np.tensordot(positions, derivatives, (1, 1)).swapaxes(1, 2)


@cache
def get_shape(dimension: int, node_count: int) -> Shape:
    return Shape(dimension, node_count)


def get_quadratic_simplex(dimension: int) -> Shape:
    return get_shape(dimension, (dimension + 1) * (dimension + 2) // 2)


def is_supported_shape(dimension: int, node_count: int) -> bool:
    return (dimension, node_count) in _CORNER_COUNTS


def _build_gauss_rule(count: int) -> tuple[Array, Array]:
    """Return the points, shape (count, 1), and weights on the unit interval."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points[:, None] + 1) / 2, weights / 2


def build_simplex_rule(dimension: int, count: int) -> tuple[Array, Array]:
    """Return a Gauss rule on a line, or on a square that is collapsed to a triangle."""
    coordinates, weights = _multiply_rules([_build_gauss_rule(count)] * dimension)
    widths = 1 - coordinates[:, :1]
    coordinates[:, 1:] *= widths
    return coordinates, weights * widths[:, 0] ** (dimension - 1)


def _multiply_rules(rules: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return the tensor product of quadrature rules."""
    points, weights = zip(*rules, strict=True)
    return np.array(list(map(np.hstack, product(*points)))), np.prod(list(product(*weights)), 1)


def build_facets(points: Array, corners: Array) -> Simplices:
    """Return the flat triangles or segments `corners`, with the normals of their point order."""
    vertices = points[corners]
    normals = compute_area_vectors((vertices[:, 1:] - vertices[:, :1]).swapaxes(1, 2))
    return Simplices(corners, vertices, np.arange(len(corners)), normalize_vectors(normals, 1))


def compute_area_vectors(tangents: Array) -> Array:
    """Return the normal times the measure of `tangents`, shape (..., axes, axes - 1)."""
    if tangents.shape[-1] == 1:
        return tangents[..., ::-1, 0] * [1, -1]
    return np.cross(tangents[..., 0], tangents[..., 1])
