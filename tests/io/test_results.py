"""Finding results, selecting their steps, and reading them in a child process."""

import pickle

import numpy as np
import pytest
import pyvista as pv
from crashing_reader import CrashingReader
from shapes import build_box, build_run, write_series
from vtkmodules.vtkCommonDataModel import vtkDataSetAttributes

from supermesh_core.errors import FileError, SuperMeshError
from supermesh_core.io.formats.blocks import name_components
from supermesh_core.io.isolation import GuardedReader
from supermesh_core.io.results import ResultFile, find_result_file, read_result
from supermesh_core.io.serialization import pack_data, unpack_data


@pytest.fixture
def series_path(tmp_path):
    frames = {time: build_box("quad", 2) for time in (0, 5, 20)}
    for time, grid in frames.items():
        grid["u"] = np.full(grid.n_points, float(time))
    return write_series(tmp_path / "run.pvd", frames)


def test_select_steps_takes_an_index_last_or_all(series_path):
    result = ResultFile(series_path)
    selections = [result.select_steps(step) for step in (None, "last", "1", -3, "all")]
    assert selections == [[2], [2], [1], [0], [0, 1, 2]]
    with pytest.raises(FileError, match="no step 3: it has 0 to 2"):
        result.select_steps(3)
    with pytest.raises(SuperMeshError, match="a number, last or all"):
        result.select_steps("first")


def test_predict_reads_the_selected_steps(supermesh, series_path, tmp_path):
    command = ("predict", series_path, "-m", "interpolation", "-o")
    assert "reading time 20, the last of 3 steps." in supermesh(*command, tmp_path / "last.vtu")[2]
    supermesh(*command, tmp_path / "one.vtu", "--step", 1)
    assert [set(pv.read(tmp_path / name)["u"]) for name in ("last.vtu", "one.vtu")] == [{20}, {5}]
    assert supermesh(*command, tmp_path / "a&b.pvd", "--step", "all")[0] == 0
    series = ResultFile(tmp_path / "a&b.pvd")
    assert series.times == [series.read_data(index)["u"].mean() for index in range(3)] == [0, 5, 20]


def test_directory_stands_for_its_one_result_despite_backups(series_path, tmp_path):
    for name in ("run.pvd.bak", "run.pvd~", "._run.pvd", "#run.pvd#", "run_1.vtu.orig"):
        (tmp_path / name).touch()
    assert find_result_file(tmp_path) == series_path
    (tmp_path / "other.vtu").touch()
    with pytest.raises(FileError, match=r"2 results, such as other\.vtu and run\.pvd"):
        ResultFile(tmp_path)


def test_crash_of_a_reader_is_an_error_that_spares_later_reads(tmp_path):
    build_box("quad", 2).save(tmp_path / "run.vtk")
    with pytest.raises(FileError, match="damaged"):
        GuardedReader(CrashingReader(tmp_path / "run.vtk")).read_step(0)
    assert read_result(tmp_path / "run.vtk").n_cells == 4


def test_serialization_keeps_blocks_names_and_precision():
    grid, name = build_box("tetra", 2, seed=1), "S {0} <é>"
    grid[name] = np.random.default_rng(0).random((grid.n_points, 2))
    name_components(grid.GetPointData().GetArray(name), ["first", "second"])
    grid.cell_data["ids"] = np.arange(grid.n_cells) + 2**40
    grid.GetCellData().SetActiveAttribute("ids", vtkDataSetAttributes.GLOBALIDS)
    grid.field_data["labels"] = ["bolt", "a b"]
    image = pv.ImageData(dimensions=(2, 2, 2), spacing=(1 / 3, 1, 1))
    packed = pack_data(pv.MultiBlock({"parts": pv.MultiBlock({"bolt": grid}), "image": image}))
    data = pv.wrap(unpack_data(pickle.loads(pickle.dumps(packed))))
    actual = data["parts"]["bolt"]
    assert actual == grid
    assert actual.GetPointData().GetArray(name).GetComponentName(1) == "second"
    assert actual.GetCellData().GetGlobalIds().GetName() == "ids"
    np.testing.assert_array_equal(data["image"].points, image.points)


def test_special_characters_in_names_survive_training_and_prediction(supermesh, tmp_path):
    name, model = "Température / [bold]K{0}", tmp_path / "modèle [red].npz"
    for level in ("coarse", "fine"):
        (tmp_path / level).mkdir()
        for index in range(3):
            grid = build_run(index / 3, level, index)
            grid.rename_array("heat", name)
            grid.save(tmp_path / level / f"run {index}.5.vtu")
    assert name in supermesh("train", tmp_path, "-o", model, "--steps", 5)[1]
    coarse_path = tmp_path / "coarse/run 1.5.vtu"
    status, _, errors = supermesh("predict", coarse_path, "-m", model, "-o", tmp_path / "out")
    assert status == 0, errors
    assert name in pv.read(tmp_path / "out/run 1.5.vtu").cell_data


def test_xml_markup_in_names_survives_prediction(supermesh, tmp_path):
    grid, name = build_box("quad", 2), 'T<0> & "more"'
    grid[name] = grid.points[:, 0]
    grid.save(tmp_path / "run.vtk")
    supermesh("predict", tmp_path / "run.vtk", "-m", "interpolation", "-o", tmp_path)
    result = pv.read(tmp_path / "run.vtu")
    np.testing.assert_allclose(result[name], result.points[:, 0], atol=1e-6)
