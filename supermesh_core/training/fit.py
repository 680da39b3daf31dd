"""From runs as arrays to a trained model: statistics, training loop, calibration."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from supermesh_core import __version__
from supermesh_core.errors import StudyError, SuperMeshError, report_memory_errors
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.networks.registry import get_network_entry
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.training.calibration import Calibrator
from supermesh_core.training.checkpoint import Checkpoint
from supermesh_core.training.dataset import TrainingData
from supermesh_core.training.distributed import ProcessGroup
from supermesh_core.training.loop import Monitor, TrainingLoop, defer_stop_signals
from supermesh_core.training.options import TrainingOptions
from supermesh_core.training.recipes import (
    TrainingRecipe,
    compute_default_step_count,
    plan_stages,
    select_recipe,
)
from supermesh_core.training.selection import Selection
from supermesh_core.training.stages import StageLosses, TrainingPlan
from supermesh_core.training.statistics import compute_statistics
from supermesh_core.training.trainer import Trainer

_MESH_PAIR_CACHE_FRACTION = 0.25  # of `TrainingOptions.cache_bytes`; examples take the rest


class TrainingFailedError(SuperMeshError):
    """Training ended early. `model` has the best weights so far."""

    def __init__(self, message: str, model: TrainedModel) -> None:
        super().__init__(message)
        self.model = model


@report_memory_errors()
def fit_model(
    data: TrainingData,
    options: TrainingOptions,
    *,
    base_model: TrainedModel | None = None,
    recipe: TrainingRecipe | None = None,
    monitor: Monitor | None = None,
    checkpoint: Checkpoint | None = None,
    process_group: ProcessGroup | None = None,
) -> TrainedModel:
    """Train and calibrate a network for the fields of each association.

    Parameters
    ----------
    base_model
        A model to fine-tune. It must have the fields of `data` and the network of `options`.
    recipe
        By default, the one that the network's registry entry names.
    checkpoint
        Where to save the state and resume from. The caller deletes it.

    Returns
    -------
    TrainedModel
        After SIGINT or SIGTERM it has the best weights so far, and `training["interrupted"]`.

    Raises
    ------
    StudyError
        If the data cannot be trained on.
    TrainingFailedError
        If training diverges, or runs out of memory or disk space after its preparation.
    """
    recipe = recipe or select_recipe(options, base_model is not None)
    data.list_cases()  # refuses too few before any work
    base_groups = {group.association: group for group in (base_model.groups if base_model else ())}
    base_weights = {association: group.weights for association, group in base_groups.items()}
    associations = [name for name in ASSOCIATIONS if name in data.associations.values()]
    cache_bytes = options.cache_bytes / len(associations)
    with _limit_threads(options):
        statistics = {}
        for association in associations:
            base_group = base_groups.get(association)
            fields = base_group.fields if base_group else _infer_fields(data, association)
            if is_general := get_network_entry(options.network_config.name).takes_single_magnitude:
                fields = (_convert_to_magnitude(fields[0], data),)
            statistics[association] = compute_statistics(
                data, fields, recipe.range_type, _MESH_PAIR_CACHE_FRACTION * cache_bytes
            )
            if is_general:
                statistics[association] = replace(statistics[association], is_linear=True)
            if base_group:
                base_group.check_axes(data.pairs[0].coarse.mesh, statistics[association].axes)

        first = statistics[associations[0]]
        training_cases = first.extreme_cases if recipe.fits_extreme_cases else ()
        split = data.split_pairs(recipe.validation_fraction, options.seed, training_cases)
        stages = plan_stages(
            recipe, options, data, bool(first.is_symmetric.any()), first.has_fixed_mesh
        )
        plan = TrainingPlan(data, split, options, recipe, stages, process_group or ProcessGroup())
        example_bytes = (1 - _MESH_PAIR_CACHE_FRACTION) * cache_bytes
        losses = {name: StageLosses(plan, statistics[name], example_bytes) for name in associations}
        trainers = {name: Trainer(plan, losses[name], base_groups.get(name)) for name in losses}

        device, step_count = losses[associations[0]].device, options.steps
        if not (options.steps or options.seconds):
            cost = sum(group_losses.estimate_step_cost() for group_losses in losses.values())
            step_count = compute_default_step_count(recipe, cost, len(data.pairs), device == "cuda")
        if checkpoint:
            arrays = [array for weights in base_weights.values() for array in weights.values()]
            checkpoint = checkpoint.bind_run(
                (replace(options, memory=None, device=device), step_count, plan.process_group.size),
                [data.summary.digest, *(array.tobytes() for array in arrays)],
            )
        loop = TrainingLoop(
            plan, [*trainers.values()], step_count, monitor or Monitor(), checkpoint
        )
        with defer_stop_signals() as stop_request:
            failure = loop.run(stop_request)
            weights = {name: trainer.export_weights() for name, trainer in trainers.items()}
            calibrations = [
                Calibrator(
                    plan, statistics[name], loop.history.steps, base_weights.get(name)
                ).calibrate_weights(weights[name])
                for name in associations
            ]

    errors = [trainer.get_self_training_errors() for trainer in trainers.values()]
    training = _describe_training(plan, calibrations, base_model) | vars(loop.history)
    training["self_training"] = list(filter(None, errors))
    training["is_linear"] = all(item.is_linear for item in statistics.values())
    model = TrainedModel(
        tuple(calibration.group for calibration in calibrations),
        first.refinement_ratio,
        {name: row for item in calibrations for name, row in item.relative_errors.items()},
        training,
    )
    # Folds are the same for all associations, so their groups combine.
    held_out_models: dict[str, TrainedModel] = {}
    held_out_groups = zip(*(item.held_out_groups for item in calibrations), strict=False)
    for fold, groups in zip(weights[associations[0]].folds, held_out_groups, strict=False):
        names = [pair.name for pair in data.pairs if pair.case in fold.held_out_cases]
        held_out_models |= dict.fromkeys(names, replace(model, groups=groups))
    model = replace(model, held_out_models=held_out_models)
    if failure:
        raise TrainingFailedError(str(failure), model) from failure
    return model


def _infer_fields(data: TrainingData, association: Association) -> tuple[Field, ...]:
    return tuple(
        Field.from_samples(name, association, data.summary.bounds[name])
        for name in data.associations
        if data.associations[name] == association
    )


def _convert_to_magnitude(field: Field, data: TrainingData) -> Field:
    if len(data.associations) > 1 or field.association != "point" or not field.non_negative:
        raise StudyError(
            "The general network learns one magnitude on points, such as von Mises stress, "
            f"and not {', '.join(data.associations)}."
        )
    mesh = data.pairs[0].coarse.mesh
    if not 2 <= mesh.dimension == len(mesh.find_varying_axes("point")):
        raise StudyError("The general network learns on solids, or on planes normal to x, y or z.")
    return replace(field, centred=False)


def _describe_training(
    plan: TrainingPlan, calibrations: list[Selection], base_model: TrainedModel | None
) -> dict[str, Any]:
    """Return the entries of `TrainedModel.training` that describe the data and the options."""
    fields = [field for calibration in calibrations for field in calibration.group.fields]
    return {
        "release": __version__,
        "stages": [stage.name for stage in plan.stages],
        "seed": int(plan.options.seed),
        "fine_tuned": base_model is not None,
        "cases": [pair.name for pair in plan.split.training_pairs],
        "validation_cases": [pair.name for pair in plan.split.validation_pairs],
        "peak_errors": {
            name: row for item in calibrations for name, row in item.peak_errors.items()
        },
        "fingerprints": {
            pair.name: pair.coarse.compute_fingerprint(fields) for pair in plan.data.pairs
        },
        "base_fingerprints": _list_seen_pairs(base_model.training) if base_model else [],
        "unpaired_runs": len(plan.data.unpaired),
    }


def _list_seen_pairs(training: dict[str, Any]) -> list[list[Any]]:
    """Return [name, fingerprint or None] for the pairs of a model and of all its base models.

    It is a list because different studies use the same names.
    """
    names = training["cases"] + training["validation_cases"]
    entries = [[name, training["fingerprints"].get(name)] for name in names]
    return [*training.get("base_fingerprints", []), *entries]


@contextmanager
def _limit_threads(options: TrainingOptions) -> Iterator[None]:
    """Run torch on one thread: the rounding of its sums depends on the thread count.

    Under a time limit the result depends on the machine anyway, so a network that takes whole
    meshes then uses all cores.
    """
    thread_count = torch.get_num_threads()
    if not (options.seconds and get_network_entry(options.network_config.name).needs_whole_mesh):
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
