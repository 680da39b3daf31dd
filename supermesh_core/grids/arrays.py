"""A grid's point, cell and field arrays, to and from numpy."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import (
    VTK_BIT,
    VTK_DOUBLE,
    VTK_FLOAT,
    vtkAbstractArray,
    vtkDataArray,
    vtkStringArray,
)
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkDataSet, vtkDataSetAttributes

from supermesh_core.errors import AmbiguousNameError, FieldError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association, Mesh
from supermesh_core.predictors.fields import Field

MODEL, STATUS, OUTSIDE = "supermesh_model", "supermesh_status", "supermesh_outside"
PREDICTED, INTERPOLATED, SKIPPED = (
    "supermesh_predicted",
    "supermesh_interpolated",
    "supermesh_skipped",
)
PART_INDEX, PART_NAMES = "supermesh_part", "supermesh_parts"
# Field data that names the arrays which only some blocks have, which are extensive, or are labels.
PARTIAL, EXTENSIVE, LABELS = "supermesh_partial", "supermesh_extensive", "supermesh_labels"
UNREADABLE = "supermesh_unreadable"  # a reader's entries "NAME: cause"
WARNINGS = "supermesh_warnings"
CHANGE = "supermesh_change"  # a reader's entries "NAME: relative change since another time"
RESIDUALS = "supermesh_residuals"  # a reader's entries "EQUATION: last residual"
MODE = "supermesh_mode"  # a reader's label of a step that is a mode shape
READER_MARKS = (PARTIAL, EXTENSIVE, LABELS, UNREADABLE, CHANGE, RESIDUALS, MODE)
EXPECTED_ERROR, PREDICTOR = "supermesh_expected_error", "supermesh_predictor"
BAND = "_band"
SINGULAR = "supermesh_singular"
_INTERNAL_ARRAYS = (OUTSIDE, PART_INDEX, "HigherOrderDegrees")
# The order of tensor components inside the program, which is VTK's.
_TENSOR_ORDERS = {
    4: ["xx", "yy", "zz", "xy"],
    6: ["xx", "yy", "zz", "xy", "yz", "xz"],
    9: [row + column for row in "xyz" for column in "xyz"],
}


def get_attributes(grid: vtkDataSet, association: Association) -> vtkDataSetAttributes:
    return grid.GetPointData() if association == "point" else grid.GetCellData()


def decode_name(name: str | bytes | None) -> str:
    """VTK returns a name that is not UTF-8 as bytes; it is then read as Windows-1252."""
    return name.decode("cp1252", "replace") if isinstance(name, bytes) else name or ""


def get_name(array: vtkAbstractArray) -> str:
    return decode_name(array.GetName())


def get_arrays(grid: vtkDataSet, association: Association) -> dict[str, vtkAbstractArray]:
    """Return the user's arrays by name, without VTK's and SuperMesh's index arrays."""
    data = get_attributes(grid, association)
    return {
        name: array
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays()))
        if (name := get_name(array))
        and name not in _INTERNAL_ARRAYS
        and (is_real(array) or not re.match("vtk[A-Z]", name))
    }


def is_real(array: vtkAbstractArray) -> bool:
    return array.GetDataType() in (VTK_FLOAT, VTK_DOUBLE)


def is_numeric(array: vtkAbstractArray) -> bool:
    return isinstance(array, vtkDataArray) and array.GetDataType() != VTK_BIT


def count_items(grid: vtkDataSet, association: Association) -> int:
    return int(grid.GetNumberOfPoints() if association == "point" else grid.GetNumberOfCells())


def check_length(grid: vtkDataSet, association: Association, array: vtkAbstractArray) -> None:
    count = count_items(grid, association)
    if (length := array.GetNumberOfTuples()) != count:
        raise FieldError(f"'{get_name(array)}' has {length:,} values for {count:,} {association}s.")


def view_values(array: vtkAbstractArray) -> Array:
    """Return the array's own memory, shape (rows, components)."""
    return vtk_to_numpy(array).reshape(array.GetNumberOfTuples(), array.GetNumberOfComponents())


def copy_values(array: vtkAbstractArray) -> Array:
    """Return the values in float64, shape (rows, components), with tensors in VTK's order."""
    values, order = view_values(array).astype(np.float64), _find_tensor_order(array)
    return values if order is None else values[:, order]


def read_values(array: vtkAbstractArray, mesh: Mesh, association: Association) -> Array:
    """Like `copy_values`, for finite values. Points that no cell uses get a used point's value.

    Raises
    ------
    FieldError
        If a value is NaN or infinite.
    """
    values = copy_values(array)
    if association == "point" and not mesh.has_value.all():
        values[~mesh.has_value] = values[mesh.has_value.argmax()]
    if not np.isfinite(values).all():
        rows = np.flatnonzero(~np.isfinite(values).all(1))
        raise FieldError(
            f"'{get_name(array)}' has NaN or infinite values: {len(rows):,} of {len(values):,}, "
            f"the first at index {rows[0]}. Check that the solver converged and wrote every value."
        )
    return values


def get_component_names(array: vtkAbstractArray) -> list[str | None]:
    """Return the name of each column of `copy_values`."""
    order = _find_tensor_order(array) or range(array.GetNumberOfComponents())
    return [array.GetComponentName(index) for index in order]


