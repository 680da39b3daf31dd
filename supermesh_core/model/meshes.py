"""The work that depends on the meshes alone, cached for as long as they stay the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import MeshError
from supermesh_core.grids.cells import build_grid, copy_grid
from supermesh_core.grids.communicator import Communicator
from supermesh_core.grids.conversion import ConvertedGrid
from supermesh_core.grids.grid_mesh import GridMesh, Topology
from supermesh_core.grids.interpolation import CellInterpolator
from supermesh_core.grids.mpi import build_empty_grid
from supermesh_core.grids.parts import SplitGrid, split_parts
from supermesh_core.grids.refinement import refine_mesh
from supermesh_core.grids.volumes import compute_node_volumes
from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.halo import add_halo_cells, select_partition
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.pair import MeshPair, find_shared_axes
from supermesh_core.predictors.cell_values import CellValuePipeline
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.predictors.trained_model import StoredMesh, TrainedModel

Value = TypeVar("Value")
_INTERPOLATION_RATIO = 2
_BYTES_PER_VALUE = 32  # at the peak: float64 temporaries, and the output


@dataclass(frozen=True)
class MeshOptions:
    """Everything besides the meshes that `PreparedMeshes` depends on.

    Attributes
    ----------
    topology
        The least connected one that any array needs.
    refinement
        Overrides the trained ratio.
    has_cell_values
        Whether a model of a point field is given cell values.
    component_count
        The number of values for each fine node, for the memory estimate of a refinement.
    """

    device: str
    topology: Topology
    refinement: int | None
    has_cell_values: bool
    component_count: int


class PreparedMeshes:
    """A coarse mesh with its fine mesh, their mesh pairs, interpolators and pipelines.

    Under MPI, `fine` is this rank's piece, and the fine nodes of each pair start with its nodes.

    Parameters
    ----------
    fine
        The user's fine mesh. By default, the model's stored mesh or the coarse mesh refined.
    """

    def __init__(
        self,
        trained: TrainedModel | None,
        coarse: GridMesh,
        fine: ConvertedGrid | None,
        options: MeshOptions,
        communicator: Communicator,
    ) -> None:
        self.coarse, self.options, self._trained = coarse, options, trained
        self._communicator = communicator
        self._cache: dict[Hashable, Any] = {}
        self.parent_indices: Array | None = None
        self.is_default_mesh = fine is None
        self._default_grid = self._build_default_grid() if fine is None else None
        fine = fine or ConvertedGrid(self._default_grid)
        self._input_mesh = self._fine = _build_grid_mesh(fine.volume)
        self._inherited_parts = self._find_inherited_parts(fine)
        self._split: SplitGrid | None = None
        if options.topology > Topology.MERGED:
            self._split = split_parts(self._inherit_parts(fine).volume)
            self._fine = _build_grid_mesh(self._split.grid)
        if communicator.rank_count > 1:  # a collective call, so it cannot wait for its first use
            local_mesh = self._fine.mesh if self._fine else None
            self._halo_mesh = add_halo_cells(local_mesh, communicator.all_gather, communicator.rank)

    def matches(self, coarse: GridMesh, fine: ConvertedGrid | None, options: MeshOptions) -> bool:
        if coarse is not self.coarse or options != self.options:
            return False
        if self.is_default_mesh or fine is None:
            return self.is_default_mesh and fine is None
        if self._input_mesh is None:
            return not fine.volume.GetNumberOfCells()
        return self._input_mesh.matches_grid(fine.volume)

    def build_fine_grid(self, fine: ConvertedGrid | None) -> tuple[ConvertedGrid, SplitGrid]:
        """Return the fine mesh with its parts, and the grid whose nodes get the values.

        Neither shares memory with this cache.
        """
        fine = self._inherit_parts(fine or ConvertedGrid(copy_grid(self._default_grid)))
        if self._split and self._split.source_indices:
            return fine, self._split._replace(source=fine.volume, grid=copy_grid(self._split.grid))
        return fine, SplitGrid(fine.volume, fine.volume, {})

    def get_fine_mesh(self, topology: Topology) -> Mesh:
        if self._fine and (topology > Topology.MERGED or self._communicator.rank_count == 1):
            return self._fine.get_mesh(topology)
        return self._halo_mesh

    def get_boundary_mesh(self) -> Mesh:
        """Return a fine mesh whose facets that can inherit a patch are no partition interfaces."""
        is_partitioned = self._communicator.rank_count > 1 and self.parent_indices is None
        return self.get_fine_mesh(Topology.MERGED if is_partitioned else self.options.topology)

    def select_local_rows(self, values: Array, association: Association) -> Array:
        """Drop the rows of the halo."""
        return values[: self._fine.mesh.count_items(association) if self._fine else 0]

    def get_volumes(self, association: Association) -> tuple[Array, Array]:
        """Return the volume of each coarse point or cell, and of this rank's fine ones."""

        def compute_volumes(mesh: GridMesh | None) -> Array:
            if mesh is None:
                return np.zeros(0)
            return compute_node_volumes(mesh.grid, mesh.unmerged_mesh, association)

        return self._get_cached(
            ("volumes", association),
            lambda: (compute_volumes(self.coarse), compute_volumes(self._fine)),
        )

    def sum_over_ranks(self, values: Array) -> Array:
        return np.sum(self._communicator.all_gather(values), 0)

    def get_pair(
        self,
        association: Association,
        topology: Topology,
        fine_association: Association | None = None,
    ) -> MeshPair:
        def build_pair() -> MeshPair:
            meshes = self.coarse.get_mesh(topology), self.get_fine_mesh(topology)
            axes = find_shared_axes(*meshes, association)
            device = self.options.device if self._trained else "cpu"
            pair = MeshPair(*meshes, association, axes, fine_association, device)
            if not fine_association:
                pair.check_order()
            return pair

        return self._get_cached(("pair", association, topology, fine_association), build_pair)

    def get_interpolator(self, association: Association, topology: Topology) -> CellInterpolator:
        def build_interpolator() -> CellInterpolator:
            parents = self.parent_indices if self._communicator.rank_count == 1 else None
            pair, merged_pair = self.get_pair(association, topology), None
            if pair.separation.has_disconnected_cells and topology > Topology.MERGED:
                merged_pair = self.get_pair(association, Topology.MERGED)
            return CellInterpolator(self.coarse.grid, pair, parents, merged_pair)

        return self._get_cached(("interpolator", association, topology), build_interpolator)

    def get_pipelines(self, topology: Topology) -> list[PredictionPipeline]:
        """Return a pipeline for each of the model's groups of fields."""
        groups = self._trained.groups if self._trained else ()
        if groups and self._communicator.rank_count > 1:
            if groups[0].network_entry.needs_whole_mesh:
                raise MeshError("The paper's networks need the whole fine mesh: run without MPI.")
            if topology > Topology.MERGED:
                raise MeshError(
                    "A network cannot tell this mesh's cracks or material interfaces from "
                    "partition interfaces: run without MPI."
                )

        def build_pipelines() -> list[PredictionPipeline]:
            if self.options.has_cell_values:
                return [CellValuePipeline(groups[0], self.get_pair("point", topology, "cell"))]
            return [
                PredictionPipeline(
                    group if self.parent_indices is None else group.select_refined_weights(),
                    self.get_pair(group.association, topology),
                )
                for group in groups
            ]

        return self._get_cached(("pipelines", topology), build_pipelines)

    def _get_cached(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def _find_inherited_parts(self, fine: ConvertedGrid) -> Array | None:
        """Return the coarse part of each fine cell, unless the fine mesh has parts of its own."""
        coarse = self.coarse.mesh
        if coarse.part_indices is None or len(fine.part_names) >= min(len(coarse.part_names), 2):
            return None
        if self.parent_indices is not None:
            return coarse.part_indices[self.parent_indices]
        if self._fine is None or not self.coarse.has_several_parts:
            return np.zeros(fine.volume.GetNumberOfCells(), np.int32)
        meshes = coarse, self._fine.mesh
        pair = MeshPair(*meshes, "cell", find_shared_axes(*meshes, "cell"))
        return CellInterpolator(self.coarse.grid, pair).transfer_labels(coarse.part_indices)

    def _inherit_parts(self, fine: ConvertedGrid) -> ConvertedGrid:
        if self._inherited_parts is None:
            return fine
        return fine.assign_parts(self._inherited_parts, self.coarse.mesh.part_names)

    def _build_default_grid(self) -> vtkUnstructuredGrid:
        trained, mesh = self._trained, self.coarse.get_mesh(self.options.topology)
        stored = trained.stored_mesh if trained and not self.options.refinement else None
        if stored and any(map(stored.matches_coarse_mesh, (mesh, self.coarse.mesh))):
            return self._build_stored_grid(stored)
        if trained:
            group = trained.groups[0]
            ratio, axes = trained.refinement, mesh.find_varying_axes(group.association)
            group.check_axes(mesh, axes)
        else:  # a mesh one cell thick stands for a 2D one, unless that is its only cell
            ratio = _INTERPOLATION_RATIO
            axes = mesh.find_varying_axes("point" if len(mesh.cells) == 1 else "cell")
        cell_indices = self._select_local_cells(mesh.cells, mesh.points)
        if not len(cell_indices):
            self.parent_indices = cell_indices
            return build_empty_grid()
        grid, self.parent_indices = refine_mesh(
            self.coarse.grid,
            mesh,
            self.options.refinement or ratio,
            axes,
            cell_indices,
            bytes_per_node=_BYTES_PER_VALUE * self.options.component_count,
        )
        return grid

    def _build_stored_grid(self, stored: StoredMesh) -> vtkUnstructuredGrid:
        cells = Cells(stored.offsets, stored.connectivity)
        if self._communicator.rank_count == 1:
            return build_grid(stored.points, cells, stored.types)
        cell_indices = self._select_local_cells(cells, stored.points)
        cells = cells.select(cell_indices)
        point_indices, connectivity = np.unique(cells.connectivity, return_inverse=True)
        local_cells = Cells(cells.offsets, connectivity)
        return build_grid(stored.points[point_indices], local_cells, stored.types[cell_indices])

    def _select_local_cells(self, cells: Cells, points: Array) -> Array:
        rank, rank_count = self._communicator.rank, self._communicator.rank_count
        if rank_count == 1:
            return np.arange(len(cells))
        return select_partition(cells.compute_centres(points), rank, rank_count)


def _build_grid_mesh(grid: vtkUnstructuredGrid) -> GridMesh | None:
    return GridMesh(grid) if grid.GetNumberOfCells() else None
