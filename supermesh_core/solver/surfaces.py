"""The planes, cylinders, spheres, tori, cones and other quadrics on which a mesh's points lie.

A mesher puts its points exactly on the CAD surface, so a surface that fits more points than it has
parameters is the true one. Stress is sensitive to curvature, which local estimates get too roughly.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.curving import SHARP_COSINE
from supermesh_core.solver.discretization import ROUNDING_ERROR
from supermesh_core.solver.indexing import compute_set_keys, find_equal_pairs, sum_by_index
from supermesh_core.solver.shapes import compute_area_vectors

_XX, _YY, _ZZ, _XY, _YZ, _XZ, _X, _Y, _Z, _ONE, _RADIUS = np.eye(11)
_MIN_NORMAL_COSINE = np.cos(np.radians(40))  # between a facet and its surface
_MAX_FAILED_SEED_COUNT = 80  # for each type of surface; bounds the time on free-form shapes
_MAX_CHORD_RATIO, _MIN_POINT_COUNT = 1.3, 13


class _SurfaceType(NamedTuple):
    """`terms` spans the implicit equation. `axis` is "free", "known" (a cylinder's) or "none".

    A surface needs `min_row_count` distinct points on its profile, and in 3D `seed_size` points.
    """

    terms: tuple[Array, ...]
    axis: str
    seed_size: int
    min_row_count: int


_CYLINDER = _SurfaceType((_XX + _YY, _X, _Y, _ONE), "free", 7, 4)
_TORUS = _SurfaceType((_XX + _YY + _ZZ, _RADIUS, _Z, _ONE), "known", 6, 4)
_CONIC_CYLINDER = _SurfaceType((_XX, _YY, _XY, _X, _Y, _ONE), "free", 13, 6)
_SURFACE_TYPES = (
    _CYLINDER,
    _TORUS,
    _SurfaceType((_XX + _YY + _ZZ, _X, _Y, _Z, _ONE), "none", 8, 0),
    _CONIC_CYLINDER,
    _CYLINDER._replace(seed_size=6, min_row_count=3),
    _TORUS._replace(min_row_count=3),
    _SurfaceType((_RADIUS, _Z, _ONE), "known", 6, 2),
    _SurfaceType((_XX, _YY, _ZZ, _XY, _YZ, _XZ, _X, _Y, _Z, _ONE), "none", 16, 0),
)


@dataclass(frozen=True)
class Surfaces:
    """Implicit surfaces: a quadric plus a multiple of the distance from the local z axis.

    The local coordinates of a point are `frames @ (point - origins)`. Each array has a row for
    each surface. Methods take a surface index for each point, and 2D or 3D points.
    """

    origins: Array
    frames: Array
    coefficients: Array

    @property
    def is_plane(self) -> Array:
        return np.count_nonzero(self.coefficients[:, [0, 1, 2, 3, 4, 5, 10]], axis=1) == 0

    def measure_distances(self, indices: Array, points: Array) -> tuple[Array, Array]:
        """Return the signed distances, to first order, and the unit normals."""
        local, coefficients = self._localize(indices, points), self.coefficients[indices]
        terms = _evaluate_terms(local)
        x, y, z = local.T
        c, radial = coefficients.T, coefficients[:, 10] / (terms[:, 10] + 1e-300)
        gradients = np.column_stack(
            [
                (2 * c[0] + radial) * x + c[3] * y + c[5] * z + c[6],
                (2 * c[1] + radial) * y + c[3] * x + c[4] * z + c[7],
                2 * c[2] * z + c[4] * y + c[5] * x + c[8],
            ]
        )
        gradients = np.einsum("nab,na->nb", self.frames[indices], gradients)[:, : points.shape[1]]
        lengths = np.linalg.norm(gradients, axis=1) + 1e-300
        return (terms * coefficients).sum(1) / lengths, gradients / lengths[:, None]

    def project_points(self, first: Array, second: Array, points: Array) -> Array:
        """Move each point onto two surfaces, which may be the same or tangent."""
        for _ in range(6):
            pairs = self.measure_distances(first, points), self.measure_distances(second, points)
            distances, normals = (np.stack(values, 1) for values in zip(*pairs, strict=True))
            gram = normals @ normals.swapaxes(1, 2) + 1e-3 * np.eye(2)
            points = points - (np.linalg.solve(gram, distances[..., None]) * normals).sum(1)
        return points

    def compute_revolution_offsets(self, indices: Array, ends: Array) -> Array:
        """Return how far the middle of each edge moves if it follows a torus around its axis.

        Projection cannot find the circle along which a torus is tangent to a plane.
        """
        tails, heads = (self._localize(indices, ends[:, end]) * [1, 1, 0] for end in range(2))
        radii = (np.linalg.norm(tails, axis=1) + np.linalg.norm(heads, axis=1)) / 2
        offsets = normalize_vectors(tails + heads, 1) * radii[:, None] - (tails + heads) / 2
        offsets = np.linalg.solve(self.frames[indices], offsets[..., None])[:, : ends.shape[2], 0]
        return offsets * (self.coefficients[indices, 10:] != 0)

    def _localize(self, indices: Array, points: Array) -> Array:
        return np.einsum("nab,nb->na", self.frames[indices], _embed(points) - self.origins[indices])


class FacetGraph:
    """Oriented triangles or segments, and the pairs `first`, `second` that share a `ridge`."""

    def __init__(self, points: Array, facets: Array) -> None:
        self.points, self.facets = points, facets
        corners, size = points[facets], facets.shape[1]
        edges = (corners[:, 1:] - corners[:, :1]).swapaxes(1, 2)
        self.area_vectors = compute_area_vectors(edges) / (size - 1)
        self.normals, self.centres = normalize_vectors(self.area_vectors, 1), corners.mean(1)
        ridges = np.stack([np.delete(facets, index, 1) for index in range(size)], 1)
        ridges = ridges.reshape(-1, size - 1)
        first, second = find_equal_pairs(compute_set_keys(ridges, len(points)))
        self.first, self.second, self.ridges = first // size, second // size, ridges[first]
        self.cosines = (self.normals[self.first] * self.normals[self.second]).sum(1)

    def build_adjacency(self, is_linked: Array) -> csr_matrix:
        links = self.first[is_linked], self.second[is_linked]
        matrix = csr_matrix((np.ones(len(links[0])), links), [len(self.facets)] * 2)
        return matrix + matrix.T

    def label_components(self, is_linked: Array) -> Array:
        return connected_components(self.build_adjacency(is_linked), directed=False)[1]


def find_surfaces(graph: FacetGraph, priorities: Array) -> tuple[Surfaces, Array]:
    """Return the surfaces, and the index of each facet's surface or -1.

    The search starts from the facets with the highest `priorities`.
    """
    finder = _SurfaceFinder(graph)
    components, is_flat, has_interior = finder.find_flat_components()
    finder.add_planes(components, is_flat & has_interior)
    is_bent = (components[graph.first] != components[graph.second]) | ~is_flat[
        components[graph.first]
    ]
    is_bent &= graph.cosines > SHARP_COSINE
    ridge_order = np.argsort(-(priorities[graph.first] + priorities[graph.second]), kind="stable")
    # Every other seed is random: a torus at the peak needs the axis of a cylinder elsewhere.
    shuffled = np.random.default_rng(0).permutation(ridge_order)
    ridge_order = np.column_stack([ridge_order, shuffled]).ravel()
    for surface_type in _SURFACE_TYPES:
        if graph.points.shape[1] == 3 or surface_type.axis == "free":
            finder.add_curved_surfaces(surface_type, ridge_order[is_bent[ridge_order]])
    is_open = is_bent & (finder.labels[graph.first] < 0) & (finder.labels[graph.second] < 0)
    is_flat[components[np.concatenate([graph.first[is_open], graph.second[is_open]])]] = False
    finder.add_planes(components, is_flat)
    rows = finder.surfaces or [(np.zeros(3), np.eye(3), _Z)]
    return Surfaces(*map(np.array, zip(*rows, strict=True))), finder.labels


_Surface = tuple[Array, Array, Array]  # a row of `Surfaces`


class _SurfaceFinder:
    def __init__(self, graph: FacetGraph) -> None:
        self.graph, self.points = graph, _embed(graph.points)
        self.is_planar_mesh = graph.points.shape[1] == 2
        self.tolerance = 2 * ROUNDING_ERROR * np.abs(graph.points).max()
        self.labels = np.full(len(graph.facets), -1)
        self.surfaces: list[_Surface] = []
        self.axes: list[tuple[Array, Array]] = []  # a point and the direction of each cylinder
        self.adjacency = graph.build_adjacency(graph.cosines > SHARP_COSINE)

    def find_flat_components(self) -> tuple[Array, Array, Array]:
        """Label coplanar facets; tell which labels are flat, and which surround a point."""
        graph, corners = self.graph, self.graph.points[self.graph.facets]
        offsets = corners[graph.second] - graph.centres[graph.first, None]
        heights = np.abs((offsets * graph.normals[graph.first, None]).sum(2)).max(1)
        is_coplanar = (heights < 3 * self.tolerance) & (graph.cosines > 0.9995)
        components = graph.label_components(is_coplanar)
        count = components.max() + 1
        normals = normalize_vectors(sum_by_index(components, graph.area_vectors, count), 1)
        centres = sum_by_index(components, graph.centres, count) / np.bincount(components)[:, None]
        heights = ((corners - centres[components, None]) * normals[components, None]).sum(2)
        is_flat = np.bincount(components, np.abs(heights).max(1) > 3 * self.tolerance) == 0
        link_counts = np.bincount(graph.ridges[is_coplanar].ravel(), minlength=len(self.points))
        facet_counts = np.bincount(graph.facets.ravel(), minlength=len(self.points))
        is_interior = link_counts == (1 if self.is_planar_mesh else facet_counts)
        return components, is_flat, np.bincount(components, is_interior[graph.facets].any(1)) > 0

    def add_planes(self, components: Array, is_selected: Array) -> None:
        indices = np.flatnonzero(is_selected[components] & (self.labels < 0))
        _, first, inverse = np.unique(components[indices], return_index=True, return_inverse=True)
        normals = sum_by_index(inverse, _embed(self.graph.area_vectors[indices]), len(first))
        self.labels[indices] = len(self.surfaces) + inverse
        for origin, normal in zip(_embed(self.graph.centres[indices[first]]), normals, strict=True):
            self.surfaces.append((origin, _build_frame(normal), _Z))

    def add_curved_surfaces(self, surface_type: _SurfaceType, ridge_indices: Array) -> None:
        graph, failure_count = self.graph, 0
        seed_size = surface_type.min_row_count if self.is_planar_mesh else surface_type.seed_size
        is_tried = np.zeros(len(graph.facets), bool)
        for pair in np.column_stack([graph.first, graph.second])[ridge_indices]:
            if self.labels[pair].max() >= 0 or is_tried[pair].all():
                continue
            is_tried[pair] = True
            if (seed := self._collect_seed(pair, seed_size)) is None:
                continue
            for surface in self._fit_seed(surface_type, seed):
                if self._grow_surface(surface_type, surface, seed):
                    break
            else:
                failure_count += 1
                is_tried[seed] |= not self.is_planar_mesh
                if failure_count == _MAX_FAILED_SEED_COUNT:
                    return

    def _collect_seed(self, pair: Array, point_count: int) -> Array | None:
        """Add unlabelled neighbours, breadth first, until the facets have `point_count` points."""
        facets, pointers = pair.tolist(), self.adjacency.indptr
        points = set(self.graph.facets[pair].ravel().tolist())
        for facet in facets:
            for neighbour in self.adjacency.indices[pointers[facet] : pointers[facet + 1]].tolist():
                if len(points) < point_count and self.labels[neighbour] < 0:
                    facets += [neighbour] * (neighbour not in facets)
                    points.update(self.graph.facets[neighbour].tolist())
        return np.array(facets) if len(points) >= point_count else None

    def _fit_seed(self, surface_type: _SurfaceType, seed: Array) -> Iterator[_Surface]:
        """Yield the surfaces that pass through the seed's points."""
        points = self.points[np.unique(self.graph.facets[seed])]
        centre = points.mean(0)
        if surface_type.axis == "known":
            surfaces = [_fit_surface(surface_type, points, *axis) for axis in self.axes]
        elif surface_type.axis == "none" or self.is_planar_mesh:
            surfaces = [_fit_surface(surface_type, points, centre, np.eye(3)[2])]
        else:
            normals, corners = self.graph.normals[seed], self.points[self.graph.facets[seed[:2]]]
            directions = [np.linalg.eigh(normals.T @ normals)[1][:, 0]]
            directions += list((corners - np.roll(corners, 1, 1)).reshape(-1, 3))
            surfaces = [_fit_surface(surface_type, points, centre, d) for d in directions]
            # Two rows of points also fit a cylinder across them, so a tie goes to the normals.
            errors = np.array([np.abs(_measure_surface(s, points)[0]).max() for s in surfaces])
            closest = surfaces[errors.clip(min=self.tolerance).argmin()]
            surfaces = [self._refit_surface(surface_type, closest, points)]
        return (surface for surface in surfaces if self._mask_facets(surface, seed).all())

    def _refit_surface(
        self, surface_type: _SurfaceType, start: _Surface, points: Array
    ) -> _Surface:
        origin, frame = start[0], normalize_vectors(start[1], 1)

        def fit_tilted(tilt: Array) -> _Surface:
            return _fit_surface(surface_type, points, origin, frame[2] + (tilt - 1) @ frame[:2])

        def compute_residuals(tilt: Array) -> Array:
            distances, normals = _measure_surface(fit_tilted(tilt), points)
            return distances * np.sign(normals[0] @ reference)  # the equation's sign is arbitrary

        if surface_type.axis != "free" or self.is_planar_mesh:
            return fit_tilted(np.ones(2))
        reference = _measure_surface(start, points[:1])[1][0]
        # The parameters start at 1, since the difference step is relative to them.
        return fit_tilted(leastsq(compute_residuals, np.ones(2), maxfev=24, full_output=True)[0])

    def _mask_facets(self, surface: _Surface, indices: Array) -> Array:
        """Return which of these facets have their points on the surface, and follow it."""
        corners = self.points[self.graph.facets[indices]]
        distances = _measure_surface(surface, corners.reshape(-1, 3))[0].reshape(len(indices), -1)
        normals = _measure_surface(surface, self.graph.centres[indices])[1]
        cosines = np.abs((normals * self.graph.normals[indices]).sum(1))
        return (np.abs(distances).max(1) < self.tolerance) & (cosines > _MIN_NORMAL_COSINE)

    def _grow_surface(self, surface_type: _SurfaceType, surface: _Surface, seed: Array) -> bool:
        """Extend the surface over all connected facets on it. Keep it if they confirm it."""
        graph, region = self.graph, seed
        unlabelled = np.flatnonzero(self.labels < 0)
        while True:
            mask = np.zeros(len(self.labels), bool)
            mask[unlabelled] = self._mask_facets(surface, unlabelled)
            components = graph.label_components(mask[graph.first] & mask[graph.second])
            grown = np.flatnonzero(components == components[seed[0]])
            if len(grown) <= len(region):
                break
            region = grown
            surface = self._refit_surface(
                surface_type, surface, self.points[np.unique(graph.facets[region])]
            )
        if not self._is_confirmed(surface_type, surface, region):
            return False
        self.labels[region] = len(self.surfaces)
        self.surfaces.append(surface)
        if surface_type.terms is _CYLINDER.terms:
            origin, frame, c = surface
            centre = origin + np.linalg.solve(frame, [-c[6] / c[0] / 2, -c[7] / c[0] / 2, 0])
            self.axes.append((centre, frame[2]))
        return True

    def _is_confirmed(self, surface_type: _SurfaceType, surface: _Surface, region: Array) -> bool:
        points = self.points[np.unique(self.graph.facets[region])]
        if surface_type.axis == "none":  # any two coaxial circles lie on a sphere
            is_inner = np.isin(self.graph.first, region) & np.isin(self.graph.second, region)
            is_rim = np.bincount(self.graph.facets[region].ravel()) > np.bincount(
                self.graph.ridges[is_inner].ravel(), minlength=self.graph.facets[region].max() + 1
            )
            return bool(len(points) - is_rim.sum() > 1)
        if surface_type is _CYLINDER and not self.is_planar_mesh and len(points) < _MIN_POINT_COUNT:
            return False  # a patch of a slender cone also fits; a later pass takes what is left
        local = (points - surface[0]) @ normalize_vectors(surface[1], 1).T
        if surface_type.axis == "known":
            local = np.column_stack([np.hypot(*local[:, :2].T), local[:, 2]])
        rows, profile = list[Array](), local[:, :2]
        while len(profile) and len(rows) <= _CONIC_CYLINDER.min_row_count:
            rows.append(profile[0])
            profile = profile[np.linalg.norm(profile - profile[0], axis=1) > 20 * self.tolerance]
        if len(rows) < surface_type.min_row_count or len(rows) not in (3, 4):
            return len(rows) >= surface_type.min_row_count
        # Any three points lie on a circle, as do four symmetric ones. Meshers divide arcs evenly.
        distances = np.linalg.norm(np.array(rows)[:, None] - rows, axis=2)
        chords = np.sort(distances[np.triu_indices(len(rows), 1)])[: len(rows) - 1]
        return len(surface_type.terms) == 3 or bool(chords[-1] < _MAX_CHORD_RATIO * chords[0])


def _fit_surface(surface_type: _SurfaceType, points: Array, origin: Array, axis: Array) -> _Surface:
    frame = _build_frame(axis)
    origin = origin + frame[2] * (frame[2] @ (points.mean(0) - origin))
    frame = frame / np.abs(points - origin).max()
    terms = np.array(surface_type.terms)
    columns = _evaluate_terms((points - origin) @ frame.T) @ terms.T
    return origin, frame, np.linalg.eigh(columns.T @ columns)[1][:, 0] @ terms


def _measure_surface(surface: _Surface, points: Array) -> tuple[Array, Array]:
    surfaces = Surfaces(*(values[None] for values in surface))
    return surfaces.measure_distances(np.zeros(len(points), int), points)


def _evaluate_terms(local: Array) -> Array:
    x, y, z = local.T
    return np.array([x * x, y * y, z * z, x * y, y * z, x * z, x, y, z, x**0, np.hypot(x, y)]).T


def _build_frame(axis: Array) -> Array:
    """Return orthonormal rows, the last of which is along `axis`: a Householder reflection."""
    vector = axis / np.linalg.norm(axis)
    sign = np.copysign(1, vector[2])
    vector[2] += sign
    return sign * (np.outer(vector, vector) / abs(vector[2]) - np.eye(3))


def _embed(points: Array) -> Array:
    return points if points.shape[1] == 3 else np.column_stack([points, np.zeros(len(points))])
