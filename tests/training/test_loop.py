"""The schedule, reproducibility and resuming."""

import signal
from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from array_studies import build_wave_data, build_wave_pair, flatten_weights

from supermesh_core.errors import FileError, SuperMeshError
from supermesh_core.networks.protocol import NetworkConfig
from supermesh_core.training import stages
from supermesh_core.training.checkpoint import Checkpoint
from supermesh_core.training.dataset import Pair, Run
from supermesh_core.training.fit import TrainingFailedError, fit_model
from supermesh_core.training.history import build_history_table
from supermesh_core.training.loop import Monitor
from supermesh_core.training.options import TrainingOptions
from supermesh_core.training.recipes import (
    RECIPES,
    TrainingRecipe,
    compute_default_step_count,
    estimate_step_cost,
    select_recipe,
)
from supermesh_core.training.trainer import Trainer

ALL_STAGES = TrainingRecipe(min_steps_for_all_stages=0, min_seconds_for_all_stages=0)


def interrupt_at(step):
    def check_step(row):
        if row["step"] == step:
            signal.raise_signal(signal.SIGINT)

    return Monitor(callback=check_step)


def test_seed_determines_the_model():
    first, second, other = (
        flatten_weights(fit_model(build_wave_data(3), TrainingOptions(steps=5, seed=seed)))
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)


def test_default_training_does_not_depend_on_the_clock():
    data, recipe = build_wave_data(4, 2, True), TrainingRecipe(max_step_count=20)
    fast, slow = (
        fit_model(data, TrainingOptions(), recipe=recipe, monitor=Monitor(clock=ticks.__next__))
        for ticks in (count(0, 1e-6), count(0, 3600))
    )
    assert slow.training["seconds"] > 20 * 3600
    assert (slow.training["steps"], len(slow.training["stages"])) == (20, 4)
    np.testing.assert_array_equal(flatten_weights(slow), flatten_weights(fast))


def test_training_does_not_depend_on_the_thread_count():
    """The meshes are large enough for torch to split its sums between threads."""
    pairs = [build_wave_pair(index / 2, index, (8, 40)) for index in range(2)]
    options = TrainingOptions(steps=2, network_config=NetworkConfig("gcn"))
    initial_count, weights = torch.get_num_threads(), []
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            model = fit_model(replace(build_wave_data(), pairs=pairs), options)
            assert torch.get_num_threads() == thread_count
            weights.append(flatten_weights(model))
    finally:
        torch.set_num_threads(initial_count)
    np.testing.assert_array_equal(*weights)


@pytest.mark.parametrize(
    ("recipe_name", "sizes", "expected"),
    [
        ("default", (50, 250, 2), 12_000),
        ("default", (700, 1700, 2), 12_000),
        ("default", (700, 1700, 3), 8300),
        ("default", (5000, 10_000, 2), 2900),
        ("default", (19_000, 60_000, 2), 1000),
        ("general", (700, 2500, 2), 4000),
        ("paper", (19_000, 60_000, 3), 6000),
    ],
)
def test_default_step_count_falls_with_the_cost_of_a_step(recipe_name, sizes, expected):
    cost = estimate_step_cost(*sizes)
    assert compute_default_step_count(RECIPES[recipe_name], cost, pair_count=20) == expected


def test_fine_tuning_a_general_model_takes_40_steps_per_pair():
    recipe = select_recipe(TrainingOptions(network_config=NetworkConfig("general")), True)
    assert compute_default_step_count(recipe, 2000, pair_count=3) == 120


@pytest.mark.parametrize("is_kept", [True, False])
def test_last_stage_omits_mirrors_only_if_that_lowered_the_validation_error(monkeypatch, is_kept):
    pairs = [replace(build_wave_pair(i / 4, 0), name=str(i), case=str(i)) for i in range(4)]
    build_loss, evaluate, has_mirrors = stages.StageLosses.build_loss, Trainer._evaluate_weights, {}

    def record_mirrors(losses, stage_name, weights, is_mirrored):
        has_mirrors[stage_name] = is_mirrored
        return build_loss(losses, stage_name, weights, is_mirrored)

    def evaluate_with_fixed_error(trainer):
        error = 0.5 if (trainer._stage_name == "without mirrors") == is_kept else 0.6
        return evaluate(trainer)._replace(error=error)

    monkeypatch.setattr(stages.StageLosses, "build_loss", record_mirrors)
    monkeypatch.setattr(Trainer, "_evaluate_weights", evaluate_with_fixed_error)
    fit_model(replace(build_wave_data(), pairs=pairs), TrainingOptions(steps=10))
    assert has_mirrors == {"supervised": True, "without mirrors": False, "all pairs": not is_kept}


