import numpy as np
import pytest
import pyvista as pv
from shapes import CELL_TYPES, build_box, build_disc, build_slab, convert_to_mesh, renumber_grid

from supermesh_core.grids.refinement import refine_mesh
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.graph import build_stencil
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.upsampler import Upsampler, build_search_tree, match_positions


def build_nodes(grid, association="point"):
    mesh = convert_to_mesh(grid)
    return Nodes.from_mesh(
        mesh, association, CoordinateFrame.from_mesh(mesh, mesh.find_varying_axes(association))
    )


def test_upsampler_weights_by_inverse_squared_distance():
    sources = np.array([[1.0, 0], [0, 2], [-4, 0], [9, 9]])
    matrix = Upsampler.from_search(
        build_search_tree(sources), np.array([[0.0, 0], [0, 2]])
    ).build_matrix()
    expected = [[16 / 21, 4 / 21, 1 / 21, 0], [0, 1, 0, 0]]
    np.testing.assert_allclose(matrix.toarray(), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_upsampler_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    sources, targets = random.random((40, 2 + seed % 2)), random.random((90, 2 + seed % 2))
    weights = 1 / ((targets[:, None] - sources) ** 2).sum(2)
    weights[weights < np.sort(weights)[:, [-3]]] = 0
    matrix = Upsampler.from_search(build_search_tree(sources), targets).build_matrix()
    np.testing.assert_allclose(matrix.toarray(), weights / weights.sum(1)[:, None], atol=1e-4)


def test_match_positions_returns_the_order_or_none():
    expected = np.random.default_rng(0).random((30, 3))
    actual = np.random.default_rng(1).permutation(expected).astype(np.float32)
    np.testing.assert_allclose(actual[match_positions(expected, actual)], expected, atol=1e-6)
    actual[7] += 1e-3
    assert match_positions(expected, actual) is None


@pytest.mark.parametrize("association", ["point", "cell"])
@pytest.mark.parametrize("cell_type", CELL_TYPES)
def test_stencil_gives_means_and_exact_gradients(cell_type, association):
    nodes = build_nodes(build_box(cell_type, 3, seed=1), association)
    gradient = np.array([2.0, -3, 5])[: len(nodes.positions)]
    values = np.column_stack([gradient @ nodes.positions, np.ones(len(nodes))])
    terms = (build_stencil(nodes) @ values).reshape(len(nodes), -1, 2)
    np.testing.assert_allclose(terms[:, 1:, 0] / nodes.spacing.T - gradient, 0, atol=5e-3)
    np.testing.assert_allclose(terms[:, 0, 1], 1, atol=1e-6)


@pytest.mark.parametrize("cell_type", CELL_TYPES)
def test_boundary_of_a_box_has_exact_distances_and_outward_normals(cell_type):
    nodes = build_nodes(build_box(cell_type, 4), "cell")
    _, sample_indices, distances = nodes.boundary.find_nearest(nodes.positions)
    exact = (0.5 - np.abs(nodes.positions)).min(0)
    np.testing.assert_allclose(
        distances, exact, atol=0.02 if cell_type in ("quad", "hexahedron") else 0.09
    )
    np.testing.assert_allclose((nodes.boundary.normals * nodes.boundary.centres).sum(0), 0.5)
    assert len(sample_indices) == len(nodes)


def test_curvature_of_a_ring_is_one_over_its_radii():
    ring = pv.Disc(inner=0.25, outer=0.5, r_res=3, c_res=48).cast_to_unstructured_grid()
    boundary = build_nodes(ring).boundary
    is_outer = np.hypot(*boundary.centres) > 0.4
    np.testing.assert_allclose(boundary.compute_curvatures(), np.where(is_outer, 2, -4), rtol=1e-3)


def test_one_cell_thick_cell_data_is_2d_without_front_and_back():
    nodes = build_nodes(build_slab(5), "cell")
    assert nodes.frame.axes == (0, 1)
    assert len(nodes.boundary.radii) == 20
    assert build_nodes(build_slab(5), "point").frame.axes == (0, 1, 2)


@pytest.mark.parametrize("cell_type", ["triangle", "hexahedron"])
def test_boundary_excludes_partition_interfaces(cell_type):
    grid = build_box(cell_type, 4)
    is_left = grid.cell_centers().points[:, 0] < 0.5
    partitions = grid.extract_cells(is_left).merge(grid.extract_cells(~is_left), merge_points=False)
    assert partitions.n_points > grid.n_points
    assert len(convert_to_mesh(partitions).facets) == len(convert_to_mesh(grid).facets)
    assert len(build_nodes(partitions)) == grid.n_points


@pytest.mark.parametrize("subdivision_count", [2, 3, 4])
@pytest.mark.parametrize("cell_type", CELL_TYPES)
def test_refinement_is_conforming_and_preserves_the_volume(cell_type, subdivision_count):
    coarse = renumber_grid(build_box(cell_type, 2, seed=subdivision_count))[0]
    mesh = convert_to_mesh(coarse)
    fine = pv.wrap(refine_mesh(coarse, mesh, subdivision_count, (0, 1, 2)).grid)
    assert fine.n_cells == coarse.n_cells * subdivision_count**mesh.dimension
    assert fine.n_points == (2 * subdivision_count + 1) ** mesh.dimension
    assert len(convert_to_mesh(fine).facets) == len(mesh.facets) * subdivision_count ** (
        mesh.dimension - 1
    )
    measure = "Area" if mesh.dimension == 2 else "Volume"
    sizes, sign = (
        fine.compute_cell_sizes()[measure],
        np.sign(coarse.compute_cell_sizes()[measure][0]),
    )
    assert (sign * sizes).min() > 0
    assert (sign * sizes).sum() == pytest.approx(
        1, rel=1e-2 if cell_type in ("hexahedron", "wedge") else 1e-9
    )


def test_refinement_preserves_triangle_orientation():
    coarse = build_disc(8, 2)
    fine = pv.wrap(refine_mesh(coarse, convert_to_mesh(coarse), 3, (0, 1)).grid)
    normals = [grid.extract_surface(algorithm=None).face_normals[:, 2] for grid in (coarse, fine)]
    assert set(normals[1].round()) == set(normals[0].round()) != {-1, 1}


def test_refinement_keeps_a_slab_one_cell_thick():
    coarse = build_slab(3)
    fine = pv.wrap(refine_mesh(coarse, convert_to_mesh(coarse), 3.6, (0, 1)).grid)
    assert (fine.n_cells, len(set(fine.points[:, 2].round(12)))) == (9 * 16, 2)
