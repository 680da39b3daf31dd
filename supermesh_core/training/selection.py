"""Selecting each field's predictor by its error on the validation pairs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.metrics import compute_peak_error, compute_relative_error
from supermesh_core.predictors.network import NetworkInputs, NetworkPredictor
from supermesh_core.predictors.regression import (
    CORRECTED_NETWORK,
    RegressionPredictor,
)
from supermesh_core.predictors.trained_model import FieldGroupModel
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.predictions import FieldValues, PairPrediction
from supermesh_core.training.regression import FixedMeshRuns, stack_fixed_mesh_runs
from supermesh_core.training.regression_target import HeldOutRuns, RegressionSet, fit_regression_set
from supermesh_core.training.stages import TrainingPlan
from supermesh_core.training.trainer import TrainedWeights

# By field name, then by predictor name; "model" repeats the selected predictor's error.
ErrorTable: TypeAlias = dict[str, dict[str, float]]


class Selection(NamedTuple):
    """The model for one association, and its mean errors on the validation pairs.

    `held_out_groups` has the model as it is without the cases of each fold.
    """

    group: FieldGroupModel
    relative_errors: ErrorTable
    peak_errors: ErrorTable
    held_out_groups: Sequence[FieldGroupModel]


def select_predictors(
    plan: TrainingPlan,
    mesh_pairs: MeshPairCache,
    group: FieldGroupModel,
    weights: TrainedWeights,
    predictions: Sequence[PairPrediction],
) -> Selection:
    """Give each field to the predictor with the lowest mean relative error in `predictions`."""
    names = [field.name for field in group.fields]
    regressions = _fit_regressions(plan, mesh_pairs, group, weights)
    scores: dict[str, list[Array]] = {}
    for prediction in predictions:
        results = {
            "network": prediction.compute_values(),
            "interpolation": prediction.compute_values(names),
        }
        if regressions:
            predictor = RegressionPredictor(regressions.validated, prediction.meshes)
            results["regression"] = prediction.compute_values(predictor)
        for key, values in results.items():
            scores.setdefault(key, []).append(_measure_errors(values))

    relative_errors, peak_errors, interpolated, regressed = {}, {}, [], []
    for index, name in enumerate(names):
        is_correction = regressions and regressions.final.by_field[name].corrects_network
        keys = {
            key: CORRECTED_NETWORK if is_correction and key == "regression" else key
            for key in scores
        }
        relative, peak = (
            {keys[key]: float(np.mean(rows, 0)[metric, index]) for key, rows in scores.items()}
            for metric in range(2)
        )
        # Interpolation is also the fallback of a regression, which declines some inputs.
        if plan.recipe.allows_interpolation and relative["interpolation"] < relative["network"]:
            interpolated.append(name)
        excluded = CORRECTED_NETWORK if name in interpolated else "interpolation"
        winner = min((key for key in relative if key != excluded), key=relative.__getitem__)
        relative_errors[name] = {"model": relative[winner], **relative}
        peak_errors[name] = {"model": peak[winner], **peak}
        if winner == keys.get("regression"):
            regressed.append(name)

    group = replace(group, interpolated=tuple(interpolated))
    held_out_groups = [replace(group, weights=f.weights, ensemble=None) for f in weights.folds]
    if regressions and regressed:
        group = replace(group, regressions=regressions.final.select_fields(regressed))
        held_out_groups = [
            replace(held_out, regressions=fold.select_fields(regressed))
            for held_out, fold in zip(held_out_groups, regressions.folds, strict=True)
        ]
    return Selection(group, relative_errors, peak_errors, held_out_groups)


def _fit_regressions(
    plan: TrainingPlan, mesh_pairs: MeshPairCache, group: FieldGroupModel, weights: TrainedWeights
) -> RegressionSet | None:
    """Return None if the options or the study allow no regression."""
    training, validation = plan.split
    is_allowed = plan.recipe.allows_regression and not plan.options.weights_only
    if not is_allowed or len({pair.case for pair in training}) < 2:
        return None
    if not (runs := stack_fixed_mesh_runs(group.fields, [*training, *validation], mesh_pairs)):
        return None
    meshes = mesh_pairs.get_pair(training[0].coarse.mesh, training[0].fine.mesh)
    inputs = NetworkInputs(group.config, group.signature, meshes)

    def subtract_network(arrays: Mapping[str, Array]) -> FixedMeshRuns:
        predictor = NetworkPredictor(group.fields, arrays, inputs)
        predicted = np.array([predictor.run_network(run).values for run in runs.coarse])
        return replace(runs, fine=runs.fine - predicted, corrects_network=True)

    held_out = [([pair.case for pair in validation], weights.validated), *weights.folds]
    validated, *folds = (HeldOutRuns(cases, subtract_network(a)) for cases, a in held_out)
    return fit_regression_set(runs, subtract_network(weights.final), validated, folds)


def _measure_errors(values: FieldValues) -> Array:
    """Return the relative L2 errors and the absolute relative peak errors, shape (2, fields)."""
    return np.abs([list(map(f, *values)) for f in (compute_relative_error, compute_peak_error)])
