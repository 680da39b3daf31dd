import json
from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv
from shapes import build_box, build_run, convert_to_mesh, renumber_grid, write_series
from studies import save_study, solve_case, solve_study

from supermesh_core import Model, evaluate, load_model, train
from supermesh_core.errors import FileError, StudyError, SuperMeshError
from supermesh_core.io.writing import write_result
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.study.evaluation.baselines import recover_patches
from supermesh_core.study.study import Study, TimeStep

MARKUP = "<script>alert(1)<$a_$"


def save_pair(directory, name, coarse, fine):
    for level, grid in (("coarse", coarse), ("fine", fine)):
        (directory / level).mkdir(exist_ok=True)
        write_result(grid, directory / level / f"{name}.vtu")


@pytest.fixture
def linear_study(tmp_path):
    """On the unit square the fine runs are `2 * slope * x`, and the coarse ones half of that."""
    for slope in (1, 2, 3, 4):
        coarse, fine = build_box("quad", 4), build_box("quad", 8)
        coarse[MARKUP], fine[MARKUP] = slope * coarse.points[:, 0], 2 * slope * fine.points[:, 0]
        save_pair(tmp_path, f"{MARKUP}{slope}", coarse, fine)
    return tmp_path


def test_error_measures_match_closed_forms(linear_study):
    evaluation = evaluate(linear_study, "interpolation", box=(0, 0.5, 0, 1, 0, 0))
    summary, x = evaluation.summary()[MARKUP], np.linspace(0, 1, 9)
    rms = np.sqrt(np.mean(x**2))
    means = {name: errors["bias"] for name, errors in summary["methods"]["SuperMesh"].items()}
    assert means == pytest.approx(
        {"rmse": 2.5 * rms, "relative_l2": rms / (2 * x.std()), "max_error": 2.5}
        | dict.fromkeys(("peak_error", "box_peak_error", "integral_error"), -0.5)
    )
    worst = summary["methods"]["SuperMesh"]["max_error"]
    assert (worst["worst"], worst["worst_case"]) == (4, f"{MARKUP}4")
    assert summary["methods"]["ridge regression"]["relative_l2"]["mean"] < 1e-4
    assert summary["best"] != "SuperMesh"


def test_one_factor_fit_excludes_the_scored_case(tmp_path):
    for name, load, factor in (("a", 1, 2), ("b", 2, 3)):
        coarse, fine = build_box("quad", 4), build_box("quad", 8)
        coarse["u"], fine["u"] = load * coarse.points[:, 0], load * factor * fine.points[:, 0]
        save_pair(tmp_path, name, coarse, fine)
    peaks = [
        c.fields["u"].methods["one factor"].peak_error
        for c in evaluate(tmp_path, "interpolation").cases
    ]
    assert peaks == pytest.approx([3 / 2 - 1, 2 / 3 - 1])


@pytest.mark.parametrize("cell_type", ["triangle", "tetra"])
def test_patch_recovery_reproduces_a_quadratic(cell_type):
    meshes = [convert_to_mesh(build_box(cell_type, cells, seed=1)) for cells in (5, 9)]
    pair = MeshPair(*meshes, "point", meshes[0].find_varying_axes("point"))
    coarse, fine = ((mesh.points**2 @ [[1], [-2], [3]]) for mesh in meshes)
    np.testing.assert_allclose(recover_patches(pair, coarse, is_averaged=False), fine, atol=0.01)


def test_training_pairs_are_recognised_by_content(study, model_file, tmp_path):
    coarse, fine = (pv.read(study / level / "run2.vtu") for level in ("coarse", "fine"))
    save_pair(tmp_path, "renamed", renumber_grid(coarse)[0], fine)
    with pytest.raises(StudyError, match="trained on every pair of this study: renamed"):
        evaluate(tmp_path, model_file)
    save_pair(tmp_path, "run2", build_run(0.45, "coarse", 50), build_run(0.45, "fine", 51))
    save_pair(
        tmp_path,
        "mm",
        build_run(0.45, "coarse", 50).scale(1000),
        build_run(0.45, "fine", 51).scale(1000),
    )
    evaluation = evaluate(tmp_path, model_file, solve_times=(1, 11))
    assert evaluation.trained_on == {"renamed": "run2"}
    assert ([case.name for case in evaluation.cases], list(evaluation.out_of_range)) == (
        ["mm", "run2"],
        ["mm"],
    )
    assert evaluation.payback().runs == np.ceil(
        (6 * 12 + evaluation.training["seconds"]) / evaluation.payback().saving_per_run
    )
    assert evaluation.payback().saving_per_run == pytest.approx(10, abs=0.5)


