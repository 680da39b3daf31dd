"""Clamps, symmetry planes and prescribed values, inferred from the solution on the boundary."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.solver.discretization import ROUNDING_ERROR
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.indexing import apply_blocks, sum_by_index
from supermesh_core.solver.problem import LinearProblem
from supermesh_core.solver.quadratic_mesh import QuadraticMesh

_ZERO_TOLERANCE, _NORMAL_TOLERANCE = 1e-10, 2e-4
_MIN_DEFORMATION = 3  # relative to the rounding error
_UNIFORM_TOLERANCE = 0.05  # of a traction, relative to its mean


class Constraints(NamedTuple):
    """For each point, the projector onto its fixed directions, and its solution along them."""

    projectors: Array
    values: Array


class Supports:
    """The supports of a result.

    Attributes
    ----------
    projectors, is_sliding
        For each boundary facet: the projector onto its fixed directions, and whether it is fixed
        along a curved surface's normal.
    point_mask
        The components that are fixed at points and along lines, shape (points, unknowns).
    """

    def __init__(self, problem: LinearProblem, geometry: Geometry) -> None:
        self._problem, self._geometry, solution = problem, geometry, problem.result.solution
        facets, count = geometry.boundary.facets, solution.shape[1]
        self._is_active = np.abs(problem.forces) > problem.force_thresholds[:, None]
        is_zero = np.abs(solution) <= _ZERO_TOLERANCE * np.abs(solution).max()
        is_fixed = is_zero[facets].all(1)
        self._targets = np.zeros((len(facets), problem.result.dimension + 1, count))
        if count == 1:  # an electrode
            is_fixed = (np.ptp(solution[facets], axis=1) == 0) & self._is_active[facets].all(1)
            is_fixed |= is_zero[facets].all(1)
            self._targets[:, 0] = solution[facets[:, 0]]
        self.projectors = self._remove_incidental(is_fixed)[:, None] * np.eye(count)
        self.is_sliding = np.zeros(len(facets), bool)
        if count > 1:
            labels = geometry.labels[: len(facets)]
            is_loaded = np.bincount(labels + 1, self._is_active[facets].max(2).min(1))[1:] > 0
            for label in np.flatnonzero(is_loaded).tolist():
                self._add_surface_supports(np.flatnonzero(labels == label), label)
        self.point_mask = np.zeros(solution.shape, bool)
        free = np.eye(count) - self.constrain_corners()
        forces = apply_blocks(free, problem.forces)
        is_significant = np.abs(forces) > problem.force_thresholds[:, None]
        is_prescribed = is_zero | self._mask_prescribed_values(is_significant.max(1))
        self.point_mask = is_prescribed & is_significant & ~problem.result.is_cut[:, None]

    def constrain_corners(self) -> Array:
        """Return the projector at each point of the result; it is 0 at those on edges."""
        geometry = self._geometry
        projectors = np.zeros((len(geometry.result.points), *self.projectors.shape[1:]))
        at_nodes = self.constrain_mesh(geometry.mesh).projectors
        projectors[geometry.corner_points] = at_nodes[: geometry.mesh.corner_count]
        return projectors

    def constrain_mesh(self, mesh: QuadraticMesh) -> Constraints:
        geometry, result = self._geometry, self._problem.result
        cells, local, facets = mesh.select_faces(self.projectors.any((1, 2)) | self.is_sliding)
        facets, nodes = facets.repeat(local.shape[1]), mesh.cells[cells[:, None], local].ravel()
        projectors = self.projectors[facets]
        if (rows := self.is_sliding[facets]).any():
            normals = geometry.compute_normals(facets[rows], mesh.points[nodes[rows]])
            projectors[rows] += normals[:, :, None] * normals[:, None]
        terms = result.build_affine_terms(mesh.points[nodes])
        values = projectors @ (terms[:, None] @ self._targets[facets]).swapaxes(1, 2)
        sums, totals = (sum_by_index(nodes, v, len(mesh.points)) for v in (projectors, values))
        if self.point_mask.any():
            is_pinned = mesh.interpolate_root_values(self.point_mask[geometry.simplices] * 1.0)
            is_pinned = is_pinned > 1 - 1e-9
            sums += is_pinned[:, None] * np.eye(is_pinned.shape[1])
            pinned_values = mesh.interpolate_root_values(result.solution[geometry.simplices])
            totals[..., 0] += is_pinned * pinned_values
        rows = np.flatnonzero(sums.any((1, 2)))
        inverses = np.linalg.pinv(sums[rows], 1e-3, hermitian=True)
        sums[rows], totals[rows] = inverses @ sums[rows], inverses @ totals[rows]
        return Constraints(sums, totals[..., 0])

    def _mask_prescribed_values(self, is_loaded: Array) -> Array:
        """Return the round components that a whole facet, a line or an isolated point has.

        Of values with six digits, one in a thousand is round by chance.
        """
        solution, facets = self._problem.result.solution, self._geometry.boundary.facets
        is_equal = solution[facets] == solution[np.roll(facets, 1, 1)]
        loaded_counts = is_loaded[facets].sum(1)[:, None, None]
        is_shared = (is_equal | np.roll(is_equal, -1, 1)) & (loaded_counts < facets.shape[1])
        is_shared |= is_equal.all(1, keepdims=True)
        is_shared, has_loaded_neighbour = (
            sum_by_index(facets, np.broadcast_to(mask, is_equal.shape) * 1.0, len(solution)) > 0
            for mask in (is_shared, loaded_counts > 1)
        )
        return mask_round_numbers(solution, 3, 1e-7) & (is_shared | ~has_loaded_neighbour)

    def _remove_incidental(self, is_fixed: Array) -> Array:
        """Free the facets whose points are fixed only because they lie on adjacent supports."""
        graph = self._geometry.boundary
        patches = graph.label_components(self._geometry.ridge_angles == 0)
        is_whole = (sum_by_index(patches, 1.0 - is_fixed, patches.max() + 1) == 0)[patches]
        is_normal = np.abs(graph.normals[:, : is_fixed.shape[1]]) > 0.999

        def mask_uncovered(is_primary: Array) -> Array:
            """Return for each corner of each facet whether no primary facet has it."""
            entries = np.repeat(is_primary[:, None] * 1.0, graph.facets.shape[1], 1)
            return (sum_by_index(graph.facets, entries, len(graph.points)) == 0)[graph.facets]

        is_fixed = is_fixed & (is_whole | mask_uncovered(is_whole).any(1))
        if is_fixed.shape[1] > 1:  # between two parallel supports, every face stays in place
            is_primary = is_fixed & is_normal
            reactions = (mask_uncovered(is_primary) & self._is_active[graph.facets]).any(1)
            counts = sum_by_index(patches, 1.0 * (reactions & is_fixed), patches.max() + 1)
            is_clamped = np.abs(self._problem.result.solution[graph.facets]).max((1, 2)) == 0
            is_fixed &= is_primary | (counts[patches] > 0) | is_clamped[:, None]
        return is_fixed

    def _add_surface_supports(self, facet_indices: Array, label: int) -> None:
        """Find the supports of a whole surface that do not hold a coordinate at zero."""
        geometry, result = self._geometry, self._problem.result
        facets = geometry.boundary.facets[facet_indices]
        points, first = np.unique(facets, return_index=True)
        values, positions = result.solution[points], result.points[points]
        normals = geometry.compute_normals(facet_indices[first // facets.shape[1]], positions)
        tolerance = 4 * ROUNDING_ERROR * np.abs(values).max()
        normal_values = (values * normals).sum(1)
        normal_tolerance = (
            tolerance + _NORMAL_TOLERANCE * np.linalg.norm(values - values.mean(0), axis=1).max()
        )
        is_plane = geometry.surfaces.is_plane[label]
        motion = self._problem.physics.fit_rigid_motion(positions, values)
        is_rigid = np.abs(motion - values).max() < tolerance
        is_rotating = is_rigid and np.ptp(motion, axis=0).max() > tolerance
        forces = self._problem.forces[points]
        # Each direction, with the tolerance within which the displacement along it is constant.
        candidates = [(axis, 0.0) for axis in np.eye(result.dimension)]
        if is_plane:
            least_moved = np.linalg.eigh(np.cov(values.T))[1][:, 0]
            cosines = np.abs(normalize_vectors(forces, 1) @ least_moved)
            is_along_forces = np.median(cosines) > 0.99
            for direction in [normals[0], least_moved][: 1 + is_along_forces]:
                if all(abs(direction @ other) < 1 - 1e-7 for other, _ in candidates):
                    candidates.append((direction, normal_tolerance))
        elif np.abs(normal_values).max() < normal_tolerance:
            self.is_sliding[facet_indices] = values.any()
        areas = np.linalg.norm(geometry.boundary.area_vectors[facet_indices], axis=1)
        point_areas = np.bincount(facets.ravel(), areas.repeat(facets.shape[1]))[points]
        point_areas /= facets.shape[1]
        part_index = geometry.part_indices[geometry.facet_owners[facet_indices[0]]]
        modulus = self._problem.fit.constants[part_index, 1]
        compliance = np.ptp(positions, axis=0).max() / point_areas.sum() / modulus
        for direction, limit in candidates:
            components, loads = values @ direction, forces @ direction
            if np.ptp(components) > limit:
                continue
            # A force can also move a face uniformly: far from any notch, through a rigid body, or
            # at the tip of a slender part, where the face's own deformation is lost in rounding.
            noise = self._problem.force_noise[points]
            is_forced = (
                is_rotating
                or _is_uniform(loads / point_areas, noise / point_areas)
                or _is_uniform(loads, noise)
                or np.abs(loads).sum() * compliance < _MIN_DEFORMATION * max(limit, tolerance)
            )
            is_zero = abs(components.mean()) <= limit
            is_round = mask_round_numbers(components.mean(), 3, 2 * ROUNDING_ERROR)
            if is_zero or is_round or not is_forced:
                projector = np.outer(direction, direction)
                self._fix_directions(facet_indices, projector, positions, values * (not is_zero))
                if limit:
                    break
        is_tilted = is_rigid and np.ptp(normal_values) > normal_tolerance
        if is_plane and result.dimension == 3 and not is_tilted:
            self._add_twist(facet_indices, positions, values, normals[0], tolerance)

    def _add_twist(
        self, facet_indices: Array, positions: Array, values: Array, normal: Array, tolerance: float
    ) -> None:
        """Fix a plane face within its plane, if it turns rigidly about its normal."""
        projector = np.eye(3) - np.outer(normal, normal)
        shifts = (values - values.mean(0)) @ projector
        turn = np.cross(normal, positions - positions.mean(0))
        residuals = shifts - turn * (turn * shifts).sum() / (turn * turn).sum()
        if np.abs(residuals).max() < 2 * tolerance < 0.01 * np.abs(shifts).max():
            self._fix_directions(facet_indices, projector, positions, values)

    def _fix_directions(
        self, facet_indices: Array, projector: Array, positions: Array, values: Array
    ) -> None:
        """Add the directions of `projector`, with the affine function closest to `values`."""
        terms = self._problem.result.build_affine_terms(positions)
        mean_terms, mean = terms.mean(0), values.mean(0)
        target = np.linalg.lstsq(terms - mean_terms, values - mean, rcond=1e-3)[0]
        target[0] = mean - mean_terms @ target
        self._targets[facet_indices] += (target - self._targets[facet_indices]) @ projector
        sums = self.projectors[facet_indices] + projector
        self.projectors[facet_indices] = np.linalg.pinv(sums, 1e-3, hermitian=True) @ sums


def _is_uniform(tractions: Array, noise: Array) -> bool:
    """Points on the rim may also carry the reactions of other faces, so most points suffice."""
    median = np.median(tractions)
    is_near = np.abs(tractions - median) < _UNIFORM_TOLERANCE * abs(median) + noise
    return bool(is_near.mean() > 0.7)


def mask_round_numbers(values: Array, digit_count: int, tolerance: float) -> Array:
    """Return which values have at most `digit_count` significant digits, as typed ones do."""
    magnitudes = np.abs(values) + 1e-300
    scaled = magnitudes / 10 ** (np.floor(np.log10(magnitudes)) + 1 - digit_count)
    return np.asarray(np.abs(scaled - scaled.round()) < tolerance * scaled)
