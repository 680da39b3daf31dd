"""OpenFOAM's fields: their internal values, and their values on each patch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from supermesh_core.io.formats.openfoam.dictionary import COMPONENT_COUNTS, Entries, Parser
from supermesh_core.io.formats.openfoam.polymesh import PolyMesh
from supermesh_core.mesh.cells import Array

FIELD_CLASS = re.compile(
    r"(vol|point|surface)(Scalar|Vector|SphericalTensor|SymmTensor|Tensor)Field(::Internal)?"
)
_VOLUME_DIMENSIONS = re.compile(r"\[\s*(0\s+3(\s+0)+|m\^3)\s*\]")
_SYMMETRIC_TO_FULL, _FULL_TO_SYMMETRIC = [0, 1, 2, 1, 3, 4, 2, 4, 5], [0, 1, 2, 4, 5, 8]


@dataclass(frozen=True)
class FoamField:
    """One field on one `PolyMesh`. Arrays have a row for each cell, point or face."""

    is_point_field: bool
    is_cell_volume: bool
    values: Array
    patch_values: dict[str, Array]  # omits the patches on which the file does not define them


def read_field(parser: Parser, mesh: PolyMesh) -> FoamField:
    """Read a volume or point field.

    Raises
    ------
    ValueError
        If the file is incomplete, or its value count differs from the mesh's.
    """
    match = FIELD_CLASS.fullmatch(parser.header["class"])
    assert match
    location, _, is_internal = match.groups()
    width = COMPONENT_COUNTS[get_value_type(parser)]
    entries = parser.read_entries()
    for key in ["value"] if is_internal else ["internalField", "boundaryField"]:
        if key not in entries:
            raise ValueError(f"it has no {key} entry")
    is_point_field = location == "point"
    is_cell_volume = bool(_VOLUME_DIMENSIONS.search(str(entries.get("dimensions"))))
    shape = (len(mesh.points) if is_point_field else mesh.cell_count, width)
    values = _expand_values(entries["value" if is_internal else "internalField"], shape)
    patch_values = {}
    if not (is_point_field or is_internal or is_cell_volume):
        for name in mesh.patches:
            condition = find_condition(entries["boundaryField"], name, mesh.patches[name])
            if (face_values := _evaluate_condition(condition, mesh, name, values)) is not None:
                patch_values[name] = face_values
    return FoamField(is_point_field, is_cell_volume, values, patch_values)


def get_value_type(parser: Parser) -> str:
    """Return the type of a field's values, such as `symmTensor`."""
    type_name = FIELD_CLASS.findall(parser.header["class"])[0][1]
    return str(type_name[0].lower() + type_name[1:])


def add_periodic_values(meshes: Sequence[PolyMesh], fields: Sequence[FoamField]) -> None:
    """Complete one field's `patch_values` on periodic patches, whose sides may be in two pieces."""
    for index, (mesh, field) in enumerate(zip(meshes, fields, strict=True)):
        if field.is_point_field or field.is_cell_volume:
            return
        for name in mesh.patches.keys() - field.patch_values.keys():
            partner = _find_periodic_partner(meshes, index, name)
            if partner and len(mesh.get_face_indices(name)):
                far_index, far_name = partner
                field.patch_values[name] = _interpolate_periodic(
                    (mesh, meshes[far_index]),
                    (name, far_name),
                    (field.values, fields[far_index].values),
                )


def _expand_values(items: list[Any], shape: tuple[int, int]) -> Array:
    """Convert the items of `uniform VALUE` or `nonuniform LIST` to an array of this shape."""
    values = np.asarray(items[-1], float).reshape(-1, shape[1])
    if items[0] != "nonuniform":
        if len(items) > 2:
            raise ValueError("a value has units or an expression, which only OpenFOAM evaluates")
        return np.tile(values, (shape[0], 1))
    if len(values) != shape[0]:
        raise ValueError(f"it has {len(values):,} values where the mesh needs {shape[0]:,}")
    return values


def find_condition(conditions: Entries, name: str, patch: Entries) -> Entries:
    """Look up a patch by name, then group, then pattern; of the latter two, the last one wins."""
    groups = [*patch["type"], *(patch["inGroups"][-1] if "inGroups" in patch else ())]
    keys = [
        *(key for key in conditions if key[0] == '"' and re.fullmatch(key[1:-1], name)),
        *(key for key in conditions if key in groups),
        *(key for key in conditions if key == name),
    ]
    # A constraint patch, such as a wedge, imposes the condition of the same name.
    is_constraint = patch["type"][0] in ("empty", "wedge", "symmetry", "symmetryPlane")
    return conditions[keys[-1]] if keys and not is_constraint else {"type": patch["type"]}


