"""One MPI rank's partition of a mesh, extended so that it has the whole mesh's boundary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.mesh import merging
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.mesh import Mesh

_RELATIVE_TOLERANCE = 1e-12  # ranks that compute one point from different cells differ by less


def select_partition(positions: Array, rank: int, rank_count: int) -> Array:
    """Return the indices of the `positions` (axes, n) in one slab along their longest side."""
    order = np.argsort(positions[np.ptp(positions, axis=1).argmax()], kind="stable")
    return np.sort(np.array_split(order, rank_count)[rank])


def add_halo_cells(
    local_mesh: Mesh | None, all_gather: Callable[[Mesh | None], list[Mesh | None]], rank: int
) -> Mesh:
    """Append the other ranks' cells at this rank's interfaces and at the physical boundary.

    The points and cells of `local_mesh` keep their indices. It is None on a rank with no cells.
    """
    outer_layers = all_gather(local_mesh and _extract_outer_layer(local_mesh))
    meshes = [local_mesh, *outer_layers[:rank], *outer_layers[rank + 1 :]]
    mesh = _concatenate_meshes(list(filter(None, meshes)))
    boundary = np.flatnonzero(mesh.is_on_boundary)
    tolerance = _RELATIVE_TOLERANCE * np.abs(mesh.points).max()
    duplicates = cKDTree(mesh.points[boundary]).query_pairs(tolerance, output_type="ndarray")
    first_copies = np.arange(len(boundary))
    np.minimum.at(first_copies, duplicates[:, 1], duplicates[:, 0])
    mesh.points[boundary] = mesh.points[boundary[first_copies]]
    mesh = merging.remove_interior_facets(merging.merge_coincident_points(mesh))
    is_local = np.arange(len(mesh.points)) < (len(local_mesh.points) if local_mesh else 0)
    cell_mask = mesh.incidence @ is_local > 0
    cell_mask[mesh.facet_owners] = True
    cell_mask[0] = True  # a closed surface has no boundary, and an empty rank no cells
    cell_count = sum(layer.cell_count for layer in outer_layers if layer)
    return replace(_select_cells(mesh, cell_mask), global_cell_count=cell_count)


def _concatenate_meshes(meshes: list[Mesh]) -> Mesh:
    cells, facets, owners, point_count, cell_count = [], [], [], 0, 0
    for mesh in meshes:
        cells.append(Cells(mesh.cells.offsets, mesh.cells.connectivity + point_count))
        facets.append(Cells(mesh.facets.offsets, mesh.facets.connectivity + point_count))
        owners.append(mesh.facet_owners + cell_count)
        point_count, cell_count = point_count + len(mesh.points), cell_count + len(mesh.cells)
    counts = [m.cells.sizes if m.corner_counts is None else m.corner_counts for m in meshes]
    has_corner_counts = any(mesh.corner_counts is not None for mesh in meshes)
    return Mesh(
        np.concatenate([mesh.points for mesh in meshes]),
        Cells.concatenate(cells),
        meshes[0].dimension,
        Cells.concatenate(facets),
        np.concatenate(owners),
        corner_counts=np.concatenate(counts) if has_corner_counts else None,
    )


def _extract_outer_layer(mesh: Mesh) -> Mesh:
    """Return the cells that touch a partition's boundary, with only their points."""
    cell_mask = mesh.incidence @ mesh.is_on_boundary > 0
    cell_mask[0] = True
    layer = _select_cells(mesh, cell_mask)
    point_indices = layer.is_used.cumsum() - 1
    return Mesh(
        mesh.points[layer.is_used],
        layer.cells.renumber_points(point_indices),
        mesh.dimension,
        layer.facets.renumber_points(point_indices),
        layer.facet_owners,
        global_cell_count=len(mesh.cells),
        corner_counts=layer.corner_counts,
    )


def _select_cells(mesh: Mesh, cell_mask: Array) -> Mesh:
    """`cell_mask` must include the owner of every facet."""
    owners = (cell_mask.cumsum() - 1)[mesh.facet_owners]
    cells, counts = mesh.cells.select(np.flatnonzero(cell_mask)), mesh.corner_counts
    counts = None if counts is None else counts[cell_mask]
    return replace(mesh, cells=cells, facet_owners=owners, corner_counts=counts)
