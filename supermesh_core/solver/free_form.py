"""A smooth surface through the boundary facets that lie on no recognised one.

A kink between facets is a re-entrant corner, at which refinement finds an unbounded stress. So each
facet becomes a cubic Bézier patch that has a fitted normal at each of its corners.
"""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array, Cells, normalize_vectors
from supermesh_core.mesh.curving import SHARP_COSINE
from supermesh_core.solver.indexing import apply_blocks, sum_by_index
from supermesh_core.solver.surfaces import FacetGraph

_SECOND_RING_WEIGHT, _RIDGE = 0.03, 1e-4
_SNAP_ANGLE = np.radians(20)  # up to which a fitted normal yields to an adjacent known surface
_MIN_CHORD_COSINE = 0.7  # of an edge's tangent; beyond this, the normals contradict each other


class FreeFormSurface:
    """The cubic patches on the facets of `graph`.

    Parameters
    ----------
    normals
        At each corner of each facet, shape (facets, corners, axes). Those of the facets in
        `is_estimated` are replaced.
    is_mirror
        The facets on symmetry planes, which a smooth surface meets at a right angle.
    """

    def __init__(
        self, graph: FacetGraph, normals: Array, is_estimated: Array, is_mirror: Array
    ) -> None:
        self._graph = graph
        is_smooth = is_estimated[graph.first] & is_estimated[graph.second]
        patches = graph.label_components(is_smooth & (graph.cosines > SHARP_COSINE))
        # A node is a point, once for each adjacent patch.
        keys = (graph.facets + len(graph.points) * patches[:, None])[is_estimated]
        keys, nodes = np.unique(keys, return_inverse=True)
        points, nodes = keys % len(graph.points), nodes.reshape(-1, graph.facets.shape[1])
        initial = sum_by_index(nodes, normals[is_estimated], len(keys))
        fitted = _fit_normals(graph.points[points], nodes, normalize_vectors(initial, 1))
        known = ~is_estimated
        incidence = Cells.from_table(graph.facets[known].reshape(-1, 1))
        rows, entries = incidence.build_incidence(len(graph.points))[:, points].T.nonzero()
        others = normals[known].reshape(-1, fitted.shape[1])[entries]
        cosines = (fitted[rows] * others).sum(1)
        is_normal = is_mirror[known].repeat(nodes.shape[1])[entries]
        is_normal &= np.abs(cosines) < np.sin(_SNAP_ANGLE)
        products = others[:, :, None] * others[:, None] * is_normal[:, None, None]
        sums = sum_by_index(rows, products, len(keys))
        fitted -= apply_blocks(np.linalg.pinv(sums, 1e-3, hermitian=True) @ sums, fitted)
        is_tangent = cosines > np.cos(_SNAP_ANGLE)
        fitted[rows[is_tangent]] = others[is_tangent]
        normals = normals.copy()
        normals[is_estimated] = normalize_vectors(fitted, 1)[nodes]
        self._controls = self._build_controls(normals)

    def compute_positions(self, facet_indices: Array, weights: Array) -> Array:
        """Return the points with the barycentric `weights`, shape (facets, points, corners)."""
        corners = self._graph.points[self._graph.facets[facet_indices]]
        controls = self._controls[facet_indices]
        offsets = 3 * np.einsum("fpi,fpj,fija->fpa", weights**2, weights, controls)
        if weights.shape[2] == 3:  # this central control point reproduces quadratic patches
            offsets += 1.5 * weights.prod(2, keepdims=True) * controls.sum((1, 2))[:, None]
        return weights @ corners + offsets

    def _build_controls(self, normals: Array) -> Array:
        """Return the offsets, (facets, i, j, axes), of the controls near i on the edges to j."""
        graph = self._graph
        corners = graph.points[graph.facets]
        chords = corners[:, None] - corners[:, :, None]
        own = np.broadcast_to(normals[:, :, None], chords.shape)
        opposite = own.copy()  # the normal at corner i of the facet beyond that edge
        if graph.facets.shape[1] == 3:
            sides = np.column_stack([graph.first, graph.second])
            ends = (graph.facets[sides][:, :, None] == graph.ridges[:, None, :, None]).argmax(3)
            others = normals[sides[:, ::-1, None], ends[:, ::-1]]
            opposite[sides[..., None], ends, ends[..., ::-1]] = others
        # The sum and the difference of two unit normals are orthogonal, and span both.
        is_crease = (own * opposite).sum(3, keepdims=True) < np.cos(_SNAP_ANGLE)
        tangents = directions = normalize_vectors(chords, 3)
        for vectors in (own + opposite, (own - opposite) * is_crease):
            units = normalize_vectors(vectors, 3)
            tangents = tangents - units * (tangents * units).sum(3, keepdims=True)
        cosines = np.linalg.norm(tangents, axis=3, keepdims=True)
        # This length of the tangent puts the middle of a circular arc on its circle.
        offsets = normalize_vectors(tangents, 3) * 2 / (1 + cosines) - directions
        lengths = np.linalg.norm(chords, axis=3, keepdims=True)
        return offsets * lengths / 3 * (cosines > _MIN_CHORD_COSINE)


def _fit_normals(points: Array, facets: Array, normals: Array) -> Array:
    """Improve `normals` by a fit of the slope and curvature to two rings of neighbours.

    Unlike a mean of the facets' normals, the fit also holds on the rim of a surface. It is exact
    on a sphere, where a point's height is proportional to its squared distance.
    """
    incidence = Cells.from_table(facets).build_incidence(len(points))
    adjacency = (incidence.T @ incidence).tocsr()
    rows, columns = (adjacency @ adjacency).nonzero()
    rows, columns = rows[rows != columns], columns[rows != columns]
    weights = np.where(np.asarray(adjacency[rows, columns]).ravel(), 1, _SECOND_RING_WEIGHT)
    chords = points[columns] - points[rows]
    lengths, directions = np.linalg.norm(chords, axis=1), normalize_vectors(chords, 1)
    lengths /= (np.bincount(rows, lengths) / np.bincount(rows))[rows]
    for _ in range(2):
        frames = np.linalg.eigh(normals[:, :, None] * normals[:, None])[1][..., :-1]
        slopes = np.einsum("pa,pat->pt", directions, frames[rows])
        units = normalize_vectors(slopes, 1)
        curvatures = (units[:, :, None] * units[:, None]).reshape(len(rows), -1) * lengths[:, None]
        terms = np.column_stack([slopes, curvatures, (directions * normals[rows]).sum(1)])
        products = terms[:, :-1, None] * terms[:, None] * weights[:, None, None]
        sums, size = sum_by_index(rows, products, len(points)), frames.shape[2]
        penalties = np.diag(np.where(np.arange(sums.shape[1]) < size, _RIDGE / 100, _RIDGE))
        solution = np.linalg.solve(sums[..., :-1] + penalties, sums[..., -1:])
        normals = normalize_vectors(normals - (frames @ solution[:, :size])[..., 0], 1)
    return normals
