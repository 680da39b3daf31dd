"""The parts of an EnSight Gold geometry file, and their values in a variable file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyvista as pv
from pyvista import CellType
from vtkmodules.vtkCommonDataModel import vtkDataSetAttributes

from supermesh_core.io.formats.ensight.records import Records

_CELL_TYPES = {
    "point": CellType.VERTEX,
    "bar2": CellType.LINE,
    "bar3": CellType.QUADRATIC_EDGE,
    "tria3": CellType.TRIANGLE,
    "tria6": CellType.QUADRATIC_TRIANGLE,
    "quad4": CellType.QUAD,
    "quad8": CellType.QUADRATIC_QUAD,
    "tetra4": CellType.TETRA,
    "tetra10": CellType.QUADRATIC_TETRA,
    "pyramid5": CellType.PYRAMID,
    "pyramid13": CellType.QUADRATIC_PYRAMID,
    "penta6": CellType.WEDGE,
    "penta15": CellType.QUADRATIC_WEDGE,
    "hexa8": CellType.HEXAHEDRON,
    "hexa20": CellType.QUADRATIC_HEXAHEDRON,
    "nsided": CellType.POLYGON,
    "nfaced": CellType.POLYHEDRON,
}
_NODE_ORDERS = {"bar3": [0, 2, 1]}  # where it differs from VTK's


@dataclass
class Part:
    """A part's mesh, and the element type and count of each section, in the order of its cells."""

    name: str
    grid: pv.UnstructuredGrid = field(default_factory=pv.UnstructuredGrid)
    sections: list[tuple[str, int]] = field(default_factory=list)


def read_header(records: Records) -> list[str]:
    """The modes of the node ids and the element ids, such as "given", after two descriptions."""
    return [line.split()[-1].lower() for line in [records.read_string() for _ in range(4)][2:]]


def read_parts(records: Records) -> dict[int, Part]:
    """The parts of a geometry file, by their numbers."""
    has_node_ids, has_element_ids = (mode in ("given", "ignore") for mode in read_header(records))
    parts, keywords = {}, iterate_keywords(records)
    if (keyword := next(keywords)) == ["extents"]:
        records.read_floats(6)
        keyword = next(keywords)
    while keyword:
        number = records.read_part_number()
        parts[number] = part = Part(records.read_string())
        if (keyword := next(keywords))[0] == "block":
            keyword = read_block(records, keyword, keywords, part)
        elif keyword != ["part"]:
            (count,) = records.read_integers(1)
            records.read_integers(count * has_node_ids)
            points = records.read_floats(3 * count).reshape(3, count).T
            keyword = _read_elements(records, keywords, part, points, has_element_ids)
    return parts


def read_values(
    records: Records, parts: dict[int, Part], location: str, component_count: int
) -> dict[int, np.ndarray]:
    """One variable, as (count, components) for each part that has it. Undefined values are NaN."""
    records.read_string()
    arrays: dict[int, np.ndarray] = {}
    keywords = iterate_keywords(records)
    keyword = next(keywords)
    while keyword:
        part = parts[number := records.read_part_number()]
        sections = [("", part.grid.n_points)] if location == "node" else part.sections
        columns: dict[int, np.ndarray] = {}
        while (keyword := next(keywords, [])) and keyword != ["part"]:
            unread = [i for i in range(len(sections)) if i not in columns]
            index = next(i for i in unread if sections[i][0] in ("", keyword[0]))
            columns[index] = _read_section(records, keyword, sections[index][1], component_count)
        if columns:
            dtype = next(iter(columns.values())).dtype
            missing = [np.full((count, component_count), np.nan, dtype) for _, count in sections]
            arrays[number] = np.vstack([columns.get(i, nan) for i, nan in enumerate(missing)])
        elif not keyword and part.grid.n_cells:
            raise EOFError(f"Part {number} has no values.")
    return arrays


def iterate_keywords(records: Records) -> Iterator[list[str]]:
    while not records.is_exhausted:
        if words := records.read_string().lower().split():
            yield words


def _read_section(
    records: Records, keyword: list[str], count: int, component_count: int
) -> np.ndarray:
    undefined = records.read_floats(1)[0] if "undef" in keyword else np.nan
    indices = np.arange(count)
    if "partial" in keyword:
        indices = records.read_integers(records.read_integers(1)[0]) - 1
    defined = records.read_floats(component_count * len(indices)).reshape(component_count, -1).T
    values = np.full((count, component_count), np.nan, defined.dtype)
    values[indices] = defined
    values[values[:, 0] == undefined] = np.nan
    return values


