from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from array_studies import build_square, build_wave_data, build_wave_pair

from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.predictors.model_file import read_model, write_model
from supermesh_core.predictors.network import NetworkPredictor
from supermesh_core.predictors.pipeline import PredictionPipeline
from supermesh_core.training.cache import MeshPairCache
from supermesh_core.training.dataset import Pair, Run
from supermesh_core.training.fit import fit_model
from supermesh_core.training.options import TrainingOptions
from supermesh_core.training.regression import stack_fixed_mesh_runs


def predict_pair(model, pair):
    meshes = MeshPair(pair.coarse.mesh, pair.fine.mesh, "point", (0, 1))
    return PredictionPipeline(model.groups[0], meshes).predict_fields([pair.coarse.values["u"]])


def fit_pairs(pairs, step_count=1):
    return fit_model(replace(build_wave_data(), pairs=pairs), TrainingOptions(steps=step_count))


def test_training_prepares_and_predicts_each_pair_once(monkeypatch):
    counts = Counter()

    def count_calls(owner, name, measure=lambda *_: 1):
        method = getattr(owner, name)

        def call(*arguments):
            counts[name] += measure(*arguments)
            return method(*arguments)

        monkeypatch.setattr(owner, name, call)

    count_calls(MeshPair, "__init__")
    count_calls(MeshPair, "find_neighbours", lambda pair, rows, *_: len(pair.fine.sizes[rows]))
    count_calls(NetworkPredictor, "run_network")
    fit_model(build_wave_data(10), TrainingOptions(steps=5))
    # Each pair is predicted by the final network, by its fold's, and with no correction. The 2
    # validation pairs are also predicted before refitting.
    assert counts == {"__init__": 10, "find_neighbours": 10 * 13**2, "run_network": 30 + 2}


def test_interpolation_is_selected_where_it_wins():
    """At a jump, the untrained network's gradient term overshoots."""

    def build_run(side_count):
        mesh = build_square(side_count)
        return Run(mesh, {"u": (mesh.points[:, :1] > 0.5) * 1.0})

    model = fit_pairs([Pair.from_runs(str(n), build_run(n), build_run(3 * n)) for n in (6, 8, 10)])
    errors = model.validation["u"]
    assert errors["model"] == errors["interpolation"] < errors["network"]
    assert model.groups[0].interpolated == ("u",)


def build_linear_pair(angle):
    """Return the magnitude of a vector that is linear in the cosine and sine of `angle`."""

    def build_run(side_count, gain):
        mesh = build_square(side_count)
        x, y = mesh.points[:, :2].T
        waves = np.sin([3 * x + angle, 3 * x + angle + 1]) * np.cos(2 * y)
        return Run(mesh, {"u": gain * np.linalg.norm(waves, axis=0)[:, None]})

    return Pair.from_runs(str(angle), build_run(7, 0.7), build_run(16, 1))


@pytest.mark.parametrize("pair_count", [5, 20])
def test_regression_is_exact_for_the_magnitude_of_a_linear_response(pair_count):
    model = fit_pairs(list(map(build_linear_pair, np.linspace(0, 1.7, pair_count))))
    for pair in map(build_linear_pair, np.random.default_rng(0).uniform(0, 1.7, 10)):
        prediction = predict_pair(model, pair)
        assert prediction.predictor_names == ["regression"]
        assert compute_relative_error(prediction.values[0], pair.fine.values["u"]) < 1e-5


def test_regression_declines_values_that_it_cannot_reconstruct():
    model, pair = fit_pairs(list(map(build_linear_pair, range(5)))), build_linear_pair(1)
    values = pair.coarse.values["u"]
    noise = 0.05 * np.sin(np.arange(len(values)))[:, None] ** 2
    noisy_pair = Pair.from_runs("noisy", Run(pair.coarse.mesh, {"u": values + noise}), pair.fine)
    assert predict_pair(model, pair).predictor_names == ["regression"]
    assert predict_pair(model, noisy_pair).predictor_names != ["regression"]


def test_regression_band_covers_noise_that_the_coarse_run_does_not_show():
    def build_noisy_pair(angle, coarse_noise):
        pair, generator = build_linear_pair(angle), np.random.default_rng(round(100 * angle))
        runs = (
            Run(run.mesh, {"u": generator.normal(run.values["u"], noise)})
            for run, noise in ((pair.coarse, coarse_noise), (pair.fine, 1e-3))
        )
        return Pair.from_runs(pair.name, *runs)

    model = fit_pairs([build_noisy_pair(angle, 1e-3) for angle in np.linspace(0, 1.7, 10)])
    pair = build_noisy_pair(0.85, 0)
    prediction = predict_pair(model, pair)
    assert prediction.predictor_names == ["regression"]
    assert np.mean(abs(prediction.values[0] - pair.fine.values["u"]) < prediction.bands[0]) > 0.7


def build_front_pair(position):
    """A moving front, which defeats a regression, and a fixed pattern, which defeats a network."""

    def build_run(side_count, pattern_size):
        mesh = build_square(side_count)
        pattern = np.random.default_rng(0).normal(0, pattern_size, len(mesh.points))
        return Run(mesh, {"u": (np.tanh((mesh.points[:, 0] - position) / 0.04) + pattern)[:, None]})

    return Pair.from_runs(str(position), build_run(25, 0), build_run(33, 0.2))


def test_regression_of_network_errors_beats_either_alone(tmp_path):
    model = fit_pairs(list(map(build_front_pair, np.linspace(0.2, 0.8, 5))), 10)
    write_model(model, tmp_path / "model.npz")
    model, pair = read_model(tmp_path / "model.npz"), build_front_pair(0.42)
    without_regression = replace(model, groups=(replace(model.groups[0], regressions=None),))
    meshes = MeshPairCache("point", (0, 1), 0)
    runs = stack_fixed_mesh_runs(
        model.fields, [*map(build_front_pair, np.linspace(0.2, 0.8, 5)), pair], meshes
    )
    direct = runs.fit_regression(model.fields[0], [pair.name]).predict_values(runs.coarse[-1])

    combined, alone = (predict_pair(item, pair) for item in (model, without_regression))
    error, network_error = (
        compute_relative_error(item.values[0], pair.fine.values["u"]) for item in (combined, alone)
    )
    assert combined.predictor_names == ["network and regression"]
    assert error < 0.4 * min(network_error, compute_relative_error(direct.values, runs.fine[-1]))
    assert 0.5 < combined.expected_errors[0] / error < 2
    assert np.mean(abs(combined.values[0] - pair.fine.values["u"]) < combined.bands[0]) > 0.8

    group = replace(model.groups[0], refined_weights=model.groups[0].weights)
    refined = replace(model, groups=(group.select_refined_weights(),))
    assert predict_pair(refined, pair).predictor_names == ["network"]


def test_band_covers_unpredictable_noise():
    def build_noisy_pair(seed):
        pair, generator = build_wave_pair(seed % 8 / 8, seed), np.random.default_rng(seed)
        values = pair.fine.values["u"] + generator.normal(0, 0.1, (13**2, 1))
        return Pair.from_runs(pair.name, pair.coarse, Run(pair.fine.mesh, {"u": values}))

    model, is_covered = fit_pairs(list(map(build_noisy_pair, range(8))), 60), []
    for pair in map(build_noisy_pair, range(8, 16)):
        prediction = predict_pair(model, pair)
        is_covered.append(abs(prediction.values[0] - pair.fine.values["u"]) < prediction.bands[0])
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.05)
