import shutil
import subprocess
import sys

import numpy as np
import pytest
import pyvista as pv
from file_trees import read_tree
from shapes import build_run, get_sample_path

from supermesh_core import load_model
from supermesh_core.io.writing import write_result


@pytest.fixture
def working_directory(tmp_path, monkeypatch, study, model_file):
    """A user's current directory, with valid and invalid files and earlier outputs."""
    monkeypatch.chdir(tmp_path)
    for name in ("model.npz", "old.npz"):
        shutil.copy(model_file, name)
    grid = build_run(0.5, "coarse", 7)
    grid.save("run.vtu")
    write_result(load_model("interpolation").predict(grid), tmp_path / "old.vtu")
    contents = {
        "truncated.vtu": (tmp_path / "run.vtu").read_bytes()[:-900],
        "truncated.npz": model_file.read_bytes()[:999],
        "empty.vtu": b"",
        **dict.fromkeys(["notes.txt", "notes.json", "notes.html", "notes.zip"], b"notes"),
        "comparison.png": b"notes",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    grid.scale(1000).save("mm.vtu")
    grid["heat"][3] = np.nan
    grid.save("nan.vtu")
    (tmp_path / "empty" / "coarse").mkdir(parents=True)
    for name in ("study", "single"):
        shutil.copytree(study, name)
    shutil.copytree(study / "coarse", "unpaired/coarse")
    for index in range(1, 6):
        (tmp_path / f"single/fine/run{index}.vtu").unlink()
    return tmp_path


EXPECTED_MESSAGES = {
    "predict missing.vtu -m model.npz -o old.vtu": "No such file: missing.vtu",
    "predict run.vtu -m model.npz -o old.vtu --fine-mesh missing.vtu": "No such file: missing.vtu",
    "predict truncated.vtu -m model.npz -o old.vtu": "truncated.vtu: it is damaged or cut short",
    "predict empty.vtu -m model.npz -o old.vtu": "empty.vtu: it is damaged or cut short",
    "predict notes.txt -m model.npz -o old.vtu": "no reader takes '.txt' files",
    "predict nan.vtu -m model.npz -o old.vtu": "nan.vtu: 'heat' has NaN",
    "predict mm.vtu -m model.npz -o old.vtu": "mm against m",
    "predict run.vtu -m step -o old.vtu": "no cell array 'U'",
    "predict run.vtu -m model.npz -o new.vtu --step one": "not 'one'",
    "predict run.vtu -m truncated.npz -o old.vtu": "truncated.npz is",
    "predict run.vtu -m run.vtu -o old.vtu": "SuperMesh model",
    "predict run.vtu -m stpe -o old.vtu": "no model 'stpe'",
    "predict run.vtu -m model.npz -o mm.vtu": "--force",
    "predict run.vtu -m model.npz -o run.vtu --force": "is one of the inputs",
    "predict run.vtu -m model.npz -o . --force": "is one of the inputs",
    "predict run.vtu -m model.npz -o old.vtu --fine-mesh old.vtu": "is one of the inputs",
    "predict run.vtu mm.vtu -m model.npz -o old.vtu": "Give -o a directory",
    "predict study/coarse/run0.vtu single/coarse/run0.vtu -m model.npz -o new": "the same name",
    "predict run.vtu -m model.npz -o model.npz": "must end in .vtu, .vtm",
    "predict run.vtu -m model.npz -o new.pvd": "needs --step all",
    "predict run.vtu -m model.npz -o new.vtu --step all": "must end in .pvd",
    "predict run.vtu -m model.npz -o notes.txt/new.vtu": "not a directory",
    "predict run.vtu -m model.npz -o old.vtu --field heat": "MODEL_NAME=FILE_NAME",
    "predict run.vtu -m model.npz -o old.vtu --field heat=a --field heat=b": "both 'a' and 'b'",
    "predict run.vtu -m model.npz -o old.vtu --field T=heat": "no field 'T'",
    "predict run.vtu -m model.npz -o old.vtu --device tpu": "tpu",
    "train missing -o old.npz": "missing",
    "train empty -o old.npz": "empty",
    "train unpaired -o old.npz": "no pairs",
    "train single -o old.npz": "at least 2",
    "train study -o old.npz --fields flow,speed": "'speed'",
    "train study -o old.npz --time 0": "positive",
    "train study -o old.npz --network unet": "default, general",
    "train study -o run.vtu": "must end in .npz",
    "train study -o truncated.npz": "--force",
    "evaluate study -m interpolation --json notes.json": "--force",
    "evaluate study -m interpolation --report notes.html": "--force",
    "view run.vtu -m model.npz --screenshot comparison.png": "--force",
    "suggest study -n 5": "4",
    "models truncated.npz": "truncated.npz is",
    "dataset wing -o new": "no data set 'wing'",
    "dataset plate-angle -o study": "neither empty nor a generated data set",
    "demo -o .": "--force",
    "plugin notes.zip": "--force",
    "plugin run.vtu": "not a directory",
}


@pytest.mark.parametrize(("command", "expected_message"), EXPECTED_MESSAGES.items())
def test_bad_input_prints_one_line_and_changes_no_file(
    supermesh, working_directory, command, expected_message
):
    expected_tree = read_tree(working_directory)
    status, output, errors = supermesh(*command.split())
    assert (status, output, errors.count("\n")) == (2, "", 1), errors
    assert expected_message in errors
    assert "Unexpected" not in errors
    assert read_tree(working_directory) == expected_tree


def test_train_and_predict_match_python_interface(supermesh, working_directory):
    status, output, errors = supermesh("train", "study", "-o", "new/m.npz", "--steps", 10)
    assert status == 0
    assert "Training 100% validation error" in errors
    assert [line.split()[0] for line in output.splitlines()[2:4]] == ["flow", "heat"]
    fine_path = "study/fine/run1.vtu"
    arguments = ("run.vtu", "-m", "new/m.npz", "-o", "ü b.vtu", "--fine-mesh", fine_path)
    assert supermesh("predict", *arguments)[0] == 0
    expected = load_model("new/m.npz").predict(pv.read("run.vtu"), pv.read(fine_path))
    assert pv.read("ü b.vtu") == expected


def test_suggest_prints_one_name_per_line(supermesh, study):
    status, output, _ = supermesh("suggest", study, "-n", 4)
    assert (status, sorted(output.splitlines())) == (0, ["run6", "run7", "run8", "run9"])


def test_models_lists_and_describes(supermesh):
    names = [line.split()[0] for line in supermesh("models")[1].splitlines()[1:]]
    assert names == [
        "bracket",
        *("cylinder", "field-2d", "kolmogorov", "motorbike"),
        *("plate-angle", "plate-geometry", "plate-poisson"),
        *("step", "stress-2d", "stress-3d"),
        "interpolation",
    ]
    assert "U (cell, 3), p (cell, 1), k (cell, 1)" in supermesh("models", "step")[1]


def test_predict_imports_no_training_or_plotting_library(tmp_path):
    arguments = ["predict", get_sample_path("step"), "-m", "step", "-o", tmp_path / "fine.vtu"]
    command = [sys.executable, "-X", "importtime", "-m", "supermesh_core", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "scipy" in imports
    module_names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert not module_names & {"torch", "matplotlib.pyplot", "jinja2", "rich.console", "loky"}
