"""From the fine values of every array to a consistent `PredictionResult`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids import arrays
from supermesh_core.grids.cells import (
    build_points,
    copy_shallow,
    copy_structure,
    get_cells,
    get_points,
)
from supermesh_core.grids.conversion import ConvertedGrid, assign_parts, get_part_indices
from supermesh_core.grids.parts import SplitGrid
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.model.derived import find_derivations
from supermesh_core.model.inputs import Inputs, OtherField
from supermesh_core.model.meshes import PreparedMeshes
from supermesh_core.model.result import PredictionResult, Status
from supermesh_core.model.transfer import FineArray


def assemble_result(
    model_name: str,
    fine_arrays: list[FineArray],
    violation: str | None,
    inputs: Inputs,
    meshes: PreparedMeshes,
    user_mesh: ConvertedGrid | None,
    warnings: Sequence[str],
) -> PredictionResult:
    """Reconcile the derived arrays, and put all on the fine mesh with their field data."""
    _link_derived_arrays(fine_arrays, inputs)
    fine_arrays, adjusted, conflicts = _reconcile_derived_arrays(fine_arrays)
    omitted = inputs.omitted | conflicts
    fine, split = meshes.build_fine_grid(user_mesh)
    outside_masks = {
        association: meshes.select_local_rows(
            meshes.get_interpolator(association, inputs.model_topology).outside_mask, association
        )
        for association in dict.fromkeys(array.association for array in fine_arrays)
    }
    split_grid = _build_output_grid(split.grid, fine_arrays, outside_masks)
    partial_fields = [field for field in inputs.other_fields if field.part_mask is not None]
    partial_names = {field.source.name for field in partial_fields}
    fine_arrays = [array for array in fine_arrays if array.name not in partial_names]
    if split.source_indices:
        masks = {a: split.merge_values(mask, a, average=False) for a, mask in outside_masks.items()}
        grid = _build_output_grid(split.source, _merge_interface_values(fine_arrays, split), masks)
    else:
        grid = copy_shallow(split_grid)
    for field in partial_fields:
        arrays.get_attributes(grid, field.source.association).RemoveArray(field.source.name)
        _mask_absent_parts(split_grid, field, inputs)

    predicted = tuple(array.name for array in fine_arrays if array.is_predicted)
    interpolated = tuple(
        dict.fromkeys(
            a.name for a in fine_arrays if not a.is_predicted and a.name != arrays.SINGULAR
        )
    )
    predictors = {a.name: a.predictor_name for a in fine_arrays if a.is_predicted}
    errors = {a.name: a.expected_error for a in fine_arrays if a.expected_error is not None}
    status = Status.PREDICTED if predicted else Status.INTERPOLATED
    status = Status.EXTRAPOLATED if violation else status
    field_strings = {
        **dict.fromkeys(arrays.READER_MARKS, ()),
        arrays.PART_NAMES: fine.part_names,
        arrays.PREDICTED: predicted,
        arrays.PREDICTOR: predictors.values(),
        arrays.EXPECTED_ERROR: (),
        arrays.INTERPOLATED: interpolated,
        arrays.SKIPPED: omitted,
        arrays.WARNINGS: warnings,
        arrays.MODEL: [model_name],
        arrays.STATUS: [f"{status.value}: {violation}" if violation else status.value],
    }
    for output in (grid, split_grid):
        output.GetFieldData().DeepCopy(inputs.solution.volume.GetFieldData())
        for name, lines in field_strings.items():
            arrays.write_field_strings(output, name, lines)
        if errors:
            values = np.array([errors.get(name, np.nan) for name in predicted])
            output.GetFieldData().AddArray(arrays.build_array(arrays.EXPECTED_ERROR, values))
    return PredictionResult(
        grid,
        status,
        violation,
        predicted,
        interpolated,
        tuple(adjusted),
        omitted,
        tuple(warnings),
        predictors,
        errors,
        split_grid,
        inputs,
        meshes,
        fine,
    )


def _mask_absent_parts(grid: vtkUnstructuredGrid, field: OtherField, inputs: Inputs) -> None:
    """Set the array to NaN on the parts that lack it in the input."""
    association, part_indices = field.source.association, get_part_indices(grid)
    array = arrays.get_arrays(grid, association).get(field.source.name)
    if array is None or part_indices is None or field.part_mask is None:
        return
    present_names = np.array(inputs.solution.converted.part_names)[field.part_mask]
    is_absent = ~np.isin(arrays.read_field_strings(grid, arrays.PART_NAMES), present_names)
    rows = np.flatnonzero(is_absent[part_indices])
    if association == "point":
        rows = get_cells(grid.GetCells()).select(rows).connectivity
    arrays.view_values(array)[rows] = np.nan


def _link_derived_arrays(fine_arrays: Sequence[FineArray], inputs: Inputs) -> None:
    """Set the `derivation` of each scalar that derives from another array in the input."""
    mesh = inputs.solution.grid_mesh.unmerged_mesh
    sources = [*inputs.model_fields.values(), *(field.source for field in inputs.other_fields)]
    for association in ASSOCIATIONS:
        derivations = find_derivations(
            {
                s.name: arrays.read_values(s.array, mesh, association) if s.is_split else s.values
                for s in sources
                if s.association == association
            }
        )
        for array in fine_arrays:
            if array.association == association and not array.is_label:
                array.derivation = derivations.get(array.name)


def _reconcile_derived_arrays(
    fine_arrays: Sequence[FineArray],
) -> tuple[list[FineArray], list[str], dict[str, str]]:
    """Make each derived scalar agree with its source. A predicted scalar scales its source.

    Returns the arrays to keep; the names of the interpolated ones that now follow a prediction;
    and those that cannot agree with one, with the cause.
    """
    by_key = {(array.association, array.name): array for array in fine_arrays}
    links = [
        (a, d, by_key[a.association, d.source_name]) for a in fine_arrays if (d := a.derivation)
    ]
    adjusted: dict[str, None] = {}
    conflicts: dict[str, str] = {}
    for scalar, derivation, source in links:
        if scalar.is_predicted and not source.is_predicted and source.name not in adjusted:
            if (values := derivation.scale_source(source.values, scalar.values)) is None:
                conflicts[source.name] = f"it would contradict the predicted '{scalar.name}'"
            else:
                source.values, adjusted[source.name] = values, None
                conflicts.pop(source.name, None)
    for scalar, derivation, source in links:
        if source.name not in conflicts:
            scalar.values = derivation.formula(source.values.astype(np.float64))[:, None]
            if not scalar.is_predicted and (source.is_predicted or source.name in adjusted):
                adjusted[scalar.name] = None
        elif not scalar.is_predicted:
            conflicts[scalar.name] = conflicts[source.name]
    return [a for a in fine_arrays if a.name not in conflicts], list(adjusted), conflicts


def _merge_interface_values(fine_arrays: Iterable[FineArray], split: SplitGrid) -> list[FineArray]:
    """Return the arrays on the fine mesh as the user gave it, whose parts share points."""
    merged = [
        replace(
            array,
            values=split.merge_values(array.values, array.association, average=not array.is_label),
            band=None if array.band is None else split.merge_values(array.band, array.association),
        )
        for array in fine_arrays
    ]
    return _reconcile_derived_arrays(merged)[0]


def _build_output_grid(
    structure: vtkUnstructuredGrid,
    fine_arrays: Sequence[FineArray],
    outside_masks: dict[Association, Array],
) -> vtkUnstructuredGrid:
    """Return the cells and parts of `structure`, with a copy of its points and the arrays."""
    grid = copy_structure(structure)
    grid.SetPoints(build_points(get_points(structure)))
    for array in fine_arrays:
        data = arrays.get_attributes(grid, array.association)
        data.AddArray(arrays.build_array_like(array.source, array.values))
        if array.band is not None:
            data.AddArray(arrays.build_array_like(array.source, array.band, arrays.BAND))
    for association, mask in outside_masks.items():
        arrays.get_attributes(grid, association).AddArray(arrays.build_array(arrays.OUTSIDE, mask))
    # ParaView colours by the active scalars: the last predicted scalar, or else the first scalar.
    shown = [array for array in reversed(fine_arrays) if array.is_predicted]
    shown = shown or [a for a in fine_arrays if not a.is_label and a.values.shape[1] == 1]
    for association in ASSOCIATIONS:
        if candidates := [array for array in shown if array.association == association]:
            name = min(candidates, key=lambda array: array.values.shape[1]).name
            arrays.get_attributes(grid, association).SetActiveScalars(name)
    if (part_indices := get_part_indices(structure)) is None:
        return grid
    return assign_parts(grid, part_indices, arrays.read_field_strings(structure, arrays.PART_NAMES))
