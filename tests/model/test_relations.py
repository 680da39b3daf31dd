"""Relations that the training runs obey, their time range, and the convergence of a coarse run."""

from dataclasses import replace

import numpy as np
import pytest
import pyvista as pv
from shapes import build_box, evaluate_wave, write_series
from solver_writers import build_hexahedra, write_foam_file, write_openfoam

from supermesh_core import Model, Study, load_model, train
from supermesh_core.errors import OutOfRangeError
from supermesh_core.io.convergence import record_changes
from supermesh_core.io.results import read_result
from supermesh_core.model.range_check import find_time_violation
from supermesh_core.predictors.model_upgrade import upgrade_format


def compute_integral(grid, name):
    return grid.compute_cell_sizes()["Area"] @ grid[name]


def build_gas(phase, level, gas_constant=287):
    grid = build_box("quad", 6 if level == "coarse" else 18)
    centres, gain = grid.cell_centers().points, 0.7 if level == "coarse" else 1
    first, second, third = (gain * evaluate_wave(centres**n, phase + n) for n in (1, 2, 3))
    grid["a"], grid["b"] = 1.2 + 0.5 * first, 300 + 90 * second
    grid["c"] = gas_constant * grid["a"] * grid["b"]
    grid["x"], grid["y"] = 0.2 * third**2, 0.6 * (first * second) ** 2
    grid["z"] = 1 - grid["x"] - grid["y"]
    grid["capped"] = np.minimum((500 + 90 * phase) * centres[:, 0], 420)
    blob = np.exp(-(((centres[:, :2] - 0.5) * (3 + phase) * gain) ** 2).sum(1))
    grid["dye"] = blob / blob.mean()
    return grid


@pytest.fixture(scope="module")
def gas_model(tmp_path_factory):
    grids = {
        level: {str(phase): build_gas(phase, level) for phase in (0, 0.1, 0.2, 0.3)}
        for level in ("coarse", "fine")
    }
    path = tmp_path_factory.mktemp("gas") / "gas.npz"
    train(Study.from_grids(**grids), path, steps=8, weights_only=True)
    return load_model(path)


def test_relations_are_found_from_the_values(gas_model):
    found = {(r.type, "".join(sorted(r.coefficients))) for r in gas_model.trained.relations}
    laws = {item for item in found if item[0] != "bound"}
    assert laws == {("product", "abc"), ("sum", "xyz"), ("integral", "dye")}
    assert not {("bound", "a"), ("bound", "b"), ("bound", "dye")} & found
    assert "capped is at most the coarse maximum" in map(str, gas_model.trained.relations)


@pytest.mark.parametrize("gas_constant", [287, 297])
def test_prediction_obeys_the_relations(gas_model, gas_constant):
    coarse = build_gas(0.15, "coarse", gas_constant)
    result = gas_model.predict(coarse)
    np.testing.assert_allclose(result["c"], gas_constant * result["a"] * result["b"], rtol=1e-9)
    np.testing.assert_allclose(result["x"] + result["y"] + result["z"], 1, rtol=1e-9)
    assert min(result[name].min() for name in "xyz") >= 0
    assert result["capped"].max() <= 420
    assert compute_integral(result, "dye") == pytest.approx(1, rel=1e-9)
    unconstrained = Model("", replace(gas_model.trained, relations=())).predict(coarse)
    assert np.ptp(unconstrained["c"] / unconstrained["a"] / unconstrained["b"]) > 0.01


def test_relation_that_the_input_breaks_is_not_enforced(gas_model):
    coarse = build_gas(0.15, "coarse")
    coarse["c"] = coarse["c"] + 9000
    unconstrained = Model("", replace(gas_model.trained, relations=()))
    actual, expected = (m.predict(coarse, extrapolate=True) for m in (gas_model, unconstrained))
    np.testing.assert_array_equal(actual["c"], expected["c"])


def test_integral_is_not_enforced_on_a_part_of_the_domain(gas_model):
    half = build_gas(0.15, "fine").extract_cells(range(18 * 9))
    models = gas_model, Model("", replace(gas_model.trained, relations=()))
    actual, expected = (m.predict(build_gas(0.15, "coarse"), half, True) for m in models)
    np.testing.assert_array_equal(actual["dye"], expected["dye"])


def test_run_that_still_changes_is_refused(gas_model):
    def build_final_time(previous_phase):
        data = pv.MultiBlock({"volume": build_gas(0.15, "coarse")})
        record_changes(data, pv.MultiBlock({"volume": build_gas(previous_phase, "coarse")}))
        return data

    assert "supermesh_change" not in gas_model.predict(build_final_time(0.151)).field_data
    with pytest.raises(OutOfRangeError, match="has not converged"):
        gas_model.predict(build_final_time(0.6))
    changes = {field.name: 1.0 for field in gas_model.fields}
    transient = Model("", replace(gas_model.trained, max_changes=changes))
    assert transient.predict(build_final_time(0.6))["supermesh_status"] == "predicted"


def test_openfoam_iterations_report_their_change(shared_data):
    case = shared_data / "solver-files/openfoam_coarse"
    changes = [
        dict(entry.split(": ") for entry in read_result(case, step).field_data["supermesh_change"])
        for step in (1, -1)
    ]
    assert float(changes[0]["U"]) > float(changes[1]["U"])
    assert float(changes[1]["U"]) < 0.01


