"""The examples of one field group, and each stage's loss on them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from supermesh_core.networks.protocol import Weights
from supermesh_core.networks.registry import build_network, get_network_entry
from supermesh_core.networks.torch_backend import TorchBackend
from supermesh_core.predictors.network import build_signature
from supermesh_core.training import recipes
from supermesh_core.training.cache import DiskBackedCache
from supermesh_core.training.complementary import EXAMPLES_PER_DRAW, SampledComplementaryLoss
from supermesh_core.training.dataset import Pair, Run, Split, TrainingData, subsample_evenly
from supermesh_core.training.distributed import ProcessGroup
from supermesh_core.training.examples import ExampleBuilder, ExampleLoader
from supermesh_core.training.losses import Loss, PaddedSupervisedLoss, SupervisedLoss
from supermesh_core.training.mirrors import Mirrors
from supermesh_core.training.options import TrainingOptions
from supermesh_core.training.self_training import label_unpaired_runs
from supermesh_core.training.statistics import DatasetStatistics

_MAX_SUBSAMPLE_COUNT, _GPU_BATCH_SIZE = 100, 4


@dataclass(frozen=True)
class TrainingPlan:
    """What all field groups of a training run have in common."""

    data: TrainingData
    split: Split
    options: TrainingOptions
    recipe: recipes.TrainingRecipe
    stages: Sequence[recipes.Stage]
    process_group: ProcessGroup


class StageLosses:
    """Builds a field group's network and examples, and the loss of each stage.

    `max_cache_bytes` limits the memory for examples; the rest are stored on disk.
    """

    def __init__(
        self, plan: TrainingPlan, statistics: DatasetStatistics, max_cache_bytes: float
    ) -> None:
        options, entry = plan.options, get_network_entry(plan.options.network_config.name)
        signature = build_signature(statistics.fields, statistics.axes)
        self.network = build_network(options.network_config, signature, options.device)
        backend = TorchBackend(options.device)
        self.device, is_on_gpu = backend.device.type, backend.device.type == "cuda"

        is_complementary = plan.stages[0].name == recipes.COMPLEMENTARY
        is_sampled = not (entry.needs_whole_mesh or is_complementary)
        self.batch_size = options.batch or (_GPU_BATCH_SIZE if is_on_gpu and is_sampled else 1)
        self._is_padded = is_sampled and (is_on_gpu or self.batch_size > 1)
        self._examples_per_draw = EXAMPLES_PER_DRAW if is_complementary else 1
        has_mirrors = is_sampled and not entry.is_rotation_invariant
        is_reflected = statistics.is_symmetric & has_mirrors
        self._mirrors, self._no_mirrors = (
            Mirrors(self.network, statistics.fields, statistics.axes, is_reflected & is_enabled)
            for is_enabled in (True, False)
        )
        self._has_fixed_mesh = statistics.has_fixed_mesh
        limits = plan.recipe.sampling_limits if is_sampled else None
        self.builder = ExampleBuilder(
            self.network, statistics.fields, statistics.mesh_pairs, limits, options.seed
        )

        # The examples have two padded copies: for the stage, and for the folds.
        max_cache_bytes = min(max_cache_bytes, backend.get_free_bytes() / 3)
        self._cache_bytes = max_cache_bytes / (3 if self._is_padded else 1)
        self._plan, self._cache = plan, DiskBackedCache(self._cache_bytes)
        self._examples_by_pair: dict[str, list[ExampleLoader]] = {}
        self._training_examples = self._get_examples(plan.split.training_pairs)
        self.training_sample = self._training_examples[
            :: 1 + len(self._training_examples) // _MAX_SUBSAMPLE_COUNT
        ]
        self.validation_examples = subsample_evenly(
            self._build_examples(plan.split.validation_pairs, with_ties=False),
            _MAX_SUBSAMPLE_COUNT,
        )

    def estimate_step_cost(self) -> float:
        """Return the cost of a step, from the examples' mean size."""
        examples = (load() for load in self.training_sample)
        node_counts = np.mean(
            [(len(example.values), len(example.truth)) for example in examples], 0
        )
        coarse_count, fine_count = node_counts * self.batch_size
        axis_count, is_on_gpu = self.network.signature.axis_count, self.device == "cuda"
        cost = recipes.estimate_step_cost(coarse_count, fine_count, axis_count, is_on_gpu)
        return cost * self._examples_per_draw

    def build_loss(self, stage_name: str, teacher_weights: Weights, has_mirrors: bool) -> Loss:
        """Build the stage's further examples, if it has any, and return its loss."""
        plan, sources = self._plan, [self._training_examples]
        data, split, seed = plan.data, plan.split, plan.options.seed
        if stage_name == recipes.COMPLEMENTARY:
            runs = (load_run() for load_run in data.unpaired.values())
            unpaired = [
                self.builder.build_examples(run, Run(data.build_fine_mesh(run), {}))[0]
                for run in runs
            ]
            return SampledComplementaryLoss(
                self.network, [load() for load in sources[0]], unpaired, seed
            )
        if stage_name == recipes.SELF_TRAINING:
            examples = label_unpaired_runs(data, self.builder, teacher_weights, self._mirrors)
            sources.append(list(map(self._cache.store_item, examples)))
        elif stage_name == recipes.REFINED_MESHES:
            sources = [self._build_examples(data.refine_pairs(split.training_pairs))]
        elif stage_name == recipes.ALL_PAIRS:
            sources = [sources[0] + self._get_examples(split.validation_pairs)]
        return self._build_supervised_loss(sources, has_mirrors)

    def build_fold_losses(self, folds: Sequence[Collection[str]]) -> list[Loss]:
        """Return, for the cases of each fold, the loss on the pairs of all other cases."""
        pairs, seed = self._plan.data.pairs, self._plan.options.seed
        # A fold has too few steps to learn a fixed mesh and its mirror images.
        loss = self._build_supervised_loss([self._get_examples(pairs)], not self._has_fixed_mesh)
        cases = [pair.case for pair in pairs for _ in self._examples_by_pair[pair.name]]
        return [
            loss.select_examples([i for i, case in enumerate(cases) if case not in fold], seed + n)
            for n, fold in enumerate(folds, start=1)
        ]

    def _build_supervised_loss(
        self, sources: Sequence[Sequence[ExampleLoader]], has_mirrors: bool
    ) -> SupervisedLoss | PaddedSupervisedLoss:
        plan = self._plan
        self.builder.clear_cache()
        arguments = (
            self.network,
            sources,
            self._mirrors if has_mirrors else self._no_mirrors,
            plan.recipe.error_function,
            plan.options.seed,
        )
        if self._is_padded:
            return PaddedSupervisedLoss(*arguments, self.batch_size, self._cache_bytes)
        return SupervisedLoss(*arguments)

    def _get_examples(self, pairs: Sequence[Pair]) -> list[ExampleLoader]:
        """Return the examples of `pairs`. Each is built only once."""
        for pair in pairs:
            if pair.name not in self._examples_by_pair:
                self._examples_by_pair[pair.name] = self._build_examples([pair])
        return [load for pair in pairs for load in self._examples_by_pair[pair.name]]

    def _build_examples(self, pairs: Sequence[Pair], with_ties: bool = True) -> list[ExampleLoader]:
        return [
            self._cache.store_item(example)
            for pair in pairs
            for example in self.builder.build_examples(pair.coarse, pair.fine, with_ties=with_ties)
        ]
