"""EnSight, against known values and against VTK's writer."""

import re
from contextlib import suppress

import numpy as np
import pytest
import pyvista as pv
from format_writers import write_ensight, write_ensight_records
from pyvista.examples import cells
from shapes import build_box
from vtkmodules.vtkIOParallel import vtkEnSightWriter

from supermesh_core.errors import FileError
from supermesh_core.io.formats.ensight.reader import EnSightReader
from supermesh_core.io.results import ResultFile, list_referenced_files, read_result

HEADER = ["title", "", "node id off", "element id off"]
SQUARE = ["part", 1, "2 plates", "coordinates", 4, np.array([0.0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0])]
TRIANGLES = ["tria3", 2, [[1, 2, 3], [1, 3, 4]]]


def build_frame(time):
    solid = build_box("hexahedron", 1)
    wall = solid.extract_surface(algorithm=None).extract_cells([0])
    wall.clear_data()
    for grid in (solid, wall):
        grid["T"] = grid.points[:, 0] + time + 1
    solid.cell_data["stress"] = [[11.0, 22, 33, 12, 13, 23]]
    return {"solid": solid, "wall": wall}


def write_case(directory, variables, geometry=(*HEADER, *SQUARE, *TRIANGLES), model="run.geo"):
    write_ensight_records(directory / "run.geo", geometry)
    text = f"FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: {model}\nVARIABLE\n{variables}\n"
    (directory / "run.encas").write_text(text)
    return directory / "run.encas"


@pytest.mark.parametrize("binary", [False, True])
def test_series_keeps_times_parts_and_tensor_components(tmp_path, binary):
    path = write_ensight(tmp_path / "run.case", {t: build_frame(t) for t in (0, 0.1, 3)}, binary)
    result = ResultFile(path)
    assert result.times == [0, 0.1, 3]
    for index, time in enumerate(result.times):
        data = result.read_data(index)
        assert data.keys() == ["solid", "wall"]
        for grid in data:
            np.testing.assert_allclose(grid["T"], grid.points[:, 0] + time + 1, rtol=1e-6)
    stress = data["solid"].GetCellData().GetArray("stress")
    components = {stress.GetComponentName(i): stress.GetValue(i) for i in range(6)}
    assert components == {"XX": 11, "YY": 22, "ZZ": 33, "XY": 12, "XZ": 13, "YZ": 23}
    assert "stress" not in data["wall"].cell_data
    assert {*list_referenced_files(path), path} == set(tmp_path.iterdir())


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", ["run.geo", "run.T.000"])
def test_truncation_never_changes_a_value(tmp_path, binary, name):
    """A variable file that ends between two parts is valid, so that one cut is accepted."""
    frame = build_frame(0)
    path = write_ensight(tmp_path / "run.case", {0: frame}, binary)
    content, accepted_count = (tmp_path / name).read_bytes(), 0
    for length in range(0, len(content) - 1, 1 if name == "run.T.000" else 3):
        (tmp_path / name).write_bytes(content[:length])
        with suppress(FileError):
            data = pv.wrap(EnSightReader(path).read_step(0))
            np.testing.assert_array_equal(data["solid"]["T"], frame["solid"]["T"])
            assert not data["wall"].point_data
            accepted_count += 1
    assert accepted_count <= 2  # with and without the line break


def test_undefined_and_partial_values_are_nan(tmp_path):
    undefined = ["a", "part", 1, "coordinates undef", -1e20, [1.0, -1e20, 3, 4]]
    write_ensight_records(tmp_path / "run.a", undefined)
    write_ensight_records(tmp_path / "run.b", ["b", "part", 1, "tria3 partial", 1, 2, [7.0, 8, 9]])
    variables = "scalar per node: a run.a\nvector per element: b run.b\nconstant per case: Re 35"
    (grid,) = read_result(write_case(tmp_path, variables))
    np.testing.assert_array_equal(grid["a"], [1, np.nan, 3, 4])
    np.testing.assert_array_equal(grid["b"], [[np.nan] * 3, [7, 8, 9]])
    assert list(grid["Re"]) == [35]


