"""Checks of point location that must hold in every VTK version. pvpython runs this as a script."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersSources import vtkSphereSource

if __name__ == "__main__":
    sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])

from interpolation_meshes import (
    CELL_TYPES,
    build_lattice,
    generate_rotation,
    get_positions,
    get_values,
    interpolate_function,
    set_values,
    transform_points,
)

from supermesh_core import load_model
from supermesh_core.grids.cells import build_points, copy_structure


def build_graded_mesh(type_name, random):
    """Cells whose sizes and aspect ratios reach 1e6, sheared, rotated, scaled and translated."""
    ticks = [
        np.append(0, np.geomspace(first_size, 1, count))
        for first_size, count in zip(random.permutation([1e-6, 1e-6, 0.4]), (4, 3, 2), strict=True)
    ]
    matrix = (np.eye(3) + np.triu(random.uniform(-0.4, 0.4, (3, 3)), 1)) @ generate_rotation(random)
    scale, translation = 10 ** random.uniform(-4, 4), random.normal(0, 10, 3)
    return transform_points(
        build_lattice(type_name, *ticks), lambda x: (x @ matrix + translation) * scale
    )


def check_identity_mapping(type_name, seed=0):
    random = np.random.default_rng([seed, *type_name.encode()])
    grid = build_graded_mesh(type_name, random)
    counts = {"point": grid.GetNumberOfPoints(), "cell": grid.GetNumberOfCells()}
    for association, count in counts.items():
        set_values(grid, association, f"{association}_noise", random.normal(size=count))
        set_values(grid, association, f"{association}_label", np.arange(count))
    result = load_model("interpolation").predict(grid, copy_structure(grid))
    for association in counts:
        for name in (f"{association}_noise", f"{association}_label"):
            actual, expected = (get_values(data, association, name) for data in (result, grid))
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6, err_msg=name)
        assert not get_values(result, association, "supermesh_outside").any()


def check_containing_cell(type_name, seed=0):
    """A field that is linear only between the ticks of each axis reveals any wrong cell."""
    random = np.random.default_rng([seed, *type_name.encode()])
    ticks = [
        np.append(0, np.geomspace(size, 1, 4)) for size in random.permutation([1e-6, 1e-6, 0.2])
    ]
    fine_ticks = [
        np.sort(np.append(axis[[0, -1]], axis[1:] * random.uniform(0.3, 0.9, 4))) for axis in ticks
    ]
    rotation, tick_values = generate_rotation(random), random.normal(size=(3, 5))
    coarse, fine = (
        transform_points(build_lattice(type_name, *axes), lambda x: x @ rotation)
        for axes in (ticks, fine_ticks)
    )

    def evaluate_field(positions):
        return sum(map(np.interp, rotation @ positions.T, ticks, tick_values))

    positions, actual = interpolate_function(coarse, fine, "point", evaluate_field)
    np.testing.assert_allclose(actual, evaluate_field(positions), rtol=0, atol=1e-6)


def check_curved_surface():
    """On a faceted cylinder, the closest point has the same axial coordinate."""
    ticks = np.linspace(0, 1, 7)

    def build_cylinder(type_name, angles, heights):
        return transform_points(
            build_lattice(type_name, angles, heights),
            lambda x: np.column_stack([np.cos(2 * x[:, 0]), np.sin(2 * x[:, 0]), x[:, 1]]),
        )

    def evaluate_field(positions):
        return np.interp(positions[:, 2], ticks, np.cos(9 * ticks))

    for type_name in ("triangle", "quad"):
        fine = build_cylinder(type_name, np.linspace(0, 1, 31), np.linspace(0, 1, 24))
        positions, actual = interpolate_function(
            build_cylinder("quad", ticks, ticks), fine, "point", evaluate_field
        )
        np.testing.assert_allclose(actual, evaluate_field(positions), rtol=0, atol=1e-6)


def check_sphere():
    spheres = []
    for resolution in (10, 30):
        source = vtkSphereSource()
        source.SetThetaResolution(resolution)
        source.SetPhiResolution(resolution)
        source.GenerateNormalsOff()
        source.Update()
        spheres.append(source.GetOutput())
    positions, actual = interpolate_function(*spheres, "point", lambda x: x @ [1.0, 2, 3])
    np.testing.assert_allclose(actual, positions @ [1.0, 2, 3], rtol=0, atol=1e-5)


def check_polyline():
    angles = np.linspace(0, 3, 9)
    helix, lines = vtkPolyData(), vtkCellArray()
    helix.SetPoints(build_points(np.column_stack([np.cos(angles), np.sin(angles), angles / 3])))
    lines.InsertNextCell(len(angles), range(len(angles)))
    helix.SetLines(lines)
    set_values(helix, "point", "angle", angles)
    set_values(helix, "point", "x", get_positions(helix, "point")[:, 0].copy())
    result = load_model("interpolation").predict(helix)
    points = get_positions(result, "point")
    assert len(points) == 17
    np.testing.assert_allclose(get_values(result, "point", "x"), points[:, 0], atol=1e-6)
    np.testing.assert_allclose(
        get_values(result, "point", "angle"), np.arctan2(points[:, 1], points[:, 0]), atol=0.01
    )


def build_cylinder_layer(type_name, sector_count, layer_count, direction):
    """A boundary layer on the unit cylinder: outside it for `direction` 1, inside it for -1."""
    heights = np.append(0, np.geomspace(1e-4 / layer_count, 0.5, layer_count))
    # Sectors of unequal angles, so that no error cancels by symmetry.
    angles = 2 * np.linspace(0, 1, sector_count + 1) ** 1.2

    def wrap_points(points):
        radii = 1 + direction * points[:, 1]
        return np.column_stack(
            [radii * np.cos(points[:, 0]), radii * np.sin(points[:, 0]), points[:, 2]]
        )

    grid = build_lattice(type_name, angles, heights, np.linspace(0, 0.5, 1 + sector_count // 6))
    distances = {
        association: get_positions(grid, association)[:, 1].copy()
        for association in ("point", "cell")
    }
    return transform_points(grid, wrap_points), distances


def check_curved_boundary_layer(type_name, direction):
    """The sagitta of the coarse facets is several hundred times the first cell's height."""
    coarse, coarse_distances = build_cylinder_layer(type_name, 12, 24, direction)
    fine, fine_distances = build_cylinder_layer(type_name, 19, 37, direction)

    def evaluate_profile(distances):
        return 1 - np.exp(-distances / 1e-3)

    gradient = np.array([[1.0, -1], [-2, 1], [3, 2]])
    for association, distances in coarse_distances.items():
        set_values(coarse, association, f"{association}_speed", evaluate_profile(distances))
        set_values(
            coarse,
            association,
            f"{association}_linear",
            get_positions(coarse, association) @ gradient,
        )
    result = load_model("interpolation").predict(coarse, fine)
    for association, distances in fine_distances.items():
        actual = get_values(result, association, f"{association}_speed")
        np.testing.assert_allclose(actual, evaluate_profile(distances), rtol=0, atol=0.03)
        assert not actual[distances == 0].any()
        actual = get_values(result, association, f"{association}_linear")
        np.testing.assert_allclose(actual, get_positions(fine, association) @ gradient, atol=1e-5)


CHECKS = {
    **{f"identity-{name}": partial(check_identity_mapping, name) for name in CELL_TYPES},
    **{f"containing_cell-{name}": partial(check_containing_cell, name) for name in CELL_TYPES},
    **{
        f"boundary_layer-{name}-{side}": partial(check_curved_boundary_layer, name, direction)
        for name in ("triangle", "quad", "wedge", "hexahedron", "polyhedron")
        for side, direction in (("convex", 1), ("concave", -1))
    },
    "curved_surface": check_curved_surface,
    "sphere": check_sphere,
    "polyline": check_polyline,
}

if __name__ == "__main__":
    for name, check in CHECKS.items():
        print("checking", name, flush=True)
        check()
    print("passed", len(CHECKS))
