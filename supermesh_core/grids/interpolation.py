"""Interpolation from a coarse grid to a fine one, by shape functions or limited slopes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import MeshError
from supermesh_core.grids.corner_mesh import build_corner_grid, build_corner_mesh, match_facets
from supermesh_core.grids.locator import FLOAT32_DISTANCE
from supermesh_core.grids.node_locator import NodeLocator
from supermesh_core.grids.walls import compute_wall_coordinates
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.pair import MeshPair, find_shared_axes
from supermesh_core.mesh.reconstruction import Reconstruction

_MAX_OUTSIDE_FRACTION, _MAX_DISTANT_FRACTION = 0.5, 0.2


class _CornerLayers(NamedTuple):
    """The corner meshes' interpolator, the fine cells that use it, and its facets' sources."""

    interpolator: CellInterpolator
    cell_mask: Array
    facet_indices: Array


class CellInterpolator:
    """Transfers the point data, or the cell data, of one pair of meshes. It stores no values.

    Point data is sum_i N_i(r) v_i, with the shape functions N_i of the containing cell. Cell data
    is v + g . d, with that cell's value v and limited gradient g, and the offset d from its centre.

    Parameters
    ----------
    coarse
        The grid of `pair.coarse.mesh`, with the same numbering.
    pair
        The two meshes, and the association.
    parent_indices
        If the fine mesh is a refinement of the coarse one, the coarse cell of each of its cells.
    merged_pair
        If each cell of `pair` has its own points: the pair with those merged, which has the walls.
    """

    def __init__(
        self,
        coarse: vtkUnstructuredGrid,
        pair: MeshPair,
        parent_indices: Array | None = None,
        merged_pair: MeshPair | None = None,
    ) -> None:
        self.pair, self._coarse_grid, self._parent_indices = pair, coarse, parent_indices
        merged_locator = NodeLocator(coarse, merged_pair, parent_indices) if merged_pair else None
        self._locator = NodeLocator(coarse, pair, parent_indices, merged_locator)

    @cached_property
    def outside_mask(self) -> Array:
        """1 for each fine point or cell that lies in no coarse cell, otherwise 0.

        Raises `MeshError` if the meshes hardly overlap. It is cheapest after `interpolate_fields`.
        """
        coarse, fine = self.pair.coarse, self.pair.fine
        is_outside = self._locator.find_outside_nodes()
        if is_outside.mean() > _MAX_OUTSIDE_FRACTION:
            # A finer curve or surface lies just off a coarse one everywhere.
            positions = fine.positions[:, is_outside][:, :: 1 + len(fine) // 10_000]
            distances, nearest = coarse.tree.query(positions.T)
            if (
                distances > coarse.sizes[nearest]
            ).mean() * is_outside.mean() > _MAX_DISTANT_FRACTION:
                raise MeshError(
                    f"The meshes hardly overlap: {is_outside.mean():.0%} of the fine mesh lies "
                    f"outside the coarse one, and the limit is {_MAX_OUTSIDE_FRACTION:.0%}. "
                    "Check that both have the same geometry, position and length unit."
                )
        return fine.scatter_values(is_outside.astype(np.uint8))

    def interpolate_fields(
        self, fields: Sequence[Array], facet_values: Sequence[Array | None] | None = None
    ) -> list[Array]:
        """Interpolate intensive fields. A NaN reaches only the fine nodes in its own cells.

        Parameters
        ----------
        fields
            Each of shape (coarse points or cells, components).
        facet_values
            For cell data: each field's boundary values, or None. The shape is (facets,
            components), with the rows of `pair.coarse.mesh.facets` and NaN where unknown.

        Returns
        -------
        Each field, with shape (fine points or cells, components).
        """
        if not fields:
            return []
        facet_values = facet_values or [None] * len(fields)
        if self.pair.coarse.association == "point":
            result = self._interpolate_point_data(np.hstack(fields))
        else:
            columns = [
                self._interpolate_cell_data(
                    field[:, index], None if known is None else known[:, index]
                )
                for field, known in zip(fields, facet_values, strict=True)
                for index in range(field.shape[1])
            ]
            result = np.column_stack(columns)
        # Only a linear field is extrapolated beyond its range, and never across zero.
        is_signed = [
            (field < 0).any() or (known is not None and (known < 0).any())
            for field, known in zip(fields, facet_values, strict=True)
        ]
        widths = [field.shape[1] for field in fields]
        np.maximum(result, np.where(np.array(is_signed), -np.inf, 0).repeat(widths), out=result)
        return np.split(self.pair.fine.scatter_values(result), np.cumsum(widths)[:-1], axis=1)

    def transfer_labels(self, values: Array) -> Array:
        """Give each fine node the row of `values` of the nearest point or the containing cell."""
        coarse, fine = self.pair.coarse, self.pair.fine
        if coarse.association == "cell":
            labels = fine.scatter_values(values[self._locator.cell_indices])
            if layers := self._corner_layers:
                mapped = layers.interpolator.transfer_labels(values)
                labels[layers.cell_mask] = mapped[layers.cell_mask]
            return labels
        points = coarse.select_rows(np.arange(len(values)))[self.pair.nearest_indices]
        # The neighbour search cannot tell apart points that coincide, or nearly so.
        entries = self._point_weights.tocoo()
        is_at_point = np.abs(entries.data - 1) < 1e-3
        points[entries.row[is_at_point]] = entries.col[is_at_point]
        return fine.scatter_values(values[points])

    def _interpolate_cell_data(self, values: Array, facet_values: Array | None) -> Array:
        node_values = self.pair.coarse.select_rows(values).astype(np.float64)
        start_values = values[self._locator.cell_indices]
        result = self._cell_reconstruction.extrapolate_values(
            node_values, start_values, facet_values
        )
        layers = self._corner_layers
        if layers and not self._cell_reconstruction.is_linear(node_values):
            known = None if facet_values is None else facet_values[layers.facet_indices]
            (mapped,) = layers.interpolator.interpolate_fields(
                [values[:, None]], [None if known is None else known[:, None]]
            )
            select_rows = self.pair.fine.select_rows
            np.copyto(result, select_rows(mapped[:, 0]), where=select_rows(layers.cell_mask))
        return result

    @cached_property
    def _corner_layers(self) -> _CornerLayers | None:
        """For cell data: the curved boundary layers, if either mesh is of higher order."""
        coarse, fine = self.pair.coarse.mesh, self.pair.fine.mesh
        is_reducible = (fine if self._locator.is_linear else coarse).corner_counts is not None
        if not (is_reducible and self._locator.has_walls):
            return None
        grid = self._coarse_grid if coarse.corner_counts is None else build_corner_grid(coarse)
        pair = MeshPair(
            build_corner_mesh(coarse), build_corner_mesh(fine), "cell", self.pair.coarse.frame.axes
        )
        interpolator = CellInterpolator(grid, pair, self._parent_indices)
        if not ((mapping := interpolator._locator.layer_mapping) and mapping.is_in_layer.any()):
            return None
        is_in_layer = np.zeros(len(pair.fine), bool)
        is_in_layer[mapping.rows] = mapping.is_in_layer
        facet_indices = match_facets(pair.coarse.mesh, coarse)
        return _CornerLayers(interpolator, pair.fine.scatter_values(is_in_layer), facet_indices)

    def _interpolate_point_data(self, values: Array) -> Array:
        coarse, result = self.pair.coarse, self._point_weights @ values
        used_values = values if coarse.mesh.has_value.all() else values[coarse.mesh.has_value]
        lowest, highest = np.fmin.reduce(used_values), np.fmax.reduce(used_values)
        if self._locator.is_linear:
            result.clip(lowest, highest, out=result)
        else:  # a peak between the nodes is real
            np.copyto(result, lowest, where=(lowest >= 0) & (result < 0))
        rows, reconstruction = self._point_reconstruction
        if len(rows):
            node_values, columns = (
                coarse.gather_values(values).T.copy(),
                result.take(rows, 0).T.copy(),
            )
            for node_column, column in zip(node_values, columns, strict=True):
                column[:] = reconstruction.extrapolate_values(node_column, column)
            result[rows] = columns.T
        if walls := self._locator.curved_walls:
            wall_values = walls.find_uniform_values(values)
            if np.isfinite(wall_values).any() and (mapping := self._locator.wall_mapping):
                rows, wall_values = (
                    mapping.rows[mapping.distances == 0],
                    wall_values[mapping.facets[mapping.distances == 0]],
                )
                result[rows] = np.where(np.isnan(wall_values), result[rows], wall_values)
        return result

    @cached_property
    def _point_weights(self) -> csr_matrix:
        return self._locator.cell_locator.build_weights(self._locator.location)

    @cached_property
    def _point_reconstruction(self) -> tuple[Array, Reconstruction]:
        """The fine nodes that are not where `_point_weights` evaluate, and their extrapolation."""
        coarse, fine, locator = self.pair.coarse, self.pair.fine, self._locator
        is_offset = locator.location.distances > FLOAT32_DISTANCE
        if mapping := locator.layer_mapping:
            is_offset[mapping.rows] |= np.abs(mapping.shifts).max(0) > FLOAT32_DISTANCE
        rows = np.flatnonzero(is_offset)
        weights = self._point_weights[rows]
        origins = np.array(
            [weights @ axis for axis in coarse.frame.normalize_points(coarse.mesh.points)]
        )
        merged_into = coarse.mesh.merged_into
        columns = coarse.get_node_indices(
            weights.indices if merged_into is None else merged_into[weights.indices]
        )
        weights = csr_matrix(
            (np.abs(weights.data), columns, weights.indptr), (len(rows), len(coarse))
        )
        weights.data /= (weights @ np.ones(len(coarse))).repeat(np.diff(weights.indptr))
        offsets = fine.positions.take(rows, 1) - origins
        # The values on a surface or line say nothing about the slope normal to it.
        wall_offsets = (
            None if locator.is_embedded else locator.mapped_positions.take(rows, 1) - origins
        )
        uses_local_planes = not (
            locator.layer_mapping and self.pair.separation.has_disconnected_cells
        )
        return rows, Reconstruction(coarse, weights, offsets, wall_offsets, None, uses_local_planes)

    @cached_property
    def _cell_reconstruction(self) -> Reconstruction:
        coarse, fine, locator = self.pair.coarse, self.pair.fine, self._locator
        nodes, count = coarse.get_node_indices(locator.cell_indices), len(fine)
        weights = csr_matrix((np.ones(count), nodes, np.arange(count + 1)), (count, len(coarse)))
        offsets = wall_offsets = fine.positions - coarse.positions.take(nodes, 1)
        coordinates = None
        if (mapping := locator.layer_mapping) and (walls := locator.curved_walls):
            rows, wall_offsets = mapping.rows, offsets.copy()
            wall_offsets[:, rows] += mapping.shifts
            if coordinates := compute_wall_coordinates(walls, self.pair.separation.coarse_groups):
                wall_offsets[:, rows] = coordinates.correct_offsets(
                    nodes[rows], wall_offsets[:, rows], mapping.distances
                )
        return Reconstruction(coarse, weights, offsets, wall_offsets, coordinates)


def interpolate_between_meshes(
    grid: vtkUnstructuredGrid,
    source: Mesh,
    target: Mesh,
    association: Association,
    fields: Sequence[Array],
) -> list[Array]:
    """Interpolate `fields` from `source`, the mesh of `grid`, to any other mesh of the same body.

    The shapes are those of `CellInterpolator.interpolate_fields`.
    """
    pair = MeshPair(source, target, association, find_shared_axes(source, target, association))
    return CellInterpolator(grid, pair).interpolate_fields(fields)
