"""The arrays of a linear elastic or potential result, converted for the solver."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from vtkmodules.vtkCommonCore import vtkAbstractArray
from vtkmodules.vtkCommonDataModel import VTK_PIXEL, VTK_POLYGON, VTK_VOXEL, vtkUnstructuredGrid

from supermesh_core.errors import FieldError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import get_cell_types, get_type_name
from supermesh_core.grids.elements import POLYTOPE_TYPES
from supermesh_core.grids.solution import Solution
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association, Mesh
from supermesh_core.solver.physics import TENSOR_COLUMNS, TENSOR_ROWS
from supermesh_core.solver.result import Block, CoarseResult, RefusalError, UnsupportedResultError
from supermesh_core.solver.shapes import get_shape, is_supported_shape

# By the model's field: the names for `--field`, with solvers' names and the component counts.
ARRAY_ROLES = {
    "von_mises": {
        "displacement": (r"u_?|disp_?|displ|(total.?|nodal.?)?displacements?_?|.*depl", (2, 3)),
        "stress": (
            r"s_?|sig(ma)?_?|(cauchy.?|nodal.?|total.?)?stress(es)?_?|.*si(gm|ef)_.*",
            (4, 6, 9),
        ),
    },
    "gradient_magnitude": {
        "potential": (
            r"[tuv]|phi|nt(11)?|ndtemp|temp(erature)?|(electric.?)?potential|voltage",
            (1,),
        ),
        "flux": (
            r"[ejq]|hfl|(heat.?|temperature.?)?flux_?|grad.*|electric.?field|current.?density",
            (2, 3),
        ),
    },
}
_MATRIX_COLUMNS = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2]])
_SHELL_MESSAGE = (
    "the model is for flat parts that are loaded in their plane, but {}. Write a shell's result on "
    "solid cells (OUTPUT=3D in CalculiX), and use stress-3d."
)
_MAX_RELATIVE_JUMP, _MAX_RELATIVE_THICKNESS = 2e-5, 1e-4


@dataclass(frozen=True)
class NamedArray:
    array: vtkAbstractArray
    association: Association

    @property
    def name(self) -> str:
        return arrays.get_name(self.array)


def find_role_array(
    volume: vtkUnstructuredGrid, field_name: str, role: str, names: Mapping[str, str]
) -> NamedArray | None:
    """Return the array that `names` gives for `role`, or else one with a solver's name for it."""
    pattern, component_counts = ARRAY_ROLES[field_name][role]
    is_solution = role == next(iter(ARRAY_ROLES[field_name]))
    candidates = {
        name: NamedArray(array, association)
        for association in (ASSOCIATIONS[:1] if is_solution else ASSOCIATIONS[::-1])
        for name, array in arrays.get_arrays(volume, association).items()
        if arrays.is_real(array) and array.GetNumberOfComponents() in component_counts
    }
    if role not in names:
        matches = [name for name in candidates if re.fullmatch(pattern, name.casefold())]
        return candidates[matches[0]] if matches else None
    if (name := arrays.match_name(names[role], candidates)) is None:
        counts = " or ".join(map(str, component_counts))
        raise FieldError(
            f"There is no {'point ' * is_solution}array '{names[role]}' with {counts} components "
            f"for the {role}. The mesh has {arrays.describe_arrays(volume)}."
        )
    return candidates[name]


