"""The boundary of a mesh as a surface of elements, for exact projection onto it."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree
from vtkmodules.vtkCommonDataModel import VTK_LINE, VTK_POLYGON, VTK_QUAD, VTK_TRIANGLE

from supermesh_core.grids.element_mesh import ElementMesh
from supermesh_core.grids.locator import CellLocator, Location
from supermesh_core.mesh.cells import Array, Cells, normalize_vectors
from supermesh_core.mesh.curving import SHARP_COSINE
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.simplices import append_group_axis

_FACET_TYPES = np.array([0, 0, VTK_LINE, VTK_TRIANGLE, VTK_QUAD, VTK_POLYGON])  # by point count
_MIN_LAYER_DEVIATION = 0.1  # relative to the thickness of the facet's cell
_MAX_THIN_RATIO = 0.4  # of a cell's thickness to the radius of its facet
_RANGE_FACTOR = 10  # range over deviation: wall mapping distorts distances by a few percent


class BoundarySurface:
    """Boundary facets of a 2D or 3D mesh, in the frame of its `nodes`.

    `facet_indices` selects rows of `mesh.facets`. `point_groups` has an integer for each point.
    Attributes have the facet last.
    """

    def __init__(
        self, nodes: Nodes, point_groups: Array | None, facet_indices: Array | None = None
    ) -> None:
        mesh, axes = nodes.mesh, list(nodes.frame.axes)
        indices = np.arange(len(mesh.facets)) if facet_indices is None else facet_indices
        facets = mesh.facets.select(indices)
        if mesh.dimension > len(axes):  # one cell thick: the sides become their lower edges
            axis = 3 - sum(axes)
            is_lower = mesh.points[facets.connectivity, axis] < mesh.bounds[:, axis].mean()
            is_side = facets.sum_entries(is_lower.astype(int)) == 2
            edges = facets.connectivity[is_lower & is_side.repeat(facets.sizes)]
            indices, facets = indices[is_side], Cells.from_table(edges.reshape(-1, 2))
        self.nodes, self.facet_indices, self.facets = nodes, indices, facets
        self.normals = normalize_vectors(mesh.facet_normals[axes].take(indices, 1))
        self.owners = mesh.facet_owners[indices]
        self.groups = (
            None if point_groups is None else point_groups[facets.connectivity[facets.offsets[:-1]]]
        )
        self._point_groups = point_groups
        self._points = nodes.frame.normalize_points(mesh.points)
        self.centres = facets.compute_centres(self._points.T)

    def orient_thin_cells(self) -> BoundarySurface:
        """Flip the normals that point at a near node: a thin, curved cell excludes its centre."""
        cells = self.nodes.mesh.cells.select(self.owners)
        corners = self._points.take(self.facets.connectivity[self.facets.offsets[:-1]], 1)
        offsets = self._points.take(cells.connectivity, 1) - corners.repeat(cells.sizes, 1)
        distances = np.linalg.norm(offsets, axis=0)
        heights = (offsets * self.normals.repeat(cells.sizes, 1)).sum(0)
        is_in_front = (heights > distances / 2) & (
            distances < _MAX_THIN_RATIO * self.radii.repeat(cells.sizes)
        )
        self.normals[:, cells.sum_entries(is_in_front.astype(int)) > 0] *= -1
        return self

    def select_facets(self, mask: Array) -> BoundarySurface:
        """Return the surface of the facets in `mask`."""
        surface = BoundarySurface(self.nodes, self._point_groups, self.facet_indices[mask])
        surface.normals = self.normals[:, mask]
        return surface

    @cached_property
    def locator(self) -> CellLocator:
        """The locator whose cells are the facets."""
        facets, types = self.facets, _FACET_TYPES[self.facets.sizes.clip(max=5)]
        dimension = 1 if types[0] == VTK_LINE else 2
        elements = ElementMesh(
            self._points, facets, types, dimension, (facets, np.arange(len(facets)))
        )
        return CellLocator(elements, self.groups)

    @cached_property
    def radii(self) -> Array:
        """The largest distance from each facet's centre to its corners."""
        facets = self.facets
        offsets = self._points.take(facets.connectivity, 1) - self.centres.repeat(facets.sizes, 1)
        return np.sqrt(np.maximum.reduceat((offsets * offsets).sum(0), facets.offsets[:-1]))

    @cached_property
    def thicknesses(self) -> Array:
        """The extent of each facet's cell along the normal."""
        cell_centres = self.nodes.mesh.cells.select(self.owners).compute_centres(self._points.T)
        return 2 * np.abs(((self.centres - cell_centres) * self.normals).sum(0))

    @cached_property
    def is_thin(self) -> Array:
        """Whether each facet's cell is much thinner than it is wide."""
        return self.thicknesses < _MAX_THIN_RATIO * self.radii

    @cached_property
    def deviations(self) -> Array:
        """The largest height of a smoothly adjoining facet's centre: about 4 times the sagitta."""
        incidence = self.facets.build_incidence(self._points.shape[1])
        graph = incidence @ incidence.T
        normals, centres = (
            array.repeat(np.diff(graph.indptr), 1) for array in (self.normals, self.centres)
        )
        heights = np.abs(((self.centres.take(graph.indices, 1) - centres) * normals).sum(0))
        heights *= (self.normals.take(graph.indices, 1) * normals).sum(0) > SHARP_COSINE
        return np.maximum.reduceat(heights, graph.indptr[:-1])

    @property
    def ranges(self) -> Array:
        """The distance from each facet up to which wall mapping applies, if its cells are thin."""
        return np.minimum(_RANGE_FACTOR * self.deviations, 2 * self.radii)

    def mask_layers(self, deviations: Array) -> Array:
        """Return whether each facet's cell is thin, also compared with the wall's `deviations`."""
        return self.is_thin & (deviations > _MIN_LAYER_DEVIATION * self.thicknesses)

    def compute_positions(self, location: Location) -> Array:
        """Return the points of the surface that `location` describes, shape (axes, n)."""
        weights = self.locator.build_weights(location)
        return np.array([weights @ axis for axis in self._points])

    def find_uniform_values(self, values: Array) -> Array:
        """Return the value that a facet and all its neighbours share, as on a no-slip wall, or NaN.

        `values` has shape (points, components), and the result (facets, components).
        """
        facets, incidence = self.facets, self.facets.build_incidence(len(values))
        first_values = values[facets.connectivity[facets.offsets[:-1]]]
        is_varying = facets.sum_entries(
            (values[facets.connectivity] != first_values.repeat(facets.sizes, 0)).T
        ).T
        return np.where(incidence @ (incidence.T @ is_varying) > 0, np.nan, first_values)

    def project_parallel(
        self,
        positions: Array,
        normals: Array,
        groups: Array | None,
        start_facets: Array | None = None,
    ) -> Location:
        """Find the closest facet that faces like `normals` and is within its deviation.

        The distance is infinite if there is none.
        """

        def is_parallel(rows: Array, facets: Array) -> Array:
            return (self.normals[:, facets] * normals[:, rows]).sum(0) > SHARP_COSINE

        location = self.locator.walk(positions, groups, start_facets)
        location.distances[~is_parallel(np.arange(positions.shape[1]), location.cell_indices)] = (
            np.inf
        )
        radii = np.minimum(location.distances, self.deviations[location.cell_indices])
        is_uncertain = ~location.is_contained | (location.distances > radii)
        rows = np.flatnonzero(is_uncertain | (start_facets is None))
        self.locator.search(location, positions, rows, radii[rows], groups, is_parallel)
        location.distances[location.distances > self.deviations[location.cell_indices]] = np.inf
        return location

    def project_from_inside(
        self, positions: Array, groups: Array | None, ranges: Array
    ) -> tuple[Array, Location]:
        """Return the rows of `positions` that may be within `ranges` (per facet), and their facets.

        The distance is infinite for a position that is in front of the surface.
        """
        facets = np.flatnonzero(ranges > 0)
        tree = cKDTree(append_group_axis(self.centres.T, self.groups)[facets], balanced_tree=False)
        max_distance = (ranges + self.radii)[facets].max(initial=0)
        distances, nearest = tree.query(
            append_group_axis(positions.T, groups), distance_upper_bound=max_distance
        )
        rows = np.flatnonzero(nearest < tree.n)
        rows = rows[distances[rows] < (ranges + 2 * self.radii)[facets[nearest[rows]]]]
        positions, groups = positions.take(rows, 1), None if groups is None else groups[rows]
        location = self.locator.walk(positions, groups, facets[nearest[rows]])

        # The nearest centre can be on the other face of a thin body.
        normals = self.normals.take(location.cell_indices, 1)
        heights = ((positions - self.compute_positions(location)) * normals).sum(0)
        in_front = np.flatnonzero(heights > 1e-14 + 0.5 * location.distances)

        def is_opposite(rows: Array, facets: Array) -> Array:
            return (self.normals[:, facets] * normals[:, rows]).sum(0) < 0

        radii = location.distances[in_front]
        location.distances[in_front] = np.inf
        self.locator.search(location, positions, in_front, 1.01 * radii, groups, is_opposite)
        return rows, location
