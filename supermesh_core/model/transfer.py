"""The fine values of every array: predicted, interpolated or copied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkAbstractArray

from supermesh_core.grids import arrays
from supermesh_core.grids.grid_mesh import Topology
from supermesh_core.grids.solution import SourceField
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.model.constant_fields import apply_constant_bands
from supermesh_core.model.derived import Derivation
from supermesh_core.model.inputs import Inputs
from supermesh_core.model.meshes import PreparedMeshes
from supermesh_core.model.range_check import (
    find_convergence_violation,
    find_time_violation,
    reject_violation,
)
from supermesh_core.model.relations import enforce_relations, find_patch_extremes
from supermesh_core.predictors.trained_model import Relation


@dataclass
class FineArray:
    """The values of the coarse array `source`, with a row per fine point or cell."""

    source: vtkAbstractArray
    association: Association
    values: Array
    is_predicted: bool = False
    band: Array | None = None
    derivation: Derivation | None = None
    is_label: bool = False
    predictor_name: str = ""
    expected_error: float | None = None

    @property
    def name(self) -> str:
        return arrays.get_name(self.source)


def predict_arrays(
    inputs: Inputs, meshes: PreparedMeshes, extrapolate: bool
) -> tuple[list[FineArray], str | None]:
    """Return the model's fields, and how the input is outside its range, if it is."""

    def scatter(nodes: Nodes, source: SourceField, values: Array) -> Array:
        values = nodes.scatter_values(arrays.cast_like(source.array, values))
        return meshes.select_local_rows(values, source.association)

    results, trained = list[FineArray](), inputs.trained
    violation = find_convergence_violation(trained, inputs) if trained else None
    for pipeline in meshes.get_pipelines(inputs.model_topology):
        sources = [inputs.model_fields[field] for field in pipeline.fields]
        coarse = [pipeline.gather_values(source.values) for source in sources]
        violation = violation or pipeline.find_range_violation(coarse, not meshes.is_default_mesh)
        reject_violation(violation, extrapolate)
        prediction, nodes = pipeline.predict_fields(coarse), pipeline.pair.fine
        prediction = apply_constant_bands(prediction, pipeline.fields, inputs)
        violation = violation or prediction.violation
        if trained and not violation:
            names = (field.name for field in pipeline.fields)
            errors = dict(zip(names, prediction.expected_errors, strict=False))
            violation = find_time_violation(trained, inputs.solution.time, errors)
        reject_violation(violation, extrapolate)
        for index, source in enumerate(sources):
            values = scatter(nodes, source, prediction.values[index])
            band = scatter(nodes, source, prediction.bands[index]) if prediction.bands else None
            if source.association == "point" and _is_continuous(source, inputs):
                values = _average_coincident(
                    values, meshes.get_fine_mesh(Topology.MERGED).merged_into
                )
            results.append(FineArray(source.array, source.association, values, True, band))
            results[-1].predictor_name = prediction.predictor_names[index]
            if prediction.expected_errors:
                results[-1].expected_error = prediction.expected_errors[index]
    for association in ASSOCIATIONS:
        _apply_relations(trained.relations if trained else (), association, results, inputs, meshes)
    return results, violation


def _apply_relations(
    relations: Sequence[Relation],
    association: Association,
    predicted: Sequence[FineArray],
    inputs: Inputs,
    meshes: PreparedMeshes,
) -> None:
    """Enforce the relations between the fields of `association` on `predicted`, in place."""
    sources = {f.name: s for f, s in inputs.model_fields.items() if f.association == association}
    relations = [relation for relation in relations if relation.coefficients.keys() <= set(sources)]
    names = {name for relation in relations for name in relation.coefficients}
    by_name = {array.name: array for array in predicted}
    targets = {name: by_name[sources[name].name].values[:, 0] for name in names}
    fine = {name: values.astype(np.float64) for name, values in targets.items()}
    coarse = {name: sources[name].values[:, 0] for name in names}
    enforce_relations(
        relations,
        coarse,
        fine,
        lambda: meshes.get_volumes(association),
        meshes.sum_over_ranks,
        cache(lambda name: find_patch_extremes(inputs.solution, sources[name])),
    )
    for name, values in targets.items():
        values[:] = fine[name]


def _is_continuous(source: SourceField, inputs: Inputs) -> bool:
    """Whether a field is predicted part by part, because of another one, but does not jump."""
    is_separated = inputs.model_topology == Topology.SEPARATE_PARTS
    return is_separated and inputs.solution.find_topology([source], False) == Topology.MERGED


def _average_coincident(values: Array, merged_into: Array | None) -> Array:
    if merged_into is None:
        return values
    sums = np.column_stack([np.bincount(merged_into, column) for column in values.T])
    return (sums[merged_into] / np.bincount(merged_into)[merged_into, None]).astype(values.dtype)


def interpolate_arrays(inputs: Inputs, meshes: PreparedMeshes) -> list[FineArray]:
    """Return the intensive arrays that the model does not predict, and the labels."""
    results = []
    for association, topology in product(ASSOCIATIONS, Topology):
        sources = [
            field.source
            for field in inputs.other_fields
            if (field.source.association, field.topology) == (association, topology)
        ]
        if not sources:
            continue
        facet_values = [inputs.solution.read_facet_values(source, topology) for source in sources]
        fields = meshes.get_interpolator(association, topology).interpolate_fields(
            [source.values for source in sources], facet_values
        )
        for source, values in zip(sources, fields, strict=True):
            values = arrays.cast_like(source.array, meshes.select_local_rows(values, association))
            results.append(FineArray(source.array, association, values))
    for array, association in inputs.labels:
        interpolator = meshes.get_interpolator(association, meshes.options.topology)
        values = meshes.select_local_rows(
            interpolator.transfer_labels(vtk_to_numpy(array)), association
        )
        results.append(FineArray(array, association, values, is_label=True))
    return results
