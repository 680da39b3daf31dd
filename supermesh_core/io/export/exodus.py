"""A prediction as an Exodus II file.

VTK's writers are unsuitable: one writes patches as shell elements, and neither finds side numbers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from supermesh_core.grids import arrays
from supermesh_core.grids.cells import copy_structure, get_cells, get_dimension, get_points
from supermesh_core.io.export.steps import (
    CellGroup,
    Frames,
    StepValues,
    collect_steps,
    describe_partial_arrays,
    group_cells,
)
from supermesh_core.io.formats.exodus import elements
from supermesh_core.mesh.cells import Array
from supermesh_core.model.patches import build_fine_patches
from supermesh_core.storage import SIGNATURE

if TYPE_CHECKING:
    from supermesh_core.model.result import PredictionResult

_BLOCK_IDS, _OWNERS = "ObjectId", "supermesh_owner"
_MAX_NAME_BYTES = 255
_COMPONENT_SUFFIXES = {
    1: [""],
    3: "xyz",
    6: ["xx", "yy", "zz", "xy", "yz", "zx"],  # ParaView joins the components only with zx
    9: [i + j for i in "xyz" for j in "xyz"],
}


@dataclass(frozen=True)
class Block:
    """An element block. `nodes` has a row of point indices for each cell, in Exodus order."""

    block_id: int
    name: str
    type_name: str
    cell_indices: Array
    nodes: Array


def write_exodus(path: Path, frames: Frames) -> list[str]:
    """Write parts as element blocks and patches as side sets; return lines for the user."""
    result, steps = collect_steps(frames)
    points = get_points(result.grid)
    dimension = 2 if get_dimension(result.grid) < 3 and not points[:, 2].any() else 3
    groups = group_cells(result.grid, elements.TYPE_NAMES)
    blocks = _build_blocks(groups, steps[-1].cell_values.get(_BLOCK_IDS), dimension)
    status = arrays.read_field_strings(result.grid, arrays.STATUS)[0].partition(":")[0]
    side_sets, title = _find_side_sets(result, blocks), f"{SIGNATURE}: {status}"
    write_database(path, points[:, :dimension], blocks, side_sets, steps, title)
    messages = describe_partial_arrays(result)
    if any(arrays.get_arrays(p, "cell") for p in result.inputs.solution.converted.patches.values()):
        messages.append("Left out the values on patches: side sets are written without values.")
    return messages


def write_database(
    path: Path,
    points: Array,
    blocks: Sequence[Block],
    side_sets: Mapping[str, Array],
    steps: Sequence[StepValues],
    title: str = "",
    file_format: Any = "NETCDF3_64BIT_OFFSET",
) -> None:
    """Write the netCDF file. A side set has an (element, side) row for each side, from 1."""
    import netCDF4

    point_history = _split_components([step.point_values for step in steps])
    cell_history = _split_components([step.cell_values for step in steps])
    cell_history.pop(_BLOCK_IDS, None)
    variables: list[tuple[str, str, str, Any]] = [
        ("time_whole", "f8", "time_step", [step.time for step in steps]),
        *((f"coord{a}", "f8", "num_nodes", x) for a, x in zip("xyz", points.T, strict=False)),
    ]
    integer = "i8" if file_format in ("NETCDF4", "NETCDF3_64BIT_DATA") else "i4"

    def add_names(key: str, size_name: str, names: Collection[str]) -> None:
        encoded = np.array([n.encode()[:_MAX_NAME_BYTES] for n in names], f"S{_MAX_NAME_BYTES + 1}")
        characters = encoded.view("S1").reshape(-1, _MAX_NAME_BYTES + 1)
        variables.append((key, "S1", f"{size_name} len_name", characters))

    for prefix, size_name, ids, names in (
        ("eb", "num_el_blk", [b.block_id for b in blocks], [b.name for b in blocks]),
        ("ss", "num_side_sets", range(1, len(side_sets) + 1), list(side_sets)),
    ):
        variables.append((f"{prefix}_prop1", integer, size_name, ids))
        variables.append((f"{prefix}_status", "i4", size_name, np.ones(len(names))))
        add_names(f"{prefix}_names", size_name, names)
    for number, pairs in enumerate(side_sets.values(), 1):
        for key, column in zip(("elem", "side"), np.transpose(pairs), strict=True):
            variables.append((f"{key}_ss{number}", integer, f"num_side_ss{number}", column))
    add_names("name_nod_var", "num_nod_var", point_history)
    add_names("name_elem_var", "num_elem_var", cell_history)
    for number, history in enumerate(point_history.values(), 1):
        variables.append((f"vals_nod_var{number}", "f8", "time_step num_nodes", history))
    truth_table = np.zeros((len(blocks), len(cell_history)), int)
    for number, block in enumerate(blocks, 1):
        size_name = f"num_el_in_blk{number}"
        sizes = f"{size_name} num_nod_per_el{number}"
        variables.append((f"connect{number}", integer, sizes, block.nodes + 1))
        for index, history in enumerate(cell_history.values()):
            if not np.isnan(values := history[:, block.cell_indices]).all():
                truth_table[number - 1, index], key = 1, f"vals_elem_var{index + 1}eb{number}"
                variables.append((key, "f8", f"time_step {size_name}", values))
    variables.append(("elem_var_tab", "i4", "num_el_blk num_elem_var", truth_table))

    variables = [variable for variable in variables if np.size(variable[3])]
    sizes_by_name = {"num_dim": points.shape[1], "num_elem": sum(len(b.nodes) for b in blocks)}
    for _, _, size_names, values in variables:
        sizes_by_name |= zip(size_names.split(), np.shape(values), strict=True)
    # In memory, a path of any characters works, and a full disk is an ordinary OSError.
    dataset = netCDF4.Dataset("exodus", "w", format=file_format, memory=0)
    version = np.float32(8)
    dataset.setncatts({"title": title, "version": version, "api_version": version})
    dataset.setncatts({"floating_point_word_size": np.int32(8), "file_size": np.int32(1)})
    dataset.setncattr("maximum_name_length", np.int32(_MAX_NAME_BYTES))
    for name, size in (sizes_by_name | {"time_step": None, "len_string": 33, "four": 4}).items():
        dataset.createDimension(name, size)
    for key, data_type, size_names, _ in variables:  # before any data, which netCDF would move
        variable = dataset.createVariable(key, data_type, size_names.split())
        if key.endswith("_prop1"):
            variable.setncattr("name", "ID")
    for number, block in enumerate(blocks, 1):
        dataset[f"connect{number}"].setncattr("elem_type", block.type_name)
    for key, _, _, values in variables:
        dataset[key][:] = np.asarray(values)
    path.write_bytes(dataset.close())


def _build_blocks(groups: Sequence[CellGroup], ids: Array | None, dimension: int) -> list[Block]:
    """Return a block for each group, with the input's block id if these are all distinct."""
    block_ids = [] if ids is None else [int(np.median(ids[g.cell_indices])) for g in groups]
    if len(set(block_ids)) < len(groups):
        block_ids = list(range(1, len(groups) + 1))
    blocks, type_counts = [], Counter(group.part_name for group in groups)
    for block_id, group in zip(block_ids, groups, strict=True):
        type_name = elements.TYPE_NAMES[group.cell_type]
        if dimension == 3:
            type_name = type_name.replace("QUAD", "SHELL").replace("TRI", "TRISHELL")
        order = elements.get_cell_type(type_name, group.nodes.shape[1])[1]
        name = group.part_name + f"_{type_name}" * (type_counts[group.part_name] > 1)
        nodes = group.nodes[:, np.argsort(order)]
        blocks.append(Block(block_id, name, type_name, group.cell_indices, nodes))
    return blocks


