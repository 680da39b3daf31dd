"""How long training takes to reach the paper's accuracy. It needs no VTK."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import arrays
import numpy as np

from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.training.dataset import Pair
from supermesh_core.training.fit import fit_model
from supermesh_core.training.options import TrainingOptions

_PAPER_RMSE, _STEP_COUNTS = 0.0226, (25, 50, 100, 200, 400, 800, 1600)


class TrainingMeasurement(NamedTuple):
    method: str
    steps: int
    seconds: float
    rmse: float


def measure_time_to_paper_accuracy(device: str) -> Iterator[TrainingMeasurement]:
    """Yield each method's shortest run that reaches the paper's RMSE, or else its longest.

    The time includes preparation and calibration.
    """
    data, test_pairs = arrays.load_plate_study()
    fit_model(data, TrainingOptions(steps=2, device=device))  # torch imports more on first use
    for method, weights_only in (("default", False), ("the network alone", True)):
        for step_count in _STEP_COUNTS:
            options = TrainingOptions(steps=step_count, device=device, weights_only=weights_only)
            start_time = time.perf_counter()
            model = fit_model(data, options)
            seconds = time.perf_counter() - start_time
            if (rmse := _compute_paper_rmse(model, test_pairs)) <= _PAPER_RMSE:
                break
        yield TrainingMeasurement(method, step_count, seconds, rmse)


def _compute_paper_rmse(model: TrainedModel, pairs: list[Pair]) -> float:
    """Return the RMSE in units of each coarse run's range. All pairs have the same meshes."""
    meshes = MeshPair(pairs[0].coarse.mesh, pairs[0].fine.mesh, "point", (0, 1))
    pipeline, mean_squares = PredictionPipeline(model.groups[0], meshes), []
    for pair in pairs:
        coarse, fine = pair.coarse.values["u"], pair.fine.values["u"]
        (predicted,) = pipeline.predict_fields([coarse]).values
        mean_squares.append(np.mean(((predicted - fine) / np.ptp(coarse)) ** 2))
    return float(np.sqrt(np.mean(mean_squares)))
