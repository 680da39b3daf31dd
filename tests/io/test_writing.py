import errno
import itertools
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import pyvista as pv
from file_trees import intercept_renames, limit_file_size, read_tree, record_kill_states
from vtkmodules.util.numpy_support import numpy_to_vtk

from supermesh_core.errors import FileError
from supermesh_core.io.vtk_messages import capture_vtk_messages
from supermesh_core.io.writing import write_blocks, write_result, write_time_series
from supermesh_core.storage import InputFiles, check_output_path


def build_prediction(value=0.0):
    grid = pv.ImageData(dimensions=(2, 2, 2)).cast_to_unstructured_grid()
    grid["heat"] = np.full(8, float(value))
    grid.field_data["supermesh_status"] = ["predicted"]
    return grid


def write_values(path, values, **options):
    """Write a series or blocks, according to the suffix, with one member for each value."""
    grids = list(map(build_prediction, values))
    if path.suffix == ".vtm":
        write_blocks(pv.MultiBlock(grids), path, **options)
    else:
        write_time_series(path, [(i, i / 2, grid) for i, grid in enumerate(grids)], **options)


def read_values(path):
    names = [element.get("file") for element in ElementTree.parse(path).iter("DataSet")]
    return [pv.read(path.parent / name)["heat"][0] for name in names]


@pytest.fixture(params=[".pvd", ".vtm"])
def index_path(request, tmp_path):
    """An earlier output with the values 1, 2 and 3."""
    path = tmp_path / "output" / f"run{request.param}"
    write_values(path, [1, 2, 3])
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, name) for name in ("a<b>&\"c'", "&amp;", "\u03c3_vM", "{x} %s", " a\tb\n")),
        (b"Temp\xe9rature", "Température"),
        ("a\x01b", "a\ufffdb"),
    ],
)
def test_array_names_and_infinite_values_round_trip(tmp_path, name, expected):
    grid, values = build_prediction(), np.tile([np.inf, -np.inf, np.nan], (8, 1))
    array = numpy_to_vtk(values, deep=True)
    array.SetName(name)
    array.SetComponentName(1, name)
    array.GetRange(-1)
    grid.GetPointData().SetVectors(array)
    write_result(grid, tmp_path / "a.vtu")

    ElementTree.parse(tmp_path / "a.vtu")
    with capture_vtk_messages() as messages:
        written = pv.read(tmp_path / "a.vtu")
    assert not messages.GetOutput()
    np.testing.assert_array_equal(written.point_data[expected], values)
    vectors = written.GetPointData().GetVectors()
    assert (vectors.GetName(), vectors.GetComponentName(1)) == (expected, expected)
    assert (array.GetName(), array.GetComponentName(1)) == (name, name)


def test_array_types_round_trip(tmp_path):
    grid, dtypes = build_prediction(), ["int8", "uint8", "int32", "int64", "float32", "float64"]
    for dtype in (*dtypes, "str"):
        grid.point_data[dtype] = np.arange(8).astype(dtype)
    write_result(grid, tmp_path / "a.vtu")
    written = pv.read(tmp_path / "a.vtu")
    assert written == grid
    assert [written[dtype].dtype for dtype in dtypes] == dtypes


@pytest.mark.parametrize("seed", range(3))
def test_polyhedra_use_the_layout_of_paraview_5(tmp_path, seed):
    random, cells, cell_types = np.random.default_rng(seed), [], []
    point_indices = random.permutation(60).reshape(12, 5)
    for a, b, c, d, e in point_indices:
        cell_type, cell = [
            (pv.CellType.TETRA, [a, b, c, d]),
            (pv.CellType.POLYHEDRON, [4, 3, a, c, b, 3, a, b, d, 3, b, c, d, 3, a, d, c]),
            (
                pv.CellType.POLYHEDRON,
                [5, 4, a, d, c, b, 3, a, b, e, 3, b, c, e, 3, c, d, e, 3, d, a, e],
            ),
        ][random.integers(3)]
        cells += [len(cell), *cell]
        cell_types.append(cell_type)
    grid = pv.UnstructuredGrid(cells, cell_types, random.random((60, 3)))

    def list_faces(mesh):
        return [[face.point_ids for face in cell.faces] for cell in mesh.cell]

    expected = list_faces(grid)
    write_result(grid, tmp_path / "a.vtu")
    written = pv.read(tmp_path / "a.vtu")
    assert list_faces(written) == list_faces(grid) == expected
    assert not written.field_data
    names = {array.get("Name") for array in ElementTree.parse(tmp_path / "a.vtu").find(".//Cells")}
    assert names == {"connectivity", "offsets", "types", "faces", "faceoffsets"}


