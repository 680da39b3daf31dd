import numpy as np
import pyvista as pv
from scipy.spatial import Delaunay

from supermesh_core.datasets.fem import LinearElements
from supermesh_core.datasets.meshing import SimplexMesh


def build_annulus(radial_count):
    """Return the elements between the radii 1 and 2, the points' radii and the cell centres."""
    surface = pv.Disc(inner=1, outer=2, r_res=radial_count, c_res=12 * radial_count).triangulate()
    elements = LinearElements(np.array(surface.points, float), surface.regular_faces)
    return elements, np.hypot(*elements.points.T), elements.points[elements.cells].mean(1).T


def assert_first_order(errors, tolerance):
    np.testing.assert_allclose(np.log2(errors[:-1]) - np.log2(errors[1:]), 1, atol=tolerance)


def test_potential_gradient_converges_to_coaxial_solution():
    errors = []
    for elements, radii, x in map(build_annulus, (8, 16, 32)):
        is_fixed, potentials = np.abs(radii - 1.5) > 0.499, np.log(radii)[None]
        (gradient,) = elements.solve_potential_gradients(is_fixed, potentials, 0 * potentials)
        errors.append(np.sqrt(np.mean((gradient - x / (x * x).sum(0)) ** 2)))
    assert_first_order(errors, 0.05)


def test_stress_converges_to_lame_solution_for_annulus_with_clamped_bore():
    lame_lambda, shear_modulus, errors = 2.0, 1.0, []
    amplitude = 1 / (2 * (lame_lambda + shear_modulus) + shear_modulus / 2)  # of r - 1 / r
    for elements, radii, x in map(build_annulus, (8, 16, 32)):
        is_outer, is_fixed = radii > 1.999, np.tile(radii < 1.001, (2, 1))
        forces = elements.points.T * is_outer * 2 * np.pi / is_outer.sum()
        (stress,) = elements.solve_stress_tensors(
            lame_lambda, shear_modulus, is_fixed, forces[None]
        )
        radial_stress = np.einsum("in,ijn,jn->n", x, stress, x) / (x * x).sum(0)
        expected = 2 * amplitude * (lame_lambda + shear_modulus + shear_modulus / (x * x).sum(0))
        errors.append(np.sqrt(np.mean((radial_stress - expected) ** 2)))
    assert_first_order(errors, 0.1)


def test_unsupported_solid_reproduces_uniform_stress():
    points = np.random.default_rng(0).random((60, 3))
    triangulation, expected = Delaunay(points), np.array([[3, 1, 0], [1, -2, 4], [0, 4, 1.0]])
    facets, forces = triangulation.convex_hull, np.zeros((60, 3))
    mesh = SimplexMesh(points, triangulation.simplices, facets, np.ones(len(facets), int))
    np.add.at(forces, facets, (mesh.area_vectors @ expected)[:, None] / 3)
    elements = LinearElements(points, mesh.cells)
    (stress,) = elements.solve_stress_tensors(1.5, 1, np.zeros((3, 60), bool), forces.T[None])
    np.testing.assert_allclose(stress - expected[..., None], 0, atol=1e-5)


def test_point_values_are_weighted_mean_plain_mean_or_first_cell_value():
    points, cells = np.array([[0.0, 1, 0, -3], [0, 0, 1, 0]]).T, np.array([[0, 1, 2], [0, 2, 3]])
    elements, values = LinearElements(points, cells), np.array([4, 8])
    np.testing.assert_allclose(elements.average_to_points(values), [7, 4, 7, 8])
    np.testing.assert_allclose(elements.average_to_points(values, is_weighted=False), [6, 4, 6, 8])
    np.testing.assert_allclose(elements.select_first_cell_values(values), [4, 4, 4, 8])
