"""One Exodus II file: the netCDF variables of its mesh and its results."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pyvista import CellType

from supermesh_core.errors import FileError
from supermesh_core.grids.cells import build_face_streams
from supermesh_core.io.formats.exodus import elements, moose
from supermesh_core.io.formats.validation import DAMAGED
from supermesh_core.mesh.cells import Array, Cells

# Where variables that are not read can lie: the name in the file, and that in messages.
UNREAD_LOCATIONS = {
    "sset": "side sets",
    "nset": "node sets",
    "elset": "element sets",
    "face": "faces",
    "edge": "edges",
}


@dataclass(frozen=True)
class ElementBlock:
    """`number` counts the file's blocks from 1; `nodes` holds point indices in Exodus order."""

    number: int
    block_id: int
    name: str
    type_name: str
    nodes: Cells


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Open a file of any netCDF variant. Raise FileError if it is truncated."""
    import netCDF4

    # Past the end of a file netCDF reads zeros, but past the end of a buffer it fails.
    with path.open("rb") as stream:
        buffer = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        dataset = netCDF4.Dataset("exodus", memory=buffer)
    except OSError as error:
        raise FileError(DAMAGED) from error
    with dataset:
        dataset.set_auto_chartostring(False)
        dataset.set_always_mask(False)
        if dataset.data_model.startswith("NETCDF3"):  # HDF5 checks the length itself
            for variable in dataset.variables.values():
                if variable.size:
                    variable[(-1,) * variable.ndim]
        if "num_dim" not in dataset.dimensions:
            raise FileError("it is a netCDF file, but not an Exodus one: it has no num_dim.")
        yield Database(dataset)


class Database:
    """Point and cell indices count from 0, within this file."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._variables = dataset, dataset.variables
        self.dimension = self._get_size("num_dim")
        self.point_count = self._get_size("num_nodes")

    def read_times(self) -> list[float]:
        """Return the time of each step; none if the file has no variables."""
        if not any(map(self.list_variables, ("nod", "elem", *UNREAD_LOCATIONS))):
            return []
        return list(self._read_reals("time_whole").tolist())

    def read_points(self) -> Array:
        """Return the undeformed coordinates, shape (points, 3)."""
        if "coord" in self._variables:
            axes = list(self._read_reals("coord"))
        else:
            axes = [self._read_reals(f"coord{axis}") for axis in "xyz"[: self.dimension]]
        return np.column_stack([*axes, *[np.zeros_like(axes[0])] * (3 - len(axes))])

    @cached_property
    def blocks(self) -> list[ElementBlock]:
        """The blocks that have elements in this file."""
        return [
            ElementBlock(number, block_id, name, *self._read_connectivity(number))
            for number, (block_id, name) in enumerate(self._read_identities("eb", "block"), 1)
            if self._get_size(f"num_el_in_blk{number}")
        ]

    def build_cells(self, block: ElementBlock, point_offset: int) -> tuple[Cells, CellType]:
        """Return a block's VTK cells and their type, adding `point_offset` to each point index."""
        nodes = block.nodes
        if block.type_name == "NSIDED":
            return Cells(nodes.offsets, nodes.connectivity + point_offset), CellType.POLYGON
        if block.type_name == "NFACED":  # its entries are faces
            faces = Cells.concatenate(
                [
                    self._read_lists(f"fbconn{number}", f"fbepecnt{number}")
                    for number in range(1, self._get_size("num_fa_blk") + 1)
                ]
            ).select(nodes.connectivity)
            streams = build_face_streams(faces, nodes.offsets, point_offset)
            return streams, CellType.POLYHEDRON
        table = nodes.connectivity.reshape(len(nodes), -1)
        cell_type, order = elements.get_cell_type(block.type_name, table.shape[1])
        return Cells.from_table(table[:, order] + point_offset), cell_type

    def read_side_sets(self) -> Iterator[tuple[str, int, Array]]:
        """Yield a side set's name, a VTK cell type, and the nodes of such sides, a row for each."""
        offsets = np.cumsum([0, *(len(block.nodes) for block in self.blocks)])
        sets = [
            (name, self._read_indices(f"elem_ss{number}"), self._read_indices(f"side_ss{number}"))
            for number, (_, name) in enumerate(self._read_identities("ss", "surface"), 1)
            if f"elem_ss{number}" in self._variables
        ]
        for block, start, end in zip(self.blocks, offsets, offsets[1:], strict=False):
            if (table := block.nodes.table) is None or block.type_name in ("NSIDED", "NFACED"):
                continue
            masks = [(start <= indices) & (indices < end) for _, indices, _ in sets]
            selections = [
                (name, indices[mask] - start, sides[mask] + 1)
                for (name, indices, sides), mask in zip(sets, masks, strict=True)
                if mask.any()
            ]
            max_side = max((sides.max() for _, _, sides in selections), default=0)
            side_cells = elements.get_sides(block.type_name, table.shape[1], max_side)
            for name, indices, sides in selections:
                for side in side_cells.keys() & set(np.unique(sides)):
                    cell_type, nodes = side_cells[side]
                    yield name, cell_type, table[indices[sides == side]][:, nodes]

    def list_side_sets(self) -> list[str]:
        """Return the side sets' names."""
        return [name for _, name in self._read_identities("ss", "surface")]

    def read_point_values(self, step_index: int) -> dict[str, Array]:
        """Return each nodal variable by name, with NaN outside the blocks that MOOSE gave it."""
        variables = {
            name: self._read_reals("vals_nod_var", (step_index, index))
            if "vals_nod_var" in self._variables
            else self._read_reals(f"vals_nod_var{index + 1}", step_index)
            for index, name in enumerate(self.list_variables("nod"))
        }
        blocks_by_variable = moose.parse_variable_blocks(self._read_lines("info_records"))
        for name, values in variables.items():
            stem = name if name in blocks_by_variable else re.sub(r"_[xyz]$", "", name)
            if stem in blocks_by_variable:
                # A nonzero value is defined by a block in another piece of a parallel run.
                is_defined = self._mask_block_points(blocks_by_variable[stem]) | (values != 0)
                variables[name] = np.where(is_defined, values, np.nan)
        return variables

    def read_cell_values(self, block: ElementBlock, step_index: int) -> dict[str, Array]:
        """Return each element variable that the truth table defines on `block`, by name."""
        truth_table = self._variables.get("elem_var_tab")
        flags = None if truth_table is None else truth_table[block.number - 1]
        return {
            name: self._read_reals(key, step_index)
            for index, name in enumerate(self.list_variables("elem"))
            if (key := f"vals_elem_var{index + 1}eb{block.number}") in self._variables
            and (flags is None or flags[index] != 0)
        }

    def list_variables(self, location: str) -> list[str]:
        """Return distinct names for the variables at `location`; truncation can make them equal."""
        names = self._read_names(f"name_{location}_var")
        return [
            name if name and names.index(name) == index else f"{name}_{index + 1}"
            for index, name in enumerate(names)
        ]

    def _mask_block_points(self, keys: set[str]) -> Array:
        """Mask the points of the blocks with names or ids in `keys`; all if a key is unknown."""
        known_keys = {str(key) for pair in self._read_identities("eb", "block") for key in pair}
        mask = np.full(self.point_count, not keys <= known_keys)
        for block in self.blocks:
            if keys & {block.name, str(block.block_id)}:
                mask[slice(None) if block.type_name == "NFACED" else block.nodes.connectivity] = (
                    True
                )
        return mask

    def _read_connectivity(self, number: int) -> tuple[str, Cells]:
        key = f"connect{number}" if f"connect{number}" in self._variables else f"facconn{number}"
        type_name = self._variables[key].elem_type.strip("\0 ").upper()
        nodes = self._read_lists(key, f"ebepecnt{number}")
        indices = nodes.connectivity
        if type_name != "NFACED" and not 0 <= indices.min() <= indices.max() < self.point_count:
            raise FileError(f"it is damaged or cut short: {key} refers to nodes that it lacks.")
        return type_name, nodes

    def _read_lists(self, key: str, sizes_key: str) -> Cells:
        indices = self._read_indices(key)
        if indices.ndim == 2:
            return Cells.from_table(indices)
        return Cells(np.cumsum([0, *self._variables[sizes_key][:]]), indices)

    def _read_identities(self, prefix: str, default_name: str) -> list[tuple[int, str]]:
        """Return the id and name of each block or set. An unnamed one is named after its id."""
        key = f"{prefix}_prop1"
        ids = np.ma.getdata(self._variables[key][:]).tolist() if key in self._variables else []
        names = self._read_names(f"{prefix}_names") or [""] * len(ids)
        return [(i, name or f"{default_name}_{i}") for i, name in zip(ids, names, strict=True)]

    def _read_names(self, key: str) -> list[str]:
        return [line.strip() for line in self._read_lines(key)]

    def _read_lines(self, key: str) -> list[str]:
        rows = np.ma.getdata(self._variables[key][:]) if key in self._variables else ()
        return [row.tobytes().split(b"\0")[0].decode(errors="replace") for row in rows]

    def _read_indices(self, key: str) -> Array:
        return np.array(self._variables[key][:], np.int64) - 1

    def _read_reals(self, key: str, index: Any = ...) -> Array:
        """Return NaN for netCDF's fill value, which marks what was never written."""
        values = np.ma.filled(self._variables[key][index], np.nan)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _get_size(self, dimension_name: str) -> int:
        return len(self._dataset.dimensions.get(dimension_name, ()))
