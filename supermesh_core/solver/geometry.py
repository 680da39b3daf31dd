"""A coarse mesh as quadratic simplices on its true, curved boundary."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.curving import SHARP_COSINE
from supermesh_core.solver.discretization import ROUNDING_ERROR
from supermesh_core.solver.free_form import FreeFormSurface
from supermesh_core.solver.indexing import compute_set_keys, find_equal_pairs
from supermesh_core.solver.quadratic_mesh import QuadraticMesh, add_edge_nodes
from supermesh_core.solver.result import CoarseResult
from supermesh_core.solver.shapes import get_quadratic_simplex
from supermesh_core.solver.splitting import split_cells
from supermesh_core.solver.surfaces import FacetGraph, Surfaces, find_surfaces

_CREASE_COSINE = np.cos(np.radians(15))  # between the normals of two known surfaces
_MIN_DISTORTION, _BLENDING_DISTORTION = 0.05, 0.5


class Geometry:
    """The root mesh, and its facets: first those on the boundary, then those between parts.

    Parameters
    ----------
    priorities
        A value for each point. Surfaces are sought first where it is high.

    Attributes
    ----------
    simplices, part_indices
        The points of `result` at the corners of each root cell, and its part.
    boundary, facet_owners, face_indices
        The boundary facets, the root cell of each, and its index in `result.faces`.
    labels
        For each facet, the index of its surface, or -1.
    is_estimated
        The boundary facets whose curved shape is neither recognised nor given.
    """

    def __init__(self, result: CoarseResult, priorities: Array) -> None:
        self.result = result
        self.simplices, positions, self.part_indices = split_cells(result)
        shape = get_quadratic_simplex(result.dimension)
        self.corner_points, corners = np.unique(self.simplices, return_inverse=True)
        cells, corner_count = add_edge_nodes(corners.reshape(self.simplices.shape), shape)
        points = np.zeros((cells.max() + 1, result.dimension))
        points[cells] = positions

        size = shape.corner_count
        sides = self.simplices[:, shape.faces[:, : size - 1]].reshape(-1, size - 1)
        first, second = find_equal_pairs(compute_set_keys(sides, len(result.points)))
        outer = np.setdiff1d(np.arange(len(sides)), np.concatenate([first, second]))
        first_parts, second_parts = (self.part_indices[v // size] for v in (first, second))
        inner = np.where(first_parts < second_parts, first, second)[first_parts != second_parts]
        root_facets = np.full(len(sides), -1)
        root_facets[np.concatenate([outer, inner])] = np.arange(len(outer) + len(inner))
        self.boundary, self.facet_owners = FacetGraph(result.points, sides[outer]), outer // size
        self.interfaces = sides[inner]
        self.surfaces, self.labels = find_surfaces(self.boundary, priorities[sides[outer]].max(1))
        if len(inner):
            self._add_interface_surfaces(priorities)
        weights = np.tile(np.eye(size), (len(cells), 1, 1))
        mesh = QuadraticMesh(
            points,
            cells,
            corner_count,
            np.arange(len(cells)),
            weights,
            root_facets.reshape(-1, size),
        )
        is_curved = result.blocks[0].shape.order == 2 and self._keep_given_shapes(mesh)
        self.is_estimated = (self.labels[: len(outer)] < 0) & (not is_curved)
        self.mesh = self.snap_mesh(mesh) if is_curved else self._curve_root_mesh(mesh)

    @cached_property
    def face_indices(self) -> Array:
        corners, point_count = self.result.faces.corners, len(self.result.points)
        subsets = corners[:, list(combinations(range(corners.shape[1]), self.result.dimension))]
        keys = compute_set_keys(subsets, point_count).ravel()
        order = np.argsort(keys)
        rows = np.searchsorted(keys[order], compute_set_keys(self.boundary.facets, point_count))
        return order.take(rows, mode="clip") // subsets.shape[1]

    @cached_property
    def body_indices(self) -> Array:
        """For each root cell, its connected component."""
        return np.unique(self.result.body_indices[self.simplices[:, 0]], return_inverse=True)[1]

    def compute_normals(self, facet_indices: Array, points: Array) -> Array:
        """Return the outward normal at points of boundary facets, from their surface if known."""
        normals, labels = self.boundary.normals[facet_indices], self.labels[facet_indices]
        exact = self.surfaces.measure_distances(labels, points)[1]
        exact *= np.sign((exact * normals).sum(1, keepdims=True))
        return np.where(labels[:, None] < 0, normals, exact)

    @cached_property
    def ridge_angles(self) -> Array:
        """The angle by which the boundary turns at each ridge: 0 if smooth, negative if concave."""
        graph = self.boundary
        points = graph.points[graph.ridges[:, 0]]
        first, second = (self.compute_normals(v, points) for v in (graph.first, graph.second))
        cosines = (first * second).sum(1).clip(-1, 1)
        is_known = (self.labels[graph.first] >= 0) & (self.labels[graph.second] >= 0)
        is_crease = cosines < np.where(is_known, _CREASE_COSINE, SHARP_COSINE)
        heights = ((graph.centres[graph.second] - points) * graph.normals[graph.first]).sum(1)
        return np.arccos(cosines) * is_crease * np.where(heights > 0, -1, 1)

    def snap_mesh(self, mesh: QuadraticMesh) -> QuadraticMesh:
        """Move the points of a refined mesh onto the surfaces."""
        starts = self._estimate_positions(mesh)
        return mesh.move_points(self._project_points(mesh, starts), _MIN_DISTORTION)

    @cached_property
    def _free_form(self) -> FreeFormSurface:
        graph, solution = self.boundary, self.result.solution
        corners = graph.points[graph.facets]
        indices = np.arange(len(corners)).repeat(corners.shape[1])
        normals = self.compute_normals(indices, np.concatenate(corners)).reshape(corners.shape)
        values = solution[graph.facets]
        values = values @ graph.normals[..., None] if solution.shape[1] > 1 else values
        is_mirror = np.ptp(values, axis=(1, 2)) <= ROUNDING_ERROR * np.abs(solution).max()
        return FreeFormSurface(graph, normals, self.is_estimated, is_mirror)

    def _estimate_positions(self, mesh: QuadraticMesh) -> Array:
        """Return the points of `mesh`, with those on estimated facets moved onto their patches."""
        points = mesh.points.copy()
        cells, local, facets = mesh.select_faces(self.is_estimated)
        if len(cells):
            is_same = (
                self.simplices[mesh.roots[cells], :, None] == self.boundary.facets[facets, None]
            )
            positions = self._free_form.compute_positions(
                facets, mesh.node_weights[cells[:, None], local] @ is_same
            )
            points[mesh.cells[cells[:, None], local]] = positions
        return points

    def _add_interface_surfaces(self, priorities: Array) -> None:
        graph = FacetGraph(self.result.points, self.interfaces)
        surfaces, labels = find_surfaces(graph, priorities[self.interfaces].max(1))
        labels[labels >= 0] += len(self.surfaces.origins)
        self.labels = np.concatenate([self.labels, labels])
        pairs = zip(vars(self.surfaces).values(), vars(surfaces).values(), strict=True)
        self.surfaces = Surfaces(*map(np.concatenate, pairs))

    def _list_point_surfaces(self, mesh: QuadraticMesh) -> tuple[Array, Array]:
        """Return for each point two of its surfaces, or -1. The first is curved if any is."""
        nodes, facets = mesh.facet_nodes
        labels = self.labels[facets]
        nodes, labels = nodes[labels >= 0], labels[labels >= 0]
        count = len(self.surfaces.origins)
        keys = (labels + count * ~self.surfaces.is_plane[labels])[:, None]
        highest, lowest = np.full(len(mesh.points), -1), np.full(len(mesh.points), 2 * count)
        np.maximum.at(highest, nodes, keys)
        np.minimum.at(lowest, nodes, keys)
        return np.where(highest < count, -1, highest - count), lowest % count

    def _project_points(self, mesh: QuadraticMesh, starts: Array) -> Array:
        first, second = self._list_point_surfaces(mesh)
        rows, targets = np.flatnonzero(first >= 0), starts.copy()
        targets[rows] = self.surfaces.project_points(first[rows], second[rows], starts[rows])
        is_root_corner = np.zeros(len(targets), bool)
        is_root_corner[mesh.corners[mesh.root_weights.max(2) > 0.999]] = True
        return np.where(is_root_corner[:, None], mesh.points, targets)

    def _curve_root_mesh(self, mesh: QuadraticMesh) -> QuadraticMesh:
        start, ends = mesh.corner_count, mesh.points[mesh.edges]
        targets, (first, second) = self._estimate_positions(mesh), self._list_point_surfaces(mesh)
        for labels in (second, first):
            offsets = self.surfaces.compute_revolution_offsets(labels[start:], ends)
            rows = np.flatnonzero((first[start:] >= 0) & offsets.any(1))
            targets[start + rows] = ends[rows].mean(1) + offsets[rows]
        targets = self._project_points(mesh, targets)
        # In thin cells, the interior edges must bend with the surface.
        is_free = np.ones(len(targets), bool)
        is_free[mesh.facet_nodes[0]], is_free[:start] = False, False
        for _ in range(3):
            distortions = replace(mesh, points=targets).measure_distortion(mesh.roots)
            cells = mesh.cells[distortions < _BLENDING_DISTORTION]
            labels = np.full(len(targets), -1)
            np.maximum.at(labels, cells, first[cells].max(1, keepdims=True))
            rows = np.flatnonzero(is_free & (labels >= 0))
            distances, normals = self.surfaces.measure_distances(labels[rows], mesh.points[rows])
            for end in ends[rows - start].swapaxes(0, 1):
                distances -= self.surfaces.measure_distances(labels[rows], end)[0] / 2
            limits = 0.15 * np.linalg.norm(np.diff(ends[rows - start], axis=1)[:, 0], axis=1)
            targets[rows] = mesh.points[rows] - distances.clip(-limits, limits)[:, None] * normals
            first[rows] = labels[rows]
        return mesh.move_points(targets, _MIN_DISTORTION)

    def _keep_given_shapes(self, mesh: QuadraticMesh) -> bool:
        """Unlabel each curved facet whose edge nodes are off its surface. Tell if any is curved."""
        nodes, facets = mesh.facet_nodes
        nodes = nodes[:, self.result.dimension :]
        chords = mesh.points[mesh.edges[nodes - mesh.corner_count]]
        heights = np.linalg.norm(mesh.points[nodes] - chords.mean(2), axis=2).max(1)
        lengths = np.linalg.norm(np.diff(chords, axis=2), axis=3).max((1, 2))
        distances = self.surfaces.measure_distances(
            self.labels[facets].repeat(nodes.shape[1]), mesh.points[nodes.ravel()]
        )[0]
        distances = np.abs(distances).reshape(nodes.shape).max(1)
        is_curved = heights > 2e-3 * lengths
        self.labels[facets[is_curved & (distances > 0.2 * heights)]] = -1
        return bool(is_curved.any())
