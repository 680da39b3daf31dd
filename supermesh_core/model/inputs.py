"""Which of the user's arrays feed a model's fields, and what becomes of the other arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from vtkmodules.vtkCommonCore import vtkAbstractArray
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.errors import FieldError
from supermesh_core.grids import arrays
from supermesh_core.grids.grid_mesh import Topology
from supermesh_core.grids.roles import Role, classify_array
from supermesh_core.grids.solution import Solution, SourceField
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.trained_model import TrainedModel

# The key in a model's training record that makes it aim at the converged result.
CONVERGED_GAIN = "converged_gain"
# The names that solvers give the fields of the general models.
_SOLVER_NAME_PATTERNS = {
    "von_mises": r"^(?!.*(strain|plastic|sgmises|signed|sign_)).*(mises|sigmaeq|^s_?eqv?$)",
    "gradient_magnitude": r"^(heat.?flux|electric.?field|current.?density)(.?mag(nitude)?)?$",
}
_CAUSE_BY_ROLE = {
    Role.TEXT: "it holds text or bits",
    Role.EXTENSIVE: "it holds a total for each node or cell, valid only on the coarse mesh",
}


@dataclass(frozen=True)
class OtherField:
    """An intensive array that is only interpolated, and the topology in which it is.

    `part_mask`, if given, tells which parts have the array.
    """

    source: SourceField
    topology: Topology
    part_mask: Array | None = None


class Inputs:
    """The arrays of a coarse result, sorted by how they reach the fine mesh.

    With `is_solved` no network runs, and the model's fields are also among the `other_fields`.

    Attributes
    ----------
    model_fields
        The array for each of the model's fields.
    model_topology
        The topology in which those are predicted.
    other_fields, labels
        The arrays to interpolate, and to copy from the nearest node.
    omitted
        The arrays and blocks that are left out, and the cause.
    """

    def __init__(
        self,
        solution: Solution,
        trained: TrainedModel | None,
        names: Mapping[str, str],
        is_solved: bool = False,
    ) -> None:
        self.solution, self.trained = solution, trained
        self.model_fields = {
            field: solution.read_field(array, field.association)
            for field, array in find_input_arrays(trained, solution.volume, names).items()
        }
        self.labels: list[tuple[vtkAbstractArray, Association]] = []
        self.omitted = self._list_omitted_by_conversion()
        fields = self._read_other_arrays()
        if not self.model_fields and not fields and not self.labels:
            causes = "".join(
                f" '{name}' is left out: {cause}." for name, cause in self.omitted.items()
            )
            raise FieldError(f"The coarse mesh has no arrays to interpolate.{causes}")
        fields += [(source, None) for source in self.model_fields.values() if is_solved]
        is_network = trained is not None and not is_solved
        deciding = self.model_fields.values() if is_network else [f for f, m in fields if m is None]
        self.model_topology = solution.find_topology(deciding, is_network)
        self.other_fields = [
            OtherField(field, self._find_topology(field, mask, is_network), mask)
            for field, mask in fields
        ]

    @property
    def topology(self) -> Topology:
        """The least connected topology that any array or patch needs."""
        topologies = (field.topology for field in self.other_fields)
        return max(self.model_topology, self.solution.find_patch_topology(), *topologies)

    @property
    def component_count(self) -> int:
        """The number of values that each fine node gets, bands included."""
        predicted = sum(field.components for field in self.model_fields)
        others = sum(field.source.values.shape[1] for field in self.other_fields)
        return 2 * predicted + others + len(self.labels)

    def _find_topology(
        self, field: SourceField, part_mask: Array | None, is_network: bool
    ) -> Topology:
        is_on_cells = field.association == "cell"
        # A crack in one field is a crack in all. Discontinuous elements are none for cell values.
        if self.model_topology == Topology.UNMERGED and not (
            is_on_cells and self.solution.grid_mesh.has_per_cell_points
        ):
            return Topology.UNMERGED
        if part_mask is not None:
            return Topology.SEPARATE_PARTS
        topology = self.solution.find_topology([field], is_network)
        return max(topology, self.solution.find_patch_topology()) if is_on_cells else topology

    def _list_omitted_by_conversion(self) -> dict[str, str]:
        solution = self.solution
        omitted = dict(solution.converted.omitted)
        for entry in arrays.read_field_strings(solution.volume, arrays.UNREADABLE):
            name, _, omitted[name] = entry.partition(": ")
        for name in arrays.read_field_strings(solution.volume, arrays.PARTIAL):
            omitted[name] = "only some blocks have it"
        patches = solution.grid_mesh.get_mesh(solution.find_patch_topology()).patches
        for name, grid in solution.converted.patches.items():
            if count := grid.GetNumberOfCells() - len(np.unique(patches[name].face_indices)):
                omitted[name] = f"it is a surface or shell with {count:,} cells off the boundary"
        return omitted

    def _read_other_arrays(self) -> list[tuple[SourceField, Array | None]]:
        """Fill `labels` and `omitted`. Return the intensive arrays, with their part masks."""
        volume, fields = self.solution.volume, []
        predicted_names = {field.name for field in self.model_fields.values()}
        for association in ASSOCIATIONS:
            for name, array in arrays.get_arrays(volume, association).items():
                if name in predicted_names:  # a reader's copy would pass for the prediction
                    continue
                if name.removesuffix(arrays.BAND) in predicted_names:
                    self.omitted[name] = "the prediction's error band has this name"
                    continue
                try:
                    arrays.check_length(volume, association, array)
                    role = classify_array(volume, association, array)
                    if role is Role.INTENSIVE:
                        fields.append(self._read_field(array, association))
                    elif role is not Role.LABEL:
                        self.omitted[name] = _CAUSE_BY_ROLE[role]
                    elif name not in self.omitted:
                        self.labels.append((array, association))
                except FieldError as error:
                    cause = str(error).removeprefix(f"'{name}' ").split(". ")[0].rstrip(".")
                    self.omitted.setdefault(name, f"it {cause}")
        return fields

    def _read_field(
        self, array: vtkAbstractArray, association: Association
    ) -> tuple[SourceField, Array | None]:
        """Also accept an array that whole parts lack."""
        mesh = self.solution.grid_mesh.unmerged_mesh
        if not self.solution.grid_mesh.has_several_parts or mesh.part_indices is None:
            return self.solution.read_field(array, association), None
        is_missing = np.isnan(arrays.view_values(array)).all(1)
        cell_lacks = mesh.incidence @ is_missing > 0 if association == "point" else is_missing
        part_mask = np.bincount(mesh.part_indices, ~cell_lacks, len(mesh.part_names)) > 0
        if not cell_lacks.any() or cell_lacks.all():
            return self.solution.read_field(array, association), None
        is_absent = ~part_mask[mesh.part_indices]
        is_absent = mesh.incidence.T @ ~is_absent == 0 if association == "point" else is_absent
        values = arrays.copy_values(array)
        values[is_absent] = values[is_missing.argmin()]
        filled = arrays.build_array_like(array, values)
        source = SourceField(filled, association, arrays.read_values(filled, mesh, association))
        names = ", ".join(name for name, has in zip(mesh.part_names, part_mask, strict=True) if has)
        self.omitted[source.name] = f"only {names} has it; multiblock output (.vtm) keeps it there"
        return source, part_mask


def is_converged_model(trained: TrainedModel | None) -> bool:
    """Return whether the model predicts the converged result, by re-solving where it can."""
    return trained is not None and CONVERGED_GAIN in trained.training


def find_input_arrays(
    trained: TrainedModel | None, volume: vtkUnstructuredGrid, names: Mapping[str, str]
) -> dict[Field, vtkAbstractArray]:
    """Return the array of `volume` for each of the model's fields.

    Parameters
    ----------
    names
        The user's array name for each model field that the input names differently.

    Raises
    ------
    FieldError
        If an array is missing, ambiguous or of the wrong shape.
    """
    fields = trained.fields if trained else []
    field_names, array_names = [field.name for field in fields], {}
    for requested_name, array_name in names.items():
        if (name := arrays.match_name(requested_name, field_names)) is None:
            raise FieldError(
                f"The model has no field '{requested_name}'. "
                f"Its fields: {', '.join(field_names) or 'none'}."
            )
        array_names[name] = array_name
    if trained and trained.groups[0].network_entry.takes_single_magnitude:
        (field,) = fields
        name = array_names.setdefault(field.name, "") or _find_solver_name(volume, field.name)
        array_names[field.name] = name
        associations = (
            a for a in ASSOCIATIONS if arrays.match_name(name, arrays.get_arrays(volume, a))
        )
        fields = [replace(field, association=next(associations, "point"))]
    found = {f: arrays.find_array(volume, f, array_names.get(f.name, f.name)) for f in fields}
    if len(set(map(arrays.get_name, found.values()))) < len(found):
        raise FieldError("Two of the model's fields are given the same array.")
    return found


def _find_solver_name(volume: vtkUnstructuredGrid, field_name: str) -> str:
    """Return `field_name`, unless no array has it and one scalar has a solver's name for it."""
    scalar_names = {
        name: None
        for association in ASSOCIATIONS
        for name, array in arrays.get_arrays(volume, association).items()
        if array.GetNumberOfComponents() == 1 and not name.endswith(arrays.BAND)
    }
    if arrays.match_name(field_name, scalar_names) or field_name not in _SOLVER_NAME_PATTERNS:
        return field_name
    pattern = _SOLVER_NAME_PATTERNS[field_name]
    matches = [name for name in scalar_names if re.search(pattern, name.casefold())]
    if len(matches) > 1:
        raise arrays.build_ambiguity_error(field_name, matches)
    return matches[0] if matches else field_name
