"""The search for the physics, elements and materials that reproduce a result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.solver import materials
from supermesh_core.solver.diagnosis import check_inertia, check_misfit
from supermesh_core.solver.discretization import (
    INCOMPATIBLE_FORMULATIONS,
    Discretization,
    list_formulations,
)
from supermesh_core.solver.materials import TYPICAL_CONSTANTS, MaterialFit
from supermesh_core.solver.problem import EXACT_LIMIT, LinearProblem, balance_forces, list_physics
from supermesh_core.solver.result import CoarseResult, UnsupportedResultError
from supermesh_core.solver.segmentation import segment_materials

_MAX_MISFIT, _MAX_NOISE = 0.02, 0.25  # relative to the peak stress
_MODE_ITERATION_COUNT = 4


def identify_problem(result: CoarseResult) -> tuple[LinearProblem, list[int]]:
    """Return the problem, and the column of the stresses for each component in VTK's order.

    Raises
    ------
    PhysicsError
        If no linear, isotropic and static problem reproduces the result.
    """
    order = list(range(result.stresses.shape[1]))
    if len(order) == 6:
        physics = list_physics(result)[0]
        elements = Discretization(result, physics, list_formulations(result)[0])
        order = materials.find_shear_order(elements)
        result = replace(result, stresses=result.stresses[:, order])
    best = _find_best_candidate(result)
    if (best is None or best.misfit > _MAX_MISFIT) and len(order) == 6 and result.part_count == 1:
        segmented = segment_materials(result)
        # Plasticity also varies the apparent modulus, so only an exact fit counts.
        other = segmented and _find_best_candidate(segmented)
        best = other if other and max(other.misfit, other.imbalance) < EXACT_LIMIT else best
    if best is None or best.misfit > _MAX_MISFIT:
        best = check_misfit(result, best)
    check_inertia(best)
    is_corner = best.areas > 0
    if np.median(best.force_noise[is_corner] / best.areas[is_corner]) > _MAX_NOISE * best.peak:
        raise UnsupportedResultError("its strains are too small for six digits of displacement")
    return best, order


def _find_best_candidate(result: CoarseResult) -> LinearProblem | None:
    candidates = []
    for candidate in _list_candidates(result):
        if candidate.is_exact:
            return candidate
        candidates.append(candidate)
    return min(candidates, key=lambda c: c.relative_misfit + c.imbalance, default=None)


def _list_candidates(result: CoarseResult) -> Iterator[LinearProblem]:
    """Take Poisson's ratio from the stress components; failing that, from interior equilibrium."""
    for uses_components, physics, formulation in product(
        [True, False][not result.has_components :], list_physics(result), list_formulations(result)
    ):
        elements = Discretization(result, physics, formulation)
        constants = np.tile(TYPICAL_CONSTANTS[-len(physics.bases) :], (result.part_count, 1))
        for _ in range(_MODE_ITERATION_COUNT if formulation in INCOMPATIBLE_FORMULATIONS else 1):
            strains = elements.compute_strains(constants)
            fit = _fit_material(elements, strains, uses_components)
            if not (is_valid := _is_stable(fit.constants)):
                break
            constants = fit.constants
        if is_valid:
            yield balance_forces(elements, strains, fit)


def _is_stable(constants: Array) -> bool:
    if constants.shape[1] == 1:  # a flux opposes the gradient
        return bool((constants * constants[0] > 0).all())
    return bool((constants[:, 1] > 0).all() and (constants @ [3, 2] > 0).all())


def _fit_material(
    elements: Discretization, strains: list[Array], uses_components: bool
) -> MaterialFit:
    result, physics, fits = elements.result, elements.physics, []
    unit_constants = np.ones(1) if uses_components else _fit_unit_constants(elements, strains)
    for recovery in materials.list_recoveries(elements, strains):
        fits.append(
            materials.fit_components(result, physics, recovery)
            if uses_components
            else materials.fit_scales(result, physics, recovery, unit_constants)
        )
        if fits[-1].residual_norm < EXACT_LIMIT / 10 * np.linalg.norm(result.stresses):
            break
    return min(fits, key=lambda fit: fit.residual_norm)


def _fit_unit_constants(elements: Discretization, strains: list[Array]) -> Array:
    """Return the constants, with a shear modulus of 1, under which most points carry no force."""
    if not elements.physics.is_elastic:
        return np.ones(1)
    first, second = (
        elements.compute_forces(strains, np.tile(unit, (elements.result.part_count, 1)))
        for unit in np.eye(2)
    )
    is_clear = np.abs(first) > 0.03 * np.quantile(np.abs(first), 0.95) + 1e-4 * np.abs(second).max()
    ratios = -second[is_clear] / first[is_clear]
    return np.array([np.median(ratios), 1]) if len(ratios) else TYPICAL_CONSTANTS
