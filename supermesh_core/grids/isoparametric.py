"""The isoparametric map of a cell, x(r) = sum_i N_i(r) x_i, and its inverse.

Arrays have the sample index last: positions are (axes, n), parametric coordinates (dimension, n).
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial

from supermesh_core.grids.elements import Element, get_element
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.jacobians import invert_jacobians

_MAX_ITERATIONS = 12
_STEP_TOLERANCE = 1e-5  # Newton's method leaves an error of about its square
_MAX_COORDINATE = 2.0  # from the cell centre; beyond it the map may fold
_MIN_VOLUME_RATIO = 1e-5  # of a cell's volume to the cube of its length
_COORDINATE_ROUNDOFF = 1e-15  # in a mesh of unit length


class AffineMap(NamedTuple):
    """r = inverses (x - centres) for each cell. `margins` bound the face excess's error, if any."""

    centres: Array
    inverses: Array
    margins: Array | None

    def invert(self, cell_indices: Array, positions: Array) -> Array:
        """Return the approximate parametric coordinates of `positions` in these cells."""
        offsets = positions - self.centres.take(cell_indices, 1)
        return _multiply(self.inverses.take(cell_indices, 2), offsets)


@cache
def get_isoparametric_map(cell_type: int, node_count: int) -> IsoparametricMap:
    """Return the cached map of a VTK cell type with `node_count` nodes."""
    return IsoparametricMap(get_element(cell_type, node_count))


