"""A mesh of higher order, reduced to the linear cells that its corners span.

The centre of a thin, curved cell, taken as the mean of its nodes, lies many layers outside it. That
of its corners lies inside the linear cell, so cell data in a boundary layer is mapped on those.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.cells import build_grid, get_type_dimension
from supermesh_core.grids.elements import QUADRATIC_TYPES, get_point_count
from supermesh_core.grids.grid_mesh import build_mesh
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.simplices import append_group_axis


def build_corner_grid(mesh: Mesh) -> vtkUnstructuredGrid:
    """Return the linear cells of `mesh`, which has `corner_counts`, with the same numbering."""
    types = np.zeros(9, np.uint8)  # by corner count
    for cell_type in QUADRATIC_TYPES:
        if get_type_dimension(cell_type) == mesh.dimension:
            types[get_point_count(cell_type)] = cell_type
    cells = mesh.cells.select(np.arange(len(mesh.cells)), mesh.corner_counts)
    return build_grid(mesh.points, cells, types[mesh.corner_counts])


def build_corner_mesh(mesh: Mesh) -> Mesh:
    """Return the mesh of `build_corner_grid`, without patches; or `mesh`, if that is linear."""
    if mesh.corner_counts is None:
        return mesh
    cells = mesh.cells.select(np.arange(len(mesh.cells)), mesh.corner_counts)
    corners = build_mesh(build_corner_grid(mesh), mesh.points, cells)
    # Faces at hanging nodes, and those of an MPI halo, are no boundary.
    is_interior = corners.facets.sum_entries(~mesh.is_on_boundary[corners.facets.connectivity]) > 0
    corners = corners.select_facets(np.flatnonzero(~is_interior))
    return replace(corners, global_cell_count=mesh.global_cell_count)


def match_facets(corner_mesh: Mesh, mesh: Mesh) -> Array:
    """Return for each facet of `corner_mesh` a facet of `mesh` on the same face of its cell."""
    keys = []
    for each in (mesh, corner_mesh):
        centres = each.facets.compute_centres(each.points).T / mesh.extents.max()
        directions = np.einsum("an,bn->nab", *[each.facet_normals] * 2).reshape(-1, 9)  # no sign
        keys.append(append_group_axis(np.hstack([centres, directions]), each.facet_owners))
    return cKDTree(keys[0]).query(keys[1])[1]
