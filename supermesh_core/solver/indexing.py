"""Sums, maxima, sparse matrices and matches by index tables."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from supermesh_core.mesh.cells import Array, generate_point_hashes


def sum_by_index(indices: Array, values: Array, count: int) -> Array:
    """Sum `values`, whose leading axes are those of `indices`, into `count` rows."""
    size, tail = indices.size, values.shape[indices.ndim :]
    matrix = csr_matrix((np.ones(size), indices.ravel(), np.arange(size + 1)), (size, count))
    return (matrix.T @ values.reshape(size, int(np.prod(tail)))).reshape(count, *tail)


def find_maxima(indices: Array, values: Array, count: int) -> Array:
    """Return the maximum of 0 and the `values` at each index. They broadcast to `indices`."""
    maxima = np.zeros(count)
    np.maximum.at(maxima, indices, values)
    return maxima


def assemble_matrix(values: Array, rows: Array, columns: Array, *shape: int) -> csr_matrix:
    """Sum `values` into a sparse matrix. The three arrays broadcast to one shape."""
    values, rows, columns = map(np.ravel, np.broadcast_arrays(values, rows, columns))
    return csr_matrix((values, (rows, columns)), shape)


def apply_blocks(blocks: Array, vectors: Array) -> Array:
    """Multiply each row of `vectors` by its own matrix."""
    return np.einsum("pij,pj->pi", blocks, vectors)


def compute_set_keys(table: Array, point_count: int) -> Array:
    """Return a hash of the set of points along the last axis of `table`."""
    ordered = np.sort(table, -1)
    is_new = np.diff(ordered, prepend=-1) > 0
    return (generate_point_hashes(point_count)[ordered] * is_new).sum(-1)


def find_equal_pairs(keys: Array) -> tuple[Array, Array]:
    """Return the two indices of each key that occurs exactly twice."""
    order = np.argsort(keys, kind="stable")
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    return order[starts[counts == 2]], order[starts[counts == 2] + 1]
