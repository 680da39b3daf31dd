"""Turbulent flow over a backward-facing step with a nozzle, by simpleFoam with k-epsilon."""

from __future__ import annotations

import numpy as np

from supermesh_core.datasets.case import Case
from supermesh_core.datasets.openfoam import FoamCase, create_temporary_case, format_uniform
from supermesh_core.errors import SuperMeshError

_INLET_HEIGHT, _THICKNESS = 0.0254, 0.001
_INLET_LENGTH, _CHANNEL_LENGTH, _NOZZLE_LENGTH = 0.04, 0.30, 0.08
_RESOLUTIONS = {"coarse": 1.0, "fine": 3.6}  # not an integer, so that the meshes are not nested
_PARAMETER_RANGES = {"step_height": (0.015, 0.034), "nozzle": (0.6, 0.95), "inflow": (8.0, 20.0)}
_MAX_ITERATIONS = 2500


def solve_case(case: Case) -> None:
    """Solve for the cell arrays `U`, `p` and `k`."""
    for level in case.levels:
        with create_temporary_case() as foam:
            write_case(foam, case, level)
            with case.record_cpu_time(level, "mesh"):
                foam.run_application("blockMesh")
            with case.record_cpu_time(level, "solve"):
                log = foam.run_application("simpleFoam")
            if "SIMPLE solution converged" not in log:
                raise SuperMeshError(
                    f"The {level} run of {case.name} did not converge in {_MAX_ITERATIONS} "
                    "iterations. Choose another --seed."
                )
            case.results[level] = foam.read_frames(["U", "p", "k"])


def write_case(foam: FoamCase, case: Case, level: str) -> None:
    """Write the dictionaries and initial conditions of the `"coarse"` or `"fine"` run."""
    step_height, nozzle_ratio, inflow_speed = case.draw_parameters(_PARAMETER_RANGES).values()
    foam.copy_tutorial("incompressible/simpleFoam/pitzDaily")
    _write_mesh(foam, step_height, nozzle_ratio, _RESOLUTIONS[level])
    _write_flow_settings(foam, inflow_speed)


def _write_mesh(foam: FoamCase, step_height: float, nozzle_ratio: float, resolution: float) -> None:
    heights = np.array([-step_height, 0, _INLET_HEIGHT])
    sections = [
        (-_INLET_LENGTH, heights[1:]),
        (0, heights),
        (_CHANNEL_LENGTH, heights),
        (_CHANNEL_LENGTH + _NOZZLE_LENGTH, heights * nozzle_ratio),
    ]
    inlet_count, channel_count, nozzle_count, upper_count, lower_count = (
        round(resolution * count)
        for count in (5, 32, 6, 8, 8 * (step_height / _INLET_HEIGHT) ** 0.7)
    )
    upper_grading = [(0.5, 0.5, 1.5), (0.5, 0.5, 0.6667)]
    lower_grading = [(0.5, 0.5, 1.2), (0.5, 0.5, 0.55)]
    foam.write_block_mesh(
        np.array([(x, y) for x, y_values in sections for y in y_values]),
        _THICKNESS,
        blocks={
            (0, 3, 4, 1): (inlet_count, upper_count, 0.6, upper_grading),
            (2, 5, 6, 3): (channel_count, lower_count, 2.5, lower_grading),
            (3, 6, 7, 4): (channel_count, upper_count, 2.5, upper_grading),
            (5, 8, 9, 6): (nozzle_count, lower_count, 1, lower_grading),
            (6, 9, 10, 7): (nozzle_count, upper_count, 1, upper_grading),
        },
        patches={
            "inlet": [(1, 0)],
            "outlet": [(8, 9), (9, 10)],
            "upperWall": [(4, 1), (7, 4), (10, 7)],
            "lowerWall": [(0, 3), (3, 2), (2, 5), (5, 8)],
        },
    )


def _write_flow_settings(foam: FoamCase, inflow_speed: float) -> None:
    k = 1.5 * (0.05 * inflow_speed) ** 2  # 5% turbulence intensity
    epsilon = 0.09**0.75 * k**1.5 / (0.1 * _INLET_HEIGHT)
    for name, value in (("U", (inflow_speed, 0, 0)), ("k", k), ("epsilon", epsilon)):
        initial_value = {} if name == "U" else {"internalField": format_uniform(value)}
        patches = {"inlet": {"value": format_uniform(value)}}
        foam.override_entries(f"0/{name}", {**initial_value, "boundaryField": patches})
    control = {
        "endTime": _MAX_ITERATIONS,
        "writeInterval": _MAX_ITERATIONS,
        "writeFormat": "binary",
        "runTimeModifiable": "false",
    }
    foam.override_entries("system/controlDict", control)
    # With the tutorial's limiter the coarse run does not converge.
    schemes = {f"div(phi,{name})": "bounded Gauss upwind" for name in ("k", "epsilon")}
    foam.override_entries("system/fvSchemes", {"divSchemes": schemes})
    residuals = {"p": 1e-4, "U": 1e-5, "k": 1e-5, "epsilon": 1e-5}
    solvers = {name: {"tolerance": 1e-9} for name in ("p", '"(U|k|epsilon|omega|f|v2)"')}
    foam.override_entries(
        "system/fvSolution", {"solvers": solvers, "SIMPLE": {"residualControl": residuals}}
    )
