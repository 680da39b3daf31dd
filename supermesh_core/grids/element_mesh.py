"""A mesh of isoparametric elements alone: polygons and polyhedra are split into simplices."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, identity, vstack
from vtkmodules.vtkCommonDataModel import VTK_TETRA, VTK_TRIANGLE, VTK_TRIQUADRATIC_PYRAMID

from supermesh_core.grids.elements import POLYTOPE_TYPES
from supermesh_core.grids.isoparametric import AffineMap, IsoparametricMap, get_isoparametric_map
from supermesh_core.mesh.cells import Array, Cells, generate_point_hashes
from supermesh_core.mesh.threads import split_range

CHUNK_SIZE = 8192  # elements at a time, so that their arrays stay in the cache


class ElementBlock(NamedTuple):
    """Elements of one type: the index of the first, and their points, shape (nodes, elements)."""

    mapping: IsoparametricMap
    start: int
    connectivity: Array


class ElementMesh:
    """The elements of a mesh, numbered block by block.

    Parameters
    ----------
    points
        Shape (axes, points).
    cells, cell_types
        Cells of one dimension, and the VTK type of each.
    faces
        Needed for polytopes: polygons, and the cell of each. In 2D they cover the cell, in 3D
        they bound it.
    merged_into
        For each point, the point that represents it. Elements are adjacent through these.

    Attributes
    ----------
    cell_indices
        The cell that each element belongs to.
    point_weights
        If there are polytopes: `points`, which then include centres, in terms of the mesh's.
    polytope_faces
        If there are polytopes: their `faces`. The last block has a simplex for each edge of those.
    """

    def __init__(
        self,
        points: Array,
        cells: Cells,
        cell_types: Array,
        dimension: int,
        faces: tuple[Cells, Array] | None = None,
        merged_into: Array | None = None,
    ) -> None:
        self.points = points if merged_into is None else points.take(merged_into, 1)
        self.dimension, self._merged_into = dimension, merged_into
        self.cell_count, self.cell_indices = len(cells), np.zeros(0, np.intp)
        self.blocks: list[ElementBlock] = []
        self.point_weights: csr_matrix | None = None
        self.polytope_faces: tuple[Cells, Array] | None = None
        self._point_hashes = generate_point_hashes(points.shape[1])
        if merged_into is not None:
            self._point_hashes = self._point_hashes[merged_into]
        is_polytope = np.isin(cell_types, list(POLYTOPE_TYPES))
        for cell_type, table, indices in cells.split_by_type(cell_types, ~is_polytope):
            self._add_block(cell_type, table, indices)
        if is_polytope.any():
            assert faces
            rows = np.flatnonzero(is_polytope[faces[1]])
            self.polytope_faces = faces[0].select(rows), faces[1][rows]
            self._add_polytopes(cells, cell_types, *self.polytope_faces)

    def _add_block(self, cell_type: int, table: Array, cell_indices: Array) -> None:
        mapping = get_isoparametric_map(cell_type, table.shape[1])
        connectivity = np.ascontiguousarray(table.T, np.intp)
        self.blocks.append(ElementBlock(mapping, len(self.cell_indices), connectivity))
        self.cell_indices = np.concatenate([self.cell_indices, cell_indices])

    def _add_polytopes(
        self, cells: Cells, cell_types: Array, faces: Cells, face_owners: Array
    ) -> None:
        """Join each edge to its face's centre, and in 3D to its cell's: exact for linear fields."""
        point_count, entry_faces = self.points.shape[1], faces.get_entry_cell_indices()
        corners = [faces.get_successors(), faces.connectivity, point_count + entry_faces]
        polytopes = [faces]
        if self.dimension == 3:
            polyhedra, owner_rows = np.unique(face_owners, return_inverse=True)
            corners.append(point_count + len(faces) + owner_rows[entry_faces])
            # The last point of a triquadratic pyramid is its centre.
            sizes = np.where(
                cell_types[polyhedra] == VTK_TRIQUADRATIC_PYRAMID, 1, cells.sizes[polyhedra]
            )
            selected = cells.select(polyhedra)
            polytopes.append(selected.flip_cells(sizes == 1).select(np.arange(len(sizes)), sizes))
        cell_type = VTK_TETRA if self.dimension == 3 else VTK_TRIANGLE
        self._add_block(cell_type, np.array(corners).T, face_owners[entry_faces])
        centres = Cells.concatenate(polytopes)
        means = centres.build_incidence(point_count)
        means.data /= centres.sizes.repeat(centres.sizes)
        self.point_weights = vstack([identity(point_count, format="csr"), means], "csr")
        self.points = np.array([self.point_weights @ axis for axis in self.points])
        # Both cells of a face give its centre the same hash.
        hashes = centres.sum_entries(self._point_hashes[centres.connectivity])
        self._point_hashes = np.concatenate(
            [self._point_hashes, hashes ^ (hashes >> np.uint64(29))]
        )

    def split_by_block(
        self, element_indices: Array
    ) -> Iterator[tuple[ElementBlock, Array | slice, Array]]:
        """Yield each block, its rows in `element_indices`, and their indices in the block."""
        for block in self.blocks:
            rows: Array | slice = slice(None)
            local_indices = element_indices - block.start
            if len(self.blocks) > 1:
                rows = np.flatnonzero(
                    (local_indices >= 0) & (local_indices < block.connectivity.shape[1])
                )
            if len(local_indices := local_indices[rows]):
                yield block, rows, local_indices

    def get_nodes(self, block: ElementBlock, local_indices: Array) -> Array:
        """Return the node positions of elements of `block`, shape (axes, nodes, n)."""
        return self.points.take(block.connectivity.take(local_indices, 1), 1)

    @cached_property
    def affine_maps(self) -> dict[int, AffineMap]:
        """The affine approximation of each block's elements, by the block's start."""
        maps = {}
        for mapping, start, connectivity in self.blocks:
            chunks = split_range(connectivity.shape[1], CHUNK_SIZE)
            parts = [
                mapping.linearise(self.points.take(connectivity[:, chunk], 1)) for chunk in chunks
            ]
            centres, inverses, margins = (np.concatenate(a, -1) for a in zip(*parts, strict=True))
            maps[start] = AffineMap(centres, inverses, margins if margins.any() else None)
        return maps

    @cached_property
    def first_elements(self) -> Array:
        """An element of each cell."""
        elements = np.zeros(self.cell_count, np.intp)
        elements[self.cell_indices] = np.arange(len(self.cell_indices))
        return elements

    @cached_property
    def orders(self) -> Array:
        """The polynomial order of each element."""
        counts = [block.connectivity.shape[1] for block in self.blocks]
        return np.repeat([block.mapping.element.order for block in self.blocks], counts)

    @cached_property
    def centres(self) -> Array:
        """The mean of each element's corners, shape (axes, elements)."""
        corners = (
            block.connectivity[: block.mapping.element.corner_count] for block in self.blocks
        )
        return np.hstack([[axis[table].mean(0) for axis in self.points] for table in corners])

    def compute_bounds(self) -> tuple[Array, Array]:
        """Return the lower and upper corners of a box around each element."""
        bounds = np.empty((2, *self.centres.shape))
        for mapping, start, connectivity in self.blocks:
            for axis, coordinates in enumerate(self.points):
                nodes = coordinates[connectivity]
                lower, upper, margin = nodes.min(0), nodes.max(0), 0.0
                if mapping.element.order > 1:  # a curved element reaches beyond its nodes
                    straight_nodes = (
                        mapping.element.node_weights @ nodes[: mapping.element.corner_count]
                    )
                    margin = np.abs(nodes - straight_nodes).max(0) * mapping.element.order
                bounds[:, axis, start : start + len(lower)] = lower - margin, upper + margin
        return bounds[0], bounds[1]

    @cached_property
    def neighbours(self) -> Array:
        """The element behind each face, shape (faces, elements); -1 if there is none."""
        face_count = max(len(block.mapping.face_corners) for block in self.blocks)
        element_count = len(self.cell_indices)
        keys = np.zeros((face_count, element_count), np.uint64)
        for mapping, start, connectivity in self.blocks:
            hashes = self._point_hashes[connectivity[: mapping.element.corner_count]]
            for face, corners in enumerate(mapping.face_corners):
                keys[face, start : start + hashes.shape[1]] = hashes[corners].sum(0)
        # The low bits carry each face's index through the sort, which is faster than argsort.
        bit_count = np.uint64(keys.size.bit_length())
        packed, shape = keys.reshape(-1), keys.shape
        packed <<= bit_count
        packed |= np.arange(len(packed), dtype=np.uint64)
        packed.sort()
        faces = packed.astype(np.uint32).view(np.int32) & ((1 << int(bit_count)) - 1)
        packed >>= bit_count
        matches = np.flatnonzero((packed[1:] == packed[:-1]) & (packed[1:] > 0))
        first, second = faces[matches], faces[1:][matches]
        neighbours = np.full(len(packed), -1, np.int32)
        neighbours[first], neighbours[second] = second % element_count, first % element_count
        return neighbours.reshape(shape)

    def build_weights(self, element_indices: Array, coordinates: Array) -> csr_matrix:
        """Return the shape functions at parametric `coordinates`, shape (n, mesh points)."""
        node_count = max(len(block.connectivity) for block in self.blocks)
        weights = np.zeros((len(element_indices), node_count))
        columns = np.zeros(weights.shape, np.int32)
        for block, rows, local_indices in self.split_by_block(element_indices):
            nodes = block.connectivity.take(local_indices, 1)
            weights[rows, : len(nodes)] = block.mapping.evaluate_functions(coordinates[:, rows])
            columns[rows, : len(nodes)] = nodes.T
        weights *= np.abs(weights) > 1e-13  # so that a face takes nothing from the other nodes
        entries = (weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, node_count))
        matrix = csr_matrix(entries, (len(weights), self.points.shape[1]))
        matrix.eliminate_zeros()
        return matrix if self.point_weights is None else matrix @ self.point_weights

    def blend_nodes(self, cell_indices: Array, weights: csr_matrix) -> Array:
        """Return the positions (axes, n) at weighted means of nodes' parametric coordinates.

        Row i of `weights` (n, mesh points) refers to nodes of the cell `cell_indices[i]`. Nodes of
        one face give a point on that curved face.
        """
        elements = self.first_elements[cell_indices]
        coordinates = np.empty((self.dimension, len(elements)))
        for block, rows, indices in self.split_by_block(elements):
            nodes = block.connectivity.take(indices, 1).T
            nodes = nodes if self._merged_into is None else self._merged_into[nodes]
            node_weights = weights[np.arange(len(elements))[rows, None], nodes].toarray()
            node_weights /= node_weights.sum(1, keepdims=True)  # a collapsed cell repeats nodes
            coordinates[:, rows] = (node_weights @ block.mapping.node_coordinates).T
        return np.asarray(self.build_weights(elements, coordinates) @ self.points.T).T
