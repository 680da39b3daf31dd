"""Forced 2D turbulence in a periodic square, by exponax's pseudo-spectral solver.

The flow is chaotic, so the coarse run restarts from the fine run's large scales before each frame.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import exponax
import jax
import numpy as np
import pyvista as pv

from supermesh_core.datasets.case import Case
from supermesh_core.mesh.cells import Array

_REYNOLDS = 200  # the default fine resolution resolves it
_COARSE_RESOLUTION, _SPIN_UP_RESOLUTION = 32, 64  # points along each side
_INTERVAL = 0.5  # the time from a restart to its frame
_SPIN_UP_INTERVALS, _INTERVALS_BETWEEN_RESTARTS, _FRAME_COUNT = 60, 3, 4


def solve_case(case: Case, fine_resolution: int = 256) -> None:
    """Solve for the point arrays `U` and `vorticity`.

    `sampled/` has pairs whose coarse result is sampled from the fine one, as in the paper.
    """
    noise = case.rng.normal(0, 5, (_SPIN_UP_RESOLUTION,) * 2)
    vorticity = _resample_vorticity(_advance_flow(noise, _SPIN_UP_INTERVALS), fine_resolution)
    for _ in range(_FRAME_COUNT):
        restart = _advance_flow(vorticity, _INTERVALS_BETWEEN_RESTARTS)
        # The fine flow is always solved, and last, because the next frame continues from it.
        for level, resolution in (("coarse", _COARSE_RESOLUTION), ("fine", fine_resolution)):
            with case.record_cpu_time(level, "solve"):
                vorticity = _advance_flow(_resample_vorticity(restart, resolution), 1)
            if level in case.levels:
                case.results.setdefault(level, []).append(_build_grid(vorticity))
        if "fine" in case.levels:
            sampled = _build_grid(vorticity, stride=fine_resolution // _COARSE_RESOLUTION)
            case.results.setdefault("sampled/coarse", []).append(sampled)
            case.results["sampled/fine"] = case.results["fine"]
        else:
            del case.record["fine_solve_seconds"]  # it would mark the case as paired


def _build_grid(vorticity: Array, stride: int = 1) -> pv.UnstructuredGrid:
    """Return vorticity and velocity at every `stride`-th point, on both of the periodic edges."""
    resolution = len(vorticity)
    kx, ky = np.meshgrid(*[np.fft.fftfreq(resolution, 1 / resolution)] * 2, indexing="ij")
    stream_function = np.fft.fft2(vorticity) / np.maximum(kx * kx + ky * ky, 1)
    velocity = np.fft.ifft2(np.array([1j * ky, -1j * kx, 0 * kx]) * stream_function).real
    values = np.pad(np.vstack([velocity, [vorticity]]), ((0, 0), (0, 1), (0, 1)), "wrap")
    values = values[:, ::stride, ::stride].T.astype(np.float32)
    coordinates = np.linspace(0, 2 * np.pi, len(values))
    grid = pv.StructuredGrid(*np.meshgrid(coordinates, coordinates, [0.0], indexing="ij"))
    grid["U"], grid["vorticity"] = values[..., :3].reshape(-1, 3), values[..., 3].ravel()
    return grid.cast_to_unstructured_grid()


def _advance_flow(vorticity: Array, interval_count: int) -> Array:
    state, advance_interval = vorticity[None] - vorticity.mean(), _compile_stepper(len(vorticity))
    for _ in range(interval_count):
        state = advance_interval(state)
    return np.array(state[0])


@cache
def _compile_stepper(resolution: int) -> Callable[[Array], Array]:
    """Return a function that advances the vorticity by `_INTERVAL`."""
    step_count = round(0.4 * resolution)
    stepper = exponax.stepper.KolmogorovFlowVorticity(
        2, 2 * np.pi, resolution, _INTERVAL / step_count, diffusivity=1 / _REYNOLDS, order=3
    )
    return jax.jit(exponax.RepeatedStepper(stepper, step_count).__call__)


def _resample_vorticity(vorticity: Array, resolution: int) -> Array:
    return np.array(exponax.map_between_resolutions(vorticity[None], resolution)[0])
