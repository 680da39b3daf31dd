"""Spatial renumbering. On a large, randomly numbered mesh, cache misses take most of the time."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array

MIN_SORTED_COUNT = 16_000  # fewer nodes fit in the cache in any order
_BUCKET_COUNT = 2**16  # numpy sorts 16-bit keys in linear time
_SAMPLE_COUNT = 256
_MAX_ORDERED_STEP = 0.05  # the median distance of consecutive nodes, relative to the extent


def compute_spatial_order(positions: Array) -> Array | None:
    """Return a permutation that sorts `positions`, shape (axes, nodes), into a grid of buckets.

    Returns None if there are few nodes, or if consecutive nodes are already close together.
    """
    axis_count, node_count = positions.shape
    if node_count < max(MIN_SORTED_COUNT, 2):
        return None
    samples = np.linspace(0, node_count - 2, _SAMPLE_COUNT).astype(int)
    steps = np.abs(positions[:, samples + 1] - positions[:, samples]).max(0)
    if np.median(steps) <= _MAX_ORDERED_STEP * np.ptp(positions[:, samples], axis=1).max():
        return None
    last_bucket = int(_BUCKET_COUNT ** (1 / axis_count)) - 1
    keys = np.zeros(node_count, np.uint16)
    for coordinates in positions:
        minimum = coordinates.min()
        scale = last_bucket / (float(coordinates.max() - minimum) or 1)
        buckets = ((coordinates - minimum) * scale).astype(np.uint16)
        keys = keys * np.uint16(last_bucket) + keys + buckets  # last_bucket + 1 may overflow
    return np.argsort(keys, kind="stable").astype(np.int32)


def invert_permutation(order: Array, count: int) -> Array:
    """Return the index in `order` of each integer below `count`, or -1 where it is absent."""
    indices = np.full(count, -1, np.int32)
    indices[order] = np.arange(len(order), dtype=np.int32)
    return indices
