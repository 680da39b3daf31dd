"""The networks of the general models, on parts that they were not trained on."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import pyvista as pv
import skfem
from scipy.stats import special_ortho_group
from shapes import add_mid_edge_points, build_box, convert_to_mesh, get_sample_path, renumber_grid

from supermesh_core import Model, load_model, train
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.fem import LinearElements, compute_equivalent_scalar
from supermesh_core.datasets.generate import Recipe
from supermesh_core.datasets.reference_problems import REFERENCE_PROBLEMS
from supermesh_core.errors import FieldError, MeshError, OutOfRangeError, StudyError
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.model.inputs import CONVERGED_GAIN
from supermesh_core.predictors.metrics import compute_peak_error, compute_relative_error

FIELDS = {"stress-2d": "von_mises", "stress-3d": "von_mises", "field-2d": "gradient_magnitude"}


@cache
def solve_test_parts(name):
    """Return (coarse, fine) for four loads on each of a few parts of the test families."""
    pairs = []
    for index in range(3 if "3d" in name else 18):
        Recipe(name).load_solver()(case := Case(index, is_test=True))
        pairs += zip(case.results["coarse"], case.results["fine"], strict=True)
    return pairs


def load_network(name):
    """Return the model without its step to the converged value, to compare it with fine runs."""
    trained = load_model(name).trained
    training = {key: value for key, value in trained.training.items() if key != CONVERGED_GAIN}
    return Model(name, replace(trained, training=training))


def copy_with_array(grid, name, values, association="point"):
    grid = grid.copy()
    grid.clear_data()
    getattr(grid, f"{association}_data")[name] = values
    return grid


@pytest.mark.parametrize("name", FIELDS)
def test_unseen_families_are_accepted_sharpened_and_in_the_band(name):
    field, rows = FIELDS[name], []
    model, interpolator = load_network(name), load_model("interpolation")
    for coarse, fine in solve_test_parts(name):
        predicted, interpolated = (m.predict(coarse, fine) for m in (model, interpolator))
        in_band = np.abs(predicted[field] - fine[field]) <= predicted[f"{field}_band"]
        errors = [compute_relative_error(g[field], fine[field]) for g in (predicted, interpolated)]
        rows.append(
            [*errors, abs(compute_peak_error(predicted[field], fine[field])), in_band.mean()]
        )
    model_error, interpolation_error, peak_error, coverage = np.mean(rows, 0)
    assert model_error < 0.5 * interpolation_error
    assert peak_error < 0.1
    assert 0.8 < coverage < 0.97


@pytest.mark.parametrize("name", FIELDS)
def test_prediction_is_invariant_to_position_rotation_units_load_and_numbering(name):
    field, model, (coarse, fine) = FIELDS[name], load_model(name), solve_test_parts(name)[8]
    expected = model.predict(coarse, fine)
    rotation = special_ortho_group.rvs(3, random_state=1) * (1, 1, -1)  # includes a reflection
    (coarse, *_), (fine, order, _) = renumber_grid(coarse), renumber_grid(fine)
    for grid in (coarse, fine):
        grid.points = 250 * grid.points @ rotation + (1e3, -40, 7)
    coarse[field] = coarse[field] * 3e8
    result = model.predict(coarse, fine)
    for array in (field, f"{field}_band"):
        actual = result[array] / 3e8
        np.testing.assert_allclose(
            actual, expected[array][order], atol=1e-4 * expected[field].max()
        )


@pytest.mark.parametrize(("name", "cell_type"), [("stress-2d", "triangle"), ("stress-3d", "tetra")])
def test_prediction_is_rotation_invariant_with_tied_distances(name, cell_type):
    coarse, model = build_box(cell_type, 8), load_model(name)
    coarse["von_mises"] = 1 + np.exp(-4 * (coarse.points**2).sum(1))
    rotated = coarse.rotate_vector((1, 2, 3), 40)
    results = (model.predict(grid, refinement=2)["von_mises"] for grid in (coarse, rotated))
    np.testing.assert_allclose(*results, atol=1e-4)


def mark_expected_failure(value, reason):
    return pytest.param(value, marks=pytest.mark.xfail(reason=reason, strict=True))


THICK_CYLINDER = "thick cylinder under pressure"


@pytest.mark.parametrize(
    "label",
    [
        *(label for label in REFERENCE_PROBLEMS if label != THICK_CYLINDER),
        mark_expected_failure(THICK_CYLINDER, "10% too high"),
    ],
)
def test_peaks_match_analytic_solutions(label):
    problem = REFERENCE_PROBLEMS[label]
    coarse, field = (
        problem.solve_on_mesh(problem.build_mesh(problem.cells_per_circle[1])),
        FIELDS[problem.model],
    )
    result = load_model(problem.model).compute_result(copy_with_array(coarse, field, coarse[field]))
    assert result.list_messages()[0].startswith("Not re-solved, since it has no")
    assert pv.wrap(result.grid)[field].max() == pytest.approx(problem.peak, rel=0.08)


def test_thick_cylinder_has_its_peak_within_the_band():
    problem = REFERENCE_PROBLEMS[THICK_CYLINDER]
    coarse = problem.solve_on_mesh(problem.build_mesh(32))
    result = load_model("stress-3d").predict(
        copy_with_array(coarse, "von_mises", coarse["von_mises"])
    )
    stress = result["von_mises"]
    assert stress.max() == pytest.approx(
        problem.peak, abs=float(result["von_mises_band"][stress.argmax()])
    )


def test_exact_nodal_values_are_refused_or_stay_within_the_band():
    mesh, model = REFERENCE_PROBLEMS["spherical cavity"].build_mesh(12), load_model("stress-3d")
    radii = np.linalg.norm(mesh.points, axis=1)
    result = model.predict(mesh.build_grid(von_mises=1 + radii**-3), extrapolate=True)
    assert result["supermesh_status"][0].startswith("extrapolated")
    assert (result["von_mises"] - result["von_mises_band"]).max() < 2.001


def test_network_beats_interpolation_on_the_unseen_bracket():
    coarse, fine = (pv.read(get_sample_path("bracket", level)) for level in ("coarse", "fine"))
    model_error, interpolation_error = (
        compute_relative_error(model.predict(coarse, fine)["von_mises"], fine["von_mises"])
        for model in (load_network("stress-3d"), load_model("interpolation"))
    )
    assert model_error < 0.6 * interpolation_error


@pytest.mark.parametrize(
    "name", ["stress-2d", mark_expected_failure("stress-3d", "0.73 of interpolation's error")]
)
def test_element_values_give_element_values(name):
    model, rows = load_network(name), []
    for coarse, fine in solve_test_parts(name)[::4]:
        cell_input, truth = (
            copy_with_array(
                coarse, "von_mises", compute_equivalent_scalar(coarse["element_components"]), "cell"
            ),
            fine["element_magnitude"],
        )
        predicted, interpolated = (
            m.predict(cell_input, fine) for m in (model, load_model("interpolation"))
        )
        assert not predicted.point_data
        errors = [
            compute_relative_error(g.cell_data["von_mises"], truth)
            for g in (predicted, interpolated)
        ]
        rows.append(
            [
                *errors,
                (np.abs(predicted["von_mises"] - truth) <= predicted["von_mises_band"]).mean(),
            ]
        )
    model_error, interpolation_error, coverage = np.mean(rows, 0)
    assert model_error < 0.7 * interpolation_error
    assert 0.8 < coverage < 0.97


def test_solver_array_name_is_matched_unless_ambiguous():
    model, (coarse, _) = load_model("stress-2d"), solve_test_parts("stress-2d")[4]
    expected, renamed = (
        model.predict(coarse)["von_mises"],
        copy_with_array(coarse, "S_Mises", coarse["von_mises"]),
    )
    renamed["TOSTRAIN_Mises"] = renamed["STRESS_sgMises"] = coarse["von_mises"] / 2
    np.testing.assert_array_equal(model.predict(renamed)["S_Mises"], expected)
    renamed["vonmises_stress"] = coarse["von_mises"]
    with pytest.raises(FieldError, match="could be any of 'S_Mises', 'vonmises_stress'"):
        model.predict(renamed)


def add_smooth_stress(grid):
    return copy_with_array(grid, "von_mises", 1 + grid.points[:, 0] ** 2)


@pytest.mark.parametrize(
    ("modify_input", "cause"),
    [
        (add_mid_edge_points, "100% of the coarse cells are no linear triangles"),
        (
            lambda _: add_smooth_stress(build_box("quad", 12)),
            "100% of the coarse cells are no linear triangles",
        ),
        (lambda grid: grid.warp_by_scalar(factor=0.1, normal=(0, 0, 1)), "curved surface"),
        (lambda grid: grid.scale((1, 0.1, 1)), "longer than wide"),
        (
            lambda grid: copy_with_array(grid, "von_mises", grid["von_mises"] - 1.3),
            "negative values",
        ),
        (
            lambda grid: copy_with_array(
                grid, "von_mises", np.random.default_rng(0).random(169) ** 9
            ),
            "between neighbours",
        ),
        (lambda _: add_smooth_stress(build_box("triangle", 3)), "has 18 cells"),
    ],
)
def test_unsupported_input_is_refused(modify_input, cause):
    model, coarse = load_model("stress-2d"), add_smooth_stress(build_box("triangle", 12, seed=0))
    assert model.predict(coarse)["supermesh_status"][0] == "predicted"
    with pytest.raises(OutOfRangeError, match=cause):
        model.predict(modify_input(coarse))


def test_fine_mesh_and_the_dimension_are_checked():
    model, coarse = load_model("stress-2d"), add_smooth_stress(build_box("triangle", 12, seed=0))
    with pytest.raises(OutOfRangeError, match="100% of the fine cells"):
        model.predict(coarse, build_box("quad", 40))
    with pytest.raises(OutOfRangeError, match="times finer"):
        model.predict(coarse, refinement=12)
    with pytest.raises(OutOfRangeError, match="100% of the fine cells"):
        load_model("stress-3d").predict(
            add_smooth_stress(build_box("tetra", 6)),
            build_box("tetra", 16).extract_surface(algorithm=None),
        )
    with pytest.raises(MeshError, match="for 2D cells, but these are 3D"):
        model.predict(add_smooth_stress(build_box("tetra", 4)))


def test_closed_surface_is_refused_or_extrapolated():
    sphere, model = add_smooth_stress(pv.Sphere()), load_network("stress-2d")
    with pytest.raises(OutOfRangeError, match="curved surface"):
        model.predict(sphere)
    assert model.predict(sphere, extrapolate=True)["von_mises"].max() == pytest.approx(
        1.25, rel=0.05
    )


def test_uniform_stress_stays_uniform():
    coarse = build_box("triangle", 12, seed=0)
    coarse["von_mises"] = 80 + np.random.default_rng(0).normal(0, 1e-4, coarse.n_points)
    np.testing.assert_allclose(load_model("stress-2d").predict(coarse)["von_mises"], 80, rtol=1e-4)


def test_fine_tuning_uses_the_field_name_and_range_of_the_study(tmp_path):
    for level, frames in zip(
        ("coarse", "fine"), zip(*solve_test_parts("stress-2d")[4:7], strict=True), strict=True
    ):
        (tmp_path / level).mkdir()
        for index, grid in enumerate(frames):
            copy_with_array(grid, "S", grid["von_mises"]).save(tmp_path / level / f"{index}.vtu")
    model = train(tmp_path, from_model="stress-2d", fields=["S"], steps=60)
    coarse, fine = solve_test_parts("stress-2d")[4]
    before = load_model("stress-2d").predict(coarse, fine)
    predicted = model.predict(copy_with_array(coarse, "S", coarse["von_mises"]), fine)["S"]
    assert compute_relative_error(predicted, fine["von_mises"]) < compute_relative_error(
        before["von_mises"], fine["von_mises"]
    )
    with pytest.raises(OutOfRangeError, match="another part"):
        model.predict(copy_with_array(coarse.scale(1000), "S", coarse["von_mises"]))


def test_general_network_refuses_other_fields(study):
    with pytest.raises(StudyError, match="one magnitude on points"):
        train(study, network="general", steps=2)


def project_onto_points(grid, cell_values):
    """Return the L2 projection of piecewise constant values onto linear elements."""
    cells = grid.cell_connectivity.reshape(grid.n_cells, -1).T.copy()
    mesh_type = skfem.MeshTri if len(cells) == 3 else skfem.MeshTet
    mesh = mesh_type(grid.points[:, : len(cells) - 1].T.astype(float, order="C"), cells)
    return skfem.Basis(mesh, mesh.elem()).project(lambda x: 0 * x[0] + cell_values[:, None])


@pytest.mark.parametrize("name", FIELDS)
def test_most_projected_values_are_refused(name):
    (model,), violations = load_model(name).trained.groups, []
    for coarse, _ in solve_test_parts(name):
        mesh = convert_to_mesh(coarse)
        nodes = Nodes.from_mesh(mesh, "point", CoordinateFrame.from_mesh(mesh, model.axes))
        values = project_onto_points(
            coarse, compute_equivalent_scalar(coarse["element_components"])
        )
        violations.append(model.find_input_violation(nodes, [nodes.gather_values(values[:, None])]))
    assert np.mean([violation is not None for violation in violations]) > 0.8
    assert any("L2 projection" in violation for violation in filter(None, violations))


def test_structured_beams_are_accepted_if_averaged_and_mostly_refused_if_projected():
    model, random, statuses = load_model("stress-3d"), np.random.default_rng(0), []
    for shape in product((9, 13), (4, 5), (4, 6)):
        mesh = skfem.MeshTet.init_tensor(*(np.arange(float(count)) for count in shape))
        points, cells = mesh.p.T.copy(), mesh.t.T.copy()
        beam, elements = (
            pv.UnstructuredGrid({pv.CellType.TETRA: cells}, points),
            LinearElements(points, cells),
        )
        forces = np.outer(random.normal(size=3), elements.point_volumes)[None]
        is_fixed = np.tile(points[:, 0] == 0, (3, 1))
        (tensors,) = elements.solve_stress_components(0.3, True, is_fixed, forces)
        stress = compute_equivalent_scalar(tensors)
        for values in (elements.average_to_points(stress), project_onto_points(beam, stress)):
            beam["von_mises"] = values.clip(min=0)
            statuses.append(model.predict(beam, extrapolate=True)["supermesh_status"][0])
    assert set(statuses[::2]) == {"predicted"}
    assert np.mean(["L2 projection" in status for status in statuses[1::2]]) > 0.5