def test_quoted_names_and_separate_time_sets_are_read(tmp_path):
    for name in ("my run.p10", "my run.p30", "my run.p20", "run.k7"):
        values = np.full(4, float(name.partition(".")[2][1:]))
        write_ensight_records(tmp_path / name, ["", "part", 1, "coordinates", values])
    variables = """scalar per node: 1 "static pressure" "my run.p**"
        scalar per node: 2 k run.k*  # written once
        TIME
        time set: 1 Model
        number of steps: 3
        filename numbers: 10 20
        30
        time values: 1e-1 2e-1
        2e-1
        time set: 2
        number of steps: 1
        filename start number: 7
        filename increment: 1
        time values: 0.1
        SCRIPTS
        metadata: "run.xml"
    """
    result = ResultFile(write_case(tmp_path, variables, model='"run.geo"'))
    (first,), (last,) = result.read_data(0), result.read_data()
    assert (result.times, first["static pressure"][0], first["k"][0]) == ([0.1, 0.2], 10, 7)
    assert (list(last.point_data), last["static pressure"][0]) == (["static pressure"], 30)


def test_single_file_series_with_moving_points_is_read(tmp_path):
    def join_steps(*steps):
        return [record for step in steps for record in ("BEGIN TIME STEP", *step, "END TIME STEP")]

    geometry = join_steps([*HEADER, *SQUARE, *TRIANGLES], [*HEADER, *SQUARE[:-1], SQUARE[-1] * 2])
    steps = (["u", "part", 1, "tria3", [value, value]] for value in (1.0, 2.0))
    write_ensight_records(tmp_path / "run.u", join_steps(*steps))
    variables = """scalar per element: 1 1 u run.u
        TIME\ntime set: 1\nnumber of steps: 2\ntime values: 0 5
        FILE\nfile set: 1\nnumber of steps: 2"""
    result = ResultFile(write_case(tmp_path, variables, geometry, "1 1 run.geo change_coords_only"))
    frames = [result.read_data(index)[0] for index in range(2)]
    assert [(grid.area, grid["u"][0]) for grid in frames] == [(1, 1), (4, 2)]


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("language", ["C", "Fortran"])
def test_binary_encodings_of_a_structured_block_are_read(tmp_path, language, byte_order):
    def write_binary(name, records):
        content = b""
        for record in records:
            if isinstance(record, str):
                payload = record.ljust(80).encode()
            else:
                dtype = byte_order + np.asarray(record).dtype.kind + "4"
                payload = np.asarray(record, dtype).tobytes()
            marker = np.array(len(payload), byte_order + "i4").tobytes() * (language == "Fortran")
            content += marker + payload + marker
        (tmp_path / name).write_bytes(content)

    path = write_case(tmp_path, "scalar per element: u run.u")
    block = ["part", 1, "box", "block rectilinear", [3, 2, 2], [0.0, 1, 3], [0.0, 1], [0.0, 2]]
    write_binary("run.geo", [f"{language} Binary", *HEADER, "extents", np.zeros(6), *block])
    write_binary("run.u", ["u", "part", 1, "block", [5.0, 6]])
    (grid,) = read_result(path)
    assert (list(grid.compute_cell_sizes()["Volume"]), list(grid["u"])) == ([2, 4], [5, 6])


def test_cell_types_match_those_given_to_vtks_writer(tmp_path):
    names = ("QuadraticTetrahedron", "Pyramid", "QuadraticWedge", "Hexahedron", "Polyhedron")
    grid = pv.merge([getattr(cells, name)() for name in names], merge_points=False)
    grid.cell_data["size"] = grid.compute_cell_sizes()["Volume"]
    writer = vtkEnSightWriter()
    writer.SetInputData(grid)
    writer.SetFileName(str(tmp_path / "run.case"))
    writer.Write()
    writer.WriteCaseFile(1)
    (actual,) = read_result(tmp_path)
    assert sorted(actual.celltypes) == sorted(grid.celltypes)
    volumes = actual.compute_cell_sizes()["Volume"]
    np.testing.assert_allclose(abs(volumes), abs(actual["size_c"]), rtol=1e-5)


