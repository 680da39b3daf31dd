"""Cross-validation: networks that train briefly beside the main one, each without one fold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from supermesh_core.mesh.cells import Array
from supermesh_core.networks.protocol import Weights
from supermesh_core.training.optimisers import Adam
from supermesh_core.training.stages import StageLosses, TrainingPlan
from supermesh_core.training.step import TrainingStep

STEP_INTERVAL = 8  # a fold network takes one step for this many of the main network
_MAX_WEIGHT = 1e3  # a network with a larger one has diverged


class Fold(NamedTuple):
    """The weights of a network that was fitted to all pairs but those of `held_out_cases`."""

    held_out_cases: list[str]
    weights: dict[str, Array]


class FoldTrainer:
    """Trains a network from each of `initial_weights`, in turns, over the whole training run.

    `create_optimiser` returns a trainable copy of some weights, and its optimiser.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        losses: StageLosses,
        initial_weights: Sequence[Weights],
        create_optimiser: Callable[[Weights], tuple[dict[str, torch.Tensor], Adam]],
    ) -> None:
        self._plan, self._losses = plan, losses
        self._networks = list(map(create_optimiser, initial_weights))
        self._steps: list[TrainingStep] = []
        cases = np.random.default_rng(plan.options.seed).permutation(plan.data.list_cases())
        stride = min(len(initial_weights), len(cases))
        self._cases = [cases[i % stride :: stride].tolist() for i in range(len(initial_weights))]

    def prepare_steps(self) -> None:
        """Build the examples and capture each network's step, unless that is done."""
        if self._networks and not self._steps:
            losses = self._losses.build_fold_losses(self._cases)
            group, batch_size = self._plan.process_group, self._losses.batch_size
            for (weights, optimiser), loss in zip(self._networks, losses, strict=True):
                self._steps.append(TrainingStep(weights, loss, optimiser, group, batch_size))
                self._steps[-1].prepare(0, 0, is_mixed=False)

    def run_step(self, main_step_index: int, completed_fraction: float) -> None:
        """Update the network whose turn it is, if any."""
        step_index, fold_index = divmod(main_step_index, STEP_INTERVAL)
        if fold_index < len(self._steps):
            self._steps[fold_index].prepare(step_index, completed_fraction, is_mixed=False)()

    def export_folds(self) -> list[Fold]:
        """Return the folds, or none if one has diverged. Half precision keeps files small."""
        to_numpy = self._losses.network.backend.to_numpy
        folds = [
            Fold(cases, {name: to_numpy(weight.half()) for name, weight in weights.items()})
            for cases, (weights, _) in zip(self._cases, self._networks, strict=True)
        ]
        arrays = (array for fold in folds for array in fold.weights.values())
        return folds if all(np.abs(array).max() < _MAX_WEIGHT for array in arrays) else []

    @property
    def state(self) -> list[torch.Tensor]:
        """Every tensor that a step updates."""
        return [
            tensor.detach()
            for _, optimiser in self._networks
            for tensor in (*optimiser.weights, *optimiser.state)
        ]
