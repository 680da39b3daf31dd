"""Re-solving a result's problem on quadratic elements, refined until its peak converges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.solver import singularities
from supermesh_core.solver.field import ConvergedField, FieldValues
from supermesh_core.solver.geometry import Geometry
from supermesh_core.solver.identification import identify_problem
from supermesh_core.solver.indexing import find_maxima, sum_by_index
from supermesh_core.solver.loads import Loads
from supermesh_core.solver.quadratic_mesh import QuadraticMesh
from supermesh_core.solver.result import CoarseResult, PhysicsError, UnsupportedResultError
from supermesh_core.solver.supports import Supports
from supermesh_core.solver.system import LinearSystem
from supermesh_core.solver.ties import Ties

# By dimension. The tolerance is on the stress jump between cells, relative to the peak.
_TOLERANCES, _MAX_LEVELS = {2: 0.004, 3: 0.02}, {2: 7, 3: 4}
_ADDED_CELL_COUNT, _CELLS_PER_MARK = 16_000, {2: 4, 3: 14}
_MIN_SINGULAR_JUMP = 0.02  # relative to the local stress
_MIN_DIVERGENCE, _MAX_IMBALANCE = 0.1, 0.05
# The band's terms, relative to the local stress: its minimum; on a free-form surface; at a tie.
_MIN_BAND, _ESTIMATED_SURFACE_BAND, _TIE_BAND = 0.015, 0.06, 0.05
_HOT_SPOT_COUNT, _MIN_HOT_SPOT_FRACTION = 3, 0.6


class HotSpot(NamedTuple):
    """A local maximum of the equivalent stress, or a singular location, which has a `cause`."""

    position: Array
    part_index: int
    coarse_value: float
    value: float
    band: float
    cause: str = ""
    node: int = -1  # of the field
    is_slope: bool = False  # on the border of a singular zone


@dataclass(frozen=True)
class ConvergedSolution:
    """The re-solved result.

    Attributes
    ----------
    component_order
        The column of the result's stresses for each component of the field's.
    description
        The problem that was identified.
    unsolved_band
        For a submodel, the relative band of the interpolated values outside it.
    """

    field: ConvergedField
    hot_spots: list[HotSpot]
    component_order: list[int]
    description: str
    unsolved_band: float = 0.0


class _Level(NamedTuple):
    """The solution on one mesh. Stress nodes are the points, once for each adjacent part."""

    mesh: QuadraticMesh
    solution: Array
    stress_cells: Array
    point_indices: Array
    stresses: Array
    equivalents: Array
    jumps: Array  # (cells, nodes): the norm of a cell's stress minus the nodal mean


def solve_converged(result: CoarseResult) -> ConvergedSolution:
    """Recover the problem that `result` solves, and solve it to convergence.

    Raises
    ------
    UnsupportedResultError
        If that is not possible; as `PhysicsError` if the problem is not linear and static.
    """
    try:
        solution = _AdaptiveSolver(result).solve_problem()
    except (np.linalg.LinAlgError, RuntimeError) as error:  # SuperLU raises the latter
        raise UnsupportedResultError("its equations are singular") from error
    if not np.isfinite(solution.field.values.stresses).all():
        raise UnsupportedResultError("its equations are singular")
    return solution


class _AdaptiveSolver:
    def __init__(self, result: CoarseResult) -> None:
        self.problem, self.component_order = identify_problem(result)
        problem, result = self.problem, self.problem.result
        self.coarse_values = result.compute_point_maxima(
            problem.physics.compute_equivalent(result.stresses)
        )
        self.geometry = geometry = Geometry(result, self.coarse_values)
        self.supports = Supports(problem, geometry)
        fixed = self.supports.constrain_corners()
        self.ties = Ties(problem, geometry, problem.mask_loaded_points(fixed))
        fixed[self.ties.point_mask] = np.eye(fixed.shape[1])  # the forces in a tie are no load
        self.loads = Loads(problem, geometry, fixed)
        self.causes = singularities.find_candidates(
            problem, geometry, self.supports, self.loads, self.ties.rim_mask
        )
        self.is_near_cut = result.corner_adjacency @ (result.corner_adjacency @ result.is_cut) > 0
        self.imbalance = 0.0
        corners = result.points[geometry.simplices]
        self.root_sizes = np.linalg.norm(corners - corners.mean(1)[:, None], axis=2).max(1) * 1.6

    def solve_problem(self) -> ConvergedSolution:
        mesh, result = self.geometry.mesh, self.problem.result
        start = mesh.interpolate_root_values(result.solution[self.geometry.simplices])
        level = self._solve_level(mesh, start)
        self._confirm_singularities(level)
        history = [self._find_peak(level)]
        cell_limit = len(mesh.cells) + _ADDED_CELL_COUNT
        for _ in range(_MAX_LEVELS[result.dimension]):
            cells = self._select_cells(level, cell_limit - len(level.mesh.cells))
            if not len(cells):
                break
            mesh, start = level.mesh.bisect_edges(level.mesh.mark_edges(cells), level.solution)
            level = self._solve_level(self.geometry.snap_mesh(mesh), start)
            history.append(self._find_peak(level))
            tolerance = _TOLERANCES[result.dimension] / 2 * history[-1]
            if len(history) > 2 and np.ptp(history[-3:]) < tolerance:
                break
        self._mark_divergence(level, history)
        field = self._build_field(level, history)
        hot_spots = [*self._list_hot_spots(level, field), *self._list_singular_spots()]
        return ConvergedSolution(
            field, hot_spots, self.component_order, self.problem.describe_materials()
        )

    def _solve_level(self, mesh: QuadraticMesh, start: Array) -> _Level:
        problem, geometry = self.problem, self.geometry
        sign, parts = np.sign(problem.fit.constants[0, -1]), geometry.part_indices[mesh.roots]
        system = LinearSystem(mesh, problem.physics, sign * problem.fit.constants[parts])
        solution, self.imbalance = system.solve_equilibrium(
            self.loads.assemble_forces(mesh, system.weights),
            self.supports.constrain_mesh(mesh),
            start,
            self.ties.body_indices[mesh.roots],
            self.ties.assemble_penalty(mesh),
        )
        if self.imbalance > _MAX_IMBALANCE:
            raise PhysicsError(f"{self.imbalance:.0%} of its load is not balanced")
        cell_stresses = sign * system.compute_stresses(solution)
        keys, cells = np.unique(mesh.cells + len(mesh.points) * parts[:, None], return_inverse=True)
        cells = cells.reshape(mesh.cells.shape)
        # Slivers have poor stresses; so do cells much larger than their neighbours.
        lengths = np.linalg.norm(
            np.diff(mesh.points[mesh.cells[:, mesh.shape.edges]], axis=2), axis=3
        )
        weights = system.weights.sum(1) / lengths.max((1, 2)) ** (mesh.shape.dimension + 1)
        weighted = np.insert(cell_stresses, 0, 1, 2) * weights[:, None, None]
        sums = sum_by_index(cells, weighted, len(keys))
        stresses = sums[:, 1:] / sums[:, :1]
        jumps = np.linalg.norm(cell_stresses - stresses[cells], axis=2)
        equivalents = problem.physics.compute_equivalent(stresses)
        return _Level(mesh, solution, cells, keys % len(mesh.points), stresses, equivalents, jumps)

    def _interpolate_corners(self, level: _Level, point_values: Array) -> Array:
        """Interpolate values at the corners of the result to the stress nodes."""
        values = point_values[self.geometry.simplices, None].astype(float)
        return level.mesh.interpolate_root_values(values)[level.point_indices, 0]

    def _confirm_singularities(self, level: _Level) -> None:
        """Drop the candidates that the load does not excite, such as an edge parallel to it."""
        jumps = find_maxima(self.geometry.simplices, level.jumps.max(1)[:, None], len(self.causes))
        scales = np.maximum(self.problem.local_stresses, 0.01 * self.problem.peak)
        self.causes *= (jumps > _MIN_SINGULAR_JUMP * scales) | self.loads.is_concentrated

    def _mark_divergence(self, level: _Level, history: list[float]) -> None:
        """Treat a peak as singular if it grows without slowing, whatever the cause."""
        growths = np.diff(np.log(np.array(history) + 1e-300))
        if len(growths) > 2 and growths[-3:].min() > _MIN_DIVERGENCE:
            node = np.argmax(level.equivalents * self._mask_regular(level))
            root = level.mesh.roots[(level.stress_cells == node).any(1).argmax()]
            self.causes[self.geometry.simplices[root]] = singularities.DIVERGENCE
            history[-2:] = [self._find_peak(level) * factor for factor in (0.9, 1)]

    def _mask_regular(self, level: _Level) -> Array:
        is_regular = self._interpolate_corners(level, (self.causes > 0) | self.is_near_cut) < 0.499
        return is_regular if is_regular.any() else ~is_regular

    def _find_peak(self, level: _Level) -> float:
        return float(level.equivalents[self._mask_regular(level)].max())

    def _select_cells(self, level: _Level, cell_budget: int) -> Array:
        """Return the cells whose error could change the peak, as many as the budget allows."""
        dimension, peak = level.mesh.shape.dimension, self._find_peak(level) + 1e-300
        is_regular = self._mask_regular(level)[level.stress_cells]
        errors = np.sqrt(((level.jumps * is_regular) ** 2).mean(1)) / peak
        values = (level.equivalents[level.stress_cells] * is_regular).max(1) / peak
        # A lower hot spot is refined too, but not the slopes of any.
        corners, local_peaks = self.geometry.simplices[level.mesh.roots], values
        for _ in range(2):
            maxima = find_maxima(corners, local_peaks[:, None], len(self.causes))
            local_peaks = maxima[corners].max(1) + 1e-300
        fractions = np.minimum((values + errors) / local_peaks, 1)
        scores = 2 * errors * local_peaks**2 * fractions**8
        count = min(
            (scores > _TOLERANCES[dimension]).sum(), cell_budget // 2 // _CELLS_PER_MARK[dimension]
        )
        return np.argsort(-scores, kind="stable")[: max(count, 0)]

    def _build_field(self, level: _Level, history: list[float]) -> ConvergedField:
        problem, mesh, equivalents = self.problem, level.mesh, level.equivalents
        counts = np.bincount(level.stress_cells.ravel())
        jumps = np.sqrt(np.bincount(level.stress_cells.ravel(), level.jumps.ravel() ** 2) / counts)
        uncertainty = (
            _MIN_BAND + self.loads.unexplained_work + self.imbalance + problem.relative_misfit
        )
        if len(history) > 1:
            uncertainty += abs(history[-1] / history[-2] - 1) / 2
        is_estimated = np.zeros(len(self.causes), bool)
        is_estimated[self.geometry.boundary.facets[self.geometry.is_estimated]] = True
        uncertainties = uncertainty + self._interpolate_corners(
            level, _ESTIMATED_SURFACE_BAND * is_estimated + _TIE_BAND * self.ties.point_mask
        )
        singularity = self._interpolate_corners(level, self.causes > 0)
        is_singular = singularity > 0.499
        # An unbounded stress has no meaningful value, so it must not hide the peak that has one.
        limits = np.maximum(
            self._interpolate_corners(level, self.coarse_values), 0.95 * history[-1]
        )
        factors = np.where(is_singular, limits / np.maximum(equivalents, limits + 1e-300), 1)
        bands = np.hypot(np.where(is_singular, 1, uncertainties) * equivalents, jumps / 2)
        solution = level.solution[level.point_indices]
        solution_band = uncertainty * np.linalg.norm(solution - solution.mean(0), axis=1).max()
        values = FieldValues(
            solution,
            level.stresses * factors[:, None],
            bands[:, None],
            np.full((len(solution), 1), solution_band),
            singularity[:, None],
            1 - self._interpolate_corners(level, self.is_near_cut)[:, None],
        )
        parts, sizes = self.geometry.part_indices[mesh.roots], self.root_sizes[mesh.roots]
        return ConvergedField(
            mesh.points[level.point_indices], level.stress_cells, parts, sizes, values
        )

    def _list_hot_spots(self, level: _Level, field: ConvergedField) -> Iterator[HotSpot]:
        """Yield the highest maxima that a valley separates, and the maximum of each part."""
        values = level.equivalents * self._mask_regular(level)
        owners = np.zeros(len(values), int)
        owners[field.cells] = np.arange(len(field.cells))[:, None]
        parts, peak = field.part_indices[owners], values.max()
        coarse_tree = cKDTree(self.problem.result.points)
        components = _label_level_set(field.cells, values > _MIN_HOT_SPOT_FRACTION * peak)
        order = np.argsort(-values, kind="stable")
        maxima = order[np.sort(np.unique(components[order], return_index=True)[1])]
        maxima = maxima[values[maxima] > _MIN_HOT_SPOT_FRACTION * peak][:_HOT_SPOT_COUNT]
        part_maxima = order[np.unique(parts[order], return_index=True)[1]]
        for node in sorted({*maxima, *part_maxima}, key=lambda node: -values[node]):
            position, size = field.points[node], field.root_sizes[owners[node]]
            nearby = coarse_tree.query_ball_point(position, size)
            is_in_part = np.isin(
                nearby, self.geometry.simplices[self.geometry.part_indices == parts[node]]
            )
            coarse_value = self.coarse_values[nearby][is_in_part].max(initial=0)
            band, is_slope = field.values.bands[node, 0], field.values.singularity[node, 0] > 0.35
            part_index = int(parts[node])
            yield HotSpot(
                position, part_index, coarse_value, values[node], band, "", node, is_slope
            )

    def _list_singular_spots(self) -> Iterator[HotSpot]:
        """Yield the point with the highest coarse stress for each cause."""
        geometry = self.geometry
        for cause in np.unique(self.causes[self.causes > 0]):
            point = np.argmax(np.where(self.causes == cause, self.coarse_values, -1))
            part_index = geometry.part_indices[(geometry.simplices == point).any(1).argmax()]
            position, value = geometry.result.points[point], self.coarse_values[point]
            yield HotSpot(position, part_index, value, np.inf, np.inf, singularities.CAUSES[cause])


def _label_level_set(cells: Array, is_inside: Array) -> Array:
    """Label the connected components of the nodes in `is_inside`; every other node has its own."""
    incidence = csr_matrix(
        Cells.from_table(cells).build_incidence(len(is_inside)).multiply(is_inside)
    )
    incidence.eliminate_zeros()
    return connected_components(incidence.T @ incidence, directed=False)[1]
