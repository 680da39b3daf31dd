"""The geometry and variable files of EnSight 6, whose unstructured parts share one list of nodes.

Unlike in EnSight Gold, a node's or element's components are adjacent, except in a structured block.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from supermesh_core.io.formats.ensight.parts import (
    Part,
    count_element_nodes,
    fill_part,
    iterate_keywords,
    prefix_rows,
    read_block,
    read_header,
)
from supermesh_core.io.formats.ensight.records import AsciiRecords, Records


@dataclass
class SharedPart(Part):
    """An unstructured part, with the indices of its points among the `node_count` of the file."""

    node_indices: np.ndarray | None = None
    node_count: int = 0


def read_parts(records: Records) -> dict[int, Part]:
    """The parts of a geometry file, by their numbers."""
    node_id_mode, element_id_mode = read_header(records)
    parts, keywords = dict[int, Part](), iterate_keywords(records)
    next(keywords)
    node_ids, points = _read_table(records, 3, node_id_mode, is_real=True)
    if node_id_mode != "given":
        node_ids = np.arange(1, len(points) + 1)
    order, keyword = np.argsort(node_ids), next(keywords)
    while keyword:
        number, name = int(keyword[1]), records.read_string()
        if (keyword := next(keywords))[0] == "block":
            parts[number] = Part(name)
            keyword = read_block(records, keyword, keywords, parts[number])
            continue
        tables = []
        while keyword and keyword[0] != "part":
            ids = _read_table(records, count_element_nodes(keyword[0]), element_id_mode)[1]
            tables.append((keyword[0], order[np.searchsorted(node_ids, ids, sorter=order)]))
            if (node_ids[tables[-1][1]] != ids).any():
                raise ValueError(f"Part {number} refers to a node that the file lacks.")
            keyword = next(keywords, [])
        used = np.unique(np.concatenate([np.zeros(0, int), *(rows.ravel() for _, rows in tables)]))
        part = parts[number] = SharedPart(name, node_indices=used, node_count=len(points))
        part.sections = [(element_type, len(rows)) for element_type, rows in tables]
        cells = [prefix_rows(key, np.searchsorted(used, rows)) for key, rows in tables]
        fill_part(part, points[used], cells)
    return parts


def read_values(
    records: Records, parts: dict[int, Part], location: str, component_count: int
) -> dict[int, np.ndarray]:
    """One variable, as (count, components) for each part that has it. Undefined values are NaN."""
    records.read_string()
    arrays = {}
    shared = {number: part for number, part in parts.items() if isinstance(part, SharedPart)}
    if location == "node" and shared:
        values = records.read_floats(next(iter(shared.values())).node_count * component_count)
        values = values.reshape(-1, component_count)
        arrays = {number: values[part.node_indices] for number, part in shared.items()}
    for number, element_type in _iterate_sections(records):
        part = parts[number]
        if element_type == "block":
            count = part.grid.n_points if location == "node" else part.grid.n_cells
            arrays[number] = records.read_floats(count * component_count).reshape(-1, count).T
            continue
        types, counts = zip(*part.sections, strict=True)
        index = types.index(element_type)
        values = records.read_floats(counts[index] * component_count).reshape(-1, component_count)
        missing = np.full((sum(counts), component_count), np.nan, values.dtype)
        arrays.setdefault(number, missing)[sum(counts[:index]) :][: len(values)] = values
    return arrays


def _iterate_sections(records: Records) -> Iterator[tuple[int, str]]:
    """Yield the part number and the element type of each section of a variable file."""
    number, keyword = 0, [""]
    for keyword in iterate_keywords(records):
        if keyword[0] == "part":
            number = int(keyword[1])
        else:
            yield number, keyword[0]
    if keyword[0] == "part":
        raise EOFError(f"Part {number} has no values.")


def _read_table(
    records: Records, column_count: int, id_mode: str, is_real: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Read a count, and return the ids and the rows. In text, each id starts its row."""
    (count,), has_ids = records.read_integers(1), id_mode in ("given", "ignore")
    read_numbers = records.read_floats if is_real else records.read_integers
    if has_ids and isinstance(records, AsciiRecords):
        table = read_numbers(count * (column_count + 1)).reshape(count, column_count + 1)
        return table[:, 0].astype(np.int64), table[:, 1:]
    ids = records.read_integers(count * has_ids)
    return ids, read_numbers(count * column_count).reshape(count, column_count)
