"""The CPU seconds of one predicted case of each data set, beside those of its fine run."""

import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
from common import Options, parse_arguments, print_heading, print_row
from studies import GridPair, generate_test_cases, read_grid_pairs, read_test_records

from supermesh_core import load_model
from supermesh_core.datasets.catalog import DATA_SETS

CASE_COUNT = 3


def measure_prediction(model_name: str, frames: Sequence[GridPair], has_fine_mesh: bool) -> float:
    """Return the CPU seconds for the `frames` of one case, which share the mesh preparation."""
    model, start_seconds = load_model(model_name), time.process_time()
    for coarse, fine in frames:
        model.predict(coarse, fine if has_fine_mesh else None, extrapolate=True)
    return time.process_time() - start_seconds


def print_costs(options: Options, name: str) -> None:
    directory = generate_test_cases(options, name, CASE_COUNT)
    records = read_test_records(directory)[:CASE_COUNT]
    coarse_meshing, coarse_solving, fine_meshing, fine_solving = (
        np.mean([float(record.get(f"{level}_{stage}_seconds") or 0) for record in records])
        for level in ("coarse", "fine")
        for stage in ("mesh", "solve")
    )
    frame_count = len(list((directory / "test/fine/test_000").glob("*.vtu"))) or 1
    pairs = read_grid_pairs(directory / "test")
    cases = [list(islice(pairs, frame_count)) for _ in records]
    if name == "kolmogorov":  # its records have the time of one frame
        cases = [frames[:1] for frames in cases]
    on_fine_mesh, on_refined_mesh = (
        np.mean([measure_prediction(name, frames, has_fine_mesh) for frames in cases])
        for has_fine_mesh in (True, False)
    )
    fine_run, coarse_run = fine_meshing + fine_solving, coarse_meshing + coarse_solving
    costs = coarse_run + fine_meshing + on_fine_mesh, coarse_run + on_refined_mesh
    print_row(name, f"{fine_run:#.3g}", *(f"{cost:#.3g} ({fine_run / cost:.1f})" for cost in costs))


def main() -> None:
    names, options = parse_arguments(__doc__, DATA_SETS)
    print_heading("study", "fine run", "predicted on the fine mesh", "on the refined mesh")
    for name in names:
        print_costs(options, name)


if __name__ == "__main__":
    main()
