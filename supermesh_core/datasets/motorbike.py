"""OpenFOAM's motorBike tutorial in a crosswind, on two snappyHexMesh meshes without layers."""

from __future__ import annotations

import atexit
import shutil
from contextlib import ExitStack
from functools import cache

import numpy as np

from supermesh_core.datasets.case import Case
from supermesh_core.datasets.openfoam import (
    FoamCase,
    build_cell_grid,
    create_temporary_case,
    format_uniform,
)

WIND_SPEED = 20.0
_FIELD_NAMES, _YAW_DEGREES_RANGE = ("U", "p"), (0, 16)
# The wake does not converge, so the result is the mean of the last written iterations.
_ITERATION_COUNT, _WRITE_INTERVAL, _AVERAGED_FRAME_COUNT = 200, 10, 8


def solve_case(case: Case, coarse_refinement: int = 4) -> None:
    """Solve for the mean cell arrays `U` and `p`.

    `coarse_refinement` is snappyHexMesh's level at the surface. The fine mesh has one more.
    """
    yaw = np.radians(case.sweep_parameter("yaw_degrees", *_YAW_DEGREES_RANGE))
    velocity = format_uniform(WIND_SPEED * np.array([np.cos(yaw), np.sin(yaw), 0]))
    for level in case.levels:
        template, meshing_record = _build_meshed_case(level, coarse_refinement + (level == "fine"))
        case.record |= meshing_record
        with create_temporary_case() as foam:
            shutil.copytree(template.directory, foam.directory, dirs_exist_ok=True)
            _write_flow_settings(foam, velocity)
            with case.record_cpu_time(level, "solve"):
                foam.run_application("potentialFoam", "-writephi")
                foam.run_application("simpleFoam")
            frames = foam.read_frames(_FIELD_NAMES, _AVERAGED_FRAME_COUNT)
        means = {name: np.mean([frame[name] for frame in frames], 0) for name in _FIELD_NAMES}
        case.results[level] = [build_cell_grid(frames[0], means)]


def _write_flow_settings(foam: FoamCase, velocity: str) -> None:
    condition = {"type": "fixedValue", "value": velocity}
    patches = dict.fromkeys(("inlet", "lowerWall", "frontAndBack"), condition)
    foam.override_entries("0/U", {"internalField": velocity, "boundaryField": patches})
    condition = {"type": "inletOutlet", "inletValue": "$internalField", "value": "$internalField"}
    for name in ("k", "omega"):
        foam.override_entries(f"0/{name}", {"boundaryField": {"frontAndBack": condition}})
    control = {
        "endTime": _ITERATION_COUNT,
        "writeInterval": _WRITE_INTERVAL,
        "purgeWrite": _AVERAGED_FRAME_COUNT,
    }
    foam.override_entries("system/controlDict", control)


@cache
def _build_meshed_case(level: str, refinement: int) -> tuple[FoamCase, dict[str, float | str]]:
    """Return the meshed case that every run on `level` copies, and the record of its CPU time."""
    exit_stack, timing_case = ExitStack(), Case()
    atexit.register(exit_stack.close)
    foam = exit_stack.enter_context(create_temporary_case())
    foam.copy_tutorial("incompressible/simpleFoam/motorBike")
    foam.copy_tutorial("resources/geometry/motorBike.obj.gz")
    controls = {
        "features": [f'{{ file "motorBike.eMesh"; level {refinement}; }}'],
        "refinementSurfaces": {"motorBike": {"level": (refinement, refinement)}},
        "refinementRegions": {"refinementBox": {"levels": [(1e15, refinement - 2)]}},
    }
    foam.override_entries(
        "system/snappyHexMeshDict", {"addLayers": "false", "castellatedMeshControls": controls}
    )
    foam.override_entries("system/controlDict", {"runTimeModifiable": "false"})
    # snappyHexMesh would modify the initial conditions.
    initial_directory = foam.directory / "0"
    backup_directory = initial_directory.rename(foam.directory / "initial")
    with timing_case.record_cpu_time(level, "mesh"):
        foam.run_application("surfaceFeatureExtract")
        foam.run_application("blockMesh")
        foam.run_application("snappyHexMesh", "-overwrite")
    shutil.rmtree(initial_directory, ignore_errors=True)
    backup_directory.rename(initial_directory)
    return foam, timing_case.record
