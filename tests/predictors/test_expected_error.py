"""The expected error, and the refusal and the band that follow it."""

from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv
from array_studies import build_square, build_wave_data, build_wave_pair, build_wave_run
from shapes import build_run

from supermesh_core import load_model
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.ensemble import CALIBRATION, Disagreement
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.training.fit import fit_model
from supermesh_core.training.options import TrainingOptions
from supermesh_core.training.recipes import TrainingRecipe


@pytest.fixture(scope="module")
def trained():
    recipe = TrainingRecipe(min_steps_for_ensemble_check=0)
    return fit_model(build_wave_data(8), TrainingOptions(steps=400), recipe=recipe)


def predict_values(trained, pair, values=None):
    meshes = MeshPair(pair.coarse.mesh, pair.fine.mesh, "point", (0, 1))
    coarse = [pair.coarse.values["u"] if values is None else values]
    pipeline = PredictionPipeline(trained.groups[0], meshes)
    assert values is not None or pipeline.find_range_violation(coarse) is None
    return pipeline.predict_fields(coarse)


def test_expected_error_and_band_match_the_errors_of_new_cases(trained):
    coverages = []
    for seed in range(20, 28):
        pair = build_wave_pair(seed % 10 / 10 + 0.05, seed)
        prediction, truth = predict_values(trained, pair), pair.fine.values["u"]
        error = compute_relative_error(prediction.values[0], truth)
        assert prediction.violation is None
        assert 0.5 < prediction.expected_errors[0] / error < 2
        coverages.append(np.mean(abs(prediction.values[0] - truth) <= prediction.bands[0]))
    assert 0.8 < np.mean(coverages) < 0.98


def test_unfamiliar_input_raises_the_expected_error_and_widens_the_band(trained):
    pair = build_wave_pair(0.45, 30)
    spike = (np.arange(36) == 14)[:, None] + 0.01
    familiar, unfamiliar = (predict_values(trained, pair, values) for values in (None, spike))
    growth = unfamiliar.expected_errors[0] / familiar.expected_errors[0]
    assert growth > 3
    assert (
        unfamiliar.bands[0].mean() / spike.std()
        > 3 * familiar.bands[0].mean() / pair.coarse.values["u"].std()
    )


def test_prediction_is_refused_if_interpolation_is_about_as_accurate(trained):
    (group,), pair = trained.groups, build_wave_pair(0.45, 30)
    assert predict_values(trained, pair).violation is None
    calibration = group.error_calibration
    calibration = calibration._replace(interpolation_errors=1.2 * calibration.errors)
    group = replace(group, weights=group.weights | {CALIBRATION: np.array(calibration)})
    violation = predict_values(replace(trained, groups=(group,)), pair).violation
    assert violation.startswith("the expected error of 'u'")


def test_expected_error_does_not_depend_on_the_fine_mesh(trained):
    pair = build_wave_pair(0.45, 30)
    other = replace(pair, get_fine=lambda: build_wave_run(build_square(14, 1), 0))
    first, second = (predict_values(trained, each).expected_errors for each in (pair, other))
    assert first == second


def test_each_pair_has_a_model_that_was_not_fitted_to_it():
    data, options = build_wave_data(4), TrainingOptions(steps=24, batch=8)
    model = fit_model(data, options)
    assert set(model.held_out_models) == {pair.name for pair in data.pairs}
    (name,) = model.training["validation_cases"]
    pairs = [
        replace(pair, get_fine=lambda p=pair: build_wave_run(p.fine.mesh, 2))
        if pair.name == name
        else pair
        for pair in data.pairs
    ]
    changed_model = fit_model(replace(data, pairs=pairs), options)
    for pair in pairs:
        groups = (each.held_out_models[pair.name].groups[0] for each in (model, changed_model))
        is_unchanged = np.array_equal(*(group.weights["primary"] for group in groups))
        assert is_unchanged == (pair.name == name)


def test_result_reports_the_expected_errors(model_file):
    result = load_model(model_file).compute_result(build_run(0.5, "coarse", 3))
    field_data = pv.wrap(result.grid).field_data
    names, errors = field_data["supermesh_predicted"], field_data["supermesh_expected_error"]
    assert dict(zip(names, errors, strict=True)) == result.expected_errors
    assert f"flow {result.expected_errors['flow']:.2%} (network)" in result.list_messages()[0]


def test_one_singular_node_does_not_hide_the_disagreement_at_a_front():
    mesh = build_square(20)
    nodes, scaled = MeshPair(mesh, mesh, "point", (0, 1)).coarse, np.zeros((400, 1))
    outputs = np.zeros((2, 400, 1))
    outputs[1, 0], outputs[1, 100:115] = 50, 0.5
    fields = [Field("u", "point", 1)]
    disagreement = Disagreement.from_outputs(nodes, fields, scaled, outputs, 1e-3)
    assert disagreement.deviations == pytest.approx(0.5 * (16 / 400) ** 0.5)
