"""A prediction with its errors against a fine run, as arrays."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkMultiBlockDataSet, vtkUnstructuredGrid

from supermesh_core.errors import FieldError, MeshError, SuperMeshError
from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import build_tree, iterate_leaves
from supermesh_core.grids.cells import copy_shallow, extract_cells, get_cells, get_points
from supermesh_core.grids.communicator import Communicator
from supermesh_core.grids.conversion import ConvertedGrid, get_part_indices
from supermesh_core.grids.grid_mesh import GridMesh, Topology
from supermesh_core.grids.interpolation import interpolate_between_meshes
from supermesh_core.grids.mpi import convert_local_grid
from supermesh_core.grids.parts import split_parts
from supermesh_core.grids.roles import find_intensive_fields
from supermesh_core.grids.solution import Solution
from supermesh_core.grids.volumes import compute_node_volumes
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.model.model import INTERPOLATION, load_model
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.metrics import ErrorMetrics, ErrorSums

_POSITION_TOLERANCE = 1e-6  # relative to the mesh's diagonal


class FieldErrors(NamedTuple):
    """The errors of one field. `band_coverage` is the fraction of true values within the band."""

    prediction: ErrorMetrics
    interpolation: ErrorMetrics | None
    band_coverage: float | None


class _RankSums(NamedTuple):
    prediction: ErrorSums
    interpolation: ErrorSums | None
    covered_count: float | None


def add_error_arrays(
    prediction: vtkDataObject, truth: vtkDataObject, communicator: Communicator
) -> vtkDataObject:
    """Return the data of `compare_prediction`, without a comparison to interpolation."""
    return compare_prediction(prediction, truth, None, communicator)[0]


def compare_prediction(
    prediction: vtkDataObject,
    truth: vtkDataObject,
    coarse: vtkDataObject | None,
    communicator: Communicator,
) -> tuple[vtkDataObject, dict[str, FieldErrors]]:
    """Return the prediction with its error arrays, and the errors of each field.

    The arrays are `NAME_truth`, `NAME_error`, and each metric as the field array `NAME_metric`.
    A prediction with blocks keeps them. With `coarse`, its interpolation is scored too.

    Raises
    ------
    SuperMeshError
        If `prediction` is a failed filter's, `truth` is a prediction, or they share no array.
    """
    status = arrays.read_field_strings(prediction, arrays.STATUS)
    if status and status[0].startswith("error"):
        raise FieldError("There is no prediction to compare: that filter failed.")
    converted = convert_local_grid(prediction, "predicted", communicator)
    converted_truth = convert_local_grid(truth, "fine", communicator)
    if converted_truth.is_prediction:
        raise FieldError("The truth is itself a prediction. Are the two inputs swapped?")
    output, reference = copy_shallow(converted.volume), converted_truth.volume
    reference_rows = _match_rows(output, reference)
    if reference_rows is None and communicator.rank_count > 1:
        raise MeshError("Under MPI, the prediction must be on the fine run's own mesh.")
    baseline = None if coarse is None else _interpolate_coarse(coarse, prediction, communicator)
    grid_mesh = GridMesh(output) if output.GetNumberOfCells() else None
    is_owned = _mask_owned_points(grid_mesh.mesh if grid_mesh else None, communicator)
    sums = {}
    if grid_mesh:
        mesh, solution = grid_mesh.mesh, Solution(converted_truth, "fine")
        for field in _find_compared_fields(output, reference):
            if reference_rows is None:
                expected = _interpolate_truth(solution, field, grid_mesh)
            else:
                array = arrays.find_array(reference, field, field.name)
                values = arrays.copy_values(array)[reference_rows[field.association]]
                array = arrays.build_array_like(array, values)
                expected = arrays.read_values(array, mesh, field.association)
            rows = is_owned if field.association == "point" else slice(None)
            sums[field.name] = _compare_field(output, mesh, field, expected, baseline, rows)
    errors = _combine_sums(communicator.all_gather(sums))
    _write_metrics(output, errors)
    origin = "on the same mesh" if reference_rows else "interpolated onto the prediction's mesh"
    arrays.write_field_strings(output, "supermesh_truth", [origin])
    arrays.write_field_strings(output, arrays.STATUS, status or ["compared"])
    has_blocks = prediction.IsA("vtkPartitionedDataSetCollection") or isinstance(
        prediction, vtkMultiBlockDataSet
    )
    return _build_blocks(output, converted, prediction) if has_blocks else output, errors


def _match_rows(
    grid: vtkUnstructuredGrid, reference: vtkUnstructuredGrid
) -> dict[Association, Array] | None:
    """Return the row in `reference` of each point and cell, if both have the same cells."""
    if grid.GetNumberOfCells() != reference.GetNumberOfCells():
        return None
    point_rows = np.zeros(grid.GetNumberOfPoints(), int)
    if not grid.GetNumberOfCells():
        return {"point": point_rows, "cell": np.zeros(0, int)}
    cells, reference_cells = get_cells(grid.GetCells()), get_cells(reference.GetCells())
    points, reference_points = get_points(grid), get_points(reference)
    tree = cKDTree(reference_cells.compute_centres(reference_points).T)
    cell_rows = tree.query(cells.compute_centres(points).T)[1]
    matches = reference_cells.select(cell_rows)
    if not np.array_equal(matches.offsets, cells.offsets):
        return None
    distances = np.abs(points[cells.connectivity] - reference_points[matches.connectivity])
    if distances.max() > _POSITION_TOLERANCE * grid.GetLength():
        return None
    point_rows[cells.connectivity] = matches.connectivity
    return {"point": point_rows, "cell": cell_rows}


def _interpolate_truth(truth: Solution, field: Field, target: GridMesh) -> Array:
    """Keep both sides of a jump, if the parts of `target` have separate points."""
    array = arrays.find_array(truth.volume, field, field.name)
    source, topology = truth.read_field(array, field.association), Topology.MERGED
    if not split_parts(target.grid).source_indices:
        topology = truth.find_topology([source], for_network=False)
    meshes = truth.grid_mesh.get_mesh(topology), target.get_mesh(topology)
    return interpolate_between_meshes(truth.volume, *meshes, field.association, [source.values])[0]


def _interpolate_coarse(
    coarse: vtkDataObject, prediction: vtkDataObject, communicator: Communicator
) -> vtkUnstructuredGrid | None:
    communicator.all_gather(None)  # another rank's earlier failure must not be suppressed
    attempt = copy(communicator)  # its failure must not mark `communicator` as failed
    with suppress(SuperMeshError), attempt.propagate_errors():
        result = load_model(INTERPOLATION).compute_result(coarse, prediction, communicator=attempt)
        return result.grid
    return None


def _compare_field(
    output: vtkUnstructuredGrid,
    mesh: Mesh,
    field: Field,
    expected: Array,
    baseline: vtkUnstructuredGrid | None,
    owned_rows: Array | slice,
) -> _RankSums:
    """Add the field's truth and error to `output`, and return this rank's statistics."""
    association, array = field.association, arrays.find_array(output, field, field.name)

    def read_optional(grid: vtkUnstructuredGrid | None, name: str) -> Array | None:
        source = None if grid is None else arrays.get_arrays(grid, association).get(name)
        return None if source is None else arrays.read_values(source, mesh, association)

    predicted = arrays.read_values(array, mesh, association)
    attributes = arrays.get_attributes(output, association)
    attributes.AddArray(arrays.build_array_like(array, expected, "_truth"))
    attributes.AddArray(arrays.build_array_like(array, predicted - expected, "_error"))
    if field.components == 1:
        attributes.SetActiveScalars(f"{field.name}_error")
    volumes = compute_node_volumes(output, mesh, association)
    baseline_sums = covered_count = None
    if (interpolated := read_optional(baseline, field.name)) is not None:
        baseline_sums = ErrorSums.from_values(interpolated, expected, volumes, owned_rows)
    if (band := read_optional(output, field.name + arrays.BAND)) is not None:
        covered_count = float((np.abs(predicted - expected) <= band)[owned_rows].mean(1).sum())
    sums = ErrorSums.from_values(predicted, expected, volumes, owned_rows)
    return _RankSums(sums, baseline_sums, covered_count)


def _combine_sums(sums_by_rank: list[dict[str, _RankSums]]) -> dict[str, FieldErrors]:
    errors = {}
    for name in dict.fromkeys(name for sums in sums_by_rank for name in sums):
        field_sums = [sums[name] for sums in sums_by_rank if name in sums]
        predictions, baselines, covered_counts = zip(*field_sums, strict=True)
        node_count = sum(sums.node_count for sums in predictions)
        errors[name] = FieldErrors(
            ErrorMetrics.from_sums(predictions),
            None if None in baselines else ErrorMetrics.from_sums(baselines),
            None if None in covered_counts else sum(covered_counts) / node_count,
        )
    return errors


def _write_metrics(grid: vtkUnstructuredGrid, errors: Mapping[str, FieldErrors]) -> None:
    for name, (prediction, interpolation, band_coverage) in errors.items():
        values = {**prediction._asdict(), "band_coverage": band_coverage}
        if interpolation:
            values |= {f"interpolation_{k}": v for k, v in interpolation._asdict().items()}
        for metric, value in values.items():
            if value is not None:
                array = arrays.build_array(f"{name}_{metric}", np.array([value]))
                grid.GetFieldData().AddArray(array)


def _build_blocks(
    volume: vtkUnstructuredGrid, converted: ConvertedGrid, prediction: vtkDataObject
) -> vtkMultiBlockDataSet:
    """Return the parts of `volume`, and the unchanged patches, in the prediction's tree."""
    part_indices, leaves = get_part_indices(volume), {}
    local_leaves = dict(iterate_leaves(prediction, "predicted"))
    for (category, name), path in converted.block_paths.items():
        if category == "part":
            cell_mask = np.asarray(part_indices) == converted.part_names.index(name)
            leaves[path] = extract_cells(volume, cell_mask)
        else:
            leaves[path] = local_leaves.get(path)
    tree = build_tree(leaves or {("mesh",): volume})
    tree.GetFieldData().ShallowCopy(volume.GetFieldData())
    return tree


def _find_compared_fields(
    prediction: vtkUnstructuredGrid, truth: vtkUnstructuredGrid
) -> list[Field]:
    """Return the predicted fields, if the prediction lists them; otherwise all shared ones."""
    shared_fields = find_intensive_fields([prediction, truth])
    names = arrays.read_field_strings(prediction, arrays.PREDICTED) or shared_fields
    if fields := [field for name, field in shared_fields.items() if name in names]:
        return fields
    raise FieldError(
        f"There is no array to compare: the prediction has {arrays.describe_arrays(prediction)}; "
        f"the fine run has {arrays.describe_arrays(truth)}."
    )


def _mask_owned_points(mesh: Mesh | None, communicator: Communicator) -> Array:
    """A point on a partition interface belongs to the lowest rank that has it."""
    boundary = mesh.points[mesh.is_on_boundary] if mesh else np.zeros((0, 3))
    boundaries = communicator.all_gather(boundary)
    is_owned = mesh.is_used.copy() if mesh else np.zeros(0, bool)
    if mesh and communicator.rank:
        lower_ranks = cKDTree(np.concatenate(boundaries[: communicator.rank]))
        is_owned[mesh.is_on_boundary] = lower_ranks.query(boundary)[0] > 0
    return is_owned
