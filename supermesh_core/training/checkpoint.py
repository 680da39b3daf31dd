"""A training run's state on disk, from which the same command resumes."""

from __future__ import annotations

import hashlib
import io
import logging
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from supermesh_core import __version__
from supermesh_core.storage import is_supermesh_output, write_atomically

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file. Only with `force` does it replace a file that SuperMesh did not write."""

    path: Path
    force: bool = False
    run_digest: str = ""

    def bind_run(self, settings: object, data: Iterable[bytes]) -> Checkpoint:
        """Return the checkpoint that loads only the state of a run with these settings and data."""
        digest = hashlib.sha256(f"{__version__} {settings!r}".encode())
        for chunk in data:
            digest.update(chunk)
        return replace(self, run_digest=digest.hexdigest())

    def save_state(self, state: dict[str, Any]) -> None:
        # torch reports a failed write as a RuntimeError with no cause, so Python writes the file.
        buffer = io.BytesIO()
        torch.save(state | {"run": self.run_digest}, buffer)
        with write_atomically(self.path, self.force) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none for this run."""
        if not is_supermesh_output(self.path):
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            logger.warning("%s is corrupt: training starts from the first step.", self.path)
            return None
        if state.get("run") != self.run_digest:
            logger.warning(
                "%s is for other data or options: training starts from the first step.", self.path
            )
            return None
        logger.info("Resuming from %s.", self.path)
        return state

    def delete_file(self) -> None:
        if is_supermesh_output(self.path):
            self.path.unlink(missing_ok=True)
