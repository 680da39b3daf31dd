"""How much too stiff a mesh is, estimated without solving on it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from supermesh_core.solver.discretization import Discretization
from supermesh_core.solver.materials import average_like_solver
from supermesh_core.solver.problem import LinearProblem
from supermesh_core.solver.result import CoarseResult
from supermesh_core.solver.supports import mask_round_numbers


class ExcessStiffness(NamedTuple):
    """Fractions of the strain energy.

    Attributes
    ----------
    total
        The share that is discretisation error. A force moves the part that much too little.
    prescribed
        That, times the share of the work that prescribed motion does. The stress is that much too
        high.
    """

    total: float
    prescribed: float


def estimate_excess_stiffness(result: CoarseResult, sample: LinearProblem) -> ExcessStiffness:
    """Apply Zienkiewicz and Zhu's estimate, with the elements and materials of a submodel.

    Quadratic elements are taken to have none.
    """
    if result.blocks[0].shape.order == 2:
        return ExcessStiffness(0, 0)
    physics, constants = sample.physics, np.abs(sample.fit.constants)
    constants = constants.take(range(result.part_count), 0, mode="clip")
    nodal = replace(
        result,
        blocks=[block._replace(stress_rows=block.nodes) for block in result.blocks],
        stresses=result.solution,
    )
    elements = Discretization(nodal, physics, sample.elements.formulation)
    strains = elements.compute_strains(constants)
    means, error = average_like_solver(elements, strains), 0.0
    for block, rule, values in zip(result.blocks, elements.integrations, strains, strict=True):
        differences = values - block.shape.evaluate_functions(rule.coordinates) @ means[block.nodes]
        error += physics.compute_energy(differences, rule.weights, constants[block.part_indices])
    works = elements.compute_forces(strains, constants) * result.solution
    is_prescribed = mask_round_numbers(result.solution, 3, 1e-7)
    total = min(error / works.sum(), 0.9)
    return ExcessStiffness(total, total * (works[is_prescribed].sum() / works.sum()).clip(0, 1))
