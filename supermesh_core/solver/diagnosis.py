"""The causes for which a result is not linear and static."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np

from supermesh_core.solver import materials
from supermesh_core.solver.discretization import Discretization, list_formulations
from supermesh_core.solver.materials import TYPICAL_CONSTANTS
from supermesh_core.solver.physics import PLANE_STRESS
from supermesh_core.solver.problem import LinearProblem, list_physics
from supermesh_core.solver.result import CoarseResult, PhysicsError

_MAX_RECOVERY_MISFIT, _MAX_MODE_MISMATCH = 0.15, 0.005


def check_misfit(result: CoarseResult, best: LinearProblem | None) -> LinearProblem:
    """Return `best` if only the solver's way of recovering stress can explain its misfit."""
    if result.stresses.shape[1] == 6 and _has_thermal_strain(result, best):
        raise PhysicsError("it has thermal strain: its pressure does not follow its volume change")
    # Equilibrium proves the material linear.
    has_interior = result.is_interior_corner.mean() > 0.02
    if has_interior and best and best.is_balanced and best.relative_misfit < _MAX_RECOVERY_MISFIT:
        return best
    amount = f" by up to {best.misfit:.0%} of the peak" if best else ""
    if result.solution.shape[1] == 1:
        raise PhysicsError(f"its flux departs from a multiple of the gradient{amount}")
    raise PhysicsError(
        f"its stress departs from linear isotropic elasticity{amount}, as with plasticity, large "
        "rotations, anisotropy or several materials in one part"
    )


def _has_thermal_strain(result: CoarseResult, best: LinearProblem | None) -> bool:
    """Whether the stress deviator alone is that of a linear material."""
    limit = 0.1 * (best.fit.residual_norm if best else 0.1 * np.linalg.norm(result.stresses))
    constants = np.tile(TYPICAL_CONSTANTS, (result.part_count, 1))
    for physics, formulation in product(list_physics(result), list_formulations(result)):
        is_normal = np.arange(6) < (2 if physics is PLANE_STRESS else 3)
        projector = np.diag(np.arange(6) != 2 if physics is PLANE_STRESS else np.ones(6))
        projector = projector - np.outer(is_normal, is_normal) / is_normal.sum()
        deviatoric = replace(physics, bases=projector[None])
        elements = Discretization(result, physics, formulation)
        for recovery in materials.list_recoveries(elements, elements.compute_strains(constants)):
            projected = recovery._replace(stresses=recovery.stresses @ projector)
            if materials.fit_components(result, deviatoric, projected).residual_norm < limit:
                return True
    return False


def check_inertia(problem: LinearProblem) -> None:
    """Refuse K u = omega^2 M u. Smooth test functions keep the rounding noise out of the test."""
    elements, result = problem.elements, problem.result
    if not elements.physics.is_elastic:
        return
    displacements = [
        block.shape.evaluate_functions(rule.coordinates) @ result.solution[block.nodes]
        for block, rule in zip(result.blocks, elements.integrations, strict=True)
    ]
    terms = result.build_affine_terms(result.points)
    tests = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    stiffness, mass = (
        (result.solution * forces).sum(1)[~result.is_cut] @ tests[~result.is_cut]
        for forces in (problem.total_forces, elements.integrate_densities(displacements))
    )
    mismatch = np.linalg.norm(stiffness * mass[0] - mass * stiffness[0])
    # A spinning ring's load is also proportional to its displacement, but that load was fitted.
    remainder, total = (
        np.linalg.norm(forces[result.is_interior_corner])
        for forces in (problem.forces, result.corner_weights.T @ problem.total_forces)
    )
    is_gravity = remainder < 0.02 * total
    if mismatch < _MAX_MODE_MISMATCH * stiffness[0] * mass[0] and not is_gravity:
        raise PhysicsError("it is a mode shape: its load is the inertia of its own displacement")
