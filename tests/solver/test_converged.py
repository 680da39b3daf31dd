"""The general models' converged results, against closed forms and CalculiX jobs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import pyvista as pv
from scipy.spatial.transform import Rotation
from shapes import build_box, renumber_grid

from supermesh_core import load_model
from supermesh_core.datasets.cad import add_disc, add_polygon, occ, subtract_bodies
from supermesh_core.datasets.calculix_jobs import Part, run_job
from supermesh_core.datasets.fem import LinearElements, compute_equivalent_scalar
from supermesh_core.datasets.reference_problems import REFERENCE_PROBLEMS
from supermesh_core.errors import FieldError, OutOfRangeError
from supermesh_core.io.results import read_result
from supermesh_core.solver import submodels, surfaces

MATRIX_COLUMNS = [[0, 3, 5], [3, 1, 4], [5, 4, 2]]
SYMMETRY = [(lambda *xyz, axis=axis: xyz[axis] == 0, axis + 1, axis + 1, 0.0) for axis in range(3)]
# Lamé's cylinder with open ends, radii 1 and 2, under unit pressure.
RING_PEAK = 7 / 3
RING = Part(
    lambda: occ.intersect(
        subtract_bodies(add_disc(0, 0, 2), add_disc(0, 0, 1)),
        [(2, occ.addRectangle(0, 0, 0, 3, 3))],
    )[0],
    0.5,
    SYMMETRY,
    lambda x, y, z: np.hypot(x, y) < 1.001,
    lambda positions, normals: -normals,
    lambda x, y, z: x < np.inf,
    0.6,
)


@cache
def solve_reference(label):
    problem = REFERENCE_PROBLEMS[label]
    return problem.solve_on_mesh(problem.build_mesh(problem.cells_per_circle[0]))


def solve_calculix(part, element, directory):
    return pv.wrap(read_result(run_job(part, element, directory / "job", 12)))


def select_arrays(grid, **arrays):
    grid = grid.copy()
    grid.clear_data()
    grid.point_data.update(arrays)
    return grid


def get_peak(grid, model="stress-2d", **options):
    return load_model(model).compute_result(grid, **options).hot_spots[0].value


@pytest.mark.parametrize("label", REFERENCE_PROBLEMS)
def test_peaks_match_closed_forms(label):
    problem = REFERENCE_PROBLEMS[label]
    model = load_model(problem.model)
    result = model.compute_result(solve_reference(label))
    peak = pv.wrap(result.grid)[model.fields[0].name].max()
    assert peak == pytest.approx(problem.peak, rel=0.03)
    assert peak == pytest.approx(result.hot_spots[0].value, rel=2e-3)
    assert not pv.wrap(result.grid)["supermesh_singular"].any()


def test_tensor_displacement_and_derived_arrays_match_lame_s_solution():
    coarse = solve_reference("thick ring under pressure").copy()
    coarse["highest"] = np.linalg.eigvalsh(coarse["stress"][:, MATRIX_COLUMNS])[:, 2]
    fine = load_model("stress-2d").predict(coarse)
    radii = np.linalg.norm(fine.points, axis=1)
    radial, hoop = (1 - 4 / radii**2) / 3, (1 + 4 / radii**2) / 3
    np.testing.assert_allclose(fine["highest"], hoop, atol=0.01)
    expected_shear = (radial - hoop) * fine.points[:, 0] * fine.points[:, 1] / radii**2
    assert (np.abs(fine["stress"][:, 3] - expected_shear) <= fine["stress_band"][:, 3]).all()
    expected = radii * (hoop - 0.3 * radial) / 2.6
    np.testing.assert_allclose(np.linalg.norm(fine["displacement"], axis=1), expected, rtol=1e-3)
    np.testing.assert_allclose(fine["von_mises"], compute_equivalent_scalar(fine["stress"]), 1e-5)


def test_peak_is_invariant_to_orientation_units_numbering_and_shear_order():
    coarse = solve_reference("Kirsch's hole")
    rotation = Rotation.from_rotvec([0.4, 0.7, -0.3]).as_matrix()
    tensors = rotation @ coarse["stress"][:, MATRIX_COLUMNS] @ rotation.T
    moved = select_arrays(
        coarse,
        U=np.pad(coarse["displacement"], ((0, 0), (0, 1))) @ rotation.T * 1e-9,
        S=1e6 * tensors.reshape(-1, 9),
    )
    moved.points = coarse.points @ rotation.T * 1e-3 + (0.05, -0.02, 0.1)
    assert get_peak(renumber_grid(moved)[0]) == pytest.approx(1e6 * get_peak(coarse), rel=0.005)
    swapped = select_arrays(
        coarse, U=coarse["displacement"], S=coarse["stress"][:, [0, 1, 2, 4, 5, 3]]
    )
    expected = load_model("stress-2d").predict(coarse)["stress"][:, [0, 1, 2, 4, 5, 3]]
    np.testing.assert_allclose(load_model("stress-2d").predict(swapped)["S"], expected, atol=1e-4)


def test_von_mises_stress_suffices_beside_a_named_displacement():
    coarse = solve_reference("Kirsch's hole")
    coarse = select_arrays(coarse, shift=coarse["displacement"], von_mises=coarse["von_mises"])
    assert get_peak(coarse, fields={"displacement": "shift"}) == pytest.approx(3, rel=0.02)
    with pytest.raises(FieldError, match="no point array 'absent' with 2 or 3 components"):
        get_peak(coarse, fields={"displacement": "absent"})


def test_flux_vector_between_electrodes_matches_the_coaxial_solution():
    mesh = REFERENCE_PROBLEMS["thick ring under pressure"].build_mesh(24)
    elements, radii = LinearElements(mesh.points, mesh.cells), np.linalg.norm(mesh.points, axis=1)
    is_fixed, prescribed = np.abs(radii - 1.5) > 0.4999, 1.0 * (radii[None] < 1.5)
    potentials = elements.solve_potentials(is_fixed, prescribed, 0 * prescribed)
    flux = -5 * elements.average_to_points(elements.compute_gradients(potentials)[0].T)
    fine = load_model("field-2d").predict(mesh.build_grid(T=potentials[0], heat_flux=flux))
    expected = 5 / np.log(2) * fine.points[:, :2] / (fine.points**2).sum(1, keepdims=True)
    np.testing.assert_allclose(fine["heat_flux"], expected, atol=0.1)
    assert fine["gradient_magnitude"].max() == pytest.approx(5 / np.log(2), rel=0.01)


def limit_whole_size(monkeypatch, dimension, submodel_size):
    monkeypatch.setitem(submodels.MAX_WHOLE_SIZES, dimension, submodel_size)
    monkeypatch.setitem(submodels.SUBMODEL_SIZES, dimension, submodel_size)


def test_large_mesh_is_solved_around_its_hot_spots_below_a_singular_peak(monkeypatch):
    mesh = REFERENCE_PROBLEMS["Kirsch's hole"].build_mesh(32)
    x, y, _ = mesh.points.T
    forces = np.zeros((2, len(x)))
    is_loaded = (x[mesh.facets] > 19.99).all(1)
    np.add.at(forces[0], mesh.facets[is_loaded], mesh.area_vectors[is_loaded, :1] / 2)
    forces[0, np.argmin(np.hypot(x - 12, y - 20))] = 8
    grid = solve_plate(mesh.build_grid(), np.abs([x, y]) < 1e-9, forces)
    whole = load_model("stress-2d").predict(grid)
    limit_whole_size(monkeypatch, 2, 200)
    monkeypatch.setattr(submodels, "_MAX_SUBMODEL_COUNT", 3)
    result = load_model("stress-2d").compute_result(grid)
    assert "around the highest stresses" in result.notes[0]
    is_near_hole = np.linalg.norm(whole.cell_centers().points, axis=1) < 2
    coarse_peak = compute_equivalent_scalar(grid["stress"]).max()
    assert coarse_peak > 2 * (expected := whole["von_mises"][is_near_hole].max())
    actual = pv.wrap(result.grid)["von_mises"][is_near_hole].max()
    assert actual == pytest.approx(expected, rel=0.02)
    assert result.hot_spots[-1].cause == "a point or line load"


def test_free_form_surface_has_no_kink_at_a_symmetry_plane(monkeypatch):
    monkeypatch.setattr(surfaces, "_SURFACE_TYPES", ())
    problem = REFERENCE_PROBLEMS["thick cylinder under pressure"]
    coarse = problem.solve_on_mesh(problem.build_mesh(12))
    assert get_peak(coarse, "stress-3d") == pytest.approx(problem.peak, rel=0.03)


def test_hole_in_one_layer_of_cells_is_recognised_as_a_cylinder():
    angles = np.linspace(0, np.pi / 2, 5).repeat(2)
    points = np.column_stack([7 * np.cos(angles), 7 * np.sin(angles), np.arange(10) % 2])
    facets = np.vstack([np.array([[0, 1, 2], [2, 1, 3]]) + 2 * index for index in range(4)])
    found, labels = surfaces.find_surfaces(surfaces.FacetGraph(points, facets), np.ones(8))
    assert set(labels) == {0}
    distances = found.measure_distances(labels[:1], np.array([[5.6, 4.2, 0.5]]))[0]
    assert distances == pytest.approx(0, abs=1e-6)


def test_shell_on_its_middle_surface_is_refused():
    coarse = solve_reference("Kirsch's hole")
    bent = select_arrays(coarse, U=coarse.points[:, ::-1] ** 2, von_mises=coarse["von_mises"])
    with pytest.raises(OutOfRangeError, match=r"bends out of its plane.*OUTPUT=3D"):
        get_peak(bent)
    with pytest.raises(OutOfRangeError, match=r"a curved surface.*OUTPUT=3D"):
        get_peak(bent.warp_by_scalar("von_mises", normal=(0, 0, 1)))


@pytest.mark.parametrize("element", ["C3D8I", "C3D8R", "C3D6", "C3D20R", "CPS3", "CPS8"])
def test_calculix_elements(element, program, tmp_path):
    program("ccx")
    coarse = solve_calculix(RING, element, tmp_path)
    result = load_model("stress-3d" if "C3D" in element else "stress-2d").compute_result(coarse)
    assert "E = 7.1e+04, nu = 0.330" in result.notes[0]
    assert pv.wrap(result.grid)["STRESS_Mises"].max() == pytest.approx(RING_PEAK, rel=0.02)


def solve_displaced_beam(cell_size, directory):
    """Return a cantilever whose tip is moved, and Euler and Bernoulli's stress at mid-length."""
    beam = replace(
        RING,
        profile=lambda: add_polygon([(0, 0), (20, 0), (20, 1), (0, 1)], [0] * 4),
        thickness=0.1,
        supports=[(lambda x, y, z: x == 0, 1, 2, 0.0), (lambda x, y, z: x == 20, 2, 2, 0.1)],
        load=None,
        cell_size=cell_size,
    )
    return solve_calculix(beam, "CPS3", directory), 3 * 71000 * 0.1 * 0.5 * 10 / 20**3


