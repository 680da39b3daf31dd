"""Model files of each format, with the predictions of their release. Never regenerate them."""

from pathlib import Path

import numpy as np
import pytest
import pyvista as pv
from model_files import edit_model_file

from supermesh_core import load_model

TESTS_DIRECTORY = Path(__file__).parents[1]


def get_fixture(version, name):
    """Return the model's path, its input and its recorded prediction."""
    directory = TESTS_DIRECTORY / f"format_{version}"
    grids = (pv.read(directory / f"{name}-{suffix}.vtu") for suffix in ("coarse", "predicted"))
    return directory / f"{name}.npz", *grids


@pytest.mark.parametrize("name", ["cells-2d", "points-3d", "regression", "mgn"])
def test_format_1_predicts_the_recorded_values(name):
    path, coarse, expected = get_fixture(1, name)
    model = load_model(path)
    result, (field,) = (
        model.predict(coarse, None if name == "regression" else expected),
        model.fields,
    )
    np.testing.assert_allclose(result[field.name], expected[field.name], rtol=0, atol=2e-5)


@pytest.mark.parametrize(("version", "name"), [(2, "refined"), (2, "regression"), (3, "general")])
def test_later_formats_predict_the_recorded_values_and_band(version, name):
    path, coarse, expected = get_fixture(version, name)
    model = load_model(path)
    result, (field,) = model.predict(coarse), model.fields
    for array in (field.name, f"{field.name}_band"):
        np.testing.assert_allclose(result[array], expected[array], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("version", "name"), [(4, "ensemble"), (5, "thin-cells")])
def test_ensemble_formats_predict_the_recorded_values_band_and_expected_error(version, name):
    path, coarse, expected = get_fixture(version, name)
    result = load_model(path).predict(coarse)
    for array in ("heat", "heat_band", "supermesh_expected_error"):
        np.testing.assert_allclose(result[array], expected[array], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gtr", "gin"])
def test_paper_networks_predict_the_recorded_values_and_band(name):
    path, coarse, expected = get_fixture(3, "paper")
    result = load_model(path.with_stem(name)).predict(coarse, expected)
    for suffix in ("", "_band"):
        np.testing.assert_allclose(result[f"flow{suffix}"], expected[name + suffix], atol=2e-5)


def test_format_1_has_no_band_and_can_be_saved_again(tmp_path):
    path, coarse, expected = get_fixture(1, "cells-2d")
    load_model(path).save(tmp_path / "again.npz")
    result = load_model(tmp_path / "again.npz").predict(coarse, expected)
    assert set(result.cell_data) == set(expected.cell_data)
    for name, values in expected.cell_data.items():
        np.testing.assert_allclose(result[name], values, rtol=0, atol=2e-5)


def test_format_1_kernel_without_intercept_has_an_intercept_of_1(tmp_path):
    def remove_intercept(header, _):
        (regression,) = header["predictors"]["point"]["regressions"].values()
        del regression["kernel"]["intercept"]

    path, coarse, expected = get_fixture(1, "regression")
    model = load_model(edit_model_file(path, tmp_path / "early.npz", remove_intercept))
    ((name, regression),) = model.trained.groups[0].regressions.by_field.items()
    assert regression.kernel.intercept == 1
    np.testing.assert_allclose(model.predict(coarse)[name], expected[name], atol=1e-3)


def test_format_1_with_the_earliest_training_record_and_measures_predicts(tmp_path):
    def restore_early_layout(header, _):
        header["training"]["method"] = header["training"].pop("stages_ended") and "supervised"
        limits = header["predictors"]["point"]["ranges"]
        for name in [name for name in limits if name.startswith(("cell type", "narrow", "peak"))]:
            del limits[name]

    path, coarse, expected = get_fixture(1, "points-3d")
    model = load_model(edit_model_file(path, tmp_path / "early.npz", restore_early_layout))
    name = model.fields[0].name
    np.testing.assert_allclose(model.predict(coarse, expected)[name], expected[name], atol=2e-5)


@pytest.mark.parametrize(("name", "range_type"), [("3/general", "general"), ("2/refined", "study")])
def test_range_type_is_inferred_once_and_then_stored(name, range_type, tmp_path):
    def remove_inferred_measure(header, _):
        (entry,) = header["predictors"].values()
        entry["ranges"].pop("other cells:coarse", None)

    load_model(TESTS_DIRECTORY / f"format_{name}.npz").save(tmp_path / "saved.npz")
    path = edit_model_file(tmp_path / "saved.npz", tmp_path / "edited.npz", remove_inferred_measure)
    assert load_model(path).trained.groups[0].ranges.range_type == range_type
