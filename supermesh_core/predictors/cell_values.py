"""A general model on cell data: the values are first averaged at the points, as solvers do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import convert_like, get_namespace
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.predictors.constraints import compute_ramp
from supermesh_core.predictors.descriptor import PROJECTION, InputDescriptor
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.pipeline import FieldPrediction, PredictionPipeline

# The values of linear elements scatter about the smooth field in proportion to the cell size, and
# a network cannot predict how. These multiples of that noise widen the band and raise the peak.
_BAND_NOISE_FACTOR, _PEAK_NOISE_FACTOR = 1.6, 1.5
_PEAK_RAMP_START = 0.6  # a fraction of the coarse peak


class CellValuePipeline(PredictionPipeline):
    """Predicts from a row per coarse cell. Its pair maps coarse points to fine cells."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(replace(field, association="cell") for field in self.model.fields)

    def gather_values(self, values: Array) -> Array:
        return values

    def _describe_input(self, coarse: Sequence[Array]) -> InputDescriptor:
        descriptor = super()._describe_input([average_at_points(self.pair.coarse, coarse[0])])
        return descriptor.add_measures({PROJECTION: 0.0})  # these are known to be averages

    def _predict_on_device(self, coarse: Sequence[Array]) -> FieldPrediction:
        pair, (cell_values,) = self.pair, coarse
        point_values = average_at_points(pair.coarse, cell_values)
        (values,), bands, predictor_names, *_ = super()._predict_on_device([point_values])
        noise_per_size = _estimate_noise(pair.coarse, cell_values, point_values)
        noise_per_size /= pair.coarse.sizes[:, None]
        noise = pair.upsample_values(convert_like(noise_per_size, values))
        noise *= pair.device_fine.sizes[:, None]
        peak_weights = compute_ramp(values / (float(cell_values.max()) or 1), _PEAK_RAMP_START, 1)
        return FieldPrediction(
            [values + _PEAK_NOISE_FACTOR * peak_weights * noise],
            bands and [get_namespace(noise).hypot(bands[0], _BAND_NOISE_FACTOR * noise)],
            predictor_names,
        )


def average_at_points(nodes: Nodes, cell_values: Array) -> Array:
    """Return the unweighted mean of `cell_values` around each of the point `nodes`."""
    incidence = nodes.mesh.incidence.T
    return (
        nodes.select_rows(incidence @ cell_values) / nodes.select_rows(incidence.getnnz(1))[:, None]
    )


def _estimate_noise(nodes: Nodes, cell_values: Array, point_values: Array) -> Array:
    """Return the standard deviation of the cell values about the smooth field, at each point."""
    mesh = nodes.mesh
    variances = (average_at_points(nodes, cell_values**2) - point_values**2).clip(min=0)
    # That variance includes the field's gradient across the cells, and this one does not.
    smoothed = mesh.incidence @ nodes.scatter_values(point_values) / mesh.cells.sizes[:, None]
    return np.minimum(variances, average_at_points(nodes, (cell_values - smoothed) ** 2)) ** 0.5
