"""The inverses of many small matrices, several times faster than by `np.linalg`."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array, compute_cross_products


def invert_jacobians(columns: list[Array]) -> tuple[Array, Array]:
    """Return the pseudo-inverses (dimension, axes, n), zero if singular, and the determinants."""
    if len(columns) == 1:
        rows = columns
    elif len(columns[0]) == 2:
        rows = [columns[1][::-1] * [[1], [-1]], columns[0][::-1] * [[-1], [1]]]
    else:
        normal = compute_cross_products(columns[0], columns[1])
        third = columns[2] if len(columns) == 3 else normal
        rows = [
            compute_cross_products(*pair) for pair in ((columns[1], third), (third, columns[0]))
        ]
        rows = [*rows, normal][: len(columns)]
    determinants = np.einsum("a...,a...->...", rows[0], columns[0])
    inverses = np.array(rows)
    inverses *= 1 / np.where(determinants == 0, np.inf, determinants)
    return inverses, determinants


def invert_matrices(matrices: Array) -> tuple[Array, Array]:
    """Like `invert_jacobians`, for 2 x 2 or 3 x 3 matrices along the last two axes."""
    inverses, determinants = invert_jacobians(list(matrices.reshape(-1, *matrices.shape[-2:]).T))
    inverses = np.ascontiguousarray(inverses.transpose(2, 0, 1))
    return inverses.reshape(matrices.shape), determinants.reshape(matrices.shape[:-2])
