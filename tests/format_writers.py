"""Writers of EnSight Gold and CGNS files, following the formats' specifications."""

import h5py
import numpy as np
from pyvista import CellType

ENSIGHT_TYPES = {
    CellType.LINE: "bar2",
    CellType.TRIANGLE: "tria3",
    CellType.QUAD: "quad4",
    CellType.TETRA: "tetra4",
    CellType.HEXAHEDRON: "hexa8",
}
ENSIGHT_VARIABLES = {1: "scalar", 3: "vector", 6: "tensor symm", 9: "tensor asym"}
CGNS_TYPES = {CellType.TRIANGLE: 5, CellType.QUAD: 7, CellType.TETRA: 10, CellType.HEXAHEDRON: 17}


def write_ensight_records(path, records, binary=False):
    """Write strings, integers and floats as one EnSight Gold file."""
    with path.open("wb") as stream:
        for record in records:
            if isinstance(record, str):
                stream.write(record.encode().ljust(80, b"\0") if binary else f"{record}\n".encode())
                continue
            is_float = np.asarray(record).dtype.kind == "f"
            if binary:
                stream.write(np.asarray(record, "<f4" if is_float else "<i4").tobytes())
            elif is_float:
                np.savetxt(stream, np.ravel(record), "%12.5e")
            else:
                np.savetxt(stream, np.atleast_1d(record), "%10d", "")


def write_ensight(path, frames, binary=False):
    """Write `frames`, {time: {part name: grid}}, on the first frame's geometry."""
    parts = next(iter(frames.values()))
    records = ["C Binary"] * binary + ["geometry", "", "node id off", "element id off"]
    for number, (name, grid) in enumerate(parts.items(), 1):
        ((cell_type, cells),) = grid.cells_dict.items()
        records += ["part", number, name, "coordinates", grid.n_points, grid.points.T * 1.0]
        records += [ENSIGHT_TYPES[cell_type], grid.n_cells, cells + 1]
    write_ensight_records(path.with_suffix(".geo"), records, binary)
    lines = ["FORMAT", "type: ensight gold", "GEOMETRY", f"model: {path.stem}.geo", "VARIABLE"]
    for location, association in (("node", "point_data"), ("element", "cell_data")):
        for name, values in getattr(next(iter(parts.values())), association).items():
            variable_type = ENSIGHT_VARIABLES[values[0].size]
            lines.append(f"{variable_type} per {location}: 1 {name} {path.stem}.{name}.***")
            for index, frame in enumerate(frames.values()):
                records = [name]
                for number, grid in enumerate(frame.values(), 1):
                    if name in (arrays := getattr(grid, association)):
                        section = ENSIGHT_TYPES[grid.celltypes[0]]
                        section = "coordinates" if location == "node" else section
                        records += ["part", number, section, arrays[name].T * 1.0]
                write_ensight_records(path.with_suffix(f".{name}.{index:03}"), records, binary)
    lines += ["TIME", "time set: 1", f"number of steps: {len(frames)}"]
    lines += ["filename start number: 0", "filename increment: 1", "time values:"]
    path.write_text("\n".join([*lines, *map(str, frames), ""]))
    return path


def add_cgns_node(parent, name, label, data=None):
    """Add a node in CGNS's HDF5 mapping. `data` has C order: CGNS's dimensions are reversed."""
    node = parent.create_group(name, track_order=True)
    data_type = "MT"
    if data is not None:
        data = np.frombuffer(data.encode(), "i1") if isinstance(data, str) else np.atleast_1d(data)
        data = data.astype("i4") if data.dtype == np.int64 else data
        data_type = {"int8": "C1", "int32": "I4", "float32": "R4", "float64": "R8"}[data.dtype.name]
        node[" data"] = data
    set_cgns_attributes(node, name, label, data_type)
    node.attrs["flags"] = np.array([1], "i4")
    return node


def set_cgns_attributes(node, name, label, data_type):
    node.attrs.update(name=np.array(name, "S33"), label=np.array(label, "S33"))
    node.attrs["type"] = np.array(data_type, "S3")


