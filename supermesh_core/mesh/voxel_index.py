"""A fast search for a near point, where the nearest is not needed."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.simplices import append_group_axis

_MAX_POINTS_PER_VOXEL = 32
_MIN_VOXEL_SIZE = 1e-4
_GRID_OFFSET = 3.0123  # keeps indices positive, and voxel faces off round coordinates
_STRIDES = np.array([1, 2**16 + 1009, 2**32 + 1_000_003, 2**48 + 10_007])  # axes, then group


class VoxelIndex:
    """Hashed voxels of about `voxel_size` over `points` (axes, n), in a mesh of unit length.

    `groups` has an integer for each point, or is None.
    """

    def __init__(self, points: Array, voxel_size: float, groups: Array | None) -> None:
        self._points, self._groups = points, groups
        self._voxel_size = max(voxel_size, _MIN_VOXEL_SIZE)

    def find_near_points(self, positions: Array, groups: Array | None) -> Array:
        """Return the index of a point near each of `positions`, within its entry of `groups`.

        It is a point in the same voxel, or from a k-d tree where the voxel has none or many.
        """
        indices, rows = np.empty(positions.shape[1], np.intp), np.arange(positions.shape[1])
        if self._groups is None:
            groups = None
        elif groups is None:
            return VoxelIndex(self._points, self._voxel_size, None).find_near_points(
                positions, None
            )
        table_size = 4 * self._points.shape[1] + 1
        for voxel_size in (0.7 * self._voxel_size, 2.1 * self._voxel_size):
            keys = _compute_keys(self._points, voxel_size, self._groups)
            slots, table = keys % table_size, np.zeros(table_size, np.intp)
            table[slots] = np.arange(len(slots))
            is_full = np.bincount(slots, minlength=table_size) > _MAX_POINTS_PER_VOXEL
            queries = _compute_keys(positions, voxel_size, groups)
            slots = queries % table_size
            indices[rows] = table[slots]
            missed = np.flatnonzero((keys[indices[rows]] != queries) | is_full[slots])
            if not len(missed):
                return indices
            rows, positions = rows[missed], positions.take(missed, 1)
            groups = None if groups is None else groups[missed]
        indices[rows] = self._tree.query(append_group_axis(positions.T, groups), eps=1)[1]
        return indices

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(append_group_axis(self._points.T, self._groups), balanced_tree=False)


def _compute_keys(positions: Array, voxel_size: float, groups: Array | None) -> Array:
    keys = np.zeros(positions.shape[1], np.int64) if groups is None else groups * _STRIDES[3:]
    for axis, stride in zip(positions, _STRIDES, strict=False):
        keys += ((axis + _GRID_OFFSET) / voxel_size).astype(np.int64) * stride
    return keys
