"""The generators that use external solvers, tested against conservation laws and symmetry."""

import sys

import numpy as np
import pytest
import pyvista as pv
from scipy.spatial import cKDTree
from shapes import get_node_positions

from supermesh_core.datasets import bracket, cylinder, motorbike, step
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.programs import run_program
from supermesh_core.errors import SuperMeshError
from supermesh_core.predictors.metrics import compute_relative_error


def solve_coarse_run(generator, index=0, **options):
    generator.solve_case(case := Case(index, levels=("coarse",)), **options)
    return case.results["coarse"], case.record


def integrate_over_cells(grid, values):
    return np.abs(grid.compute_cell_sizes(length=False, area=False)["Volume"]) @ values


@pytest.mark.parametrize(
    ("name", "packages"), [("step", "openfoam openfoam-examples"), ("bracket", "calculix-ccx")]
)
def test_missing_solver_error_names_install_command(
    supermesh, tmp_path, monkeypatch, name, packages
):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, message = supermesh("dataset", name, "-o", tmp_path / "study")
    assert (status, message.strip().endswith(f"sudo apt-get install {packages}")) == (2, True)


def test_solver_error_names_cause_before_stack_trace(tmp_path):
    script = "import sys; sys.exit('negative cell volume' + ' stack frame' * 100)"
    with pytest.raises(SuperMeshError, match="exit status 1: negative cell volume"):
        run_program([sys.executable, "-c", script], tmp_path)


def test_step_conserves_flow_rate(program):
    program("simpleFoam")
    (grid,), record = solve_coarse_run(step)
    flow_rate, length = record["inflow"] * 0.0254 * 0.001, 0.42
    assert integrate_over_cells(grid, grid["U"][:, 0]) == pytest.approx(
        flow_rate * length, rel=0.01
    )
    assert grid["U"][:, 0].min() < -0.1 * record["inflow"]  # recirculation behind the step


def test_bracket_leg_balances_pin_force(program):
    program("ccx")
    (grid,), record = solve_coarse_run(bracket)
    angle, tilt = np.radians([record["load_degrees"], record["tilt_degrees"]])
    min_y, max_y = record["width"] + record["fillet"] + 2, record["height"]
    integrals = grid.clip("y", origin=(0, min_y, 0), invert=False).integrate_data()
    # Nodal averaging on the coarse mesh distorts the bending stress, which is ten times larger.
    assert -integrals["stress"][0, 1] / (max_y - min_y) == pytest.approx(
        bracket.PIN_FORCE * np.sin(angle) * np.cos(tilt), rel=0.2
    )
    assert not grid["displacement"][np.isclose(grid.points[:, 1], max_y)].any()


def test_cylinder_wake_is_mirrored_after_half_cycle(program):
    program("icoFoam")
    frames, record = solve_coarse_run(cylinder, 1)
    centres = get_node_positions(frames[0])
    mirrored = frames[4]["U"][cKDTree(centres).query(centres * (1, -1, 1))[1]] * (1, -1, 1)
    assert compute_relative_error(mirrored, frames[0]["U"]) < 0.03
    assert compute_relative_error(frames[4]["U"], frames[0]["U"]) > 0.2
    assert 0.12 < record["coarse_strouhal"] < 0.2  # 0.19 in experiments


def test_motorbike_flow_has_requested_yaw_and_stagnation_pressure(program):
    program("snappyHexMesh")
    (grid,), record = solve_coarse_run(motorbike, 1, coarse_refinement=3)
    momentum = integrate_over_cells(grid, grid["U"])
    yaw_degrees = np.degrees(np.arctan2(momentum[1], momentum[0]))
    assert yaw_degrees == pytest.approx(record["yaw_degrees"], abs=0.1)
    assert grid["p"].max() == pytest.approx(motorbike.WIND_SPEED**2 / 2, rel=0.25)
    assert pv.CellType.POLYHEDRON in grid.celltypes


def test_kolmogorov_coarse_frame_tracks_fine_frame():
    from supermesh_core.datasets import kolmogorov  # it imports jax

    kolmogorov.solve_case(case := Case(), fine_resolution=64)
    coarse, fine, sampled = (case.results[key][-1] for key in ("coarse", "fine", "sampled/coarse"))
    assert 0.01 < compute_relative_error(coarse["U"], sampled["U"]) < 0.4
    curl = fine.compute_derivative("U", gradient=False, vorticity="curl")["curl"][:, 2]
    assert compute_relative_error(curl, fine["vorticity"]) < 0.25
    assert fine["vorticity"].std() > 2