def write_heated_slab(directory, cell_count, wall_temperature, residual):
    """Write a steady case whose thermal layers the cell values do not resolve."""
    grid = build_hexahedra(*[np.linspace(0, 1, cell_count + 1)] * 2)
    x = grid.cell_centers().points[:, 0]
    grid["T"] = 300 + (wall_temperature - 300) * (np.exp(-8 * x) - np.exp(-8)) / (1 - np.exp(-8))
    patches = {"hot": ("wall", lambda c: c[0] < 1e-9), "cold": ("wall", lambda c: c[0] > 1 - 1e-9)}
    conditions = (
        f"hot {{ type fixedValue; value uniform {wall_temperature}; }}\n"
        "cold { type fixedValue; value uniform 300; }\nwalls { type zeroGradient; }"
    )
    write_openfoam(directory, grid, 40, patches=patches, conditions={"T": conditions})
    schemes = "ddtSchemes { default steadyState; }"
    write_foam_file(directory / "system/fvSchemes", "dictionary", schemes)
    line = "DILUPBiCGStab:  Solving for T, Initial residual = {:g}, Final residual = 1e-12\n".format
    log = f"Time = 39\n\n{line(0.5)}Time = 40\n\n{line(residual)}{line(1e-11)}End\n"
    (directory / "log.solver").write_text(log)
    return directory


@pytest.fixture(scope="module")
def slab_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slab")
    for level, cell_count in ("coarse", 4), ("fine", 12):
        for temperature in (340, 350, 360):
            write_heated_slab(directory / level / str(temperature), cell_count, temperature, 1e-5)
    return train(directory, steps=8, weights_only=True)


def test_prediction_stays_within_the_wall_temperatures(slab_model, tmp_path):
    assert "T is at most the coarse maximum on the patches" in map(
        str, slab_model.trained.relations
    )
    (group,) = slab_model.trained.groups
    weights = group.weights | {"primary": 1e3 * group.weights["primary"]}
    group = replace(group, weights=weights, refined_weights=None, interpolated=())
    overshooting = Model("", replace(slab_model.trained, groups=(group,)))
    coarse = read_result(write_heated_slab(tmp_path, 4, 345, 1e-5))
    bounded, unbounded = (overshooting.predict(c, None, True)["T"] for c in (coarse, coarse[0]))
    assert unbounded.max() > 345
    np.testing.assert_allclose(bounded, unbounded.clip(300, 345))


def test_run_with_a_large_final_residual_is_refused(slab_model, tmp_path):
    coarse = read_result(write_heated_slab(tmp_path / "converged", 4, 345, 2e-4))
    assert slab_model.predict(coarse)["supermesh_status"] == "predicted"
    with pytest.raises(OutOfRangeError, match=r"residual of T of 2\.0e-02; the limit is 3\.0e-04"):
        slab_model.predict(read_result(write_heated_slab(tmp_path / "stopped", 4, 345, 0.02)))


@pytest.mark.parametrize(("stem", "history"), [("flow", "history"), ("a", "a"), ("a", "a_history")])
def test_su2_history_gives_the_relative_residuals(tmp_path, stem, history):
    build_gas(0, "coarse").save(tmp_path / f"{stem}.vtu")
    (tmp_path / f"{history}.csv").write_text(
        '"Time_Iter","Outer_Iter","Inner_Iter",    "rms[Rho]"    ,       "CD"       \n'
        "  0,  0,  0,  -2.5,  0.1\n  0,  0,  1,  -1.5,  0.1\n  0,  0,  2,  -4.5,  0.1\n"
    )
    residuals = read_result(tmp_path / f"{stem}.vtu").field_data["supermesh_residuals"]
    assert residuals.tolist() == ["Rho: 0.001"]


def test_residuals_among_the_stored_changes_are_separated():
    header = {"format_version": 5, "predictors": {}, "max_changes": {"T": 0.1, "residual of T": 1}}
    header, _ = upgrade_format(header, {})
    assert (header["max_changes"], header["max_residuals"]) == ({"T": 0.1}, {"T": 1})


def test_time_outside_the_trained_series_is_named(tmp_path):
    for level in ("coarse", "fine"):
        (tmp_path / level).mkdir()
        for index in range(2):
            frames = {time: build_gas(0.1 * (index + time), level) for time in (1, 2)}
            write_series(tmp_path / level / f"run{index}.pvd", frames)
    model, coarse = train(tmp_path, fields=["a"], steps=1), build_gas(0.2, "coarse")
    for time, expected in (2, ()), (3, ("The time 3 is outside the trained range, 1 to 2.",)):
        coarse.field_data["TimeValue"] = [time]
        result = model.compute_result(coarse)
        assert result.warnings == expected
    assert pv.wrap(result.grid)["supermesh_predictor"].tolist() == [result.predictors["a"]]
    trained = replace(model.trained, validation={"a": {"model": 0.02}})
    assert find_time_violation(trained, 3, {"a": 0.05}) is None
    assert find_time_violation(trained, 2, {"a": 0.07}) is None
    assert "Train on pairs that reach this time" in find_time_violation(trained, 3, {"a": 0.07})
