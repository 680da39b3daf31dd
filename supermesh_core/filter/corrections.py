"""The changes that `readers` makes to a shallow copy of a filter's input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from vtkmodules.vtkCommonCore import vtkAbstractArray
from vtkmodules.vtkCommonDataModel import (
    VTK_PYRAMID,
    VTK_TETRA,
    vtkDataObject,
    vtkDataSet,
    vtkUnstructuredGrid,
)

from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import Leaf, append_grids
from supermesh_core.grids.cells import (
    build_points,
    extract_cells,
    get_cell_types,
    get_cells,
    get_dimension,
    get_points,
)
from supermesh_core.grids.components import group_components
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS
from supermesh_core.mesh.undefined_blocks import mask_undefined_cells


def copy_leaves(data: vtkDataObject) -> vtkDataObject:
    """Return the same tree with a shallow copy of each data set."""
    result = data.NewInstance()
    if isinstance(data, vtkDataSet):
        result.ShallowCopy(data)
        return result
    result.CopyStructure(data)
    result.GetFieldData().ShallowCopy(data.GetFieldData())
    iterator = data.NewIterator()
    iterator.InitTraversal()
    while not iterator.IsDoneWithTraversal():
        result.SetDataSet(iterator, copy_leaves(iterator.GetCurrentDataObject()))
        iterator.GoToNextItem()
    return result


def list_real_arrays(grid: vtkDataSet) -> list[vtkAbstractArray]:
    by_association = (arrays.get_arrays(grid, association) for association in ASSOCIATIONS)
    return [a for by_name in by_association for a in by_name.values() if arrays.is_real(a)]


def remove_point_copies(grid: vtkDataSet) -> None:
    """Remove each point array that has the name of a cell array."""
    for name in arrays.get_arrays(grid, "cell"):
        grid.GetPointData().RemoveArray(name)


def name_tensor_components(grid: vtkDataSet, component_names: Sequence[str]) -> None:
    """Name the components of each array that has as many, and no names."""
    for association in ASSOCIATIONS:
        for name, array in arrays.get_arrays(grid, association).items():
            is_tensor = array.GetNumberOfComponents() == len(component_names)
            if is_tensor and arrays.is_real(array) and not array.HasAComponentName():
                tensor = _build_named_array(name, arrays.view_values(array), component_names)
                arrays.get_attributes(grid, association).AddArray(tensor)


def group_tensors(grid: vtkDataSet) -> None:
    """Join scalars such as `stress_xx` and rows such as `stress_x`, and pad 2D vectors to 3D."""
    for association in ASSOCIATIONS:
        attributes, columns = arrays.get_attributes(grid, association), {}
        for name, array in arrays.get_arrays(grid, association).items():
            values = arrays.view_values(array) if arrays.is_real(array) else np.zeros((0, 0))
            if values.shape[1] == 1:
                columns[name] = name, values[:, 0]
            elif values.shape[1] == 2:
                attributes.AddArray(arrays.build_array(name, np.pad(values, ((0, 0), (0, 1)))))
            elif values.shape[1] == 3 and name[-1] in "xyzXYZ":
                columns |= {name + axis: (name, values[:, i]) for i, axis in enumerate("xyz")}
        for name, members in group_components(list(columns), dimension=3).items():
            source_names, components = zip(*map(columns.get, members.values()), strict=True)
            if len(set(source_names)) > 1:
                tensor = _build_named_array(name, np.column_stack(components), list(members))
                attributes.AddArray(tensor)
                for source_name in source_names:
                    attributes.RemoveArray(source_name)


def remove_undefined_arrays(grids: Sequence[vtkDataSet]) -> None:
    """Remove each point array from the Exodus blocks in which its zeros stand for no value."""
    blocks = [grid for grid in grids if isinstance(grid, vtkUnstructuredGrid)]
    dimension = max(map(get_dimension, blocks), default=0)
    blocks = [grid for grid in blocks if get_dimension(grid) == dimension]
    if len(blocks) < 2:
        return
    joined = append_grids(blocks)
    points, cells = get_points(joined), get_cells(joined.GetCells())
    block_indices = np.arange(len(blocks)).repeat([grid.GetNumberOfCells() for grid in blocks])
    for name, array in arrays.get_arrays(joined, "point").items():
        if arrays.is_real(array) and not (values := arrays.view_values(array)).all():
            is_undefined = mask_undefined_cells(points, cells, block_indices, values)
            for index in np.unique(block_indices[is_undefined]):
                blocks[index].GetPointData().RemoveArray(name)


def subtract_displacement(
    grid: vtkDataSet, names: Sequence[str], scale: float, is_reversible: bool
) -> bool:
    """Subtract `scale` times the one vector among the point arrays `names` from the points.

    Returns whether the grid is then known to be undeformed.
    """
    candidates = [grid.GetPointData().GetArray(name) for name in names]
    if None in candidates:
        return False
    vectors = [array for array in candidates if array.GetNumberOfComponents() in (2, 3)]
    if len(vectors) != 1 or not is_reversible:
        return not vectors
    points, displacement = get_points(grid).astype(np.float64), arrays.view_values(vectors[0])
    points[:, : displacement.shape[1]] -= scale * displacement
    grid.SetPoints(build_points(points.astype(get_points(grid).dtype)))
    return True


def merge_identical_meshes(grids: Sequence[vtkDataSet]) -> None:
    """Move the arrays of each repeated mesh to its first occurrence, and empty the repetition."""
    first_grids: dict[tuple[int, int], vtkUnstructuredGrid] = {}
    for grid in (g for g in grids if len(grids) > 1 and isinstance(g, vtkUnstructuredGrid)):
        connectivity = get_cells(grid.GetCells()).connectivity
        key = hash(get_points(grid).tobytes()), hash(connectivity.tobytes())
        if (first := first_grids.setdefault(key, grid)) is not grid:
            for association in ASSOCIATIONS:
                for array in arrays.get_arrays(grid, association).values():
                    arrays.get_attributes(first, association).AddArray(array)
            grid.Initialize()


def has_decomposed_polyhedra(grid: vtkDataSet) -> bool:
    """The OpenFOAM reader appends each polyhedron's centre, as the apex of its pieces."""
    if not isinstance(grid, vtkUnstructuredGrid):
        return False
    cells, last_point = get_cells(grid.GetCells()), grid.GetNumberOfPoints() - 1
    is_piece = np.isin(get_cell_types(grid), [VTK_TETRA, VTK_PYRAMID])
    piece_count = np.count_nonzero(
        cells.connectivity[cells.offsets[1:][is_piece] - 1] == last_point
    )
    return bool(4 < piece_count == np.count_nonzero(cells.connectivity == last_point))


