"""The coarse cell of each fine node, on the node's own side of any interface, crack or gap."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.boundary_surface import BoundarySurface
from supermesh_core.grids.cells import get_distinct_types
from supermesh_core.grids.elements import POLYTOPE_TYPES, is_linear
from supermesh_core.grids.locator import OUTSIDE_DISTANCE, CellLocator, Location
from supermesh_core.grids.walls import (
    WallMapping,
    find_curved_walls,
    map_by_wall_distance,
)
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.mesh.upsampler import IRRATIONAL_DIRECTION

_TIE_BREAK = 1e-8  # of a fine cell's size: a centre on a coarse face goes by position, not index
_INWARD_FRACTION = 0.01  # of the way from a boundary point to the centre of its cell
_BOUNDARY_LAYER_SIZE = 0.7  # in coarse cell sizes


class NodeLocator:
    """Locates the fine nodes of `pair` in `grid`, its coarse mesh. See `CellInterpolator`.

    `merged` is the locator of that class's `merged_pair`.
    """

    def __init__(
        self,
        grid: vtkUnstructuredGrid,
        pair: MeshPair,
        parent_indices: Array | None,
        merged: NodeLocator | None = None,
    ) -> None:
        self._grid, self._pair, self._merged = grid, pair, merged
        self._parent_indices = (
            _match_identical_cells(pair) if parent_indices is None else parent_indices
        )
        self.is_linear = all(map(is_linear, get_distinct_types(grid)))
        self.is_embedded = pair.coarse.mesh.dimension < max(2, len(pair.coarse.frame.axes))
        self._body_groups, self._node_groups = pair.separation.groups, pair.separation.fine_groups

    @cached_property
    def cell_locator(self) -> CellLocator:
        """The locator of the coarse mesh."""
        nodes, cells = self._pair.coarse, self._pair.coarse.mesh.cells
        first_points = cells.connectivity[cells.offsets[:-1]]
        groups = self._body_groups.coarse[first_points] if self._body_groups else None
        return CellLocator.from_grid(self._grid, nodes.frame, nodes.mesh.merged_into, groups)

    @property
    def has_walls(self) -> bool:
        """Whether both meshes are surfaces, or both are volumes, with a boundary."""
        coarse, fine = self._pair.coarse.mesh, self._pair.fine.mesh
        return fine.dimension == coarse.dimension > 1 and len(fine.facets) > 0

    @cached_property
    def curved_walls(self) -> BoundarySurface | None:
        """The coarse facets that approximate a curved wall."""
        pair, has_walls = self._pair, self.has_walls
        if pair.separation.has_disconnected_cells:
            return self._merged.curved_walls if self._merged else None
        if not self.is_linear:  # a refined cell follows its parent's curved faces
            has_walls &= pair.coarse.association == "point" and self._parent_indices is None
            has_walls &= POLYTOPE_TYPES.isdisjoint(get_distinct_types(self._grid))
        return find_curved_walls(self._boundary) if has_walls else None

    @cached_property
    def wall_mapping(self) -> WallMapping | None:
        """The fine nodes on or near `curved_walls`."""
        if not self.curved_walls:
            return None
        if self._merged:
            mapping, merged_nodes = self._merged.wall_mapping, self._merged._pair.fine
            return mapping and mapping.transfer_nodes(merged_nodes, self._pair.fine)
        curved_elements = None if self.is_linear else self.cell_locator.elements
        return map_by_wall_distance(
            self.curved_walls, self._fine_boundary, self._node_groups, curved_elements
        )

    @cached_property
    def layer_mapping(self) -> WallMapping | None:
        """`wall_mapping` if either mesh has thin cells at its boundary, otherwise None."""
        if self.curved_walls and (
            self.curved_walls.is_thin.any() or (self._merged or self)._fine_boundary.is_thin.any()
        ):
            return self.wall_mapping
        return None

    @cached_property
    def mapped_positions(self) -> Array:
        """Where each fine node takes its value, shape (axes, nodes)."""
        positions = self._pair.fine.positions
        if self.layer_mapping:
            positions = positions.copy()
            positions[:, self.layer_mapping.rows] += self.layer_mapping.shifts
        return positions

    @cached_property
    def location(self) -> Location:
        """The coarse cell at `mapped_positions`; outside the mesh, its closest point."""
        fine, positions = self._pair.fine, self.mapped_positions
        if fine.association == "cell":
            positions = (
                positions + _TIE_BREAK * IRRATIONAL_DIRECTION[: len(positions), None] * fine.sizes
            )
        location = self.cell_locator.locate(
            positions, self._node_groups, self._find_start_cells(), fine.association == "point"
        )
        rows = np.flatnonzero(~location.is_contained)
        if len(rows) and not self.is_embedded and len(self._boundary.facets):
            self._project_to_boundary(location, positions, rows)
        if self._node_groups is not None and self._parent_indices is None:
            # The two meshes may be divided into bodies differently.
            sizes = self._pair.coarse.sizes[self._get_coarse_nodes(location.cell_indices)]
            rows = np.flatnonzero(location.distances > sizes / 4)
            unrestricted = self.cell_locator.locate(positions[:, rows])
            is_inside = ~unrestricted.is_outside
            location.replace_rows(rows[is_inside], unrestricted, is_inside)
        return location

    @cached_property
    def cell_indices(self) -> Array:
        """For cell data: the coarse cell of each fine node."""
        return self.location.cell_indices if self._parent_indices is None else self._parent_cells

    def find_outside_nodes(self) -> Array:
        """Return whether each fine node lies outside the coarse mesh, locating few if possible."""
        pair, has_parents = self._pair, self._parent_indices is not None
        if "location" in vars(self) or self.is_embedded or not self.is_linear:
            is_outside = self.location.is_outside
            if mapping := self.layer_mapping:
                is_outside[mapping.rows] |= mapping.is_in_layer & (
                    mapping.heights > OUTSIDE_DISTANCE
                )
            return is_outside
        is_outside = np.zeros(len(pair.fine), bool)
        if not has_parents:  # a node that is outside is nearest to a node near the boundary
            rows = np.flatnonzero(
                pair.mask_near_boundary(_BOUNDARY_LAYER_SIZE)[pair.nearest_indices]
            )
        elif walls := self.curved_walls:  # refinement moves only the points of these cells
            is_wall_point = np.bincount(
                walls.facets.connectivity, minlength=len(pair.coarse.mesh.points)
            )
            rows = np.flatnonzero((pair.coarse.mesh.incidence @ is_wall_point)[self._parent_cells])
        else:
            return is_outside
        start_cells = self._parent_cells[rows] if has_parents else None
        is_outside[rows] = self.cell_locator.locate(
            pair.fine.positions[:, rows], None, start_cells, is_exact=False
        ).is_outside
        return is_outside

    @cached_property
    def _boundary(self) -> BoundarySurface:
        return self._build_boundary(
            self._pair.coarse, self._body_groups.coarse if self._body_groups else None
        )

    @cached_property
    def _fine_boundary(self) -> BoundarySurface:
        return self._build_boundary(
            self._pair.fine, self._body_groups.fine if self._body_groups else None
        )

    def _build_boundary(self, nodes: Nodes, point_groups: Array | None) -> BoundarySurface:
        boundary = BoundarySurface(nodes, point_groups)
        return boundary if self.is_linear else boundary.orient_thin_cells()

    @cached_property
    def _parent_cells(self) -> Array:
        """The coarse cell that each fine node was created in."""
        assert self._parent_indices is not None
        fine, parents = self._pair.fine, self._parent_indices
        if fine.association == "point":
            parents = np.zeros(len(fine.mesh.points), np.intp)
            parents[fine.mesh.cells.connectivity] = self._parent_indices.repeat(
                fine.mesh.cells.sizes
            )
        return np.asarray(fine.select_rows(parents))

    def _get_coarse_nodes(self, cell_indices: Array) -> Array:
        coarse, cells = self._pair.coarse, self._pair.coarse.mesh.cells
        is_on_cells = coarse.association == "cell"
        return coarse.get_node_indices(
            cell_indices if is_on_cells else cells.connectivity[cells.offsets[cell_indices]]
        )

    def _find_start_cells(self) -> Array | None:
        """Return a cell on each node's own side where several may contain it, otherwise -1."""
        fine, mesh = self._pair.fine, self._pair.fine.mesh
        if self._parent_indices is not None:
            return self._parent_cells
        if fine.association == "cell":
            return None
        start_cells = np.full(len(fine), -1)
        if self._pair.separation.has_sides and len(mesh.facets):
            # A fine point on a coarse crack belongs to the side on which its cells are.
            points, entries = np.unique(mesh.facets.connectivity, return_index=True)
            owners = mesh.facet_owners[mesh.facets.get_entry_cell_indices()[entries]]
            centres = fine.frame.normalize_points(
                mesh.cells.select(owners).compute_centres(mesh.points).T
            )
            rows = fine.get_node_indices(points)
            positions = self.mapped_positions[:, rows] + _INWARD_FRACTION * (
                centres - fine.positions[:, rows]
            )
            groups = None if self._node_groups is None else self._node_groups[rows]
            start_cells[rows] = self.cell_locator.locate(positions, groups).cell_indices
        if not self._merged and (mapping := self.layer_mapping) and self.curved_walls:
            is_on_wall = mapping.distances == 0
            start_cells[mapping.rows[is_on_wall]] = self.curved_walls.owners[
                mapping.facets[is_on_wall]
            ]
        return start_cells

    def _project_to_boundary(self, location: Location, positions: Array, rows: Array) -> None:
        """Move `rows` of `location` to the closest point of the boundary, where that is closer."""
        groups = None if self._node_groups is None else self._node_groups[rows]
        closest = self._boundary.locator.locate(positions[:, rows], groups)
        owners = self._boundary.owners[closest.cell_indices]
        projected = self.cell_locator.walk(
            self._boundary.compute_positions(closest), groups, owners
        )
        projected.distances[:], projected.is_contained[:] = closest.distances, False
        is_closer = closest.distances < location.distances[rows]
        location.replace_rows(rows[is_closer], projected, is_closer)


def _match_identical_cells(pair: MeshPair) -> Array | None:
    """Return the coarse cell of each fine cell if both meshes have the same cells, otherwise None.

    A search would be ambiguous at hanging nodes, and for curved cells that exclude their centre.
    """
    meshes = pair.coarse.mesh, pair.fine.mesh
    if len(meshes[0].cells) != len(meshes[1].cells):
        return None
    coarse, fine = (mesh.cells.compute_centres(mesh.points).T for mesh in meshes)
    tolerance = 1e-14 * np.abs(meshes[0].bounds).max()
    distances, indices = cKDTree(coarse).query(fine, distance_upper_bound=tolerance)
    return indices if np.isfinite(distances).all() else None
