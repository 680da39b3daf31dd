import numpy as np
import pytest
import pyvista as pv
from shapes import get_sample_path

from supermesh_core import load_model
from supermesh_core.datasets.plates import PROBLEMS
from supermesh_core.io.results import read_result
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.storage import list_bundled_models

LIMITS = {
    "step": {"U": 0.01, "p": 0.012, "k": 0.012},
    "bracket": {"displacement": 0.04, "stress": 0.08, "von_mises": 0.08},
}


def test_bundled_models_are_under_two_megabytes():
    assert max(path.stat().st_size for path in list_bundled_models().values()) < 2e6


@pytest.mark.parametrize("name", LIMITS)
def test_error_on_solver_test_cases(shared_data, name):
    model, errors = load_model(name), []
    for case in (f"case_{index:03d}" for index in range(20, 30)):
        assert (
            case not in model.trained.training["cases"] + model.trained.training["validation_cases"]
        )
        coarse, fine = (
            pv.read(shared_data / name / level / f"{case}.vtu") for level in ("coarse", "fine")
        )
        result = model.predict(coarse, fine)
        errors.append(
            [compute_relative_error(result[field], fine[field]) for field in LIMITS[name]]
        )
    np.testing.assert_array_less(np.mean(errors, 0), list(LIMITS[name].values()))


def test_step_model_has_no_outlier_at_neighbour_ties(shared_data):
    for case in ("case_022.vtu", "case_026.vtu", "case_028.vtu"):
        coarse, fine = (
            pv.read(shared_data / "step" / level / case) for level in ("coarse", "fine")
        )
        errors = load_model("step").predict(coarse, fine)["U"] - fine["U"]
        assert np.abs(errors).max() < 0.03 * fine["U"].max()


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("plate-angle", 71.3, 2e-3),
        ("plate-geometry", 0.0313, 0.04),
        ("plate-poisson", 0.0313, 0.02),
    ],
)
def test_error_on_a_newly_solved_plate(name, value, limit):
    coarse, fine = (PROBLEMS[name].solve_run(value, level) for level in ("coarse", "fine"))
    field = PROBLEMS[name].field
    assert (
        compute_relative_error(load_model(name).predict(coarse, fine)[field], fine[field]) < limit
    )


@pytest.mark.parametrize("name", ["plate-geometry", "step", "bracket"])
def test_error_on_a_refined_mesh_is_half_that_of_interpolation(name):
    coarse, fine = pv.read(get_sample_path(name)), pv.read(get_sample_path(name, "fine"))
    model, interpolator = load_model(name), load_model("interpolation")
    result = model.predict(coarse)
    positions = result.cell_centers().points if name == "step" else result.points
    truth = pv.PolyData(positions).sample(fine.cell_data_to_point_data())
    is_inside, interpolated = truth["vtkValidPointMask"] == 1, interpolator.predict(coarse, result)
    assert is_inside.mean() > 0.9
    for field in model.fields:
        model_error, interpolation_error = (
            compute_relative_error(grid[field.name][is_inside], truth[field.name][is_inside])
            for grid in (result, interpolated)
        )
        assert model_error < 0.5 * interpolation_error


@pytest.mark.parametrize("case", ["openfoam_coarse", "openfoam_decomposed"])
def test_openfoam_case_predicts_like_its_vtu(shared_data, case):
    model, fine = load_model("step"), pv.read(shared_data / "step/fine/case_000.vtu")
    expected = model.predict(pv.read(shared_data / "step/coarse/case_000.vtu"), fine)
    result = model.predict(
        read_result(next((shared_data / "solver-files" / case).glob("*.foam"))), fine
    )
    for field in ("U", "p", "k"):
        assert compute_relative_error(result.cell_data[field], expected[field]) < 1e-4


@pytest.mark.parametrize("name", ["cylinder", "kolmogorov"])
def test_flow_model_sharpens_its_sample(name):
    coarse, field = pv.read(get_sample_path(name)), "U" if name == "cylinder" else "vorticity"
    predicted = load_model(name).predict(coarse)
    interpolated = load_model("interpolation").predict(coarse, predicted)
    assert 0.1 < compute_relative_error(interpolated[field], predicted[field]) < 0.6
    assert np.abs(predicted[field]).max() > np.abs(interpolated[field]).max()
