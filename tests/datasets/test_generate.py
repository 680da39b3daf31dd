import shutil

import numpy as np
import pytest
import pyvista as pv
from file_trees import read_tree, record_kill_states
from shapes import build_box

from supermesh_core.datasets import plates
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.generate import Recipe, generate_study, read_case_records
from supermesh_core.errors import FileError


class MockRecipe(Recipe):
    """Solves instantly. The case with index 1 is a series."""

    def load_solver(self):
        return solve_mock_case


def solve_mock_case(case):
    (load,) = case.draw_parameters({"load": (1, 2)}).values()
    for level in case.levels:
        frames = [build_box("triangle", 2) for _ in range(1 + case.index % 2)]
        for index, frame in enumerate(frames):
            frame["u"] = load + index + frame.points[:, 0]
        case.results[level], case.record[f"{level}_solve_seconds"] = frames, 1.0


def generate_mock_study(directory, case_count=2, pair_count=2, force=False, seed=0):
    generate_study(MockRecipe("step", case_count, pair_count, 0, seed), directory, force)
    return read_tree(directory)


def test_sweep_covers_limits_first_and_tests_between_them():
    assert [Case(index).sweep_parameter("x", 0, 8) for index in range(6)] == [0, 8, 4, 2, 6, 1]
    assert 0 < Case(0, is_test=True).sweep_parameter("x", 0, 8) < 8


def test_command_writes_training_and_test_studies(supermesh, tmp_path):
    options = ("--cases", 3, "--pairs", 2, "--test-cases", 1)
    assert supermesh("dataset", "plate-angle", "-o", tmp_path, *options)[0] == 0
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.vtu")) == [
        *(f"coarse/case_00{index}.vtu" for index in range(3)),
        *(f"fine/case_00{index}.vtu" for index in range(2)),
        *(f"test/{level}/test_000.vtu" for level in ("coarse", "fine")),
    ]
    angles = [float(record["degrees"]) for record in read_case_records(tmp_path).values()]
    assert len(set(angles)) == 4
    expected = plates.PROBLEMS["plate-angle"].solve_run(angles[1], "fine")["von_mises"]
    np.testing.assert_array_equal(pv.read(tmp_path / "fine/case_001.vtu")["von_mises"], expected)


def test_command_requires_force_in_directory_of_user(supermesh, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "cases.csv").write_text("case,coarse_solve_seconds\ncase_000,1\n")
    original = read_tree(tmp_path)
    command = "dataset", "plate-angle", "-o", tmp_path, "--cases=1", "--pairs=0", "--test-cases=0"
    status, _, message = supermesh(*command)
    assert (status, "--force" in message, read_tree(tmp_path)) == (2, True, original)
    assert supermesh(*command, "--force")[0] == 0
    assert (tmp_path / "notes.txt").read_text() == "notes"
    assert (tmp_path / "coarse/case_000.vtu").exists()


def test_extended_study_equals_uninterrupted_study(tmp_path):
    generate_mock_study(tmp_path / "extended", 2, 1)
    extended = generate_mock_study(tmp_path / "extended", 3, 2)
    assert extended == generate_mock_study(tmp_path / "expected", 3, 2)


def test_extension_preserves_edited_result_and_added_column(tmp_path):
    generate_mock_study(tmp_path, 1, 0)
    (tmp_path / "coarse/case_000.vtu").write_text("edited")
    header, row = (tmp_path / "cases.csv").read_text().splitlines()
    (tmp_path / "cases.csv").write_text(f"{header},note\n{row},geprüft\n", "utf-8-sig")
    generate_mock_study(tmp_path, 1, 1)
    assert (tmp_path / "coarse/case_000.vtu").read_text() == "edited"
    assert (tmp_path / "fine/case_000.vtu").exists()
    assert read_case_records(tmp_path)["case_000"]["note"] == "geprüft"


def test_deleted_result_is_solved_again(tmp_path):
    expected = generate_mock_study(tmp_path)
    (tmp_path / "fine/case_000.vtu").unlink()
    assert generate_mock_study(tmp_path) == expected


def test_generation_resumes_from_every_kill_state(tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    with record_kill_states(directory) as states:
        expected = generate_mock_study(directory)
    assert len(states) > 8
    for state in states:
        shutil.rmtree(directory)
        shutil.copytree(state, directory)
        assert generate_mock_study(directory) == expected


@pytest.mark.parametrize("name", ["fine/case_000.vtu", "fine/case_001/case_001_0001.vtu"])
def test_result_of_user_is_replaced_only_with_force(tmp_path, name):
    generate_mock_study(tmp_path, 2, 0)
    (tmp_path / name).parent.mkdir(parents=True)
    grid = build_box("triangle", 2)
    grid["u"] = grid.points[:, 1]
    grid.save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    with pytest.raises(FileError, match="--force"):
        generate_mock_study(tmp_path)
    assert (tmp_path / name).read_bytes() == content
    generate_mock_study(tmp_path, force=True)
    assert pv.read(tmp_path / name)["u"].min() > 1


@pytest.mark.parametrize(
    "content", [b"case;load\ncase_000;1\n", b"case,note\ncase_000,\xfc\n", b"case\na\na\n"]
)
def test_unparsable_case_table_is_preserved(tmp_path, content):
    generate_mock_study(tmp_path, 1, 1)
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(FileError, match="comma-separated"):
        generate_mock_study(tmp_path)
    assert (tmp_path / "cases.csv").read_bytes() == content


def test_other_seed_is_refused_even_with_force(tmp_path):
    original = generate_mock_study(tmp_path)
    with pytest.raises(FileError, match="nothing was written"):
        generate_mock_study(tmp_path, force=True, seed=1)
    assert read_tree(tmp_path) == original
