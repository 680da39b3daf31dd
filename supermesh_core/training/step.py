"""One optimisation step, run eagerly or replayed from a CUDA graph."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import torch

from supermesh_core.errors import SuperMeshError
from supermesh_core.networks.protocol import Weights
from supermesh_core.training.distributed import ProcessGroup
from supermesh_core.training.losses import Loss
from supermesh_core.training.optimisers import Adam, copy_tensors

StepFunction: TypeAlias = Callable[[], torch.Tensor]  # updates the weights and returns the loss
logger = logging.getLogger(__name__)
_REPLAY_TOLERANCE = 0.01


class TrainingStep:
    """The forward pass, backward pass and weight update of one stage.

    A static loss on one GPU is captured in a CUDA graph: the kernels are so small that launching
    them one by one takes ten times as long as running them.
    """

    def __init__(
        self, weights: Weights, loss: Loss, optimiser: Adam, group: ProcessGroup, batch_size: int
    ) -> None:
        self._loss, self._optimiser = loss, optimiser
        self._group, self._batch_size = group, batch_size
        self._device = optimiser.weights[0].device.type
        self._compute_loss = group.distribute_loss(
            partial(loss.compute_loss, weights), optimiser.weights
        )
        self._is_captured = self._device == "cuda" and loss.is_static and group.size == 1
        self._replays: dict[bool, StepFunction] = {}

    def prepare(self, step_index: int, stage_fraction: float, is_mixed: bool) -> StepFunction:
        """Load the step's examples, and return the function that runs it."""
        self._loss.load_examples(self._group.get_draw_indices(step_index, self._batch_size))
        self._optimiser.set_progress(stage_fraction)
        run_eagerly = partial(self._run_eagerly, is_mixed)
        if self._is_captured and is_mixed not in self._replays:
            state = [*self._optimiser.weights, *self._optimiser.state]
            self._replays[is_mixed] = capture_step(run_eagerly, state, record_cuda_graph)
        return self._replays.get(is_mixed, run_eagerly)

    def _run_eagerly(self, is_mixed: bool) -> torch.Tensor:
        with torch.autocast(self._device, torch.bfloat16, is_mixed, cache_enabled=False):
            loss = self._compute_loss()
        self._optimiser.minimise_loss(loss)
        return loss.detach()


def capture_step(
    step: StepFunction,
    state: Sequence[torch.Tensor],
    record_graph: Callable[[StepFunction], StepFunction],
) -> StepFunction:
    """Return the replay of `step`, after checking it against an eager run.

    Parameters
    ----------
    state
        Every tensor that `step` updates. All have their initial values again on return.
    record_graph
        Records a step and returns its replay. It may run the step.

    Raises
    ------
    SuperMeshError
        If the loss or the update of any tensor differs by more than 1% in the L2 norm.
    """
    initial_state = [tensor.detach().clone() for tensor in state]

    def measure_updates(function: StepFunction) -> list[torch.Tensor]:
        loss = function()
        updates = [new.detach() - old for new, old in zip(state, initial_state, strict=True)]
        copy_tensors(state, initial_state)
        return [loss, *updates]

    expected_updates = measure_updates(step)
    replay = record_graph(step)
    copy_tensors(state, initial_state)
    differences = [
        (actual - expected).norm() / (expected.norm() + 1e-30)
        for actual, expected in zip(measure_updates(replay), expected_updates, strict=True)
    ]
    difference = float(torch.stack(differences).max())
    # A loss that is not finite is divergence, which the training loop reports.
    if expected_updates[0].isfinite() and not difference <= _REPLAY_TOLERANCE:
        raise SuperMeshError(
            f"The training step replayed from a CUDA graph differs from the eager step by "
            f"{difference:.1%}; the limit is {_REPLAY_TOLERANCE:.0%}. Train with the device 'cpu', "
            f"or with another version of torch than {torch.__version__}."
        )
    return replay


def record_cuda_graph(step: StepFunction) -> StepFunction:
    """Capture `step` on the current GPU, and return its replay, or `step` if that fails."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # cuBLAS allocates its workspace for this stream, which capturing forbids
    try:
        with torch.cuda.graph(graph, stream=stream):
            loss = step()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        logger.warning("Training without a CUDA graph, which is slower; capture failed: %s", cause)
        return step
    torch.cuda.current_stream().wait_stream(stream)

    def replay() -> torch.Tensor:
        graph.replay()
        return loss.clone()

    return replay
