"""A coarse result as plain arrays, and its boundary."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.solver.indexing import (
    compute_set_keys,
    find_equal_pairs,
    find_maxima,
    sum_by_index,
)
from supermesh_core.solver.shapes import Shape, compute_area_vectors, get_shape


class UnsupportedResultError(Exception):
    """The solver does not apply to this result. The message is a clause that gives the cause."""


class RefusalError(UnsupportedResultError):
    """A network would be wrong too. The message gives the cause and a remedy."""


class PhysicsError(RefusalError):
    """The result is not that of a linear static problem."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the model is for linear static results, but {cause}. Train on such runs."
        )


class Block(NamedTuple):
    """Cells of one shape.

    Attributes
    ----------
    nodes, stress_rows
        For each node of each cell, its row in the points and in the stresses. Cell stresses have
        a single column of `stress_rows`.
    """

    shape: Shape
    nodes: Array
    stress_rows: Array
    part_indices: Array


class Faces(NamedTuple):
    """The boundary faces, with a quadrature rule on each.

    Attributes
    ----------
    corners
        Shape (faces, 2 or 4). A triangle repeats its last corner.
    functions
        The corners' linear shape functions, shape (points, corners).
    positions, area_vectors
        Shape (faces, points, axes). The vectors point outward and include the quadrature weights.
    """

    corners: Array
    functions: Array
    positions: Array
    area_vectors: Array