def test_command_writes_table_json_and_report_with_escaped_names(supermesh, linear_study):
    files = linear_study / "out.json", linear_study / "out.html"
    status, output, _ = supermesh(
        "evaluate", linear_study, "-m", "interpolation", "--json", files[0], "--report", files[1]
    )
    assert status == 0
    methods = [
        "SuperMesh",
        "interpolation",
        "3-nearest",
        "patch recovery",
        "one factor",
        "ridge regression",
    ]
    assert [line.split("  ")[0] for line in output.splitlines()[:7]] == [MARKUP, *methods]
    assert "The model is beaten here" in output
    assert list(json.loads(files[0].read_text())["fields"][MARKUP]["methods"]) == methods
    page = files[1].read_text()
    assert (
        "<script" in page,
        "&lt;script&gt;alert" in page,
        "http" in page.replace("http-equiv", "").split("base64")[0],
    ) == (False, True, False)
    assert page.count('src="data:image/png') == page.count("<img") == 3


def read_pair(study, name):
    return [pv.read(study / level / f"{name}.vtu") for level in ("coarse", "fine")]


def test_rescaled_and_rounded_training_pair_is_recognised(study, model_file):
    coarse, fine = read_pair(study, "run1")
    for grid in (coarse, fine):
        for name in ("flow", "heat"):
            grid[name] = np.char.mod("%.5e", 6.89 * grid[name]).astype(float)
    with pytest.raises(StudyError, match="trained on every pair of this study: psi"):
        evaluate(Study.from_grids({"psi": coarse}, {"psi": fine}), model_file)


def test_pairs_of_a_base_model_are_not_scored(study, model_file):
    coarse, fine = (
        {str(phase): build_run(phase, level, 20) for phase in (0.3, 0.5)}
        for level in ("coarse", "fine")
    )
    tuned = train(Study.from_grids(coarse, fine), from_model=model_file, steps=1)
    with pytest.raises(StudyError, match="trained on every pair of this study: run0, run1"):
        evaluate(study, tuned)


def test_format_1_model_matches_training_pairs_by_name(study, model_file):
    trained = load_model(model_file).trained
    training = trained.training | {"fingerprints": {}, "cases": ["run0"], "validation_cases": []}
    evaluation = evaluate(study, Model("old", replace(trained, training=training)))
    assert evaluation.trained_on == {"run0": "run0"}


def test_other_steps_of_a_trained_run_are_seen_but_a_shared_initial_state_is_not(tmp_path):
    for directory, speeds in (("trained", (1, 2)), ("new", (1, 1.5))):
        for level in ("coarse", "fine"):
            (tmp_path / directory / level).mkdir(parents=True)
            for speed in speeds:
                frames = {time: solve_case(speed * time, level) for time in (0, 0.13, 0.3)}
                write_series(tmp_path / directory / level / f"{directory}{speed}.pvd", frames)
    for training_step, step, expected in (("last", 1, [0.13]), ("all", "all", [0.13, 0.3])):
        model = train(tmp_path / "trained", step=training_step, steps=1, fields=["flow"])
        evaluation = evaluate(tmp_path / "new", model, step=step)
        assert [case.name for case in evaluation.cases] == [f"new1.5@{time}" for time in expected]


def test_faulty_truth_is_named_and_not_scored(supermesh, tmp_path):
    coarse, fine = solve_study(3)
    fine["é"], coarse["é"] = solve_case(0.3, "fine", 1e6), solve_case(0.3, "coarse")
    path = save_study(tmp_path, coarse, fine) / "scores.json"
    status, output, _ = supermesh("evaluate", tmp_path, "-m", "interpolation", "--json", path)
    assert status == 0
    assert "Excluded é: 'flow' is" in output
    scores = json.loads(path.read_bytes().decode("utf-8"))
    assert (list(scores["cases"]), list(scores["excluded"])) == (["run0", "run1", "run2"], ["é"])


def test_each_file_is_read_once_and_each_case_is_predicted_once(tmp_path, monkeypatch):
    calls = []
    for owner, name in ((TimeStep, "read_data"), (Model, "compute_result")):

        def record_call(*arguments, name=name, method=getattr(owner, name), **options):  # noqa: B008
            calls.append(name)
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, record_call)
    evaluate(save_study(tmp_path, *solve_study(7, 1)), "interpolation")
    assert (calls.count("read_data"), calls.count("compute_result")) == (14, 7)


def test_json_file_replaces_a_foreign_file_only_if_forced(tmp_path):
    study, path = Study.from_grids(*solve_study(1)), tmp_path / "notes.json"
    path.write_text("{}")
    with pytest.raises(FileError, match="force"):
        evaluate(study, "interpolation", json_file=path)
    assert path.read_text() == "{}"
    evaluate(study, "interpolation", json_file=path, force=True)
    assert json.loads(path.read_text())["model"] == "interpolation"


@pytest.mark.parametrize(
    "arguments",
    [{"model": 3}, {"box": "all"}, {"box": (1, 0) * 3}, {"solve_times": 5}, {"fields": ["flow"]}],
)
def test_invalid_arguments_are_refused(arguments):
    with pytest.raises(SuperMeshError, match="must"):
        evaluate(Study.from_grids(*solve_study(1)), **{"model": "interpolation"} | arguments)
