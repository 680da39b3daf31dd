"""A VTK grid's points and cells as array meshes, with coincident points merged or not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from vtkmodules.vtkCommonDataModel import VTK_POLYGON, VTK_QUAD, VTK_TRIANGLE, vtkUnstructuredGrid

from supermesh_core.errors import MeshError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import (
    build_grid,
    copy_structure,
    get_cell_types,
    get_cells,
    get_dimension,
    get_distinct_types,
    get_points,
)
from supermesh_core.grids.conversion import get_part_indices
from supermesh_core.grids.elements import POLYTOPE_TYPES, get_element, is_linear
from supermesh_core.grids.outer_faces import find_outer_faces
from supermesh_core.grids.surface import extract_surface_cells
from supermesh_core.mesh import merging
from supermesh_core.mesh.cells import Array, Cells, find_boundary_edges
from supermesh_core.mesh.interfaces import Interfaces
from supermesh_core.mesh.mesh import Mesh, Patch
from supermesh_core.mesh.patches import compute_face_normals, match_faces

# With fewer distinct positions than this fraction of its points, every cell has its own points.
_MIN_DISTINCT_FRACTION = 0.6


class Topology(IntEnum):
    """Which coincident points are merged. A higher value merges fewer."""

    MERGED = 0
    SEPARATE_PARTS = 1
    UNMERGED = 2


class GridMesh:
    """A copy of the geometry of `ConvertedGrid.volume` and of its `patches`.

    Attributes
    ----------
    grid
        The VTK grid without its arrays. It shares the input's memory.
    unmerged_mesh, mesh
        The mesh as the grid has it, and with all coincident points merged. Neither has patches.
    patches
        The patches' own meshes, by name.
    """

    def __init__(
        self, grid: vtkUnstructuredGrid, patches: Mapping[str, vtkUnstructuredGrid] | None = None
    ) -> None:
        cells = get_cells(grid.GetCells())
        index_type = np.int32 if len(cells.connectivity) < 2**31 else np.int64
        cells = Cells(cells.offsets.astype(index_type), cells.connectivity.astype(index_type))
        self.grid, self._cell_types = copy_structure(grid), get_cell_types(grid).copy()
        self.unmerged_mesh = replace(
            build_mesh(grid, get_points(grid).astype(np.float64), cells),
            part_indices=get_part_indices(grid),
            part_names=tuple(arrays.read_field_strings(grid, arrays.PART_NAMES)),
            corner_counts=_count_corners(grid, cells),
        )
        if np.count_nonzero(self.unmerged_mesh.extents) < self.unmerged_mesh.dimension:
            raise MeshError("A mesh is collapsed: its cells have no length, area or volume.")
        self.mesh = self._merge_points(None)
        self.patches = {name: GridMesh(patch) for name, patch in (patches or {}).items()}
        self._meshes: dict[Topology, Mesh] = {}

    def get_mesh(self, topology: Topology) -> Mesh:
        """Return the mesh in that topology, with its patches."""
        if topology not in self._meshes:
            mesh = self.unmerged_mesh if topology == Topology.UNMERGED else self.mesh
            if topology == Topology.SEPARATE_PARTS and self.has_several_parts:
                mesh = self._merge_points(mesh.part_indices)
            patches = {name: patch.match_to(mesh) for name, patch in self.patches.items()}
            self._meshes[topology] = replace(mesh, patches=patches) if patches else mesh
        return self._meshes[topology]

    @property
    def has_several_parts(self) -> bool:
        return self.mesh.part_indices is not None and len(self.mesh.part_names) > 1

    @property
    def has_per_cell_points(self) -> bool:
        """Whether the cells share no points, as in the output of discontinuous elements."""
        point_count = self.unmerged_mesh.is_used.sum()
        return bool(self.mesh.is_used.sum() <= _MIN_DISTINCT_FRACTION * point_count)

    @cached_property
    def interfaces(self) -> Interfaces | None:
        """Between the parts or, without parts, between touching bodies. None if nothing touches."""
        mesh, merged_into = self.unmerged_mesh, self.mesh.merged_into
        if merged_into is None:
            return None
        if self.has_several_parts and mesh.part_indices is not None:
            return Interfaces(mesh, merged_into, mesh.part_indices) or None
        if self.has_per_cell_points:
            return None
        first_points = mesh.cells.connectivity[mesh.cells.offsets[:-1]]
        return Interfaces(mesh, merged_into, mesh.body_indices[first_points]) or None

    def match_to(self, volume: Mesh) -> Patch:
        """Treat this grid as a patch, and find the facets of `volume` that its cells cover."""
        mesh = self.unmerged_mesh
        pieces, cell_indices = extract_surface_cells(self.grid)
        vectors = compute_face_normals(mesh.points, pieces)
        normals = np.array([np.bincount(cell_indices, row, len(mesh.cells)) for row in vectors])
        return match_faces(volume, mesh.points, mesh.cells, normals)

    def has_same_geometry(self, grid: vtkUnstructuredGrid) -> bool:
        """Compare by content: VTK's modification times miss changes made through numpy."""
        mesh, cells = self.unmerged_mesh, get_cells(grid.GetCells())
        return (
            np.array_equal(mesh.points, get_points(grid))
            and np.array_equal(self._cell_types, get_cell_types(grid))
            and np.array_equal(mesh.cells.offsets, cells.offsets)
            and np.array_equal(mesh.cells.connectivity, cells.connectivity)
        )

    def matches_grid(
        self, grid: vtkUnstructuredGrid, patches: Mapping[str, vtkUnstructuredGrid] | None = None
    ) -> bool:
        """Whether the geometry, the parts and the patches are the same."""
        mesh, patches = self.unmerged_mesh, patches or {}
        return (
            self.has_same_geometry(grid)
            and list(mesh.part_names) == arrays.read_field_strings(grid, arrays.PART_NAMES)
            and np.array_equal(np.asarray(mesh.part_indices), np.asarray(get_part_indices(grid)))
            and list(self.patches) == list(patches)
            and all(self.patches[name].matches_grid(patch) for name, patch in patches.items())
        )

    def _merge_points(self, cell_groups: Array | None) -> Mesh:
        mesh = merging.merge_coincident_points(self.unmerged_mesh, cell_groups)
        if mesh is not self.unmerged_mesh and not all(
            map(is_linear, get_distinct_types(self.grid))
        ):
            # VTK may have cut the two sides of a higher-order face into different triangles.
            merged_grid = build_grid(mesh.points, mesh.cells, self._cell_types)
            rebuilt = build_mesh(merged_grid, mesh.points, mesh.cells)
            mesh = replace(mesh, facets=rebuilt.facets, facet_owners=rebuilt.facet_owners)
        return merging.remove_interior_facets(mesh, cell_groups)


