"""Element forces that depend on a parameter that no result file records, and so is fitted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import spsolve

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.discretization import Discretization
from supermesh_core.solver.indexing import assemble_matrix
from supermesh_core.solver.materials import average_like_solver

Residuals = Callable[[Array], Array]
_THICKNESS_RANGE = 1e-4, 3.0  # relative to the size of the mesh


def add_hourglass_forces(
    elements: Discretization, constants: Array, forces: Array, compute_residuals: Residuals
) -> Array:
    """Add Flanagan and Belytschko's hourglass control of linear cells with one quadrature point.

    Its stiffness minimises `compute_residuals(forces)`, the imbalance of the interior points.
    """
    candidates = []
    # CalculiX makes the hourglass modes orthogonal to linear fields along the last axis only.
    for first_axis in (0, elements.result.dimension - 1):
        added = _compute_hourglass_forces(elements, constants, first_axis)
        column = compute_residuals(added)
        factor = -(column @ compute_residuals(forces)) / (column @ column + 1e-300)
        candidates.append(forces + max(factor, 0) * added)
    return min(candidates, key=lambda values: float(np.linalg.norm(compute_residuals(values))))


def _compute_hourglass_forces(elements: Discretization, constants: Array, first_axis: int) -> Array:
    result, cell_forces = elements.result, []
    for block, rule in zip(result.blocks, elements.integrations, strict=True):
        shape, values = block.shape, result.solution[block.nodes]
        if shape.order == 2 or shape.simplex_dimension:
            cell_forces.append(0 * values)
            continue
        signs, axes = 2 * shape.nodes - 1, range(shape.dimension)
        subsets = (subset for size in (2, 3) for subset in combinations(axes, size))
        patterns = np.array([signs[:, subset].prod(1) for subset in subsets])
        gradients = rule.gradients[:, 0, :, : shape.dimension]
        modes = patterns - patterns @ result.points[block.nodes, first_axis:] @ gradients[
            ..., first_axis:
        ].swapaxes(1, 2)
        moduli = (constants @ elements.physics.bases[:, 0, 0])[block.part_indices]
        scales = moduli * rule.weights[:, 0] * (gradients**2).sum((1, 2))
        cell_forces.append(scales[:, None, None] * modes.swapaxes(1, 2) @ (modes @ values))
    return result.sum_at_points(cell_forces)


def compute_layer_forces(
    elements: Discretization, strains: Sequence[Array], constants: Array
) -> Array:
    """Return the forces from the normal stress in CalculiX's plane stress cells, which are solid.

    The strain w across a layer of thickness t is a nodal field. It minimises the integral of
    lambda (tr + w)^2 / 2 + mu w^2 + mu t^2 |grad w|^2 / 24, with the in-plane trace tr. The
    thickness is the one that reproduces the written normal stress.
    """
    result, size = elements.result, len(elements.result.points)
    lame_constants = elements.physics.compute_lame_constants(constants)
    masses, laplacians, sources, terms = csr_matrix((size, size)), csr_matrix((size, size)), [], []
    for block, rule, block_strains in zip(
        result.blocks, elements.integrations, strains, strict=True
    ):
        first, shear = (v[block.part_indices, None] for v in lame_constants)
        functions = block.shape.evaluate_functions(rule.coordinates)
        traces = block_strains[..., :2].sum(2)
        indices = block.nodes[:, :, None], block.nodes[:, None]
        mass = np.einsum("qa,qb,cq->cab", functions, functions, (first + 2 * shear) * rule.weights)
        laplacian = np.einsum(
            "cqai,cqbi,cq->cab", rule.gradients, rule.gradients, shear * rule.weights
        )
        masses += assemble_matrix(mass, *indices, size, size)
        laplacians += assemble_matrix(laplacian, *indices, size, size)
        sources.append(-(first * traces * rule.weights) @ functions)
        terms.append((block.nodes, functions, first, shear, traces))

    def compute_normal_stresses(log_thickness: float) -> list[Array]:
        matrix = masses + np.exp(2 * log_thickness) / 12 * laplacians
        normal_strains = spsolve(matrix.tocsc(), result.sum_at_points(sources))
        return [
            np.atleast_3d(
                first * traces + (first + 2 * shear) * normal_strains[nodes] @ functions.T
            )
            for nodes, functions, first, shear, traces in terms
        ]

    def measure_misfit(log_thickness: float) -> float:
        written = average_like_solver(elements, compute_normal_stresses(log_thickness))
        return float(np.abs(written[:, 0] - result.stresses[:, 2]).sum())

    # The misfit is flat for very thin and very thick layers, so a scan brackets its minimum.
    scan = np.log(np.ptp(result.points, axis=0).max() * np.geomspace(*_THICKNESS_RANGE, 10))
    index = np.clip(np.argmin(list(map(measure_misfit, scan))), 1, len(scan) - 2)
    bounds = scan[index - 1], scan[index + 1]
    best = minimize_scalar(measure_misfit, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    cell_forces = []
    for rule, normal, (*_, first, shear, _) in zip(
        elements.integrations, compute_normal_stresses(best.x), terms, strict=True
    ):
        stresses = first / (first + 2 * shear) * normal[..., 0] * rule.weights
        cell_forces.append(np.einsum("cqai,cq->cai", rule.gradients, stresses))
    return result.sum_at_points(cell_forces)
