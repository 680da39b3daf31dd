"""The processes that `torchrun` starts to train one model. By default there is only one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed, nn

Item = TypeVar("Item")


class _LossModule(nn.Module):
    def __init__(
        self, compute_loss: Callable[[], torch.Tensor], parameters: Sequence[torch.Tensor]
    ) -> None:
        super().__init__()
        self.weights, self._compute_loss = nn.ParameterList(parameters), compute_loss

    def forward(self) -> torch.Tensor:
        return self._compute_loss()


@dataclass(frozen=True)
class ProcessGroup:
    """The number of processes, and the rank of this one."""

    size: int = 1
    rank: int = 0

    def get_draw_indices(self, step_index: int, batch_size: int) -> range:
        """Return this process's slice of the step's `size * batch_size` draws."""
        start = (step_index * self.size + self.rank) * batch_size
        return range(start, start + batch_size)

    def distribute_loss(
        self, compute_loss: Callable[[], torch.Tensor], parameters: Sequence[torch.Tensor]
    ) -> Callable[[], torch.Tensor]:
        """Wrap `compute_loss` so that its backward pass averages the gradients over all ranks."""
        if self.size == 1:
            return compute_loss
        module = _LossModule(compute_loss, parameters)
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def broadcast_object(self, item: Item) -> Item:
        """Return the item of rank 0, so that all ranks take the same branch."""
        items = [item]
        if self.size > 1:
            distributed.broadcast_object_list(items)
        return items[0]


@contextmanager
def join_process_group(device: str) -> Iterator[ProcessGroup]:
    """Join the processes that torchrun's environment variables describe, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup()
        return
    is_on_gpu = device != "cpu" and torch.cuda.is_available()
    if is_on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if is_on_gpu else "gloo")
    try:
        yield ProcessGroup(distributed.get_world_size(), distributed.get_rank())
    finally:
        distributed.destroy_process_group()
