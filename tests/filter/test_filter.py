"""The filters in plain VTK."""

import os
import shutil

import numpy as np
import pytest
import pyvista as pv
from shapes import FORMAT_1_DIRECTORY, build_box, build_run, get_sample_path
from vtkmodules.vtkFiltersCore import vtkCellCenters

from supermesh_core import SuperMeshFilter, load_model, train
from supermesh_core.filter import SuperMeshErrorFilter
from supermesh_core.filter.catalogue import GENERAL_MODELS, HEADINGS, list_model_choices
from supermesh_core.storage import list_bundled_models


def build_filter(coarse, model=None):
    algorithm = SuperMeshFilter()
    algorithm.SetInputDataObject(0, coarse)
    if model:
        algorithm.SetModel(model)
    return algorithm


def compute_output(algorithm):
    with pv.VtkErrorCatcher(send_to_logging=False):
        algorithm.Update()
    return pv.wrap(algorithm.GetOutputDataObject(0)).copy()


def get_warning(algorithm):
    return algorithm.GetOutputDataObject(1).GetColumn(0).GetValue(0)


def build_blocks(cell_count, offset=0.0):
    """Return two touching parts whose linear field `T` jumps by 10, and a patch."""
    grid = build_box("hexahedron", cell_count)
    is_upper = grid.cell_centers().points[:, 1] > 0.5
    blocks = {"lower": grid.extract_cells(~is_upper), "upper": grid.extract_cells(is_upper)}
    for index, block in enumerate(blocks.values()):
        block["T"] = block.points[:, 0] + 10 * index + offset
    floor = pv.Plane(
        center=(0.5, 0, 0.5), direction=(0, 1, 0), i_resolution=cell_count, j_resolution=cell_count
    )
    floor.clear_data()
    return pv.MultiBlock({**blocks, "boundary": pv.MultiBlock({"floor": floor})})


@pytest.fixture
def algorithm(model_file):
    return build_filter(build_run(0.5, "coarse", 3), model_file)


def test_filter_equals_predict_with_and_without_a_fine_mesh(algorithm, model_file):
    model, coarse = load_model(model_file), build_run(0.5, "coarse", 3)
    assert compute_output(algorithm) == model.predict(coarse)
    fine = build_run(0.5, "fine", 4)
    algorithm.SetInputDataObject(1, fine)
    assert compute_output(algorithm) == model.predict(coarse, fine)
    assert get_warning(algorithm) == ""


def test_failure_empties_downstream_filters_and_extrapolation_is_flagged(algorithm):
    downstream = vtkCellCenters()
    downstream.SetInputConnection(algorithm.GetOutputPort())
    point_count = compute_output(downstream).n_points
    algorithm.SetInputDataObject(0, build_run(0.5, "coarse", 3).scale(1000))
    assert compute_output(downstream).n_points == 0 < point_count
    (status,) = compute_output(algorithm).field_data["supermesh_status"]
    assert status.startswith("error: The input is outside the model's range")
    algorithm.SetExtrapolate(True)
    assert compute_output(downstream).n_points == point_count
    assert "EXTRAPOLATED" in get_warning(algorithm)
    assert algorithm.GetReport().startswith("Extrapolated")


def test_changed_model_file_is_read_again(algorithm, model_file, study, tmp_path):
    path = shutil.copy(model_file, tmp_path)
    os.utime(path, (0, 0))
    algorithm.SetModel(path)
    previous_flow = compute_output(algorithm)["flow"]
    train(study, path, steps=2)
    algorithm.Modified()
    assert not np.allclose(compute_output(algorithm)["flow"], previous_flow)


def test_paper_network_gives_the_command_line_result(supermesh, tmp_path):
    model, coarse = FORMAT_1_DIRECTORY / "mgn.npz", FORMAT_1_DIRECTORY / "mgn-coarse.vtu"
    assert supermesh("predict", coarse, "-m", model, "-o", tmp_path / "fine.vtu")[0] == 0
    assert compute_output(build_filter(pv.read(coarse), model)) == pv.read(tmp_path / "fine.vtu")


