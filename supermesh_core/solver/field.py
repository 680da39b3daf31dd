"""A converged solution, and its values at any points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.jacobians import invert_matrices
from supermesh_core.solver.quadratic_mesh import list_face_nodes
from supermesh_core.solver.shapes import build_facets, get_quadratic_simplex

_CHUNK_SIZE, _CANDIDATE_COUNTS = 20_000, (6, 48)
_MAX_SURFACE_DISTANCE = 0.25  # relative to the size of the coarse cell


class FieldValues(NamedTuple):
    """Arrays with a row for each point.

    Attributes
    ----------
    bands, solution_bands
        The half-widths for each component of `stresses`, and of `solution`.
    singularity, validity
        Above 0.5 near a singular location; and 1 except near the cut boundary of a submodel.
    """

    solution: Array
    stresses: Array
    bands: Array
    solution_bands: Array
    singularity: Array
    validity: Array


@dataclass(frozen=True)
class ConvergedField:
    """Nodal values on quadratic simplices. Cells of different parts share no points.

    `root_sizes` has the size of the coarse cell from which each cell came.
    """

    points: Array
    cells: Array
    part_indices: Array
    root_sizes: Array
    values: FieldValues

    def evaluate_points(
        self, positions: Array, part_indices: Array, is_on_boundary: Array, inner_positions: Array
    ) -> FieldValues:
        """Return the values at `positions`. Those far outside the mesh get a validity of 0.

        Parameters
        ----------
        part_indices
            Each position's part, or -1 for any.
        is_on_boundary
            These positions get the value at the closest point of the boundary, where stress peaks.
        inner_positions
            A point within the same cell, which tells apart the sides of a crack.
        """
        table = np.hstack(self.values)
        result = np.zeros((len(positions), table.shape[1]))
        lowest, highest = self.points.min(0), self.points.max(0)
        margin = self.root_sizes.max()
        is_near = ((positions > lowest - margin) & (positions < highest + margin)).all(1)
        for part_index in np.unique(part_indices):
            cells = np.flatnonzero((self.part_indices == part_index) | (part_index < 0))
            rows = np.flatnonzero((part_indices == part_index) & is_near)
            if not (len(cells) and len(rows)):
                continue
            is_open = ~is_on_boundary[rows]
            if len(outer := rows[~is_open]):
                result[outer], is_open[~is_open] = self._evaluate_boundary(
                    table, cells, positions[outer], inner_positions[outer]
                )
            result[rows[is_open]] = self._evaluate_cells(table, cells, positions[rows[is_open]])
        ends = np.cumsum([values.shape[1] for values in self.values])
        return FieldValues(*np.split(result, ends[:-1], 1))

    def _evaluate_boundary(
        self, table: Array, cells: Array, positions: Array, inner_positions: Array
    ) -> tuple[Array, Array]:
        """Also return which positions are too far from the boundary."""
        dimension = self.points.shape[1]
        face_nodes = list_face_nodes(get_quadratic_simplex(dimension))
        nodes = self.cells[cells][:, face_nodes].reshape(-1, face_nodes.shape[1])
        rows = Cells.from_table(nodes[:, :dimension]).find_unpaired()
        nodes, owners = nodes[rows], cells[rows // len(face_nodes)]
        boundary = build_facets(self.points, nodes[:, :dimension])
        closest = boundary.find_closest(positions, behind=inner_positions, candidates=16)
        functions = get_quadratic_simplex(dimension - 1).evaluate_functions(closest.weights[:, 1:])
        values = np.einsum("pn,pnc->pc", functions, table[nodes[closest.simplex_indices]])
        limits = _MAX_SURFACE_DISTANCE * self.root_sizes[owners[closest.simplex_indices]]
        return values, closest.distances > limits

    def _evaluate_cells(self, table: Array, cells: Array, positions: Array) -> Array:
        shape = get_quadratic_simplex(self.points.shape[1])
        corners = self.points[self.cells[cells, : shape.corner_count]]
        inverses = invert_matrices((corners[:, 1:] - corners[:, :1]).swapaxes(1, 2))[0]
        slopes = np.concatenate([-inverses.sum(1, keepdims=True), inverses], 1)
        heights, centres = 1 / (np.linalg.norm(slopes, axis=2) + 1e-300), corners.mean(1)
        tree, result = cKDTree(centres), np.zeros((len(positions), table.shape[1]))
        for start in range(0, len(positions), _CHUNK_SIZE):
            chunk = positions[start : start + _CHUNK_SIZE]
            found, depths = np.zeros(len(chunk), int), np.full(len(chunk), -np.inf)
            for count in _CANDIDATE_COUNTS:
                rows = np.flatnonzero(depths < -1e-3 * heights[found].min(1))
                candidates = tree.query(chunk[rows], range(1, min(count, len(cells)) + 1))[1]
                offsets = chunk[rows, None] - centres[candidates]
                weights = np.einsum("pkca,pka->pkc", slopes[candidates], offsets)
                distances = ((weights + 1 / shape.corner_count) * heights[candidates]).min(2)
                found[rows] = candidates[range(len(rows)), distances.argmax(1)]
                depths[rows] = distances.max(1)
            nodes = self.cells[cells[found]]
            coordinates = np.full(chunk.shape, 1 / shape.corner_count)
            for _ in range(3):  # a chord iteration on the curved cell
                functions = shape.evaluate_functions(coordinates)
                offsets = chunk - np.einsum("pn,pna->pa", functions, self.points[nodes])
                coordinates += np.einsum("pca,pa->pc", inverses[found], offsets)
                weights = shape.linear.evaluate_functions(coordinates).clip(min=0)
                coordinates = weights[:, 1:] / weights.sum(1, keepdims=True)
            values = np.einsum("pn,pnc->pc", shape.evaluate_functions(coordinates), table[nodes])
            values[:, -1] *= depths > -self.root_sizes[cells[found]]
            result[start : start + _CHUNK_SIZE] = values
        return result
