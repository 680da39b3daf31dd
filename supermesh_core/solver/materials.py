"""The material constants of each part, fitted to a result's solution and stress."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.solver.discretization import Discretization, average_over_cells
from supermesh_core.solver.indexing import assemble_matrix, sum_by_index
from supermesh_core.solver.physics import PLANE_STRESS, Physics
from supermesh_core.solver.result import CoarseResult

TYPICAL_CONSTANTS = np.array([1.5, 1.0])  # Poisson's ratio 0.3
# CalculiX 2.20 extrapolates a linear wedge's two points to its nodes in turns, not by their side.
_CALCULIX_WEDGE = np.tile([[1.1455, -0.1455], [-0.1455, 1.1455]], (3, 1))
_PRIOR_WEIGHT = 1e-8  # decides only the constants that the result leaves open


class Recovery(NamedTuple):
    """One way in which solvers compute the stress that they write.

    `strains` (cells, stress rows, components) and `weights` (cells,) have an entry for each block.
    `stresses` are the values that their weighted means should reproduce.
    """

    strains: list[Array]
    weights: list[Array]
    stresses: Array


class MaterialFit(NamedTuple):
    """`constants` has a row for each part. `residuals` is the written minus the fitted stress."""

    constants: Array
    residuals: Array

    @property
    def residual_norm(self) -> float:
        return float(np.linalg.norm(self.residuals))


def list_recoveries(elements: Discretization, strains: Sequence[Array]) -> Iterator[Recovery]:
    """Yield the usual recoveries, the most common first.

    These are cell values; plain and volume-weighted means of extrapolated values; an L2 projection;
    and means of linearly extrapolated values, of values at the nodes, and of cell values.
    """
    result, rules = elements.result, elements.integrations
    volumes = [rule.weights.sum(1) for rule in rules]
    ones = list(map(np.ones_like, volumes))
    means = [average_over_cells(e, rule.weights) for e, rule in zip(strains, rules, strict=True)]
    if result.has_cell_stresses:
        yield Recovery(means, ones, result.stresses)
        return

    def extrapolate_strains(is_linear: bool) -> list[Array]:
        values = []
        for block, rule, block_strains in zip(result.blocks, rules, strains, strict=True):
            has_few_points = len(rule.coordinates) < block.shape.node_count
            basis = block.shape.linear if is_linear or has_few_points else block.shape
            fit = np.linalg.pinv(basis.evaluate_functions(rule.coordinates), 1e-10)
            values.append(basis.evaluate_functions(block.shape.nodes) @ fit @ block_strains)
        return values

    extrapolated = extrapolate_strains(False)
    yield Recovery(extrapolated, ones, result.stresses)
    if any(block.shape.node_count == 6 == 2 * result.dimension for block in result.blocks):
        pairs = zip(result.blocks, strains, extrapolated, strict=True)
        values = [_CALCULIX_WEDGE @ e if b.shape.node_count == 6 else v for b, e, v in pairs]
        yield Recovery(values, ones, result.stresses)
    yield Recovery(extrapolated, volumes, result.stresses)
    if all(block.shape.is_simplex and block.shape.order == 1 for block in result.blocks):
        yield Recovery(extrapolated, volumes, _apply_mass(result, volumes))
        return
    yield Recovery(extrapolate_strains(True), ones, result.stresses)
    at_nodes = list(map(elements.compute_nodal_strains, result.blocks))
    yield Recovery(at_nodes, ones, result.stresses)
    repeated = [m.repeat(e.shape[1], 1) for m, e in zip(means, extrapolated, strict=True)]
    yield Recovery(repeated, ones, result.stresses)


def fit_components(result: CoarseResult, physics: Physics, recovery: Recovery) -> MaterialFit:
    """Fit all constants of all parts to the stress components, by linear least squares."""
    rows, parts, strains = _average_by_part(result, recovery, recovery.strains)
    columns, stresses = np.einsum("mkl,el->ekm", physics.bases, strains), recovery.stresses
    prior = TYPICAL_CONSTANTS[-len(physics.bases) :]
    if physics is PLANE_STRESS:
        # CalculiX solves plane stress in a solid layer. Its normal stress adds nu / (1 - nu) of
        # itself to the other two, and this third constant takes that factor.
        normal = stresses[rows, 2] / np.bincount(rows)[rows]
        scale = np.linalg.norm(columns) / np.linalg.norm(stresses)
        columns = np.dstack([columns, np.outer(scale * normal, [1, 1, 0, 0, 0, 0])])
        stresses, prior = stresses * [1, 1, 0, 1, 1, 1], np.append(prior, 0)
    constants, residuals = _solve_least_squares(result, rows, parts, columns, stresses, prior)
    return MaterialFit(constants[:, : len(physics.bases)], residuals)


def fit_scales(
    result: CoarseResult, physics: Physics, recovery: Recovery, unit_constants: Array
) -> MaterialFit:
    """Fit a factor on `unit_constants` for each part, to components or to equivalent values."""
    stresses = [e @ np.tensordot(unit_constants, physics.bases, 1) for e in recovery.strains]
    rows, parts, means = _average_by_part(result, recovery, stresses)
    candidates = [means]
    if not result.has_components:  # solvers average either the components or the equivalent value
        equivalents = [physics.compute_equivalent(values)[..., None] for values in stresses]
        candidates = [physics.compute_equivalent(means)[:, None]]
        candidates.append(_average_by_part(result, recovery, equivalents)[2])
    fits = []
    for values in candidates:
        scales, residuals = _solve_least_squares(
            result, rows, parts, values[..., None], recovery.stresses, np.ones(1)
        )
        fits.append(MaterialFit(scales * unit_constants, residuals))
    return min(fits, key=lambda fit: fit.residual_norm)


def average_like_solver(elements: Discretization, values: Sequence[Array]) -> Array:
    """Turn `values` (cells, points, components) into stress rows, in the most common way."""
    recovery = next(list_recoveries(elements, values))
    rows, _, terms = _average_by_part(elements.result, recovery, recovery.strains)
    return sum_by_index(rows, terms, len(recovery.stresses))


def find_shear_order(elements: Discretization) -> list[int]:
    """Return the column of the stresses for each component in VTK's order."""
    result = elements.result
    strains = average_like_solver(elements, elements.compute_strains(np.zeros(0)))
    products = strains[:, 3:].T @ result.stresses[:, 3:]
    scores = {order: products[range(3), order].sum() for order in permutations(range(3))}
    tolerance = 1e-6 * np.linalg.norm(strains) * np.linalg.norm(result.stresses)
    order = next(o for o, score in scores.items() if score >= max(scores.values()) - tolerance)
    return [0, 1, 2, *(3 + index for index in order)]


