"""The pressures, tractions and body forces behind a result's nodal forces."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, diags
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.indexing import apply_blocks, assemble_matrix, sum_by_index
from supermesh_core.solver.problem import LinearProblem
from supermesh_core.solver.quadratic_mesh import QuadraticMesh
from supermesh_core.solver.result import PhysicsError
from supermesh_core.solver.shapes import (
    build_simplex_rule,
    compute_area_vectors,
    get_quadratic_simplex,
)
from supermesh_core.solver.supports import mask_round_numbers

_MAX_UNEXPLAINED_WORK = 0.03
_MAX_ROUGHNESS, _SMOOTHING_COUNT, _ROUND_TOLERANCE = 0.2, 4, 3e-4
# On a cylinder, a pressure is nearly an affine traction. The ridge keeps the two from cancelling,
# and makes the uniform pressure win; the iterations remove its bias.
_CURVED_RIDGE, _PLANE_RIDGE, _PRESSURE_RIDGE, _RIDGE_ITERATION_COUNT = 0.02, 1e-5, 1e-10, 4
# A point force counts as concentrated from this stress on, relative to the local stress.
_MIN_POINT_STRESS = 0.15


class _FaceLoads(NamedTuple):
    """A pressure and a traction at each corner of each face.

    The true face differs in area from the faceted one. `keeps_force` tells where the traction is
    scaled to keep its resultant.
    """

    pressures: Array
    tractions: Array
    keeps_force: Array


class Loads:
    """A smooth load that is statically equivalent to the nodal forces.

    Rounding makes small forces at all points. They balance each other, so they are kept, as a
    body force; without them the loads of a slender part would be wrong.

    Parameters
    ----------
    fixed
        The projector onto the supported directions of each point. The forces along those are
        reactions.

    Attributes
    ----------
    is_loaded, is_concentrated
        The points with a significant force, and those at which it is a point or line load.
    unexplained_work
        The work of the forces that were discarded as an artefact, relative to the total.
    """

    def __init__(self, problem: LinearProblem, geometry: Geometry, fixed: Array) -> None:
        self._problem, self._geometry, result = problem, geometry, problem.result
        self._faces, self._free = result.faces, np.eye(fixed.shape[1]) - fixed
        self._weights = np.linalg.norm(self._faces.area_vectors, axis=2)
        forces = self._remove_reactions(problem.forces)
        self.is_loaded = problem.mask_loaded_points(fixed)
        self.unexplained_work = 0.0
        if not problem.is_balanced:
            forces = self._discard_artefacts(forces)
        self._free = self._free * ~result.is_cut[:, None, None]
        face_mask, self._face_loads, remainder = self._choose_simple_loads(forces)
        is_smoothed = self._add_varying_tractions(face_mask, remainder, forces)
        remainder = forces - self._integrate_loads(self._face_loads)
        stresses = np.linalg.norm(self._remove_reactions(remainder), axis=1)
        limits = np.where(is_smoothed, problem.peak, _MIN_POINT_STRESS * problem.local_stresses)
        self.is_concentrated = self.is_loaded & (stresses > limits * problem.areas)
        remainder = remainder - apply_blocks(fixed, remainder)
        remainder *= ~is_smoothed[:, None]
        cut_forces = remainder * result.is_cut[:, None]  # the filter would move them inward
        self._point_forces = cut_forces + problem.elements.filter_forces(remainder - cut_forces)

    def assemble_forces(self, mesh: QuadraticMesh, weights: Array) -> Array:
        """Return the nodal forces on `mesh`, whose quadrature `weights` are (cells, points)."""
        return self._assemble_face_forces(mesh) + self._assemble_body_forces(mesh, weights)

    def _remove_reactions(self, forces: Array) -> Array:
        return apply_blocks(self._free, forces)

    def _discard_artefacts(self, forces: Array) -> Array:
        problem, result = self._problem, self._problem.result
        is_kept = self.is_loaded | result.is_cut
        solution = result.solution
        if result.is_cut.any():  # the rigid motion of a submodel is no measure of its load
            solution = solution - problem.physics.fit_rigid_motion(result.points, solution)
        work = (forces * solution)[~is_kept].sum() / (problem.total_forces * solution).sum()
        self.unexplained_work = abs(float(work))
        is_inner_load = self.is_loaded & result.is_interior_corner
        if self.unexplained_work > _MAX_UNEXPLAINED_WORK or is_inner_load.mean() > 0.02:
            raise PhysicsError(
                "its interior is not in static equilibrium, as with inertia, thermal strain, "
                "plasticity or an unknown element type"
            )
        return forces * is_kept[:, None]

    def _list_face_masks(self) -> list[Array]:
        """Return the faces whose corners are all loaded; and those plus mostly loaded surfaces."""
        corners, geometry = self._faces.corners, self._geometry
        is_hidden = np.abs(self._free).max((1, 2)) < 1e-6
        is_touched = self.is_loaded[corners].any(1)
        is_covered = (self.is_loaded | is_hidden)[corners].all(1) & is_touched
        labels = np.zeros(len(corners), int)
        labels[geometry.face_indices] = geometry.labels[: len(geometry.face_indices)] + 1
        counts = np.bincount(labels).clip(1)
        fractions = np.bincount(labels, self.is_loaded[corners].mean(1)) / counts
        # A bending or twisting traction passes through zero.
        extended = is_covered | (fractions[labels] > 0.49) & (labels > 0)
        return [is_covered, extended][: 1 + (extended != is_covered).any()]

    def _integrate_loads(self, loads: _FaceLoads) -> Array:
        faces = self._faces
        values = faces.functions @ loads.tractions * self._weights[..., None]
        pressure_forces = self._compute_pressure_forces(faces.positions, faces.area_vectors)
        values += faces.functions @ loads.pressures[..., None] * pressure_forces
        return sum_by_index(faces.corners, faces.functions.T @ values, len(self._free))

    def _compute_pressure_forces(self, positions: Array, area_vectors: Array) -> Array:
        """For a potential, the counterpart of a pressure is a uniform flux."""
        physics = self._problem.physics
        if not physics.is_elastic:
            return np.linalg.norm(area_vectors, axis=-1, keepdims=True)
        return -area_vectors * physics.compute_measure(positions)[..., None]

    def _choose_simple_loads(self, forces: Array) -> tuple[Array, _FaceLoads, Array]:
        """Return the faces, loads and remainder of the first fit within the noise, or the best."""
        candidates = []
        for is_uniform, face_mask in product([True, False], self._list_face_masks()):
            loads = self._fit_simple_loads(face_mask, forces, is_uniform)
            remainder = self._remove_reactions(forces - self._integrate_loads(loads))
            if (np.linalg.norm(remainder, axis=1) <= 2 * self._problem.force_thresholds).all():
                return face_mask, loads, remainder
            candidates.append((face_mask, loads, remainder))
        # The fit with more factors must be clearly better.
        errors = np.array([np.abs(remainder).sum() for *_, remainder in candidates])
        errors[len(errors) // 2 :] *= 1.5
        return candidates[errors.argmin()]

    def _label_regions(self, face_mask: Array) -> Array:
        """Number the smooth, connected regions of the masked faces."""
        geometry, graph = self._geometry, self._geometry.boundary
        first, second = geometry.face_indices[graph.first], geometry.face_indices[graph.second]
        is_linked = face_mask[first] & face_mask[second] & (geometry.ridge_angles == 0)
        regions = np.zeros(len(face_mask), int)
        regions[geometry.face_indices] = graph.label_components(is_linked | (first == second))
        return np.unique(regions[face_mask], return_inverse=True)[1]

    def _fit_simple_loads(self, face_mask: Array, forces: Array, is_uniform: bool) -> _FaceLoads:
        """Fit an affine pressure and an affine traction to each region of the masked faces.

        With `is_uniform`, a curved region gets only a uniform pressure.
        """
        faces, count, shape = self._faces, forces.shape[1], self._faces.corners.shape
        loads = _FaceLoads(np.zeros(shape), np.zeros((*shape, count)), np.ones(shape[0], bool))
        if not face_mask.any():
            return loads
        regions, corners = self._label_regions(face_mask), faces.corners[face_mask]
        weights, vectors = self._weights[face_mask], faces.area_vectors[face_mask]
        areas, positions = weights.sum(1), faces.positions[face_mask]

        def average_regions(values: Array) -> Array:
            sums = sum_by_index(regions, values * areas[:, None], regions.max() + 1)
            return (sums / np.bincount(regions, areas)[:, None])[regions]

        offsets = self._problem.result.points[corners] - average_regions(positions.mean(1))[:, None]
        radii = np.sqrt(average_regions((offsets**2).sum(2).mean(1, keepdims=True)))
        terms = np.insert(offsets / radii[:, None], 0, 1, 2)
        normals = vectors.sum(1) / areas[:, None]
        is_plane = np.linalg.norm(average_regions(normals), axis=1) > 1 - 1e-6
        # For each quadrature point and component: the force of a unit pressure, then of tractions.
        pressure_forces = self._compute_pressure_forces(positions, vectors)[..., None]
        units = np.concatenate([pressure_forces, weights[..., None, None] * np.eye(count)], 3)
        columns = np.einsum("qc,fqt,fqij->fcitj", faces.functions, faces.functions @ terms, units)
        columns[is_plane, :, :, 1:, 0] = 0  # on a plane, these repeat a traction
        ridges, layout = np.full(regions.max() + 1, _CURVED_RIDGE), columns.shape[3:]
        ridges[regions[is_plane]] = _PLANE_RIDGE
        columns = columns.reshape(*columns.shape[:3], -1)
        ridges[regions[~is_plane & is_uniform]] = 1e9
        solution = self._solve_regions(regions, corners, columns, forces, ridges)
        values = terms @ solution.reshape(-1, *layout)
        loads.pressures[face_mask], loads.tractions[face_mask] = values[..., 0], values[..., 1:]
        if self._problem.physics.dimension == 3:
            # On a plane face, keep the force or the force per area: whichever is a round number.
            normal_tractions = -values[..., :1] * normals[:, None]
            means = average_regions((normal_tractions + values[..., 1:]).mean(1))
            stresses = np.linalg.norm(means, axis=1)
            is_stress = mask_round_numbers(stresses, 2, _ROUND_TOLERANCE)
            totals = stresses * np.bincount(regions, areas)[regions]
            is_force = mask_round_numbers(totals, 2, _ROUND_TOLERANCE)
            loads.keeps_force[face_mask] = ~(is_plane & is_stress)
            is_converted = is_plane & is_force & ~is_stress
            rows = np.flatnonzero(face_mask)[is_converted]
            loads.tractions[rows] += normal_tractions[is_converted]
            loads.pressures[rows] = 0
        return loads

    def _solve_regions(
        self, regions: Array, corners: Array, columns: Array, forces: Array, ridges: Array
    ) -> Array:
        """Return each face's factors on `columns`, shape (faces, corners, axes, factors)."""
        count, size = columns.shape[2:]
        scales = 1 / np.sqrt(self._problem.areas + 1e-300)[:, None]
        columns = columns * scales[corners][..., None]
        matrix = assemble_matrix(
            self._free[corners] @ columns,
            corners[..., None, None] * count + np.arange(count)[:, None],
            regions[:, None, None, None] * size + np.arange(size),
            forces.size,
            (regions.max() + 1) * size,
        )
        norms = np.bincount(regions, (columns[..., 1] ** 2).sum((1, 2)))
        penalties = np.outer(norms * ridges, np.ones(size))
        penalties[:, 0] = _PRESSURE_RIDGE * norms
        factors = splu((matrix.T @ matrix + diags(penalties.ravel())).tocsc())
        solution = np.zeros(matrix.shape[1])
        for _ in range(_RIDGE_ITERATION_COUNT):
            solution += factors.solve(matrix.T @ ((forces * scales).ravel() - matrix @ solution))
        return solution.reshape(-1, size)[regions]

    def _add_varying_tractions(self, face_mask: Array, remainder: Array, forces: Array) -> Array:
        """Spread `remainder` over the faces where it exceeds the noise. Return their points."""
        faces, problem, point_count = self._faces, self._problem, len(remainder)
        corners = faces.corners[face_mask]
        entries = np.einsum(
            "qa,qb,fq->fab", faces.functions, faces.functions, self._weights[face_mask]
        )
        mass = assemble_matrix(entries, corners[..., None], corners[:, None], *[point_count] * 2)
        groups, areas = connected_components(mass, directed=False)[1], mass @ np.ones(point_count)
        is_large = np.linalg.norm(remainder, axis=1) > 2 * problem.force_thresholds
        is_smoothed, field = np.zeros(point_count, bool), np.zeros(remainder.shape)
        for group in np.unique(groups[is_large & (areas > 0)]):
            points = np.flatnonzero(groups == group)
            loaded = forces[points[self.is_loaded[points]]]
            # Equal forces on all nodes of a face stand for a uniform traction.
            is_even = np.ptp(loaded, axis=0).max() < 0.02 * np.abs(loaded).max()
            modes = problem.physics.build_rigid_modes(problem.result.points[points])
            field[points] = _spread_forces(
                mass[points][:, points],
                remainder[points],
                forces[points],
                self._free[points] @ modes,
                is_even,
            )
            is_smoothed[points] = True
        self._face_loads.tractions[face_mask] += field[corners]
        return is_smoothed & ~problem.result.is_cut

    def _assemble_face_forces(self, mesh: QuadraticMesh) -> Array:
        geometry, faces, loads = self._geometry, self._faces, self._face_loads
        is_face_loaded = np.abs(loads.pressures).sum(1) + np.abs(loads.tractions).sum((1, 2)) > 0
        cells, local, facets = mesh.select_faces(is_face_loaded[geometry.face_indices])
        face_indices, nodes = geometry.face_indices[facets], mesh.cells[cells[:, None], local]
        shape = get_quadratic_simplex(mesh.shape.dimension - 1)
        coordinates, weights = build_simplex_rule(shape.dimension, 3)
        functions = shape.evaluate_functions(coordinates)
        vectors = compute_area_vectors(shape.compute_jacobians(mesh.points[nodes], coordinates))
        vectors = vectors * weights[:, None]
        areas, face_count = np.linalg.norm(vectors, axis=2), len(faces.corners)
        totals = np.bincount(face_indices, areas.sum(1), face_count)
        scales = self._weights.sum(1)[face_indices] / totals[face_indices]
        areas *= np.where(loads.keeps_force[face_indices], scales, 1)[:, None]
        is_same = (
            geometry.simplices[mesh.roots[cells], :, None] == faces.corners[face_indices, None]
        )
        interpolation = functions @ mesh.node_weights[cells[:, None], local]
        interpolation = interpolation @ (is_same / is_same.sum(2, keepdims=True).clip(1))
        values = interpolation @ loads.tractions[face_indices] * areas[..., None]
        pressure_forces = self._compute_pressure_forces(functions @ mesh.points[nodes], vectors)
        values += interpolation @ loads.pressures[face_indices, :, None] * pressure_forces
        return sum_by_index(nodes, functions.T @ values, len(mesh.points))

    def _assemble_body_forces(self, mesh: QuadraticMesh, weights: Array) -> Array:
        problem, geometry, shape = self._problem, self._geometry, mesh.shape
        coordinates, size = shape.build_quadrature()[0], shape.corner_count
        functions = shape.evaluate_functions(coordinates)
        terms = problem.result.build_affine_terms(functions @ mesh.points[mesh.cells])
        values = terms @ problem.body_forces[geometry.part_indices[mesh.roots]] * weights[..., None]
        # The dual basis of the linear functions spreads a point force, and keeps its moments.
        corners = problem.result.points[geometry.simplices]
        volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
        totals = np.bincount(geometry.simplices.ravel(), volumes.repeat(size))
        shares = (volumes[:, None] / totals[geometry.simplices])[..., None]
        densities = ((size + 1) * np.eye(size) - 1) @ (
            self._point_forces[geometry.simplices] * shares
        )
        fractions = np.abs(np.linalg.det(mesh.root_weights))[:, None, None]
        root_weights = shape.linear.evaluate_functions(coordinates) @ mesh.root_weights
        values += root_weights @ densities[mesh.roots] * fractions
        return sum_by_index(mesh.cells, functions.T @ values, len(mesh.points))


def _spread_forces(
    mass: csr_matrix, forces: Array, totals: Array, modes: Array, is_even: bool
) -> Array:
    """Return nodal tractions with the resultants of `forces` along `modes`.

    They are smoothed if they oscillate by much of the whole load, `totals`, as in a tie.
    """
    areas = (mass @ np.ones(len(forces)))[:, None]
    tractions = forces / areas * (not is_even)
    defects = tractions - mass @ tractions / areas
    is_rough = (areas * defects**2).sum() > _MAX_ROUGHNESS**2 * (totals**2 / areas).sum()
    for _ in range(0 if is_even else _SMOOTHING_COUNT):
        smoothed = mass @ tractions / areas
        tractions = smoothed if is_rough else tractions + forces / areas - smoothed
    flat = modes.reshape(forces.size, -1)
    gram = flat.T @ (mass @ modes.reshape(len(forces), -1)).reshape(flat.shape)
    resultants = flat.T @ (forces - mass @ tractions).ravel()
    return tractions + modes @ np.linalg.lstsq(gram, resultants, rcond=1e-9)[0]
