"""Exchange between the MPI ranks of a parallel ParaView, through its own controller."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from supermesh_core.errors import SuperMeshError

Item = TypeVar("Item")


class Communicator:
    """By default, this process alone. Every rank must make the same calls in the same order."""

    def __init__(self, controller: Any = None) -> None:
        self._controller, self._has_failed = controller, False
        self.rank_count: int = controller.GetNumberOfProcesses() if controller else 1
        self.rank: int = controller.GetLocalProcessId() if controller else 0

    @classmethod
    def from_piece_count(cls, piece_count: int) -> Communicator:
        """Return the communicator for a pipeline request of `piece_count` pieces."""
        if piece_count <= 1:
            return cls()
        from vtkmodules.vtkParallelCore import vtkMultiProcessController

        communicator = cls(vtkMultiProcessController.GetGlobalController())
        if communicator.rank_count != piece_count:
            raise SuperMeshError(
                f"The filter cannot stream pieces: piece_count={piece_count} must equal the MPI "
                f"rank count, {communicator.rank_count}."
            )
        return communicator

    def all_gather(self, item: Item) -> list[Item]:
        """Return every rank's item. Raises `SuperMeshError` if a rank has failed instead."""
        if self.rank_count == 1:
            return [item]
        messages = self._exchange_messages((None, item))
        for failure, _ in messages:
            if failure is not None:
                self._has_failed = True
                raise SuperMeshError(failure)
        return [rank_item for _, rank_item in messages]

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Send an exception in place of this rank's next message, so that no rank deadlocks."""
        try:
            yield
            self.all_gather(None)
        except Exception as error:
            if self.rank_count > 1 and not self._has_failed:
                failure = str(error) if isinstance(error, SuperMeshError) else repr(error)
                self._exchange_messages((failure, None))
            raise

    def _exchange_messages(self, message: object) -> list[Any]:
        messages = []
        for rank in range(self.rank_count):
            payload = pickle.dumps(message) if rank == self.rank else b"."
            buffer = numpy_to_vtk(np.frombuffer(payload, np.uint8), deep=True)
            self._controller.Broadcast(buffer, rank)
            messages.append(pickle.loads(vtk_to_numpy(buffer).tobytes()))
        return messages
