"""A coarse and a fine mesh in one coordinate frame, with the upsampler between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from supermesh_core.errors import MeshError
from supermesh_core.mesh.cells import CHUNK_SIZE, Array
from supermesh_core.mesh.device import (
    Device,
    Tensor,
    convert_like,
    convert_to_device,
    convert_to_numpy,
    get_namespace,
    resolve_device,
)
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.separation import Separation, SeparationCauses
from supermesh_core.mesh.threads import Item, LazyValue, Result, map_threads, split_range
from supermesh_core.mesh.upsampler import NEIGHBOUR_COUNT, Upsampler

NODE_CHUNK_SIZE = 8192  # fine nodes per chunk, so that a chunk's arrays fit in the CPU cache
MAX_CACHED_NODES = 3_000_000
BOUNDARY_RADIUS = 1.5  # in coarse cell sizes; boundary features are zero beyond it


class Chunking(NamedTuple):
    """The number of fine nodes in a chunk, and the largest number for which chunks are cached."""

    chunk_size: int
    max_cached_nodes: int


_DEVICE_CHUNKING = Chunking(2**20, 20_000_000)


@dataclass(frozen=True)
class NodeChunk:
    """A subset of the fine nodes, and the upsampler from the coarse nodes to them."""

    rows: slice | Array
    upsampler: Upsampler


class MeshPair:
    """The geometry that depends on the two meshes only. Several threads may share one pair.

    Parameters
    ----------
    association
        Whether the coarse nodes are points or cells.
    axes
        The axes of the coordinate frame; see `find_shared_axes`.
    fine_association
        That of the fine nodes, if it differs.
    device
        See `resolve_device`. On a GPU, `device_fine` and the chunks hold torch tensors.
    chunking
        Overrides the default for `device`.

    Attributes
    ----------
    coarse, fine
        The nodes, in numpy arrays on any device.
    device_fine
        The fine nodes on `device`.

    Raises
    ------
    MeshError
        If the meshes do not overlap, or the fine cells have the higher dimension.
    """

    def __init__(
        self,
        coarse: Mesh,
        fine: Mesh,
        association: Association,
        axes: tuple[int, ...],
        fine_association: Association | None = None,
        device: str | Device = "cpu",
        chunking: Chunking | None = None,
    ) -> None:
        fine_association = fine_association or association
        self.device = resolve_device(device, fine.count_items(fine_association))
        self._chunking = chunking or (
            _DEVICE_CHUNKING if self.device else Chunking(NODE_CHUNK_SIZE, MAX_CACHED_NODES)
        )
        frame = CoordinateFrame.from_mesh(coarse, axes)

        def build_fine_nodes() -> tuple[Nodes, Nodes]:
            nodes = Nodes.from_mesh(fine, fine_association, frame, self.device)
            return nodes, nodes.convert_to_numpy() if self.device else nodes

        _check_overlap(coarse, fine, axes)
        fine_nodes = LazyValue(build_fine_nodes)
        if len(fine.cells) > CHUNK_SIZE:
            fine_nodes.start_in_background()
        self.coarse = Nodes.from_mesh(coarse, association, frame)
        causes = SeparationCauses.from_nodes(self.coarse)
        device_nodes, nodes = fine_nodes.get_value()
        self.fine = replace(nodes, may_have_bodies=self.coarse.body_indices is not None)
        self.device_fine = device_nodes if self.device else self.fine
        self.separation = Separation(self.coarse, self.fine, causes)
        self._searches: dict[int, LazyValue[list[NodeChunk]]] = {}  # by neighbour count
        self._device_arrays: dict[int, tuple[Array, Tensor]] = {}
        self._nearest_indices = np.empty(len(self.fine), np.int32)
        self._has_nearest_indices = False
        self._latest_facets: tuple[bytes, Array] = b"", np.zeros(0, int)

    @property
    def refinement_ratio(self) -> float:
        """The number of fine cells along one coarse cell."""
        return compute_refinement_ratio(self.coarse.mesh, self.fine.mesh, self.coarse.frame.axes)

    @property
    def is_large(self) -> bool:
        """Whether chunks are recomputed on each use, because caching them takes too much memory."""
        return len(self.fine) > self._chunking.max_cached_nodes

    def check_order(self) -> None:
        """Raise `MeshError` if the fine mesh has fewer and larger cells than the coarse mesh."""
        coarse, fine = self.coarse, self.fine
        has_fewer_cells = fine.mesh.cell_count < coarse.mesh.cell_count and len(fine) < len(coarse)
        if has_fewer_cells and fine.sizes.mean() > coarse.sizes.mean():
            raise MeshError(
                f"The fine mesh ({fine.mesh.cell_count:,} cells) is coarser than the coarse mesh "
                f"({len(coarse.mesh.cells):,} cells). Are they swapped?"
            )

    def copy_to_device(self, array: Array) -> Tensor:
        """Return one of the pair's constant arrays on `device`. Each is transferred only once."""
        if self.device is None:
            return array
        if id(array) not in self._device_arrays:  # the reference prevents reuse of the id
            self._device_arrays[id(array)] = array, convert_to_device(array, self.device)
        return self._device_arrays[id(array)][1]

    def get_fine_bodies(self, rows: slice | Array) -> Tensor | None:
        """Return `fine.body_indices[rows]` on `device`, or None if there are none."""
        bodies = self.fine.body_indices
        return None if bodies is None else self.copy_to_device(bodies)[rows]

    def find_neighbours(
        self, rows: slice | Array, neighbour_count: int = NEIGHBOUR_COUNT
    ) -> Upsampler:
        """Return the upsampler to the fine nodes `rows`, from coarse nodes of the same body."""
        search_radius = self._max_coarse_size * (neighbour_count / NEIGHBOUR_COUNT) ** 0.5
        targets = self.device_fine.positions[:, rows].T
        upsampler = Upsampler.from_search(self.coarse.tree, targets, neighbour_count, search_radius)
        if self.device and not self.separation.has_sides:
            return upsampler
        filtered = self.separation.filter_neighbours(upsampler.convert_to_device(None), rows)
        return filtered.convert_to_device(self.device)

    def build_chunk(self, rows: slice | Array, neighbour_count: int = NEIGHBOUR_COUNT) -> NodeChunk:
        """Return the chunk of the fine nodes `rows`."""
        upsampler = self.find_neighbours(rows, neighbour_count)
        self._nearest_indices[rows] = convert_to_numpy(upsampler.neighbours[:, 0])
        return NodeChunk(rows, upsampler)

    def start_task(self, function: Callable[[], Result]) -> LazyValue[Result]:
        """Call `function` in the background; with few fine nodes, on the first use of its value."""
        task = LazyValue(function)
        if len(self.fine) > NODE_CHUNK_SIZE:  # on fewer, threads wait for the interpreter lock
            task.start_in_background()
        return task

    def start_search(
        self, neighbour_count: int = NEIGHBOUR_COUNT
    ) -> LazyValue[list[NodeChunk]] | None:
        """Start the search for all fine nodes in the background, unless the pair `is_large`.

        An earlier search for at least `neighbour_count` neighbours is reused.
        """
        if self.is_large:
            return None
        count = max(neighbour_count, *self._searches, 0)
        if count not in self._searches:
            self._searches[count] = self.start_task(
                lambda: self.map_items(lambda rows: self.build_chunk(rows, count), self._slices)
            )
        return self._searches[count]

    def map_chunks(
        self, function: Callable[[NodeChunk], Result], neighbour_count: int = NEIGHBOUR_COUNT
    ) -> list[Result]:
        """Return `function(chunk)` for consecutive chunks that cover the fine nodes."""
        if search := self.start_search(neighbour_count):
            results = self.map_items(
                lambda chunk: function(
                    NodeChunk(chunk.rows, chunk.upsampler.select_nearest(neighbour_count))
                ),
                search.get_value(),
            )
        else:
            results = self.map_items(
                lambda rows: function(self.build_chunk(rows, neighbour_count)), self._slices
            )
        self._has_nearest_indices = True
        return results

    def merge_chunks(self, neighbour_count: int = NEIGHBOUR_COUNT) -> NodeChunk:
        """Return one chunk of all fine nodes."""
        upsamplers = self.map_chunks(lambda chunk: chunk.upsampler, neighbour_count)
        return NodeChunk(slice(0, len(self.fine)), Upsampler.concatenate(upsamplers))

    def map_items(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Map on a thread pool, or sequentially on a GPU, where threads would only add memory."""
        return list(map(function, items)) if self.device else map_threads(function, items)

    def upsample_values(self, values: Tensor) -> Tensor:
        """Map (coarse nodes, components) to (fine nodes, components), on the device of `values`."""
        sources = convert_to_device(values, self.device)
        chunks = self.map_chunks(lambda chunk: chunk.upsampler.build_matrix() @ sources)
        return convert_like(get_namespace(sources).concatenate(chunks), values)

    @property
    def nearest_indices(self) -> Array:
        """The nearest coarse node of each fine node."""
        if not self._has_nearest_indices:
            self.map_chunks(lambda _: None)
        return self._nearest_indices

    @cached_property
    def coarse_boundary_distances(self) -> tuple[Array, Array]:
        """Each coarse node's distance to the boundary (infinite if far), and its nearest sample."""
        nodes, search_radius = self.coarse, (BOUNDARY_RADIUS + 1) * self.coarse.sizes.max()
        distances, sample_indices = np.full(len(nodes), np.inf), np.zeros(len(nodes), int)
        rows, row_samples, row_distances = nodes.body_boundary.find_nearest(
            nodes.positions, search_radius, nodes.body_indices
        )
        distances[rows], sample_indices[rows] = row_distances, row_samples
        return distances, sample_indices

    def find_coarse_facets(self, facet_mask: Array) -> Array:
        """Return the coarse facet on which each fine facet lies if it is in the mask, else -1."""
        if (key := facet_mask.tobytes()) != (latest := self._latest_facets)[0]:
            latest = self._latest_facets = key, self._search_facets(facet_mask)
        return latest[1]

    def _search_facets(self, facet_mask: Array) -> Array:
        mesh, frame, surface = self.fine.mesh, self.fine.frame, self.coarse.build_boundary_surface()
        centres = frame.normalize_points(mesh.facets.compute_centres(mesh.points).T).T
        vertices, margin = surface.vertices[facet_mask[surface.owners]], self._max_coarse_size / 2
        lower, upper = vertices.min((0, 1), initial=np.inf), vertices.max((0, 1), initial=-np.inf)
        rows = np.flatnonzero(((centres >= lower - margin) & (centres <= upper + margin)).all(1))
        normals = mesh.facet_normals[list(frame.axes)].T[rows]
        closest = surface.find_closest(centres[rows], facing=-normals, candidates=4)
        max_distances = self.coarse.sizes[self.coarse.tree.query(centres[rows])[1]] / 2
        owners, facet_indices = surface.owners[closest.simplex_indices], np.full(len(centres), -1)
        is_matched = (closest.distances < max_distances) & facet_mask[owners]
        facet_indices[rows[is_matched]] = owners[is_matched]
        return facet_indices

    def mask_near_boundary(self, cell_sizes: float) -> Array:
        """Return whether each coarse node is within `cell_sizes` local sizes of the boundary."""
        return self.coarse_boundary_distances[0] < cell_sizes * self.coarse.sizes

    @cached_property
    def _max_coarse_size(self) -> float:
        return float(self.coarse.sizes.max())

    @property
    def _slices(self) -> list[slice]:
        return split_range(len(self.fine), self._chunking.chunk_size)


def find_shared_axes(coarse: Mesh, fine: Mesh, association: Association) -> tuple[int, ...]:
    """Return the axes along which values can vary on either mesh."""
    return tuple(
        sorted({*coarse.find_varying_axes(association), *fine.find_varying_axes(association)})
    )


def compute_refinement_ratio(coarse: Mesh, fine: Mesh, axes: tuple[int, ...]) -> float:
    """Return (fine cell count / coarse cell count) ** (1 / dimension)."""
    return float((fine.cell_count / coarse.cell_count) ** (1 / min(coarse.dimension, len(axes))))


def _check_overlap(coarse: Mesh, fine: Mesh, axes: tuple[int, ...]) -> None:
    if coarse.dimension < fine.dimension:
        raise MeshError(
            f"The coarse mesh has {coarse.dimension}D cells, "
            f"but the fine mesh has {fine.dimension}D cells."
        )
    coarse_size, fine_size = (mesh.extents[list(axes)].max() for mesh in (coarse, fine))
    if not 0.01 < fine_size / coarse_size < 3:
        raise MeshError(
            f"The meshes do not overlap: the coarse one is {coarse_size:.3g} long and the fine "
            f"one {fine_size:.3g}. Do their units differ, such as mm against m?"
        )
    gaps = np.maximum(coarse.bounds[0] - fine.bounds[1], fine.bounds[0] - coarse.bounds[1])
    if gaps.max() > 0.01 * coarse_size:
        raise MeshError(
            f"The meshes do not overlap: they lie {gaps.max():.3g} apart in {'xyz'[gaps.argmax()]}."
        )
