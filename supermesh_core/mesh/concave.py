"""What a concave polygon or polyhedron needs before it can be split about a centre."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from supermesh_core.mesh.cells import (
    Array,
    Cells,
    compute_cross_products,
    compute_edge_keys,
    normalize_vectors,
)
from supermesh_core.mesh.upsampler import IRRATIONAL_DIRECTION

_EDGE_TOLERANCE = 1e-5  # barycentric; a hanging node stays on its edge despite float32 round-off
_TIE_BREAK = 1e-4  # so that equal triangles are chosen by position, not index


def triangulate_concave_polygons(
    points: Array, polygons: Cells, max_reflex_sine: float
) -> tuple[Cells, Array]:
    """Replace each polygon with a reflex corner by triangles. Also return each one's source index.

    Polygons with the same points get the same triangles. One that crosses itself stays whole.
    """
    normals = normalize_vectors(polygons.compute_area_vectors(points))
    edges = normalize_vectors(points[polygons.get_successors()] - points[polygons.connectivity], 1)
    following, owners = polygons.shift_forward(edges), polygons.get_entry_cell_indices()
    sines = (compute_cross_products(edges.T, following.T) * normals.take(owners, 1)).sum(0)
    is_reflex = sines < np.where((edges * following).sum(1) < 0, 0, -max_reflex_sine)
    is_whole, triangles, sources = np.ones(len(polygons), bool), [], []
    solutions: dict[frozenset[int], list[list[int]]] = {}
    for index in np.unique(owners[is_reflex]).tolist():
        corners = polygons.connectivity[slice(*polygons.offsets[index : index + 2])].tolist()
        if (key := frozenset(corners)) not in solutions:
            solutions[key] = _clip_ears(points, corners, normals[:, index])
        triangles += [sorted(triangle, key=corners.index) for triangle in solutions[key]]
        sources += [index] * len(solutions[key])
        is_whole[index] = not solutions[key]
    indices = np.flatnonzero(is_whole)
    if not triangles:
        return polygons, indices
    parts = [polygons.select(indices), Cells.from_table(np.array(triangles))]
    return Cells.concatenate(parts), np.concatenate([indices, sources])


def _clip_ears(points: Array, corners: list[int], normal: Array) -> list[list[int]]:
    """Cut off the best-shaped triangle that holds no other corner, until none is left."""
    remaining, triangles = np.array(corners), []
    while (count := len(remaining)) > 2:
        positions = points[remaining] - points[corners].mean(0)
        ears = (np.arange(count)[:, None] + [-1, 0, 1]) % count
        edges = positions[np.roll(ears, -1, 1)] - positions[ears]
        # Twice the area between each edge of each ear and each corner: shape (ears, 3, corners).
        inward = np.cross(normal, edges)
        areas = inward @ positions.T - (inward * positions[ears]).sum(2, keepdims=True)
        ear_areas, squares = areas[:, :, 0].sum(1), (edges**2).sum((1, 2))
        is_inside = (areas > -_EDGE_TOLERANCE * ear_areas[:, None, None]).all(1)
        is_ear = (is_inside.sum(1) == 3) & (ear_areas > _EDGE_TOLERANCE * squares)
        if not is_ear.any():
            return []
        tie_breaks = _TIE_BREAK * normalize_vectors(positions, 1) @ IRRATIONAL_DIRECTION
        best = np.flatnonzero(is_ear)[np.argmax((ear_areas / squares + tie_breaks)[is_ear])]
        triangles.append(remaining[ears[best]].tolist())
        remaining = np.delete(remaining, best)
    return triangles


def mask_inward_faces(faces: Cells, face_owners: Array, cone_volumes: Array) -> Array:
    """Return which `faces` point into their cells.

    `cone_volumes` has the signed volume between each face and its cell's centre. Its sign alone is
    wrong for a face that the centre sees from behind, so adjacent faces are oriented together.
    """
    tails, heads, count = faces.connectivity, faces.get_successors(), len(faces)
    entry_faces, keys = faces.get_entry_cell_indices(), compute_edge_keys(tails, heads)
    owners = face_owners[entry_faces]
    order = np.lexsort((keys, owners))
    is_new = (np.diff(keys[order], prepend=-1) != 0) | (np.diff(owners[order], prepend=-1) != 0)
    starts = np.flatnonzero(is_new)
    starts = starts[(np.diff(starts, append=len(order)) == 2) & (tails != heads)[order[starts]]]
    first, second = order[starts], order[starts + 1]
    # Node i is face i, and node i + count its reverse. Outward faces traverse an edge both ways.
    rows, columns = (
        entry_faces[first],
        entry_faces[second] + count * (tails[first] == tails[second]),
    )
    links = np.append(rows, rows + count), np.append(columns, (columns + count) % (2 * count))
    graph = csr_matrix((np.ones(2 * len(rows), bool), links), (2 * count, 2 * count))
    labels = connected_components(graph, directed=False)[1]
    volumes = np.bincount(labels, np.append(cone_volumes, -cone_volumes))
    return volumes[labels[:count]] < 0


def find_kernel_point(origins: Array, normals: Array) -> Array | None:
    """Return the point farthest behind all planes, whose arrays have shape (planes, 3); or None."""
    from scipy.optimize import linprog  # slow to import, and seldom needed

    centre, scale, is_plane = origins.mean(0), np.ptp(origins, axis=0).max(), normals.any(1)
    normals = normalize_vectors(normals[is_plane], 1)
    distances = (normals * (origins[is_plane] - centre)).sum(1) / scale
    constraints = np.column_stack([normals, np.ones(len(normals))])
    solution = linprog([0, 0, 0, -1], constraints, distances, bounds=(-1, 1))
    return centre + scale * solution.x[:3] if solution.success and solution.x[3] > 0 else None