def _find_side_sets(result: PredictionResult, blocks: Sequence[Block]) -> dict[str, Array]:
    """Give each patch face the side of its owner whose nodes are nearest to the face's."""
    volume, points = copy_structure(result.split_grid), get_points(result.grid)
    cell_order = np.concatenate([block.cell_indices for block in blocks])
    # A patch gets the values of the adjacent cells, here their positions in the file.
    volume.GetCellData().AddArray(arrays.build_array(_OWNERS, cell_order.argsort()))
    coarse, offsets = result.inputs.solution, np.cumsum([0, *(len(b.nodes) for b in blocks)])
    patches = build_fine_patches(coarse, result.meshes, volume, dict(result.fine.patches))
    side_sets = {}
    for name, patch in patches.items():
        owners = arrays.view_values(patch.GetCellData().GetArray(_OWNERS))[:, 0]
        faces, side_numbers = get_cells(patch.GetCells()), np.zeros(len(owners), int)
        positions = faces.offsets[:-1, None] + np.arange(3) % faces.sizes[:, None]
        corners = get_points(patch)[faces.connectivity[positions]]
        for block, start, end in zip(blocks, offsets, offsets[1:], strict=False):
            rows = np.flatnonzero((start <= owners) & (owners < end))
            nodes = points[block.nodes[owners[rows] - start]]
            distances = np.linalg.norm(corners[rows, :, None] - nodes[:, None], axis=3)
            if sides := elements.get_sides(block.type_name, nodes.shape[1], 0):
                costs = [distances[:, :, indices].min(2).sum(1) for _, indices in sides.values()]
                side_numbers[rows] = np.array(list(sides))[np.argmin(costs, 0)]
        if side_numbers.all():
            side_sets[name] = np.unique(np.column_stack([owners + 1, side_numbers]), axis=0)
    return side_sets


def _split_components(steps: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Return each component as a variable of shape (steps, rows), NaN in a step that lacks it."""
    variables = {}
    for name, example in {name: v for step in steps for name, v in step.items()}.items():
        history = np.array([step.get(name, np.full(example.shape, np.nan)) for step in steps])
        count = example.shape[1]
        suffixes = _COMPONENT_SUFFIXES.get(count, [f"_{index + 1}" for index in range(count)])
        for index, suffix in enumerate(suffixes):
            variables[name + (suffix.upper() if name.isupper() else suffix)] = history[..., index]
    return variables
