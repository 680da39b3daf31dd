"""One step of an Exodus result as a VTK grid with patches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonDataModel import (
    vtkDataSetAttributes,
    vtkMultiBlockDataSet,
    vtkUnstructuredGrid,
)

from supermesh_core.errors import FileError
from supermesh_core.grids.arrays import UNREADABLE, get_arrays, view_values, write_field_strings
from supermesh_core.grids.blocks import build_blocks
from supermesh_core.grids.cells import build_grid, get_cells, get_points, get_type_dimension
from supermesh_core.grids.components import group_components
from supermesh_core.io.formats import assembly
from supermesh_core.io.formats.exodus.database import UNREAD_LOCATIONS, open_database
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.undefined_blocks import mask_undefined_cells, mask_zero_cells


def read_pieces(paths: Sequence[Path], step_index: int | None) -> vtkMultiBlockDataSet:
    """Append the pieces of one step, or only their meshes if `step_index` is None."""
    points: list[Array] = []
    point_values, cell_values, cells, cell_types, blocks = [], [], [], [], []
    sides: dict[str, list[tuple[int, Array]]] = {}  # by side set: cell type, nodes
    unread_nodes: set[str] = set()
    for path in paths:
        with open_database(path) as database:
            if not database.blocks:
                continue
            point_offset = sum(map(len, points))
            points.append(database.read_points())
            point_values.append(
                {} if step_index is None else database.read_point_values(step_index)
            )
            for block in database.blocks:
                block_cells, cell_type = database.build_cells(block, point_offset)
                node_count, read_count = block.nodes.sizes[0], block_cells.sizes[0]
                if node_count > read_count:
                    unread_nodes.add(
                        f"nodes of {block.name}: only {read_count} of the {node_count} nodes of "
                        f"each {block.type_name} element are read"
                    )
                blocks.append(block)
                cells.append(block_cells)
                cell_types.append(cell_type)
                cell_values.append(
                    {} if step_index is None else database.read_cell_values(block, step_index)
                )
            sides = {name: [] for name in database.list_side_sets()} | sides
            for name, side_type, nodes in database.read_side_sets():
                sides[name].append((side_type, nodes + point_offset))
            cell_names, dimension = database.list_variables("elem"), database.dimension
            unread = [
                f"{name}: it is defined only on {description}"
                for location, description in UNREAD_LOCATIONS.items()
                for name in database.list_variables(location)
            ]
    if not blocks:
        raise FileError("it has no elements.")

    all_points, cell_counts = np.concatenate(points), list(map(len, cells))
    grid = build_grid(all_points, Cells.concatenate(cells), np.repeat(cell_types, cell_counts))
    joined = assembly.concatenate_arrays(point_values, list(map(len, points)))
    _add_variables(grid.GetPointData(), joined, dimension)
    block_numbers = np.repeat([block.number for block in blocks], cell_counts)
    if np.ptp(block_numbers):
        _remove_undefined_values(grid, block_numbers, paths, dimension)
    joined = assembly.concatenate_arrays(cell_values, cell_counts)
    _add_variables(grid.GetCellData(), {n: joined[n] for n in cell_names if n in joined}, dimension)
    write_field_strings(grid, UNREADABLE, [*unread, *sorted(unread_nodes)])
    block_ids = np.repeat([block.block_id for block in blocks], cell_counts)
    assembly.add_array(grid.GetCellData(), "ObjectId", block_ids.astype(np.int32))
    assembly.add_parts(grid, block_numbers, {block.number: block.name for block in blocks})

    side_dimension, patches = max(map(get_type_dimension, cell_types)) - 1, []
    for name, groups in sides.items():
        if tables := [group for group in groups if get_type_dimension(group[0]) == side_dimension]:
            facets = Cells.concatenate([Cells.from_table(table) for _, table in tables])
            types = np.concatenate([np.full(len(table), side_type) for side_type, table in tables])
            patches.append((name, assembly.build_patch(all_points, facets, types)))
    return build_blocks([("Element Blocks", grid), ("boundary", build_blocks(patches))])


def _remove_undefined_values(
    grid: vtkUnstructuredGrid, block_numbers: Array, paths: Sequence[Path], dimension: int
) -> None:
    """Replace by NaN the zeros of each nodal variable outside the blocks that define it.

    The last step decides, since an initial condition may be uniform, or zero in some blocks.
    """
    cells = get_cells(grid.GetCells())
    candidates = {
        name: values
        for name, array in get_arrays(grid, "point").items()
        if not (values := view_values(array)).all() and mask_zero_cells(cells, values).any()
    }
    last_step = _read_last_point_values(paths) if candidates else {}
    for name, components in group_components(list(last_step), dimension).items():
        if name not in candidates:
            continue
        values = candidates[name]
        last_values = np.column_stack([last_step[variable] for variable in components.values()])
        is_undefined = mask_undefined_cells(get_points(grid), cells, block_numbers, last_values)
        is_unused = np.ones(len(values), bool)
        is_unused[cells.select(np.flatnonzero(~is_undefined)).connectivity] = False
        is_unused &= ~last_values.any(1)  # another piece may have the defining block
        if is_undefined.any() and not values[is_unused].any():
            values[is_unused] = np.nan


def _read_last_point_values(paths: Sequence[Path]) -> dict[str, Array]:
    pieces, point_counts = [], []
    for path in paths:
        with open_database(path) as database:
            if database.blocks:
                pieces.append(database.read_point_values(-1))
                point_counts.append(database.point_count)
    return assembly.concatenate_arrays(pieces, point_counts)


def _add_variables(
    attributes: vtkDataSetAttributes, variables: Mapping[str, Array], dimension: int
) -> None:
    for name, components in group_components(list(variables), dimension).items():
        columns = {axes: variables[variable] for axes, variable in components.items()}
        if len(columns) == 2:  # VTK's vectors have three components
            columns["Z"] = np.where(np.isnan(columns["X"]), columns["X"], 0)
        values = np.column_stack(list(columns.values()))
        assembly.add_array(attributes, name, values, list(filter(None, columns)))