@pytest.mark.parametrize(
    ("sample", "model", "active_array"),
    [
        ("bracket", "stress-3d", "von_mises"),
        ("stress-2d", "stress-2d", "von_mises"),
        ("field-2d", "field-2d", "gradient_magnitude"),
    ],
)
def test_default_model_is_the_general_model_that_fits(sample, model, active_array):
    algorithm = build_filter(pv.read(get_sample_path(sample)))
    output = compute_output(algorithm)
    assert list(output.field_data["supermesh_model"]) == [model]
    assert output.active_scalars_name == active_array
    assert algorithm.GetModelDescription().startswith(f"{model}: a general model")


def test_default_model_falls_back_to_interpolation_and_gives_the_cause():
    coarse = build_box("hexahedron", 8)
    coarse["von_mises"] = 1 + coarse.points[:, 0]
    algorithm = build_filter(coarse)
    assert list(compute_output(algorithm).field_data["supermesh_status"]) == ["interpolated"]
    assert "only interpolated. stress-3d: The input is outside" in algorithm.GetReport()
    assert "only interpolated" in get_warning(algorithm)


def test_model_file_takes_precedence_over_the_automatic_choice(model_file):
    algorithm = build_filter(build_run(0.5, "coarse", 3))
    algorithm.SetModelFile(model_file)
    assert list(compute_output(algorithm).field_data["supermesh_model"]) == [model_file.stem]


def test_model_list_separates_the_general_models():
    choices = list_model_choices()
    first, second = map(choices.index, HEADINGS)
    range_types = {
        name: load_model(name).trained.groups[0].ranges.range_type for name in list_bundled_models()
    }
    general_names = {name for name in range_types if range_types[name] == "general"}
    assert set(choices[first + 1 : second]) == general_names == set(GENERAL_MODELS)
    assert set(choices[second + 1 :]) == set(range_types) - general_names


def test_output_type_follows_the_input_also_after_a_failure():
    algorithm = build_filter(build_blocks(2), "interpolation")
    output = compute_output(algorithm)
    assert (output.keys(), output["boundary"].keys()) == (["lower", "upper", "boundary"], ["floor"])
    np.testing.assert_allclose(output["upper"]["T"], output["upper"].points[:, 0] + 10)
    algorithm.SetModel("step")
    output = compute_output(algorithm)
    assert output.n_blocks == 0
    assert output.field_data["supermesh_status"][0].startswith("error: There is no cell array")
    algorithm.SetInputDataObject(0, pv.read(get_sample_path("step")))
    assert isinstance(compute_output(algorithm), pv.UnstructuredGrid)


@pytest.mark.parametrize("fine_cell_count", [4, 6], ids=["same mesh", "other mesh"])
def test_error_filter_keeps_blocks_and_both_sides_of_a_jump(fine_cell_count):
    prediction, errors = build_filter(build_blocks(2), "interpolation"), SuperMeshErrorFilter()
    errors.SetInputConnection(0, prediction.GetOutputPort())
    errors.SetInputDataObject(1, build_blocks(fine_cell_count, offset=0.25))
    output = compute_output(errors)
    assert output.keys() == ["lower", "upper", "boundary"]
    for name in ("lower", "upper"):
        np.testing.assert_allclose(output[name]["T_error"], -0.25, atol=1e-6)
    for name in ("T_rmse", "T_interpolation_rmse"):
        assert output.field_data[name][0] == pytest.approx(0.25)
    assert "RMSE: 0.25 (0.25)" in errors.GetReport()


def test_parameter_outside_its_trained_range_is_reported(tmp_path):
    model = load_model("step")
    model.trained.parameter_ranges["inflow"] = (8.0, 20.0)
    model.save(tmp_path / "step.npz")
    algorithm = build_filter(pv.read(get_sample_path("step")), tmp_path / "step.npz")
    assert "Parameter inflow: 8 to 20" in algorithm.GetModelDescription()
    algorithm.SetParameter("Inflow", "25")
    (warning,) = compute_output(algorithm).field_data["supermesh_warnings"]
    assert warning == "The parameter inflow = 25 is outside its trained range, 8 to 20."
    algorithm.ClearParameters()
    assert "supermesh_warnings" not in compute_output(algorithm).field_data
