"""Where the exact stress is unbounded."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.loads import Loads
from supermesh_core.solver.problem import LinearProblem
from supermesh_core.solver.supports import Supports

CAUSES = (
    "",
    "the edge of a material interface",
    "a re-entrant corner",
    "the edge of a support",
    "a point or line load",
    "a peak that grows with every refinement",
)
_INTERFACE, _CORNER, _SUPPORT, _POINT_LOAD, DIVERGENCE = range(1, 6)
# A symmetry plane that meets a surface at a smaller turn mirrors it into a re-entrant corner.
# The second value is for a free-form surface, of which only the facets are known.
_MIN_MIRROR_TURNS = np.radians([80, 55])


def find_candidates(
    problem: LinearProblem, geometry: Geometry, supports: Supports, loads: Loads, tie_rims: Array
) -> Array:
    """Return for each point the index in `CAUSES` of the singularity that it may have."""
    graph, angles = geometry.boundary, geometry.ridge_angles
    causes, is_cut = np.zeros(len(graph.points), int), problem.result.is_cut
    constants = problem.fit.constants[geometry.part_indices[geometry.facet_owners]]
    differences = np.abs(constants[graph.first] - constants[graph.second]).max(1)
    causes[graph.ridges[differences > 0.05 * np.abs(constants[graph.first]).max(1)]] = _INTERFACE
    causes[graph.ridges[angles < 0]] = causes[tie_rims] = _CORNER
    projectors, is_mirror = supports.projectors, np.ones(len(graph.facets), bool)
    is_fixed = projectors.any((1, 2)) | supports.is_sliding
    if problem.physics.is_elastic:
        along_normals = np.einsum("fa,fab,fb->f", graph.normals, projectors, graph.normals)
        is_mirror = np.trace(projectors, axis1=1, axis2=2) - along_normals < 0.01
    is_same = np.abs(projectors[graph.first] - projectors[graph.second]).max((1, 2)) < 1e-3
    is_same &= is_fixed[graph.first] == is_fixed[graph.second]
    is_regular = is_mirror[graph.first] & is_mirror[graph.second]
    is_estimated = (geometry.labels[graph.first] < 0) | (geometry.labels[graph.second] < 0)
    is_turned = angles > _MIN_MIRROR_TURNS[is_estimated * 1]
    is_regular &= is_turned | is_fixed[graph.first] & is_fixed[graph.second]
    causes[graph.ridges[~is_same & ~is_regular]] = _SUPPORT
    causes[loads.is_concentrated | supports.point_mask.any(1)] = _POINT_LOAD
    return causes * ~is_cut