def _evaluate_condition(
    condition: Entries, mesh: PolyMesh, patch_name: str, cell_values: Array
) -> Array | None:
    """Return a patch's face values as the solver evaluates them; many conditions write none."""
    face_indices = mesh.get_face_indices(patch_name)
    condition_type = condition.get("type", [""])[0]
    if not len(face_indices) or condition_type in ("empty", "processor", "processorCyclic"):
        return None
    adjacent = cell_values[mesh.owner[face_indices]]
    if condition_type == "zeroGradient":
        return adjacent
    if condition_type == "noSlip":
        return np.zeros_like(adjacent)
    if "value" in condition:
        return _expand_values(condition["value"], adjacent.shape)
    if condition_type in ("slip", "symmetry", "symmetryPlane"):
        normals = _compute_normals(mesh, face_indices)
        reflections = np.eye(3) - 2 * normals[:, :, None] * normals[:, None, :]
        return (adjacent + _transform_values(adjacent, reflections)) / 2
    if condition_type == "wedge":  # the cells lie on the coordinate plane nearest to the patch
        normal = _compute_normals(mesh, face_indices[:1])[0]
        axis = np.cross(np.round(normal), normal)
        rotation = Rotation.from_rotvec(axis / np.sinc(np.arcsin(np.linalg.norm(axis)) / np.pi))
        return _transform_values(adjacent, rotation.as_matrix()[None])
    if condition_type == "fixedGradient" and "gradient" in condition:
        gradients = _expand_values(condition["gradient"], adjacent.shape)
        return adjacent + gradients * mesh.compute_owner_distances(face_indices)
    constant = condition.get("uniformValue")
    if isinstance(constant, list) and constant[:-1] in ([], ["constant"]):
        return _expand_values(constant, adjacent.shape)
    return None


def _find_periodic_partner(
    meshes: Sequence[PolyMesh], piece_index: int, patch_name: str
) -> tuple[int, str] | None:
    """Return the piece and the patch on the other side of a periodic patch, or None."""
    patches = meshes[piece_index].patches
    patch = patches[patch_name]
    if patch["type"][0] in ("cyclic", "cyclicSlip") and "neighbourPatch" in patch:
        return piece_index, patch["neighbourPatch"][0]
    if patch["type"][0] == "processorCyclic":
        far_index = int(patch["neighbProcNo"][0])
        far_name = patches[patch["referPatch"][0]]["neighbourPatch"][0]
        return far_index, f"procBoundary{far_index}to{piece_index}through{far_name}"
    return None


def _interpolate_periodic(
    meshes: tuple[PolyMesh, PolyMesh], patch_names: tuple[str, str], values: tuple[Array, Array]
) -> Array:
    """Interpolate linearly onto the near one of a (near, far) pair of periodic patches."""
    adjacent, distances, normals, corners = [], [], [], []
    for mesh, patch_name, cell_values in zip(meshes, patch_names, values, strict=True):
        face_indices = mesh.get_face_indices(patch_name)
        adjacent.append(cell_values[mesh.owner[face_indices]])
        distances.append(mesh.compute_owner_distances(face_indices))
        normals.append(_compute_normals(mesh, face_indices[:1])[0])
        corners.append(mesh.points[mesh.faces.select(face_indices[:1]).connectivity])
    if normals[0] @ normals[1] > 1e-8 - 1:
        # Paired faces start at corresponding points and run in opposite directions.
        edges = np.array([corners[0][1] - corners[0][0], corners[1][-1] - corners[1][0]])
        edges /= np.linalg.norm(edges, axis=1, keepdims=True)
        rotation = Rotation.align_vectors([normals[0], edges[0]], [-normals[1], edges[1]])[0]
        adjacent[1] = _transform_values(adjacent[1], rotation.as_matrix()[None])
    return (distances[1] * adjacent[0] + distances[0] * adjacent[1]) / sum(distances)


def _compute_normals(mesh: PolyMesh, face_indices: Array) -> Array:
    area_vectors = mesh.compute_face_geometry(face_indices)[1]
    return area_vectors / np.linalg.norm(area_vectors, axis=1, keepdims=True)


def _transform_values(values: Array, matrices: Array) -> Array:
    """Return R v for vectors and R T R^T for tensors; `matrices` has shape (rows or 1, 3, 3)."""
    width = values.shape[1]
    if width == 1:
        return values
    if width == 3:
        return (matrices @ values[:, :, None])[:, :, 0]
    tensors = (values[:, _SYMMETRIC_TO_FULL] if width == 6 else values).reshape(-1, 3, 3)
    tensors = (matrices @ tensors @ matrices.transpose(0, 2, 1)).reshape(-1, 9)
    return tensors[:, _FULL_TO_SYMMETRIC] if width == 6 else tensors
