"""The cells of a result, split into conforming simplices."""

from __future__ import annotations

import numpy as np

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.solver.result import Block, CoarseResult
from supermesh_core.solver.shapes import get_quadratic_simplex


def split_cells(result: CoarseResult) -> list[Array]:
    """Return positively oriented simplices, the positions of their quadratic nodes, and parts."""
    ranks = _rank_points(result)
    pieces = [_split_block(block, result, ranks) for block in result.blocks]
    return list(map(np.concatenate, zip(*pieces, strict=True)))


def _rank_points(result: CoarseResult) -> Array:
    """Rank first the flattest corners of cells: a diagonal that avoids one leaves a sliver."""
    qualities = np.ones(len(result.points))
    for block in result.blocks:
        shape = block.shape.linear
        if not shape.is_simplex:
            corners = block.nodes[:, : shape.node_count]
            jacobians = shape.compute_jacobians(result.points[corners], shape.nodes)
            sines = np.linalg.det(normalize_vectors(jacobians, 2))
            np.minimum.at(qualities, corners, sines * np.sign(sines.sum(1, keepdims=True)))
    return np.argsort(np.argsort(qualities.round(3), kind="stable"))


def _split_block(
    block: Block, result: CoarseResult, point_ranks: Array
) -> tuple[Array, Array, Array]:
    """Each cell and each face is a fan around its point of lowest rank, so neighbours conform."""
    shape, simplex = block.shape, get_quadratic_simplex(block.shape.dimension)
    corners, cell_indices = block.nodes[:, : shape.corner_count], np.arange(len(block.nodes))
    ranks = point_ranks[corners]
    apexes, pieces = ranks.argmin(1), []
    for face in shape.faces:
        face = np.array(list(dict.fromkeys(face.tolist())))
        rotated = face[(ranks[:, face].argmin(1)[:, None] + np.arange(len(face))) % len(face)]
        is_opposite = (ranks[:, face] != ranks.min(1, keepdims=True)).all(1)
        for columns in [[0, 1, 2], [0, 2, 3]] if len(face) == 4 else [slice(None)]:
            pieces.append(np.column_stack([cell_indices, apexes, rotated[:, columns]])[is_opposite])
    cell_indices, local = np.split(np.concatenate(pieces), [1], 1)
    is_distinct = np.diff(np.sort(corners[cell_indices, local])).all(1)  # of a collapsed cell
    cell_indices, local = cell_indices[is_distinct], local[is_distinct]
    positions = result.points[corners[cell_indices, local]]
    is_inverted = np.linalg.det(positions[:, 1:] - positions[:, :1]) < 0
    local[is_inverted, :2] = local[is_inverted, 1::-1]
    patterns, pattern_indices = np.unique(local, axis=0, return_inverse=True)
    coordinates = simplex.linear.evaluate_functions(simplex.nodes) @ shape.nodes[patterns]
    functions = shape.evaluate_functions(coordinates)[pattern_indices.ravel()]
    positions = functions @ result.points[block.nodes[cell_indices[:, 0]]]
    return corners[cell_indices, local], positions, block.part_indices[cell_indices[:, 0]]
