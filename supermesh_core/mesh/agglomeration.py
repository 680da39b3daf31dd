"""Joining the inverted cells of a refinement with their siblings, to polyhedra that are valid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import CHUNK_SIZE, Array, Cells, compute_cross_products
from supermesh_core.mesh.threads import split_range

# By point count, the outward faces of VTK's tetrahedron, pyramid and hexahedron.
_FACES = {
    4: [[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]],
    5: [[0, 3, 2, 1], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]],
    8: [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]],
}
_ROUND_OFF = 1e-9  # of the parent's volume: a collapsed cell is not inverted


class Agglomerates(NamedTuple):
    """Polyhedra: all their faces, the index of each one's first, and the coarse cell of each."""

    faces: Cells
    first_faces: Array
    parent_indices: Array


def compute_volumes(points: Array, table: Array) -> Array:
    """Return the signed volume, with bilinear faces, of the cells in the rows of `table`."""
    volumes = np.zeros(len(table))
    for chunk in split_range(len(table), CHUNK_SIZE // 8):
        corners = points.take(table[chunk].T, 0).transpose(0, 2, 1)
        corners = corners - corners[0]
        for face in _FACES[table.shape[1]]:
            diagonals = corners[face[2]] - corners[face[0]], corners[face[-1]] - corners[face[1]]
            volumes[chunk] += (compute_cross_products(*diagonals) * corners[face].mean(0)).sum(0)
    return volumes / 6


def mask_inverted_cells(volumes: Array, parent_indices: Array) -> Array:
    """Return which `volumes` are negative, by more than the round-off of their parents'."""
    return volumes < -_ROUND_OFF * np.bincount(parent_indices, np.abs(volumes))[parent_indices]


def merge_inverted_cells(
    points: Array, tables: Sequence[Array], piece_indices: Array, piece_parents: Array
) -> tuple[Array, Agglomerates | None]:
    """Undo the split of each piece that has an inverted cell, or of its parent if it is inverted.

    The faces stay subdivided, so the mesh still conforms.

    Parameters
    ----------
    tables
        The fine cells: a row of points for each.
    piece_indices, piece_parents
        Each fine cell's piece, which is a cell of the first split, and each piece's coarse cell.

    Returns
    -------
    The mask of the fine cells that remain, and the polyhedra that replace the others.
    """
    volumes = np.concatenate([compute_volumes(points, table) for table in tables])
    parents = piece_parents[piece_indices]
    is_inverted = mask_inverted_cells(volumes, parents)
    if not is_inverted.any():
        return ~is_inverted, None
    is_inverted_piece = mask_inverted_cells(np.bincount(piece_indices, volumes), piece_parents)
    is_whole = np.isin(parents, piece_parents[is_inverted_piece])
    groups = np.where(is_whole, -1 - parents, piece_indices)
    is_merged = np.isin(groups, groups[is_inverted])

    blocks, face_cells, start = [], [], 0
    for table in tables:
        rows = np.flatnonzero(is_merged[start : start + len(table)])
        blocks += [Cells.from_table(table[rows][:, face]) for face in _FACES[table.shape[1]]]
        face_cells += [start + rows] * len(_FACES[table.shape[1]])
        start += len(table)
    faces, cell_indices = Cells.concatenate(blocks), np.concatenate(face_cells)
    order = np.argsort(groups[cell_indices], kind="stable")
    boundaries, owners = [], []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[cell_indices[order]])) + 1):
        selected = faces.select(rows)
        local_indices = np.unique(selected.connectivity, return_inverse=True)[1]
        boundaries.append(selected.select(Cells(selected.offsets, local_indices).find_unpaired()))
        owners.append(parents[cell_indices[rows[0]]])
    first_faces = np.cumsum([0, *map(len, boundaries)])
    return ~is_merged, Agglomerates(Cells.concatenate(boundaries), first_faces, np.array(owners))
