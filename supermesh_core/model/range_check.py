"""Refusal of input outside a model's range, where possible before the fine mesh is built."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

from supermesh_core.errors import OutOfRangeError
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.model.inputs import Inputs
from supermesh_core.predictors.trained_model import TrainedModel

# Below this, refining costs less than describing the coarse run a second time would on success.
_MIN_EARLY_CHECK_CELLS = 500_000
_TIME_ERROR_FACTOR, _NEGLIGIBLE_ERROR = 3, 0.01
_MIN_CHANGE_LIMIT, _CHANGE_FACTOR, _MAX_STEADY_CHANGE = 0.02, 3, 0.15
_MIN_RESIDUAL_LIMIT, _RESIDUAL_FACTOR = 3e-4, 10


def reject_violation(violation: str | None, extrapolate: bool) -> None:
    if violation and not extrapolate:
        raise OutOfRangeError(
            f"The input is outside the model's range: {violation} "
            "To predict all the same, switch on extrapolate."
        )


def find_convergence_violation(trained: TrainedModel, inputs: Inputs) -> str | None:
    """Describe how the coarse run still changes, if the training runs did not."""
    has_convergence_record = trained.max_changes or trained.max_residuals
    if not has_convergence_record and (trained.time_range or not trained.groups[0].ensemble):
        return None
    changes, residuals = inputs.solution.changes, inputs.solution.residuals
    residual_limits = {
        name: _RESIDUAL_FACTOR * residual
        for name, residual in trained.max_residuals.items()
        if name in residuals
    }
    for name, limit in residual_limits.items():
        if residuals[name] > (limit := max(limit, _MIN_RESIDUAL_LIMIT)):
            return (
                f"the coarse run has not converged: its log ends with a residual of {name} of "
                f"{residuals[name]:.1e}; the limit is {limit:.1e}. Run the solver for longer."
            )
    if residual_limits and all(residuals[name] <= limit for name, limit in residual_limits.items()):
        return None  # the time written before the last may be any early iteration
    for field, source in inputs.model_fields.items():
        limit = max(_CHANGE_FACTOR * trained.max_changes.get(field.name, 0), _MIN_CHANGE_LIMIT)
        if changes.get(source.name, 0) > limit:
            return (
                f"the coarse run has not converged: '{source.name}' differs by "
                f"{changes[source.name]:.0%} from another written time; the limit is {limit:.0%}. "
                "Run the solver for longer, and use its last time."
            )
    return None


def list_time_warnings(trained: TrainedModel | None, time: float | None) -> list[str]:
    """Return a sentence if `time` is outside the time series that the model was trained on."""
    if time is None or not (trained and trained.time_range):
        return []
    start, end = trained.time_range
    max_change = max(trained.max_changes.values(), default=1)
    is_steady = trained.max_residuals or max_change < _MAX_STEADY_CHANGE
    if is_steady or abs(2 * time - start - end) <= 1.0001 * (end - start):
        return []
    return [f"The time {time:g} is outside the trained range, {start:g} to {end:g}."]


def find_time_violation(
    trained: TrainedModel, time: float | None, expected_errors: Mapping[str, float]
) -> str | None:
    """Beyond the trained times the estimate is too low, so accept only errors like those within."""
    for warning, (name, error) in product(
        list_time_warnings(trained, time), expected_errors.items()
    ):
        validation_error = trained.validation[name]["model"]
        if error > max(_TIME_ERROR_FACTOR * validation_error, _NEGLIGIBLE_ERROR):
            return (
                f"the expected error of '{name}' is {error:.1%}, against {validation_error:.1%} in "
                f"validation. {warning} Train on pairs that reach this time."
            )
    return None


def check_before_refining(
    trained: TrainedModel, inputs: Inputs, refinement: int | None, extrapolate: bool
) -> str | None:
    """Return how the requested `refinement` is out of range, if it is and `extrapolate` is set.

    Raises
    ------
    OutOfRangeError
        For such a refinement, or for a large coarse run that is out of range itself.
    """
    violation = trained.find_refinement_violation(refinement) if refinement else None
    reject_violation(violation, extrapolate)
    mesh = inputs.solution.grid_mesh.get_mesh(inputs.model_topology)
    fine_cell_count = len(mesh.cells) * (refinement or trained.refinement) ** len(
        trained.groups[0].axes
    )
    if extrapolate or fine_cell_count < _MIN_EARLY_CHECK_CELLS:
        return violation
    for group in trained.groups:
        if all(field in inputs.model_fields for field in group.fields):
            axes = mesh.find_varying_axes(group.association)
            group.check_axes(mesh, axes)
            nodes = Nodes.from_mesh(mesh, group.association, CoordinateFrame.from_mesh(mesh, axes))
            values = [nodes.gather_values(inputs.model_fields[f].values) for f in group.fields]
            reject_violation(group.find_input_violation(nodes, values), extrapolate)
    return None
