"""The simple methods that a model is compared with. Values have shape (nodes, components)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.pair import MeshPair, NodeChunk
from supermesh_core.mesh.upsampler import Upsampler
from supermesh_core.model.model import INTERPOLATION
from supermesh_core.predictors.fields import Scaling
from supermesh_core.predictors.regression import Kernel
from supermesh_core.study.evaluation.comparison import FieldValues
from supermesh_core.training.regression import RIDGE_STRENGTHS, compute_leave_one_out_errors

# Upsampling matrices onto one case, by the search tree of their source. Its fields share them.
MatrixCache: TypeAlias = dict[cKDTree, csr_matrix]
_NODES_PER_TERM, _CHUNK_SIZE = 2.5, 8192
_MIN_RIDGE_PAIRS, _MAX_RIDGE_NODES = 3, 500_000


def recover_patches(meshes: MeshPair, coarse: Array, is_averaged: bool) -> Array:
    """Fit a quadratic around each coarse node, and average those of the 3 nearest nodes.

    The fit is by least squares with weights `1 / (0.25 + d²)²`, for distances `d` in cell sizes.
    If `is_averaged`, as nodal stresses are, a value is located at the centroid of its cells.
    """
    nodes, axis_count = meshes.coarse, len(meshes.coarse.positions)
    origins, spacing = nodes.positions.T, nodes.spacing.T
    locations = nodes.centres.T if is_averaged else origins
    term_count = (axis_count + 1) * (axis_count + 2) / 2
    neighbour_count = min(int(_NODES_PER_TERM * term_count), len(nodes))
    chunk_coefficients = []
    for rows in np.array_split(np.arange(len(nodes)), 1 + len(nodes) // _CHUNK_SIZE):
        neighbours = nodes.tree.query(origins[rows], list(range(1, neighbour_count + 1)))[1]
        offsets = (locations[neighbours] - origins[rows, None]) / spacing[rows, None]
        terms = _build_quadratic_terms(offsets)
        weighted = (terms / (0.25 + (offsets**2).sum(2, keepdims=True)) ** 2).swapaxes(1, 2)
        gram = weighted @ terms
        gram += 1e-4 * np.diag(np.arange(gram.shape[1]) > 0)
        chunk_coefficients.append(np.linalg.solve(gram, weighted @ coarse[neighbours]))
    coefficients = np.concatenate(chunk_coefficients)

    def evaluate_chunk(chunk: NodeChunk) -> Array:
        neighbours, weights = chunk.upsampler.neighbours, chunk.upsampler.weights
        offsets = meshes.fine.positions[:, chunk.rows].T[:, None] - origins[neighbours]
        terms = _build_quadratic_terms(offsets / spacing[neighbours]) * weights[..., None]
        return np.einsum("nkt,nktc->nc", terms, coefficients[neighbours])

    return np.concatenate(meshes.map_chunks(evaluate_chunk))


def _build_quadratic_terms(offsets: Array) -> Array:
    factors = [np.ones(offsets.shape[:-1]), *np.moveaxis(offsets, -1, 0)]
    return np.stack([a * b for a, b in combinations_with_replacement(factors, 2)], -1)


@dataclass(frozen=True)
class ScaledPair:
    """One field of one pair, scaled by its coarse values, for the fitted baselines."""

    coarse_tree: cKDTree
    fine_tree: cKDTree
    fine_positions: Array
    coarse: Array
    interpolated: Array
    truth: Array

    @classmethod
    def from_values(cls, values: FieldValues) -> ScaledPair:
        assert values.truth is not None
        coarse_nodes, fine_nodes = values.meshes.coarse, values.meshes.fine
        coarse = coarse_nodes.gather_values(values.coarse)
        scale_values = Scaling.from_values([values.field], [coarse]).scale_values
        return cls(
            coarse_nodes.tree,
            fine_nodes.tree,
            fine_nodes.positions.T,
            scale_values([coarse]),
            scale_values([fine_nodes.gather_values(values.interpolated)]),
            scale_values([fine_nodes.gather_values(values.truth)]),
        )


def apply_one_factor(case: ScaledPair, others: Sequence[ScaledPair]) -> Array | None:
    """Interpolation `u` times `sum(mean(u * truth)) / sum(mean(u²))` over the `others`."""
    squares = sum(np.mean(pair.interpolated**2) for pair in others)
    products = sum(np.mean(pair.interpolated * pair.truth) for pair in others)
    return case.interpolated * (products / squares) if squares else None


def apply_ridge_regression(
    case: ScaledPair, others: Sequence[ScaledPair], matrices: MatrixCache
) -> Array | None:
    """A weighted sum of the fine runs of the `others`, with weights fitted to the coarse runs."""
    if len(others) < _MIN_RIDGE_PAIRS or len(case.truth) > _MAX_RIDGE_NODES:
        return None

    def upsample_values(source: cKDTree, values: Array, positions: Array) -> Array:
        if source not in matrices:
            matrices[source] = Upsampler.from_search(source, positions).build_matrix()
        return (matrices[source] @ values).ravel()

    coarse_positions = case.coarse_tree.data
    inputs = np.array([upsample_values(p.coarse_tree, p.coarse, coarse_positions) for p in others])
    outputs = np.array([upsample_values(p.fine_tree, p.truth, case.fine_positions) for p in others])
    kernel = min(
        (Kernel(power=1, intercept=1, width=0, ridge=strength) for strength in RIDGE_STRENGTHS),
        key=lambda candidate: compute_leave_one_out_errors(candidate, inputs, outputs).mean(),
    )
    weights = kernel.solve_weights(case.coarse, inputs, kernel.compute_gram(inputs))
    return (weights @ outputs).reshape(case.truth.shape)


def compute_baselines(
    values: FieldValues, others: Sequence[ScaledPair], matrices: MatrixCache | None = None
) -> dict[str, Array]:
    """Each applicable baseline by name, with a row per point or cell of the fine grid."""
    assert values.truth is not None
    meshes, case = values.meshes, ScaledPair.from_values(values)
    coarse = meshes.coarse.gather_values(values.coarse)
    truth = meshes.fine.gather_values(values.truth)
    scaling = Scaling.from_values([values.field], [coarse])
    # The better of its two variants, so that this baseline is not understated.
    recovered = (recover_patches(meshes, coarse, is_averaged) for is_averaged in (False, True))
    estimates = {
        "3-nearest": meshes.upsample_values(coarse),
        "patch recovery": min(recovered, key=lambda estimate: np.square(estimate - truth).sum()),
    }
    fitted = {
        "one factor": apply_one_factor(case, others),
        "ridge regression": apply_ridge_regression(
            case, others, {} if matrices is None else matrices
        ),
    }
    for name, scaled in fitted.items():
        if scaled is not None:
            estimates[name] = scaling.unscale_values(scaled)[0]
    return {INTERPOLATION: values.interpolated} | {
        name: meshes.fine.scatter_values(estimate) for name, estimate in estimates.items()
    }
