"""The contents of a model file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from supermesh_core.errors import MeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.upsampler import match_positions
from supermesh_core.networks.protocol import NetworkConfig, Signature
from supermesh_core.networks.registry import NetworkEntry, get_network_entry
from supermesh_core.predictors.descriptor import InputDescriptor, measure_refinement
from supermesh_core.predictors.ensemble import CALIBRATION, Ensemble, ErrorCalibration
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.network import build_signature
from supermesh_core.predictors.range_check import InputRange
from supermesh_core.predictors.records import PairRecords
from supermesh_core.predictors.regression import Regressions


@dataclass(frozen=True)
class FieldGroupModel:
    """The trained state for the fields of one association.

    Attributes
    ----------
    axes
        The axes along which the training meshes extend: 0, 1, 2 for x, y, z.
    regressions, interpolated
        The regressions, and the names of the kNN-interpolated fields, that beat the network in
        validation and take precedence over it.
    refined_weights
        The weights for fine meshes that SuperMesh makes by refinement.
    ensemble
        The cross-validation networks, from which the expected error follows.
    """

    fields: tuple[Field, ...]
    axes: tuple[int, ...]
    config: NetworkConfig
    weights: dict[str, Array]
    ranges: InputRange
    regressions: Regressions | None = None
    interpolated: tuple[str, ...] = ()
    refined_weights: dict[str, Array] | None = None
    ensemble: Ensemble | None = None

    @property
    def error_calibration(self) -> ErrorCalibration | None:
        is_calibrated = self.ensemble and CALIBRATION in self.weights
        return ErrorCalibration(*self.weights[CALIBRATION]) if is_calibrated else None

    @property
    def association(self) -> Association:
        return self.fields[0].association

    @property
    def signature(self) -> Signature:
        return build_signature(self.fields, self.axes)

    @property
    def network_entry(self) -> NetworkEntry:
        return get_network_entry(self.config.name)

    def select_refined_weights(self) -> FieldGroupModel:
        """Return the model to use on a fine mesh that SuperMesh made by refinement."""
        if not self.refined_weights:
            return self
        regressions = self.regressions
        if regressions:  # a correction holds only for the weights whose errors it stores
            by_field = regressions.by_field
            names = [name for name in by_field if not by_field[name].corrects_network]
            regressions = regressions.select_fields(names)
        return replace(self, weights=self.refined_weights, regressions=regressions)

    def check_axes(self, mesh: Mesh, axes: tuple[int, ...]) -> None:
        """Raise `MeshError` if `mesh`, which extends along `axes`, has the wrong dimension."""
        if self.ranges.range_type == "general":
            if mesh.dimension != len(self.axes):
                raise MeshError(
                    f"The model is for {len(self.axes)}D cells, but these are {mesh.dimension}D."
                )
        elif axes != self.axes:
            raise MeshError(
                f"The model is {_describe_axes(self.axes)}, but the mesh is {_describe_axes(axes)}."
            )

    def find_input_violation(self, nodes: Nodes, values: Sequence[Array]) -> str | None:
        """Describe how a coarse run is out of range, or return None. It needs no fine mesh.

        `values` has an array of shape (nodes, components) for each field.
        """
        descriptor = InputDescriptor.from_run(nodes, self.fields, values, self.ranges.range_type)
        return self.ranges.find_violation(descriptor)


@dataclass(frozen=True)
class StoredMesh:
    """The fine mesh, in VTK's layout, of a study whose cases share one coarse and one fine mesh."""

    coarse_points: Array
    points: Array
    offsets: Array
    connectivity: Array
    types: Array

    def matches_coarse_mesh(self, coarse: Mesh) -> bool:
        """Return whether `coarse` has the study's coarse points, in any order."""
        return match_positions(self.coarse_points, coarse.points[coarse.is_used]) is not None


class Relation(NamedTuple):
    """What scalar fields v obey in every training run, with c their `coefficients`.

    sum: sum(c v) is uniform, and as in the coarse run. product: likewise prod(v ** c).
    bound: c v <= `limit`, or with None <= its coarse maximum. integral: v has the coarse integral.
    patch bound: c v <= its maximum on the coarse run's patches.
    """

    type: Literal["sum", "product", "bound", "patch bound", "integral"]
    coefficients: dict[str, float]
    limit: float | None = None

    def __str__(self) -> str:
        (name, sign), *_ = terms = self.coefficients.items()
        if self.type == "integral":
            return f"the integral of {name} is that of the coarse run"
        if self.type in ("bound", "patch bound"):
            extreme = f"the coarse {'maximum' if sign > 0 else 'minimum'}"
            extreme += " on the patches" * (self.type == "patch bound")
            limit = extreme if self.limit is None else f"{sign * self.limit + 0:.6g}"
            return f"{name} is at {'most' if sign > 0 else 'least'} {limit}"
        if self.type == "sum":
            return " ".join(f"{c:+.3g} {name}" for name, c in terms).lstrip("+") + " is constant"
        return " ".join(f"{name}^{c:.3g}" for name, c in terms) + " is constant"


@dataclass(frozen=True)
class TrainedModel:
    """A model for each association that has fields, and a record of their training.

    Attributes
    ----------
    refinement
        The median number of fine cells along one coarse cell in training.
    validation
        Each field's relative L2 error by predictor name, and as `"model"` that of the winner.
    parameter_ranges
        The lowest and highest value of each parameter over the pairs.
    time_range
        The first and the last time of the pairs, if they are frames of time series.
    max_changes
        Each field's largest relative change between the last two written times of a coarse run,
        if the solver may have marched to a steady state.
    max_residuals
        Each equation's largest last residual in the logs of the coarse runs.
    constant_bands
        Each field's band, in its units, where it is constant in the coarse run.
    held_out_models
        After training only: by pair name, a model that was not fitted to that pair's case.
    """

    groups: tuple[FieldGroupModel, ...]
    refinement: float
    validation: dict[str, dict[str, float]]
    training: dict[str, Any]
    stored_mesh: StoredMesh | None = None
    parameter_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    records: PairRecords | None = None
    relations: Sequence[Relation] = ()
    time_range: Sequence[float] | None = None
    max_changes: Mapping[str, float] = field(default_factory=dict)
    max_residuals: Mapping[str, float] = field(default_factory=dict)
    constant_bands: Mapping[str, float] = field(default_factory=dict)
    held_out_models: Mapping[str, TrainedModel] = field(default_factory=dict, repr=False)

    @property
    def fields(self) -> list[Field]:
        return [field for group in self.groups for field in group.fields]

    def held_out_error_ratio(self, field_name: str) -> float:
        """Return the model's typical error over that of its `held_out_models`."""
        for group in self.groups:
            names = [field.name for field in group.fields]
            if field_name in names and (calibration := group.error_calibration):
                ratios = calibration.errors / calibration.fold_errors
                return float(ratios[names.index(field_name)])
        return 1.0

    def find_refinement_violation(self, ratio: float) -> str | None:
        """Describe how `ratio` fine cells per coarse edge is out of range, or return None."""
        violations = (
            ranges.find_violation(InputDescriptor(measure_refinement(ratio, ranges.range_type), {}))
            for ranges in (group.ranges for group in self.groups)
        )
        return next(filter(None, violations), None)


def _describe_axes(axes: tuple[int, ...]) -> str:
    names = "-".join("xyz"[axis] for axis in axes)
    return [f"1D, along {names}", f"2D, in the {names} plane", "3D"][len(axes) - 1]
