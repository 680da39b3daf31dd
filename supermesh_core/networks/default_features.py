"""The geometric inputs of the default network. Features are dimensionless and of order one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import identity

from supermesh_core.mesh.boundary import select_bodies
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import (
    Sparse,
    Tensor,
    as_contiguous,
    as_float32,
    create_zeros,
    find_nonzero,
    get_namespace,
    select_columns,
)
from supermesh_core.mesh.graph import build_stencil
from supermesh_core.mesh.pair import BOUNDARY_RADIUS, MeshPair, NodeChunk
from supermesh_core.networks.protocol import Signature

_COARSE_CENTROID_GAIN, _FINE_CENTROID_GAIN, _OFFSET_GAIN = 6, 20, 5
_MAX_STENCIL_GAIN = 5  # regular cells have about 3, and ordinary tetrahedra up to 5


class CoarseInputs(NamedTuple):
    features: Tensor  # (nodes, features)
    stencil: Sparse  # see `build_stencil`
    spacing: Tensor  # (nodes, axes, 1)


class FineInputs(NamedTuple):
    features: Tensor  # (nodes, features)
    upsampler: Sparse  # (nodes, coarse nodes)
    offsets: Tensor  # (nodes, axes), from the weighted mean of the coarse neighbours to the node


def count_features(signature: Signature) -> tuple[int, int]:
    """Return the number of features of a coarse node and of a fine node."""
    axis_count = signature.axis_count
    centroid_count = axis_count * signature.is_point_data
    return 4 * axis_count + centroid_count + 5, 3 * axis_count + centroid_count + 6


def mirror_features(signature: Signature, signs: Array) -> tuple[Array, Array, Array]:
    """Return the coarse features' factors and shifts, and the fine ones' factors, for a reflection.

    `signs` is -1 for each reflected axis. The shifts set the features that name those axes.
    """
    ones, centroids = np.ones(len(signs)), signs[: len(signs) * signature.is_point_data]
    coarse = np.hstack([1, 1, 1, signs, 1, 1, centroids, signs, ones, ones])
    fine = np.hstack([1, 1, 1, signs, 1, centroids, signs, ones, 1, 1])
    return coarse, np.append(np.zeros(len(coarse) - len(signs)), signs < 0), fine


def build_coarse_inputs(pair: MeshPair, limits_gradients: bool) -> CoarseInputs:
    """Return the inputs for all coarse nodes. See `NetworkConfig` for `limits_gradients`."""
    nodes, (distances, sample_indices) = pair.coarse, pair.coarse_boundary_distances
    rows = np.flatnonzero(pair.mask_near_boundary(BOUNDARY_RADIUS))
    sizes, samples = nodes.sizes[rows], sample_indices[rows]
    proximity = 1 - distances[rows] / (BOUNDARY_RADIUS * sizes)
    boundary = np.zeros((len(nodes.positions) + 5, len(nodes)), np.float32)
    boundary[:-1, rows] = _compute_boundary_features(proximity, nodes.boundary.normals[:, samples])
    curvatures = np.tanh(nodes.body_boundary.compute_curvatures()[samples] * sizes)
    boundary[-1, rows] = 3 * curvatures * proximity**2
    centroid_offsets, log_spacing = nodes.centroid_offsets, np.log(nodes.spacing)
    features = [
        boundary,
        centroid_offsets / nodes.spacing[: len(centroid_offsets)] * _COARSE_CENTROID_GAIN,
        nodes.positions * (3 / nodes.box_extents),
        2 * (log_spacing - log_spacing.mean(1, keepdims=True)),
        np.zeros_like(nodes.positions),  # see `mirror_features`
    ]
    stencil, spacing = build_stencil(nodes), as_float32(nodes.spacing.T[:, :, None])
    if limits_gradients:
        spacing = spacing * _limit_gains(stencil).reshape(len(nodes), -1, 1)[:, 1:]
    return CoarseInputs(_stack_features(features), stencil, spacing)


def _limit_gains(stencil: Sparse) -> Array:
    """Scale down, in place, the rows that amplify too much, and return each row's factor.

    Across a sliver, or a thin cell that is oblique to the axes, a gradient times the spacing is
    many times the values. Each layer would multiply the state by that again.
    """
    gains = np.add.reduceat(np.abs(stencil.data), stencil.indptr[:-1])
    factors = _MAX_STENCIL_GAIN / gains.clip(min=_MAX_STENCIL_GAIN)
    if factors.min() < 1:
        stencil.data *= factors.repeat(np.diff(stencil.indptr))
    return factors


def build_fine_inputs(pair: MeshPair, chunk: NodeChunk) -> FineInputs:
    """Return the inputs for the fine nodes of `chunk`, on the device of `pair`."""
    nodes, upsampler = pair.device_fine, chunk.upsampler
    positions, centroid_offsets = (
        nodes.positions[:, chunk.rows],
        nodes.centroid_offsets[:, chunk.rows],
    )
    coarse_geometry = pair.copy_to_device(pair.coarse.positions_and_spacing)
    upsampled = as_contiguous((upsampler.build_matrix() @ coarse_geometry).T)
    offsets, coarse_spacing = positions - upsampled[: len(positions)], upsampled[len(positions) :]
    features = _stack_fine_features(
        _build_fine_boundary_features(pair, chunk, (coarse_spacing**2).mean(0) ** 0.5),
        centroid_offsets / coarse_spacing[: len(centroid_offsets)],
        offsets / coarse_spacing,
        nodes.spacing[:, chunk.rows] / coarse_spacing,
        upsampler.weights[:, 0],
    )
    return FineInputs(features, upsampler.build_matrix(np.float32), as_float32(offsets).T)


def build_probe_inputs(pair: MeshPair, spacing_ratios: Array) -> FineInputs:
    """Return the inputs for a fine node at each coarse node. They do not depend on the fine mesh.

    `spacing_ratios`, shape (axes,), is the fine cell size over the coarse one.
    """
    nodes, (distances, sample_indices) = pair.coarse, pair.coarse_boundary_distances
    rows, axis_count = np.flatnonzero(pair.mask_near_boundary(1)), len(nodes.positions)
    boundary = np.zeros((axis_count + 4, len(nodes)), np.float32)
    boundary[:, rows] = _compute_boundary_features(
        1 - distances[rows] / nodes.sizes[rows], nodes.boundary.normals[:, sample_indices[rows]]
    )
    offsets = np.zeros_like(nodes.positions, np.float32)
    ratios = spacing_ratios[:, None] + offsets
    centroid_offsets = (
        nodes.centroid_offsets * (ratios / nodes.spacing)[: len(nodes.centroid_offsets)]
    )
    features = _stack_fine_features(
        boundary, centroid_offsets, offsets, ratios, np.ones(len(nodes))
    )
    return FineInputs(features, identity(len(nodes), np.float32, "csr"), offsets.T)


def _stack_fine_features(
    boundary: Tensor, centroid_offsets: Tensor, offsets: Tensor, spacing: Tensor, weights: Tensor
) -> Tensor:
    """Lengths are in units of the coarse spacing. `weights` is the nearest coarse node's."""
    ones = get_namespace(weights).ones_like(weights)
    lengths = centroid_offsets * _FINE_CENTROID_GAIN, offsets * _OFFSET_GAIN
    return _stack_features(
        [boundary, *lengths, spacing.clip(max=1.5) * 10 - 3, weights * 5 - 3, ones]
    )


