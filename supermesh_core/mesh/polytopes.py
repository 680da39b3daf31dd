"""Polygons and polyhedra, split at the centres of their edges and faces into standard cells."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from supermesh_core.mesh import concave
from supermesh_core.mesh.agglomeration import compute_volumes, mask_inverted_cells
from supermesh_core.mesh.cells import Array, Cells, compute_edge_keys, generate_point_hashes
from supermesh_core.mesh.curving import EdgeOffsets
from supermesh_core.mesh.mesh import Mesh

# A polygon with a more reflex corner is triangulated first. A snapped mesh has many faces that are
# slightly concave, and whose cells split better as they are.
_MAX_REFLEX_SINE, _MAX_FACE_REFLEX_SINE = 0.01, 0.3


class CellTable(NamedTuple):
    """Cells of one type: a row of points for each, in VTK's order, and its parent cell."""

    connectivity: Array
    parent_indices: Array


class PolytopeSplitter:
    """Splits 2D cells into quadrilaterals, and 3D cells into hexahedra and pyramids.

    Parameters
    ----------
    mesh
        The mesh to split.
    faces, face_owners
        The cells of a 2D mesh or all faces of each 3D cell, and the cell of each.
    slab_axis
        The axis across which the mesh is one cell thick and stays so, or None.

    Attributes
    ----------
    is_solid
        Whether the cells are split in three dimensions. Some children may then be inverted.
    """

    def __init__(self, mesh: Mesh, faces: Cells, face_owners: Array, slab_axis: int | None) -> None:
        self._mesh, self._slab_axis = mesh, slab_axis
        if mesh.dimension == 3:
            face_centres = faces.compute_centres(mesh.points)
            area_vectors = faces.compute_area_vectors(mesh.points)
            # Unlike the mean of a cell's points, this is not biased towards its split faces.
            areas = np.linalg.norm(area_vectors, axis=0)
            sums = [np.bincount(face_owners, axis * areas) for axis in face_centres]
            self._centres = (sums / np.bincount(face_owners, areas)).T
            outward = face_centres - self._centres[face_owners].T
            cone_volumes = (area_vectors * outward).sum(0)
            faces = faces.flip_cells(concave.mask_inward_faces(faces, face_owners, cone_volumes))
        if slab_axis is not None:
            heights = face_centres[slab_axis] - mesh.bounds[0, slab_axis]
            lower_faces = np.flatnonzero(heights < 0.01 * mesh.extents[slab_axis])
            faces, face_owners = faces.select(lower_faces), face_owners[lower_faces]
        self.is_solid = mesh.dimension == 3 and slab_axis is None
        self._faces, sources = concave.triangulate_concave_polygons(
            mesh.points, faces, _MAX_FACE_REFLEX_SINE if self.is_solid else _MAX_REFLEX_SINE
        )
        self._face_owners = face_owners[sources]
        self._needs_pyramids = np.zeros(len(mesh.cells), bool)
        if self.is_solid:
            self._move_centres_into_kernels()

    def list_edges(self, cell_mask: Array) -> tuple[Cells, Array]:
        """Return the faces of the cells in `cell_mask`, and the cell of each edge around them."""
        rows = np.flatnonzero(cell_mask[self._face_owners])
        return self._faces.select(rows), self._face_owners[rows].repeat(self._faces.sizes[rows])

    def split_cells(
        self, cell_mask: Array, edge_offsets: EdgeOffsets
    ) -> tuple[Array, list[CellTable]]:
        """Return the points, the mesh's first, and the children of the cells in `cell_mask`."""
        mesh, (faces, parents) = self._mesh, self.list_edges(cell_mask)
        points, quads = _split_polygons(mesh.points, faces, edge_offsets)
        if self._slab_axis is not None:
            upper_points, bases = points.copy(), quads[:, ::-1]
            upper_points[:, self._slab_axis] = mesh.bounds[1, self._slab_axis]
            hexahedra = np.hstack([bases, bases + len(points)])
            return np.vstack([points, upper_points]), [CellTable(hexahedra, parents)]
        if mesh.dimension == 2:
            return points, [CellTable(quads, parents)]
        tables = _split_polyhedra(quads, parents, len(points), self._needs_pyramids)
        return np.vstack([points, self._centres]), tables

    def _move_centres_into_kernels(self) -> None:
        """Give each cell with an inverted child a centre that sees all its faces, if it has one.

        A thin, warped hexahedron has none, and pyramids would invert more of it.
        """
        no_offsets, cell_mask = EdgeOffsets.create_empty(), np.ones(len(self._centres), bool)
        points, tables = self.split_cells(cell_mask, no_offsets)
        parents = np.concatenate([table.parent_indices for table in tables])
        volumes = np.concatenate([compute_volumes(points, table.connectivity) for table in tables])
        indices = np.unique(parents[mask_inverted_cells(volumes, parents)])
        if not len(indices):
            return
        faces, parents = self.list_edges(np.isin(np.arange(len(cell_mask)), indices))
        points, quads = _split_polygons(self._mesh.points, faces, no_offsets)
        order = np.argsort(parents, kind="stable")
        tables_by_cell = np.split(quads[order], np.searchsorted(parents[order], indices[1:]))
        for index, bases in zip(indices, map(Cells.from_table, tables_by_cell), strict=True):
            origins, normals = points[bases.table].mean(1), bases.compute_area_vectors(points).T
            if (centre := concave.find_kernel_point(origins, normals)) is not None:
                self._centres[index], self._needs_pyramids[index] = centre, True


