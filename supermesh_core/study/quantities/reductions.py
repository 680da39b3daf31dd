"""The reductions of one result. Coarse, predicted and fine results share this code."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy.sparse import csr_matrix
from vtkmodules.vtkCommonCore import vtkDataArray
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import QuantityError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import get_cells
from supermesh_core.grids.conversion import get_part_indices
from supermesh_core.grids.grid_mesh import GridMesh, Topology
from supermesh_core.grids.locator import CellLocator
from supermesh_core.grids.parts import split_parts
from supermesh_core.grids.quadrature import BoundaryQuadrature, Quadrature
from supermesh_core.grids.solution import Solution
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association, Mesh, Patch
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.reconstruction import Reconstruction
from supermesh_core.model.patches import build_fine_patches
from supermesh_core.model.result import PredictionResult
from supermesh_core.study.discovery import match_case_name
from supermesh_core.study.quantities.expression import Reduction

# In cell sizes: a position on a curved wall lies slightly outside the mesh.
_MAX_OUTSIDE_DISTANCE = 0.25

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _cache_result(method: _Method) -> _Method:
    """Cache on the instance: `functools.cache` would keep every mesh alive."""

    @wraps(method)
    def call_cached(self: Reducer, *arguments: object) -> Any:
        if (key := (method, *arguments)) not in self._cache:
            self._cache[key] = method(self, *arguments)
        return self._cache[key]

    return cast(_Method, call_cached)


class Reducer:
    """Evaluates reductions on a solver's result or a prediction.

    Geometry is computed on first use and only for the regions named, and is cached.

    Attributes
    ----------
    volume
        A grid whose parts share no points.
    """

    def __init__(self, source: Solution | PredictionResult) -> None:
        self._source = source
        if isinstance(source, Solution):
            self.volume, self.patch_names = source.volume, list(source.converted.patches)
        else:
            self.volume, self.patch_names = split_parts(source.split_grid).grid, source.patch_names
        self.part_names = arrays.read_field_strings(self.volume, arrays.PART_NAMES)
        self._topology = Topology.SEPARATE_PARTS if len(self.part_names) > 1 else Topology.MERGED
        self._cache: dict[tuple[object, ...], Any] = {}

    @cached_property
    def quadrature(self) -> Quadrature:
        return Quadrature(self.volume)

    @_cache_result
    def _get_mesh(self, topology: Topology) -> Mesh:
        source = self._source
        if isinstance(source, Solution):
            return source.grid_mesh.get_mesh(topology)
        if self.volume is source.split_grid:
            return source.meshes.get_fine_mesh(topology)
        return GridMesh(self.volume).get_mesh(topology)

    @_cache_result
    def _get_patch(self, name: str) -> vtkUnstructuredGrid | None:
        """Return the patch with its boundary values, or None if no face is on the boundary."""
        source = self._source
        if isinstance(source, Solution):
            return source.converted.patches[name]
        arguments = source.inputs.solution, source.meshes, source.split_grid
        return build_fine_patches(*arguments, dict(source.fine.patches), [name]).get(name)

    @_cache_result
    def _match_patch(self, name: str, topology: Topology) -> Patch:
        mesh, grid = self._get_mesh(topology), self._get_patch(name)
        if grid is None:
            return Patch(np.zeros(0, int), np.zeros(0, int))
        return mesh.patches.get(name) or GridMesh(grid).match_to(mesh)

    def reduce(self, reduction: Reduction) -> float:
        """Raises `QuantityError` if a name is unknown, or the result has no such value."""
        function, name, region, component, position = reduction
        if function == "at":
            (values,), (is_outside,) = self.sample_array(name, np.array([position]))
            if is_outside:
                raise QuantityError(f"The position {position} is outside the mesh.")
            columns = prepend_magnitude(values)
        else:
            columns = self.reduce_components(name, function, region)
        if component is not None and component >= len(columns) - 1:
            raise QuantityError(
                f"{function}({name}) has the components 0 to {len(columns) - 2}, not {component}."
            )
        if not np.isfinite(value := columns[0 if component is None else component + 1]):
            values_name = "boundary values" if function == "gradient" else "values"
            raise QuantityError(f"'{name}' lacks {values_name} on {region or 'the mesh'}.")
        return float(value)

    def reduce_components(self, name: str, function: str, region: str) -> Array:
        """Return the reduction of the magnitude (of a scalar: itself), then of each component."""
        region, is_patch = self._find_region(region)
        if is_patch or function in ("force", "flux", "gradient"):
            return self._reduce_boundary(function, name, region, is_patch)
        association, values = self._read_volume(name)
        rows = self._select_rows(region, association)
        if function in ("max", "min"):
            return _reduce_rows(function, values[rows], np.ones(0))
        return _reduce_rows(function, values[rows], self._compute_weights(association)[rows])

    def list_nodes(self, association: Association) -> Array:
        """Return the cell centroids, or the points that cells use; shape (nodes, 3)."""
        if association == "cell":
            return self.quadrature.cell_centroids
        return self.quadrature.points[self._select_rows("", "point")]

    def sample_array(self, name: str, positions: Array) -> tuple[Array, Array]:
        """Interpolate at `positions` (n, 3), and tell which of them are outside the mesh."""
        association, values = self._read_volume(name)
        values, mesh = values[:, 1:], self._get_mesh(self._topology)
        locator, cells = self._build_locator(association)
        positions = cells.frame.normalize_points(positions)
        location = locator.locate(positions)
        indices = location.cell_indices
        is_outside = ~(location.distances <= _MAX_OUTSIDE_DISTANCE * cells.sizes[indices])
        if association == "point":
            return locator.build_weights(location) @ values, is_outside
        count, offsets = len(indices), positions - cells.positions[:, indices]
        weights = csr_matrix((np.ones(count), indices, np.arange(count + 1)), (count, len(cells)))
        reconstruction = Reconstruction(cells, weights, offsets, offsets)
        facet_values = self._read_facets(name, self._topology, "")[:, 1:]
        # A zero gradient says nothing about the slope inside the cell.
        is_copy = facet_values == values[mesh.facet_owners]
        columns = zip(values.T, np.where(is_copy, np.nan, facet_values).T, strict=True)
        samples = [reconstruction.extrapolate_values(v, v[indices], known) for v, known in columns]
        return np.column_stack(samples), is_outside

    def _reduce_boundary(self, function: str, name: str, region: str, is_patch: bool) -> Array:
        topology = self._topology if region else Topology.MERGED
        mesh, rule = self._get_mesh(topology), self._build_boundary(region, is_patch)
        patch = region if is_patch else ""
        association, values = self._read_volume(name, patch)
        areas, owners = np.linalg.norm(rule.area_vectors, axis=1), mesh.facet_owners
        if association == "cell":
            on_facets = self._read_facets(name, topology, patch)[rule.facet_indices]
            adjacent = values[owners[rule.facet_indices]]
            on_boundary = np.where(np.isnan(on_facets), adjacent, on_facets)
            if function == "gradient":
                differences = on_facets - adjacent
                if mesh.slab_axis is not None:  # nothing varies across a 2D case
                    is_across = np.abs(rule.area_vectors[:, mesh.slab_axis]) > 0.99 * areas
                    differences[is_across] = np.nan_to_num(differences[is_across])
                return areas / self._compute_wall_distances(rule, owners) @ differences
        elif function == "gradient":
            return areas @ (rule.normal_derivatives @ values)
        else:
            is_extreme = function in ("max", "min")
            on_boundary = values[rule.values.indices] if is_extreme else rule.values @ values
        if function not in ("force", "flux"):
            return _reduce_rows(function, on_boundary, areas)
        count = values.shape[1] - 1
        if function == "force" and count == 1:
            return prepend_magnitude(on_boundary[:, 0] @ rule.area_vectors)
        if function == "flux" and count in (2, 3):
            axes = list(mesh.find_varying_axes("cell") if count == 2 else range(3))
            if len(axes) == count:
                return np.full(2, (on_boundary[:, 1:] * rule.area_vectors[:, axes]).sum())
        expected = "scalar" if function == "force" else "vector"
        raise QuantityError(f"{function} takes a {expected}, but '{name}' has {count} components.")

    def _compute_wall_distances(self, rule: BoundaryQuadrature, owners: Array) -> Array:
        """Return n . (face centre - cell centroid) for each row, as a finite-volume solver does."""
        facets, quadrature = rule.facet_indices, self.quadrature
        offsets = rule.values @ quadrature.points - quadrature.cell_centroids[owners[facets]]
        moments = np.bincount(facets, (offsets * rule.area_vectors).sum(1))
        areas = np.bincount(facets, np.linalg.norm(rule.area_vectors, axis=1))
        return moments[facets] / areas[facets]

    def _find_region(self, region: str) -> tuple[str, bool]:
        """Return the name as the result spells it, and whether it is a patch."""
        if not region or region in self.part_names:
            return region, False
        if match := match_case_name(region, [*self.part_names, *self.patch_names]):
            return match, match not in self.part_names
        raise QuantityError(
            f"There is no part or patch '{region}'. The parts: {_join_names(self.part_names)}. "
            f"The patches: {_join_names(self.patch_names)}."
        )

    @_cache_result
    def _read_volume(self, name: str, patch: str = "") -> tuple[Association, Array]:
        """Return the magnitude and components. An array that only `patch` has is NaN."""
        by_name = self.list_arrays(self.volume)
        if (match := arrays.match_name(name, by_name)) is None:
            on_patch = self.list_arrays(self._get_patch(patch)) if patch else {}
            on_patch = {key: entry for key, entry in on_patch.items() if entry[0] == "cell"}
            if match := arrays.match_name(name, on_patch):
                shape = self.volume.GetNumberOfCells(), on_patch[match][1].GetNumberOfComponents()
                return "cell", prepend_magnitude(np.full(shape, np.nan))
            names = [key for key in by_name | on_patch if not key.endswith(arrays.BAND)]
            raise QuantityError(f"There is no array '{name}'. The arrays: {_join_names(names)}.")
        association, array = by_name[match]
        arrays.check_length(self.volume, association, array)
        values = arrays.copy_values(array)
        if isinstance(self._source, Solution) and self._topology and np.isfinite(values).all():
            values = self._source.read_field(array, association).values  # one-sided at a jump
        return association, prepend_magnitude(values)

    @staticmethod
    def list_arrays(grid: vtkUnstructuredGrid) -> dict[str, tuple[Association, vtkDataArray]]:
        """Return the numeric arrays. Of two with one name, the point array is a reader's copy."""
        return {
            name: (association, array)
            for association in ASSOCIATIONS
            for name, array in arrays.get_arrays(grid, association).items()
            if arrays.is_numeric(array)
        }

    @_cache_result
    def _read_facets(self, name: str, topology: Topology, patch: str) -> Array:
        """Return the cell values of `patch`, or of all, on the facets; NaN where there are none."""
        column_count = self._read_volume(name, patch)[1].shape[1]
        result = np.full((len(self._get_mesh(topology).facets), column_count), np.nan)
        for patch_name in [patch] if patch else self.patch_names:
            grid = self._get_patch(patch_name)
            by_name = {} if grid is None else arrays.get_arrays(grid, "cell")
            if match := arrays.match_name(name, by_name):
                arrays.check_length(grid, "cell", by_name[match])
                facet_indices, face_indices = self._match_patch(patch_name, topology)
                values = prepend_magnitude(arrays.copy_values(by_name[match]))
                result[facet_indices] = values[face_indices]
        return result

    @_cache_result
    def _select_rows(self, part: str, association: Association) -> Array:
        rows = np.arange(self.volume.GetNumberOfCells())
        if part and (part_indices := get_part_indices(self.volume)) is not None:
            rows = rows[part_indices == self.part_names.index(part)]
        if not len(rows):
            raise QuantityError(f"The part '{part}' has no cells.")
        if association == "cell":
            return rows
        cells = get_cells(self.volume.GetCells())
        return np.flatnonzero(np.bincount((cells.select(rows) if part else cells).connectivity))

    @_cache_result
    def _compute_weights(self, association: Association) -> Array:
        """Return the integral of each cell's or point's shape function."""
        weights = self.quadrature.cell_weights
        return np.asarray(weights.sum(1 if association == "cell" else 0)).ravel()

    @_cache_result
    def _build_boundary(self, region: str, is_patch: bool) -> BoundaryQuadrature:
        topology = self._topology if region else Topology.MERGED
        mesh = self._get_mesh(topology)
        if is_patch:
            indices = np.unique(self._match_patch(region, topology).facet_indices)
        elif mesh.dimension < len(mesh.find_varying_axes("point")):
            raise QuantityError("A curved surface or line has no outward normal. Name a patch.")
        else:
            indices = np.flatnonzero(np.isin(mesh.facet_owners, self._select_rows(region, "cell")))
        if not len(indices):
            raise QuantityError(f"'{region or 'The mesh'}' has no faces on the boundary.")
        rule = self.quadrature.build_boundary(mesh.select_facets(indices))
        rule = rule._replace(facet_indices=indices[rule.facet_indices])
        return rule.select_rows(np.flatnonzero(rule.area_vectors.any(1)))

    @_cache_result
    def _build_locator(self, association: Association) -> tuple[CellLocator, Nodes]:
        mesh = self._get_mesh(self._topology)
        frame = CoordinateFrame.from_mesh(mesh, mesh.find_varying_axes(association))
        return CellLocator.from_grid(self.volume, frame), Nodes.from_mesh(mesh, "cell", frame)


def prepend_magnitude(values: Array) -> Array:
    """Prepend the Euclidean norm along the last axis or, for a scalar, its signed value."""
    is_scalar = values.shape[-1] == 1
    first = values if is_scalar else np.linalg.norm(values, axis=-1, keepdims=True)
    return np.concatenate([first, values], -1)


def _reduce_rows(function: str, values: Array, weights: Array) -> Array:
    if function in ("max", "min"):
        return values.max(0) if function == "max" else values.min(0)
    return weights @ values / (weights.sum() if function == "mean" else 1)


def _join_names(names: Collection[str]) -> str:
    return ", ".join(names) or "none"
