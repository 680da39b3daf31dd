"""A fine mesh for users who have none: the coarse mesh split evenly, on a smooth boundary."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from vtkmodules.vtkCommonDataModel import (
    VTK_HEXAHEDRON,
    VTK_PIXEL,
    VTK_POLYHEDRON,
    VTK_PYRAMID,
    VTK_QUAD,
    VTK_VOXEL,
    vtkUnstructuredGrid,
)

from supermesh_core.errors import MeshError
from supermesh_core.grids.cell_blocks import (
    CellBlock,
    build_blocks,
    compute_positions,
    find_invalid_offsets,
)
from supermesh_core.grids.cells import (
    build_face_streams,
    build_grid,
    get_cell_types,
    get_distinct_types,
    get_points,
    get_type_name,
)
from supermesh_core.grids.elements import (
    POLYTOPE_TYPES,
    Element,
    get_element,
    is_linear,
)
from supermesh_core.grids.surface import extract_cell_faces, extract_surface_cells
from supermesh_core.mesh import curving, subdivision
from supermesh_core.mesh.agglomeration import Agglomerates, merge_inverted_cells
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.curving import EdgeOffsets
from supermesh_core.mesh.merging import find_coincident_points
from supermesh_core.mesh.mesh import Mesh
from supermesh_core.mesh.polytopes import CellTable, PolytopeSplitter
from supermesh_core.storage import get_memory_limit

MAX_CELL_COUNT = 200_000_000
_BYTES_PER_CELL, _BYTES_PER_CELL_POINT = 100, 90  # at the peak of refining and predicting
_REORDERED_TYPES = {
    VTK_PIXEL: (VTK_QUAD, [0, 1, 3, 2]),
    VTK_VOXEL: (VTK_HEXAHEDRON, [0, 1, 3, 2, 4, 5, 7, 6]),
}
_POLYTOPE_CHILD_TYPES = {4: VTK_QUAD, 5: VTK_PYRAMID, 8: VTK_HEXAHEDRON}  # by point count


class RefinedGrid(NamedTuple):
    """A refined mesh, and the index of the coarse cell that each of its cells came from."""

    grid: vtkUnstructuredGrid
    parent_indices: Array


def refine_mesh(
    grid: vtkUnstructuredGrid,
    mesh: Mesh,
    ratio: float,
    axes: tuple[int, ...],
    cell_indices: Array | None = None,
    bytes_per_node: int = 0,
) -> RefinedGrid:
    """Split every edge into equal segments, and move new boundary points onto a smooth boundary.

    Parameters
    ----------
    grid, mesh
        The coarse grid and its mesh, with the same numbering.
    ratio
        Segments per edge. It is rounded, to an even number if there are polygons or polyhedra.
    axes
        The axes along which values vary. A mesh that is one cell thick across another stays so.
    cell_indices
        The cells to split, exactly as they are split in the whole mesh. By default, all.
    bytes_per_node
        The size of the arrays that each fine point or cell will hold, for the memory estimate.

    Raises
    ------
    MeshError
        If the result would not fit in memory, or `is_refinable(grid)` is false.
    """
    cell_mask = np.zeros(len(mesh.cells), bool)
    cell_mask[slice(None) if cell_indices is None else cell_indices] = True
    cell_types = get_distinct_types(grid)
    if not is_refinable(grid):
        names = " and ".join(map(get_type_name, cell_types))
        raise MeshError(f"Cannot refine a mesh of {names} cells. Give a fine mesh.")
    slab_axis = None if mesh.slab_axis in axes else mesh.slab_axis
    segment_count = max(2, round(ratio))
    _check_size(
        grid,
        mesh,
        cell_mask,
        segment_count,
        mesh.dimension - (slab_axis is not None),
        bytes_per_node,
    )
    edge_offsets = _compute_edge_offsets(grid, mesh)

    piece_parents = None
    if POLYTOPE_TYPES.intersection(cell_types):
        # Every cell is split this way, so that standard cells still match their neighbours.
        faces, owners = extract_cell_faces(grid, mesh.dimension)
        splitter = PolytopeSplitter(
            mesh, faces.renumber_points(mesh.merged_into), owners, slab_axis
        )
        edge_offsets = _limit_offsets(
            edge_offsets,
            mesh,
            lambda *arguments: _find_invalid_polytope_offsets(splitter, *arguments),
        )
        points, tables = splitter.split_cells(cell_mask, edge_offsets)
        edge_offsets, segment_count = EdgeOffsets.create_empty(), max(1, round(ratio / 2))
        if splitter.is_solid:  # the blocks refer to these pieces, and those to the coarse cells
            piece_parents = np.concatenate([table.parent_indices for table in tables])
            indices = np.split(np.arange(len(piece_parents)), [len(tables[0].connectivity)])
            tables = [CellTable(t.connectivity, i) for t, i in zip(tables, indices, strict=True)]
        blocks = [
            block
            for table in tables
            if len(table.connectivity)
            for block in build_blocks(
                _get_child_element(table), table, points, segment_count, slab_axis
            )
        ]
    else:
        points = mesh.points

        def list_blocks(mask: Array) -> list[CellBlock]:
            tables = _split_by_element(grid, mesh, mask)
            return [
                block
                for table in tables
                for block in build_blocks(*table, points, segment_count, slab_axis)
            ]

        edge_offsets = _limit_offsets(
            edge_offsets,
            mesh,
            lambda mask, offsets: find_invalid_offsets(list_blocks(mask), points, offsets),
        )
        blocks = list_blocks(cell_mask)

    points, children = subdivision.assemble_mesh(
        [block.table.connectivity[:, : block.parent.corner_count] for block in blocks],
        [block.pattern for block in blocks],
        [compute_positions(block, points, edge_offsets) for block in blocks],
    )
    types = np.repeat(
        [block.child.cell_type for block in blocks], [len(table) for table in children]
    )
    parents = np.concatenate(
        [block.table.parent_indices.repeat(len(block.pattern.cells)) for block in blocks]
    )
    cells = Cells.concatenate(list(map(Cells.from_table, children)))
    if piece_parents is not None:
        is_kept, agglomerates = merge_inverted_cells(points, children, parents, piece_parents)
        parents = piece_parents[parents]
        if agglomerates:
            points, cells = _join_cells(points, cells.select(np.flatnonzero(is_kept)), agglomerates)
            parents = np.append(parents[is_kept], agglomerates.parent_indices)
            types = np.append(types[is_kept], [VTK_POLYHEDRON] * len(agglomerates.parent_indices))
    # Far from the origin, single precision cannot resolve the new points.
    needs_float64 = np.abs(mesh.bounds).max() > 100 * mesh.extents.max()
    dtype = np.float64 if needs_float64 else np.result_type(get_points(grid), np.float32)
    return RefinedGrid(build_grid(points.astype(dtype, copy=False), cells, types), parents)


def is_refinable(grid: vtkUnstructuredGrid) -> bool:
    """Return False for a grid that has both polytopes and cells of higher order."""
    cell_types = get_distinct_types(grid)
    return POLYTOPE_TYPES.isdisjoint(cell_types) or all(map(is_linear, cell_types))


def _join_cells(points: Array, cells: Cells, agglomerates: Agglomerates) -> tuple[Array, Cells]:
    """Append the polyhedra to `cells`, and remove the points that were inside them."""
    is_used = np.zeros(len(points), bool)
    is_used[cells.connectivity] = is_used[agglomerates.faces.connectivity] = True
    indices = is_used.cumsum() - 1
    faces = agglomerates.faces.renumber_points(indices)
    streams = build_face_streams(faces, agglomerates.first_faces, 0)
    return points[is_used], Cells.concatenate([cells.renumber_points(indices), streams])


def _check_size(
    grid: vtkUnstructuredGrid,
    mesh: Mesh,
    cell_mask: Array,
    segment_count: int,
    dimension: int,
    bytes_per_node: int,
) -> None:
    child_count = segment_count**dimension
    cell_count = int(cell_mask.sum()) * child_count
    summary = f"A refinement of {segment_count} would give {cell_count:,} cells"
    if cell_count > MAX_CELL_COUNT:
        raise MeshError(f"{summary}; the limit is {MAX_CELL_COUNT:,}. Choose a lower refinement.")
    entry_count = int(mesh.cells.sizes[cell_mask].sum()) * child_count
    point_count = grid.GetNumberOfPoints() * cell_count // len(mesh.cells)
    byte_count = cell_count * _BYTES_PER_CELL + entry_count * _BYTES_PER_CELL_POINT
    byte_count += max(cell_count, point_count) * bytes_per_node
    if (memory_limit := get_memory_limit()) and byte_count > memory_limit:
        raise MeshError(
            f"{summary} and take about {byte_count / 1e9:.0f} GB of memory; this machine has "
            f"{memory_limit / 1e9:.0f} GB. Choose a lower refinement."
        )


def _compute_edge_offsets(grid: vtkUnstructuredGrid, mesh: Mesh) -> EdgeOffsets:
    if not all(map(is_linear, get_distinct_types(grid))):
        return EdgeOffsets.create_empty()  # these cells are curved already
    if mesh.dimension == 3 or len(mesh.find_varying_axes("point")) == mesh.dimension == 2:
        boundary = mesh.facets
    else:
        boundary = extract_surface_cells(grid)[0].renumber_points(mesh.merged_into)
    if not len(boundary):
        return EdgeOffsets.create_empty()
    if boundary.sizes.max() > 2:
        normals = mesh.facet_normals if mesh.dimension == 3 else None
        edge_offsets = curving.compute_surface_offsets(mesh.points, boundary, normals)
    else:
        edge_offsets = curving.compute_curve_offsets(
            mesh.points, boundary.connectivity.reshape(-1, 2)
        )
    if len(edge_offsets) and (merged_into := find_coincident_points(mesh)) is not None:
        return edge_offsets.merge_coincident_edges(boundary, merged_into)
    return edge_offsets


def _limit_offsets(
    edge_offsets: EdgeOffsets, mesh: Mesh, find_invalid_rows: Callable[[Array, EdgeOffsets], Array]
) -> EdgeOffsets:
    """Halve, and at last remove, the offsets that make a cell degenerate, as in a boundary layer.

    `find_invalid_rows(cell_mask, edge_offsets)` returns their rows, for the cells in the mask.
    """
    changed = edge_offsets
    for factor in chain([0.5] * 3, repeat(0.0)):
        if not len(changed):
            break
        cell_mask = mesh.incidence @ changed.mask_end_points(len(mesh.points)) > 1
        rows = np.unique(find_invalid_rows(cell_mask, edge_offsets))
        rows = rows[(rows >= 0) & edge_offsets.get_offsets(rows).any(1)]
        edge_offsets = edge_offsets.scale_rows(rows, factor)
        changed = EdgeOffsets(
            edge_offsets.keys[rows], edge_offsets.offsets[rows], edge_offsets.merged_into
        )
    return edge_offsets


def _find_invalid_polytope_offsets(
    splitter: PolytopeSplitter, cell_mask: Array, edge_offsets: EdgeOffsets
) -> Array:
    """Return the rows of `edge_offsets` of the cells that touch a degenerate child."""
    straight, tables = splitter.split_cells(cell_mask, EdgeOffsets.create_empty())
    curved = splitter.split_cells(cell_mask, edge_offsets)[0]
    is_invalid = np.zeros(len(straight), bool)
    for table in tables:
        cells, frames = table.connectivity, _get_child_element(table).corner_frames
        before, after = (points.T.take(cells.T, 1) for points in (straight, curved))
        is_invalid[cells[curving.mask_degenerate_cells(before, after, frames)]] = True
    faces, parents = splitter.list_edges(cell_mask)
    rows = edge_offsets.find_rows(faces.connectivity, faces.get_successors())
    return rows[np.isin(parents, parents[is_invalid[faces.connectivity]])]


def _get_child_element(table: CellTable) -> Element:
    return get_element(_POLYTOPE_CHILD_TYPES[table.connectivity.shape[1]])


def _split_by_element(
    grid: vtkUnstructuredGrid, mesh: Mesh, cell_mask: Array
) -> Iterator[tuple[Element, CellTable]]:
    for stored_type, connectivity, indices in mesh.cells.split_by_type(
        get_cell_types(grid), cell_mask
    ):
        cell_type, order = _REORDERED_TYPES.get(stored_type, (stored_type, slice(None)))
        yield (
            get_element(cell_type, connectivity.shape[1]),
            CellTable(connectivity[:, order], indices),
        )
