"""The steps of a prediction on one mesh, as the formats of FEM solvers store them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from vtkmodules.vtkCommonDataModel import (
    VTK_HEXAHEDRON,
    VTK_PIXEL,
    VTK_QUAD,
    VTK_VOXEL,
    vtkUnstructuredGrid,
)

from supermesh_core.errors import FileError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import get_cell_types, get_cells, get_points, get_type_name
from supermesh_core.grids.conversion import get_part_indices
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association

if TYPE_CHECKING:
    from supermesh_core.model.result import PredictionResult

# The index, the time and the prediction of each step.
Frames: TypeAlias = Iterable[tuple[int, float, "PredictionResult"]]
# Cell types that differ from another only in their point order.
_AXIS_ALIGNED_TYPES = {VTK_PIXEL: VTK_QUAD, VTK_VOXEL: VTK_HEXAHEDRON}


@dataclass(frozen=True)
class StepValues:
    """The arrays of one step, each of shape (rows, components), with tensors in VTK's order."""

    time: float
    point_values: Mapping[str, Array]
    cell_values: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class CellGroup:
    """The cells of one part and one type. `nodes` has a row for each, in VTK's order."""

    part_name: str
    cell_type: int
    cell_indices: Array
    nodes: Array


def collect_steps(frames: Frames) -> tuple[PredictionResult, list[StepValues]]:
    """Return the result whose mesh has the most points, and every step's values on that mesh.

    Parts have separate points only in the steps in which a field jumps between them.

    Raises
    ------
    FileError
        If the cells differ between steps.
    """
    reference, steps = None, []
    geometries: list[tuple[Array, Array]] = []
    for _, time, result in frames:
        grid = result.grid
        # Only `split_grid` has the arrays that some parts lack. It has the same cells.
        point_values, cell_values = _read(grid, "point"), _read(result.split_grid, "cell")
        steps.append(StepValues(time, point_values, cell_values))
        geometry = get_points(grid), get_cells(grid.GetCells()).connectivity
        is_repeated = geometries and all(map(np.array_equal, geometry, geometries[-1]))
        geometries.append(geometries[-1] if is_repeated else geometry)
        if reference is None or grid.GetNumberOfPoints() > reference.grid.GetNumberOfPoints():
            reference = result
    assert reference
    points, nodes = get_points(reference.grid), get_cells(reference.grid.GetCells()).connectivity
    for index, (step_points, step_nodes) in enumerate(geometries):
        if not np.array_equal(step_points[step_nodes], points[nodes]):
            raise FileError("the mesh changes between steps. Write a .pvd series, or one step.")
        if not np.array_equal(step_nodes, nodes):
            rows = np.zeros(len(points), int)
            rows[nodes] = step_nodes
            point_values = {name: v[rows] for name, v in steps[index].point_values.items()}
            steps[index] = replace(steps[index], point_values=point_values)
    return reference, steps


def group_cells(grid: vtkUnstructuredGrid, supported_types: Iterable[int]) -> list[CellGroup]:
    """Return the cells by part, then by type. Raise FileError for a type that is not supported."""
    part_indices, cell_types = get_part_indices(grid), get_cell_types(grid)
    part_names = arrays.read_field_strings(grid, arrays.PART_NAMES)
    if part_indices is None:
        part_indices, part_names = np.zeros(len(cell_types), int), ["mesh"]
    keys, cells, groups = part_indices * 256 + cell_types, get_cells(grid.GetCells()), []
    for key in np.unique(keys).tolist():
        cell_type, indices = _AXIS_ALIGNED_TYPES.get(key % 256, key % 256), np.where(keys == key)[0]
        if cell_type not in supported_types:
            raise FileError(
                f"the format has no element for cells of type {get_type_name(cell_type)}. "
                "Write a .vtu, .vtm or .vtkhdf file."
            )
        nodes = cells.select(indices).connectivity.reshape(len(indices), -1)
        if cell_type != key % 256:
            nodes = nodes[:, [0, 1, 3, 2, 4, 5, 7, 6][: nodes.shape[1]]]
        groups.append(CellGroup(part_names[key // 256], cell_type, indices, nodes))
    return groups


def describe_partial_arrays(result: PredictionResult) -> list[str]:
    """Return a line for each point array that `collect_steps` omits, as only some parts have it."""
    names = arrays.get_arrays(result.split_grid, "point").keys()
    return [
        f"Left out {name}: {result.omitted[name]}."
        for name in sorted(names - arrays.get_arrays(result.grid, "point").keys())
    ]


def _read(grid: vtkUnstructuredGrid, association: Association) -> dict[str, Array]:
    found = arrays.get_arrays(grid, association)
    if flags := arrays.get_attributes(grid, association).GetArray(arrays.OUTSIDE):
        found[arrays.OUTSIDE] = flags
    return {name: arrays.copy_values(array) for name, array in found.items()}
