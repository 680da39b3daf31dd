"""Detection of nodal values that were L2-projected from the cells, rather than averaged.

With M the consistent and D the lumped mass matrix, a projection is M^-1 D times the average. That
amplifies the shortest wavelengths by up to dimension + 2, and a general model would sharpen them
again. No single spectral ratio separates the two cases, so a small perceptron scores the
high-pass residuals around each node. `benchmarks/projection.py` fits its weights.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor
from supermesh_core.mesh.nodes import Nodes

WEIGHTS_PATH = Path(__file__).with_name("projection_weights.json")
_FILTER_ORDER = 4
_MIN_NOISE = 0.005  # relative to the field's norm; on a smoother field the two cases are equal
_EPSILON = 1e-14


def compute_projection_score(nodes: Nodes, values: Array) -> float:
    """Return a score that is positive if `values` appear to be projected, and otherwise 0.

    `nodes` are the points of linear triangles or tetrahedra, and `values` has shape (nodes, 1).
    """
    noise = np.linalg.norm(values - compute_local_mean(nodes, values))
    if noise <= _MIN_NOISE * np.linalg.norm(values):
        return 0.0
    features, node_weights = compute_projection_features(nodes, values)
    return max(float(node_weights @ apply_perceptron(_read_layers(), features)), 0.0)


def compute_local_mean(nodes: Nodes, values: Array) -> Array:
    """Return the mean over each node's cells of their mean `values`, shape (nodes, columns)."""
    graph = nodes.adjacency
    return graph @ values / np.add.reduceat(graph.data, graph.indptr[:-1])[:, None]


def compute_projection_features(nodes: Nodes, values: Array) -> tuple[Array, Array]:
    """Return features of shape (nodes, features), and node weights that sum to 1.

    Both are invariant to rotation, to the length unit and to the scale of `values`.
    """
    mesh, values = nodes.mesh, values / np.abs(values).max()
    assert mesh.cells.table is not None
    edges = mesh.points[mesh.cells.table[:, 1:]] - mesh.points[mesh.cells.table[:, :1]]
    volumes = np.abs(np.linalg.det(edges @ edges.swapaxes(1, 2)))[:, None] ** 0.5
    volumes = volumes / (volumes.mean() or 1) + _EPSILON
    incidence = nodes.select_rows(mesh.incidence.T.tocsr())
    node_volumes, cell_counts = incidence @ volumes, incidence.getnnz(1)[:, None]

    def average(x: Array) -> Array:
        return compute_local_mean(nodes, x)

    def average_by_volume(x: Array) -> Array:
        return incidence @ (volumes * (incidence.T @ x)) / (node_volumes * (mesh.dimension + 1))

    residuals = np.hstack([*_high_pass(average, values), *_high_pass(average_by_volume, values)])
    energies = average(residuals**2) + _EPSILON
    energy, amplitudes = energies[:, :1], energies[:, 0] ** 0.5
    # A linear field leaves a residual too: which one depends on where its values are located.
    gradients = _fit_gradients(average, nodes.positions.T, values)
    linear_residuals = [
        ((positions - average(positions)) * gradients).sum(1)
        for positions in (nodes.positions.T, nodes.centres.T)
    ]
    is_on_boundary = nodes.select_rows(mesh.is_on_boundary)[:, None].astype(float)
    log_volumes = np.log(node_volumes / cell_counts)
    features = [
        residuals / energies**0.5,
        np.log(energies[:, 1:] / energy),
        np.log(average(energies[:, [0, _FILTER_ORDER - 1]]) / energy),
        np.log(energy / (average(values**2) + _EPSILON)) / 4,
        *(np.arcsinh(residual / amplitudes) for residual in linear_residuals),
        np.arcsinh(np.linalg.norm(gradients, axis=1) * nodes.sizes / amplitudes),
        is_on_boundary,
        average(is_on_boundary),
        np.log(cell_counts),
        3 * np.abs(average(log_volumes**2) - average(log_volumes) ** 2) ** 0.5,
        np.full(len(nodes), mesh.dimension - 2),
    ]
    # Unloaded regions hold only round-off, and a few singular nodes must not dominate.
    node_weights = np.minimum(amplitudes, np.quantile(amplitudes, 0.75))
    return np.column_stack(features).astype(np.float32), node_weights / node_weights.sum()


def apply_perceptron(layers: Sequence[tuple[Tensor, Tensor]], features: Tensor) -> Tensor:
    """Apply ReLU `layers` of (matrix, bias) to the last axis of `features`, and drop that axis."""
    for matrix, bias in layers[:-1]:
        features = (features @ matrix + bias).clip(min=0)
    matrix, bias = layers[-1]
    return (features @ matrix + bias)[..., 0]


def _high_pass(average: Callable[[Array], Array], values: Array) -> list[Array]:
    """Return (I - average)^k values, for k from 1 to `_FILTER_ORDER`."""
    return [values := values - average(values) for _ in range(_FILTER_ORDER)]


def _fit_gradients(average: Callable[[Array], Array], positions: Array, values: Array) -> Array:
    """Return the least-squares gradient cov(x, x)^-1 cov(x, u) at each node, (nodes, axes)."""
    (node_count, axis_count), means = positions.shape, average(positions)
    products = (positions[:, :, None] * positions[:, None]).reshape(node_count, -1)
    covariances = average(products).reshape(node_count, axis_count, axis_count)
    covariances -= means[:, :, None] * means[:, None]
    damping = 1e-6 * np.abs(np.trace(covariances, axis1=1, axis2=2)) + _EPSILON
    covariances += damping[:, None, None] * np.eye(axis_count)
    right_sides = average(positions * values) - means * average(values)
    return np.linalg.solve(covariances, right_sides[..., None])[..., 0]


@cache
def _read_layers() -> list[tuple[Array, Array]]:
    layers = json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))
    return [(np.array(matrix, np.float32), np.array(bias, np.float32)) for matrix, bias in layers]