def has_cell_zones(case_directory: Path) -> bool:
    """Whether an OpenFOAM case of one region defines a cell zone."""
    paths = (case_directory / p / "constant/polyMesh/cellZones" for p in (".", "processor0"))
    return any(path.is_file() and b"cellLabels" in path.read_bytes() for path in paths)


def separate_cell_zones(leaves: Sequence[Leaf]) -> None:
    """Remove the cells of OpenFOAM's zones from their region, and give the zones its arrays.

    A cell in several zones belongs to the smallest.
    """
    for path, region in leaves:
        prefix = (*path[:-1], "zones", "cellZones")
        zones = [grid for other, grid in leaves if other[:-1] == prefix]
        if path[-1:] != ("internalMesh",) or not zones:
            continue
        tree = cKDTree(_compute_cell_centres(region))
        zone_indices = np.full(region.GetNumberOfCells(), -1)
        zones.sort(key=lambda zone: -zone.GetNumberOfCells())
        for index, zone in enumerate(zones):
            zone_indices[tree.query(_compute_cell_centres(zone))[1]] = index
        for index, zone in enumerate(zones):
            zone.ShallowCopy(extract_cells(region, zone_indices == index))
        region.ShallowCopy(extract_cells(region, zone_indices < 0))


def _compute_cell_centres(grid: vtkUnstructuredGrid) -> Array:
    return get_cells(grid.GetCells()).compute_centres(get_points(grid)).T


def _build_named_array(
    name: str, values: Array, component_names: Sequence[str]
) -> vtkAbstractArray:
    array = arrays.build_array(name, values)
    for index, component_name in enumerate(component_names):
        array.SetComponentName(index, component_name)
    return array