def _apply_mass(result: CoarseResult, volumes: Sequence[Array]) -> Array:
    """Turn an L2 projection on linear simplices into the volume-weighted means of its cells."""
    sums = np.zeros((len(result.stresses), result.stresses.shape[1] + 1))
    for block, block_volumes in zip(result.blocks, volumes, strict=True):
        values = np.insert(result.stresses, 0, 1, 1)[block.stress_rows]
        values = (values + values.sum(1, keepdims=True)) * block_volumes[:, None, None]
        sums += sum_by_index(block.stress_rows, values, len(sums))
    return sums[:, 1:] / sums[:, :1]


def _average_by_part(
    result: CoarseResult, recovery: Recovery, values: Sequence[Array]
) -> tuple[Array, Array, Array]:
    """Return each pair of a stress row and an adjacent part, and that part's term of the mean."""
    keys, weights = [], []
    for block, cell_weights in zip(result.blocks, recovery.weights, strict=True):
        keys.append((block.stress_rows * result.part_count + block.part_indices[:, None]).ravel())
        weights.append(cell_weights.repeat(block.stress_rows.shape[1]))
    pairs, indices = np.unique(np.concatenate(keys), return_inverse=True)
    rows, parts = np.divmod(pairs, result.part_count)
    entry_weights = np.concatenate(weights)
    entry_weights /= np.bincount(rows[indices], entry_weights)[rows[indices]]
    entries = np.vstack([v.reshape(-1, v.shape[2]) for v in values]) * entry_weights[:, None]
    return rows, parts, sum_by_index(indices, entries, len(pairs))


def _solve_least_squares(
    result: CoarseResult, rows: Array, parts: Array, columns: Array, stresses: Array, prior: Array
) -> tuple[Array, Array]:
    """`columns` has shape (pairs, components, constants). Return the constants and residuals."""
    _, component_count, constant_count = columns.shape
    is_checked = np.ones(len(stresses), bool)
    for block in () if result.has_cell_stresses else result.blocks:
        is_checked[block.stress_rows[result.is_cut[block.nodes]]] = False
    matrix = assemble_matrix(
        columns * is_checked[rows, None, None],
        rows[:, None, None] * component_count + np.arange(component_count)[:, None],
        parts[:, None, None] * constant_count + np.arange(constant_count),
        stresses.size,
        result.part_count * constant_count,
    )
    target, prior = (stresses * is_checked[:, None]).ravel(), np.tile(prior, result.part_count)
    gram, moments = (matrix.T @ matrix).toarray(), matrix.T @ target
    prior = prior * (prior @ moments) / (prior @ gram @ prior + 1e-300)
    weight = _PRIOR_WEIGHT * gram.diagonal().max() + 1e-300
    constants = np.linalg.solve(gram + weight * np.eye(len(gram)), moments + weight * prior)
    residuals = (target - matrix @ constants).reshape(stresses.shape)
    return constants.reshape(-1, constant_count), residuals
