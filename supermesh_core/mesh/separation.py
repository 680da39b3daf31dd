"""Which coarse nodes are on a fine node's side: in the same body, and not across a thin gap."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.simplices import Simplices, append_group_axis
from supermesh_core.mesh.upsampler import Upsampler

_CANDIDATE_COUNT = 16
_MAX_MATCHED_BODIES = 2000
_MAX_BOUNDS_DIFFERENCE = 0.15  # between matched bodies, relative to their size


class SeparationCauses(NamedTuple):
    """Why a coarse mesh may have more than one side."""

    has_bodies: bool
    has_gaps: bool

    @classmethod
    def from_nodes(cls, coarse: Nodes) -> SeparationCauses:
        """Inspect the coarse mesh alone, so that this can run while the fine one is prepared."""
        if coarse.association == "point":  # faster, from a graph that is needed anyway
            has_bodies = connected_components(coarse.adjacency, connection="strong")[0] > 1
        else:
            has_bodies = np.ptp(coarse.mesh.body_indices[coarse.mesh.is_used]) > 0
        return cls(bool(has_bodies), coarse.boundary.has_gaps())


@dataclass(frozen=True)
class BodyGroups:
    """An integer for each point of both meshes, equal where they are in the same body."""

    coarse: Array
    fine: Array

    @classmethod
    def from_nodes(cls, coarse: Nodes, fine: Nodes) -> BodyGroups | None:
        """Return the groups, or None if there is only one."""
        return cls._match_by_shape(coarse, fine) or cls._match_by_votes(coarse, fine)

    @classmethod
    def _match_by_shape(cls, coarse: Nodes, fine: Nodes) -> BodyGroups | None:
        """Pair the bodies by bounds and volume, which also holds for layers thinner than a cell."""
        (coarse_bodies, coarse_shapes), (fine_bodies, fine_shapes) = map(
            _measure_bodies, (coarse, fine)
        )
        if not 1 < len(coarse_shapes) == len(fine_shapes) <= _MAX_MATCHED_BODIES:
            return None
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        matches = linear_sum_assignment(cdist(fine_shapes, coarse_shapes, "sqeuclidean"))[1]
        lower, upper = np.split(fine_shapes[:, :-1], 2, axis=1)
        differences = np.abs(fine_shapes - coarse_shapes[matches])[:, :-1].max(1)
        if (differences > _MAX_BOUNDS_DIFFERENCE * (upper - lower).max(1)).any():
            return None
        return cls(coarse_bodies, matches[fine_bodies])

    @classmethod
    def _match_by_votes(cls, coarse: Nodes, fine: Nodes) -> BodyGroups | None:
        """Link each body to the one nearest to most of its nodes. Linked bodies form a group."""
        first_fine_body = coarse.mesh.body_indices.max() + 1
        bodies = coarse.mesh.body_indices, fine.mesh.body_indices + first_fine_body
        body_count = bodies[1].max() + 1
        sides = [
            (nodes.map_point_labels(point_bodies), nodes.interior_positions)
            for nodes, point_bodies in zip((coarse, fine), bodies, strict=True)
        ]
        votes = csr_matrix((body_count, body_count))
        for (voters, positions), (other_bodies, other_positions) in (sides, sides[::-1]):
            nearest = other_bodies[cKDTree(other_positions).query(positions)[1]]
            votes += csr_matrix((np.ones(len(voters)), (voters, nearest)), votes.shape)
        voters = np.flatnonzero(votes.getnnz(1))
        winners = np.asarray(votes[voters].argmax(1)).ravel()
        links = csr_matrix((np.ones(len(voters)), (voters, winners)), votes.shape)
        groups = connected_components(links, directed=False)[1]
        return cls(groups[bodies[0]], groups[bodies[1]]) if np.ptp(groups[voters]) else None


def _measure_bodies(nodes: Nodes) -> tuple[Array, Array]:
    """Return each point's body, and a row for each body: its bounds and the root of its volume."""
    mesh, facets = nodes.mesh, nodes.mesh.facets
    used = np.flatnonzero(mesh.is_used)
    bodies = np.zeros(len(mesh.points), np.intp)
    bodies[used] = np.unique(mesh.body_indices[used], return_inverse=True)[1]
    order = used[np.argsort(bodies[used], kind="stable")]
    starts = np.flatnonzero(np.diff(bodies[order], prepend=-1))
    positions = nodes.frame.normalize_points(mesh.points[order]).T
    volumes = np.zeros(len(starts))
    if mesh.dimension > 1 and len(facets):  # by the divergence theorem
        points = (mesh.points - nodes.frame.origin) / nodes.frame.length
        first_points = facets.connectivity[facets.offsets[:-1]]
        if mesh.dimension == 3:
            areas = np.linalg.norm(facets.compute_area_vectors(points), axis=0) / 2
        else:
            areas = np.linalg.norm(points[facets.connectivity[1::2]] - points[first_points], axis=1)
        fluxes = areas * (facets.compute_centres(points) * mesh.facet_normals).sum(0)
        volumes = np.abs(np.bincount(bodies[first_points], fluxes, len(starts))) / mesh.dimension
    bounds = np.minimum.reduceat(positions, starts), np.maximum.reduceat(positions, starts)
    return bodies, np.column_stack([*bounds, volumes ** (1 / mesh.dimension)])