def test_time_limit_excludes_the_preparation_of_stages(monkeypatch):
    """On this clock a step takes 1 s, and refining a pair an hour."""
    data, now, fractions = build_wave_data(4, 0, True), [0], []
    compute_loss = stages.SupervisedLoss.compute_loss

    def advance_clock(function, seconds):
        def call(*arguments):
            now[0] += seconds
            return function(*arguments)

        return call

    monkeypatch.setattr(stages.SupervisedLoss, "compute_loss", advance_clock(compute_loss, 1))
    data = replace(data, build_refined_pair=advance_clock(data.build_refined_pair, 3600))
    monitor = Monitor(lambda fraction, _: fractions.append(fraction), clock=lambda: now[0])
    model = fit_model(
        data, TrainingOptions(seconds=20), recipe=replace(ALL_STAGES, fold_count=0), monitor=monitor
    )
    assert model.training["stages"] == ["supervised", "refined meshes", "all pairs"]
    assert fractions == pytest.approx(np.arange(1, 21) / 20)
    assert model.training["seconds"] == 20 + 3 * 3600


@pytest.mark.parametrize(
    ("network", "stop_step"), [("default", 5), ("default", 6), ("default", 9), ("gcn", 5)]
)
def test_interrupted_training_keeps_the_best_weights_and_resumes(tmp_path, network, stop_step):
    data, checkpoint = build_wave_data(4, 2, True), Checkpoint(tmp_path / "m.checkpoint")
    options = TrainingOptions(steps=10, network_config=NetworkConfig(network))
    recipe = replace(select_recipe(options), min_steps_for_all_stages=0)
    monitor = interrupt_at(stop_step)
    stopped = fit_model(data, options, recipe=recipe, monitor=monitor, checkpoint=checkpoint)
    errors = [error for _, error in stopped.training["curve"]]
    assert (stopped.training["steps"], stopped.training["interrupted"]) == (stop_step, True)
    assert stopped.validation["u"]["network"] == pytest.approx(min(errors), rel=1e-3)
    assert min(errors) < errors[0]

    rows = []
    monitor = Monitor(callback=rows.append)
    resumed = fit_model(data, options, recipe=recipe, monitor=monitor, checkpoint=checkpoint)
    expected = fit_model(data, options, recipe=recipe)
    assert len(rows) == 10 - stop_step
    np.testing.assert_array_equal(flatten_weights(resumed), flatten_weights(expected))
    assert resumed.training | {"seconds": 0} == expected.training | {"seconds": 0}


@pytest.mark.parametrize(("pair_count", "seed"), [(3, 1), (4, 0)])
def test_checkpoint_of_other_data_or_options_is_not_resumed(tmp_path, caplog, pair_count, seed):
    checkpoint, rows = Checkpoint(tmp_path / "m.checkpoint"), []
    options = TrainingOptions(steps=4)
    fit_model(build_wave_data(3), options, monitor=interrupt_at(2), checkpoint=checkpoint)
    options, monitor = replace(options, seed=seed), Monitor(callback=rows.append)
    fit_model(build_wave_data(pair_count), options, monitor=monitor, checkpoint=checkpoint)
    assert len(rows) == 4
    assert "is for other data or options" in caplog.text


def test_failure_in_a_later_stage_keeps_the_weights_and_a_checkpoint(tmp_path):
    def fail_to_read(_):
        raise FileError("The disk is gone.")

    data, checkpoint = build_wave_data(4, 0, True), Checkpoint(tmp_path / "m.checkpoint")
    options, rows = TrainingOptions(steps=10), []
    with pytest.raises(TrainingFailedError, match="The disk is gone") as failure:
        fit_model(
            replace(data, build_refined_pair=fail_to_read),
            options,
            recipe=ALL_STAGES,
            checkpoint=checkpoint,
        )
    assert failure.value.model.training["steps"] == 7
    monitor = Monitor(callback=rows.append)
    fit_model(data, options, recipe=ALL_STAGES, monitor=monitor, checkpoint=checkpoint)
    assert [row["step"] for row in rows] == [8, 9, 10]