def get_middle_stress(fine):
    """Return the highest stress at mid-length, and its band."""
    index = np.argmax(fine["STRESS_Mises"] * (np.abs(fine.points[:, 0] - 10) < 0.01))
    return float(fine["STRESS_Mises"][index]), float(fine["STRESS_Mises_band"][index])


def test_prescribed_displacement_lowers_the_stress_of_a_stiff_mesh(program, tmp_path, monkeypatch):
    program("ccx")
    coarse, expected = solve_displaced_beam(1, tmp_path)
    stress, _ = get_middle_stress(load_model("stress-2d").predict(coarse))
    assert stress == pytest.approx(expected, rel=0.02)
    limit_whole_size(monkeypatch, 2, 30)
    with pytest.raises(OutOfRangeError, match="Apply the load as a force"):
        load_model("stress-2d").predict(coarse)


def test_stiff_mesh_without_displacement_is_in_its_band_or_refused(program, tmp_path):
    program("ccx")
    model = load_model("stress-2d")
    coarse, expected = solve_displaced_beam(0.25, tmp_path)
    stress, band = get_middle_stress(
        model.predict(select_arrays(coarse, STRESS_Mises=coarse["STRESS_Mises"]))
    )
    assert abs(stress - expected) < band < expected / 2
    coarse, _ = solve_displaced_beam(0.4, tmp_path)
    with pytest.raises(OutOfRangeError, match=r"too stiff.*Write the displacement"):
        model.predict(select_arrays(coarse, STRESS_Mises=coarse["STRESS_Mises"]))


