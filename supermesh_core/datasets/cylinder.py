"""The unsteady laminar wake of a cylinder of diameter 1 in a stream of speed 1, by icoFoam.

The coarse and the fine run shed vortices at different frequencies, so frames are paired by phase.
"""

from __future__ import annotations

import numpy as np
import pyvista as pv
from scipy.interpolate import CubicSpline

from supermesh_core.datasets.case import Case
from supermesh_core.datasets.openfoam import (
    FoamCase,
    build_cell_grid,
    create_temporary_case,
    format_uniform,
)
from supermesh_core.errors import SuperMeshError
from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.grids.interpolation import interpolate_between_meshes

_FIELD_NAMES, _REYNOLDS_RANGE = ("U", "p"), (80, 180)
_DOMAIN_RADIUS, _RADIAL_GRADING = 14.0, 50
_PROBE_POSITION, _PROBE_RADIUS = (1.5, 0.0, 0.0), 0.3
_CELL_COUNTS = {"coarse": (9, 22), "fine": (28, 70)}  # tangential in a quadrant, and radial
_TIME_STEPS = {"coarse": 0.05, "fine": 0.025}
_END_TIME, _WRITE_INTERVAL, _STORED_STEP_COUNT = 70, 0.25, 96
_FRAME_COUNT, _LATER_FRAME_COUNT = 8, 3


def solve_case(case: Case) -> None:
    """Solve for `U` and `p` over one cycle.

    For a training pair, `later/` has the next cycle at other phases. `sampled/` has pairs whose
    coarse result is interpolated from the fine one, as in the paper.
    """
    reynolds = case.sweep_parameter("reynolds", *_REYNOLDS_RANGE)
    phases_by_prefix = {"": (np.arange(_FRAME_COUNT) + case.rng.random()) / _FRAME_COUNT}
    if not case.is_test and "fine" in case.levels:
        later_indices = np.arange(_LATER_FRAME_COUNT) + case.rng.random()
        phases_by_prefix["later/"] = 1 + later_indices / _LATER_FRAME_COUNT
    for level in case.levels:
        with create_temporary_case() as foam:
            _write_mesh(foam, *_CELL_COUNTS[level])
            _write_flow_settings(foam, reynolds, _TIME_STEPS[level])
            with case.record_cpu_time(level, "mesh"):
                foam.run_application("blockMesh")
            with case.record_cpu_time(level, "solve"):
                foam.run_application("icoFoam")
            cycles = _SheddingCycles(foam.read_frames(_FIELD_NAMES, _STORED_STEP_COUNT))
        case.record[f"{level}_strouhal"] = cycles.frequency
        for prefix, phases in phases_by_prefix.items():
            case.results[prefix + level] = list(map(cycles.interpolate_frame, phases))
    if "fine" in case.levels:
        for prefix in phases_by_prefix:
            fine_frames, coarse_mesh = case.results[f"{prefix}fine"], case.results["coarse"][0]
            sampled_frames = [_sample_frame(frame, coarse_mesh) for frame in fine_frames]
            case.results[f"sampled/{prefix}coarse"] = sampled_frames
            case.results[f"sampled/{prefix}fine"] = fine_frames


class _SheddingCycles:
    """The last two complete cycles. Each starts when the y velocity at the probe turns positive."""

    def __init__(self, frames: list[pv.UnstructuredGrid]) -> None:
        self._mesh, times = frames[0], _WRITE_INTERVAL * np.arange(len(frames))
        self._splines = {
            name: CubicSpline(times, [frame[name] for frame in frames]) for name in _FIELD_NAMES
        }
        distances = np.linalg.norm(self._mesh.cell_centers().points - _PROBE_POSITION, axis=1)
        weights = np.exp(-((distances / _PROBE_RADIUS) ** 2))
        velocity = CubicSpline(times, [weights @ frame["U"][:, 1] for frame in frames])
        roots = velocity.roots(extrapolate=False)
        self._start_times = roots[velocity(roots, 1) > 0][-3:]
        if len(self._start_times) < 3:
            raise SuperMeshError(
                f"The cylinder's wake has fewer than 2 shedding cycles before time {_END_TIME}."
            )
        self.frequency = float(1 / np.diff(self._start_times).mean())

    def interpolate_frame(self, phase: float) -> pv.UnstructuredGrid:
        """Return the flow at `phase`, in cycles from 0 to 2."""
        time = np.interp(phase, range(3), self._start_times)
        arrays = {name: spline(time) for name, spline in self._splines.items()}
        return build_cell_grid(self._mesh, arrays)


