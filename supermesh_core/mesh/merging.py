"""Removal of false boundary: duplicate points between pieces, and facets at hanging nodes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.simplices import Simplices
from supermesh_core.mesh.upsampler import IRRATIONAL_DIRECTION

# Relative to the largest coordinate: a few units in the last place of each precision.
_FLOAT32_TOLERANCE, _FLOAT64_TOLERANCE = 5e-7, 1e-15
_COMPUTED_TOLERANCE = 1e-10  # relative to the mesh extent: error accumulated by a mesher
_MAX_EDGE_FRACTION = 0.05
_MIN_MEAN_NORMAL_LENGTH = 0.55  # at the corner of a cube it is 0.58
_CONTACT_TOLERANCE = 1e-3  # relative to the facet size


def find_coincident_points(mesh: Mesh, cell_groups: Array | None = None) -> Array | None:
    """Find the boundary points that are equal to round-off.

    The tolerance follows the precision of the coordinates. It is at most 5% of the distance from
    either point to the other points of its cells, so that a thin cell never collapses.

    Parameters
    ----------
    mesh
        The mesh to search.
    cell_groups
        An integer for each cell. Points of different groups never coincide.

    Returns
    -------
    For each point, the lowest index of a point at its position. None if there are no duplicates.
    """
    indices = np.flatnonzero(mesh.is_on_boundary)
    points = mesh.points[indices]
    magnitude = np.abs(points).max(initial=0)
    min_tolerance = _FLOAT64_TOLERANCE * magnitude
    tolerance = max(8 * min_tolerance, _COMPUTED_TOLERANCE * mesh.extents.max())
    if np.array_equal(points, points.astype(np.float32)):
        tolerance = _FLOAT32_TOLERANCE * magnitude

    # Sorting along one direction excludes most points faster than a tree does.
    projections = points @ IRRATIONAL_DIRECTION
    order = np.argsort(projections)
    is_close = np.diff(projections[order]) <= 2 * tolerance
    if not is_close.any():
        return None
    indices = indices[np.union1d(order[:-1][is_close], order[1:][is_close])]
    tree = cKDTree(mesh.points[indices], balanced_tree=False)
    pairs = indices[tree.query_pairs(tolerance, output_type="ndarray")]
    if cell_groups is not None:
        point_groups = np.zeros(len(mesh.points), int)
        point_groups[mesh.cells.connectivity] = cell_groups.repeat(mesh.cells.sizes)
        pairs = pairs[point_groups[pairs[:, 0]] == point_groups[pairs[:, 1]]]
    distances = np.linalg.norm(mesh.points[pairs[:, 0]] - mesh.points[pairs[:, 1]], axis=1)
    if (distances > min_tolerance).any():
        lengths = _compute_min_edge_lengths(mesh, indices, min_tolerance)
        pairs = pairs[distances <= min_tolerance + _MAX_EDGE_FRACTION * lengths[pairs].min(1)]
    if not len(pairs):
        return None
    graph = csr_matrix((np.ones(len(pairs), bool), pairs.T), [len(mesh.points)] * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels].astype(mesh.cells.connectivity.dtype)


def _compute_min_edge_lengths(mesh: Mesh, point_indices: Array, min_length: float) -> Array:
    """For each listed point, the least distance above `min_length` to a point of its cells."""
    graph = mesh.incidence.T.tocsr()[point_indices] @ mesh.incidence
    origins = mesh.points[point_indices].repeat(np.diff(graph.indptr), axis=0)
    distances = np.linalg.norm(mesh.points[graph.indices] - origins, axis=1)
    distances[distances <= min_length] = np.inf
    lengths = np.zeros(len(mesh.points))
    lengths[point_indices] = np.minimum.reduceat(distances, graph.indptr[:-1])
    return lengths


def merge_coincident_points(mesh: Mesh, cell_groups: Array | None = None) -> Mesh:
    """Merge the points that `find_coincident_points` finds, and remove duplicate facets.

    Returns `mesh` itself if no points coincide.
    """
    merged_into = find_coincident_points(mesh, cell_groups)
    if merged_into is None:
        return mesh
    cells = mesh.cells.renumber_points(merged_into)
    facets = mesh.facets.renumber_points(merged_into)
    merged_mesh = replace(mesh, cells=cells, facets=facets, merged_into=merged_into)
    return merged_mesh.select_facets(facets.find_unpaired())


def remove_interior_facets(mesh: Mesh, cell_groups: Array | None = None) -> Mesh:
    """Remove the facets that touch an opposite facet, as on both sides of a hanging node.

    `cell_groups` has an integer for each cell. Facets between different groups remain boundary.
    """
    corners = mesh.facets.connectivity
    if mesh.dimension == 2 and np.bincount(corners).max(initial=0) <= 2:
        return mesh
    corner_normals = mesh.facet_normals.repeat(mesh.facets.sizes, axis=1)
    squared_sums = sum(np.bincount(corners, component) ** 2 for component in corner_normals)
    if not np.any(squared_sums < (_MIN_MEAN_NORMAL_LENGTH * np.bincount(corners)) ** 2):
        return mesh
    points = (mesh.points - mesh.bounds[0]) / mesh.extents.max()
    surface = Simplices.from_polygons(points, mesh.facets, mesh.facet_normals.T)
    cell_indices = mesh.facet_owners[surface.owners]
    if cell_groups is not None:
        surface = replace(surface, groups=cell_groups[cell_indices])
    opposite = surface.find_closest(
        surface.centres, surface.groups, facing=surface.normals, candidates=16
    )
    # The two faces of a thin plate are opposite and close too, but have a cell between them.
    cell_centres = mesh.cells.select(cell_indices).compute_centres(points).T
    depths = np.abs(((surface.centres - cell_centres) * surface.normals).sum(1))
    is_interior = opposite.distances < np.minimum(_CONTACT_TOLERANCE * surface.sizes, depths)
    return mesh.select_facets(
        np.setdiff1d(np.arange(len(mesh.facets)), surface.owners[is_interior])
    )


def measure_jump(mesh: Mesh, fields: Iterable[Array]) -> float:
    """Return the largest RMS jump of a field between merged points, over its standard deviation."""
    if mesh.merged_into is None:
        return 0.0
    duplicates = np.flatnonzero(mesh.merged_into != np.arange(len(mesh.points)))
    squared_jumps = [
        np.square(values[duplicates] - values[mesh.merged_into[duplicates]]).mean()
        / (values[mesh.has_value].var(0).mean() + 1e-300)
        for values in fields
    ]
    return float(np.sqrt(max(squared_jumps, default=0)))