def _read_elements(
    records: Records, keywords: Iterator[list[str]], part: Part, points: np.ndarray, has_ids: bool
) -> list[str]:
    """Fill `part` from its element sections, and return the keyword after them."""
    cells = []
    while (keyword := next(keywords, [])) and keyword != ["part"]:
        (count,) = records.read_integers(1)
        records.read_integers(count * has_ids)
        part.sections.append((keyword[0], count))
        cells.append(_read_connectivity(records, keyword[0].removeprefix("g_"), count))
    fill_part(part, points, cells)
    return keyword


def fill_part(part: Part, points: np.ndarray, cells: list[np.ndarray]) -> None:
    """Set the grid of `part`, from a legacy cell array for each of its sections."""
    if not sum(counts := [count for _, count in part.sections]):
        part.grid.points = points.copy()
        return
    names = [name for name, _ in part.sections]
    cell_types = np.array([_CELL_TYPES[name.removeprefix("g_")] for name in names], np.uint8)
    part.grid = pv.UnstructuredGrid(np.hstack(cells), cell_types.repeat(counts), points.copy())
    _mark_ghosts(part.grid, np.repeat([name.startswith("g_") for name in names], counts))


def _read_connectivity(records: Records, element_type: str, count: int) -> np.ndarray:
    """VTK's legacy cell array: each cell's size, then its point indices or its face stream."""
    if element_type == "nfaced":
        face_counts = records.read_integers(count)
        face_sizes = records.read_integers(face_counts.sum())
        faces = _prefix_sizes(records.read_integers(face_sizes.sum()) - 1, face_sizes)
        ends = np.cumsum(face_sizes + 1)[np.cumsum(face_counts) - 1]
        lengths = np.diff(ends, prepend=0)
        return _prefix_sizes(np.insert(faces, ends - lengths, face_counts), lengths + 1)
    if element_type == "nsided":
        sizes = records.read_integers(count)
        return _prefix_sizes(records.read_integers(sizes.sum()) - 1, sizes)
    size = count_element_nodes(element_type)
    return prefix_rows(element_type, records.read_integers(count * size).reshape(count, size) - 1)


def count_element_nodes(element_type: str) -> int:
    return int("".join(filter(str.isdigit, element_type)) or 1)


def prefix_rows(element_type: str, rows: np.ndarray) -> np.ndarray:
    """VTK's legacy cell array for `rows` of point indices in EnSight's order."""
    ordered = rows[:, _NODE_ORDERS.get(element_type, slice(None))]
    return np.insert(ordered, 0, rows.shape[1], axis=1).ravel()


def _prefix_sizes(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.insert(values, np.cumsum(sizes) - sizes, sizes)


def read_block(
    records: Records, options: list[str], keywords: Iterator[list[str]], part: Part
) -> list[str]:
    """Fill `part` from a structured block, and return the keyword after it."""
    shape = records.read_integers(3)
    if "range" in options:
        shape = np.diff(records.read_integers(6))[::2] + 1
    if "uniform" in options:
        rows = zip(records.read_floats(3), records.read_floats(3), shape, strict=True)
        block = pv.RectilinearGrid(*(start + step * np.arange(n) for start, step, n in rows))
    elif "rectilinear" in options:
        block = pv.RectilinearGrid(*map(records.read_floats, shape))
    else:
        block = pv.StructuredGrid()
        block.points = records.read_floats(3 * shape.prod()).reshape(3, -1).T.copy()
        block.dimensions = shape
    part.grid = grid = block.cast_to_unstructured_grid()
    part.sections = [("block", grid.n_cells)]
    is_ghost = np.zeros(grid.n_cells, bool)
    if "iblanked" in options:
        is_exterior = records.read_integers(grid.n_points) == 0
        is_ghost |= is_exterior[grid.cell_connectivity].reshape(grid.n_cells, -1).any(axis=1)
    while (keyword := next(keywords, [])) and keyword[0] != "part":
        values = records.read_integers(grid.n_points if keyword == ["node_ids"] else grid.n_cells)
        if keyword == ["ghost_flags"]:
            is_ghost |= values != 0
    _mark_ghosts(grid, is_ghost)
    return keyword


def _mark_ghosts(grid: pv.UnstructuredGrid, is_ghost: np.ndarray) -> None:
    if is_ghost.any():
        flags = is_ghost * np.uint8(vtkDataSetAttributes.DUPLICATECELL)
        grid.cell_data.set_array(flags, vtkDataSetAttributes.GhostArrayName())
