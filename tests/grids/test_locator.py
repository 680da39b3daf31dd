import subprocess

import interpolation_checks
import numpy as np
import pytest
from in_paraview import CONDA, build_bare_environment
from interpolation_checks import CHECKS
from interpolation_meshes import build_lattice, transform_points

from supermesh_core.grids.cells import get_points
from supermesh_core.grids.locator import CellLocator
from supermesh_core.mesh.box_tree import BoxTree
from supermesh_core.mesh.frame import CoordinateFrame


@pytest.mark.parametrize("check_name", CHECKS)
def test_location_check_passes(check_name):
    CHECKS[check_name]()


@pytest.mark.parametrize("executable", ["pvpython", CONDA / "pvpython"], ids=["5.11", "6.0"])
def test_location_checks_pass_in_paraview(executable, program):
    command = [program(executable), interpolation_checks.__file__]
    process = subprocess.run(
        command, env=build_bare_environment(), capture_output=True, text=True, timeout=300
    )
    assert process.stdout.splitlines()[-1:] == [f"passed {len(CHECKS)}"], process.stderr


@pytest.mark.parametrize("type_name", ["hexahedron", "quadratic_tetra", "pyramid", "polyhedron"])
def test_locator_finds_positions_in_a_non_convex_mesh_from_any_start(type_name):
    def wrap_points(points):
        radii, angles = 0.3 + 0.2 * points[:, 1], 5.5 * points[:, 0]
        return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), points[:, 2]])

    grid = build_lattice(type_name, np.linspace(0, 1, 25), [0, 0.5, 1], [0, 0.1, 0.3])
    locator = CellLocator.from_grid(
        transform_points(grid, wrap_points), CoordinateFrame((0, 1, 2), np.zeros(3), 1)
    )
    positions = wrap_points(np.random.default_rng(0).uniform([0, 0.1, 0], [1, 0.9, 0.3], (300, 3)))
    location = locator.locate(positions.T, start_cells=np.zeros(300, int))
    assert location.is_contained.all()
    weights = locator.build_weights(location)
    np.testing.assert_allclose(weights @ get_points(grid), positions, atol=1e-9)
    assert locator.locate(np.zeros((3, 1))).is_outside.all()


@pytest.mark.parametrize("box_count", [1, 4, 5, 300])
def test_box_tree_finds_the_same_pairs_as_brute_force(box_count):
    random = np.random.default_rng(box_count)
    lower, positions, radii = (
        random.random((3, box_count)),
        random.random((3, 50)),
        random.random(50) / 3,
    )
    upper = lower + random.random(lower.shape) ** 4
    closest = positions[..., None].clip(lower[:, None], upper[:, None])
    expected = np.argwhere(np.linalg.norm(closest - positions[..., None], axis=0) <= radii[:, None])
    actual = np.column_stack(BoxTree(lower, upper).find_pairs(positions, radii))
    assert sorted(actual.tolist()) == expected.tolist()
