import numpy as np
import pytest
import pyvista as pv
from shapes import (
    add_mid_edge_points,
    build_box,
    build_mesh_with_gap,
    build_run,
    get_sample_path,
    renumber_grid,
)
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core import load_model
from supermesh_core.datasets.plates import PROBLEMS
from supermesh_core.errors import FieldError, MeshError, OutOfRangeError
from supermesh_core.mesh import cells, pair
from supermesh_core.predictors.metrics import compute_relative_error


@pytest.fixture
def model(model_file):
    return load_model(model_file)


@pytest.fixture
def case():
    """One that the model has not seen."""
    return build_run(0.45, "coarse", seed=50), build_run(0.45, "fine", seed=51)


def assert_same(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.ptp(expected))


def test_point_and_cell_fields_come_out_as_they_went_in_and_beat_interpolation(model, case):
    coarse, fine = case
    result, interpolated = (
        model.predict(coarse, fine),
        load_model("interpolation").predict(coarse, fine),
    )
    assert (result.point_data["flow"].dtype, result.cell_data["heat"].dtype) == (np.float32, float)
    for name in ("flow", "heat"):
        assert compute_relative_error(result[name], fine[name]) < 0.2 * compute_relative_error(
            interpolated[name], fine[name]
        )
    assert not result["flow"][:, 2].any()
    field_strings = {name: list(lines) for name, lines in result.field_data.items()}
    assert len(field_strings.pop("supermesh_expected_error")) == 2
    assert field_strings == {
        "supermesh_predictor": ["network", "network"],
        "supermesh_model": ["waves"],
        "supermesh_status": ["predicted"],
        "supermesh_predicted": ["flow", "heat"],
    }


def test_inputs_are_unchanged_and_the_fine_mesh_s_arrays_are_ignored(model, case):
    coarse, fine = case
    fine["secret"] = np.ones(fine.n_points)
    copies = coarse.copy(), fine.copy()
    result = model.predict(coarse, fine)
    assert "secret" not in result.array_names
    np.testing.assert_array_equal(
        result["flow"], model.predict(coarse, build_box("triangle", 15, 51))["flow"]
    )
    result.points += 1
    assert (coarse, fine) == copies


def test_plain_vtk_in_gives_plain_vtk_out(model, case):
    coarse = vtkUnstructuredGrid()
    coarse.DeepCopy(case[0])
    result = model.predict(coarse)
    assert type(result).__module__.startswith("vtkmodules")
    assert pv.wrap(result) == model.predict(case[0])


def test_other_arrays_are_interpolated_and_listed(model, case):
    coarse, fine = case
    coarse.point_data["x"] = coarse.points[:, 0]
    coarse.point_data["broken"] = np.full(coarse.n_points, np.nan)
    coarse.point_data["heat"] = np.zeros(coarse.n_points)  # as a reader's copy of the cell array
    result = model.predict(coarse, fine)
    assert_same(result["x"], fine.points[:, 0])
    assert set(result.point_data) == {"flow", "flow_band", "x", "supermesh_outside"}
    assert list(result.field_data["supermesh_interpolated"]) == ["x"]
    assert list(result.field_data["supermesh_skipped"]) == ["broken"]


@pytest.mark.parametrize("seed", range(3))
def test_load_size_zero_level_and_position_drop_out(model, case, seed):
    coarse, fine = case
    expected = model.predict(coarse, fine)
    random = np.random.default_rng(seed)
    factor, shift = 10 ** random.uniform(-6, 9), random.normal(0, 1e3, 3)
    coarse["flow"], coarse["heat"] = coarse["flow"] * factor, (coarse["heat"] + 1e5) * factor
    result = model.predict(coarse.translate(shift), fine.translate(shift), extrapolate=True)
    assert_same(result["flow"] / factor, expected["flow"])
    assert_same(result["heat"] / factor - 1e5, expected["heat"])


@pytest.mark.parametrize("jitter", [None, 5])
def test_numbering_does_not_matter_even_where_distances_tie(model, jitter):
    coarse, fine = build_run(0.5, "coarse", jitter), build_box("triangle", 12, jitter)
    expected = model.predict(coarse, fine)
    shuffled, points, order = renumber_grid(fine, 1)
    result = model.predict(renumber_grid(coarse, 2)[0], shuffled)
    assert_same(result["flow"], expected["flow"][points])
    assert_same(result["heat"], expected["heat"][order])


def test_pieces_give_the_same_as_the_whole(model, case):
    halves = [
        pv.MultiBlock(
            [
                grid.extract_cells(grid.cell_centers().points[:, 0] < 0.5, invert=side)
                for side in (False, True)
            ]
        )
        for grid in case
    ]
    expected, result = model.predict(*case), model.predict(*halves)
    same_point = [expected.find_closest_point(point) for point in result.points]
    assert result.n_points > expected.n_points
    assert_same(result["flow"], expected["flow"][same_point])


@pytest.mark.parametrize("max_cached_nodes", [0, 10**6])
def test_blocks_and_chunks_change_nothing(model_file, case, monkeypatch, max_cached_nodes):
    expected = load_model(model_file).predict(*case)
    monkeypatch.setattr(pair, "NODE_CHUNK_SIZE", 37)
    monkeypatch.setattr(pair, "MAX_CACHED_NODES", max_cached_nodes)
    monkeypatch.setattr(cells, "CHUNK_SIZE", 29)
    result = load_model(model_file).predict(*case)
    for name in ("flow", "heat", "flow_band"):
        assert_same(result[name], expected[name], 1e-6)


