"""One coarse run with its prediction, its interpolation and, if there is one, its fine run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FieldError
from supermesh_core.grids import arrays
from supermesh_core.grids.grid_mesh import Topology
from supermesh_core.grids.roles import find_intensive_fields
from supermesh_core.grids.solution import Solution
from supermesh_core.grids.volumes import compute_node_volumes
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.model.model import Model
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.metrics import (
    ErrorMetrics,
    ErrorSums,
    compute_magnitude,
    compute_peak_error,
)
from supermesh_core.study.pressure_level import compute_pressure_level, shift_pressure

_MAX_RANKED_NODES = 50_000


@dataclass(frozen=True)
class FieldValues:
    """`coarse` has a row per point or cell of the coarse grid; the others, of the fine one.

    Tensors are in VTK's order, and so are the `component_names`.
    """

    field: Field
    meshes: MeshPair
    coarse: Array
    predicted: Array
    interpolated: Array
    band: Array | None
    truth: Array | None
    component_names: list[str | None]

    def compute_coverage(self) -> float | None:
        """Return the fraction of the fine run's values that lie within the band."""
        if self.band is None or self.truth is None:
            return None
        return float((np.abs(self.predicted - self.truth) <= self.band).mean())

    def compute_rank_correlation(self) -> float | None:
        """Return Spearman's correlation of the band's magnitude with the error's."""
        if self.band is None or self.truth is None:
            return None
        from scipy.stats import spearmanr  # slow to import, and the viewer does not need it

        rows = slice(None, None, 1 + len(self.band) // _MAX_RANKED_NODES)
        band = compute_magnitude(self.band[rows])
        error = compute_magnitude((self.predicted - self.truth)[rows])
        return float(spearmanr(band, error)[0]) if np.ptp(band) and np.ptp(error) else None


class Comparison:
    """Predicts on the mesh of `truth`, and gives each field's values by its name in the files.

    Attributes
    ----------
    coarse, prediction
        The grids whose points and cells are the rows of `FieldValues`.
    fields
        The model's fields or, for interpolation, all intensive ones.
    """

    def __init__(
        self,
        model: Model,
        coarse: vtkDataObject,
        truth: vtkDataObject | None,
        names: Mapping[str, str] | None = None,
        extrapolate: bool = True,
    ) -> None:
        self.result = model.compute_result(coarse, truth, extrapolate, fields=names)
        self._truth = None if truth is None else Solution(self.result.fine, "fine")
        inputs = self.result.inputs
        self._pressure_levels = [
            compute_pressure_level(run) if run else None for run in (self._truth, inputs.solution)
        ]
        self.coarse, self.prediction = inputs.solution.volume, self.result.split_grid
        self.fields = {source.name: field for field, source in inputs.model_fields.items()}
        self._sources = {s.name: (s, inputs.model_topology) for s in inputs.model_fields.values()}
        if not self.fields:
            grids = [self.coarse, self._truth.volume] if self._truth else [self.coarse]
            shared_fields = find_intensive_fields(grids)
            for other in inputs.other_fields:
                field = shared_fields.get(other.source.name)
                if (
                    field
                    and field.association == other.source.association
                    and other.part_mask is None
                ):
                    self.fields[field.name] = field
                    self._sources[field.name] = other.source, other.topology
        if not self.fields:
            raise FieldError("The coarse and the fine run have no real-valued array in common.")
        self._values: dict[str, FieldValues] = {}
        self._volumes: dict[Association, Array] = {}

    def __getitem__(self, name: str) -> FieldValues:
        if name not in self._values:
            self._values[name] = self._collect_field(name)
        return self._values[name]

    def collect_fields(self) -> list[FieldValues]:
        return [self[name] for name in self.fields]

    def compute_errors(
        self, name: str, values: Array, box: Sequence[float] | None = None
    ) -> ErrorMetrics:
        """Score values on the fine grid. `box` is the lowest and highest x, then y, then z."""
        field, box_error = self[name], None
        assert field.truth is not None
        mesh, association = field.meshes.fine.mesh, field.field.association
        is_counted = mesh.is_used if association == "point" else np.ones(len(mesh.cells), bool)
        if box is not None:
            is_on_points = association == "point"
            positions = mesh.points if is_on_points else mesh.cells.compute_centres(mesh.points).T
            low, high = np.reshape(box, (3, 2)).T
            is_inside = is_counted & ((positions >= low) & (positions <= high)).all(1)
            if not is_inside.any():
                raise FieldError(f"The box holds no {association} of the fine mesh.")
            box_error = compute_peak_error(values[is_inside], field.truth[is_inside])
        if association not in self._volumes:
            self._volumes[association] = compute_node_volumes(self.prediction, mesh, association)
        sums = ErrorSums.from_values(values, field.truth, self._volumes[association], is_counted)
        return ErrorMetrics.from_sums([sums], box_error)

    def _collect_field(self, name: str) -> FieldValues:
        field, (source, topology) = self.fields[name], self._sources[name]
        interpolator = self.result.meshes.get_interpolator(field.association, topology)
        outputs = arrays.get_arrays(self.prediction, field.association)
        predicted = interpolated = arrays.copy_values(outputs[name])
        band = outputs.get(name + arrays.BAND) if self.result.predicted else None
        if self.result.predicted:
            facet_values = self.result.inputs.solution.read_facet_values(source, topology)
            (interpolated,) = interpolator.interpolate_fields([source.values], [facet_values])
        return FieldValues(
            field,
            interpolator.pair,
            source.values,
            predicted,
            interpolated,
            None if band is None else arrays.copy_values(band),
            self._read_truth(field, name),
            arrays.get_component_names(source.array),
        )

    def _read_truth(self, field: Field, name: str) -> Array | None:
        if self._truth is None:
            return None
        meshes = self.result.meshes
        if meshes.options.topology > Topology.MERGED:
            array = arrays.find_array(self._truth.volume, field, name)
            values = self._truth.read_field(array, field.association).values
        else:
            array = arrays.find_array(self._truth.converted.volume, field, name)
            mesh = meshes.get_fine_mesh(Topology.MERGED)
            values = arrays.read_values(array, mesh, field.association)
        return shift_pressure(name, values, *self._pressure_levels)