def _count_corners(grid: vtkUnstructuredGrid, cells: Cells) -> Array | None:
    distinct_types = get_distinct_types(grid)
    if all(map(is_linear, distinct_types)) or POLYTOPE_TYPES.intersection(distinct_types):
        return None
    counts, cell_types = np.empty(len(cells), np.int32), get_cell_types(grid)
    for cell_type in distinct_types:
        has_type = cell_types == cell_type
        node_count = int(cells.sizes[has_type.argmax()])
        counts[has_type] = get_element(cell_type, node_count).corner_count
    return counts


def build_mesh(grid: vtkUnstructuredGrid, points: Array, cells: Cells) -> Mesh:
    """Return the mesh of `grid`, which has these `points` and `cells`, with its outer facets."""
    if set(get_distinct_types(grid)) <= {VTK_TRIANGLE, VTK_QUAD, VTK_POLYGON}:
        return Mesh.from_polygons(points, cells)
    dimension, (facets, owners) = get_dimension(grid), find_outer_faces(grid, cells)
    if dimension == 2:
        facets, face_indices = find_boundary_edges(facets)
        owners = owners[face_indices]
    elif dimension == 1:
        end_points = Cells.from_table(facets.connectivity[:, None])
        free_ends = end_points.find_unpaired()
        owners = owners[facets.get_entry_cell_indices()[free_ends]]
        facets = end_points.select(free_ends)
    return Mesh(points, cells, dimension, facets, owners)
