"""`train` on studies in files: what it learns, and which files it writes."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import pyvista as pv
from array_studies import flatten_weights
from file_trees import limit_file_size, read_tree
from shapes import build_box_of_type, build_run, evaluate_wave, renumber_grid, write_study

from supermesh_core import load_model, train
from supermesh_core.errors import FileError, SuperMeshError
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.training import loop, recipes


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), pairs=3, unpaired=1)


@pytest.fixture
def train_briefly(small_study):
    return partial(train, small_study, steps=6, fields=["flow"])


def call_at_step(step, function):
    return lambda row: row["step"] == step and function()


def send_signal_at_step(step, number=signal.SIGINT):
    return call_at_step(step, lambda: signal.raise_signal(number))


def write_pairs(directory, pair_count, build_grid):
    for level in ("coarse", "fine"):
        (directory / level).mkdir()
        for index in range(pair_count):
            build_grid(level, index).save(directory / level / f"{index}.vtu")
    return directory


def test_interrupted_training_writes_a_new_output_and_resumes(train_briefly, tmp_path):
    path, rows = tmp_path / "m.npz", []
    train_briefly(path, callback=send_signal_at_step(3))
    assert load_model(path).trained.training["interrupted"]
    resumed = train_briefly(path, callback=rows.append).trained
    assert [row["step"] for row in rows] == [4, 5, 6]
    np.testing.assert_array_equal(
        flatten_weights(resumed), flatten_weights(train_briefly().trained)
    )
    assert list(read_tree(tmp_path)) == ["m.npz"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_training_preserves_existing_files(train_briefly, tmp_path, caplog, number):
    path, handler = tmp_path / "m.npz", signal.getsignal(number)
    train_briefly(path)
    (tmp_path / "m.unfinished.npz").write_text("the user's")
    files = read_tree(tmp_path)
    for step in (2, 4):
        caplog.clear()
        train_briefly(path, callback=send_signal_at_step(step, number), force=True)
        assert load_model(tmp_path / "m.unfinished-2.npz").trained.training["steps"] == step
    assert read_tree(tmp_path).items() > files.items()
    assert read_tree(tmp_path).keys() - files == {"m.unfinished-2.npz", "m.npz.checkpoint"}
    (message,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert all(text in message for text in ("4 steps", "m.unfinished-2.npz", "m.npz.checkpoint"))
    assert signal.getsignal(number) == handler


@pytest.mark.parametrize(("output_exists", "expected_status"), [(False, 0), (True, 130)])
def test_exit_status_of_an_interruption_tells_whether_the_output_was_written(
    supermesh, small_study, tmp_path, monkeypatch, output_exists, expected_status
):
    command = "train", small_study, "-o", tmp_path / "m.npz", "--steps", 4, "--fields", "flow"
    if output_exists:
        supermesh(*command)
    monitor = loop.Monitor(callback=send_signal_at_step(2))
    monkeypatch.setattr(loop, "Monitor", lambda *_: monitor)
    status, _, messages = supermesh(*command)
    assert (status, messages.count("Interrupted")) == (expected_status, 1)


def test_interrupted_fine_tuning_preserves_its_unfinished_base(
    small_study, train_briefly, tmp_path
):
    path, base_path = tmp_path / "m.npz", tmp_path / "m.unfinished.npz"
    train_briefly(path)
    train_briefly(path, callback=send_signal_at_step(2))
    content = base_path.read_bytes()
    train(small_study, path, steps=4, from_model=base_path, callback=send_signal_at_step(1))
    assert base_path.read_bytes() == content


def test_diverged_training_preserves_the_finished_model(train_briefly, tmp_path):
    train_briefly(tmp_path / "m.npz")
    train_briefly(tmp_path / "m.npz", callback=send_signal_at_step(1))  # leaves a checkpoint
    content = (tmp_path / "m.npz").read_bytes()
    with pytest.raises(SuperMeshError, match=r"diverged.*unfinished\.npz.*m\.npz is unchanged\.$"):
        train_briefly(tmp_path / "m.npz", learning_rate=1e6)
    assert (tmp_path / "m.npz").read_bytes() == content


@pytest.mark.parametrize("cause", ["checkpoint", "interruption", "end"])
def test_full_disk_gives_one_message_and_preserves_the_model(
    train_briefly, tmp_path, monkeypatch, caplog, cause
):
    train_briefly(tmp_path / "m.npz")
    files = read_tree(tmp_path)
    if cause == "checkpoint":
        monkeypatch.setattr(loop, "Monitor", partial(loop.Monitor, checkpoint_interval=0))
    callback = send_signal_at_step(2) if cause == "interruption" else None
    with limit_file_size(50_000), pytest.raises(SuperMeshError) as failure:
        train_briefly(tmp_path / "m.npz", callback=callback)
    assert str(failure.value).count("Cannot write") == 1
    assert (read_tree(tmp_path), caplog.messages) == (files, [])


def test_failure_to_write_the_model_resumes_without_training(train_briefly, tmp_path):
    path, rows = tmp_path / "m.npz", []
    with pytest.raises(FileError, match="resume from"):
        train_briefly(path, callback=call_at_step(6, lambda: path.write_text("the user's")))
    assert path.read_text() == "the user's"
    path.unlink()
    assert not train_briefly(path, callback=rows.append).trained.training["interrupted"]
    assert rows == []


@pytest.mark.parametrize("name", ["m.npz", "m.npz.checkpoint"])
def test_foreign_file_is_replaced_only_with_force(train_briefly, tmp_path, name):
    (tmp_path / name).write_text("the user's")
    with pytest.raises(FileError, match="--force"):
        train_briefly(tmp_path / "m.npz", callback=pytest.fail)
    assert read_tree(tmp_path) == {name: b"the user's"}
    train_briefly(tmp_path / "m.npz", force=True)
    assert list(read_tree(tmp_path)) == ["m.npz"]


def test_fine_tuning_continues_from_the_weights_and_keeps_all_fingerprints(
    study, model_file, small_study, tmp_path
):
    base = load_model(model_file).trained.training
    child = train(small_study, tmp_path / "child.npz", steps=2, from_model=model_file).trained
    grandchild = train(small_study, steps=1, from_model=tmp_path / "child.npz").trained
    assert child.training["curve"][0][1] < 0.2 * base["curve"][0][1]
    expected = [*base["fingerprints"].items(), *child.training["fingerprints"].items()]
    assert sorted(map(tuple, grandchild.training["base_fingerprints"])) == sorted(expected)
    with pytest.raises(SuperMeshError, match="keeps the model's fields and network"):
        train(study, from_model=model_file, network="mgn")


def test_study_beyond_the_memory_limit_gives_the_same_model(train_briefly):
    in_memory, streamed = (train_briefly(memory=size).trained for size in (1, 1e-9))
    np.testing.assert_array_equal(flatten_weights(streamed), flatten_weights(in_memory))


@pytest.mark.parametrize("cell_type", ["tetra", "hexahedron"])
def test_training_learns_a_3d_study(tmp_path, cell_type):
    model = train(write_study(tmp_path, 4, 0, False, cell_type), steps=80, fields=["flow"])
    coarse, fine = build_run(0.5, "coarse", 9, cell_type), build_run(0.5, "fine", 9, cell_type)
    assert compute_relative_error(model.predict(coarse, fine)["flow"], fine["flow"]) < 0.12


@pytest.mark.parametrize("network", ["gcn", "sage", "gat", "gtr", "gin", "mgn", "default"])
def test_complementary_training_learns_and_its_file_predicts(small_study, tmp_path, network):
    path, method = tmp_path / "m.npz", "complementary" if network == "default" else "auto"
    model = train(small_study, path, steps=10, network=network, method=method, fields=["heat"])
    training, validation = model.trained.training, model.trained.validation
    assert training["stages"] == ["complementary"]
    (name,) = training["validation_cases"]
    coarse, fine = (pv.read(small_study / level / f"{name}.vtu") for level in ("coarse", "fine"))
    error = compute_relative_error(load_model(path).predict(coarse, fine)["heat"], fine["heat"])
    assert error == pytest.approx(validation["heat"]["model"], rel=1e-4)
    assert error < training["curve"][0][1]


def test_fixed_mesh_is_stored_and_a_linear_problem_on_it_is_exact(tmp_path):
    train(write_study(tmp_path, pairs=6, fixed_mesh=True), tmp_path / "m.npz", steps=5)
    model = load_model(tmp_path / "m.npz")
    coarse, fine = build_run(0.33, "coarse", 0), build_run(0.33, "fine", 0)
    result = model.predict(renumber_grid(coarse)[0])
    np.testing.assert_array_equal(result.points, fine.points)
    assert compute_relative_error(result["flow"], fine["flow"]) < 1e-4
    assert compute_relative_error(result["heat"], fine["heat"]) < 1e-3
    shuffled = renumber_grid(fine)[0]
    assert compute_relative_error(model.predict(coarse, shuffled)["flow"], shuffled["flow"]) < 1e-4
    assert model.predict(build_run(0.33, "coarse", 1)).n_cells != fine.n_cells


def test_training_learns_on_a_closed_surface(tmp_path):
    def build_sphere(level, index):
        count, gain = (10, 0.7) if level == "coarse" else (22, 1.0)
        sphere = pv.Sphere(theta_resolution=count + index, phi_resolution=count)
        sphere["u"] = gain * evaluate_wave(sphere.points, index / 8)
        return sphere.cast_to_unstructured_grid()

    model = train(write_pairs(tmp_path, 4, build_sphere), steps=100)
    coarse, fine = build_sphere("coarse", 1), build_sphere("fine", 1)
    assert compute_relative_error(model.predict(coarse, fine)["u"], fine["u"]) < 0.1


@pytest.mark.parametrize("shape", ["line", "polyhedron", "quadratic tetra", "tilted", "sphere"])
def test_model_predicts_on_its_refinement_of_any_cell_type(tmp_path, monkeypatch, shape):
    angle = 30 if shape == "tilted" else 0

    def build_grid(level, seed, phase=None):
        cell_count = (8 if shape in ("line", "tilted") else 3) * (1 if level == "coarse" else 2)
        if shape == "sphere":
            grid = pv.Sphere(theta_resolution=3 * cell_count + seed, phi_resolution=3 * cell_count)
        else:
            grid = build_box_of_type("quad" if shape == "tilted" else shape, cell_count, seed)
        grid.clear_data()
        gain = 0.7 if level == "coarse" else 1
        grid["u"] = gain * np.sin(grid.points @ [1, 2, 1] + (phase or seed / 9))
        return grid.cast_to_unstructured_grid().rotate_x(angle)

    monkeypatch.setitem(recipes.RECIPES, "default", recipes.TrainingRecipe(max_step_count=150))
    result = train(write_pairs(tmp_path, 4, build_grid)).predict(build_grid("coarse", 2, 0.15))
    expected = np.sin(result.rotate_x(-angle).points @ [1, 2, 1] + 0.15)
    assert compute_relative_error(result["u"], expected) < 0.15


def test_two_processes_under_torchrun_match_one_with_twice_the_batch(
    small_study, train_briefly, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["train", small_study, "-o", tmp_path / "m.npz", "--steps", "6", "--fields", "flow"]
    process = subprocess.run(
        [
            sys.executable,
            "-m",
            *launcher,
            f"--master-port={port}",
            "-m",
            "supermesh_core",
            *command,
        ],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert (process.returncode, process.stdout.count("Mean errors")) == (0, 1), process.stderr
    distributed, doubled, single = (
        flatten_weights(model.trained, with_band=False)
        for model in (load_model(tmp_path / "m.npz"), train_briefly(batch=2), train_briefly())
    )
    assert np.abs(distributed - doubled).max() < 0.02 * np.abs(distributed - single).max()
