"""The closest point on a set of triangles, segments or points, among near candidates."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.threads import map_threads, split_range

_CHUNK_SIZE = 4096
_GROUP_DISTANCE = 100.0  # far more than a mesh's length in its frame
_MAX_OPPOSITE_COSINE = -0.5
_TIE_TOLERANCE = 1e-4  # of a simplex's size


class ClosestPoints(NamedTuple):
    """For each position: the simplex, the weights of its corners, and the distance."""

    simplex_indices: Array
    weights: Array
    distances: Array


def append_group_axis(positions: Array, groups: Array | None) -> Array:
    """Add a column to `positions` (n, axes) that keeps a search within each position's group."""
    return positions if groups is None else np.column_stack([positions, groups * _GROUP_DISTANCE])


@dataclass(frozen=True)
class Simplices:
    """Arrays have a row per simplex. `owners` has the polygon that each is a part of."""

    corners: Array
    vertices: Array
    owners: Array
    normals: Array
    groups: Array | None = None

    @classmethod
    def from_polygons(
        cls,
        points: Array,
        polygons: Cells,
        normals: Array | None = None,
        groups: Array | None = None,
    ) -> Simplices:
        """Triangulate `polygons`. `normals` has a row per polygon, `groups` an entry per point."""
        corners, owners = polygons.split_into_simplices()
        normals = np.zeros((len(owners), points.shape[1])) if normals is None else normals[owners]
        groups = None if groups is None else groups[corners[:, 0]]
        return cls(corners, points[corners], owners, normals, groups)

    @cached_property
    def centres(self) -> Array:
        """The mean of each simplex's vertices."""
        return self.vertices.mean(1)

    @cached_property
    def sizes(self) -> Array:
        """The diagonal of each simplex's bounding box."""
        return np.linalg.norm(np.ptp(self.vertices, axis=1), axis=1)

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(append_group_axis(self.centres, self.groups))

    def find_closest(
        self,
        positions: Array,
        groups: Array | None = None,
        facing: Array | None = None,
        behind: Array | None = None,
        candidates: int = 8,
    ) -> ClosestPoints:
        """Find the closest point for each of `positions`, shape (n, axes).

        Parameters
        ----------
        groups
            For each position, the group whose simplices qualify.
        facing
            For each position, a normal: only simplices that face the opposite way qualify.
        behind
            For each position, a point: ties go to a simplex that has this point behind it.
        candidates
            The number of simplices with the nearest centres that are compared.

        Returns
        -------
        The closest points. The distance is infinite where no candidate qualifies.
        """
        tree, ranks = self._tree, np.arange(1, min(candidates, len(self.corners)) + 1)

        def search_chunk(chunk: slice) -> ClosestPoints:
            chunk_groups = None if groups is None else groups[chunk]
            indices = tree.query(append_group_axis(positions[chunk], chunk_groups), ranks.tolist())[
                1
            ]
            qualifies = np.ones(indices.shape, bool)
            if chunk_groups is not None and self.groups is not None:
                qualifies &= self.groups[indices] == chunk_groups[:, None]
            if facing is not None:
                cosines = np.einsum("nka,na->nk", self.normals.take(indices, 0), facing[chunk])
                qualifies &= cosines <= _MAX_OPPOSITE_COSINE
            rows, simplices = chunk.start + np.nonzero(qualifies)[0], indices[qualifies]
            weights = np.full((*indices.shape, self.corners.shape[1]), 1 / self.corners.shape[1])
            squares = np.full(indices.shape, np.inf)
            weights[qualifies], squares[qualifies] = _project_origin(
                self.vertices[simplices] - positions[rows, None]
            )
            if behind is not None:
                heights = ((behind[rows] - self.centres[simplices]) * self.normals[simplices]).sum(
                    1
                )
                squares[qualifies] += (heights > 0) * (_TIE_TOLERANCE * self.sizes[simplices]) ** 2
            # Ties go to the nearer centre.
            best = np.arange(len(indices)), (squares * (1 + 1e-9 * ranks)).argmin(1)
            return ClosestPoints(indices[best], weights[best], np.sqrt(squares[best]))

        results = map_threads(search_chunk, split_range(len(positions), _CHUNK_SIZE))
        return ClosestPoints(*map(np.concatenate, zip(*results, strict=True)))

    def compute_positions(self, closest: ClosestPoints) -> Array:
        """Return the coordinates of the `closest` points, shape (n, axes)."""
        return np.einsum("nc,nca->na", closest.weights, self.vertices[closest.simplex_indices])


def _project_origin(vertices: Array) -> tuple[Array, Array]:
    """Return the weights of each simplex's point nearest the origin, and its squared distance.

    `vertices` has shape (n, corners, axes).
    """
    corners = np.ascontiguousarray(vertices.transpose(1, 2, 0))
    best_weights, min_squares = np.zeros((len(corners), len(vertices))), (corners[0] ** 2).sum(0)
    best_weights[0] = 1

    def update_closest(weights: Array, is_valid: Array | bool = True) -> None:
        squares = (np.einsum("cn,can->an", weights, corners) ** 2).sum(0)
        is_closer = (squares < min_squares) & is_valid
        np.copyto(min_squares, squares, where=is_closer)
        np.copyto(best_weights, weights, where=is_closer)

    for tail, head in combinations(range(len(corners)), 2):
        edge, weights = corners[head] - corners[tail], np.zeros_like(best_weights)
        fractions = -(corners[tail] * edge).sum(0) / ((edge * edge).sum(0) + 1e-300)
        weights[head] = fractions.clip(0, 1)
        weights[tail] = 1 - weights[head]
        update_closest(weights)
    if len(corners) == 3:
        u, v, w = corners[1] - corners[0], corners[2] - corners[0], -corners[0]
        uu, uv, vv, uw, vw = ((a * b).sum(0) for a, b in ((u, u), (u, v), (v, v), (u, w), (v, w)))
        determinants = uu * vv - uv * uv
        determinants[determinants <= 1e-14 * uu * vv] = np.inf
        s, t = (vv * uw - uv * vw) / determinants, (uu * vw - uv * uw) / determinants
        update_closest(np.array([1 - s - t, s, t]), (s >= 0) & (t >= 0) & (s + t <= 1))
    return best_weights.T, min_squares
