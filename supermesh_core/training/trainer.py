"""The weights of one field group's network through the stages, and the best of them so far."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.cells import Array
from supermesh_core.networks import band
from supermesh_core.networks.protocol import CORRECTION_SIZE, Weights
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.trained_model import FieldGroupModel
from supermesh_core.training.folds import Fold, FoldTrainer
from supermesh_core.training.losses import compute_relative_errors
from supermesh_core.training.optimisers import Adam, copy_tensors
from supermesh_core.training.recipes import ALL_PAIRS, REFINED_MESHES, SELF_TRAINING, UNMIRRORED
from supermesh_core.training.stages import StageLosses, TrainingPlan
from supermesh_core.training.step import StepFunction, TrainingStep

_UNVALIDATED_STAGES = (REFINED_MESHES, ALL_PAIRS)  # on other meshes; on the validation pairs too
# A stage has diverged if its validation error exceeds both 1 and this multiple of the initial one.
_DIVERGENCE_FACTOR = 3
# Fitting to the validation pairs should lower their error. Above this ratio it is discarded.
_MAX_REFIT_ERROR_RATIO = 2


class DivergenceError(SuperMeshError):
    """The loss or the validation error has grown without bound."""

    def __init__(self, symptom: str) -> None:
        super().__init__(
            f"Training diverged: {symptom}. Lower the learning rate, or check the study's runs."
        )


class Candidate(NamedTuple):
    """Weights and their mean relative validation error; infinite in an unvalidated stage."""

    error: float
    weights: dict[str, torch.Tensor]


class TrainedWeights(NamedTuple):
    """The `validated` and `refined` weights were never fitted to the validation pairs."""

    validated: dict[str, Array]
    final: dict[str, Array]
    refined: dict[str, Array] | None
    folds: list[Fold]


class Trainer:
    """Trains one network and those of its folds, from `base_group` if it is fine-tuned."""

    def __init__(
        self, plan: TrainingPlan, losses: StageLosses, base_group: FieldGroupModel | None
    ) -> None:
        self._plan, self._losses, self._network = plan, losses, losses.network
        self._is_fine_tuning = base_group is not None
        self._stage_results: list[Candidate] = []
        self._step: TrainingStep | None = None
        self._start_stage(self._initialize_weights(base_group.weights if base_group else None))
        fold_weights = self._initialize_fold_weights(base_group)
        self._folds = FoldTrainer(plan, losses, fold_weights, self._create_optimiser)
        self._stage_best = self._evaluate_weights()
        self.initial_error = self._stage_best.error

    @property
    def best(self) -> Candidate:
        """The candidate with the lowest validation error."""
        return min([*self._stage_results, self._stage_best], key=lambda candidate: candidate.error)

    @property
    def _stage_name(self) -> str:
        return self._plan.stages[len(self._stage_results)].name

    def prepare_stage(self, step_index: int, stage_fraction: float) -> None:
        """Build the current stage's examples and capture its step, unless that is done."""
        if self._step is None:
            omits_mirrors = self._stage_name == UNMIRRORED or (
                self.best is self._get_results_by_stage().get(UNMIRRORED)
            )
            loss = self._losses.build_loss(self._stage_name, self.best.weights, not omits_mirrors)
            group, batch_size = self._plan.process_group, self._losses.batch_size
            self._step = TrainingStep(self._weights, loss, self._optimiser, group, batch_size)
            self._prepare_step(step_index, stage_fraction)
            self._folds.prepare_steps()

    def run_step(self, step_index: int, stage_fraction: float) -> torch.Tensor:
        """Update the weights, and return the loss as a tensor on the device."""
        stage = self._plan.stages[len(self._stage_results)]
        self._folds.run_step(step_index, stage.start + stage_fraction * (stage.end - stage.start))
        return self._prepare_step(step_index, stage_fraction)()

    def validate_weights(self) -> float:
        """Return the validation error, or infinity in an unvalidated stage."""
        if self._stage_name in _UNVALIDATED_STAGES:
            return np.inf
        candidate = self._evaluate_weights()
        if candidate.error < self._stage_best.error:
            self._stage_best = candidate
        return candidate.error

    def end_stage(self) -> None:
        """Record the stage's result, and start the next stage from the best weights."""
        result, best = self._evaluate_weights(), self._stage_best
        if not result.error <= max(1, _DIVERGENCE_FACTOR * self.initial_error):
            raise DivergenceError(
                f"the validation error rose from {self.initial_error:.3g} to {result.error:.3g}"
            )
        if (
            self._stage_name == ALL_PAIRS
            and result.error > _MAX_REFIT_ERROR_RATIO * self.best.error
        ):
            result = Candidate(np.inf, {})
        elif self._stage_name in _UNVALIDATED_STAGES:
            result = result._replace(error=np.inf)
        elif best.error * self._plan.recipe.selection_margin < result.error:
            result = best
        self._stage_results.append(result)
        self._stage_best = Candidate(np.inf, {})
        self._start_stage(self.best.weights)

    def export_weights(self) -> TrainedWeights:
        """Return the weights of the stages that have ended, as arrays."""

        results, to_numpy = self._get_results_by_stage(), self._network.backend.to_numpy
        validated, refitted, refined = (
            {name: to_numpy(weight) for name, weight in candidate.weights.items()}
            if candidate
            else {}
            for candidate in (self.best, results.get(ALL_PAIRS), results.get(REFINED_MESHES))
        )
        folds = self._folds.export_folds()
        return TrainedWeights(validated, refitted or validated, refined or None, folds)

    def get_self_training_errors(self) -> tuple[float, float] | None:
        """Return the validation errors before and after self-training, if that stage has ended."""
        result = self._get_results_by_stage().get(SELF_TRAINING)
        return (self._stage_results[0].error, result.error) if result else None

    def export_state(self) -> dict[str, Any]:
        return {
            "weights": _copy_weights(self._weights),
            "candidates": list(map(tuple, (*self._stage_results, self._stage_best))),
            "optimiser": self._optimiser.state,
            "folds": self._folds.state,
        }

    def restore_state(self, state: Mapping[str, Any]) -> None:
        def move_to_device(weights: Weights) -> dict[str, torch.Tensor]:
            return {name: weight.to(self._losses.device) for name, weight in weights.items()}

        *self._stage_results, self._stage_best = (
            Candidate(error, move_to_device(weights)) for error, weights in state["candidates"]
        )
        self._start_stage(move_to_device(state["weights"]))
        copy_tensors(self._optimiser.state, state["optimiser"])
        copy_tensors(self._folds.state, state["folds"])

    def _get_results_by_stage(self) -> dict[str, Candidate]:
        names = (stage.name for stage in self._plan.stages)
        return dict(zip(names, self._stage_results, strict=False))

    def _start_stage(self, weights: Weights) -> None:
        (self._weights, self._optimiser), self._step = self._create_optimiser(weights), None

    def _create_optimiser(self, weights: Weights) -> tuple[dict[str, torch.Tensor], Adam]:
        """Return a trainable copy of `weights`, and its optimiser."""
        weights = _copy_weights(weights)
        # A subgraph does not have the statistics of the whole mesh, so their weights stay zero.
        has_subgraphs = self._losses.builder.has_built_subgraphs
        zero_names = self._network.global_weight_names if has_subgraphs else ()
        for name in zero_names:
            weights[name].zero_()
        parameters = {
            name: torch.nn.Parameter(weight)
            for name, weight in weights.items()
            if name not in (CORRECTION_SIZE, *zero_names)
        }
        recipe = self._plan.recipe
        learning_rate = self._plan.options.learning_rate or recipe.learning_rate
        is_later_stage = 0 < len(self._stage_results) < len(self._plan.stages)
        if self._is_fine_tuning or (is_later_stage and self._stage_name != UNMIRRORED):
            learning_rate *= recipe.continuation_rate_factor
        return weights | parameters, recipe.optimiser_type(parameters, learning_rate)

    def _prepare_step(self, step_index: int, stage_fraction: float) -> StepFunction:
        assert self._step
        recipe = self._plan.recipe
        # The last steps run in the precision that prediction has.
        is_mixed = (
            self._losses.device == recipe.mixed_precision_device
            and not self._stage_results
            and stage_fraction < recipe.mixed_precision_fraction
        )
        return self._step.prepare(step_index, stage_fraction, is_mixed)

    @torch.no_grad()
    def _initialize_weights(self, base_weights: Mapping[str, Array] | None) -> Weights:
        network = self._network
        arrays = base_weights or network.initialize_weights(self._plan.options.seed)
        weights = {
            name: network.backend.to_tensor(array)
            for name, array in arrays.items()
            if not name.startswith((band.PREFIX, PEAK_CORRECTION))
        }
        if not base_weights:
            examples = (load() for load in self._losses.training_sample)
            measure_correction = self._plan.recipe.correction_measure
            weights[CORRECTION_SIZE] = measure_correction(network, weights, examples)
        return weights

    def _initialize_fold_weights(self, base_group: FieldGroupModel | None) -> list[Weights]:
        """Continue from the base model's fold networks, or else from its main one."""
        plan, members = self._plan, base_group and base_group.ensemble
        indices = range(plan.recipe.fold_count)
        if base_group:
            sources = members.weights if members else [base_group.weights]
            return [self._initialize_weights(sources[index % len(sources)]) for index in indices]
        arrays = (self._network.initialize_weights(plan.options.seed + 1 + i) for i in indices)
        sizes = {CORRECTION_SIZE: self._weights[CORRECTION_SIZE]}
        return [{**self._initialize_weights(weights), **sizes} for weights in arrays]

    @torch.no_grad()
    def _evaluate_weights(self) -> Candidate:
        errors = [
            compute_relative_errors(
                example.compute_mean_squared_errors(self._network, self._weights),
                example.error_weights,
            )
            for example in (load() for load in self._losses.validation_examples)
        ]
        error = float(torch.stack(errors).mean())
        return Candidate(np.inf if np.isnan(error) else error, _copy_weights(self._weights))


def _copy_weights(weights: Weights) -> dict[str, torch.Tensor]:
    return {name: weight.detach().clone() for name, weight in weights.items()}
