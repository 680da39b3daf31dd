"""The record of a training run. This module imports without torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from supermesh_core.mesh.cells import Array

HISTORY_COLUMNS = {"step": int, "train_loss": float, "validation_error": float}


@dataclass
class History:
    """The attribute names are keys of `TrainedModel.training`, and so of the model file.

    `seconds` includes the preparation of the stages. `curve` has the step count and the error of
    each validation, and `train_losses` has an item for each step.
    """

    steps: int = 0
    seconds: float = 0.0
    stages_ended: int = 0
    interrupted: bool = False
    curve: list[tuple[int, float]] = field(default_factory=list)
    train_losses: list[float] = field(default_factory=list)


def build_history_table(training: Mapping[str, Any]) -> Array:
    """Return a structured array of "step", "train_loss" and "validation_error", a row per step.

    A value that was not measured or not stored is NaN.
    """
    table = np.full(training["steps"], np.array((0, np.nan, np.nan), list(HISTORY_COLUMNS.items())))
    table["step"] = np.arange(1, len(table) + 1)
    losses = training.get("train_losses", [])
    table["train_loss"][: len(losses)] = losses
    for step, error in training.get("curve", []):
        table["validation_error"][max(step - 1, 0) : step] = error
    return table
