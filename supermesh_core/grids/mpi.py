"""Conversion of data that is distributed over MPI ranks. On one rank, these are `convert_grid`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_CHAR, vtkCharArray
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkDataSet, vtkUnstructuredGrid

from supermesh_core.errors import NoCellsError
from supermesh_core.grids.blocks import Leaf, append_grids, iterate_leaves
from supermesh_core.grids.cells import build_grid, get_dimension
from supermesh_core.grids.communicator import Communicator
from supermesh_core.grids.conversion import (
    ConvertedGrid,
    convert_grid,
    convert_leaves,
    get_part_indices,
)
from supermesh_core.mesh.cells import Array, Cells


def build_empty_grid() -> vtkUnstructuredGrid:
    return build_grid(np.zeros((0, 3)), Cells(np.zeros(1, int), np.zeros(0, int)), np.zeros(0))


def convert_local_grid(data: vtkDataObject, role: str, communicator: Communicator) -> ConvertedGrid:
    """Convert this rank's piece, which may be empty, with all ranks' patches.

    Parts have the same indices on all ranks.
    """
    if communicator.rank_count == 1:
        return convert_grid(data, role)
    leaves = [Leaf(path, append_grids([grid])) for path, grid in iterate_leaves(data, role)]
    local_dimensions = [(path, get_dimension(grid)) for path, grid in leaves]
    dimensions = [item for items in communicator.all_gather(local_dimensions) for item in items]
    if not (dimension := max((value for _, value in dimensions), default=0)):
        raise NoCellsError(f"The {role} mesh has no cells.")
    part_paths = {path for path, value in dimensions if value == dimension}
    # A patch's faces need not be on the rank that has their cells.
    patches = _gather_leaves([leaf for leaf in leaves if leaf.path not in part_paths], communicator)
    parts = [leaf for leaf in leaves if leaf.path in part_paths]
    try:
        local = convert_leaves(parts + patches, role, data)
    except NoCellsError:
        local = ConvertedGrid(build_empty_grid())
    if get_dimension(local.volume) < dimension:
        local = ConvertedGrid(build_empty_grid())
    layouts = communicator.all_gather((local.part_names, dict(local.block_paths)))
    names = list(dict.fromkeys(name for part_names, _ in layouts for name in part_names))
    local = replace(local, block_paths={k: v for _, paths in layouts for k, v in paths.items()})
    if not names:
        return local
    indices = get_part_indices(local.volume)
    if indices is None:
        return local.assign_parts(np.zeros(local.volume.GetNumberOfCells(), int), names)
    return local.assign_parts(np.array(list(map(names.index, local.part_names)))[indices], names)


def gather_grid(data: vtkDataObject, role: str, communicator: Communicator) -> ConvertedGrid:
    """Convert all ranks' pieces together, on every rank."""
    if communicator.rank_count == 1:
        return convert_grid(data, role)
    return convert_leaves(_gather_leaves(iterate_leaves(data, role), communicator), role, data)


def _gather_leaves(leaves: Iterable[Leaf], communicator: Communicator) -> list[Leaf]:
    buffers = [(path, _serialize_grid(grid)) for path, grid in leaves]
    return [
        Leaf(path, _deserialize_grid(buffer))
        for rank_buffers in communicator.all_gather(buffers)
        for path, buffer in rank_buffers
    ]


def _serialize_grid(grid: vtkDataSet) -> Array:
    from vtkmodules.vtkParallelCore import vtkCommunicator

    buffer = vtkCharArray()
    vtkCommunicator.MarshalDataObject(append_grids([grid]), buffer)
    return vtk_to_numpy(buffer).copy()


def _deserialize_grid(buffer: Array) -> vtkUnstructuredGrid:
    from vtkmodules.vtkParallelCore import vtkCommunicator

    grid = vtkUnstructuredGrid()
    vtkCommunicator.UnMarshalDataObject(numpy_to_vtk(buffer, True, VTK_CHAR), grid)
    return grid
