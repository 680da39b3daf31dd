import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import matplotlib.image
import pytest
import pyvista as pv

ROOT = Path(__file__).resolve().parents[1]


def run_python(*arguments, **options):
    process = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_wheel_runs_demo_and_writes_plugin_outside_checkout(tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run_python(
        "-c", "import supermesh_core as s; print(s.__file__)", **options
    )

    lines = run_python("-m", "supermesh_core", "demo", **options).splitlines()
    errors = {line.split()[0]: float(line.split()[1]) for line in lines[2:4]}
    assert errors["SuperMesh"] < 0.2 * errors["interpolation"]
    assert pv.read(tmp_path / "supermesh-demo/prediction.vtu")["von_mises"].max() > 3e8
    assert matplotlib.image.imread(tmp_path / "supermesh-demo/comparison.png").std() > 0.1

    run_python("-m", "supermesh_core", "plugin", "out", **options)
    assert (tmp_path / "out/SuperMeshPlugin.py").is_file()
    assert len(list((tmp_path / "out").rglob("*.npz"))) == len(
        list(ROOT.glob("trained_models/*.npz"))
    )


def test_numerical_modules_import_without_vtk():
    code = "import sys, supermesh_core.training.fit, supermesh_core.predictors.model_file\n"
    code += "print(*sys.modules)"
    modules = run_python("-c", code).split()
    assert "torch" in modules
    assert not [name for name in modules if name.startswith(("vtk", "pyvista"))]


def test_training_without_torch_names_the_extra(study, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from supermesh_core.cli import main; main()"
    command = [sys.executable, "-c", code, "train", study, "-o", tmp_path / "model.npz"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert 'pip install ".[train]"' in process.stderr
    assert ("download.pytorch.org/whl/cpu" in process.stderr) == (sys.platform == "linux")


def test_storage_imports_only_the_standard_library():
    code = "import supermesh_core.storage as storage; print(storage.get_memory_limit())"
    assert int(run_python("-S", "-c", code, cwd=ROOT)) > 1e8


def test_package_and_errors_import_on_python_3_9():
    """Kitware's ParaView 5.11 has Python 3.9, and the plugin must report that."""
    for name in ("__init__.py", "errors.py"):
        source = (ROOT / "supermesh_core" / name).read_text("utf-8")
        ast.parse(source, feature_version=(3, 9))
        assert "from __future__ import annotations" in source
    interpreter = next(Path.home().glob(".pyenv/versions/3.9*/bin/python"), None)
    if not (interpreter := interpreter or shutil.which("python3.9")):
        pytest.skip("Python 3.9 is not installed; only the syntax was checked")
    subprocess.run([interpreter, "-B", "-c", "import supermesh_core.errors"], cwd=ROOT, check=True)