def _split_polygons(
    points: Array, polygons: Cells, edge_offsets: EdgeOffsets
) -> tuple[Array, Array]:
    """Return points, which equal polygons share, and a quadrilateral starting at each corner."""
    tails, heads = polygons.connectivity, polygons.get_successors()
    _, edges, midpoints = np.unique(
        compute_edge_keys(tails, heads), return_index=True, return_inverse=True
    )
    offsets = edge_offsets.get_offsets(edge_offsets.find_rows(tails, heads))
    keys = polygons.sum_entries(generate_point_hashes(len(points))[tails])
    _, distinct, centres = np.unique(keys, return_index=True, return_inverse=True)
    face_points = (
        polygons.compute_centres(points) + polygons.sum_entries(offsets.T) * 2 / polygons.sizes
    )
    edge_points = (points[tails[edges]] + points[heads[edges]]) / 2 + offsets[edges]
    midpoints, centres = midpoints + len(points), centres + len(points) + len(edges)
    quads = [heads, polygons.shift_forward(midpoints), centres.repeat(polygons.sizes), midpoints]
    return np.vstack([points, edge_points, face_points.T[distinct]]), np.column_stack(quads)


def _split_polyhedra(
    quads: Array, parents: Array, first_centre: int, needs_pyramids: Array
) -> list[CellTable]:
    """Join the quadrilaterals of each cell's outward faces to its centre, `first_centre + parent`.

    A cell with three faces at each corner gives a hexahedron there, unless it `needs_pyramids`. Any
    other cell gives a pyramid on each quadrilateral.
    """
    centres = parents + first_centre
    keys = parents.astype(np.int64) * first_centre + quads[:, 0]
    order = np.argsort(keys, kind="stable")
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    is_pyramid = np.isin(parents, parents[order[starts[counts != 3]]]) | needs_pyramids[parents]
    pyramids = np.column_stack([quads[is_pyramid, ::-1], centres[is_pyramid]])

    order = order[~is_pyramid[order]]
    base, first, second = quads[order].reshape(-1, 3, 4).transpose(1, 0, 2)
    is_next = (first[:, 1] == base[:, 3])[:, None]
    following, preceding = np.where(is_next, first, second), np.where(is_next, second, first)
    top = [following[:, 3], following[:, 2], centres[order[::3]], preceding[:, 2]]
    hexahedra = np.column_stack([base[:, [0, 3, 2, 1]], *top])
    return [CellTable(hexahedra, parents[order[::3]]), CellTable(pyramids, parents[is_pyramid])]
