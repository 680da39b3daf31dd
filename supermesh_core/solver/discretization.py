"""The coarse solver's own elements: their strains, nodal forces and rounding noise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.jacobians import invert_matrices
from supermesh_core.solver.indexing import sum_by_index
from supermesh_core.solver.physics import Integration, Physics
from supermesh_core.solver.result import Block, CoarseResult, UnsupportedResultError

FULL, REDUCED = "full integration", "reduced integration"
MEAN_DILATATION = "mean dilatation"
# Taylor's form scales the modes by the Jacobian, to pass the patch test. CalculiX's does not.
INCOMPATIBLE_FORMULATIONS = _WILSON, _TAYLOR = "incompatible modes", "scaled incompatible modes"
_FILTER_STEP_COUNT, _FILTER_CUTOFF = 10, 0.06
ROUNDING_ERROR = 5e-6  # relative; an .frd file has six digits


def list_formulations(result: CoarseResult) -> list[str]:
    """Return the element formulations that solvers offer for the cells of `result`."""
    orders = {block.shape.order for block in result.blocks if not block.shape.simplex_dimension}
    if 1 in orders and result.solution.shape[1] > 1:
        return [FULL, _WILSON, REDUCED, _TAYLOR, MEAN_DILATATION]
    return [FULL, REDUCED] if orders else [FULL]


class Discretization:
    """A result's cells under one physics and formulation. Lists have an entry for each block."""

    def __init__(self, result: CoarseResult, physics: Physics, formulation: str) -> None:
        self.result, self.physics, self.formulation = result, physics, formulation
        self.integrations = list(map(self._integrate_block, result.blocks))

    def compute_strains(self, constants: Array) -> list[Array]:
        """Return shape (cells, points, components). Only incompatible modes need `constants`."""
        results = []
        for block, integration in zip(self.result.blocks, self.integrations, strict=True):
            values, weights = self.result.solution[block.nodes], integration.weights
            strains = self.physics.compute_strains(integration.gradients, values)
            is_linear_box = block.shape.order == 1 and not block.shape.simplex_dimension
            if is_linear_box and self.formulation in INCOMPATIBLE_FORMULATIONS:
                cell_constants = constants[block.part_indices]
                strains += self._compute_mode_strains(block, integration, strains, cell_constants)
            if is_linear_box and self.formulation == MEAN_DILATATION:
                traces = strains[..., :3].sum(2, keepdims=True)
                strains[..., :3] += (average_over_cells(traces, weights) - traces) / 3
            results.append(strains)
        return results

    def compute_forces(self, strains: Sequence[Array], constants: Array) -> Array:
        """Return the external force that each point needs for equilibrium."""
        forces = []
        for block, rule, values in zip(self.result.blocks, self.integrations, strains, strict=True):
            stresses = self.physics.compute_stresses(values, constants[block.part_indices])
            forces.append(self.physics.compute_forces(rule.gradients, rule.weights, stresses))
        return self.result.sum_at_points(forces)

    def integrate_densities(self, densities: Sequence[Array]) -> Array:
        """Return the nodal forces of body forces at the quadrature points, (cells, points, ...)."""
        forces = []
        for block, rule, values in zip(
            self.result.blocks, self.integrations, densities, strict=True
        ):
            functions = block.shape.evaluate_functions(rule.coordinates)
            forces.append(functions.T @ (values * rule.weights[..., None]))
        return self.result.sum_at_points(forces)

    def estimate_noise(self, constants: Array) -> tuple[list[Array], Array, Array]:
        """Return each cell's stress noise from rounding, and each point's force noise and area."""
        result, stress_noise, force_variances, areas = self.result, [], [], []
        for block, rule in zip(result.blocks, self.integrations, strict=True):
            values, positions = result.solution[block.nodes], result.points[block.nodes]
            slopes = np.abs(values.swapaxes(1, 2) @ rule.gradients[:, 0]).max((1, 2))
            errors = _bound_rounding(values) + slopes[:, None] * _bound_rounding(positions)
            lengths = np.sqrt((rule.gradients**2).sum(3).mean(1))
            moduli = (np.abs(constants) @ self.physics.bases[:, 0, 0])[block.part_indices]
            stress_noise.append(moduli * np.linalg.norm(lengths * errors, axis=1))
            node_areas = lengths * rule.weights.sum(1, keepdims=True)
            force_variances.append((node_areas * stress_noise[-1][:, None]) ** 2)
            areas.append(node_areas / 2)
        force_noise = np.sqrt(result.sum_at_points(force_variances))
        return stress_noise, force_noise, result.sum_at_points(areas)

    def filter_forces(self, forces: Array) -> Array:
        """Cancel the stiffest modes of forces at the corners, and keep their resultants.

        Rounding makes large, opposite forces on the two sides of a thin part. Chebyshev steps of
        Jacobi's method remove them by subtracting only forces of the form K u, which balance.
        """
        result, physics, tables, matrices = self.result, self.physics, [], []
        for block in result.blocks:
            shape = block.shape.linear
            tables.append(block.nodes[:, : shape.node_count])
            rule = physics.integrate_cells(shape, result.points[tables[-1]])[0]
            constants = np.ones((len(rule.weights), len(physics.bases)))
            matrices.append(physics.compute_stiffness(rule.gradients, rule.weights, constants))

        def sum_cells(values: Iterable[Array]) -> Array:
            pairs = zip(tables, values, strict=True)
            return np.sum([sum_by_index(table, v, len(forces)) for table, v in pairs], 0)

        # These row sums bound the eigenvalues by 1.
        diagonal = (
            sum_cells(np.linalg.norm(m, axis=(3, 4)).sum(2) for m in matrices)[:, None] + 1e-300
        )
        angles = np.pi * (np.arange(_FILTER_STEP_COUNT) + 0.5) / _FILTER_STEP_COUNT
        for root in _FILTER_CUTOFF + (1 - _FILTER_CUTOFF) * (1 + np.cos(angles)) / 2:
            steps = forces / diagonal / root
            pairs = zip(matrices, tables, strict=True)
            forces = forces - sum_cells(np.einsum("cabij,cbj->cai", m, steps[t]) for m, t in pairs)
        return forces

    def compute_nodal_strains(self, block: Block) -> Array:
        """Return each cell's strain at its own nodes, shape (cells, nodes, components)."""
        shape, positions = block.shape, self.result.points[block.nodes]
        gradients = shape.compute_gradients(positions, shape.nodes)[0]
        gradients = self.physics.extend_gradients(gradients, np.eye(shape.node_count), positions)
        return self.physics.compute_strains(gradients, self.result.solution[block.nodes])

    def _integrate_block(self, block: Block) -> Integration:
        shape, nodes = block.shape, self.result.points[block.nodes]
        is_reduced = self.formulation == REDUCED and not shape.simplex_dimension
        rule, determinants = self.physics.integrate_cells(
            shape, nodes, is_reduced and shape.order == 2
        )
        if not (determinants * determinants[:, :1] > 0).all():
            raise UnsupportedResultError("some of its cells are flat or inverted")
        if not is_reduced or shape.order == 2:
            return rule
        coordinates, gradients, weights, positions = rule
        gradients, positions = (average_over_cells(v, weights) for v in (gradients, positions))
        return Integration(coordinates.mean(0)[None], gradients, weights.sum(1)[:, None], positions)

    def _compute_mode_strains(
        self, block: Block, rule: Integration, strains: Array, constants: Array
    ) -> Array:
        """Condense the incompatible modes, one quadratic bubble along each parametric axis."""
        physics, shape = self.physics, block.shape
        centre = shape.nodes.mean(0)[None]
        jacobians = shape.compute_jacobians(self.result.points[block.nodes], centre)
        gradients = (rule.coordinates - centre)[..., None] * invert_matrices(jacobians)[0]
        if self.formulation == _TAYLOR:
            gradients *= (rule.weights.mean(1, keepdims=True) / rule.weights)[..., None, None]
        gradients = physics.extend_gradients(gradients, np.zeros(shape.dimension), rule.positions)
        stresses = physics.compute_stresses(strains, constants)
        forces = physics.compute_forces(gradients, rule.weights, stresses)
        matrices = physics.compute_stiffness(gradients, rule.weights, constants).swapaxes(2, 3)
        size = forces[0].size
        amplitudes = np.linalg.solve(matrices.reshape(-1, size, size), -forces.reshape(-1, size, 1))
        return physics.compute_strains(gradients, amplitudes.reshape(forces.shape))


def _bound_rounding(vectors: Array) -> Array:
    return ROUNDING_ERROR * 10 ** np.floor(np.log10(np.abs(vectors).max(-1) + 1e-300))


def average_over_cells(values: Array, weights: Array) -> Array:
    """Return the weighted mean of `values` (cells, points, ...), with one point for each cell."""
    return np.einsum("cq...,cq->c...", values, weights / weights.sum(1, keepdims=True))[:, None]
