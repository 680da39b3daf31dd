"""The linear problem behind a result: its elements, materials and nodal forces."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.discretization import REDUCED, Discretization
from supermesh_core.solver.hidden_forces import add_hourglass_forces, compute_layer_forces
from supermesh_core.solver.indexing import apply_blocks
from supermesh_core.solver.materials import MaterialFit
from supermesh_core.solver.physics import (
    AXISYMMETRIC,
    PLANE_STRAIN,
    PLANE_STRESS,
    POTENTIAL,
    SOLID,
    Physics,
)
from supermesh_core.solver.result import CoarseResult

EXACT_LIMIT = 1e-3  # of a misfit or an imbalance: relative to the peak stress, beyond the noise
_FORMULATION_FACTOR, _NOISE_FACTOR = 4, 6
_MAX_THIN_BODY_FORCE, _REWEIGHTING_COUNT = 0.15, 8


@dataclass(frozen=True)
class LinearProblem:
    """A linear problem that reproduces a result.

    Attributes
    ----------
    body_forces
        For each part, the coefficients of `build_affine_terms`, shape (parts, terms, unknowns).
    forces, force_noise, areas
        At the corner points: the force without the body force, its rounding noise, and the area
        that turns it into a stress.
    misfit, imbalance
        The largest residual of the stress and of interior equilibrium, relative to `peak`.
    """

    elements: Discretization
    fit: MaterialFit
    body_forces: Array
    forces: Array
    force_noise: Array
    areas: Array
    total_forces: Array
    peak: float
    misfit: float
    imbalance: float

    @property
    def result(self) -> CoarseResult:
        return self.elements.result

    @property
    def physics(self) -> Physics:
        return self.elements.physics

    @property
    def is_balanced(self) -> bool:
        return self.imbalance < EXACT_LIMIT

    @property
    def is_exact(self) -> bool:
        return self.is_balanced and self.relative_misfit < EXACT_LIMIT / 10

    @cached_property
    def local_stresses(self) -> Array:
        """At each point, the highest stress norm in the adjacent cells."""
        norms = np.linalg.norm(self.result.stresses, axis=1)
        maxima = np.zeros(len(self.areas))
        for block in self.result.blocks:
            np.maximum.at(maxima, block.nodes, norms[block.stress_rows].max(1, keepdims=True))
        return maxima

    @cached_property
    def force_thresholds(self) -> Array:
        """The force up to which a point counts as unloaded."""
        rows, is_corner = self.result.is_interior_corner, self.areas > 0
        # Most points are unloaded, and show how far the noise stays below its bound.
        ratios = np.linalg.norm(self.forces[is_corner], axis=1) / self.force_noise[is_corner]
        thresholds = self.force_noise * min(_NOISE_FACTOR * np.median(ratios), 1.5)
        thresholds += EXACT_LIMIT / 30 * self.peak * self.areas
        if self.is_balanced:
            return thresholds
        # The solver's element differs from ours, by as much as the interior shows.
        scales = self.areas * self.local_stresses
        ratios = np.linalg.norm(self.forces[rows], axis=1) / (scales[rows] + 1e-300)
        return thresholds + _FORMULATION_FACTOR * np.quantile(ratios, 0.95) * scales

    def mask_loaded_points(self, fixed: Array) -> Array:
        """Return the points with a significant force outside the projectors `fixed`."""
        loads = self.forces - apply_blocks(fixed, self.forces)
        return (np.linalg.norm(loads, axis=1) > self.force_thresholds) & ~self.result.is_cut

    @property
    def relative_misfit(self) -> float:
        """The relative L2 norm of the stress residual."""
        return self.fit.residual_norm / float(np.linalg.norm(self.result.stresses))

    def describe_materials(self) -> str:
        """Return the physics, and the distinct constants of the parts that have cells."""
        parts = np.unique(np.concatenate([block.part_indices for block in self.result.blocks]))
        constants, physics = self.fit.constants[parts], self.physics
        if not physics.is_elastic:
            values = dict.fromkeys(f"{abs(value):.4g}" for value in constants[:, 0])
            return f"a potential problem with conductivity {', '.join(values)}"
        first, shear = physics.compute_lame_constants(constants)
        materials = dict.fromkeys(
            f"E = {2 * modulus * (1 + ratio):.4g}, nu = {ratio:.3f}"
            for modulus, ratio in zip(shear, first / (first + shear) / 2, strict=True)
        )
        plane_state = "" if physics.dimension == 3 else f" ({physics.name})"
        return f"linear elasticity{plane_state} with {'; '.join(materials)}"


def list_physics(result: CoarseResult) -> list[Physics]:
    """Return those that the dimension and the normal stress allow."""
    if result.solution.shape[1] == 1:
        return [POTENTIAL]
    if result.dimension == 3:
        return [SOLID]
    candidates = [PLANE_STRAIN, PLANE_STRESS]
    if result.has_components:
        normal, trace = result.stresses[:, 2], result.stresses[:, :2].sum(1)
        if not normal.any():
            return [PLANE_STRESS]
        if normal @ trace > 0.99999 * np.linalg.norm(normal) * np.linalg.norm(trace):
            candidates.pop()
    radii = result.points[:, 0]
    return candidates + [AXISYMMETRIC] * bool(radii.min() > -1e-6 * radii.max())


def balance_forces(
    elements: Discretization, strains: list[Array], fit: MaterialFit
) -> LinearProblem:
    """Return the problem with the nodal forces that these `strains` and materials need."""
    result, constants = elements.result, fit.constants * np.sign(fit.constants[0, -1])
    peak = float(np.linalg.norm(result.stresses, axis=1).max())
    cell_noise, force_noise, areas = elements.estimate_noise(constants)
    force_noise, areas = (result.corner_weights.T @ values for values in (force_noise, areas))
    force_noise += 1e-5 * peak * areas  # the tolerance of iterative solvers
    total_forces = elements.compute_forces(strains, constants)

    def compute_residuals(forces: Array) -> Array:
        remainder = _subtract_body_forces(elements, forces, force_noise, peak * areas)[1]
        return (remainder / (areas[:, None] + 1e-300))[result.is_interior_corner].ravel()

    if elements.formulation == REDUCED:
        total_forces = add_hourglass_forces(elements, constants, total_forces, compute_residuals)
    is_layer = elements.physics is PLANE_STRESS and result.stresses[:, 2:3].any()
    if is_layer and (constants @ [-1, 2] > 0).all():
        total_forces = total_forces + compute_layer_forces(elements, strains, constants)
    body_forces, forces = _subtract_body_forces(elements, total_forces, force_noise, peak * areas)
    stress_noise = np.zeros(len(result.stresses))
    for block, noise in zip(result.blocks, cell_noise, strict=True):
        np.maximum.at(stress_noise, block.stress_rows, noise[:, None])
    misfit = (np.linalg.norm(fit.residuals, axis=1) - 2 * stress_noise).max(initial=0) / peak
    rows = result.is_interior_corner
    imbalances = (np.linalg.norm(forces[rows], axis=1) - 1.5 * force_noise[rows]) / areas[rows]
    imbalance = imbalances.max(initial=0) / peak
    point_values = forces, force_noise, areas, total_forces
    return LinearProblem(elements, fit, body_forces, *point_values, peak, misfit, imbalance)


def _subtract_body_forces(
    elements: Discretization, forces: Array, noise: Array, peak_forces: Array
) -> tuple[Array, Array]:
    """Fit gravity and centrifugal force to the interior. Return them and the remainder."""
    result = elements.result
    forces, is_interior = result.corner_weights.T @ forces, result.is_interior_corner
    terms = [result.build_affine_terms(rule.positions) for rule in elements.integrations]
    coefficients = np.zeros((result.part_count, result.dimension + 1, forces.shape[1]))
    point_parts = [
        np.broadcast_to(block.part_indices[:, None], block.nodes.shape) for block in result.blocks
    ]
    counts = result.sum_at_points([np.ones(parts.shape) for parts in point_parts])
    sums, squares = (result.sum_at_points([p**power for p in point_parts]) for power in (1, 2))
    is_candidate = (sums**2 == counts * squares) & ~result.is_cut  # in one part only
    is_candidate &= result.corner_adjacency.diagonal() > 0
    columns = result.corner_weights.T @ elements.integrate_densities(terms)
    for part_index in range(result.part_count):
        rows = np.flatnonzero(is_candidate & (sums == part_index * counts))
        is_thick = is_interior[rows].sum() > 2 * columns.shape[1]
        rows = rows[is_interior[rows]] if is_thick else rows
        if len(rows) > 2 * columns.shape[1]:
            matrix, targets = (values[rows] / noise[rows, None] for values in (columns, forces))
            for axis, target in enumerate(targets.T):
                coefficients[part_index, :, axis] = _fit_body_force(matrix, target, is_thick)
            # On two layers of cells, opposite tractions on the faces also fit an affine force.
            sizes = np.abs(columns[rows] @ coefficients[part_index]).max(1) / peak_forces[rows]
            coefficients[part_index] *= is_thick or np.quantile(sizes, 0.9) < _MAX_THIN_BODY_FORCE
    densities = [
        t @ coefficients[b.part_indices] for t, b in zip(terms, result.blocks, strict=True)
    ]
    return coefficients, forces - result.corner_weights.T @ elements.integrate_densities(densities)


def _fit_body_force(matrix: Array, target: Array, is_interior: bool) -> Array:
    """A thin part has only boundary points; reweighting ignores those with a load or reaction."""
    weights = np.ones(len(target))
    for _ in range(1 if is_interior else _REWEIGHTING_COUNT):
        solution = np.linalg.lstsq(matrix * weights[:, None], target * weights, rcond=1e-4)[0]
        residuals = np.abs(target - matrix @ solution)
        weights = 1 / (residuals + np.median(residuals) + 1e-300)
        weights /= weights.max()
    # A body force that explains little of the imbalance is fitted to noise.
    limit = 0.5 if is_interior else 0.1
    return solution * (np.quantile(residuals, 0.7) < limit * np.quantile(np.abs(target), 0.7))