class Separation:
    """Keeps the searches between two meshes on one side of interfaces, cracks and thin gaps.

    Attributes
    ----------
    has_sides
        Whether the coarse mesh has several bodies, or facets that face each other closely.
    has_disconnected_cells
        Whether nearly every coarse cell has its own points. They then do not count as bodies.
    groups, coarse_groups, fine_groups
        The matched bodies, and the group of each coarse and fine node. None if there is one group.
    """

    def __init__(self, coarse: Nodes, fine: Nodes, causes: SeparationCauses) -> None:
        self._coarse, self._fine, self.has_sides = coarse, fine, any(causes)
        mesh = coarse.mesh
        self.has_disconnected_cells = causes.has_bodies and bool(
            mesh.is_used.sum() > 0.9 * len(mesh.cells.connectivity)
        )
        has_bodies = causes.has_bodies and not self.has_disconnected_cells
        self.groups = BodyGroups.from_nodes(coarse, fine) if has_bodies else None
        self.coarse_groups = coarse.map_point_labels(self.groups.coarse) if self.groups else None
        self.fine_groups = fine.map_point_labels(self.groups.fine) if self.groups else None
        self._has_gaps = causes.has_gaps

    @cached_property
    def _gap_facets(self) -> Simplices | None:
        """The facets that have another one in front of them, less than a cell away."""
        if not self._has_gaps:
            return None
        surface = self._coarse.build_boundary_surface()
        in_front = surface.centres + surface.normals * surface.sizes[:, None] / 2
        opposite = surface.find_closest(
            in_front, facing=surface.normals, candidates=_CANDIDATE_COUNT
        )
        widths = ((surface.compute_positions(opposite) - surface.centres) * surface.normals).sum(1)
        is_at_gap = (opposite.distances < 0.8 * surface.sizes) & (widths > -0.25 * surface.sizes)
        if not is_at_gap.any():
            return None
        point_groups = self.groups.coarse if self.groups else None
        return self._coarse.build_boundary_surface(
            np.unique(surface.owners[is_at_gap]), point_groups
        )

    @cached_property
    def _is_beside_gap(self) -> Array:
        if not self._gap_facets:
            return np.zeros(len(self._coarse), bool)
        return self._coarse.mask_adjacent_nodes(self._gap_facets.corners)

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(append_group_axis(self._coarse.tree.data, self.coarse_groups))

    @property
    def is_active(self) -> bool:
        """Whether `filter_neighbours` can change anything."""
        return bool(self.groups or self._gap_facets)

    def filter_neighbours(self, upsampler: Upsampler, rows: slice | Array) -> Upsampler:
        """Replace neighbours on the other side by the next nearest, for the fine nodes `rows`."""
        if not self.is_active:
            return upsampler
        is_suspect = self._is_beside_gap[upsampler.neighbours]
        if self.coarse_groups is not None and self.fine_groups is not None:
            is_suspect |= self.coarse_groups[upsampler.neighbours] != self.fine_groups[rows, None]
        suspects = np.flatnonzero(is_suspect.any(1))
        nodes = suspects + (rows.start or 0) if isinstance(rows, slice) else rows[suspects]
        groups = None if self.fine_groups is None else self.fine_groups[nodes]
        ranks = list(range(1, min(_CANDIDATE_COUNT, self._tree.n) + 1))
        distances, neighbours = self._tree.query(
            append_group_axis(self._fine.positions[:, nodes].T, groups), ranks
        )
        is_across = np.zeros(neighbours.shape, bool)
        if gap_facets := self._gap_facets:
            # From inside a mesh, the nearest gap facet is always one of the same side.
            positions = self._fine.interior_positions[nodes]
            closest = gap_facets.find_closest(positions, groups, behind=positions)
            offsets = (
                self._coarse.interior_positions[neighbours]
                - gap_facets.compute_positions(closest)[:, None]
            )
            heights = (offsets * gap_facets.normals[closest.simplex_indices, None]).sum(2)
            is_across = (
                (heights > 0)
                & self._is_beside_gap[neighbours]
                & np.isfinite(closest.distances)[:, None]
            )
        if self.coarse_groups is not None and groups is not None:
            is_across |= self.coarse_groups[neighbours] != groups[:, None]
        is_across[is_across.all(1), 0] = False
        distances[is_across] = np.inf
        order = np.argsort(distances, 1, kind="stable")[:, : upsampler.neighbours.shape[1]]
        distances, neighbours = (
            np.take_along_axis(array, order, 1) for array in (distances, neighbours)
        )
        return upsampler.replace_rows(
            suspects, Upsampler.from_distances(distances, neighbours, upsampler.source_count)
        )
