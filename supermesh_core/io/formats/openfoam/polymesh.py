"""OpenFOAM's face-based mesh: its VTK cells, and the geometry that boundary conditions need."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix
from vtkmodules.vtkCommonDataModel import (
    VTK_HEXAHEDRON,
    VTK_POLYHEDRON,
    VTK_PYRAMID,
    VTK_TETRA,
    VTK_WEDGE,
)

from supermesh_core.grids.cells import build_face_streams
from supermesh_core.io.formats.assembly import WEDGE_ORDER
from supermesh_core.io.formats.openfoam.dictionary import Entries
from supermesh_core.mesh.cells import Array, Cells

# Cell type: its triangle count, quadrilateral count, the size of its base face, its point count.
_SHAPES = {
    VTK_TETRA: (4, 0, 3, 4),
    VTK_PYRAMID: (4, 1, 4, 5),
    VTK_WEDGE: (2, 3, 3, 6),
    VTK_HEXAHEDRON: (0, 6, 4, 8),
}
_CHUNK_CELL_COUNT = 20_000  # keeps temporary arrays in the cache


@dataclass(frozen=True)
class PolyMesh:
    """One region on one processor. Internal faces come first; normals point out of `owner`."""

    points: Array
    faces: Cells
    owner: Array
    neighbour: Array
    patches: dict[str, Entries]
    zones: dict[str, Entries] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.faces) < len(self.owner) or len(self.owner) < len(self.neighbour):
            raise ValueError(f"it has {len(self.faces)} faces and {len(self.owner)} owners")
        if self.faces.connectivity.max(initial=-1) >= len(self.points):
            raise ValueError(f"its faces refer to more than its {len(self.points)} points")

    @cached_property
    def cell_count(self) -> int:
        return int(max(self.owner.max(initial=-1), self.neighbour.max(initial=-1))) + 1

    def get_face_indices(self, patch_name: str) -> Array:
        """Return the indices of a patch's faces."""
        patch = self.patches[patch_name]
        return int(patch["startFace"][0]) + np.arange(int(patch["nFaces"][0]))

    def get_zone_cells(self, zone_name: str) -> Array:
        """Return the indices of a cell zone's cells."""
        labels = self.zones[zone_name]["cellLabels"][-1]
        return np.array([] if isinstance(labels, str) else labels, int)  # an empty list may be "0"

    def build_cells(self, point_offset: int = 0) -> tuple[Cells, Array]:
        """Return the cells and their VTK types; a polyhedron's entries are its face stream.

        `point_offset` is added to every point index.
        """
        sizes, incidence = self.faces.sizes, self._incidence
        face_counts = np.diff(incidence.indptr)
        triangle_counts, quad_counts = (abs(incidence) @ (sizes == n).astype(int) for n in (3, 4))
        cell_types = np.full(self.cell_count, VTK_POLYHEDRON, np.uint8)
        groups, group_indices = [], []
        for cell_type, (triangle_count, quad_count, base_size, point_count) in _SHAPES.items():
            candidates = np.flatnonzero(
                (triangle_counts == triangle_count)
                & (quad_counts == quad_count)
                & (face_counts == triangle_count + quad_count)
            )
            for start in range(0, len(candidates), _CHUNK_CELL_COUNT):
                indices = candidates[start : start + _CHUNK_CELL_COUNT]
                table = self._order_corners(indices, base_size)[:, :point_count]
                is_valid = np.diff(np.sort(table), axis=1).all(1)
                table = table[:, WEDGE_ORDER] if cell_type == VTK_WEDGE else table
                cell_types[indices[is_valid]] = cell_type
                groups.append(Cells.from_table(table[is_valid] + point_offset))
                group_indices.append(indices[is_valid])
        polyhedra = np.flatnonzero(cell_types == VTK_POLYHEDRON)
        groups.append(build_face_streams(*self._get_outward_faces(polyhedra), point_offset))
        cells = Cells.concatenate(groups)
        return cells.select(np.concatenate([*group_indices, polyhedra]).argsort()), cell_types

    def compute_face_geometry(self, face_indices: Array) -> tuple[Array, Array]:
        """Return the centroids and area vectors of faces, each of shape (faces, 3).

        Each face is a fan of triangles about the mean of its points.
        """
        faces = self.faces.select(face_indices)
        means = faces.compute_centres(self.points).T
        spokes = self.points[faces.connectivity] - means.repeat(faces.sizes, 0)
        next_spokes = faces.shift_forward(spokes)
        area_vectors = np.cross(spokes, next_spokes) / 2
        areas = np.linalg.norm(area_vectors, axis=1) + np.finfo(float).tiny
        moments = faces.sum_entries(areas * (spokes + next_spokes).T / 3)
        return means + (moments / faces.sum_entries(areas)).T, faces.sum_entries(area_vectors.T).T

    def compute_owner_distances(self, face_indices: Array) -> Array:
        """Return the normal distance from each face to its owner's centroid, shape (faces, 1).

        Each cell is a set of pyramids on its faces, about the mean of their centroids.
        """
        incidence = self._incidence[self.owner[face_indices]]
        cells = Cells(incidence.indptr, incidence.indices)
        centroids, area_vectors = self.compute_face_geometry(incidence.indices)
        apexes = (cells.sum_entries(centroids.T) / cells.sizes).T
        heights = centroids - apexes.repeat(cells.sizes, 0)
        volumes = incidence.data * (heights * area_vectors).sum(1)
        shifts = 0.75 * cells.sum_entries(volumes * heights.T) / cells.sum_entries(volumes)
        centroids, area_vectors = self.compute_face_geometry(face_indices)
        products = ((centroids - apexes - shifts.T) * area_vectors).sum(1)
        return (products / np.linalg.norm(area_vectors, axis=1))[:, None]

    @cached_property
    def _incidence(self) -> csr_matrix:
        """Cells by faces: 1 where the face's normal points out of the cell, -1 where into it."""
        counts = len(self.owner), len(self.neighbour)
        indices = np.r_[self.owner, self.neighbour], np.concatenate([*map(np.arange, counts)])
        signs = np.repeat(np.array([1, -1], np.int8), counts)
        return csr_matrix((signs, indices), shape=(self.cell_count, len(self.faces)))

    def _get_outward_faces(self, cell_indices: Array) -> tuple[Cells, Array]:
        """Return the faces of these cells in turn, and the offset of each cell's first face."""
        incidence = self._incidence[cell_indices]
        faces = self.faces.select(incidence.indices)
        positions = np.arange(len(faces.connectivity))
        mirrored = (faces.offsets[:-1] + faces.offsets[1:] - 1).repeat(faces.sizes) - positions
        positions = np.where((incidence.data < 0).repeat(faces.sizes), mirrored, positions)
        return Cells(faces.offsets, faces.connectivity[positions]), incidence.indptr

    def _order_corners(self, cell_indices: Array, base_size: int) -> Array:
        """Return a row for each cell: its base face, normal inward, then each corner's opposite.

        The outward side face that contains the base edge a -> b continues to the opposite of b.
        """
        faces, _ = self._get_outward_faces(cell_indices)
        count, rows = len(cell_indices), np.arange(len(cell_indices))
        starts = faces.connectivity.reshape(count, -1)
        ends = faces.shift_forward(faces.connectivity)
        following = faces.shift_forward(ends).reshape(count, -1)
        ends = ends.reshape(count, -1)
        base_faces = (faces.sizes.reshape(count, -1) == base_size).argmax(1)
        base_offsets = faces.offsets[:-1].reshape(count, -1)[rows, base_faces]
        base = faces.connectivity[base_offsets[:, None] + np.arange(base_size)[::-1]]
        opposites = [
            following[rows, ((starts == base[:, [i - 1]]) & (ends == base[:, [i]])).argmax(1)]
            for i in range(base_size)
        ]
        return np.column_stack([base, *opposites])