def test_neighbours_are_found_once_but_again_when_a_mesh_changes(
    model, model_file, case, monkeypatch
):
    coarse, fine = case
    searches, find = [], pair.Upsampler.from_search
    monkeypatch.setattr(
        pair.Upsampler, "from_search", lambda *arguments: searches.append(1) or find(*arguments)
    )
    first = model.predict(coarse, fine)
    coarse["flow"] *= 1.25
    assert_same(model.predict(coarse, fine.copy())["flow"], 1.25 * first["flow"])
    assert len(searches) == 2  # one for points and one for cells
    np.asarray(fine.points)[100, 0] += 0.01  # VTK does not notice this
    assert model.predict(coarse, fine) == load_model(model_file).predict(coarse, fine)


def test_constant_fields_pass_through(model, case):
    coarse, fine = case
    coarse["flow"] *= 0
    coarse["heat"] = np.full(coarse.n_cells, 293.15)
    result = model.predict(coarse, fine)
    assert not result["flow"].any()
    np.testing.assert_allclose(result["heat"], 293.15)


def test_arrays_of_other_names_keep_them(model, case):
    coarse, fine = case
    expected = model.predict(coarse, fine)
    coarse.rename_array("heat", "T [K]")
    with pytest.raises(FieldError, match=r"no cell array 'heat'.*cell arrays 'T \[K\]'"):
        model.predict(coarse, fine)
    result = model.predict(coarse, fine, fields={"heat": "T [K]"})
    np.testing.assert_array_equal(result["T [K]"], expected["heat"])


def test_unfit_fields_and_meshes_are_named(model, case):
    coarse, fine = case
    for values, cause in [
        (np.ones((coarse.n_cells, 2)), "has 2 components"),
        (np.arange(coarse.n_cells), "not real numbers"),
        (
            np.where(np.arange(coarse.n_cells) == 5, np.inf, 1.0),
            "infinite values: 1 of 72.*index 5",
        ),
    ]:
        coarse.cell_data["heat"] = values
        with pytest.raises(FieldError, match=cause):
            model.predict(coarse, fine)
    with pytest.raises(MeshError, match="is 2D, in the x-y plane, but the mesh is 3D"):
        model.predict(build_run(0.5, "coarse", cell_type="tetra"), extrapolate=True)


@pytest.mark.parametrize("shape", ["bodies", "slit", "contact", "pin in a hole"])
def test_a_network_takes_nothing_from_across_a_gap(shape):
    (coarse, side), (fine, _) = (build_mesh_with_gap(shape, level) for level in (1, 3))
    coarse["von_mises"] = 1 + 100 * side(coarse, "point")
    model = load_model("plate-geometry")
    weights = model.trained.groups[0].weights
    weights["primary"] = 0 * weights["primary"]  # leaves the upsampler and the slopes
    result = model.predict(coarse, fine, extrapolate=True)
    settled = (fine.points[:, 1] > 0.7) | (shape != "slit")
    assert_same(result["von_mises"][settled], 1 + 100 * side(fine, "point")[settled])


def test_names_match_regardless_of_case_and_spaces_unless_ambiguous(model, case):
    coarse, fine = case
    expected = model.predict(coarse, fine)
    coarse.rename_array("heat", " HEAT")
    np.testing.assert_array_equal(model.predict(coarse, fine)[" HEAT"], expected["heat"])
    coarse.cell_data["Heat"] = -coarse[" HEAT"]
    with pytest.raises(FieldError, match="could be any of ' HEAT', 'Heat'"):
        model.predict(coarse, fine)
    result = model.predict(coarse, fine, fields={"Heat": " HEAT"})
    np.testing.assert_array_equal(result[" HEAT"], expected["heat"])


def test_input_outside_the_range_is_refused_with_its_cause_unless_extrapolating():
    model = load_model("plate-geometry")
    coarse, fine = (
        pv.read(get_sample_path("plate-geometry", level)) for level in ("coarse", "fine")
    )
    scrambled = coarse.copy()
    scrambled["von_mises"] = np.random.default_rng(0).permutation(coarse["von_mises"])
    close_holes = [PROBLEMS["plate-geometry"].solve_run(size, "coarse") for size in (0.042, 0.044)]
    blank = build_box("triangle", 60).scale((0.25, 0.5, 1))
    for grid, mesh, cause in [
        (coarse.scale(1000), None, "mm against m"),
        (fine, None, "coarse mesh has 7,"),
        (coarse, coarse, "1.0 times finer"),
        (coarse, blank, "fine mesh from another case"),
        (scrambled, fine, "differs between neighbours"),
        (pv.read(get_sample_path("plate-angle")), None, "'von_mises'"),
        (close_holes[0], None, "narrower than its cells"),
        (close_holes[1], None, "pattern of 'von_mises'"),
        (add_mid_edge_points(coarse), fine, "another type or order of element"),
    ]:
        with pytest.raises(OutOfRangeError, match=cause):
            model.predict(grid, mesh)
        result = model.predict(grid, mesh, extrapolate=True)
        assert result.field_data["supermesh_status"][0].startswith("extrapolated: ")
        assert result["von_mises"].min() > 0
