import numpy as np
import pytest
import pyvista as pv
from interpolation_checks import build_cylinder_layer
from interpolation_meshes import (
    build_lattice,
    generate_rotation,
    get_positions,
    get_values,
    set_values,
    transform_points,
)

from supermesh_core import load_model


def evaluate_profile(distances):
    return 1 - np.exp(-distances / 1e-3)


def assert_profile_survives(coarse, fine, associations=("point", "cell")):
    """Each argument is a grid and the wall distances of its points and cells."""
    for association, distances in coarse[1].items():
        set_values(coarse[0], association, f"{association}_speed", evaluate_profile(distances))
    result = load_model("interpolation").predict(coarse[0], fine[0])
    for association in associations:
        distances = fine[1][association]
        actual = get_values(result, association, f"{association}_speed")
        np.testing.assert_allclose(actual, evaluate_profile(distances), rtol=0, atol=0.03)
    return result


def build_layer(type_name, count, transform, thickness_count=None):
    """`count` cells along the wall; `transform` gets the wall distance as the second coordinate."""
    heights = np.append(0, np.geomspace(1e-4 / count, 0.3, 2 * count + 8))
    ticks = np.linspace(0, 1, count + 1)
    grid = build_lattice(
        type_name, ticks, heights, np.linspace(0, 1, 1 + (thickness_count or count))
    )
    distances = {name: get_positions(grid, name)[:, 1].copy() for name in ("point", "cell")}
    return transform_points(grid, transform), distances


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("type_name", ["hexahedron", "wedge", "quadratic_hexahedron"])
def test_boundary_layer_survives_on_a_sphere_with_warped_faces(type_name, direction):
    rotation = generate_rotation(np.random.default_rng(0))

    def wrap_points(points):
        normals = np.column_stack(
            [points[:, 0], 0.4 * points[:, 0] + points[:, 2], np.ones(len(points))]
        )
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return normals * (1 + direction * points[:, 1:2]) @ rotation

    coarse, fine = (build_layer(type_name, count, wrap_points) for count in (8, 11))
    assert_profile_survives(coarse, fine)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "type_names",
    [("quadratic_quad", "quad"), ("quad", "biquadratic_quad"), ("quadratic_triangle",) * 2],
)
def test_cell_data_of_a_boundary_layer_survives_in_any_order(type_names, direction):
    coarse = build_cylinder_layer(type_names[0], 12, 24, direction)
    fine = build_cylinder_layer(type_names[1], 19, 37, direction)
    set_values(coarse[0], "cell", "x", get_positions(coarse[0], "cell")[:, 0])
    result = assert_profile_survives(coarse, fine, ["cell"])
    np.testing.assert_allclose(
        get_values(result, "cell", "x"), get_positions(result, "cell")[:, 0], atol=1e-6
    )


def test_refined_quadratic_layer_keeps_its_cell_profile_and_its_wall_value():
    grid, distances = build_cylinder_layer("quadratic_quad", 12, 24, 1)
    volume = pv.wrap(grid)
    volume.cell_data["speed"] = evaluate_profile(distances["cell"])
    wall = pv.UnstructuredGrid(
        {pv.CellType.QUADRATIC_EDGE: volume.cell_connectivity.reshape(-1, 8)[::24, [0, 1, 4]]},
        volume.points,
    )
    wall.cell_data["speed"] = np.zeros(12)
    result = load_model("interpolation").predict(pv.MultiBlock({"fluid": volume, "wall": wall}))
    heights = np.append(0, np.geomspace(1e-4 / 24, 0.5, 24))
    centres = np.interp(np.arange(0.25, 24, 0.5), range(25), heights)
    actual = np.sort(result["speed"]).reshape(48, 24)
    np.testing.assert_allclose(actual - evaluate_profile(centres)[:, None], 0, atol=0.03)
    np.testing.assert_allclose(actual[0], evaluate_profile(centres[0]), rtol=0.05)


@pytest.mark.parametrize("direction", [1, -1])
def test_boundary_layer_survives_in_discontinuous_output(direction):
    def separate_cells(grid, distances):
        connectivity = pv.wrap(grid).cell_connectivity
        cells = {pv.CellType.QUAD: np.arange(len(connectivity)).reshape(-1, 4)}
        separated = pv.UnstructuredGrid(cells, pv.wrap(grid).points[connectivity])
        return separated, {"point": distances["point"][connectivity]}

    coarse = separate_cells(*build_cylinder_layer("quad", 12, 24, direction))
    coarse[0]["jumping"] = np.sqrt(np.arange(coarse[0].n_points) // 4)
    assert_profile_survives(coarse, build_cylinder_layer("quad", 19, 37, direction), ["point"])
    fine = separate_cells(*build_cylinder_layer("quad", 19, 37, direction))
    result = assert_profile_survives(coarse, fine, ["point"])
    assert not result["point_speed"][fine[1]["point"] == 0].any()


def test_boundary_layer_survives_in_a_float32_mesh_one_cell_thick():
    def wrap_points(points):
        radii, angles = 1 + points[:, 1], 2 * points[:, 0]
        return np.column_stack(
            [radii * np.cos(angles), radii * np.sin(angles), points[:, 2]]
        ).astype(np.float32)

    assert_profile_survives(
        *(build_layer("hexahedron", count, wrap_points, 1) for count in (9, 14))
    )


def test_boundary_layers_stay_on_their_sides_of_a_curved_baffle():
    def build_sides(sector_counts, layer_count):
        sides = [
            build_cylinder_layer("quad", count, layer_count, direction)
            for count, direction in zip(sector_counts, (1, -1), strict=True)
        ]
        for (grid, distances), sign in zip(sides, (1, -1), strict=True):
            set_values(grid, "point", "speed", sign * (1 + evaluate_profile(distances["point"])))
        return pv.wrap(sides[0][0]).merge(pv.wrap(sides[1][0]), merge_points=False)

    coarse, fine = build_sides((12, 9), 24), build_sides((19, 23), 37)
    result = load_model("interpolation").predict(coarse, fine)
    np.testing.assert_allclose(result["speed"], fine["speed"], rtol=0, atol=0.03)


def test_refined_boundary_layer_keeps_no_slip_and_its_range():
    coarse, distances = build_cylinder_layer("quad", 12, 24, 1)
    set_values(coarse, "point", "speed", evaluate_profile(distances["point"]))
    speeds = get_values(load_model("interpolation").predict(coarse), "point", "speed")
    assert ((speeds == 0).sum(), speeds.min()) == (25, 0)


@pytest.mark.parametrize("inner_radius", [0.5, 2])
def test_uniform_wall_value_is_exact_on_an_ordinary_mesh(inner_radius):
    def build_ring(count):
        def wrap_points(points):
            radii, angles = 1 + (inner_radius - 1) * points[:, 1], 3 * points[:, 0]
            return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), 0 * radii])

        grid = build_lattice("triangle", np.linspace(0, 1, 3 * count), np.linspace(0, 1, count))
        return pv.wrap(transform_points(grid, wrap_points))

    coarse = build_ring(4)
    radii = np.linalg.norm(coarse.points, axis=1).round(9)
    coarse["velocity"] = (radii - 1)[:, None] * coarse.points
    result = load_model("interpolation").predict(coarse, build_ring(9))
    is_on_wall = np.isclose(np.linalg.norm(result.points, axis=1), 1)
    assert is_on_wall.sum() == 27
    assert not result["velocity"][is_on_wall].any()
