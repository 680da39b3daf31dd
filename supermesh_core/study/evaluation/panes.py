"""The content of the panes in a figure or in the viewer: one scalar per node, and its legend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataSet

from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.predictors.metrics import compute_magnitude
from supermesh_core.study.evaluation.comparison import Comparison, FieldValues
from supermesh_core.study.evaluation.legends import (
    COLOUR_MAPS,
    ERROR_SCALES,
    Legend,
    build_error_legend,
    build_value_legend,
)

# VTK's conventions for vectors and symmetric tensors. Other components are numbered.
_DEFAULT_COMPONENT_NAMES = {2: "X Y", 3: "X Y Z", 6: "XX YY ZZ XY YZ XZ"}
_MAX_SAMPLE_COUNT = 9999


class Pane(NamedTuple):
    """`values` has one entry per point or cell of `grid`; it is NaN at points in no cell."""

    title: str
    grid: vtkDataSet
    association: Association
    values: Array
    legend: Legend


@dataclass(frozen=True)
class ScalarSelection:
    """A scalar field, or one `component` of another field, by default its magnitude."""

    comparison: Comparison
    name: str
    component: int | None = None

    @property
    def values(self) -> FieldValues:
        return self.comparison[self.name]

    @property
    def association(self) -> Association:
        return self.values.field.association

    @property
    def is_magnitude(self) -> bool:
        return self.component is None and self.values.field.components > 1

    @property
    def component_names(self) -> list[str]:
        """The names in the input file, or else the defaults. Empty for a scalar field."""
        count = self.values.field.components
        names = [name or "" for name in self.values.component_names]
        if not all(names):
            names = _DEFAULT_COMPONENT_NAMES.get(count, "").split() or list(map(str, range(count)))
        return names if count > 1 else []

    @property
    def label(self) -> str:
        if self.is_magnitude:
            return f"{self.name}, magnitude"
        names = self.component_names
        return f"{self.name}, {names[self.component or 0]}" if names else self.name

    @property
    def error_scales(self) -> tuple[str, ...]:
        """The applicable `ERROR_SCALES`: a magnitude and a band have no sign."""
        has_sign = self.values.truth is not None and not self.is_magnitude
        return ERROR_SCALES if has_sign else ERROR_SCALES[1:]

    def resolve_error_scale(self, scale: str) -> str:
        """Return `scale` if it is applicable, and otherwise the first scale that is."""
        return scale if scale in self.error_scales else self.error_scales[0]

    def extract_scalars(self, values: Array) -> Array:
        """Reduce `values` from shape (nodes, components) to (nodes,)."""
        return compute_magnitude(values) if self.is_magnitude else values[:, self.component or 0]

    def build_value_panes(self, colour_map: str = COLOUR_MAPS[0]) -> list[Pane]:
        """Return the coarse run, the fine run (or interpolation) and the prediction."""
        values, fine_grid = self.values, self.comparison.prediction
        reference = values.interpolated if values.truth is None else values.truth
        titles = "Coarse run", "Interpolation" if values.truth is None else "Fine run", "Prediction"
        grids = self.comparison.coarse, fine_grid, fine_grid
        scalars = [
            self._extract_used_scalars(values.coarse, values.meshes.coarse.mesh),
            self._extract_used_scalars(reference, values.meshes.fine.mesh),
            self._extract_used_scalars(values.predicted, values.meshes.fine.mesh),
        ]
        legend = build_value_legend(self.label, np.concatenate(scalars), colour_map)
        return [
            Pane(title, grid, self.association, pane_values, legend)
            for title, grid, pane_values in zip(titles, grids, scalars, strict=True)
        ]

    def build_error_pane(
        self, scale: str = "signed", of_interpolation: bool = False
    ) -> Pane | None:
        """Return the error; with no fine run the band; with neither, None.

        For a magnitude, the error is |predicted - truth|, not |predicted| - |truth|.
        Interpolation's error has the legend limits of the prediction's.
        """
        values, scale = self.values, self.resolve_error_scale(scale)
        mesh = values.meshes.fine.mesh
        if values.truth is not None:
            title = "Error of the prediction"
            label = "error" if scale == "signed" else "magnitude of the error"
            scalars = reference = self._extract_used_scalars(values.predicted - values.truth, mesh)
            if of_interpolation:
                title = "Error of interpolation"
                scalars = self._extract_used_scalars(values.interpolated - values.truth, mesh)
        elif values.band is not None:
            title, label = "Error band", "half-width of the band"
            scalars = reference = self._extract_used_scalars(values.band, mesh)
        else:
            return None
        scalars = scalars if scale == "signed" else np.abs(scalars)
        legend = build_error_legend(label, scalars, scale, reference)
        return Pane(title, self.comparison.prediction, self.association, scalars, legend)

    def _extract_used_scalars(self, values: Array, mesh: Mesh) -> Array:
        scalars = self.extract_scalars(values)
        return np.where(mesh.has_value, scalars, np.nan) if self.association == "point" else scalars


def compute_view_axes(mesh: Mesh) -> Array:
    """Return the unit vectors right, up and towards the camera, shape (3, 3).

    A planar mesh is viewed along its normal, and any other obliquely to its shortest extent.
    """
    flat_axes = [axis for axis in range(3) if axis not in mesh.find_varying_axes("cell")]
    connectivity = mesh.cells.connectivity
    sample_points = mesh.points[connectivity[:: 1 + len(connectivity) // _MAX_SAMPLE_COUNT]]
    variances, directions = np.linalg.eigh(np.cov(sample_points.T))
    if flat_axes:
        normal = np.eye(3)[flat_axes[-1]]
    elif variances[0] < 1e-10 * variances[2]:
        normal = directions[:, 0]
    else:
        shortest_axis = min((2, 1, 0), key=mesh.extents.__getitem__)
        normal = normalize_vectors(np.roll([1, 0.45, 0.35], shortest_axis))
    right = normalize_vectors(np.cross(np.eye(3)[1 if abs(normal[2]) > 0.7 else 2], normal))
    return np.array([right, np.cross(normal, right), normal])
