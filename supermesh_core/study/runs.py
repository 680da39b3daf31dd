"""Reading a study's time steps as runs, once as far as the memory budget allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import prefix_errors
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import copy_structure
from supermesh_core.grids.communicator import Communicator
from supermesh_core.grids.conversion import ConvertedGrid, convert_grid
from supermesh_core.grids.grid_mesh import GridMesh, Topology
from supermesh_core.grids.roles import Role, classify_array
from supermesh_core.grids.solution import Solution
from supermesh_core.mesh.cells import Array
from supermesh_core.model.meshes import MeshOptions, PreparedMeshes
from supermesh_core.model.relations import find_patch_extremes
from supermesh_core.predictors.fields import Field
from supermesh_core.study.pressure_level import compute_pressure_level, shift_pressure
from supermesh_core.study.study import TimeStep
from supermesh_core.training.cache import MemoryBudget
from supermesh_core.training.dataset import Run

_RUN_OVERHEAD = 4  # a run's memory over its arrays': the VTK grid and the cached geometry


@dataclass(frozen=True)
class GridRun(Run):
    """A run whose mesh is `grid_mesh` in `topology`. In `unsplit_grid`, parts may share points."""

    grid_mesh: GridMesh
    topology: Topology
    unsplit_grid: vtkUnstructuredGrid
    time: float | None
    changes: dict[str, float]
    residuals: dict[str, float]
    patch_extremes: dict[str, Array]  # of the scalar fields
    pressure_level: float | None


class GridCache:
    """Converted time steps, up to `max_bytes` in all. Others are read again at each use."""

    def __init__(self, max_bytes: float) -> None:
        self._free_bytes = max_bytes
        self._grids: dict[TimeStep, ConvertedGrid] = {}

    def read_grid(self, time_step: TimeStep, retain: bool = True) -> ConvertedGrid:
        """Unless `retain`, this is the last use, and the cached grid is released."""
        if time_step in self._grids:
            return self._grids[time_step] if retain else self._grids.pop(time_step)
        data = time_step.read_data()
        with prefix_errors(time_step.result.path):
            grid = convert_grid(data, "run's")
        if retain and (byte_count := 1024 * data.GetActualMemorySize()) <= self._free_bytes:
            self._free_bytes -= byte_count
            self._grids[time_step] = grid
        return grid


class RunLoader:
    """Loads `fields` from time steps as prediction does. Consecutive runs on one mesh share it.

    Parameters
    ----------
    max_bytes
        Runs beyond this size are loaded again at each use.
    retain_grids
        Whether the grids stay in `grid_cache` for a later prediction.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        grid_cache: GridCache,
        max_bytes: float,
        retain_grids: bool = False,
    ) -> None:
        self.fields, self._grid_cache, self._retain_grids = fields, grid_cache, retain_grids
        self.extensive_names: list[str] = []  # known once a run is loaded
        self._budget = MemoryBudget(max_bytes / _RUN_OVERHEAD)
        self._cached_runs: dict[TimeStep, GridRun] = {}
        self._latest_runs: dict[str, tuple[TimeStep, GridRun]] = {}  # by level

    def load_run(self, time_step: TimeStep, coarse_step: TimeStep | None = None) -> GridRun:
        """For a fine run pass `coarse_step`, whose fields decide the topology of both."""
        if time_step in self._cached_runs:
            return self._cached_runs[time_step]
        level = "fine" if coarse_step else "coarse"
        latest_step, run = self._latest_runs.get(level, (None, None))
        if run is None or latest_step != time_step:
            coarse = self.load_run(coarse_step) if coarse_step else None
            grid = self._grid_cache.read_grid(time_step, self._retain_grids)
            with prefix_errors(time_step.result.path):
                run = self._build_run(grid, run.grid_mesh if run else None, coarse)
            self._latest_runs[level] = time_step, run
            if self._budget.try_reserve(run):
                self._cached_runs[time_step] = run
        return run

    def _build_run(
        self, grid: ConvertedGrid, cached_mesh: GridMesh | None, coarse: GridRun | None
    ) -> GridRun:
        if coarse and coarse.grid_mesh.has_several_parts and len(grid.part_names) < 2:
            # A fine run in a format without parts inherits those of its coarse run.
            options = MeshOptions("cpu", Topology.MERGED, None, False, component_count=0)
            meshes = PreparedMeshes(None, coarse.grid_mesh, grid, options, Communicator())
            grid = meshes.build_fine_grid(grid)[0]
        solution = Solution(grid, "fine" if coarse else "coarse", cached_mesh)
        sources = {
            field.name: solution.read_field(
                arrays.find_array(solution.volume, field, field.name), field.association
            )
            for field in self.fields
        }
        if not self._latest_runs:
            self.extensive_names = [
                name
                for name, source in sources.items()
                if classify_array(solution.volume, source.association, source.array)
                is Role.EXTENSIVE
            ]
        topology = coarse.topology if coarse else solution.find_topology(sources.values(), True)
        level = compute_pressure_level(solution)
        levels = level, coarse.pressure_level if coarse else None
        return GridRun(
            solution.grid_mesh.get_mesh(topology),
            {name: shift_pressure(name, each.values, *levels) for name, each in sources.items()},
            solution.grid_mesh,
            topology,
            solution.grid_mesh.grid
            if solution.volume is grid.volume
            else copy_structure(grid.volume),
            solution.time,
            solution.changes,
            solution.residuals,
            {
                field.name: find_patch_extremes(solution, sources[field.name])
                for field in self.fields
                if field.components == 1
            },
            level,
        )
