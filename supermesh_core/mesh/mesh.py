"""A mesh as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from supermesh_core.mesh.cells import Array, Cells, find_boundary_edges, normalize_vectors

Association: TypeAlias = Literal["point", "cell"]
ASSOCIATIONS: tuple[Association, ...] = ("point", "cell")
_FLAT_TOLERANCE = 1e-6  # relative; above the round-off of float32 coordinates
_POINTS_PER_ROW = 128


class Patch(NamedTuple):
    """A named piece of boundary: some facets of a mesh, and the patch's own face on each."""

    facet_indices: Array
    face_indices: Array


@dataclass(frozen=True)
class Mesh:
    """Points, cells of one dimension, and the facets (faces, edges or end points) that bound them.

    Attributes
    ----------
    points
        Coordinates, shape (point_count, 3).
    facet_owners
        The cell index of each boundary facet.
    merged_into
        If coincident points were merged: for each point, the one that the cells use for it.
    global_cell_count
        The cell count over all MPI ranks, if this is one rank's partition.
    part_indices
        For each cell, its index in `part_names`. None if the mesh has no parts.
    corner_counts
        If there are cells of higher order, and no polytopes: each cell's number of corners, which
        are its first points.
    """

    points: Array
    cells: Cells
    dimension: int
    facets: Cells
    facet_owners: Array
    merged_into: Array | None = None
    global_cell_count: int | None = None
    part_indices: Array | None = None
    part_names: tuple[str, ...] = ()
    patches: Mapping[str, Patch] = field(default_factory=dict)
    corner_counts: Array | None = None

    @classmethod
    def from_polygons(cls, points: Array, polygons: Cells) -> Mesh:
        return cls(points, polygons, 2, *find_boundary_edges(polygons))

    @cached_property
    def incidence(self) -> csr_matrix:
        return self.cells.build_incidence(len(self.points))

    @cached_property
    def is_used(self) -> Array:
        """Which points belong to a cell."""
        is_used = np.zeros(len(self.points), bool)
        is_used[self.cells.connectivity] = True
        return is_used

    @cached_property
    def has_value(self) -> Array:
        """Which points belong to a cell, or did before they were merged into another."""
        return self.is_used if self.merged_into is None else self.is_used[self.merged_into]

    @cached_property
    def is_on_boundary(self) -> Array:
        return np.bincount(self.facets.connectivity, minlength=len(self.points)) > 0

    @cached_property
    def bounds(self) -> Array:
        """Lowest and highest coordinates of the used points, shape (2, 3)."""
        points = self.points if self.is_used.all() else self.points[self.is_used]
        # numpy reduces long rows many times faster than rows of three.
        split_index = len(points) - len(points) % _POINTS_PER_ROW
        rows, remainder = (
            points[:split_index].reshape(-1, 3 * _POINTS_PER_ROW),
            points[split_index:],
        )
        lowest, highest = rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)
        return np.array(
            [
                np.vstack([lowest.reshape(-1, 3), remainder]).min(0),
                np.vstack([highest.reshape(-1, 3), remainder]).max(0),
            ]
        )

    @cached_property
    def extents(self) -> Array:
        return self.bounds[1] - self.bounds[0]

    @cached_property
    def facet_normals(self) -> Array:
        """The facets' outward normals, shape (3, facets). On a surface they lie in the surface."""
        centres = self.facets.compute_centres(self.points)
        outward = centres - self.cells.select(self.facet_owners).compute_centres(self.points)
        if self.dimension == 3:
            normals = normalize_vectors(self.facets.compute_area_vectors(self.points))
            return normals * np.sign((normals * outward).sum(0))
        tangents = normalize_vectors(
            self.points[self.facets.connectivity[:: self.dimension]].T - centres
        )
        return normalize_vectors(outward - tangents * (tangents * outward).sum(0))

    @cached_property
    def body_indices(self) -> Array:
        """For each point, the index of its connected component."""
        entries = self.cells.connectivity
        first_points = entries[self.cells.offsets[:-1]].repeat(self.cells.sizes)
        graph = csr_matrix(
            (np.ones(len(entries), bool), (first_points, entries)), [len(self.points)] * 2
        )
        return connected_components(graph, directed=False)[1]

    @property
    def cell_count(self) -> int:
        return self.global_cell_count or len(self.cells)

    def count_items(self, association: Association) -> int:
        return len(self.points if association == "point" else self.cells)

    def find_varying_axes(self, association: Association) -> tuple[int, ...]:
        """Return the axes along which values can differ: all but the flat ones.

        Cell values cannot differ across a mesh that is one cell thick either.
        """
        if self.dimension == 3:
            flat_axis = self.slab_axis if association == "cell" else None
            return tuple(axis for axis in range(3) if axis != flat_axis)
        magnitudes = self.extents.max() + np.abs(self.bounds).max(0)
        is_varying = self.extents > _FLAT_TOLERANCE * magnitudes
        is_varying[np.argsort(self.extents)[-self.dimension :]] = True
        return tuple(np.flatnonzero(is_varying).tolist())

    @cached_property
    def slab_axis(self) -> int | None:
        """The axis across which the mesh is one cell thick, if there is one."""
        for axis in sorted((2, 1, 0), key=self.extents.__getitem__) if self.dimension == 3 else ():
            distances = np.abs(self.points[:, axis] - self.bounds[:, axis].mean())
            if (distances[self.is_used] > 0.499 * self.extents[axis]).all():
                return axis
        return None

    def select_facets(self, facet_indices: Array) -> Mesh:
        """Return the mesh with only these facets as its boundary."""
        return replace(
            self,
            facets=self.facets.select(facet_indices),
            facet_owners=self.facet_owners[facet_indices],
        )