def _find_tensor_order(array: vtkAbstractArray) -> list[int] | None:
    """Return the array's column for each component of VTK's order, if its names give another."""
    count = array.GetNumberOfComponents()
    if count not in _TENSOR_ORDERS or not array.HasAComponentName():
        return None
    to_axes = str.maketrans("123", "xyz")
    names = [str(array.GetComponentName(i))[-2:].lower().translate(to_axes) for i in range(count)]
    if count < 9:  # symmetric: zx is xz
        names = ["".join(sorted(name)) for name in names]
    expected = _TENSOR_ORDERS[count]
    is_permuted = names != expected and sorted(names) == sorted(expected)
    return list(map(names.index, expected)) if is_permuted else None


def build_array(name: str, values: Array) -> vtkDataArray:
    array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
    array.SetName(name)
    return array


def cast_like(original: vtkAbstractArray, values: Array) -> Array:
    return values.astype(vtk_to_numpy(original).dtype, copy=False)


def build_array_like(original: vtkAbstractArray, values: Array, suffix: str = "") -> vtkDataArray:
    """Undo `copy_values`: give the values the name, type and component order of `original`."""
    if (order := _find_tensor_order(original)) is not None:
        values = values[:, np.argsort(order)]
    array = build_array(get_name(original) + suffix, cast_like(original, values))
    array.CopyComponentNames(original)
    return array


def match_name(name: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that equals `name`, if need be ignoring case, spaces, _ and -."""
    if name in names:
        return name
    matches = [other for other in names if _normalize_name(other) == _normalize_name(name)]
    if len(matches) > 1:
        raise build_ambiguity_error(name, matches)
    return matches[0] if matches else None


def build_ambiguity_error(name: str, matches: Iterable[str]) -> FieldError:
    return AmbiguousNameError(
        f"'{name}' could be any of {', '.join(map(repr, matches))}. Name one of them."
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def find_array(grid: vtkDataSet, field: Field, name: str) -> vtkAbstractArray:
    """Return the array that matches `name`, after checking its type and shape against `field`."""
    if match_name(name, read_field_strings(grid, PARTIAL)):
        raise FieldError(f"Only some of the mesh's blocks have '{name}'. Extract those blocks.")
    candidates = get_arrays(grid, field.association)
    if (match := match_name(name, candidates)) is None:
        raise FieldError(
            f"There is no {field.association} array '{name}'. The mesh has {describe_arrays(grid)}."
        )
    array = candidates[match]
    if not is_real(array):
        raise FieldError(f"'{match}' holds {array.GetDataTypeAsString()} values, not real numbers.")
    if array.GetNumberOfComponents() != field.components:
        raise FieldError(
            f"'{match}' has {array.GetNumberOfComponents()} components; "
            f"the model's '{field.name}' has {field.components}."
        )
    check_length(grid, field.association, array)
    return array


def find_shared_fields(grids: Sequence[vtkDataSet]) -> dict[str, Field]:
    """Return the real-valued arrays that all blocks of all `grids` have."""
    partial_names = {name for grid in grids for name in read_field_strings(grid, PARTIAL)}
    # Cells come last and win: where a name is on both, the point array is a reader's copy.
    return {
        name: Field(name, association, array.GetNumberOfComponents())
        for association in ASSOCIATIONS
        for name, array in get_arrays(grids[0], association).items()
        if is_real(array)
        and name not in partial_names
        and all(match_name(name, get_arrays(grid, association)) for grid in grids[1:])
    }


def describe_arrays(grid: vtkDataSet) -> str:
    descriptions = [
        f"{association} arrays {', '.join(map(repr, names))}"
        for association in ASSOCIATIONS
        if (names := get_arrays(grid, association))
    ]
    return " and ".join(descriptions) or "no arrays"


def write_field_strings(data: vtkDataObject, name: str, lines: Iterable[str]) -> None:
    """Replace a string array of the field data. With no `lines`, remove it."""
    array = vtkStringArray()
    array.SetName(name)
    for line in lines:
        array.InsertNextValue(line)
    if name == STATUS:  # tells a grid that a user saves from a prediction file of version 0.1
        array.SetComponentName(0, "status")
    data.GetFieldData().RemoveArray(name)
    if array.GetNumberOfValues():
        data.GetFieldData().AddArray(array)


def read_field_strings(data: vtkDataObject, name: str) -> list[str]:
    array = data.GetFieldData().GetAbstractArray(name)
    if not isinstance(array, vtkStringArray):
        return []
    return [array.GetValue(index) for index in range(array.GetNumberOfValues())]


def read_field_numbers(data: vtkDataObject, name: str) -> dict[str, float]:
    """Return the numbers that `write_field_numbers` stored in the field data `name`."""
    entries = (entry.rpartition(": ") for entry in read_field_strings(data, name))
    return {key: float(number) for key, _, number in entries}


def write_field_numbers(data: vtkDataObject, name: str, numbers: Mapping[str, float]) -> None:
    """Store `numbers`, with three digits, as the entries "KEY: NUMBER" of the field data `name`."""
    write_field_strings(data, name, (f"{key}: {number:.3g}" for key, number in numbers.items()))
