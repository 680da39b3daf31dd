"""Training speed and accuracy on a GPU. It needs torch, numpy and scipy, but no VTK.

    python benchmarks/gpu.py [STUDY.pickle.xz] [--device cuda|cpu] [--seed N]

Without a study it trains on synthetic meshes of the size of `bracket`. To measure a real study,
convert it first with `benchmarks/arrays.py`, on a machine that has VTK.
"""

import argparse
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import arrays
import numpy as np
import torch

from supermesh_core.networks.protocol import NetworkConfig
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.training.dataset import TrainingData
from supermesh_core.training.fit import fit_model
from supermesh_core.training.loop import Monitor
from supermesh_core.training.options import TrainingOptions


def time_training(data: TrainingData, options: TrainingOptions, title: str) -> TrainedModel:
    """Train, and print the time before, in and after the loop."""
    times = [time.perf_counter()]
    model = fit_model(data, options, monitor=Monitor(lambda *_: times.append(time.perf_counter())))
    end_time, loop_seconds = time.perf_counter(), model.training["seconds"]
    print(
        f"{title}: {end_time - times[0]:.1f} s = {times[-1] - times[0] - loop_seconds:.1f} s of "
        f"preparation + {loop_seconds:.1f} s for {model.training['steps']:,} steps + "
        f"{end_time - times[-1]:.1f} s of calibration",
        flush=True,
    )
    return model


def measure_step_time(data: TrainingData, options: TrainingOptions) -> float:
    """Return the seconds per step between 10% and 70% of a run, with validation."""
    times: list[float] = []

    def record_time(completed_fraction: float, _: float) -> None:
        # The other steps do not wait for the GPU.
        if options.device == "cuda" and round(completed_fraction, 6) in (0.1, 0.7):
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    fit_model(data, options, monitor=Monitor(record_time))
    first, last = round(0.1 * len(times)) - 1, round(0.7 * len(times)) - 1
    return (times[last] - times[first]) / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", type=Path)
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    print(torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU", flush=True)
    data, test_pairs = (
        arrays.read_study(arguments.study) if arguments.study else arrays.build_synthetic_study()
    )

    options = TrainingOptions(seed=arguments.seed, device=arguments.device)
    model = time_training(data, options, "Default training")
    for name, error in arrays.compute_test_errors(model, test_pairs).items():
        validation_error = model.validation[name]["model"]
        print(f"  {name}: relative L2 {error:.4f} (validation {validation_error:.4f})", flush=True)

    small_data = replace(data, pairs=data.pairs[:3], unpaired=dict([*data.unpaired.items()][:1]))
    variants = {
        f"default, batch {size}": replace(options, steps=1000, batch=size) for size in (1, 4, 16)
    }
    if find_spec("torch_geometric"):
        variants["mgn, batch 1"] = replace(options, steps=50, network_config=NetworkConfig("mgn"))
    for title, variant in variants.items():
        milliseconds = np.round(1000 * measure_step_time(small_data, variant), 1)
        print(f"A step of {title}: {milliseconds} ms", flush=True)


if __name__ == "__main__":
    main()
