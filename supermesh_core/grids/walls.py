"""Mapping by wall distance between two meshes that facet one curved wall differently.

A fine node x whose closest point on the fine wall is q is evaluated in the coarse mesh at

    x' = x + (1 - (|x - q| / R)^2) (P(q) - q),

where P is the closest point on the coarse wall. The range R is zero unless the wall's cells are
thin compared with the sagitta of its facets, as in a boundary layer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from supermesh_core.grids.boundary_surface import BoundarySurface
from supermesh_core.grids.element_mesh import ElementMesh
from supermesh_core.mesh.cells import Array, normalize_vectors
from supermesh_core.mesh.gradients import WallCoordinates
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.ordering import invert_permutation
from supermesh_core.mesh.upsampler import IRRATIONAL_DIRECTION

_MIN_CURVED_DEVIATION = 1e-3  # relative to the thickness of the facet's cell


class WallMapping(NamedTuple):
    """The fine nodes near a curved wall. Arrays have the node last.

    Attributes
    ----------
    rows
        The nodes' indices.
    shifts
        x' - x.
    distances
        |x - q|.
    heights
        The signed distance of x in front of the coarse wall.
    facets
        The coarse wall's facet at P(q).
    is_in_layer
        Whether the wall's cells are thin there.
    """

    rows: Array
    shifts: Array
    distances: Array
    heights: Array
    facets: Array
    is_in_layer: Array

    def transfer_nodes(self, source: Nodes, target: Nodes) -> WallMapping:
        """Convert from the nodes `source` to `target`, which merge fewer of the same points."""
        items = target.select_rows(np.arange(target.mesh.count_items(target.association)))
        entries = invert_permutation(self.rows, len(source))[source.get_node_indices(items)]
        rows = np.flatnonzero(entries >= 0)
        return WallMapping(rows, *(array[..., entries[rows]] for array in self[1:]))


def find_curved_walls(boundary: BoundarySurface) -> BoundarySurface | None:
    """Return the facets that approximate a curved wall, or None if there are none."""
    if not len(boundary.facets):
        return None
    is_curved = boundary.deviations > _MIN_CURVED_DEVIATION * boundary.thicknesses
    if not is_curved.any():
        return None
    walls = boundary.select_facets(is_curved)
    walls.deviations = boundary.deviations[is_curved]
    return walls


def compute_wall_coordinates(
    walls: BoundarySurface, groups: Array | None
) -> WallCoordinates | None:
    """Return the wall distance and direction of the nodes in boundary layers, or None."""
    ranges = walls.ranges * walls.mask_layers(walls.deviations)
    if not ranges.any():
        return None
    positions = walls.nodes.positions
    rows, location = walls.project_from_inside(positions, groups, ranges)
    distances, directions = np.full(positions.shape[1], np.nan), np.zeros(positions.shape)
    distances[rows] = np.where(
        location.distances < ranges[location.cell_indices], location.distances, np.nan
    )
    directions[:, rows] = normalize_vectors(positions[:, rows] - walls.compute_positions(location))
    return WallCoordinates(distances, directions)


def map_by_wall_distance(
    coarse: BoundarySurface,
    fine: BoundarySurface,
    groups: Array | None,
    curved_elements: ElementMesh | None = None,
) -> WallMapping | None:
    """Map the fine nodes near the `coarse` walls; None if the `fine` boundary is not on them.

    `groups` has an integer for each fine node. `curved_elements` is the coarse mesh if it is of
    higher order, for point data.
    """
    matches = coarse.project_parallel(fine.centres, fine.normals, fine.groups)
    is_matched = np.isfinite(matches.distances)
    if not is_matched.any():
        return None
    fine, coarse_facets = fine.select_facets(is_matched), matches.cell_indices[is_matched]
    is_layer = coarse.mask_layers(coarse.deviations)[coarse_facets]
    is_layer |= fine.mask_layers(coarse.deviations[coarse_facets])
    ranges = coarse.ranges[coarse_facets] * is_layer

    nodes = fine.nodes
    facets, distances = np.full(len(nodes), -1), np.zeros(len(nodes))
    wall_points = nodes.positions.copy()
    if nodes.association == "point":
        # A point takes the last of its facets, and their order differs between VTK versions.
        order = np.argsort(IRRATIONAL_DIRECTION[: len(fine.centres)] @ fine.centres)
        ordered = fine.facets.select(order)
        facets[nodes.get_node_indices(ordered.connectivity)] = order.repeat(ordered.sizes)
    if ranges.any():
        interior = np.flatnonzero(facets < 0)
        rows, location = fine.project_from_inside(
            nodes.positions.take(interior, 1), None if groups is None else groups[interior], ranges
        )
        rows, is_in_range = interior[rows], location.distances < ranges[location.cell_indices]
        facets[rows] = np.where(is_in_range, location.cell_indices, -1)
        distances[rows], wall_points[:, rows] = location.distances, fine.compute_positions(location)
    rows = np.flatnonzero(facets >= 0)
    facets, distances, wall_points = facets[rows], distances[rows], wall_points.take(rows, 1)

    location = coarse.project_parallel(
        wall_points,
        fine.normals.take(facets, 1),
        None if groups is None else groups[rows],
        coarse_facets[facets],
    )
    if curved_elements is None:
        projections = coarse.compute_positions(location)
    else:  # the facets only approximate the faces, so the shift is interpolated between wall points
        on_faces = curved_elements.blend_nodes(
            coarse.owners[location.cell_indices], coarse.locator.build_weights(location)
        )
        node_shifts = np.zeros(nodes.positions.shape)
        node_shifts[:, rows] = (on_faces - wall_points) * np.isfinite(location.distances)
        weights = fine.locator.build_weights(fine.locator.walk(wall_points, None, facets))
        projections = wall_points + (weights @ nodes.scatter_values(node_shifts.T)).T
    shifts, normals = projections - wall_points, coarse.normals.take(location.cell_indices, 1)
    heights = ((nodes.positions.take(rows, 1) - projections) * normals).sum(0)
    heights = np.minimum(heights, np.linalg.norm(shifts, axis=0) - distances)
    if curved_elements is None:  # beyond the last facet of a wall, do not slide along it
        shifts = np.where(location.is_contained, shifts, normals * (shifts * normals).sum(0))
    shifts *= (1 - (distances / (ranges[facets] + 1e-300)) ** 2) * (ranges[facets] > 0)
    arrays = (rows, shifts, distances, heights, location.cell_indices, ranges[facets] > 0)
    return WallMapping(*(array[..., np.isfinite(location.distances)] for array in arrays))
