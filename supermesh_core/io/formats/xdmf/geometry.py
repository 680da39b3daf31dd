"""The points and cells of one uniform XDMF grid."""

from __future__ import annotations

import numpy as np
import pyvista as pv
from pyvista import CellType

from supermesh_core.io.formats.xdmf.document import (
    Document,
    Element,
    UnsupportedError,
    get_dimensions,
    get_option,
)

# The code of each topology in a mixed one, its names, its point count and its VTK type. The node
# order is VTK's. A count of 0 is stated by the file.
_TOPOLOGIES = (
    (1, "polyvertex", 0, CellType.POLY_VERTEX),
    (2, "polyline", 0, CellType.POLY_LINE),
    (3, "polygon", 0, CellType.POLYGON),
    (4, "triangle", 3, CellType.TRIANGLE),
    (5, "quadrilateral", 4, CellType.QUAD),
    (6, "tetrahedron", 4, CellType.TETRA),
    (7, "pyramid", 5, CellType.PYRAMID),
    (8, "wedge", 6, CellType.WEDGE),
    (9, "hexahedron", 8, CellType.HEXAHEDRON),
    (16, "polyhedron", 0, CellType.POLYHEDRON),
    (34, "edge_3", 3, CellType.QUADRATIC_EDGE),
    (35, "quadrilateral_9 quad_9", 9, CellType.BIQUADRATIC_QUAD),
    (36, "triangle_6 tri_6", 6, CellType.QUADRATIC_TRIANGLE),
    (37, "quadrilateral_8 quad_8", 8, CellType.QUADRATIC_QUAD),
    (38, "tetrahedron_10 tet_10", 10, CellType.QUADRATIC_TETRA),
    (39, "pyramid_13", 13, CellType.QUADRATIC_PYRAMID),
    (40, "wedge_15", 15, CellType.QUADRATIC_WEDGE),
    (41, "wedge_18", 18, CellType.BIQUADRATIC_QUADRATIC_WEDGE),
    (48, "hexahedron_20 hex_20", 20, CellType.QUADRATIC_HEXAHEDRON),
    (49, "hexahedron_24 hex_24", 24, CellType.BIQUADRATIC_QUADRATIC_HEXAHEDRON),
    (50, "hexahedron_27 hex_27", 27, CellType.TRIQUADRATIC_HEXAHEDRON),
    (None, "triangle_10", 10, CellType.LAGRANGE_TRIANGLE),  # these three are dolfinx's
    (None, "quadrilateral_16", 16, CellType.LAGRANGE_QUADRILATERAL),
    (None, "tetrahedron_20", 20, CellType.LAGRANGE_TETRAHEDRON),
)
_BY_CODE = {code: (count, cell_type) for code, _, count, cell_type in _TOPOLOGIES}
_BY_NAME = {name: tuple(rest) for _, names, *rest in _TOPOLOGIES for name in names.split()}


def read_geometry(document: Document, element: Element) -> pv.UnstructuredGrid:
    """The mesh of the uniform grid `element`, without its attributes."""
    (topology, *_), (geometry, *_) = (
        document.list_children(element, tag) for tag in ("Topology", "Geometry")
    )
    topology_type = get_option(topology, "TopologyType")
    geometry_type = get_option(geometry, "GeometryType", "xyz")
    arrays = document.read_arrays(geometry)
    if topology_type.endswith("mesh"):
        return _build_structured_grid(get_dimensions(topology), geometry_type, arrays)
    points = _assemble_points(geometry_type, arrays)
    if geometry.get("Origin", "").split():
        origin = np.array(geometry.get("Origin").split(), float)
        points = points + np.pad(origin, (0, 3 - len(origin)))
    (connectivity,) = document.read_arrays(topology) or [np.arange(len(points))]
    connectivity = connectivity.astype(np.int64)
    if topology_type == "mixed":
        cells, cell_types = _parse_mixed_topology(connectivity.ravel().tolist())
    elif topology_type in _BY_NAME and topology_type != "polyhedron":
        count, cell_type = _BY_NAME[topology_type]
        default_count = connectivity.shape[1] if connectivity.ndim == 2 else 1
        count = count or int(topology.get("NodesPerElement", default_count))
        rows = connectivity.reshape(-1, count) - int(topology.get("BaseOffset", 0))
        if order := topology.get("Order"):
            rows = rows[:, list(map(int, order.split()))]
        cells = np.insert(rows, 0, count, axis=1).ravel()
        cell_types = np.full(len(rows), cell_type, np.uint8)
    else:
        raise UnsupportedError(f"the topology type '{topology_type}' is not supported.")
    return pv.UnstructuredGrid(cells, cell_types, points)


def _assemble_points(geometry_type: str, arrays: list[np.ndarray]) -> np.ndarray:
    if geometry_type in ("xyz", "xy", "x"):
        points = arrays[0].reshape(-1, len(geometry_type))
    elif geometry_type in ("x_y_z", "x_y"):
        points = np.column_stack([array.ravel() for array in arrays])
    else:
        raise UnsupportedError(f"the geometry type '{geometry_type}' is not supported.")
    return np.pad(points.astype(float), ((0, 0), (0, 3 - points.shape[1])))


def _build_structured_grid(
    shape: list[int], geometry_type: str, arrays: list[np.ndarray]
) -> pv.UnstructuredGrid:
    """`shape`, the origin and the spacing are in the order z, y, x; coordinate lists are not."""
    if geometry_type.startswith("origin"):
        origin, spacing = (array.ravel()[-len(shape) :] for array in arrays)
        rows = zip(origin, spacing, shape, strict=True)
        arrays = [start + step * np.arange(count) for start, step, count in rows][::-1]
    if geometry_type.startswith(("origin", "vx")):
        coordinates = np.meshgrid(*arrays[::-1], indexing="ij")[::-1]
        geometry_type, arrays = "x_y_z", list(coordinates)
        shape = list(coordinates[0].shape)  # ParaView declares these in the order x, y, z
    grid = pv.StructuredGrid()
    grid.points = _assemble_points(geometry_type, arrays)
    if grid.GetPoints().GetNumberOfPoints() != np.prod(shape):
        raise ValueError(f"The point count differs from that of the topology {shape}.")
    grid.dimensions = (*shape[::-1], 1, 1)[:3]
    return grid.cast_to_unstructured_grid()


def _parse_mixed_topology(stream: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """VTK's legacy cell array and the cell types, from XDMF's type codes and point indices."""
    cells: list[int] = []
    cell_types, position = [], 0
    while position < len(stream):
        count, cell_type = _BY_CODE[stream[position]]
        start = position + 1
        if cell_type == CellType.POLYHEDRON:  # the face count, then each face's size and points
            position = start + 1
            for _ in range(stream[start]):
                position += 1 + stream[position]
        elif count:
            position = start + count
        else:
            position, start = start + 1 + stream[start], start + 1
        if position > len(stream):
            raise ValueError("The topology ends within a cell.")
        cells += [position - start, *stream[start:position]]
        cell_types.append(cell_type)
    return np.array(cells, np.int64), np.array(cell_types, np.uint8)