def test_blocks_keep_names_hierarchy_and_field_data(tmp_path):
    patches = pv.MultiBlock({"inlet <1>": pv.Plane(i_resolution=1, j_resolution=1)})
    blocks = pv.MultiBlock({'St\u00e4hl "A"': build_prediction(4), "patches": patches})
    blocks.field_data["supermesh_status"] = ["predicted"]
    blocks.field_data["TimeValue"] = [0.1]
    write_blocks(blocks, tmp_path / "a&b.vtm")
    written = pv.read(tmp_path / "a&b.vtm")
    assert (written.keys(), written["patches"].keys()) == (blocks.keys(), ["inlet <1>"])
    assert written[0]["heat"][0] == 4
    assert written.field_data["TimeValue"][0] == written[1][0].field_data["TimeValue"][0] == 0.1
    assert not patches[0].field_data


def test_series_is_read_with_its_times(tmp_path):
    write_values(tmp_path / "run.pvd", [5, 6])
    reader = pv.get_reader(tmp_path / "run.pvd")
    reader.set_active_time_value(0.5)
    assert (reader.time_values, reader.read()[0]["heat"][0]) == ([0, 0.5], 6)
    assert set(read_tree(tmp_path)) == {"run.pvd", "run", "run/run_0000.vtu", "run/run_0001.vtu"}


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_shorter_output_removes_only_stale_members(index_path, monkeypatch, has_hard_links):
    def refuse_link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    directory = index_path.with_suffix("")
    first, _, last = sorted(directory.iterdir())
    last.write_text("the user's")
    write_result(build_prediction(), directory / "other_0001.vtu")
    write_values(index_path, [7])
    assert read_values(index_path) == [7]
    assert set(directory.iterdir()) == {first, last, directory / "other_0001.vtu"}


def test_series_and_blocks_of_one_name_coexist(tmp_path):
    write_values(tmp_path / "run.pvd", [1, 2])
    write_values(tmp_path / "run.vtm", [3])
    assert (read_values(tmp_path / "run.pvd"), read_values(tmp_path / "run.vtm")) == ([1, 2], [3])


def test_user_file_or_input_at_member_path_is_preserved(index_path):
    member = max(index_path.with_suffix("").iterdir())
    member.write_text("the user's")
    expected = read_tree(index_path.parent)
    with pytest.raises(FileError, match="--force"):
        write_values(index_path, [7, 8, 9])
    with pytest.raises(FileError, match="one of the inputs"):
        write_values(index_path, [7, 8, 9], force=True, inputs=InputFiles([member]))
    assert read_tree(index_path.parent) == expected
    write_values(index_path, [7, 8, 9], force=True)
    assert read_values(index_path) == [7, 8, 9]


def test_kill_at_any_rename_leaves_one_complete_version(index_path):
    with record_kill_states(index_path.parent) as directories:
        write_values(index_path, [7, 8])
    assert len(directories) == 7
    for directory in map(Path, directories):
        path = directory / index_path.name
        check_output_path(directory / "unrelated.vtu")
        assert read_values(path) in ([1, 2, 3], [7, 8])
        member_values = {pv.read(file)["heat"][0] for file in directory.glob("run/*")}
        assert member_values <= {1, 2, 3} or member_values <= {7, 8}
        write_values(path, [7, 8])
        assert read_tree(directory) == read_tree(index_path.parent)


@pytest.mark.parametrize("failing_index", range(7))
def test_interrupt_at_any_rename_restores_earlier_version(index_path, failing_index):
    expected, counter = read_tree(index_path.parent), itertools.count()

    def interrupt_once(*_):
        if next(counter) == failing_index:
            raise KeyboardInterrupt

    with intercept_renames(interrupt_once), pytest.raises(KeyboardInterrupt):
        write_values(index_path, [7, 8])
    assert read_tree(index_path.parent) == expected


def test_member_open_in_another_program_restores_earlier_version(index_path, monkeypatch):
    expected, open_path = read_tree(index_path.parent), max(index_path.with_suffix("").iterdir())
    unlink = os.unlink

    def deny_if_open(path, *_):
        if Path(path) == open_path:
            raise PermissionError(errno.EACCES, "The file is in use")

    monkeypatch.setattr(os, "unlink", lambda path, **kw: deny_if_open(path) or unlink(path, **kw))
    with intercept_renames(deny_if_open), pytest.raises(FileError, match="in use"):
        write_values(index_path, [7, 8, 9])
    assert read_tree(index_path.parent) == expected


def test_full_disk_preserves_earlier_version(index_path):
    expected = read_tree(index_path.parent)
    with pytest.raises(FileError, match="Cannot write"), limit_file_size(500):
        write_values(index_path, [7, 8])
    assert read_tree(index_path.parent) == expected
