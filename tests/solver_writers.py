"""Writes a pyvista grid as an OpenFOAM case, a CalculiX .frd file or an Exodus II file."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyvista as pv

from supermesh_core.grids.conversion import assign_parts
from supermesh_core.io.export.calculix import format_frd
from supermesh_core.io.export.exodus import Block, write_database
from supermesh_core.io.export.steps import StepValues
from supermesh_core.io.formats.exodus.elements import TYPE_NAMES

_FOAM_TYPES = {1: "scalar", 3: "vector", 6: "symmTensor", 9: "tensor"}


def write_foam_file(path, class_name, *chunks, binary=False, compress=False):
    """Write a header, then `chunks`, which are text or bytes."""
    encoding = "binary" if binary else "ascii"
    header = f"version 2.0; format {encoding}; class {class_name}; object {path.name};"
    chunks = [f"/* test */\nFoamFile\n{{ {header} }}\n// * * * //\n", *chunks, "\n"]
    data = b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
    path.parent.mkdir(parents=True, exist_ok=True)
    if compress:
        path, data = path.with_name(f"{path.name}.gz"), gzip.compress(data)
    path.write_bytes(data)


def format_foam_list(values, binary=False):
    """Return a list of labels, scalars or tuples as bytes, at full precision."""
    values = np.asarray(values)
    if binary:
        data = values.astype("<f8" if values.dtype.kind == "f" else "<i4").tobytes()
        return b"\n%d\n(%s)" % (len(values), data) if len(values) else b"0"
    rows = values.tolist()
    rows = map(repr, rows) if values.ndim == 1 else (f"({' '.join(map(repr, r))})" for r in rows)
    return "\n".join(["", str(len(values)), "(", *rows, ")"]).encode()


def write_openfoam(
    case_directory, grid, time=1, *, region="", patches=None, conditions=None, **encoding
):
    """Write a 3D grid as a polyMesh, and its cell arrays as the fields of one time.

    `patches` maps a name to its type and a predicate on a face's centre; the other boundary faces
    form `walls`. `conditions` maps a field's name to the text of its boundaryField, by default
    zeroGradient. `encoding` takes `binary` and `compress`.
    """
    case_directory, binary = Path(case_directory), encoding.get("binary", False)
    _write_foam_system(case_directory)
    _write_polymesh(
        case_directory / "constant" / region / "polyMesh", grid, patches or {}, encoding
    )
    for name, values in grid.cell_data.items():
        type_name = _FOAM_TYPES[values[0].size]
        values = values[:, [0, 3, 5, 1, 4, 2]] if type_name == "symmTensor" else values
        boundary = (conditions or {}).get(name, '".*" { type zeroGradient; }')
        write_foam_file(
            case_directory / f"{time:g}" / region / name,
            f"vol{type_name[0].upper()}{type_name[1:]}Field",
            f"dimensions [0 0 0 0 0 0 0];\ninternalField nonuniform List<{type_name}> ",
            format_foam_list(values.astype(float), binary),
            f";\nboundaryField\n{{\n{boundary}\n}}",
            **encoding,
        )
    return case_directory


def run_openfoam(case_directory, program_name, *options):
    """Run one of OpenFOAM's programs on a case."""
    program = Path(shutil.which(program_name)).resolve()
    environment = {"WM_PROJECT_DIR": str(program.parents[1] / "share/openfoam"), **os.environ}
    command = [program, *options]
    process = subprocess.run(command, cwd=case_directory, env=environment, capture_output=True)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]


def _write_foam_system(case_directory):
    schemes = ("ddt", "grad", "div", "laplacian", "interpolation", "snGrad")
    dictionaries = {
        "controlDict": "startTime 0; endTime 1; deltaT 1; writeInterval 1; writePrecision 17;",
        "fvSchemes": "".join(f"{name}Schemes {{ default none; }}\n" for name in schemes),
        "fvSolution": "",
    }
    for name, text in dictionaries.items():
        write_foam_file(case_directory / "system" / name, "dictionary", text)


