"""Bodies whose meshes do not match but are tied together."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix, diags
from scipy.sparse.csgraph import connected_components

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.contact import CANDIDATE_COUNT, MAX_GAP, find_touches
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.indexing import assemble_matrix
from supermesh_core.solver.problem import LinearProblem
from supermesh_core.solver.quadratic_mesh import QuadraticMesh
from supermesh_core.solver.result import PhysicsError
from supermesh_core.solver.shapes import (
    build_facets,
    build_simplex_rule,
    compute_area_vectors,
    get_quadratic_simplex,
)

_MAX_OVERHANG = 0.02  # relative to a facet's size
_PENALTY = 40  # relative to the stiffness of a cell; a higher one locks the mismatched faces
_QUADRATURE_ORDER = 6


class Ties:
    """The loaded surfaces that touch and move together.

    Parameters
    ----------
    is_loaded
        The points with a force that is no reaction.

    Attributes
    ----------
    facet_mask, point_mask
        The boundary facets that are tied at least in part, and their corners.
    body_indices
        For each root cell, its set of connected or tied cells.

    Raises
    ------
    PhysicsError
        If such surfaces have slid or closed a gap, which only contact allows.
    """

    def __init__(self, problem: LinearProblem, geometry: Geometry, is_loaded: Array) -> None:
        self._problem, self._geometry = problem, geometry
        result, graph = problem.result, geometry.boundary
        self.facet_mask = np.zeros(len(graph.facets), bool)
        self.point_mask = self._is_touching = np.zeros(len(result.points), bool)
        self.body_indices = geometry.body_indices
        facets = np.flatnonzero(is_loaded[graph.facets].any(1))
        if not len(facets):
            return
        corners = graph.facets[facets]
        strains = problem.local_stresses / self._modulus / 3
        touches = find_touches(result, corners, graph.normals[facets], is_loaded[corners], strains)
        if not len(touches.points):
            return
        if touches.is_contact.any():
            position = result.points[touches.points[touches.is_contact][0]]
            location = ", ".join(f"{x:.4g}" for x in position)
            raise PhysicsError(f"it has contact, near ({location}), whose area depends on the mesh")
        pairs = facets[touches.sources], facets[touches.targets]
        self.facet_mask[np.concatenate(pairs)] = True
        self._is_touching = np.isin(np.arange(len(result.points)), touches.points)
        self.point_mask = np.isin(np.arange(len(result.points)), graph.facets[self.facet_mask])
        bodies = tuple(self.body_indices[geometry.facet_owners[indices]] for indices in pairs)
        links = csr_matrix((np.ones(len(bodies[0])), bodies), [self.body_indices.max() + 1] * 2)
        self.body_indices = connected_components(links, directed=False)[1][self.body_indices]

    @property
    def rim_mask(self) -> Array:
        """The points around which one body ends on the other's face, in a re-entrant corner."""
        graph, mask = self._geometry.boundary, np.zeros(len(self.point_mask), bool)
        is_partial = self.facet_mask & ~self._is_touching[graph.facets].all(1)
        mask[graph.facets[is_partial]] = True
        if is_partial.any():
            indices = np.flatnonzero(self._is_touching)
            surface = build_facets(graph.points, graph.facets[is_partial])
            closest = surface.find_closest(graph.points[indices])
            is_near = closest.distances < MAX_GAP * surface.sizes[closest.simplex_indices]
            mask[indices[is_near]] = True
        return mask

    def assemble_penalty(self, mesh: QuadraticMesh) -> csr_matrix | None:
        """Return the stiffness between points that resists a jump across the tied facets."""
        if not self.facet_mask.any():
            return None
        cells, local, _ = mesh.select_faces(self.facet_mask)
        nodes, dimension = mesh.cells[cells[:, None], local], mesh.shape.dimension
        surface = build_facets(mesh.points, nodes[:, :dimension])
        shape, vertices = get_quadratic_simplex(dimension - 1), surface.vertices
        vectors = compute_area_vectors((vertices[:, 1:] - vertices[:, :1]).swapaxes(1, 2))
        # The other side's functions have kinks within a facet, so this needs many points.
        coordinates, weights = build_simplex_rule(dimension - 1, _QUADRATURE_ORDER)
        positions = (shape.linear.evaluate_functions(coordinates) @ vertices).reshape(-1, dimension)
        sources = np.arange(len(nodes)).repeat(len(weights))
        normals = surface.normals[sources]
        closest = surface.find_closest(positions, facing=normals, candidates=CANDIDATE_COUNT)
        offsets, targets = surface.compute_positions(closest) - positions, closest.simplex_indices
        sizes = np.maximum(surface.sizes[sources], surface.sizes[targets])
        gaps = (offsets * surface.normals[targets]).sum(1, keepdims=True)
        overhangs = np.linalg.norm(offsets - gaps * surface.normals[targets], axis=1)
        is_tied = (closest.distances < 2 * MAX_GAP * sizes) & (overhangs < _MAX_OVERHANG * sizes)
        # Both sides integrate, and the one with the smaller facets counts more.
        shares = is_tied / (1 + (surface.sizes[sources] / surface.sizes[targets]) ** 4)
        own = np.tile(shape.evaluate_functions(coordinates), (len(nodes), 1))
        entries = np.hstack([own, -shape.evaluate_functions(closest.weights[:, 1:])])
        columns = np.hstack([nodes[sources], nodes[targets]])
        rows = np.arange(len(entries))[:, None]
        jumps = assemble_matrix(entries, rows, columns, len(entries), len(mesh.points))
        areas = np.outer(np.linalg.norm(vectors, axis=1), weights).ravel()
        areas *= self._problem.physics.compute_measure(positions)
        graph = self._geometry.boundary
        size = build_facets(graph.points, graph.facets[self.facet_mask]).sizes.mean()
        stiffness = _PENALTY * self._modulus / size
        return jumps.T @ diags(stiffness * shares * areas) @ jumps

    @property
    def _modulus(self) -> float:
        return float(np.abs(self._problem.fit.constants[:, -1]).max())