def test_mode_shape_is_refused(program, tmp_path):
    program("ccx")
    mode = replace(RING, load=None, steps="*END STEP\n*STEP\n*FREQUENCY\n1\n")
    with pytest.raises(OutOfRangeError, match="mode shape"):
        load_model("stress-2d").predict(solve_calculix(mode, "CPE3", tmp_path))


def solve_plate(grid, is_fixed, forces):
    elements = LinearElements(grid.points, grid.cell_connectivity.reshape(-1, 3))
    (displacement,), (stress,) = elements.solve_elasticity(0.3, True, is_fixed, forces[None])
    grid.point_data["displacement"], grid.cell_data["stress"] = displacement, stress
    return grid


def test_singular_locations_are_marked_and_are_no_peak(supermesh, tmp_path):
    square = build_box("triangle", 12)
    grid = square.extract_cells((square.cell_centers().points[:, :2] < 0.5).any(1))
    x, y, _ = grid.points.T
    forces = np.array([0 * x, -1.0 * ((x == 1) & (y == 0.5))])
    solve_plate(grid, np.tile(y == 1, (2, 1)), forces).save(tmp_path / "coarse.vtu")
    status, *streams = supermesh(
        "predict", tmp_path / "coarse.vtu", "-m", "stress-2d", "-o", tmp_path / "fine.vtu"
    )
    text = " ".join(" ".join(streams).split())
    assert status == 0
    assert "Singular at (0.5, 0.5, 0), a re-entrant corner" in text
    assert "Singular at (1, 0.5, 0), a point or line load" in text
    assert "the edge of a support" in text
    assert "Hot spot of von_mises at" in text
    fine = pv.read(tmp_path / "fine.vtu")
    marked = fine.cell_centers().points[fine["supermesh_singular"] == 1, None, :2]
    distances = np.linalg.norm(marked - [(0.5, 0.5), (1, 0.5), (0, 1), (0.5, 1)], axis=2)
    assert distances.min(0).max() < 0.05
    assert distances.min(1).max() < 0.1


