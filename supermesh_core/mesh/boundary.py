"""The boundary of a mesh as a set of small discs, and the distance to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.device import (
    Tensor,
    convert_like,
    find_nonzero,
    get_namespace,
    is_torch_tensor,
    select_columns,
)
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.neighbours import SearchTree, query_tree
from supermesh_core.mesh.upsampler import build_search_tree

_EPSILON = 1e-300
_BODY_DISTANCE = 100.0  # far more than the length of a mesh in its frame
_MAX_NARROWNESS = 1e3  # that of a crack, whose width is zero
_MIN_PREFILTERED_COUNT, _MAX_PREFILTERED_RADIUS = 4096, 0.1
_MIN_OPPOSITE_DIFFERENCE = 2.8  # the squared difference of unit normals about 115 degrees apart


@dataclass(frozen=True)
class BoundarySamples:
    """One disc for each boundary point (point data) or boundary facet (cell data).

    `centres` and `normals` have shape (axes, samples). A point's normal is the mean of its
    facets' unit normals, so it is shorter than 1 on edges and corners. `point_indices` has a mesh
    point of each sample. `body_indices` is set by `separate_bodies`.
    """

    centres: Array
    normals: Array
    radii: Array
    point_indices: Array
    tree: SearchTree
    body_indices: Array | None = None

    @classmethod
    def from_mesh(
        cls, mesh: Mesh, association: Association, frame: CoordinateFrame
    ) -> BoundarySamples:
        """Sample the facets of `mesh` that have a normal in `frame`."""
        facet_indices = find_frame_facets(mesh, frame)
        facets = mesh.facets.select(facet_indices)
        normals = mesh.facet_normals[list(frame.axes)][:, facet_indices]
        corners = frame.normalize_points(mesh.points[facets.connectivity])
        centres = facets.sum_entries(corners) / facets.sizes
        offsets = corners - centres.repeat(facets.sizes, axis=1)
        radii = np.sqrt(facets.sum_entries((offsets * offsets).sum(0)) / facets.sizes)
        if mesh.dimension == 1:
            owners = mesh.cells.select(mesh.facet_owners[facet_indices])
            owner_centres = frame.normalize_points(owners.compute_centres(mesh.points).T)
            radii = np.linalg.norm(owner_centres - centres, axis=0)
        point_indices = facets.connectivity[facets.offsets[:-1]]
        if association == "point":
            point_indices, first_corners, sample_indices, counts = np.unique(
                facets.connectivity, return_index=True, return_inverse=True, return_counts=True
            )
            corner_values = np.vstack([normals, radii]).repeat(facets.sizes, axis=1)
            means = np.array([np.bincount(sample_indices, row) for row in corner_values]) / counts
            centres, normals, radii = corners[:, first_corners], means[:-1], means[-1]
        return cls(centres, normals, radii, point_indices, build_search_tree(centres.T))

    def separate_bodies(self, point_bodies: Array) -> BoundarySamples:
        """Return samples whose searches stay within one body, from each mesh point's body index.

        Otherwise the nearest sample at a contact surface could belong to either side.
        """
        bodies = point_bodies[self.point_indices]
        tree = SearchTree(_append_body_axis(self.tree.data.T, bodies).T)
        return replace(self, tree=tree, body_indices=bodies)

    def query_samples(
        self, positions: Tensor, bodies: Tensor | None, count: int, search_radius: float = np.inf
    ) -> tuple[Tensor, Tensor]:
        """Call `query_tree` for `positions`, shape (axes, n), each within its entry of `bodies`."""
        return query_tree(self.tree, _append_body_axis(positions, bodies).T, count, search_radius)

    def find_nearest(
        self, positions: Tensor, search_radius: float = np.inf, bodies: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Find the sample whose centre is nearest to each of `positions`, shape (axes, n).

        After `separate_bodies`, `bodies` must have the body index of each position.

        Returns
        -------
        position_indices, sample_indices, distances
            For the positions that have a centre within `search_radius`, on their device. The
            distance is that to the nearest point of the sample's disc.
        """
        candidates = self._find_candidates(positions, search_radius)
        targets = positions
        if candidates is not None:
            targets, bodies = positions.take(candidates, 1), select_bodies(bodies, candidates)
        sample_indices = self.query_samples(targets, bodies, 1, search_radius)[1][:, 0]
        rows = find_nonzero(sample_indices < self.tree.n)
        sample_indices = sample_indices[rows]
        offsets = select_columns(self.centres, sample_indices) - select_columns(targets, rows)
        normal_squares = (offsets * select_columns(self._unit_normals, sample_indices)).sum(0) ** 2
        tangential = abs((offsets * offsets).sum(0) - normal_squares) ** 0.5
        tangential -= convert_like(self.radii, positions)[sample_indices]
        distances = (normal_squares + tangential.clip(min=0) ** 2) ** 0.5
        return rows if candidates is None else candidates[rows], sample_indices, distances

    def compute_curvatures(self) -> Array:
        """Return sum(dx . dn) / sum(dx . dx) over each sample's neighbours; positive if convex."""
        offsets, normal_changes = self._neighbour_differences
        return (offsets * normal_changes).sum((0, 1)) / ((offsets * offsets).sum((0, 1)) + _EPSILON)

    def compute_narrowness(self) -> float:
        """Return the largest diameter of a disc over the distance to a neighbouring one.

        It is large where a wall or a gap is thinner than its cells.
        """
        distances = np.sqrt((self._neighbour_differences[0][:, 1:] ** 2).sum(0))
        is_other = self._neighbour_indices[1:] != self._neighbour_indices[0]
        ratios = 2 * self.radii * is_other / (distances + _EPSILON)
        return min(float(ratios.max(initial=0)), _MAX_NARROWNESS)

    def has_gaps(self) -> bool:
        """Return whether any sample has a neighbour in front of it with an opposite normal."""
        offsets, normal_changes = self._neighbour_differences
        is_in_front = (offsets * self.normals[:, None]).sum(0) > -0.25 * self.radii
        is_opposite = (normal_changes * normal_changes).sum(0) > _MIN_OPPOSITE_DIFFERENCE
        return bool((is_in_front & is_opposite).any())

    def _find_candidates(self, positions: Tensor, search_radius: float) -> Array | None:
        """Return the positions in or next to a voxel with a sample, or None to search from all.

        scipy's tree is slow to reject positions that are far from the boundary.
        """
        axis_count, count = positions.shape
        is_small = count < max(_MIN_PREFILTERED_COUNT, 2 * self.tree.n)
        if is_small or search_radius > _MAX_PREFILTERED_RADIUS or is_torch_tensor(positions):
            return None
        voxel_size = max(search_radius, count ** (-1 / axis_count))
        last_voxel = int(1 / voxel_size) + 1  # the frame extends from -0.5 to 0.5
        is_occupied = np.zeros((last_voxel + 1,) * axis_count, bool)

        def compute_voxels(points: Array) -> Array:
            return ((points + 0.5) / voxel_size).clip(0, last_voxel).astype(int)

        sample_voxels = compute_voxels(self.centres)
        for step in product((-1, 0, 1), repeat=axis_count):
            is_occupied[tuple((sample_voxels + np.array(step)[:, None]).clip(0, last_voxel))] = True
        return np.flatnonzero(is_occupied[tuple(compute_voxels(positions))])

    @cached_property
    def _unit_normals(self) -> Array:
        return normalize_vectors(self.normals)

    @cached_property
    def _neighbour_indices(self) -> Array:
        """Shape (neighbours, samples). A body with too few samples repeats the nearest one."""
        count = int(np.clip(self.tree.n, 1, 3 if len(self.centres) == 2 else 7))
        distances, indices = self.query_samples(self.centres, self.body_indices, count)
        return np.where(distances < _BODY_DISTANCE, indices, indices[:, :1]).T

    @cached_property
    def _neighbour_differences(self) -> tuple[Array, Array]:
        """The differences of centre and of unit normal, shape (axes, neighbours, samples)."""
        neighbours, centres, normals = self._neighbour_indices, self.centres, self._unit_normals
        return centres[:, neighbours] - centres[:, None], normals[:, neighbours] - normals[:, None]


def select_bodies(bodies: Tensor | None, rows: slice | Tensor) -> Tensor | None:
    """Return `bodies[rows]`, or None if bodies are not separated."""
    return None if bodies is None else bodies[rows]


def _append_body_axis(positions: Tensor, bodies: Tensor | None) -> Tensor:
    if bodies is None:
        return positions
    return get_namespace(positions).vstack([positions, bodies * _BODY_DISTANCE])


def find_frame_facets(mesh: Mesh, frame: CoordinateFrame) -> Array:
    """Return the indices of all facets except the front and back of a one-cell-thick mesh."""
    normals = mesh.facet_normals[list(frame.axes)]
    return np.flatnonzero((normals * normals).sum(0) > 0.5)