@pytest.mark.parametrize("learning_rate", [3, 1e20])
def test_divergence_is_reported_with_the_best_weights(learning_rate):
    with pytest.raises(TrainingFailedError, match="Training diverged") as failure:
        fit_model(build_wave_data(3), TrainingOptions(steps=10, learning_rate=learning_rate))
    model = failure.value.model
    assert model.training["interrupted"]
    assert model.validation["u"]["network"] <= 1.001 * model.training["curve"][0][1]


def test_last_stage_is_discarded_if_it_spoils_the_weights():
    recipe = TrainingRecipe(continuation_rate_factor=8)
    data, options = build_wave_data(3), TrainingOptions(steps=40)
    model = fit_model(data, options, recipe=recipe)
    before_last_stage = fit_model(data, options, recipe=recipe, monitor=interrupt_at(32))
    assert not model.training["interrupted"]
    np.testing.assert_array_equal(
        flatten_weights(model, with_band=False), flatten_weights(before_last_stage, with_band=False)
    )


def test_history_has_every_step_and_matches_the_callback():
    rows = []
    model = fit_model(
        build_wave_data(3), TrainingOptions(steps=60), monitor=Monitor(callback=rows.append)
    )
    history = build_history_table(model.training)
    for name in ("step", "train_loss", "validation_error"):
        np.testing.assert_array_equal(history[name], [row[name] for row in rows])
    assert history["step"].tolist() == list(range(1, 61))
    assert history["train_loss"][-1] < 0.2 * history["train_loss"][0]
    # The last stage is fitted to the validation pairs, and so has no validation error.
    assert Counter(np.isfinite(history["validation_error"][:48])) == {True: 24, False: 24}
    assert np.isnan(history["validation_error"][48:]).all()


def test_validation_pairs_do_not_influence_the_validated_weights():
    data, options = build_wave_data(), TrainingOptions(steps=10)
    model = fit_model(data, options, monitor=interrupt_at(8))
    (name,) = model.training["validation_cases"]
    assert sorted([name, *model.training["cases"]]) == [pair.name for pair in data.pairs]
    pairs = [
        Pair.from_runs(name, pair.coarse, Run(pair.fine.mesh, {"u": 1.5 * pair.fine.values["u"]}))
        if pair.name == name
        else pair
        for pair in data.pairs
    ]
    other = fit_model(replace(data, pairs=pairs), options, monitor=interrupt_at(8))
    assert other.validation["u"]["network"] > 1.2 * model.validation["u"]["network"]
    for weight_name in ("encode.0", "primary", "correction_size"):
        np.testing.assert_array_equal(*(m.groups[0].weights[weight_name] for m in (model, other)))


def test_self_training_is_dropped_if_it_raises_the_validation_error(monkeypatch):
    label_runs = stages.label_unpaired_runs

    def mislabel_runs(*arguments):
        return [replace(example, truth=-example.truth) for example in label_runs(*arguments)]

    monkeypatch.setattr(stages, "label_unpaired_runs", mislabel_runs)
    model = fit_model(build_wave_data(4, 2), TrainingOptions(steps=60), recipe=ALL_STAGES)
    ((error_before, error_after),) = model.training["self_training"]
    assert error_before < error_after
    assert model.validation["u"]["network"] == pytest.approx(error_before, rel=1e-3)


@pytest.mark.parametrize(
    "option",
    [
        *({"steps": value} for value in (0, 2.5, "9")),
        *({"seconds": value} for value in (-1, np.nan, np.inf)),
        *({"learning_rate": 0}, {"batch": 1.5}, {"memory": 0}),
        *({"seed": -1}, {"seed": 2**64}, {"method": "other"}),
    ],
)
def test_invalid_option_is_refused_with_its_value(option):
    with pytest.raises(SuperMeshError, match=f"must be .*, not '?{next(iter(option.values()))}"):
        TrainingOptions(**option)