def _write_polymesh(directory, grid, patches, encoding):
    binary, faces = encoding.get("binary", False), {}  # by point set: outward points, cells
    for cell_index, cell in enumerate(grid.cell):
        for face in cell.faces:
            points = face.points - face.points.mean(0)
            normal = np.cross(points, np.roll(points, -1, 0)).sum(0)
            is_outward = normal @ (face.points.mean(0) - cell.points.mean(0)) > 0
            point_ids = face.point_ids[:: 1 if is_outward else -1]
            faces.setdefault(frozenset(point_ids), (point_ids, []))[1].append(cell_index)
    ordered = sorted((face for face in faces.values() if len(face[1]) == 2), key=lambda f: f[1])
    neighbours = np.array([cells[1] for _, cells in ordered], int)
    remaining, entries = [face for face in faces.values() if len(face[1]) == 1], []
    for name, (patch_type, predicate) in {**patches, "walls": ("wall", lambda _: True)}.items():
        selected = [face for face in remaining if predicate(grid.points[face[0]].mean(0))]
        remaining = [face for face in remaining if not predicate(grid.points[face[0]].mean(0))]
        counts = f"nFaces {len(selected)}; startFace {len(ordered)};"
        entries.append(f"{name} {{ type {patch_type}; {counts} }}\n")
        ordered += selected
    boundary = f"{len(entries)}\n(\n{''.join(entries)})"
    write_foam_file(directory / "boundary", "polyBoundaryMesh", boundary)
    lists = {
        "points": ("vectorField", grid.points.astype(float)),
        "owner": ("labelList", [cells[0] for _, cells in ordered]),
        "neighbour": ("labelList", neighbours),
    }
    for name, (class_name, values) in lists.items():
        write_foam_file(directory / name, class_name, format_foam_list(values, binary), **encoding)
    polygons = [point_ids for point_ids, _ in ordered]
    if binary:
        parts = np.cumsum([0, *map(len, polygons)]), np.concatenate(polygons)
        chunks = ["faceCompactList", *(format_foam_list(part, binary) for part in parts)]
    else:
        rows = "\n".join(f"{len(ids)}({' '.join(map(str, ids))})" for ids in polygons)
        chunks = ["faceList", f"{len(polygons)}\n(\n{rows}\n)"]
    write_foam_file(directory / "faces", *chunks, **encoding)


def write_frd(path, grid, *, binary=False, materials=None, time=1.0):
    """Write a grid and its point arrays, with names of up to 8 characters, as one static step.

    `materials` names each cell's material. ASCII files hold six significant digits.
    """
    materials = ["STEEL"] * grid.n_cells if materials is None else list(materials)
    names = list(dict.fromkeys(materials))
    part_indices = np.array(list(map(names.index, materials)))
    values = {name: array.reshape(grid.n_points, -1) for name, array in grid.point_data.items()}
    steps = [StepValues(time, values)]
    text = "".join(
        format_frd(assign_parts(grid, part_indices, names), steps, {n: n for n in values})
    )
    tables = iter([grid.points, None, *values.values()])

    def convert_to_binary(match):
        if (table := next(tables)) is None:  # the elements, without their record keys
            integers = np.array(match[3].split(), "<i4")
            return match[1] + b"2" + match[2] + integers[integers >= 0].tobytes()
        rows = (np.int32(n).tobytes() + r.astype("<f8").tobytes() for n, r in enumerate(table, 1))
        return match[1] + b"3" + match[2] + b"".join(rows)

    block_pattern = rb"(?m)^( +(?:2|3|100)C.*)1(\n(?: -[45].*\n)*)((?: -[12].*\n)*) -3\n"
    data = text.encode()
    Path(path).write_bytes(re.sub(block_pattern, convert_to_binary, data) if binary else data)
    return Path(path)


def write_exodus(
    path,
    grid,
    *,
    times=(1.0,),
    blocks=None,
    side_sets=None,
    dimension=3,
    type_name=None,
    file_format="NETCDF3_64BIT_OFFSET",
):
    """Write a grid; the values at each of `times` are its arrays times that time.

    `blocks` maps a name to a count of consecutive cells of one type. `side_sets` maps a name to
    (element, side) pairs, from 1. A cell array that is NaN in a block is absent from it. Vectors
    and tensors become NAME_x and NAME_xx. Nodes keep the grid's order.
    """
    element_blocks, start = [], 0
    for number, (name, count) in enumerate((blocks or {"": grid.n_cells}).items(), 1):
        indices, start = np.arange(start, start + count), start + count
        nodes = np.array([grid.get_cell(index).point_ids for index in indices])
        block_type = type_name or TYPE_NAMES[grid.celltypes[indices[0]]]
        element_blocks.append(Block(10 * number, name, block_type, indices, nodes))

    def scale_arrays(data, time):
        return {n + "_" * (v.ndim > 1): time * v.reshape(len(v), -1) for n, v in data.items()}

    steps = [
        StepValues(time, scale_arrays(grid.point_data, time), scale_arrays(grid.cell_data, time))
        for time in times
    ]
    points = grid.points[:, :dimension]
    write_database(Path(path), points, element_blocks, side_sets or {}, steps, "", file_format)
    return Path(path)


def build_hexahedra(x, y=(0, 1), z=(0, 1)):
    """Return a grid of hexahedra, or of quadrilaterals for one `z`, with these coordinates."""
    axes = (np.array(axis, float) for axis in (x, y, z))
    return pv.RectilinearGrid(*axes).cast_to_structured_grid().cast_to_unstructured_grid()
