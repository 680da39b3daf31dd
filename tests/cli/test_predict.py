import shutil
from pathlib import Path

import pytest
import pyvista as pv
from file_trees import limit_file_size, read_tree
from shapes import build_run

from supermesh_core.io.results import ResultFile
from supermesh_core.io.writing import write_time_series


@pytest.fixture
def predict(supermesh, model_file, tmp_path, monkeypatch):
    """Runs `predict` in a directory with `a.vtu`, `b.vtu` and `series.pvd` of four steps."""
    monkeypatch.chdir(tmp_path)
    grid = build_run(0.5, "coarse", 7)
    grid.save("a.vtu")
    grid.save("b.vtu")
    write_time_series(Path("series.pvd"), [(index, index / 4, grid) for index in range(4)])
    return lambda command: supermesh("predict", "-m", model_file, *command.split())


def test_bad_input_or_output_does_not_stop_batch(predict):
    Path("out").mkdir()
    Path("out/a.vtu").write_text("the user's")
    Path("corrupt.vtu").write_text("<VTKFile")
    status, _, errors = predict("missing.vtu corrupt.vtu a.vtu b.vtu ./b.vtu -o out")
    assert (status, errors.count("Error: ")) == (2, 3)
    assert "[4/4] Wrote" in errors
    assert Path("out/a.vtu").read_text() == "the user's"
    assert pv.read("out/b.vtu").field_data["supermesh_status"][0] == "predicted"


def test_unexpected_exception_does_not_stop_batch(predict, monkeypatch):
    read_data = ResultFile.read_vtk_data

    def fail_on_first_input(result, step_index):
        return read_data(result, step_index) if result.path.stem == "b" else 1 / 0

    monkeypatch.delenv("SUPERMESH_TRACEBACK", raising=False)
    monkeypatch.setattr(ResultFile, "read_vtk_data", fail_on_first_input)
    status, _, errors = predict("a.vtu b.vtu -o out")
    assert (status, list(read_tree(Path("out")))) == (2, ["b.vtu"])
    assert "a.vtu: Unexpected ZeroDivisionError" in errors


def test_prediction_is_replaced_but_solver_result_needs_force(predict):
    assert [predict("a.vtu -o fine.vtu")[0] for _ in range(2)] == [0, 0]
    assert [predict(f"a.vtu -o b.vtu {option}")[0] for option in ("", "--force")] == [2, 0]
    assert Path("b.vtu").read_bytes() == Path("fine.vtu").read_bytes()


def test_trailing_separator_marks_directory(predict):
    assert predict("a.vtu -o out_v1.2/")[0] == 0
    assert Path("out_v1.2/a.vtu").is_file()


def test_outputs_that_differ_only_in_case_do_not_replace_each_other(predict):
    """A symbolic link stands in for a case-insensitive file system."""
    Path("other").mkdir()
    Path("out").mkdir()
    shutil.copy("a.vtu", "other/A.vtu")
    if not Path("A.vtu").exists():
        Path("out/A.vtu").symlink_to("a.vtu")
    status, _, errors = predict("a.vtu other/A.vtu -o out --force")
    assert (status, errors.count("Wrote")) == (2, 1)
    assert "separate directories" in errors


def test_series_keeps_accepted_steps_and_lists_the_others(predict):
    assert predict("series.pvd --step all -o out")[0] == 0
    Path("series/series_0001.vtu").write_text("<VTKFile")
    pv.read("a.vtu").scale(1000).save("series/series_0003.vtu")
    status, _, errors = predict("series.pvd --step all -o out")
    assert status == 2
    for expected in ("step 1: Cannot read", "step 3: ", "(predicted, 2 of 4 steps)"):
        assert expected in errors
    assert pv.get_reader("out/series.pvd").time_values == [0, 0.5]
    assert sorted(read_tree(Path("out/series"))) == ["series_0000.vtu", "series_0002.vtu"]


def test_series_without_accepted_step_preserves_earlier_output(predict):
    predict("series.pvd --step all -o out")
    expected = read_tree(Path("out"))
    status, _, errors = predict("series.pvd --step all -o out --field heat=missing")
    assert (status, errors.count("\n")) == (2, 1)
    assert "steps 0, 1, 2, 3: " in errors
    assert read_tree(Path("out")) == expected


def test_input_frames_are_not_replaced_with_force(predict):
    Path("series.pvd").rename("renamed.pvd")
    expected = read_tree(Path())
    status, _, errors = predict("renamed.pvd --step all -o series.pvd --force")
    assert (status, read_tree(Path())) == (2, expected)
    assert "series_0000.vtu: it is one of the inputs" in errors


@pytest.mark.parametrize("command", ["a.vtu -o new/a.vtu", "series.pvd --step all -o new"])
def test_full_disk_prints_one_line_and_leaves_no_file(predict, command):
    expected = read_tree(Path())
    with limit_file_size(2000):
        status, _, errors = predict(command)
    assert (status, errors.count("\n"), read_tree(Path())) == (2, 1, expected)
    assert "Cannot write" in errors


def test_series_reports_interpolated_and_omitted_arrays_once(predict):
    grid = pv.read("a.vtu")
    grid.point_data["height"] = grid.points[:, 1]
    grid.point_data["remark"] = ["text"] * grid.n_points
    write_time_series(Path("more.pvd"), [(index, index, grid) for index in range(3)])
    status, _, errors = predict("more.pvd --step all -o out")
    assert (status, errors.count("height"), errors.count("remark")) == (0, 1, 1)


def test_extrapolation_reports_its_cause(predict):
    pv.read("a.vtu").scale(1000).save("mm.vtu")
    status, _, errors = predict("mm.vtu -o out --extrapolate")
    assert status == 0
    assert "(extrapolated)\n  Outside the model's range: " in errors


def test_vtm_output_has_a_block_for_each_part_and_patch(supermesh, tmp_path):
    left, right = (pv.ImageData(dimensions=(3, 3, 3), origin=(x, 0, 0)) for x in (0, 2))
    blocks = pv.MultiBlock(
        {"steel": left, "rubber": right, "inlet": pv.ImageData(dimensions=(1, 3, 3))}
    )
    for block in blocks:
        block["heat"] = block.points @ [1.0, 2.0, 3.0]
    blocks.save(tmp_path / "coarse.vtm")
    arguments = ("predict", tmp_path / "coarse.vtm", "-m", "interpolation", "-o")

    assert "patches inlet" in supermesh(*arguments, tmp_path / "fine.vtu")[2]
    assert [supermesh(*arguments, tmp_path / "fine.vtm")[0] for _ in range(2)] == [0, 0]
    written = pv.read(tmp_path / "fine.vtm")
    cell_counts = {name: written[name].n_cells for name in blocks.keys()}  # noqa: SIM118
    assert cell_counts == {"steel": 64, "rubber": 64, "inlet": 16}
    for block in written:
        assert block["heat"] == pytest.approx(block.points @ [1.0, 2.0, 3.0])
