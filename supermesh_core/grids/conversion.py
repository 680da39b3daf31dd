"""Any VTK data as one validated unstructured grid, with its parts and patches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import (
    VTK_POLY_LINE,
    VTK_TRIANGLE_STRIP,
    vtkDataObject,
    vtkDataSetAttributes,
    vtkUnstructuredGrid,
)
from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter

from supermesh_core.errors import NoCellsError
from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import BlockPath, Leaf, append_grids, iterate_leaves, name_paths
from supermesh_core.grids.cells import (
    apply_filter,
    copy_shallow,
    extract_cells,
    get_cell_types,
    get_dimension,
    get_distinct_types,
    get_type_dimension,
)
from supermesh_core.grids.validation import validate_grid
from supermesh_core.mesh.cells import Array

_GHOST_FLAGS = (
    vtkDataSetAttributes.DUPLICATECELL
    | vtkDataSetAttributes.REFINEDCELL
    | vtkDataSetAttributes.HIDDENCELL
)


@dataclass(frozen=True)
class ConvertedGrid:
    """VTK data in the one layout that the program reads. It may share the data's memory.

    Attributes
    ----------
    volume
        The cells of the highest dimension, without ghosts. If the data has parts, it has the
        cell array `supermesh_part` and the field data `supermesh_parts`.
    patches
        The blocks of one dimension less, by name.
    block_paths
        The position in the input's block tree, by ("part", name) and ("patch", name).
    omitted
        What was left out, and the cause.
    """

    volume: vtkUnstructuredGrid
    patches: Mapping[str, vtkUnstructuredGrid] = field(default_factory=dict)
    block_paths: Mapping[tuple[str, str], BlockPath] = field(default_factory=dict)
    omitted: Mapping[str, str] = field(default_factory=dict)

    @property
    def part_names(self) -> list[str]:
        return arrays.read_field_strings(self.volume, arrays.PART_NAMES)

    @property
    def is_prediction(self) -> bool:
        """Whether SuperMesh made this data. Some filters and writers drop the field data."""
        attributes = self.volume.GetPointData(), self.volume.GetCellData()
        has_flags = any(data.HasArray(arrays.OUTSIDE) for data in attributes)
        return has_flags or bool(arrays.read_field_strings(self.volume, arrays.STATUS))

    def assign_parts(self, part_indices: Array, part_names: Sequence[str]) -> ConvertedGrid:
        return replace(self, volume=assign_parts(self.volume, part_indices, part_names))


def convert_grid(data: vtkDataObject | ConvertedGrid, role: str) -> ConvertedGrid:
    """Sort the blocks and cells of `data` into parts and patches. `data` is not modified.

    Parameters
    ----------
    role
        Names the mesh in error messages: "coarse", "fine".

    Raises
    ------
    MeshError
        If the data is invalid or has no cells.
    """
    if isinstance(data, ConvertedGrid):
        return data
    return convert_leaves(iterate_leaves(data, role), role, data)


def extract_volume(data: vtkDataObject, role: str) -> vtkUnstructuredGrid:
    """Return `ConvertedGrid.volume`."""
    return convert_grid(data, role).volume


def convert_leaves(leaves: Iterable[Leaf], role: str, root: vtkDataObject) -> ConvertedGrid:
    """Like `convert_grid`, for the leaves of `root`, whose field data the volume gets."""
    pieces: dict[BlockPath, list[vtkUnstructuredGrid]] = defaultdict(list)
    for path, data_set in leaves:
        grid = _remove_ghost_cells(validate_grid(append_grids([data_set]), role))
        if grid.GetNumberOfCells():
            pieces[path].append(grid)
    dimensions = {path: max(map(get_dimension, grids)) for path, grids in pieces.items()}
    if not (dimension := max(dimensions.values(), default=0)):
        raise NoCellsError(f"The {role} mesh has no cells{', only points' if pieces else ''}.")
    omitted, blocks = {}, {}
    for path, grids in pieces.items():
        name = "/".join(path)
        if dimensions[path] < max(dimension - 1, 1):
            omitted[name] = f"its cells are {dimensions[path]}D, and the mesh is {dimension}D"
            continue
        selected = [_select_dimension(grid, dimensions[path]) for grid in grids]
        blocks[path] = [grid for grid in selected if grid.GetNumberOfCells()]
        if count := _count_cells(grids) - _count_cells(selected):
            label = f"{count:,} cells" + (f" of {name}" if name else "")
            omitted[label] = f"they are shells, lines or points in a {dimension}D mesh"
    volume, block_paths = _append_parts(
        {p: g for p, g in blocks.items() if dimensions[p] == dimension}
    )
    if volume is not root:
        volume, field_data = copy_shallow(volume), root.GetFieldData()
        for array in map(field_data.GetAbstractArray, range(field_data.GetNumberOfArrays())):
            if not volume.GetFieldData().HasArray(arrays.get_name(array)):
                volume.GetFieldData().AddArray(array)
    patch_paths = [path for path in blocks if dimensions[path] < dimension]
    patches = {}
    for name, path in zip(name_paths(patch_paths, keep_leaf_name=True), patch_paths, strict=True):
        patches[name], block_paths["patch", name] = append_grids(blocks[path]), path
    return ConvertedGrid(volume, patches, block_paths, omitted)


def get_part_indices(grid: vtkUnstructuredGrid) -> Array | None:
    """Return each cell's index in `supermesh_parts`, or None if the grid has no valid parts."""
    array = grid.GetCellData().GetArray(arrays.PART_INDEX)
    if array is None or array.GetNumberOfValues() != grid.GetNumberOfCells():
        return None
    indices = vtk_to_numpy(array).astype(np.int32)
    part_count = len(arrays.read_field_strings(grid, arrays.PART_NAMES))
    return indices if 0 <= indices.min(initial=0) <= indices.max(initial=0) < part_count else None