def write_version_6(directory, byte_order, id_mode="given"):
    """Write a part of two element types and a structured one. An empty `byte_order` is text."""

    def encode_record(record):
        if isinstance(record, str):
            return record.encode().ljust(80, b"\0") if byte_order else f"{record}\n".encode()
        if byte_order:
            return b"".join(a.astype(f"{byte_order}{a.dtype.kind}4").tobytes() for a in record)
        if len(record) == 1 and record[0].dtype.kind == "f":
            values = record[0].ravel()
            rows = [values[start : start + 6] for start in range(0, len(values), 6)]
        else:
            tables = [table.reshape(len(table), -1).astype(object) for table in record]
            rows = np.hstack(tables)
        formats = {True: "{:8d}", False: "{:12.5e}"}
        lines = ("".join(formats[isinstance(n, int)].format(n) for n in row) for row in rows)
        return "".join(f"{line}\n" for line in lines).encode()

    def build_table(ids, rows):
        return (np.array([len(ids)]),), (*[np.array(ids)] * (id_mode != "off"), np.array(rows))

    node_ids = np.array([7, 3, 12, 5, 9] if id_mode == "given" else [1, 2, 3, 4, 5])
    points = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (-1.5, 0.5, 0)])
    block = np.array([(x, y, 2.0) for y in range(2) for x in range(3)])
    geometry = ["C Binary"] * bool(byte_order) + ["title", "", f"node id {id_mode}"]
    geometry += [f"element id {id_mode}", "coordinates", *build_table(node_ids, points)]
    geometry += ["part 1", "plate", "tria3", *build_table([4], node_ids[[[0, 3, 4]]])]
    geometry += ["quad4", *build_table([2], node_ids[[[0, 1, 2, 3]]])]
    geometry += ["part 2", "grid", "block", (np.array([[3, 2, 1]]),), *((a,) for a in block.T)]
    heat = ["E", "part 1", "quad4", (np.array([2.5]),), "tria3", (np.array([1.5]),)]
    files = {
        "geo": geometry,
        "U": ["U", (2 * points + 1,), "part 2", "block", *((a,) for a in 2 * block.T + 1)],
        "E": [*heat, "part 2", "block", (np.array([3.5, 4.5]),)],
    }
    for suffix, records in files.items():
        (directory / f"old.{suffix}").write_bytes(b"".join(map(encode_record, records)))
    (directory / "old.case").write_text(
        "FORMAT\ntype: ensight\nGEOMETRY\nmodel: old.geo\nVARIABLE\n"
        "vector per node: U old.U\nscalar per element: E old.E\n"
    )
    return directory / "old.case"


@pytest.mark.parametrize("id_mode", ["given", "ignore", "off"])
@pytest.mark.parametrize("byte_order", ["", "<", ">"])
def test_version_6_gives_known_values(tmp_path, byte_order, id_mode):
    path = write_version_6(tmp_path, byte_order, id_mode)
    data = pv.wrap(EnSightReader(path).read_step(0))
    assert data.keys() == ["plate", "grid"]
    for grid, values, areas in zip(
        data, ([1.5, 2.5], [3.5, 4.5]), ([0.75, 1], [1, 1]), strict=True
    ):
        np.testing.assert_array_equal(grid["U"], 2 * grid.points + 1)
        np.testing.assert_array_equal(grid["E"], values)
        np.testing.assert_allclose(grid.compute_cell_sizes()["Area"], areas)


def test_version_6_takes_three_digit_exponents(tmp_path):
    path = write_version_6(tmp_path, "")
    for file in (tmp_path / "old.geo", tmp_path / "old.U"):
        file.write_text(file.read_text().replace("e+", "e+0").replace("e-", "e-0"))
        file.write_text(re.sub(r" (?=\d\.)", "", file.read_text()))
    plate = pv.wrap(EnSightReader(path).read_step(0))["plate"]
    assert plate.bounds[:4] == (-1.5, 1, 0, 1)
    np.testing.assert_array_equal(plate["U"], 2 * plate.points + 1)


@pytest.mark.parametrize("suffix", ["geo", "U", "E"])
@pytest.mark.parametrize("byte_order", ["", "<"])
def test_truncated_version_6_is_refused(tmp_path, byte_order, suffix):
    path = write_version_6(tmp_path, byte_order)
    content = path.with_suffix(f".{suffix}").read_bytes()
    for byte_count in (3, 8, 13, 25):
        path.with_suffix(f".{suffix}").write_bytes(content[:-byte_count])
        with pytest.raises(FileError, match="cut short"):
            EnSightReader(path).read_step(0)
