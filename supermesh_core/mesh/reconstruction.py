"""Limited linear reconstruction: exact for linear fields, and free of overshoot at fronts."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from supermesh_core.mesh.cells import Array, Cells
from supermesh_core.mesh.gradients import (
    FLOAT32_ROUNDOFF,
    Stencil,
    WallCoordinates,
    compute_neighbour_max,
)
from supermesh_core.mesh.nodes import Nodes

# Limits of the residual, relative to the range of the values around a node.
_MAX_LINEAR_RESIDUAL, _MAX_SMOOTH_RESIDUAL = 1e-4, 0.06


class Reconstruction:
    """Extrapolates node values over short offsets.

    Parameters
    ----------
    nodes
        The points or cells that have values.
    weights
        Shape (targets, nodes), not negative: the nodes whose gradients each target uses.
    offsets
        Shape (axes, targets): from where each target's start value belongs, to the target.
    wall_offsets
        The same after mapping by wall distance. They apply unless the field is linear, and
        None stands for zero.
    wall_coordinates
        Of the nodes in curved boundary layers, whose neighbours in one layer are not coplanar.
    uses_local_planes
        Whether a field counts as linear where it is so around a node. Within a cell that has its
        own points, a layer's profile is too.
    """

    def __init__(
        self,
        nodes: Nodes,
        weights: csr_matrix,
        offsets: Array,
        wall_offsets: Array | None,
        wall_coordinates: WallCoordinates | None = None,
        uses_local_planes: bool = True,
    ) -> None:
        self._nodes, self._weights, self._wall_coordinates = nodes, weights, wall_coordinates
        self._offsets, self._wall_offsets = offsets, wall_offsets
        self._uses_local_planes = uses_local_planes
        self._stencils: dict[bytes, Stencil] = {}

    def extrapolate_values(
        self, values: Array, start_values: Array, facet_values: Array | None = None
    ) -> Array:
        """Return one component at the targets.

        Parameters
        ----------
        values
            Shape (nodes,).
        start_values
            Shape (targets,).
        facet_values
            For cell data: shape (facets,), NaN where unknown.
        """
        facet_indices, samples = np.zeros(0, np.intp), values
        if facet_values is not None:
            normals = self._nodes.mesh.facet_normals[list(self._nodes.frame.axes)]
            facet_indices = np.flatnonzero(np.isfinite(facet_values) & ((normals**2).sum(0) > 0.5))
            samples = np.concatenate([values, facet_values[facet_indices]])
        stencil, is_finite = self._get_stencil(facet_indices), np.isfinite(samples).all()
        if is_finite and (gradient := stencil.fit_plane(samples)) is not None:
            return start_values + gradient @ self._offsets

        differences = stencil.compute_differences(samples)
        if not is_finite:  # a missing neighbour adds no slope
            differences[~np.isfinite(differences)] = 0
        rises = np.maximum.reduceat(differences, stencil.starts)
        falls = -np.minimum.reduceat(differences, stencil.starts)
        ranges = np.where(rises + falls > 0, rises + falls, np.inf)
        cartesian_fit = stencil.cartesian.fit_gradients(differences)

        result = start_values.astype(np.float64)
        if self._wall_offsets is not None:
            is_cartesian = stencil.curvilinear is stencil.cartesian
            gradients, residuals = (
                cartesian_fit if is_cartesian else stencil.curvilinear.fit_gradients(differences)
            )
            roughness = compute_neighbour_max(self._nodes, residuals / ranges)
            roughness += (
                stencil.max_degrees <= self._nodes.mesh.dimension + 1
            )  # these fit any plane
            # Unless the field is smooth, a plateau stays flat and a front gets no new extremum.
            limits = self._weights @ np.minimum(rises, falls)
            limits[self._weights @ roughness < _MAX_SMOOTH_RESIDUAL] = np.inf
            result += self._compute_changes(gradients, self._wall_offsets).clip(-limits, limits)
            if len(facet_indices):
                result += self._match_facet_values(
                    values, gradients, limits, facet_indices, samples[len(values) :]
                )
            lowest, highest = np.fmin.reduce(samples), np.fmax.reduce(samples)
            result.clip(
                np.minimum(start_values, lowest), np.maximum(start_values, highest), out=result
            )
        if not self._uses_local_planes:
            return result

        gradients, residuals = cartesian_fit
        tolerances = _MAX_LINEAR_RESIDUAL * ranges + FLOAT32_ROUNDOFF * np.abs(values)
        is_nonlinear = (residuals > tolerances) | (
            stencil.max_degrees <= max(self._nodes.mesh.dimension, len(gradients)) + 1
        )
        is_nonlinear = (self._nodes.adjacency @ is_nonlinear > 0) | np.isinf(ranges)
        if len(
            rows := np.flatnonzero(~is_nonlinear)
        ):  # the mean residual also vanishes by symmetry
            selected = Cells(stencil.graph.indptr, np.arange(len(differences))).select(rows)
            entries, row_gradients = selected.connectivity, gradients.take(rows, 1)
            steps = stencil.cartesian.steps.take(entries, 1)
            fitted = np.einsum("an,an->n", row_gradients.repeat(selected.sizes, 1), steps)
            errors = np.maximum.reduceat(
                np.abs(differences[entries] - fitted), selected.offsets[:-1]
            )
            is_nonlinear[rows] = errors > tolerances[rows]
        if not is_nonlinear.all():
            rows = np.flatnonzero(self._weights @ is_nonlinear < 1e-6)
            changes = (self._weights[rows] @ gradients.T).T * self._offsets.take(rows, 1)
            result[rows] = start_values[rows] + changes.sum(0)
        return result

    def is_linear(self, values: Array) -> bool:
        """Return whether the `values` of all nodes lie on one plane."""
        return self._get_stencil(np.zeros(0, np.intp)).fit_plane(values) is not None

    def _get_stencil(self, facet_indices: Array) -> Stencil:
        if (key := facet_indices.tobytes()) not in self._stencils:
            self._stencils[key] = Stencil(self._nodes, facet_indices, self._wall_coordinates)
        return self._stencils[key]

    def _match_facet_values(
        self,
        values: Array,
        gradients: Array,
        limits: Array,
        facet_indices: Array,
        facet_values: Array,
    ) -> Array:
        """Return s^2 times the slope's error at each facet, where s = 1; at the centre s = 0."""
        assert self._wall_offsets is not None
        nodes, mesh = self._nodes, self._nodes.mesh
        owners, count = nodes.get_node_indices(mesh.facet_owners[facet_indices]), len(facet_indices)
        centres = mesh.facets.select(facet_indices).compute_centres(mesh.points)
        steps = nodes.frame.normalize_points(centres.T) - nodes.positions[:, owners]
        normals = mesh.facet_normals[:, facet_indices][list(nodes.frame.axes)]
        normals /= (normals * steps).sum(0).clip(min=1e-100)
        pairs = (
            self._weights
            @ csr_matrix((np.ones(count), (owners, np.arange(count))), (len(nodes), count))
        ).tocoo()
        fractions = (self._wall_offsets[:, pairs.row] * normals[:, pairs.col]).sum(0).clip(0, 1)
        changes = (
            (gradients[:, owners] * steps)
            .sum(0)[pairs.col]
            .clip(-limits[pairs.row], limits[pairs.row])
        )
        errors = np.nan_to_num(facet_values - values[owners])[pairs.col] - changes
        return np.bincount(pairs.row, fractions**2 * errors, len(limits))

    def _compute_changes(self, gradients: Array, offsets: Array) -> Array:
        changes = np.zeros(offsets.shape[1])
        for gradient, offset in zip(gradients, offsets, strict=True):
            changes += (self._weights @ gradient) * offset
        return changes