@dataclass(frozen=True)
class CoarseResult:
    """A solver's result. Bonded cells share their points.

    Attributes
    ----------
    points, solution
        Shape (points, dimension), and the displacement or potential (points, unknowns).
    stresses
        Tensors in VTK's order or flux vectors; or one column with their equivalent value.
    is_cut
        The points at which `select_cells` removed adjacent cells.
    """

    points: Array
    blocks: Sequence[Block]
    solution: Array
    stresses: Array
    is_cut: Array

    @property
    def dimension(self) -> int:
        return int(self.points.shape[1])

    @property
    def has_cell_stresses(self) -> bool:
        return bool(self.blocks[0].stress_rows.shape[1] == 1)

    @property
    def has_components(self) -> bool:
        return bool(self.stresses.shape[1] > 1)

    @cached_property
    def part_count(self) -> int:
        return 1 + max(int(block.part_indices.max()) for block in self.blocks)

    def compute_digest(self) -> bytes:
        tables = [table for block in self.blocks for table in block[1:]]
        values = self.points, self.solution, self.stresses, *tables
        return hashlib.sha256(b"".join(array.tobytes() for array in values)).digest()

    def sum_at_points(self, values: Sequence[Array]) -> Array:
        """Sum each block's `values` (cells, nodes, ...) by point."""
        pairs = zip(self.blocks, values, strict=True)
        return np.sum([sum_by_index(block.nodes, v, len(self.points)) for block, v in pairs], 0)

    def compute_point_maxima(self, row_values: Array) -> Array:
        """Return for each point the highest of the `row_values` of its stress rows."""
        maxima = [
            find_maxima(b.nodes, row_values[b.stress_rows], len(self.points)) for b in self.blocks
        ]
        return np.max(maxima, 0)

    def build_affine_terms(self, positions: Array) -> Array:
        """Return 1 and the scaled coordinates of `positions` (..., axes), along the last axis."""
        offsets = (positions - self.points.mean(0)) / np.ptp(self.points, axis=0).max()
        return np.insert(offsets, 0, 1, -1)

    @cached_property
    def corner_weights(self) -> csr_matrix:
        """The matrix that interpolates linearly from the corners to all points."""
        entries = []
        for shape, nodes, *_ in self.blocks:
            weights = shape.linear.evaluate_functions(shape.nodes)
            rows, columns = np.nonzero(weights > 1e-9)
            values = np.tile(weights[rows, columns], len(nodes))
            entries.append((values, nodes[:, rows].ravel(), nodes[:, columns].ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        values /= np.bincount(rows, values)[rows]
        return csr_matrix((values, (rows, columns)), [len(self.points)] * 2)

    @cached_property
    def corner_adjacency(self) -> csr_matrix:
        """The number of cells that have both points as corners."""
        tables = (block.nodes[:, : block.shape.corner_count] for block in self.blocks)
        cells = Cells.concatenate(list(map(Cells.from_table, tables)))
        incidence = cells.build_incidence(len(self.points))
        return csr_matrix(incidence.T @ incidence)

    @cached_property
    def body_indices(self) -> Array:
        """For each point, a label of its connected component."""
        return connected_components(self.corner_adjacency, directed=False)[1]

    @cached_property
    def faces(self) -> Faces:
        face_shape = get_shape(self.dimension - 1, 2 * self.dimension - 2)
        coordinates, weights = face_shape.build_quadrature()
        functions = face_shape.evaluate_functions(coordinates)
        sides = [(block, face) for block in self.blocks for face in block.shape.faces]
        keys = [compute_set_keys(block.nodes[:, face], len(self.points)) for block, face in sides]
        _, inverse, counts = np.unique(np.hstack(keys), return_inverse=True, return_counts=True)
        masks = np.split(counts[inverse] == 1, np.cumsum(list(map(len, keys))))
        pieces = []
        for (block, face), mask in zip(sides, masks, strict=False):
            shape, nodes = block.shape, block.nodes[mask]
            on_face, node_positions = functions @ shape.nodes[face], self.points[nodes]
            directions = face_shape.compute_jacobians(shape.nodes[face][None], coordinates)
            jacobians = shape.compute_jacobians(node_positions, on_face)
            vectors = compute_area_vectors(jacobians @ directions) * weights[:, None]
            outward = jacobians @ (on_face - shape.nodes.mean(0))[..., None]
            vectors *= np.sign((vectors * outward[..., 0]).sum((1, 2)))[:, None, None]
            positions = shape.evaluate_functions(on_face) @ node_positions
            pieces.append((nodes[:, face], positions, vectors))
        corners, positions, vectors = map(np.concatenate, zip(*pieces, strict=True))
        return Faces(corners, functions, positions, vectors)

    def bond_faces(self, targets: Array) -> CoarseResult:
        """Merge each point into its `targets` entry, if that joins whole faces and only those.

        Meshes that merely share some points are left apart, to be tied.
        """
        corners, count = self.faces.corners, len(self.points)
        pairs = find_equal_pairs(compute_set_keys(targets[corners], count))
        is_matched = np.isin(np.arange(count), corners[np.hstack(pairs)])
        targets = np.where(self.corner_weights @ is_matched > 0.99, targets, np.arange(count))
        bonded = replace(self, blocks=[b._replace(nodes=targets[b.nodes]) for b in self.blocks])
        return bonded if bonded._has_manifold_boundary() else self

    def _has_manifold_boundary(self) -> bool:
        corners = self.faces.corners
        ridges = np.stack([corners, np.roll(corners, 1, 1)][: self.dimension - 1], 2)
        is_proper = (np.ptp(ridges, axis=2) > 0) | (self.dimension == 2)
        keys = compute_set_keys(ridges[is_proper], len(self.points))
        return bool((np.unique(keys, return_counts=True)[1] == 2).all())

    @cached_property
    def is_interior_corner(self) -> Array:
        mask = self.corner_weights.diagonal() > 0.99
        mask[self.faces.corners] = False
        return mask & ~self.is_cut

    def select_cells(self, masks: Sequence[Array]) -> CoarseResult:
        """Return the cells in each block's mask, with their points and stress rows renumbered."""
        blocks, is_cut = [], self.is_cut.copy()
        for (shape, *tables), mask in zip(self.blocks, masks, strict=True):
            is_cut[tables[0][~mask]] = True
            if mask.any():
                blocks.append(Block(shape, *(table[mask] for table in tables)))
        points = np.unique(np.concatenate([block.nodes.ravel() for block in blocks]))
        rows = np.unique(np.concatenate([block.stress_rows.ravel() for block in blocks]))
        blocks = [
            block._replace(
                nodes=np.searchsorted(points, block.nodes),
                stress_rows=np.searchsorted(rows, block.stress_rows),
            )
            for block in blocks
        ]
        return replace(
            self,
            points=self.points[points],
            blocks=blocks,
            solution=self.solution[points],
            stresses=self.stresses[rows],
            is_cut=is_cut[points],
        )
