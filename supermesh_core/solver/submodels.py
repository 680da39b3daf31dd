"""Bounding the work on a large mesh: only the neighbourhoods of its hot spots are re-solved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import dijkstra

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.solver.contact import find_touches
from supermesh_core.solver.convergence import ConvergedSolution, solve_converged
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.identification import identify_problem
from supermesh_core.solver.problem import list_physics
from supermesh_core.solver.result import CoarseResult, RefusalError
from supermesh_core.solver.stiffness import ExcessStiffness, estimate_excess_stiffness
from supermesh_core.solver.supports import Supports
from supermesh_core.solver.ties import Ties

# In simplices, by dimension.
MAX_WHOLE_SIZES, SUBMODEL_SIZES = {2: 40_000, 3: 40_000}, {2: 8000, 3: 10_000}
_MAX_SUBMODEL_COUNT, _MIN_PEAK_FRACTION = 6, 0.5
_MIN_RADIUS, _MAX_CONTACT_CHECK_COUNT = 5, 3  # the radius is in cells
_MAX_PRESCRIBED_EXCESS = 0.2
# Relative to the local value: for the error of the forces on a cut, and outside the submodels.
_MIN_CUT_BAND, _UNSOLVED_BAND = 0.01, 0.3
_SIMPLEX_COUNTS = {(2, 3): 1, (2, 4): 2, (3, 4): 1, (3, 6): 3, (3, 8): 6}


def solve_result(result: CoarseResult) -> list[ConvergedSolution]:
    """Solve `result` if it is small enough, and otherwise the cells around its highest stresses.

    The forces that the removed cells exerted load each submodel. Unlike their displacements, those
    depend on the excess stiffness of the coarse mesh only if motion is prescribed.

    Raises
    ------
    UnsupportedResultError
        If that is not possible; as `RefusalError` if a network would be wrong too.
    """
    if _count_simplices(result).sum() <= MAX_WHOLE_SIZES[result.dimension]:
        return [solve_converged(result)]
    values = result.compute_point_maxima(
        list_physics(result)[0].compute_equivalent(result.stresses)
    )
    values *= result.corner_adjacency.diagonal() > 0
    _check_contact(result, values)
    sample = identify_problem(_select_submodel(result, [int(values.argmax())])[0])[0]
    excess = estimate_excess_stiffness(result, sample)
    if excess.prescribed > _MAX_PRESCRIBED_EXCESS:
        raise RefusalError(
            "the mesh is too large to re-solve whole, and so stiff that the prescribed motion "
            f"stresses it at least {excess.prescribed / (1 - excess.prescribed):.0%} too much. "
            "Apply the load as a force, or use quadratic elements."
        )
    # The edge of a clamp is singular, and so long that it could use up the submodels.
    is_clamped = (result.corner_adjacency @ ~result.solution.any(1) > 0) & sample.physics.is_elastic
    solutions, peak = list[ConvergedSolution](), 0.0
    while len(solutions) < _MAX_SUBMODEL_COUNT and values.max() > _MIN_PEAK_FRACTION * peak:
        submodel, is_covered = _select_submodel(result, [int(values.argmax())])
        solutions.append(_correct_stiffness(solve_converged(submodel), excess))
        values[is_covered | is_clamped] = 0
        spots = [s for s in solutions[-1].hot_spots if not (s.cause or s.is_slope)]
        peak = max([peak, *(min(spot.coarse_value, spot.value) for spot in spots)])
    return solutions


def _count_simplices(result: CoarseResult) -> Array:
    counts = [_SIMPLEX_COUNTS[result.dimension, b.shape.corner_count] for b in result.blocks]
    return np.repeat(counts, [len(block.nodes) for block in result.blocks])


def _select_submodel(result: CoarseResult, seeds: Sequence[int]) -> tuple[CoarseResult, Array]:
    """Return the cells around the points `seeds`, and the points that are far from the cut."""
    hop_counts = dijkstra(result.corner_adjacency, indices=seeds, unweighted=True, min_only=True)
    cell_hops = [hop_counts[block.nodes].min(1) for block in result.blocks]
    hops = np.concatenate(cell_hops)
    order = np.argsort(hops)
    sizes = _count_simplices(result)[order].cumsum()
    radius = max(hops[order[sizes.searchsorted(SUBMODEL_SIZES[result.dimension])]], _MIN_RADIUS)
    return result.select_cells([h < radius for h in cell_hops]), hop_counts < radius - 3


def _check_contact(result: CoarseResult, point_stresses: Array) -> None:
    """Raise `PhysicsError` if surfaces that touch and have slid also carry a load.

    The submodel of a hot spot has only one body, on which contact looks like a pressure.
    """
    faces = result.faces
    facets = faces.corners[:, : result.dimension]
    normals = normalize_vectors(faces.area_vectors.sum(1), 1)
    if result.dimension == 3:
        is_quadrilateral = faces.corners[:, 2] != faces.corners[:, 3]
        facets = np.vstack([facets, faces.corners[is_quadrilateral][:, [0, 2, 3]]])
        normals = np.vstack([normals, normals[is_quadrilateral]])
    is_first = np.zeros(facets.shape, bool)
    is_first.flat[np.unique(facets, return_index=True)[1]] = True
    touches = find_touches(result, facets, normals, is_first, 0 * point_stresses)
    priorities = point_stresses[touches.points] * touches.is_contact
    for _ in range(_MAX_CONTACT_CHECK_COUNT):
        if not priorities.any():
            return
        index = priorities.argmax()
        seeds = [touches.points[index], facets[touches.targets[index], 0]]
        submodel, is_covered = _select_submodel(result, seeds)
        problem = identify_problem(submodel)[0]
        geometry = Geometry(problem.result, problem.local_stresses)
        fixed = Supports(problem, geometry).constrain_corners()
        Ties(problem, geometry, problem.mask_loaded_points(fixed))
        priorities[is_covered[touches.points]] = 0


def _correct_stiffness(solution: ConvergedSolution, excess: ExcessStiffness) -> ConvergedSolution:
    """Remove the stress that excess stiffness causes, and add what is uncertain to the bands."""
    values, factor = solution.field.values, 1 - excess.prescribed
    cut_band = _MIN_CUT_BAND + max(excess.prescribed, excess.total / 2)
    motion_band = excess.total / (1 - excess.total)
    stresses, motions = (
        np.linalg.norm(v, axis=1, keepdims=True) for v in (values.stresses, values.solution)
    )
    values = values._replace(
        stresses=factor * values.stresses,
        bands=values.bands + cut_band * stresses,
        solution_bands=values.solution_bands + motion_band * motions,
    )
    spots = [
        s if s.cause else s._replace(value=factor * s.value, band=values.bands[s.node, 0])
        for s in solution.hot_spots
    ]
    field, band = replace(solution.field, values=values), _UNSOLVED_BAND + motion_band
    return replace(solution, field=field, hot_spots=spots, unsolved_band=band)
