"""A solver's result, converted once: its meshes, its fields, and where those are discontinuous."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from vtkmodules.vtkCommonCore import vtkAbstractArray
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FieldError
from supermesh_core.grids import arrays
from supermesh_core.grids.cells import copy_grid, copy_structure
from supermesh_core.grids.conversion import ConvertedGrid, convert_grid
from supermesh_core.grids.grid_mesh import GridMesh, Topology
from supermesh_core.grids.parts import split_parts
from supermesh_core.grids.roles import is_recovered_from_elements
from supermesh_core.mesh import merging
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association

# Jumps between coincident points, over a field's spread. Pieces whose nodal values were averaged
# separately differ a little where they meet, and a network should still see one body there.
_MIN_INTERPOLATION_JUMP, _MIN_NETWORK_JUMP = 1e-5, 0.2


class SourceField(NamedTuple):
    """One array of a `Solution`.

    Attributes
    ----------
    values
        Shape (points or cells, components), in float64 and with tensors in VTK's order.
    is_split
        Whether the solver's averages on the interfaces were replaced by a value for each side.
    """

    array: vtkAbstractArray
    association: Association
    values: Array
    is_split: bool = False

    @property
    def name(self) -> str:
        return arrays.get_name(self.array)


class Solution:
    """A result as prediction and training read it.

    Parameters
    ----------
    data
        The result as read. It is not modified.
    role
        Names the mesh in error messages: "coarse", "fine".
    cached_mesh
        The `grid_mesh` of an earlier result, which is reused if it matches.

    Attributes
    ----------
    volume
        The converted volume, with its arrays, after `split_parts`. Fields have its rows.
    """

    def __init__(
        self, data: vtkDataObject | ConvertedGrid, role: str, cached_mesh: GridMesh | None = None
    ) -> None:
        self.converted = convert_grid(data, role)
        if self.converted.is_prediction:
            raise FieldError(
                f"The {role} result is SuperMesh's own output, not a solver's result. "
                "Give the result that the solver wrote."
            )
        self.volume, self._cached_mesh = split_parts(self.converted.volume).grid, cached_mesh

    @cached_property
    def grid_mesh(self) -> GridMesh:
        patches = self.converted.patches
        if self._cached_mesh and self._cached_mesh.matches_grid(self.volume, patches):
            return self._cached_mesh
        grid_mesh = GridMesh(self.volume, patches)
        grid_mesh.grid = copy_grid(copy_structure(self.volume))  # it may outlive the caller's data
        return grid_mesh

    @property
    def time(self) -> float | None:
        """The time of the result, if it has one."""
        array = self.volume.GetFieldData().GetArray("TimeValue")
        return float(array.GetComponent(0, 0)) if array and array.GetNumberOfTuples() else None

    @property
    def changes(self) -> dict[str, float]:
        """By array name, the relative change between two written times of a marching solver."""
        return arrays.read_field_numbers(self.volume, arrays.CHANGE)

    @property
    def residuals(self) -> dict[str, float]:
        """By equation, the residual with which a steady run ended."""
        return arrays.read_field_numbers(self.volume, arrays.RESIDUALS)

    def read_field(self, array: vtkAbstractArray, association: Association) -> SourceField:
        """Read an array of `volume`. Raises `FieldError` if it has NaN or infinite values."""
        values = arrays.read_values(array, self.grid_mesh.unmerged_mesh, association)
        is_candidate = association == "point" and self.grid_mesh.has_several_parts
        if (
            is_candidate
            and is_recovered_from_elements(array)
            and (interfaces := self.grid_mesh.interfaces)
            and interfaces.measure_jump(values) < _MIN_INTERPOLATION_JUMP
            and interfaces.has_extrapolated_jump(values, "point")
        ):
            return SourceField(array, association, interfaces.extrapolate_sides(values), True)
        return SourceField(array, association, values)

    def find_topology(self, fields: Iterable[SourceField], for_network: bool) -> Topology:
        """Return the most connected topology in which none of the `fields` crosses a jump."""
        grid_mesh, fields = self.grid_mesh, list(fields)
        if grid_mesh.mesh.merged_into is None or (for_network and grid_mesh.has_per_cell_points):
            return Topology.MERGED
        min_jump = _MIN_NETWORK_JUMP if for_network else _MIN_INTERPOLATION_JUMP
        point_values = [field.values for field in fields if field.association == "point"]
        within_parts = Topology.SEPARATE_PARTS if grid_mesh.has_several_parts else Topology.MERGED
        if (
            merging.measure_jump(grid_mesh.mesh, point_values) > _MIN_INTERPOLATION_JUMP
            and merging.measure_jump(grid_mesh.get_mesh(within_parts), point_values) > min_jump
        ):
            return Topology.UNMERGED
        if (interfaces := grid_mesh.interfaces) and any(
            interfaces.has_extrapolated_jump(field.values, "cell")
            if field.association == "cell"
            else field.is_split or interfaces.measure_jump(field.values) > min_jump
            for field in fields
        ):
            return Topology.SEPARATE_PARTS if grid_mesh.has_several_parts else Topology.UNMERGED
        return Topology.MERGED

    def find_patch_topology(self) -> Topology:
        """Return the most connected topology in which every patch is on the boundary."""
        if not self.converted.patches or not self.grid_mesh.has_several_parts:
            return Topology.MERGED
        merged, separate = (
            sum(len(patch.face_indices) for patch in self.grid_mesh.get_mesh(t).patches.values())
            for t in (Topology.MERGED, Topology.SEPARATE_PARTS)
        )
        return Topology.SEPARATE_PARTS if separate > merged else Topology.MERGED

    def read_facet_values(self, field: SourceField, topology: Topology) -> Array | None:
        """Return a cell field's values on the boundary facets, with NaN where no patch has any.

        A patch that only repeats its cells' values, as a zero gradient does, adds nothing.
        """
        if field.association != "cell" or not self.converted.patches:
            return None
        mesh = self.grid_mesh.get_mesh(topology)
        result = np.full((len(mesh.facets), field.values.shape[1]), np.nan)
        for name, (facet_indices, face_indices) in mesh.patches.items():
            array = arrays.get_arrays(self.converted.patches[name], "cell").get(field.name)
            if array is None or not arrays.is_real(array):
                continue
            arrays.check_length(self.converted.patches[name], "cell", array)
            values = arrays.copy_values(array)[face_indices]
            owner_values = field.values[mesh.facet_owners[facet_indices]]
            if values.shape == owner_values.shape and not np.array_equal(values, owner_values):
                result[facet_indices] = np.where(np.isfinite(values), values, np.nan)
        return None if np.isnan(result).all() else result