def write_cgns(path, frames, boundaries=None, pointers=True):
    """Write `frames`, {time: {zone name: grid}}. `boundaries` is {name: faces} of zone one."""
    zones = next(iter(frames.values()))
    with h5py.File(path, "w", track_order=True) as file:
        set_cgns_attributes(file, "HDF5 MotherNode", "Root Node of HDF5 File", "MT")
        file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", "i1")
        file[" hdf5version"] = np.frombuffer(b"HDF5 Version 1.10.6".ljust(33, b"\0"), "i1")
        add_cgns_node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32(4.2))
        dimension = next(iter(zones.values())).get_cell(0).dimension
        base = add_cgns_node(file, "Base", "CGNSBase_t", [dimension, 3])
        if len(frames) > 1:
            steps = add_cgns_node(base, "TimeIterValues", "BaseIterativeData_t", len(frames))
            add_cgns_node(steps, "TimeValues", "DataArray_t", np.array(list(frames), float))
        for name, grid in zones.items():
            zone = add_cgns_zone(base, name, grid, boundaries or {})
            add_cgns_solutions(zone, [frame[name] for frame in frames.values()], pointers)
            boundaries = None
    return path


def add_cgns_zone(base, name, grid, boundaries):
    zone = add_cgns_node(base, name, "Zone_t", [[grid.n_points], [grid.n_cells], [0]])
    add_cgns_node(zone, "ZoneType", "ZoneType_t", "Unstructured")
    coordinates = add_cgns_node(zone, "GridCoordinates", "GridCoordinates_t")
    for axis, values in zip("XYZ", grid.points.T, strict=True):
        add_cgns_node(coordinates, f"Coordinate{axis}", "DataArray_t", values)
    ((cell_type, cells),) = grid.cells_dict.items()
    conditions, end = add_cgns_node(zone, "ZoneBC", "ZoneBC_t") if boundaries else None, 0
    for section_name, rows in {"Cells": cells, **boundaries}.items():
        section = add_cgns_node(zone, section_name, "Elements_t", [CGNS_TYPES[cell_type], 0])
        first, end = end + 1, end + len(rows)
        add_cgns_node(section, "ElementRange", "IndexRange_t", [first, end])
        add_cgns_node(section, "ElementConnectivity", "DataArray_t", np.ravel(rows) + 1)
        if section_name in boundaries:
            condition = add_cgns_node(conditions, section_name, "BC_t", "BCWall")
            add_cgns_node(condition, "GridLocation", "GridLocation_t", "FaceCenter")
            add_cgns_node(condition, "PointRange", "IndexRange_t", [[first], [end]])
        cell_type = CellType.QUAD if cells.shape[1] == 8 else CellType.TRIANGLE
    return zone


def add_cgns_solutions(zone, grids, pointers):
    pointers = pointers and len(grids) > 1
    steps = add_cgns_node(zone, "ZoneIterativeData", "ZoneIterativeData_t") if pointers else None
    for location, association in (("Vertex", "point_data"), ("CellCenter", "cell_data")):
        if not getattr(grids[0], association):
            continue
        names = [f"{location}SolutionAtStep{index + 1}" for index in range(len(grids))]
        for name, grid in zip(names, grids, strict=True):
            solution = add_cgns_node(zone, name, "FlowSolution_t")
            add_cgns_node(solution, "GridLocation", "GridLocation_t", location)
            for array_name, values in getattr(grid, association).items():
                columns = values.reshape(len(values), -1).T
                suffixes = {1: [""], 3: "XYZ", 6: ["XX", "YY", "ZZ", "XY", "YZ", "XZ"]}
                for suffix, column in zip(suffixes[len(columns)], columns, strict=True):
                    add_cgns_node(solution, array_name + suffix, "DataArray_t", column)
        if pointers:
            text = np.array([list(name.ljust(32).encode()) for name in names], "i1")
            suffix = "Cell" if "FlowSolutionPointers" in steps else ""
            add_cgns_node(steps, f"FlowSolution{suffix}Pointers", "DataArray_t", text)