def _sample_frame(fine: pv.UnstructuredGrid, coarse: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """Interpolate the `fine` result at the cell centres of `coarse`."""
    fine_values = [np.array(fine[name], float).reshape(fine.n_cells, -1) for name in _FIELD_NAMES]
    coarse_values = interpolate_between_meshes(
        fine, GridMesh(fine).mesh, GridMesh(coarse).mesh, "cell", fine_values
    )
    return build_cell_grid(coarse, dict(zip(_FIELD_NAMES, coarse_values, strict=True)))


def _write_mesh(foam: FoamCase, tangential_count: int, radial_count: int) -> None:
    def compute_circle_points(start_degrees: float) -> np.ndarray:
        """Return 4 points on the cylinder, then 4 on the outer boundary."""
        angles = np.radians(90 * np.arange(4) + start_degrees)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.vstack([0.5 * directions, _DOMAIN_RADIUS * directions])

    inner_edges = [(index, (index + 1) % 4) for index in range(4)]
    outer_edges = [(start + 4, end + 4) for start, end in inner_edges]
    foam.write_block_mesh(
        compute_circle_points(0),
        thickness=0.1,
        blocks={
            (start, start + 4, end + 4, end): (radial_count, tangential_count, _RADIAL_GRADING, 1)
            for start, end in inner_edges
        },
        patches={
            "cylinderWall": inner_edges,
            "inlet": outer_edges[1:3],
            "outlet": outer_edges[::3],
        },
        arcs=dict(zip(inner_edges + outer_edges, compute_circle_points(45), strict=True)),
    )


def _write_flow_settings(foam: FoamCase, reynolds: float, time_step: float) -> None:
    zero_gradient, empty = {"type": "zeroGradient"}, {"type": "empty"}
    velocity = {
        "dimensions": "[0 1 -1 0 0 0 0]",
        "internalField": format_uniform((1, 0.6, 0)),  # the cross flow triggers the shedding
        "boundaryField": {
            "cylinderWall": {"type": "noSlip"},
            "inlet": {"type": "fixedValue", "value": format_uniform((1, 0, 0))},
            "outlet": zero_gradient,
            "frontAndBack": empty,
        },
    }
    pressure = {
        "dimensions": "[0 2 -2 0 0 0 0]",
        "internalField": format_uniform(0),
        "boundaryField": {
            "cylinderWall": zero_gradient,
            "inlet": zero_gradient,
            "outlet": {"type": "fixedValue", "value": format_uniform(0)},
            "frontAndBack": empty,
        },
    }
    foam.write_dictionary("0/U", velocity, "volVectorField")
    foam.write_dictionary("0/p", pressure, "volScalarField")
    foam.write_dictionary("constant/transportProperties", {"nu": 1 / reynolds})
    control = {
        "startFrom": "startTime",
        "startTime": 0,
        "stopAt": "endTime",
        "endTime": _END_TIME,
        "deltaT": time_step,
        "writeControl": "runTime",
        "writeInterval": _WRITE_INTERVAL,
        "writeFormat": "binary",
        "purgeWrite": _STORED_STEP_COUNT,
    }
    foam.write_dictionary("system/controlDict", control)
    schemes = {
        "ddtSchemes": {"default": "backward"},
        "gradSchemes": {"default": "Gauss linear"},
        "divSchemes": {"default": "Gauss linearUpwind grad(U)"},
        "laplacianSchemes": {"default": "Gauss linear corrected"},
        "interpolationSchemes": {"default": "linear"},
        "snGradSchemes": {"default": "corrected"},
    }
    foam.write_dictionary("system/fvSchemes", schemes)
    pressure_solver = {"solver": "GAMG", "smoother": "DIC", "tolerance": 1e-6}
    solvers = {
        "p": pressure_solver | {"relTol": 0.1},
        "pFinal": pressure_solver | {"relTol": 0.02},
        "U": {"solver": "smoothSolver", "smoother": "symGaussSeidel", "tolerance": 1e-6},
    }
    foam.write_dictionary("system/fvSolution", {"solvers": solvers, "PISO": {"nCorrectors": 2}})
