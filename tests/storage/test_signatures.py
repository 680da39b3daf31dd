import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv
import torch
from matplotlib.image import imsave

from supermesh_core.grids.arrays import STATUS, write_field_strings
from supermesh_core.io.writing import write_result
from supermesh_core.storage import PNG_METADATA, is_supermesh_output, list_bundled_models

TEST_DIRECTORY = Path(__file__).resolve().parents[1]
SUFFIXES = [".vtu", ".vtm", ".pvd", ".npz", ".checkpoint", ".json", ".html", ".png", ".zip", ".csv"]


def test_models_and_predictions_of_earlier_versions_are_recognised():
    paths = [*TEST_DIRECTORY.rglob("format_*/*.npz"), *list_bundled_models().values()]
    # format_3/paper-predicted.vtu is a table of reference values, not a prediction file.
    paths += TEST_DIRECTORY.rglob("format_[12]/*-predicted.vtu")
    paths += TEST_DIRECTORY.rglob("format_3/general-predicted.vtu")
    assert len(paths) > 20
    assert all(map(is_supermesh_output, paths))
    assert not any(map(is_supermesh_output, TEST_DIRECTORY.rglob("format_*/*-coarse.vtu")))


@pytest.mark.parametrize(("frame", "expected"), [("predicted", True), ("coarse", False)])
def test_unsigned_series_is_recognised_by_its_frames(tmp_path, frame, expected):
    (tmp_path / "a&b").mkdir()
    shutil.copy(next(TEST_DIRECTORY.rglob(f"mgn-{frame}.vtu")), tmp_path / "a&b/a&b_0000.vtu")
    (tmp_path / "a&b.pvd").write_text(
        "<?xml version='1.0' encoding='utf-8'?>\n"
        '<VTKFile type="Collection" version="1.0"><Collection>'
        '<DataSet timestep="0.0" part="0" file="a&amp;b/a&amp;b_0000.vtu" /></Collection></VTKFile>'
    )
    assert is_supermesh_output(tmp_path / "a&b.pvd") == expected


def test_resaved_prediction_and_solved_result_are_not_recognised(tmp_path):
    path, grid = tmp_path / "a.vtu", pv.ImageData(dimensions=(2, 2, 2)).cast_to_unstructured_grid()
    write_result(grid, path)
    assert not is_supermesh_output(path)
    write_field_strings(grid, STATUS, ["predicted"])
    write_result(grid, path, force=True)
    assert is_supermesh_output(path)
    pv.read(path).save(path)
    assert not is_supermesh_output(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_unrelated_content_is_not_recognised(tmp_path, suffix):
    path = tmp_path / f"file{suffix}"
    for content in (b"", b"{", b'{"model": 1}', b"[]", np.random.default_rng(0).bytes(999)):
        path.write_bytes(content)
        assert not is_supermesh_output(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.npy", "notes")
    assert not is_supermesh_output(path)


def test_pictures_checkpoints_and_evaluations_are_recognised(tmp_path):
    imsave(tmp_path / "output.png", np.eye(2), metadata=PNG_METADATA)
    imsave(tmp_path / "user.png", np.eye(2))
    torch.save({"run": "0f" * 32}, tmp_path / "output.checkpoint")
    torch.save({"run": 3}, tmp_path / "user.checkpoint")
    evaluation = dict.fromkeys(["model", "fields", "cases", "trained_on", "payback"])
    (tmp_path / "output.json").write_text(json.dumps(evaluation))
    assert set(filter(is_supermesh_output, tmp_path.iterdir())) == set(tmp_path.glob("output.*"))
