"""The kNN upsampler: the mean of the nearest sources, weighted by inverse squared distance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import (
    Device,
    Sparse,
    Tensor,
    as_contiguous,
    build_gather_matrix,
    convert_to_device,
    find_nonzero,
    get_namespace,
)
from supermesh_core.mesh.neighbours import SearchTree, query_tree

NEIGHBOUR_COUNT = 3
# On regular meshes many sources are equidistant from a target. A tiny shift of the sources in an
# irrational direction breaks these ties by position, independently of the numbering.
IRRATIONAL_DIRECTION = np.sqrt([1, 1 / 2, 1 / 7])
_TIE_BREAKING_SHIFT = 1e-7 * IRRATIONAL_DIRECTION
_POSITION_TOLERANCE = 1e-6  # relative to the largest coordinate


def build_search_tree(positions: Array) -> SearchTree:
    """Return a tree of `positions`, shape (points, axes), that breaks ties by position."""
    shift = np.ptp(positions) * _TIE_BREAKING_SHIFT[: positions.shape[1]] if len(positions) else 0
    return SearchTree(positions + shift, balanced_tree=False)


@dataclass(frozen=True)
class Upsampler:
    """The weights w_ij = d_ij^-2 / sum_j d_ij^-2 of the k sources j nearest to each target i.

    `neighbours` and `weights` have shape (targets, k), nearest first. All arrays are on the
    device of the targets.
    """

    neighbours: Tensor
    weights: Tensor
    nearest_distance: Tensor
    source_count: int

    @classmethod
    def from_search(
        cls,
        sources: SearchTree,
        targets: Tensor,
        k: int = NEIGHBOUR_COUNT,
        search_radius: float = np.inf,
    ) -> Upsampler:
        """Search for the `k` sources nearest to each of `targets`, shape (targets, axes).

        `search_radius` changes no result. The search is faster if most neighbours lie within it.
        """
        k = min(k, sources.n)
        distances, neighbours = query_tree(sources, targets, k, search_radius)
        if len(incomplete := find_nonzero(neighbours[:, -1] == sources.n)):
            distances[incomplete], neighbours[incomplete] = query_tree(
                sources, targets[incomplete], k
            )
        return cls.from_distances(distances, neighbours, sources.n)

    @classmethod
    def from_distances(cls, distances: Tensor, neighbours: Tensor, source_count: int) -> Upsampler:
        """Weight `neighbours` by their `distances`, both of shape (targets, k)."""
        weights = normalize_rows(1 / (distances * distances + 1e-200))
        nearest_distance = as_contiguous(distances[:, 0])
        return cls(as_contiguous(neighbours, "int32"), weights, nearest_distance, source_count)

    @classmethod
    def concatenate(cls, upsamplers: Sequence[Upsampler]) -> Upsampler:
        """Join upsamplers that have the same sources and `k` along the targets."""
        concatenate = get_namespace(upsamplers[0].weights).concatenate
        return cls(
            concatenate([upsampler.neighbours for upsampler in upsamplers]),
            concatenate([upsampler.weights for upsampler in upsamplers]),
            concatenate([upsampler.nearest_distance for upsampler in upsamplers]),
            upsamplers[0].source_count,
        )

    def select_nearest(self, k: int) -> Upsampler:
        """Return the upsampler of the `k` nearest of these neighbours."""
        if k >= self.neighbours.shape[1]:
            return self
        neighbours, weights = as_contiguous(self.neighbours[:, :k]), self.weights[:, :k]
        return Upsampler(
            neighbours, normalize_rows(weights), self.nearest_distance, self.source_count
        )

    def replace_rows(self, rows: Array, other: Upsampler) -> Upsampler:
        """Overwrite `rows` of this upsampler, in place, with all rows of `other`."""
        self.neighbours[rows], self.weights[rows] = other.neighbours, other.weights
        self.nearest_distance[rows] = other.nearest_distance
        return self

    def convert_to_device(self, device: Device) -> Upsampler:
        """Return this upsampler on `device`, or as numpy arrays if that is None."""
        arrays = self.neighbours, self.weights, self.nearest_distance
        neighbours, weights, distances = (convert_to_device(array, device) for array in arrays)
        return Upsampler(neighbours, weights, distances, self.source_count)

    def build_matrix(self, dtype: DTypeLike = np.float64) -> Sparse:
        """Return the weights as a sparse matrix of shape (targets, sources)."""
        weights = as_contiguous(self.weights, np.dtype(dtype).name)
        return build_gather_matrix(self.neighbours, weights, self.source_count)


def normalize_rows(weights: Tensor) -> Tensor:
    """Divide each row of `weights`, shape (rows, k), by its sum."""
    columns = as_contiguous(weights.T)  # numpy is slow along a short last axis
    return as_contiguous((columns / columns.sum(0)).T)


def match_positions(expected: Array, actual: Array) -> Array | None:
    """Return the order with `actual[order] == expected` up to rounding, or None if none exists."""
    order = match_subset(expected, actual) if expected.shape == actual.shape else None
    return order if order is not None and len(np.unique(order)) == len(order) else None


def match_subset(subset: Array, superset: Array) -> Array | None:
    """Return the row of `superset` for each row of `subset`, or None if a position is missing."""
    tolerance = _POSITION_TOLERANCE * np.abs(superset).max()
    if subset.shape == superset.shape and np.abs(subset - superset).max() <= tolerance:
        return np.arange(len(subset))
    distances, rows = cKDTree(superset).query(subset, distance_upper_bound=2 * tolerance)
    return rows if np.isfinite(distances).all() else None