def test_materials_are_fitted_and_predicted_part_by_part():
    blocks = {}
    for name, offset, modulus in [("steel", 0, 210), ("aluminium", 1, 70)]:
        blocks[name] = block = build_box("tetra", 2).translate((0, 0, offset))
        block["displacement"] = block.points * (1, -0.3, -0.3) / 1000
        block["stress"] = np.tile([modulus, 0.0, 0, 0, 0, 0], (block.n_points, 1))
    result = load_model("stress-3d").compute_result(pv.MultiBlock(blocks))
    assert "E = 2.1e+05, nu = 0.300; E = 7e+04, nu = 0.300" in result.notes[0]
    fine = pv.wrap(result.build_blocks())
    np.testing.assert_allclose(fine["steel"]["von_mises"], 210, rtol=1e-3)
    np.testing.assert_allclose(fine["aluminium"]["von_mises"], 70, rtol=1e-3)


def test_unlabelled_materials_are_found():
    grid = build_box("quad", 8, seed=None)
    grid["displacement"] = grid.points * (1, -0.3, 0) / 1000
    moduli = np.interp(grid.points[:, 1], [0.49, 0.51], [210, 70])  # averaged on the interface
    grid["stress"] = np.outer(moduli, np.eye(6)[0])
    result = load_model("stress-2d").compute_result(grid)
    assert sorted(spot.value for spot in result.hot_spots) == pytest.approx([70, 210], rel=1e-3)


def build_stack(gaps, divisions):
    """Return unit cubes on top of each other, pressed together across `gaps`."""
    blocks = []
    for index, closure in enumerate(np.cumsum([0, *gaps])):
        block = build_box("hexahedron", divisions[index]).translate((0, 0, index + closure))
        heights = block.points - (0, 0, closure)
        block["displacement"] = heights * (0.3, 0.3, -1) / 1234 - (0, 0, closure)
        block["stress"] = np.tile([0.0, 0, -210, 0, 0, 0], (block.n_points, 1))
        blocks.append(block)
    return pv.MultiBlock(blocks)


def test_contact_is_refused_and_a_tie_is_not(monkeypatch):
    assert get_peak(build_stack([0], [3, 4]), "stress-3d") == pytest.approx(210, rel=0.01)
    with pytest.raises(OutOfRangeError, match="it has contact"):
        get_peak(build_stack([0.01], [3, 4]), "stress-3d")
    with pytest.raises(OutOfRangeError, match="it has contact"):  # beside a tie with more points
        get_peak(build_stack([0, 0.01], [10, 3, 3]), "stress-3d")
    limit_whole_size(monkeypatch, 3, 300)
    with pytest.raises(OutOfRangeError, match="it has contact"):
        get_peak(build_stack([0.01], [3, 4]), "stress-3d")


def limit_stress(grid):
    grid["stress"] *= np.minimum(1, 1.8 / grid["von_mises"])[:, None]
    grid["displacement"] *= 1 + 0.2 * np.exp(-(grid.points**2).sum(1, keepdims=True))


def add_thermal_stress(grid):
    grid["stress"][:, :2] -= grid.points[:, :1] / 20


@pytest.mark.parametrize(
    ("modify_result", "cause"),
    [
        (limit_stress, "as with plasticity"),
        (add_thermal_stress, "it has thermal strain"),
        (lambda grid: grid.point_data.update({"PEEQ": grid["von_mises"]}), "'PEEQ' is not zero"),
    ],
)
def test_other_physics_is_refused_with_its_cause(modify_result, cause):
    coarse, model = solve_reference("Kirsch's hole").copy(), load_model("stress-2d")
    modify_result(coarse)
    with pytest.raises(OutOfRangeError, match=cause):
        model.predict(coarse)
    assert model.predict(coarse, extrapolate=True)["supermesh_status"][0].startswith("extrapolated")
