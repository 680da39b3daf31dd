"""A mesh of curved quadratic simplices, refined by bisection."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from supermesh_core.mesh.cells import Array, compute_edge_keys
from supermesh_core.mesh.jacobians import invert_matrices
from supermesh_core.solver.shapes import Shape, get_quadratic_simplex


@dataclass(frozen=True)
class QuadraticMesh:
    """The first `corner_count` points are corners, and the others lie on edges.

    Attributes
    ----------
    roots, root_weights
        Each cell's ancestor in the unrefined mesh, and the barycentric coordinates of its corners
        in that ancestor, shape (cells, corners, corners).
    root_facets
        For the face opposite each corner, the facet of the unrefined mesh that it lies in, or -1.
    """

    points: Array
    cells: Array
    corner_count: int
    roots: Array
    root_weights: Array
    root_facets: Array

    @property
    def shape(self) -> Shape:
        return get_quadratic_simplex(self.points.shape[1])

    @property
    def corners(self) -> Array:
        return self.cells[:, : self.shape.corner_count]

    @cached_property
    def edges(self) -> Array:
        """The two corners of each point on an edge."""
        edges = np.zeros((len(self.points), 2), int)
        edges[self.cells[:, self.shape.corner_count :]] = self.cells[:, self.shape.edges]
        return edges[self.corner_count :]

    @cached_property
    def facet_nodes(self) -> tuple[Array, Array]:
        """The nodes of the faces that lie in a root facet, and the index of that facet."""
        cells, sides = np.nonzero(self.root_facets >= 0)
        nodes = self.cells[cells[:, None], list_face_nodes(self.shape)[sides]]
        return nodes, self.root_facets[cells, sides]

    def select_faces(self, facet_mask: Array) -> tuple[Array, Array, Array]:
        """Return the cell, local nodes and root facet of each face in a masked boundary facet."""
        cells, sides = np.nonzero(np.isin(self.root_facets, np.flatnonzero(facet_mask)))
        return cells, list_face_nodes(self.shape)[sides], self.root_facets[cells, sides]

    @property
    def node_weights(self) -> Array:
        """The barycentric coordinates of each cell's nodes in its root, (cells, nodes, corners)."""
        return self.shape.linear.evaluate_functions(self.shape.nodes) @ self.root_weights

    def interpolate_root_values(self, values: Array) -> Array:
        """Interpolate linearly from `values` (roots, corners, components) to the points."""
        result = np.zeros((len(self.points), values.shape[2]))
        result[self.cells] = self.node_weights @ values[self.roots]
        return result

    def measure_distortion(self, cell_indices: Array) -> Array:
        """Return each cell's least Jacobian determinant, relative to that of its corners."""
        shape, positions = self.shape, self.points[self.cells[cell_indices]]
        curved = invert_matrices(shape.compute_jacobians(positions, shape.nodes))[1]
        straight = np.linalg.det(positions[:, 1 : shape.corner_count] - positions[:, :1])
        return (curved / np.where(straight == 0, np.inf, straight)[:, None]).min(1)

    def mark_edges(self, cell_indices: Array) -> Array:
        """Mark the points on these cells' long edges, and on each affected cell's longest edge."""
        edge_nodes = self.cells[:, self.shape.corner_count :]
        lengths = self._edge_lengths[edge_nodes]
        is_marked = np.zeros(len(self.points), bool)
        is_long = lengths[cell_indices] > 0.55 * lengths[cell_indices].max(1, keepdims=True)
        is_marked[edge_nodes[cell_indices][is_long]] = True
        longest = np.take_along_axis(edge_nodes, self._edge_ranks[edge_nodes].argmax(1)[:, None], 1)
        while (is_open := is_marked[edge_nodes].any(1) & ~is_marked[longest[:, 0]]).any():
            is_marked[longest[is_open]] = True
        return is_marked

    def bisect_edges(self, is_marked: Array, values: Array) -> tuple[QuadraticMesh, Array]:
        """Split the edges of the marked points. Return the mesh, and nodal `values` on it.

        Every cell splits its edges from the longest to the shortest, so neighbours conform.
        """
        shape, size = self.shape, self.shape.corner_count
        middles = np.zeros((shape.node_count,) * 2, int)  # node 0 is a corner, so never marked
        middles[tuple(shape.edges.T)] = range(size, shape.node_count)
        middles += middles.T
        ranks = (self._edge_ranks * is_marked)[self.cells]
        parents, facets = np.arange(len(self.cells)), self.root_facets
        local, finished = np.tile(np.arange(size), (len(parents), 1)), []
        while len(parents):
            edge_nodes = middles[local[:, shape.edges[:, 0]], local[:, shape.edges[:, 1]]]
            edge_ranks = ranks[parents[:, None], edge_nodes]
            is_split = edge_ranks.max(1) > 0
            finished.append((parents[~is_split], local[~is_split], facets[~is_split]))
            choices = edge_ranks[is_split].argmax(1)
            new_nodes, ends = edge_nodes[is_split, choices], shape.edges[choices]
            parents, local, facets = (v[is_split].repeat(2, 0) for v in (parents, local, facets))
            rows = np.arange(len(parents))
            local[rows, ends.ravel()] = new_nodes.repeat(2)
            facets[rows, ends[:, ::-1].ravel()] = -1
        parents, local, facets = map(np.concatenate, zip(*finished, strict=True))
        corners = np.unique(self.cells[parents[:, None], local], return_inverse=True)[1]
        cells, corner_count = add_edge_nodes(corners.reshape(local.shape), shape)
        coordinates = shape.linear.evaluate_functions(shape.nodes) @ shape.nodes[local]
        rows, columns = np.divmod(np.unique(cells, return_index=True)[1], shape.node_count)
        functions = shape.evaluate_functions(coordinates[rows, columns])
        points, values = (
            np.einsum("pn,pnc->pc", functions, nodal[self.cells[parents[rows]]])
            for nodal in (self.points, values)
        )
        weights = self.node_weights[parents[:, None], local]
        mesh = QuadraticMesh(points, cells, corner_count, self.roots[parents], weights, facets)
        return mesh, values

    def move_points(self, targets: Array, min_distortion: float) -> QuadraticMesh:
        """Move the points to `targets`, or as far as leaves their cells `min_distortion`."""
        offsets = targets - self.points
        indices = np.flatnonzero(offsets[self.cells].any((1, 2)))
        limits = np.minimum(min_distortion, 0.9 * self.measure_distortion(indices))
        for factor in [0.8] * 4 + [0.5] * 3 + [0.0] * 20:
            moved = replace(self, points=self.points + offsets)
            is_invalid = moved.measure_distortion(indices) < limits - 1e-9
            if not is_invalid.any():
                return moved
            offsets[np.unique(self.cells[indices[is_invalid]])] *= factor
        return self

    @cached_property
    def _edge_lengths(self) -> Array:
        """By point; 0 for a corner."""
        lengths = np.linalg.norm(np.diff(self.points[self.edges], axis=1)[:, 0], axis=1)
        return np.pad(lengths, (self.corner_count, 0))

    @cached_property
    def _edge_ranks(self) -> Array:
        return np.argsort(np.argsort(self._edge_lengths, kind="stable"))


def add_edge_nodes(corners: Array, shape: Shape) -> tuple[Array, int]:
    """Number the edges after the corners. Return the quadratic cells and the corner count."""
    keys = compute_edge_keys(corners[:, shape.edges[:, 0]], corners[:, shape.edges[:, 1]])
    edge_indices = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    corner_count = int(corners.max()) + 1
    return np.hstack([corners, corner_count + edge_indices]), corner_count


def list_face_nodes(shape: Shape) -> Array:
    """Return the nodes of each face of a quadratic simplex, in the face's own order."""
    face_shape = get_quadratic_simplex(shape.dimension - 1)
    weights = face_shape.linear.evaluate_functions(face_shape.nodes)
    coordinates = weights @ shape.nodes[shape.faces[:, : shape.dimension]]
    return shape.evaluate_functions(coordinates).argmax(2)
