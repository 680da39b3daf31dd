"""Point location, verified in each cell's own parametric coordinates.

A walk from a nearby cell through its faces finds most positions. The others are compared with
every cell whose bounding box is near enough. VTK's locators are not used: their tolerances are
relative to the whole mesh or the cell's diagonal, and differ between versions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids.cells import (
    get_cell_types,
    get_cells,
    get_distinct_types,
    get_points,
    get_type_dimension,
)
from supermesh_core.grids.concave_cells import ConcaveCells
from supermesh_core.grids.element_mesh import CHUNK_SIZE, ElementBlock, ElementMesh
from supermesh_core.grids.elements import POLYTOPE_TYPES
from supermesh_core.grids.surface import extract_cell_faces
from supermesh_core.mesh.box_tree import BoxTree
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.threads import map_threads, split_range
from supermesh_core.mesh.voxel_index import VoxelIndex

OUTSIDE_DISTANCE = 1e-5  # of the mesh length: a position this near a cell is not flagged as outside
FLOAT32_DISTANCE, _ROUNDOFF_DISTANCE = 3e-7, 1e-13
# In parametric coordinates: how far beyond a face a position counts as inside.
_FACE_TOLERANCE = 1e-10
_BOUNDARY_TOLERANCE = 1e-3  # with no cell behind the face; covers float32 coordinates
_HIGHER_ORDER_TOLERANCE = 0.15  # once no cell is known to contain it
_MAX_STEPS = 40
_Inversion = tuple[Array, Array, Array]  # parametric coordinates, face excess, whether inside


@dataclass(frozen=True)
class Location:
    """The element that contains each position, or else a near one. Arrays have the position last.

    `is_contained` tells whether the shape functions at the parametric `coordinates` give the
    position, or on a surface or line its projection. Otherwise they give a point on the element's
    boundary. `distances` are those from the element.
    """

    element_indices: Array
    cell_indices: Array
    coordinates: Array
    distances: Array
    is_contained: Array

    @property
    def is_outside(self) -> Array:
        """Whether each position is farther from the mesh than `OUTSIDE_DISTANCE`."""
        return self.distances > OUTSIDE_DISTANCE

    def replace_rows(
        self, rows: Array, other: Location, other_rows: Array | slice = slice(None)
    ) -> None:
        """Overwrite `rows` with `other_rows` of `other`."""
        for name, values in vars(self).items():
            values[..., rows] = getattr(other, name)[..., other_rows]


class CellLocator:
    """Finds cells by position. Positions have shape (axes, n), in a mesh of about unit length.

    With `cell_groups`, an integer for each cell, a search can be limited to one group.
    """

    def __init__(
        self, elements: ElementMesh, cell_groups: Array | None = None, axes: list[int] | None = None
    ) -> None:
        self.elements, self._axes = elements, axes
        self._groups = None if cell_groups is None else cell_groups[elements.cell_indices]
        self.is_embedded = elements.dimension < max(2, len(elements.points))

    @classmethod
    def from_grid(
        cls,
        grid: vtkUnstructuredGrid,
        frame: CoordinateFrame,
        merged_into: Array | None = None,
        cell_groups: Array | None = None,
    ) -> CellLocator:
        """Build the locator of `grid`, whose cells have one dimension, for positions in `frame`.

        If `frame` omits the axis across a one-cell-thick mesh, its mid-plane is searched.
        """
        cell_types = get_distinct_types(grid)
        dimension = get_type_dimension(cell_types[0])
        is_slab = dimension > len(frame.axes)
        full_frame = CoordinateFrame((0, 1, 2), frame.origin, frame.length) if is_slab else frame
        points = full_frame.normalize_points(get_points(grid).astype(np.float64, copy=False))
        faces = extract_cell_faces(grid, dimension) if POLYTOPE_TYPES & set(cell_types) else None
        elements = ElementMesh(
            points, get_cells(grid.GetCells()), get_cell_types(grid), dimension, faces, merged_into
        )
        return cls(elements, cell_groups, list(frame.axes) if is_slab else None)

    def locate(
        self,
        positions: Array,
        groups: Array | None = None,
        start_cells: Array | None = None,
        is_exact: bool = True,
    ) -> Location:
        """Find the cell that contains each position; on a surface or line, the closest cell.

        Parameters
        ----------
        positions
            Shape (axes, n).
        groups
            The group to search for each position.
        start_cells
            A cell at or near each position, or -1. It is preferred among cells that touch.
        is_exact
            If false, the parametric coordinates may be approximate. The cells are the same.
        """
        location = self.walk(positions, groups, start_cells, is_exact)
        # A surface may have a closer sheet, and a volume a closer cell that does not conform.
        is_uncertain = location.distances > (
            _ROUNDOFF_DISTANCE if self.is_embedded else FLOAT32_DISTANCE
        )
        if start_cells is not None:
            is_uncertain &= start_cells != location.cell_indices
        rows = np.flatnonzero(is_uncertain | ~location.is_contained)
        radii = location.distances[rows].clip(max=np.inf if self.is_embedded else OUTSIDE_DISTANCE)
        self.search(location, positions, rows, radii, groups)
        rows = np.flatnonzero(~location.is_contained)
        if len(rows := rows[self.elements.orders[location.element_indices[rows]] > 1]):
            extrapolated = self._project(
                self._pad(positions[:, rows]),
                location.element_indices[rows],
                _HIGHER_ORDER_TOLERANCE,
            )
            location.replace_rows(rows, extrapolated)
        if self.elements.polytope_faces and not self.is_embedded:
            self._correct_concave_cells(location, positions, groups, start_cells)
        return location

    @cached_property
    def _concave_cells(self) -> ConcaveCells:
        return ConcaveCells(self.elements)

    def _correct_concave_cells(
        self, location: Location, positions: Array, groups: Array | None, start_cells: Array | None
    ) -> None:
        """Move each position that only a concave cell's simplices contain to the cell that does."""
        concave, padded = self._concave_cells, self._pad(positions)
        is_suspect = concave.cell_mask[location.cell_indices] & location.is_contained
        rows = np.flatnonzero(is_suspect & (location.cell_indices != start_cells))
        rows = rows[concave.mask_excluded(padded[:, rows], location.cell_indices[rows])]
        other = Location(*(values[..., rows] for values in vars(location).values()))
        other.distances[:], other.is_contained[:] = np.inf, False
        self.search(
            other,
            positions[:, rows],
            np.arange(len(rows)),
            np.zeros(len(rows)),
            None if groups is None else groups[rows],
            lambda indices, cells: ~concave.mask_excluded(padded[:, rows[indices]], cells),
        )
        location.replace_rows(rows[other.is_contained], other, other.is_contained)

    def walk(
        self,
        positions: Array,
        groups: Array | None = None,
        start_cells: Array | None = None,
        is_exact: bool = True,
    ) -> Location:
        """As `locate`, but stop at the mesh boundary, and at a local minimum of the distance."""
        positions, count = self._pad(positions), positions.shape[1]
        start_cells = np.full(count, -1) if start_cells is None else start_cells
        elements = self.elements.first_elements[start_cells]
        if len(rows := np.flatnonzero(start_cells < 0)):
            row_groups = None if groups is None else groups[rows]
            elements[rows] = self._centre_index.find_near_points(
                positions.take(rows, 1), row_groups
            )
        coordinates, is_inside = np.empty((self.elements.dimension, count)), np.zeros(count, bool)
        neighbours = self.elements.neighbours
        is_exact &= not self.is_embedded  # these positions are projected afterwards
        # With many positions for each element, it pays to invert all elements beforehand.
        affine_maps = self.elements.affine_maps if count > neighbours.shape[1] / 2 else None

        def invert_affine(block: ElementBlock, indices: Array, targets: Array) -> _Inversion:
            assert affine_maps
            affine_map = affine_maps[block.start]
            solution = affine_map.invert(indices, targets)
            excess = block.mapping.compute_face_excess(solution)
            if affine_map.margins is None:
                return solution, excess, excess.max(0) <= _FACE_TOLERANCE
            margins = affine_map.margins.take(indices, 1)
            max_margins = margins.max(0)
            margins += excess
            excess *= max_margins < 0.5
            is_accurate = max_margins <= (0 if is_exact else 1)
            return solution, excess, is_accurate & (margins.max(0) <= _FACE_TOLERANCE)

        def invert_exact(block: ElementBlock, indices: Array, targets: Array) -> _Inversion:
            offsets = self.elements.get_nodes(block, indices)
            offsets -= targets[:, None]
            solution, has_converged = block.mapping.invert(
                offsets, is_exact, is_exact_outside=False
            )
            excess = block.mapping.compute_face_excess(solution)
            return solution, excess, has_converged & (excess.max(0) <= _FACE_TOLERANCE)

        def walk_chunk(chunk: slice) -> None:
            for invert in (invert_affine, invert_exact) if affine_maps else (invert_exact,):
                active = chunk.start + np.flatnonzero(~is_inside[chunk])
                current, visited = elements[active], np.full(len(active), -1)
                for step in range(_MAX_STEPS):
                    following = np.full(len(active), -1)
                    for block, rows, indices in self.elements.split_by_block(current):
                        targets = active[rows]
                        solution, excess, is_inside[targets] = invert(
                            block, indices, positions.take(targets, 1)
                        )
                        for axis, values in zip(coordinates, solution, strict=True):
                            axis[targets] = values
                        candidates = neighbours[: len(excess)].take(current[rows], 1)
                        following[rows] = _select_neighbours(candidates, excess)
                    moving = np.flatnonzero((following >= 0) & (following != visited))
                    if not len(moving):
                        break
                    # Brent's cycle detection: remember the element at steps 0, 1, 3, 7 and so on.
                    visited = (visited if step & (step + 1) else current)[moving]
                    active, current = active[moving], following[moving]
                    elements[active] = current

        map_threads(walk_chunk, split_range(count, 2 * CHUNK_SIZE))
        location = Location(
            elements, self.elements.cell_indices[elements], coordinates, np.zeros(count), is_inside
        )
        if len(rows := np.flatnonzero(~is_inside | self.is_embedded)):
            location.replace_rows(rows, self._project(positions.take(rows, 1), elements[rows]))
        return location

    def search(
        self,
        location: Location,
        positions: Array,
        rows: Array,
        radii: Array,
        groups: Array | None = None,
        is_eligible: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        """Update `rows` of `location` with any closer cell within their `radii`.

        `is_eligible(rows, cell_indices)` tells which pairs of position and cell may be chosen.
        """
        if not len(rows):
            return
        positions, tree = self._pad(positions), self._box_tree

        def search_chunk(chunk: slice) -> None:
            pairs, elements = tree.find_pairs(
                positions.take(rows[chunk], 1), radii[chunk] + _ROUNDOFF_DISTANCE
            )
            pair_rows = rows[chunk][pairs]
            mask = elements != location.element_indices[pair_rows]
            if groups is not None and self._groups is not None:
                mask &= self._groups[elements] == groups[pair_rows]
            if is_eligible:
                mask &= is_eligible(pair_rows, self.elements.cell_indices[elements])
            pair_rows = pair_rows[mask]
            candidates = self._project(positions.take(pair_rows, 1), elements[mask])
            closer = np.flatnonzero(candidates.distances < location.distances[pair_rows])
            closer = closer[np.argsort(candidates.distances[closer], kind="stable")]
            improved_rows, closest = np.unique(pair_rows[closer], return_index=True)
            location.replace_rows(improved_rows, candidates, closer[closest])

        map_threads(search_chunk, split_range(len(rows), CHUNK_SIZE // 2))

    def build_weights(self, location: Location) -> csr_matrix:
        """Return the matrix (positions, mesh points) that interpolates point values."""
        return self.elements.build_weights(location.element_indices, location.coordinates)

    def _pad(self, positions: Array) -> Array:
        if self._axes is None:
            return positions
        padded = np.zeros((3, positions.shape[1]))
        padded[self._axes] = positions
        return padded

    def _project(
        self, positions: Array, elements: Array, tolerance: float = _BOUNDARY_TOLERANCE
    ) -> Location:
        """Locate each position in the one element given for it."""
        count = len(elements)
        coordinates = np.empty((self.elements.dimension, count))
        distances, is_contained = np.empty(count), np.empty(count, bool)
        for chunk in split_range(count, CHUNK_SIZE):
            for block, rows, indices in self.elements.split_by_block(elements[chunk]):
                offsets = (
                    self.elements.get_nodes(block, indices) - positions[:, None, chunk][..., rows]
                )
                solution, mask = block.mapping.invert(offsets)
                mask &= block.mapping.compute_face_excess(solution).max(0) <= tolerance
                closest, distances[chunk][rows] = block.mapping.find_closest(offsets, solution)
                coordinates[:, chunk][:, rows] = np.where(mask, solution, closest)
                # At a pyramid's apex or a collapsed edge, the map has no inverse.
                is_contained[chunk][rows] = mask | (
                    distances[chunk][rows] < 0.01 * _ROUNDOFF_DISTANCE
                )
        return Location(
            elements, self.elements.cell_indices[elements], coordinates, distances, is_contained
        )

    @cached_property
    def _centre_index(self) -> VoxelIndex:
        count = len(self.elements.cell_indices)
        samples = self.elements.split_by_block(np.arange(0, count, 1 + count // 500))
        nodes = [self.elements.get_nodes(block, indices) for block, _, indices in samples]
        extents = np.concatenate([np.ptp(block, axis=1).max(0) for block in nodes])
        return VoxelIndex(self.elements.centres, float(np.median(extents)), self._groups)

    @cached_property
    def _box_tree(self) -> BoxTree:
        return BoxTree(*self.elements.compute_bounds())


def _select_neighbours(neighbours: Array, excess: Array) -> Array:
    """Return the neighbour behind the most exceeded face that has one, or -1. Overwrites `excess`.

    The bits of positive floats sort as integers, so one maximum finds a face with the neighbour
    in its low bits. A neighbour of -1 sets all bits, which makes the key negative.
    """
    keys = excess.view(np.int64)
    keys &= -1 << 32
    keys |= neighbours
    best = keys.max(0)
    return np.where(best > np.float64(_FACE_TOLERANCE).view(np.int64), best & 0xFFFFFFFF, -1)
