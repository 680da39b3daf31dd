"""The arrays of XDMF grids, including the finite element functions of FEniCS checkpoints."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyvista as pv
from pyvista import CellType

from supermesh_core.errors import FileError
from supermesh_core.io.formats.blocks import name_components, note_unreadable
from supermesh_core.io.formats.xdmf.document import Document, Element, UnsupportedError, get_option

_TENSOR_COMPONENTS = {
    ("tensor6", 6): "XX XY XZ YY YZ ZZ",
    ("tensor", 9): "XX XY XZ YX YY YZ ZX ZY ZZ",
    ("tensor", 4): "XX XY YX YY",
}
# For each simplex: its quadratic type, its edges in VTK's order, and FEniCS's index of each edge.
_SIMPLICES = {
    CellType.POLY_LINE: (CellType.QUADRATIC_EDGE, [(0, 1)], [0]),
    CellType.TRIANGLE: (CellType.QUADRATIC_TRIANGLE, [(0, 1), (1, 2), (0, 2)], [2, 0, 1]),
    CellType.TETRA: (
        CellType.QUADRATIC_TETRA,
        [(0, 1), (1, 2), (0, 2), (0, 3), (1, 3), (2, 3)],
        [5, 2, 4, 3, 1, 0],
    ),
}


class _Attribute(NamedTuple):
    centre: str  # "node", "cell", "grid", or "cg" or "dg" for values of shape (cells, nodes, n)
    attribute_type: str
    values: np.ndarray


def add_attributes(
    document: Document, grid: pv.UnstructuredGrid, elements: Iterable[Element]
) -> pv.UnstructuredGrid:
    """`grid` with the attributes `elements` as arrays. Of equal names, the last one counts.

    Quadratic finite element functions make the cells quadratic, and discontinuous ones give each
    cell separate points. Unsupported attributes are noted as unreadable.
    """
    attributes, unreadable = {}, {}
    for element in elements:
        name = element.get("Name") or "Attribute"
        try:
            attributes[name, element.get("Center")] = _read_attribute(document, element, grid)
        except UnsupportedError as error:
            unreadable[name] = str(error).rstrip(".")
    if any(attribute.centre in ("cg", "dg") for attribute in attributes.values()):
        grid, attributes = _build_function_grid(grid, attributes)
    targets = {"node": grid.point_data, "cell": grid.cell_data, "grid": grid.field_data}
    for (name, _), (centre, attribute_type, values) in attributes.items():
        if attribute_type == "tensor" and not grid.points[:, 2].any():
            values = _unpack_plane_tensor(values)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        targets[centre].set_array(values[:, 0] if values.shape[1] == 1 else values, name)
        if components := _TENSOR_COMPONENTS.get((attribute_type, values.shape[1])):
            name_components(targets[centre].VTKObject.GetArray(name), components.split())
    note_unreadable(grid, unreadable)
    return grid


def _read_attribute(document: Document, element: Element, grid: pv.UnstructuredGrid) -> _Attribute:
    attribute_type, arrays = get_option(element, "AttributeType"), document.read_arrays(element)
    if any(array.dtype.kind not in "fiu" for array in arrays):
        raise UnsupportedError("its values are not real numbers.")
    if element.get("ItemType") == "FiniteElementFunction":
        return _read_function(element, grid, arrays[1].ravel()[arrays[0].ravel()])
    centre, values = element.get("Center", "Node").lower(), arrays[0]
    if centre in ("grid", "other"):
        return _Attribute("grid", "", values.reshape(len(values), -1))
    if centre not in ("node", "cell"):
        raise UnsupportedError(f"values on each {centre} are not supported.")
    count = grid.n_points if centre == "node" else grid.n_cells
    if values.size < count or values.size % count:
        raise FileError(
            f"it is damaged: the array {element.get('Name')} has {values.size} values "
            f"for {count} {centre}s."
        )
    return _Attribute(centre, attribute_type, values.reshape(count, -1))


def _read_function(element: Element, grid: pv.UnstructuredGrid, values: np.ndarray) -> _Attribute:
    """`values` has each cell's degrees of freedom: by component, then vertices before edges."""
    family, degree = element.get("ElementFamily", "").lower(), int(element.get("ElementDegree"))
    attribute_type = get_option(element, "AttributeType")
    if family in ("dg", "dq") and degree == 0:
        return _Attribute("cell", attribute_type, values.reshape(grid.n_cells, -1))
    if family not in ("cg", "dg") or degree > 2 or grid.celltypes[0] not in _SIMPLICES:
        raise UnsupportedError(f"{family.upper()} elements of degree {degree} are not supported.")
    order = list(range(grid.get_cell(0).n_points))
    if degree == 2:
        order += [len(order) + edge for edge in _SIMPLICES[grid.celltypes[0]][2]]
    values = values.reshape(grid.n_cells, -1, len(order)).transpose(0, 2, 1)
    return _Attribute(family, attribute_type, values[:, order])


def _build_function_grid(
    grid: pv.UnstructuredGrid, attributes: dict[tuple[str, str], _Attribute]
) -> tuple[pv.UnstructuredGrid, dict[tuple[str, str], _Attribute]]:
    """The grid whose points are the functions' nodes, and all attributes on that grid."""
    cell_type = grid.celltypes[0]
    quadratic_type, edges, _ = _SIMPLICES[cell_type]
    vertices = nodes = grid.cell_connectivity.reshape(grid.n_cells, -1)
    functions = [each for each in attributes.values() if each.centre in ("cg", "dg")]
    if any(function.values.shape[1] > vertices.shape[1] for function in functions):
        pairs = np.sort(vertices[:, edges])
        edge_keys = grid.n_points * (1 + pairs[..., 0]) + pairs[..., 1]
        cell_type, nodes = quadratic_type, np.hstack([vertices, edge_keys])
    if any(function.centre == "dg" for function in functions):
        nodes = np.arange(nodes.size).reshape(nodes.shape)
    _, first_uses, connectivity = np.unique(nodes.ravel(), return_index=True, return_inverse=True)

    def gather_node_values(values: np.ndarray) -> np.ndarray:
        if values.shape[1] < nodes.shape[1]:  # linear values on quadratic cells
            values = np.hstack([values, values[:, edges].mean(axis=2)])
        return values.reshape(nodes.size, -1)[first_uses]

    cells = np.insert(connectivity.reshape(nodes.shape), 0, nodes.shape[1], axis=1).ravel()
    points = gather_node_values(np.asarray(grid.points)[vertices])
    converted = dict(attributes)
    for key, (centre, attribute_type, values) in attributes.items():
        if centre not in ("cell", "grid"):
            node_values = gather_node_values(values[vertices] if centre == "node" else values)
            converted[key] = _Attribute("node", attribute_type, node_values)
    return pv.UnstructuredGrid(cells, np.full(len(nodes), cell_type, np.uint8), points), converted


def _unpack_plane_tensor(values: np.ndarray) -> np.ndarray:
    """dolfinx pads a 2 x 2 tensor by appending five zeros, not to the rows of a 3 x 3 one."""
    if values.shape[1] != 9 or values[:, 4:].any():
        return values
    is_padded_by_rows = values[:, 1].any() and not values[:, 2].any()  # has XY, but no XZ
    return values if is_padded_by_rows else values[:, [0, 1, 4, 2, 3, 5, 6, 7, 8]]
