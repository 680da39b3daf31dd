"""The mesh of an .frd file, whose node numbers may have gaps."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import FileError
from supermesh_core.grids.cells import build_grid
from supermesh_core.io.formats import assembly
from supermesh_core.io.formats.calculix import records
from supermesh_core.mesh.cells import Array, Cells


class FrdMesh:
    """Points are in ascending order of node number, and cells in the file's order."""

    def __init__(self, path: Path, contents: records.Contents) -> None:
        self._path, self._material_names = path, contents.material_names
        nodes = (records.read_nodal_values(path, block, 3) for block in contents.nodes)
        numbers, points = map(np.concatenate, zip(*nodes, strict=True))
        self._node_numbers, first_indices = np.unique(numbers, return_index=True)
        self._points = points[first_indices]

        elements = (records.read_elements(path, block) for block in contents.elements)
        block_cells, cell_types, materials = zip(*elements, strict=True)
        self._cell_types, self._materials = np.concatenate(cell_types), np.concatenate(materials)
        cells = Cells.concatenate(block_cells)
        indices, is_known = self._find_nodes(cells.connectivity)
        if not is_known.all():
            number = cells.connectivity[~is_known][0]
            raise FileError(f"an element uses node {number}, which has no coordinates.")
        self._cells = Cells(cells.offsets, indices)

    def build_grid(self) -> vtkUnstructuredGrid:
        """Return a new grid with the materials as parts, and the node numbers."""
        grid = build_grid(self._points, self._cells, self._cell_types)
        names = {number: f"material_{number}" for number in np.unique(self._materials)}
        assembly.add_parts(grid, self._materials, names | self._material_names)
        node_numbers = self._node_numbers.astype(np.int32)
        assembly.add_array(grid.GetPointData(), "original_node_ids", node_numbers)
        return grid

    def read_values(self, block: records.ResultBlock) -> Array:
        """Return a row for each point, with NaN for the nodes that the block omits."""
        width = len(block.component_names)
        numbers, rows = records.read_nodal_values(self._path, block.records, width)
        indices, is_known = self._find_nodes(numbers)
        values = np.full((len(self._points), width), np.nan)
        values[indices[is_known]] = rows[is_known]
        return values

    def _find_nodes(self, numbers: Array) -> tuple[Array, Array]:
        """Return the point index of each node number, and whether the mesh has that node."""
        indices = np.searchsorted(self._node_numbers, numbers)
        return indices, self._node_numbers.take(indices, mode="clip") == numbers