def _build_fine_boundary_features(pair: MeshPair, chunk: NodeChunk, coarse_sizes: Tensor) -> Tensor:
    """Shape (axes + 4, nodes). Zero beyond one coarse cell size from the fine boundary."""
    boundary, upsampler = pair.fine.body_boundary, chunk.upsampler
    positions = pair.device_fine.positions[:, chunk.rows]
    # The triangle inequality excludes most nodes from the search.
    coarse_distances = pair.copy_to_device(pair.coarse_boundary_distances[0])
    min_distances = coarse_distances[upsampler.neighbours[:, 0]] - upsampler.nearest_distance
    candidates = find_nonzero(min_distances < coarse_sizes)
    candidate_indices, sample_indices, distances = boundary.find_nearest(
        select_columns(positions, candidates),
        2 * float(coarse_sizes.max()),
        select_bodies(pair.get_fine_bodies(chunk.rows), candidates),
    )
    rows = candidates[candidate_indices]
    proximity = (1 - distances / coarse_sizes[rows]).clip(min=0)
    values = _compute_boundary_features(proximity, select_columns(boundary.normals, sample_indices))
    features = create_zeros((len(values), len(coarse_sizes)), values)
    features[:, rows] = values
    return features


def _compute_boundary_features(proximity: Tensor, normals: Tensor) -> Tensor:
    """Return three powers of `proximity`, and the normal and the sharpness weighted by them."""
    square = proximity * proximity
    fourth_power = square * square
    sharpness = 1 - (normals * normals).sum(0) ** 0.5
    rows = [square, fourth_power, (fourth_power**2) ** 2, normals * square]
    return as_float32(3 * get_namespace(normals).vstack([*rows, 4 * sharpness * fourth_power]))


def _stack_features(features: Sequence[Tensor]) -> Tensor:
    """Convert arrays of shape (nodes,) or (rows, nodes) to one of shape (nodes, all rows)."""
    return as_float32(get_namespace(features[0]).vstack(list(map(as_float32, features))).T)
