"""Blocks in which a nodal variable is undefined, where the format makes the solver write zeros."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array, Cells

_MAX_ZERO_CELL_FRACTION = 0.05  # of a defining block; a cell can have only constrained nodes


def mask_zero_cells(cells: Cells, values: Array) -> Array:
    """Return whether `values`, shape (points, components), are zero at all points of each cell."""
    return ~np.logical_or.reduceat(values.any(1).take(cells.connectivity), cells.offsets[:-1])


def mask_undefined_cells(points: Array, cells: Cells, block_indices: Array, values: Array) -> Array:
    """Return whether each cell's block has zeros that cannot belong to the solution.

    The `values`, shape (points, components), must vary throughout some blocks, and be zero at all
    other points. Either they drop to zero behind the interface, which a continuous solution does
    not, or they are a scalar that is farther from zero than its range, as an absolute temperature.
    """
    zero_counts = np.bincount(block_indices, mask_zero_cells(cells, values))
    is_other = (zero_counts > _MAX_ZERO_CELL_FRACTION * np.bincount(block_indices))[block_indices]
    if is_other.all() or not is_other.any():
        return np.zeros(len(cells), bool)
    defined, others = (
        np.unique(cells.select(np.flatnonzero(mask)).connectivity) for mask in (~is_other, is_other)
    )
    # Blocks and the pieces of a parallel run may repeat the points that they share.
    position_indices = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    is_shared = np.isin(position_indices[others], position_indices[defined])
    is_nonzero, spread = values[others].any(1), np.ptp(values[defined], axis=0).max()
    has_jump = is_nonzero.sum() > is_shared.sum() / 2
    has_offset = values.shape[1] == 1 and np.abs(values[defined]).min() > spread
    return is_other & bool((has_jump or has_offset) and spread > 0 and is_shared[is_nonzero].all())
