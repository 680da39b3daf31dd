"""Small studies in memory, and their screening."""

import numpy as np
import pyvista as pv
from shapes import build_box

from supermesh_core.study.field_selection import select_fields
from supermesh_core.study.runs import GridCache, RunLoader
from supermesh_core.study.screening.screen import screen_study
from supermesh_core.study.study import Study, open_study

COARSE_MESH, FINE_MESH = build_box("triangle", 8, seed=0), build_box("triangle", 18, seed=1)


def solve_case(phase, level, load=1.0, coarse_gain=0.8):
    """A point vector `flow` and a cell scalar `heat`, both too low on the coarse mesh."""
    grid = (COARSE_MESH if level == "coarse" else FINE_MESH).copy()
    gain = load * (coarse_gain if level == "coarse" else 1)

    def evaluate_wave(points, shift):
        return gain * np.sin(3 * points[:, 0] + phase + shift) * np.cos(2 * points[:, 1])

    grid.point_data["flow"] = np.column_stack([evaluate_wave(grid.points, n) for n in range(3)])
    grid.cell_data["heat"] = 300 + 20 * evaluate_wave(grid.cell_centers().points, 0.5)
    return grid


def solve_study(pair_count, unpaired_count=0):
    """The coarse and the fine grids by name: pairs `run0`, `run1`..., then `extra0`..."""
    phases = {f"run{n}": phase for n, phase in enumerate(np.linspace(0, 1, pair_count))}
    extras = {f"extra{n}": (n + 0.37) / unpaired_count for n in range(unpaired_count)}
    coarse = {name: solve_case(phase, "coarse") for name, phase in (phases | extras).items()}
    return coarse, {name: solve_case(phase, "fine") for name, phase in phases.items()}


def save_study(directory, coarse, fine):
    for level, grids in (("coarse", coarse), ("fine", fine)):
        (directory / level).mkdir(parents=True, exist_ok=True)
        for name, grid in grids.items():
            pv.wrap(grid).save(directory / level / f"{name}.vtu")
    return directory


def screen(study, fine=None, step=None):
    """Screen a study directory, or coarse and `fine` grids by name."""
    study = Study.from_grids(study, fine) if isinstance(study, dict) else open_study(study)
    grid_cache = GridCache(np.inf)
    fields = select_fields(study, step, grid_cache)
    return screen_study(study, step, RunLoader(fields, grid_cache, np.inf))


def get_causes(screening):
    return {exclusion.case: exclusion.cause for exclusion in screening.exclusions}