class IsoparametricMap:
    """The shape functions of `element` as polynomials about its centre, evaluated by numpy.

    Parametric coordinates are VTK's minus those of the centre. `face_corners` lists the corner
    nodes of each face, in the order of `compute_face_excess`.
    """

    def __init__(self, element: Element) -> None:
        self.element, self.dimension = element, element.dimension
        centre = element.node_coordinates[: element.corner_count, : self.dimension].mean(0)
        self.node_coordinates = element.node_coordinates[:, : self.dimension] - centre
        self._corners = self.node_coordinates[: element.corner_count]
        self._exponents, self._coefficients = _fit_monomials(element, centre)
        # For each axis: the monomials that contain it, and the same divided by it.
        row_of = {tuple(exponents): row for row, exponents in enumerate(self._exponents)}
        self._derivatives = []
        for axis, unit in enumerate(np.eye(self.dimension, dtype=int)):
            rows = np.flatnonzero(self._exponents[:, axis])
            self._derivatives.append(
                (rows, [row_of[(*row,)] for row in self._exponents[rows] - unit])
            )

        # The reference cell is `normals @ r <= limits`.
        simplex_axes, identity = element.simplex_dimension, np.eye(self.dimension)
        diagonal = [identity[:simplex_axes].sum(0)] if simplex_axes else []
        self._face_normals = np.array([*-identity, *diagonal, *identity[simplex_axes:]])
        is_upper = self._face_normals.sum(1) > 0
        self._face_limits = is_upper - self._face_normals @ centre
        self._centre = centre[:, None]
        face_centres = self._clip_to_cell(2 * self._face_normals.T).T + centre
        face_centres[:simplex_axes, :simplex_axes] = 0.25 * (1 - np.eye(simplex_axes))
        weights = element.evaluate_corner_functions(face_centres)
        self.face_corners = [np.flatnonzero(row > 1e-9) for row in weights]

    def evaluate_functions(self, coordinates: Array) -> Array:
        """Return the shape functions N_i(r), shape (n, nodes)."""
        return self._evaluate_monomials(coordinates).T @ self._coefficients

    def compute_face_excess(self, coordinates: Array) -> Array:
        """Return how far `coordinates` lie beyond each face, shape (faces, n); negative inside."""
        return self._face_normals @ coordinates - self._face_limits[:, None]

    def linearise(self, nodes: Array) -> AffineMap:
        """Return the affine approximation of the cells with `nodes`, shape (axes, nodes, n)."""
        terms = self._coefficients @ (nodes - nodes[:, :1])
        inverses, is_accurate = self._invert_centre_jacobians(terms)
        nonlinear = slice(1 + self.dimension, None)
        max_monomials = (np.abs(self._corners).max(0) ** self._exponents[nonlinear]).prod(1)
        nonlinear_terms = terms[:, nonlinear] * (np.abs(terms[:, nonlinear]) > _COORDINATE_ROUNDOFF)
        errors = max_monomials @ np.abs(np.einsum("dan,akn->dkn", inverses, nonlinear_terms))
        errors[:, ~is_accurate] = _MAX_COORDINATE
        return AffineMap(nodes[:, 0] + terms[:, 0], inverses, np.abs(self._face_normals) @ errors)

    def invert(
        self, node_offsets: Array, is_exact_inside: bool = True, is_exact_outside: bool = True
    ) -> tuple[Array, Array]:
        """Solve x(r) = p by Newton's method; on a surface or line, project p onto it.

        Parameters
        ----------
        node_offsets
            x_i - p for the nodes of each sample's cell, shape (axes, nodes, n).
        is_exact_inside, is_exact_outside
            If false, stop once it is clear that p is inside, or outside, the cell. The first can
            only be false together with the second.

        Returns
        -------
        The parametric coordinates, and for each sample whether they have converged.
        """
        terms = self._coefficients @ node_offsets
        inverses, has_converged = self._invert_centre_jacobians(terms)
        coordinates = -_multiply(inverses, terms[:, 0])
        has_converged &= (
            np.abs(terms[:, 1 + self.dimension :]).max((0, 1), initial=0) < _COORDINATE_ROUNDOFF
        )
        if is_exact_inside and not has_converged.all():
            # A non-convex cell also maps an interior point onto its reflex corner.
            nodes, rows = np.nonzero(np.abs(node_offsets).max(0) < _COORDINATE_ROUNDOFF)
            coordinates[:, rows], has_converged[rows] = self.node_coordinates[nodes].T, True
        active = np.flatnonzero(~has_converged)
        terms = terms if len(active) == terms.shape[2] else terms.take(active, 2)
        current = coordinates.take(active, 1).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        for _ in range(_MAX_ITERATIONS):
            if not len(active):
                break
            monomials = self._evaluate_monomials(current)
            inverses, determinants = invert_jacobians(self._compute_tangents(terms, monomials))
            previous, current = current, current - _multiply(inverses, _contract(terms, monomials))
            current.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=current)
            steps = np.abs(current - previous).max(0)
            is_moving = steps > _STEP_TOLERANCE
            if not is_exact_outside:
                excess = self.compute_face_excess(current).max(0)
                is_moving &= 2 * steps > (excess if is_exact_inside else np.abs(excess)).clip(
                    max=0.1
                )
            coordinates[:, active] = current
            has_converged[active] = ~is_moving & (determinants != 0)
            if is_moving.mean() < 0.7:  # compacting the arrays costs a part of an iteration
                rows = np.flatnonzero(is_moving)
                active, current, terms = active[rows], current.take(rows, 1), terms.take(rows, 2)
        return coordinates, has_converged

    def _invert_centre_jacobians(self, terms: Array) -> tuple[Array, Array]:
        """Return the inverses, and whether they are accurate: in a needle they need refinement."""
        tangents = terms[:, 1 : 1 + self.dimension]
        inverses, determinants = invert_jacobians(list(tangents.swapaxes(0, 1)))
        if self.dimension < 3:
            return inverses, determinants != 0
        squares = np.einsum("akn,akn->n", tangents, tangents)
        return inverses, np.abs(determinants) > _MIN_VOLUME_RATIO * squares * np.sqrt(squares)

    def find_closest(self, node_offsets: Array, coordinates: Array) -> tuple[Array, Array]:
        """Return the point of the cell that is closest to the result of `invert`, and |x(r) - p|.

        In a 3D cell it is closest in parametric coordinates, so the distance is an upper bound.
        """
        terms, closest = self._coefficients @ node_offsets, self._clip_to_cell(coordinates)
        if self.dimension == 2:
            rows = np.flatnonzero(self.compute_face_excess(coordinates).max(0) > 0)
            closest[:, rows] = self._find_closest_on_edges(terms.take(rows, 2), closest[:, rows])
        offsets = _contract(terms, self._evaluate_monomials(closest))
        return closest, np.sqrt(_dot(offsets, offsets))

    def _find_closest_on_edges(self, terms: Array, start: Array) -> Array:
        """Minimise the distance along each edge of a 2D cell, linearised about `start`."""
        monomials = self._evaluate_monomials(start)
        origin, tangents = (
            _contract(terms, monomials),
            np.array(self._compute_tangents(terms, monomials)),
        )
        closest, min_squares = start.copy(), np.full(start.shape[1], np.inf)
        for tail, head in (self._corners[corners, :, None] for corners in self.face_corners):
            offset = origin + np.einsum("dan,dn->an", tangents, tail - start)
            edge = np.tensordot((head - tail)[:, 0], tangents, 1)
            fraction = (-_dot(edge, offset) / (_dot(edge, edge) + 1e-300)).clip(0, 1)
            offset += fraction * edge
            squares = _dot(offset, offset)
            np.copyto(closest, tail + fraction * (head - tail), where=squares < min_squares)
            np.minimum(min_squares, squares, out=min_squares)
        return closest

    def _clip_to_cell(self, coordinates: Array) -> Array:
        clipped = (coordinates + self._centre).clip(min=0)
        barycentric = clipped[: self.element.simplex_dimension]
        barycentric /= barycentric.sum(0).clip(min=1)
        return clipped.clip(max=1) - self._centre

    def _evaluate_monomials(self, coordinates: Array) -> Array:
        monomials = np.ones((len(self._exponents), coordinates.shape[1]))
        for coordinate, (rows, lower_rows) in zip(coordinates, self._derivatives, strict=True):
            for row, lower_row in zip(rows, lower_rows, strict=True):
                np.multiply(monomials[lower_row], coordinate, out=monomials[row])
        return monomials

    def _compute_tangents(self, terms: Array, monomials: Array) -> list[Array]:
        return [
            _contract(terms[:, rows], monomials[lower_rows] * self._exponents[rows, axis, None])
            for axis, (rows, lower_rows) in enumerate(self._derivatives)
        ]


def _fit_monomials(element: Element, centre: Array) -> tuple[Array, Array]:
    """Return exponents (monomials, dimension) by degree, and coefficients (monomials, nodes)."""
    dimension, samples = element.dimension, (legendre.leggauss(element.order + 1)[0] + 1) / 2
    exponents = np.indices([len(samples)] * dimension).reshape(dimension, -1).T
    values = element.evaluate_functions(samples[exponents])
    values = values.reshape(*[len(samples)] * dimension, -1)
    for axis in range(dimension):
        inverse = np.linalg.inv(polynomial.polyvander(samples - centre[axis], element.order))
        values = np.moveaxis(np.tensordot(inverse, values, (1, axis)), 0, axis)
    coefficients = values.reshape(len(exponents), -1)
    used = exponents[np.abs(coefficients).max(1) > 1e-7]
    rows = np.flatnonzero((exponents[:, None] <= used).all(2).any(1))
    rows = rows[np.lexsort([*exponents[rows].T, exponents[rows].sum(1)])]
    return exponents[rows], coefficients[rows]


def _contract(terms: Array, monomials: Array) -> Array:
    return np.einsum("akn,kn->an", terms, monomials)


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("an,an->n", first, second)


def _multiply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("dan,an->dn", matrices, vectors)
