"""The geometric inputs of the general network: scalars and vectors, in local cell sizes.

A solver's nodal stress is a mean over the cells around the point, so each node is located at the
centroid of those cells. A fine cell is then a query position just like a fine point.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from supermesh_core.mesh.boundary import select_bodies
from supermesh_core.mesh.device import (
    Sparse,
    Tensor,
    as_float32,
    build_gather_matrix,
    create_zeros,
    find_nonzero,
    get_namespace,
)
from supermesh_core.mesh.graph import build_stencil
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import MeshPair, NodeChunk
from supermesh_core.mesh.upsampler import normalize_rows

COARSE_SCALAR_COUNT, COARSE_VECTOR_COUNT, FINE_SCALAR_COUNT = 9, 4, 11
# By cell dimension. The farthest neighbour has no weight.
NEIGHBOUR_COUNTS, _BOUNDARY_NEIGHBOUR_COUNTS = {2: 6, 3: 9}, {2: 3, 3: 5}
_BOUNDARY_SCALAR_COUNT = 7


class CoarseInputs(NamedTuple):
    """In the operators, a vector field has one row for each node and axis, node-major."""

    scalars: Tensor  # (nodes, channels)
    vectors: Tensor  # (nodes, axes, channels)
    mean: Sparse
    gradient: Sparse
    divergence: Sparse


class FineInputs(NamedTuple):
    """`taylor` sums the neighbours' weighted vectors, each dotted with its offset to the node."""

    scalars: Tensor  # (nodes, channels)
    normals: Tensor  # (nodes, axes, 1)
    upsampler: Sparse
    taylor: Sparse


def build_coarse_inputs(nodes: Nodes) -> CoarseInputs:
    """Return the inputs for all coarse `nodes`, which must be points."""
    (axis_count, node_count), boundary = nodes.positions.shape, nodes.boundary_points
    centres, sizes = nodes.centres.T, nodes.sizes[:, None]
    mean, gradient, divergence = _build_operators(nodes)

    rows = nodes.get_node_indices(boundary.point_indices)
    curvatures = np.tanh(boundary.curvatures * nodes.sizes[rows])
    boundary_features = np.zeros((node_count, 3 + axis_count))
    boundary_features[rows] = np.column_stack(
        [np.ones(len(rows)), 6 * boundary.sharpness, 3 * curvatures, boundary.normals]
    )
    centroid_offsets = nodes.centroid_offsets.T / sizes * 4
    mean_offsets = (mean @ centres - centres) / sizes * 4
    size_gradients = (gradient @ np.log(sizes)).reshape(node_count, axis_count) * 3
    degrees = np.diff(mean.indptr)
    offsets = (centres[mean.indices] - centres.repeat(degrees, 0)) / sizes.repeat(degrees, 0)
    moments = np.add.reduceat(offsets[:, :, None] * offsets[:, None], mean.indptr[:-1])
    traces = np.trace(moments, axis1=1, axis2=2)[:, None] + 1e-12
    anisotropy = ((moments / traces[:, None]) ** 2).sum((1, 2))
    scalars = [
        boundary_features[:, :3],
        2 * np.linalg.norm(centroid_offsets, axis=1),
        3 * np.log(degrees / (6 * nodes.mesh.dimension - 6)),
        6 * (mean @ np.log(sizes) - np.log(sizes)),
        2 * np.log(traces / degrees[:, None]) + 1,
        6 * (anisotropy - 0.5),
        np.ones(node_count),
    ]
    vectors = [boundary_features[:, 3:], centroid_offsets, mean_offsets, size_gradients]
    return CoarseInputs(
        as_float32(np.column_stack(scalars)),
        as_float32(np.stack(vectors, 2)),
        *(operator.astype(np.float32) for operator in (mean, gradient, divergence)),
    )


def _build_operators(nodes: Nodes) -> tuple[csr_matrix, csr_matrix, csr_matrix]:
    """Return the neighbour mean, the gradient and the divergence, in isotropic cell sizes."""
    axis_count, node_count = nodes.positions.shape
    isotropic = nodes.replace_geometry(nodes.centres, np.tile(nodes.sizes, (axis_count, 1)))
    stencil = build_stencil(isotropic, damping=0.02, dtype=np.float64, softening=0.1)
    gradient = stencil[np.arange(stencil.shape[0]) % (1 + axis_count) > 0]
    entries = gradient.tocoo()
    rows, axes = np.divmod(entries.row, axis_count)
    divergence = csr_matrix(
        (entries.data, (rows, entries.col * axis_count + axes)),
        (node_count, node_count * axis_count),
    )
    return stencil[:: 1 + axis_count], gradient, divergence