def _append_parts(
    blocks: Mapping[BlockPath, Sequence[vtkUnstructuredGrid]],
) -> tuple[vtkUnstructuredGrid, dict[tuple[str, str], BlockPath]]:
    """A block is one part, unless its cells name their parts themselves."""
    grids = [grid for pieces in blocks.values() for grid in pieces]
    volume = append_grids(grids)
    if list(blocks) == [()] and len(grids) == 1:
        return volume, {}
    index_by_path: dict[BlockPath, int] = {}
    part_indices = []
    for path, pieces in blocks.items():
        for grid in pieces:
            indices, paths = np.zeros(grid.GetNumberOfCells(), np.int32), [path]
            if (leaf_indices := get_part_indices(grid)) is not None:
                used, indices = np.unique(leaf_indices, return_inverse=True)
                names = np.array(arrays.read_field_strings(grid, arrays.PART_NAMES))[used].tolist()
                paths = [path if set(n.split("/")) <= set(path) else (*path, n) for n in names]
            renumbering = [index_by_path.setdefault(p, len(index_by_path)) for p in paths]
            part_indices.append(np.array(renumbering, np.int32)[indices])
    if list(index_by_path) == [()]:
        return volume, {}
    names = name_paths(list(index_by_path), keep_leaf_name=False)
    block_paths = {("part", name): path for name, path in zip(names, index_by_path, strict=True)}
    return assign_parts(volume, np.concatenate(part_indices), names), block_paths


def assign_parts(
    grid: vtkUnstructuredGrid, part_indices: Array, part_names: Sequence[str]
) -> vtkUnstructuredGrid:
    """Return a shallow copy of `grid` with these parts."""
    result = copy_shallow(grid)
    result.GetCellData().AddArray(
        arrays.build_array(arrays.PART_INDEX, part_indices.astype(np.int32))
    )
    arrays.write_field_strings(result, arrays.PART_NAMES, part_names)
    return result


def _count_cells(grids: Iterable[vtkUnstructuredGrid]) -> int:
    return sum(grid.GetNumberOfCells() for grid in grids)


def _remove_ghost_cells(grid: vtkUnstructuredGrid) -> vtkUnstructuredGrid:
    flags = grid.GetCellData().GetArray(vtkDataSetAttributes.GhostArrayName())
    if flags is None:
        return grid
    arrays.check_length(grid, "cell", flags)
    result = copy_shallow(grid)
    # VTK's filters would otherwise treat the cells at a duplicate point as interior.
    for data in (result.GetPointData(), result.GetCellData()):
        data.RemoveArray(vtkDataSetAttributes.GhostArrayName())
    return extract_cells(result, vtk_to_numpy(flags).astype(np.uint8) & _GHOST_FLAGS == 0)


def _select_dimension(grid: vtkUnstructuredGrid, dimension: int) -> vtkUnstructuredGrid:
    cell_types = get_distinct_types(grid)
    selected_types = [t for t in cell_types if get_type_dimension(t) == dimension]
    if selected_types != cell_types:
        grid = extract_cells(grid, np.isin(get_cell_types(grid), selected_types))
    if {VTK_TRIANGLE_STRIP, VTK_POLY_LINE} & set(selected_types):
        return apply_filter(vtkDataSetTriangleFilter(), grid)
    return grid
