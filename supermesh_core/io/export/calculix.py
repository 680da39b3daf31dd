"""A prediction as a CalculiX result file, in the long ASCII format that the solver writes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import FileError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import get_points
from supermesh_core.io.export.steps import (
    Frames,
    StepValues,
    collect_steps,
    describe_partial_arrays,
    group_cells,
)
from supermesh_core.io.formats.calculix.records import ELEMENT_TYPES, SIGNATURE_RECORD
from supermesh_core.mesh.cells import Array

_NAME_LENGTH = 8
_TYPE_NUMBERS = {cell_type: number for number, (cell_type, _) in ELEMENT_TYPES.items()}
# Readers compute these from the tensor. Node numbers belong to the mesh that the solver had.
_IMPLIED_NAME = re.compile(r"(\w*(?:STRESS|STRAIN)\w*)_(?:Mises|sgMises|PS[123])")
_TENSOR_INDICES = {"XX": "11", "YY": "22", "ZZ": "33", "XY": "12", "YZ": "23", "ZX": "31"}


def write_frd(path: Path, frames: Frames) -> list[str]:
    """Write the steps' point arrays, with a material for each part; return lines for the user."""
    result, steps = collect_steps(frames)
    point_names = {name: None for step in steps for name in step.point_values}
    cell_names = [name for name in steps[-1].cell_values if name != arrays.OUTSIDE]
    if set(result.predicted) & set(cell_names) or not point_names:
        raise FileError(
            f"the format holds only values on nodes, and {', '.join(cell_names)} are on cells. "
            "Write a .vtu, .e or .vtkhdf file."
        )
    names = _shorten_names(
        name
        for name in point_names
        if name != "original_node_ids"
        and not ((match := _IMPLIED_NAME.fullmatch(name)) and match[1] in point_names)
    )
    status = arrays.read_field_strings(result.grid, arrays.STATUS)[0].partition(":")[0]
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(format_frd(result.grid, steps, names, f"{SIGNATURE_RECORD}{status}\n"))
    messages = describe_partial_arrays(result)
    if renamed := [f"{name} as {short}" for name, short in names.items() if name != short]:
        messages.append(
            f"Names have {_NAME_LENGTH} characters in this format: {', '.join(renamed)}."
        )
    if cell_names:
        messages.append(f"Left out {', '.join(cell_names)}: the format has no cell arrays.")
    return messages


def format_frd(
    grid: vtkUnstructuredGrid,
    steps: Sequence[StepValues],
    names: Mapping[str, str],
    user_records: str = "",
) -> Iterator[str]:
    """Yield the text of a file. `names` maps each array to write to its name in the file."""
    groups = group_cells(grid, _TYPE_NUMBERS)
    materials = list(dict.fromkeys(group.part_name for group in groups))
    yield f"    1C\n{user_records}"
    for number, name in enumerate(materials, 1):
        yield f"    1UMAT{number:5d}{' '.join(name.split())}\n"
    yield f"    2C{grid.GetNumberOfPoints():30d}{1:38d}\n"
    yield _format_records(get_points(grid))
    yield f"    3C{grid.GetNumberOfCells():30d}{1:38d}\n"
    elements = np.empty(grid.GetNumberOfCells(), object)
    for group in groups:
        type_number, material = _TYPE_NUMBERS[group.cell_type], materials.index(group.part_name) + 1
        nodes = group.nodes[:, np.argsort(ELEMENT_TYPES[type_number][1])]
        line = (
            f" -1%10d{type_number:5d}    0{material:5d}{_wrap(' -2', '%10d', nodes.shape[1], 10)}"
        )
        rows = np.column_stack([group.cell_indices, nodes]) + 1
        elements[group.cell_indices] = [f"{line % tuple(row)}\n" for row in rows.tolist()]
    yield from (*elements, " -3\n")
    block_number = 0
    for number, step in enumerate(steps, 1):
        for name in filter(step.point_values.__contains__, names):
            values, block_number = step.point_values[name], block_number + 1
            components = _describe_components(names[name], values, name.endswith(arrays.BAND))
            row_count = len(values) - np.isnan(values).all(1).sum()
            yield f"    1PSTEP{block_number:26d}{number:12d}{1:12d}\n"
            yield f"  100CL{100 + number:5d}{step.time:12.5E}{row_count:12d}"
            yield f"{0:22d}{number:5d}{1:12d}\n"  # a static step, in the long format
            yield f" -4  {names[name]:8}{len(components):5d}    1\n"
            yield from (f" -5  {component}\n" for component in components)
            yield _format_records(values)
    yield " 9999\n"


def _shorten_names(names: Iterable[str]) -> dict[str, str]:
    """Return distinct names that fit the format. Those that fit already are not changed."""
    names = list(names)
    short_names = {name: name for name in names if re.fullmatch(r"[!-~]{1,8}", name)}
    for name in (name for name in names if name not in short_names):
        stem = re.sub(r"[^!-~]", "_", name.removeprefix("supermesh_").removesuffix(arrays.BAND))
        suffixes = (f"{n or ''}{'_b' * name.endswith(arrays.BAND)}" for n in range(len(names) + 1))
        candidates = (stem[: _NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
        short_names[name] = next(each for each in candidates if each not in short_names.values())
    return {name: short_names[name] for name in names}


def _describe_components(name: str, values: Array, is_band: bool) -> list[str]:
    """Return each component's name, menu flag, type (1 scalar, 2 vector, 4 tensor) and indices."""
    count = values.shape[1]
    if count == 6 and not is_band:  # a band is no tensor, and has no von Mises value
        prefix = "E" if "STRAIN" in name else "S"
        rows = [(prefix + axes, 4, *indices) for axes, indices in _TENSOR_INDICES.items()]
    elif count == 3:
        rows = [(f"{name[0]}{index}", 2, index, "0") for index in "123"]
    else:
        rows = [(f"C{index + 1}" if count > 1 else name, 1, "0", "0") for index in range(count)]
    return ["{:8}    1{:>5}{:>5}{:>5}".format(*row) for row in rows]


def _format_records(values: Array) -> str:
    """Return a record for each node that has values. An exponent has room for two digits."""
    rows = np.column_stack([np.arange(len(values)) + 1, np.where(abs(values) < 1e-99, 0, values)])
    rows = rows[~np.isnan(values).all(1)]
    line = _wrap(" -2" + " " * 10, "%12.5E", values.shape[1], 6)[14:]
    return str(f" -1%10d{line}\n" * len(rows) % tuple(rows.ravel().tolist()) + " -3\n")


def _wrap(key: str, item_format: str, count: int, line_length: int) -> str:
    """Return a format for `count` items, on new lines that start with `key`."""
    starts = range(0, count, line_length)
    return "".join(f"\n{key}{item_format * min(line_length, count - start)}" for start in starts)