def build_fine_inputs(pair: MeshPair, chunk: NodeChunk) -> FineInputs:
    """Return the inputs for `chunk`, which has `NEIGHBOUR_COUNTS` neighbours, on its device."""
    coarse, fine, upsampler = pair.coarse, pair.device_fine, chunk.upsampler
    xp, neighbours = get_namespace(upsampler.weights), upsampler.neighbours
    positions, centres = fine.positions[:, chunk.rows].T, fine.centres[:, chunk.rows].T
    neighbour_sizes = pair.copy_to_device(coarse.sizes)[neighbours]
    offsets = positions[:, None] - pair.copy_to_device(coarse.positions).T[neighbours]
    distances = xp.linalg.norm(offsets, None, 2)
    offsets = centres[:, None] - pair.copy_to_device(coarse.centres).T[neighbours]
    offsets /= neighbour_sizes[..., None]
    squares, is_valid = (offsets * offsets).sum(2), upsampler.weights > 0
    weights = normalize_rows(_compute_taper(distances * is_valid) * is_valid / (squares + 0.05))
    coarse_sizes = (weights * neighbour_sizes).sum(1)
    size_ratios = (fine.sizes[chunk.rows] / coarse_sizes).clip(0.1, 1)
    boundary, normals = _build_boundary_features(pair, chunk, coarse_sizes, size_ratios)
    weighted_offsets = weights[..., None] * offsets
    scalars = [
        boundary,
        6 * (weighted_offsets * normals[:, None]).sum((1, 2)),
        6 * (weights * squares).sum(1) - 1,
        2 * xp.log(size_ratios) + 2,
        xp.ones_like(coarse_sizes),
    ]
    node_count, _, axis_count = offsets.shape
    columns = xp.stack([neighbours * axis_count + axis for axis in range(axis_count)], 2)
    taylor = build_gather_matrix(
        columns.reshape(node_count, -1),
        as_float32(weighted_offsets).reshape(node_count, -1),
        axis_count * len(coarse),
    )
    return FineInputs(
        as_float32(xp.column_stack(scalars)),
        as_float32(normals[..., None]),
        replace(upsampler, weights=weights).build_matrix(np.float32),
        taylor,
    )


def _build_boundary_features(
    pair: MeshPair, chunk: NodeChunk, coarse_sizes: Tensor, size_ratios: Tensor
) -> tuple[Tensor, Tensor]:
    """Return scalars and normals that vanish one coarse cell size from the fine boundary."""
    centres, bodies = pair.device_fine.centres[:, chunk.rows].T, pair.get_fine_bodies(chunk.rows)
    xp, boundary = get_namespace(centres), pair.fine.boundary_points
    query_samples, sample_count = boundary.samples.query_samples, len(boundary.positions)
    scalars = create_zeros((len(centres), _BOUNDARY_SCALAR_COUNT), centres)
    normals = xp.zeros_like(centres)
    if not sample_count:
        return scalars, normals
    nearest_distances = query_samples(centres.T, bodies, 1, float(coarse_sizes.max()))[0]
    rows = find_nonzero(nearest_distances[:, 0] < coarse_sizes)
    count = min(_BOUNDARY_NEIGHBOUR_COUNTS[pair.fine.mesh.dimension], sample_count)
    neighbours = query_samples(centres[rows].T, select_bodies(bodies, rows), count)[1]
    point_positions, point_normals, point_sharpness, point_curvatures = (
        pair.copy_to_device(array)[neighbours]
        for array in (boundary.positions, boundary.normals, boundary.sharpness, boundary.curvatures)
    )
    sizes, ratios = coarse_sizes[rows], size_ratios[rows]
    offsets = (point_positions - centres[rows][:, None]) / sizes[:, None, None]
    distances = xp.linalg.norm(offsets, None, 2)
    min_distances = xp.amin(distances, 1)
    weights = normalize_rows(_compute_taper(distances) / (distances + 0.02))
    depths = (weights * (offsets * point_normals).sum(2)).sum(1).clip(min=0)
    curvatures = (weights * point_curvatures).sum(1) * sizes
    columns = [
        xp.ones_like(depths),
        xp.exp(-3 * depths),
        2 * xp.exp(-10 * depths),
        xp.exp(-2 * depths / ratios),
        5 * (weights * point_sharpness).sum(1),
        xp.tanh(curvatures),
        3 * xp.tanh(curvatures * ratios) * xp.exp(-min_distances / ratios),
    ]
    proximity = 1 - min_distances[:, None]
    scalars[rows] = 2 * proximity * xp.column_stack(columns)
    normals[rows] = proximity * (weights[..., None] * point_normals).sum(1)
    return scalars, normals


def _compute_taper(distances: Tensor) -> Tensor:
    """Return (1 - d / max d)^2 by row, so that a tie for the last neighbour changes nothing."""
    max_distances = get_namespace(distances).amax(distances, 1)[:, None]
    return (1 - distances / (max_distances + 1e-300)) ** 2 + 1e-9