class SolverFrame:
    """The axes in which the solver works. A 2D mesh lies in the plane of the first two."""

    def __init__(self, mesh: Mesh) -> None:
        self.dimension, self.axes = mesh.dimension, np.eye(3)
        points = mesh.points[mesh.is_used]
        self._centre = points.mean(0)
        if self.dimension == 2:
            offsets = points - self._centre
            normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
            if np.abs(offsets @ normal).max() > _MAX_RELATIVE_THICKNESS * mesh.extents.max():
                raise RefusalError(_SHELL_MESSAGE.format("it is a curved surface"))
            # Supports act along coordinate axes, so these stay as close to them as possible.
            order = np.argsort(np.arange(3) == np.abs(normal).argmax(), kind="stable")
            columns = np.linalg.qr(np.column_stack([normal, np.eye(3)[:, order[:2]]]))[0]
            self.axes = columns.T[[1, 2, 0]]
            self.axes *= np.sign(self.axes[range(3), order])[:, None]

    def import_values(self, values: Array) -> Array:
        """Convert positions, vectors and tensors to the solver's axes and components."""
        count = values.shape[1]
        if count in (2, 3):
            return np.pad(values, ((0, 0), (0, 3 - count))) @ self.axes[: self.dimension].T
        if count == 1:
            return values
        if count == 9:
            values = values.reshape(-1, 3, 3)[:, TENSOR_ROWS, TENSOR_COLUMNS]
        return _rotate_tensors(np.pad(values, ((0, 0), (0, 6 - values.shape[1]))), self.axes)

    def export_values(self, values: Array, count: int) -> Array:
        """Invert `import_values`, for vectors and tensors with `count` components."""
        if count in (2, 3):
            return (values @ self.axes[: self.dimension])[:, :count]
        if count == 1:
            return values
        values = _rotate_tensors(values, self.axes.T)
        return values[:, _MATRIX_COLUMNS.ravel() if count == 9 else slice(count)]

    def export_position(self, position: Array) -> Array:
        return np.append(position, self.axes[self.dimension :] @ self._centre) @ self.axes


def build_coarse_result(
    solution: Solution, frame: SolverFrame, unknowns: NamedArray, stress: NamedArray
) -> CoarseResult:
    """Raises `UnsupportedResultError` for cells that the solver has no element for."""
    mesh, merged_into = solution.grid_mesh.unmerged_mesh, solution.grid_mesh.mesh.merged_into
    values = arrays.read_values(unknowns.array, mesh, "point")
    stresses = arrays.read_values(stress.array, mesh, stress.association)
    normal_values = values @ frame.axes[mesh.dimension :, : values.shape[1]].T
    if values.shape[1] == 3 and np.abs(normal_values).max(initial=0) > 1e-3 * np.abs(values).max():
        raise RefusalError(_SHELL_MESSAGE.format("it bends out of its plane"))
    # Coincident points are bonded if they move together, and were averaged if they share a stress.
    nodes = _merge_equal_rows(values, merged_into)
    stress_rows = (
        _merge_equal_rows(stresses, merged_into) if stress.association == "point" else None
    )
    parts = np.zeros(len(mesh.cells), int) if mesh.part_indices is None else mesh.part_indices
    blocks, is_any = [], np.ones(len(mesh.cells), bool)
    for cell_type, table, indices in mesh.cells.split_by_type(
        get_cell_types(solution.volume), is_any
    ):
        is_polytope = cell_type in POLYTOPE_TYPES - {VTK_POLYGON} or (
            cell_type == VTK_POLYGON and table.shape[1] > 4
        )
        if (
            is_polytope
            or mesh.dimension < 2
            or not is_supported_shape(mesh.dimension, table.shape[1])
        ):
            raise UnsupportedResultError(f"it has {get_type_name(cell_type)} cells")
        if cell_type in (VTK_PIXEL, VTK_VOXEL):
            table = table[:, [0, 1, 3, 2, 4, 5, 7, 6][: table.shape[1]]]
        rows = indices[:, None] if stress_rows is None else stress_rows[table]
        shape = get_shape(mesh.dimension, table.shape[1])
        blocks.append(Block(shape, table, rows, parts[indices].astype(int)))
    points, values, stresses = map(frame.import_values, (mesh.points, values, stresses))
    result = CoarseResult(points, blocks, values, stresses, np.zeros(len(points), bool))
    if merged_into is not None:
        result = result.bond_faces(nodes)
    return result.select_cells([np.ones(len(block.nodes), bool) for block in blocks])


def _merge_equal_rows(values: Array, merged_into: Array | None) -> Array:
    """Return for each point the first coincident one if it has the same value, or else itself."""
    indices = np.arange(len(values))
    if merged_into is None:
        return indices
    jumps, sizes = (np.abs(v).max(1) for v in (values - values[merged_into], values))
    return np.where(jumps <= _MAX_RELATIVE_JUMP * sizes, merged_into, indices)


def _rotate_tensors(tensors: Array, axes: Array) -> Array:
    return (axes @ tensors[:, _MATRIX_COLUMNS] @ axes.T)[:, TENSOR_ROWS, TENSOR_COLUMNS]
