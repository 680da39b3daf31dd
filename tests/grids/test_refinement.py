from itertools import product

import numpy as np
import pytest
import pyvista as pv
from shapes import (
    ALL_CELL_TYPES,
    build_box,
    build_box_of_type,
    build_disc,
    build_slab,
    convert_to_mesh,
    get_node_positions,
)

from supermesh_core import load_model
from supermesh_core.errors import MeshError
from supermesh_core.grids import refinement
from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.mesh.agglomeration import compute_volumes


def predict_refined_grid(grid, segment_count=4):
    grid = grid.copy()
    grid.point_data["x"] = grid.points[:, 0]
    return load_model("interpolation").predict(grid, refinement=segment_count)


def compute_sizes(grid):
    measured = grid.compute_cell_sizes()
    return measured["Length"] + measured["Area"] + measured["Volume"]


def get_boundary_points(grid):
    mesh = convert_to_mesh(grid)
    return mesh.points[mesh.is_on_boundary]


def build_prism_meshes(outline, layer_count=2):
    """Return the polygon as a triangle fan, extruded to wedges, and split into tetrahedra."""
    points = np.pad(np.vstack([outline, np.mean(outline, 0)]), ((0, 0), (0, 1)))
    count = len(outline)
    fan = np.array([(count, n, (n + 1) % count) for n in range(count)])
    wedges = [np.hstack([fan, fan + len(points)]) + n * len(points) for n in range(layer_count)]
    stacked = np.vstack(
        [points + np.array([0, 0, n / layer_count]) for n in range(layer_count + 1)]
    )
    solid = pv.UnstructuredGrid({pv.CellType.WEDGE: np.vstack(wedges)}, stacked)
    return pv.UnstructuredGrid({pv.CellType.TRIANGLE: fan}, points), solid, solid.triangulate()


def subdivide_outline(corners, segment_counts):
    """Return a closed outline with each side split into its number of segments."""
    sides = zip(corners, np.roll(corners, -1, 0), segment_counts, strict=True)
    return np.vstack([np.linspace(a, b, count, endpoint=False) for a, b, count in sides])


@pytest.mark.parametrize("segment_count", [2, 3, 4])
@pytest.mark.parametrize("cell_type", ALL_CELL_TYPES)
def test_refined_box_conforms_and_keeps_volume_and_orientation(cell_type, segment_count):
    coarse = build_box_of_type(cell_type, 2, seed=segment_count)
    fine = predict_refined_grid(coarse, segment_count)
    assert (compute_sizes(fine) * np.sign(compute_sizes(coarse).sum()) > 0).all()
    assert compute_sizes(fine).sum() == pytest.approx(compute_sizes(coarse).sum())
    assert len(np.unique(fine.points.round(9), axis=0)) == fine.n_points
    varying = np.ptp(coarse.points, axis=0) > 0
    surface = fine.extract_surface(algorithm="dataset_surface")
    if varying.sum() == 2:
        surface = surface.extract_feature_edges(feature_edges=False, manifold_edges=False)
    if varying.sum() > 1:  # a face that matched no neighbour's would be among these
        assert np.isclose(np.abs(get_node_positions(surface)[:, varying] - 0.5).max(1), 0.5).all()


def test_mixed_cell_types_conform():
    cubes, pyramids = (build_box_of_type(cell_type, 1) for cell_type in ("hexahedron", "pyramid"))
    row = [cubes, pyramids.translate((1, 0, 0)), build_box_of_type("wedge", 1).translate((2, 0, 0))]
    for cells in (row, [*row, build_box_of_type("polyhedron", 1).translate((3, 0, 0))]):
        fine = predict_refined_grid(pv.merge(cells))
        area = fine.extract_surface(algorithm="dataset_surface").area
        assert area == pytest.approx(4 * len(cells) + 2)


def test_polyhedra_and_prisms_keep_their_volume():
    for coarse in (
        pv.examples.cells.Polyhedron(),
        pv.examples.cells.PentagonalPrism(),
        build_octahedron(),
    ):
        fine = predict_refined_grid(coarse, 2)
        assert compute_sizes(fine).min() > 0
        assert compute_sizes(fine).sum() == pytest.approx(
            abs(compute_sizes(coarse).sum()), rel=1e-5
        )


L_OUTLINE = [(0, 0), (4, 0), (4, 1), (1, 1), (1, 4), (0, 4)]  # its centroid lies outside it
U_OUTLINE = [(0, 0), (1, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]


def build_extruded_polygon(outline, layer_count):
    """Return a polygon, or layers of polyhedra of height 1 whose faces point either way."""
    count = len(outline)
    points = np.array([(*xy, z) for z in range(layer_count + 1) for xy in outline], float)
    if not layer_count:
        return pv.UnstructuredGrid([count, *range(count)], [pv.CellType.POLYGON], points)
    faces = [np.arange(count), np.arange(count) + count]
    faces += [np.array([i, j, j + count, i + count]) for i, j in enumerate(np.roll(faces[0], 1))]
    cells = []
    for layer in range(layer_count):
        stream = [entry for face in faces for entry in (len(face), *(face + layer * count))]
        cells += [len(stream) + 1, len(faces), *stream]
    return pv.UnstructuredGrid(cells, [pv.CellType.POLYHEDRON] * layer_count, points)


@pytest.mark.parametrize(
    ("outline", "layer_count"), [*product([L_OUTLINE], range(3)), *product([U_OUTLINE], range(2))]
)
@pytest.mark.parametrize("ratio", [2, 6])
def test_concave_cells_split_into_valid_conforming_cells(outline, layer_count, ratio):
    coarse = build_extruded_polygon(outline, layer_count)
    fine = pv.wrap(refinement.refine_mesh(coarse, convert_to_mesh(coarse), ratio, (0, 1)).grid)
    assert pv.CellType.POLYHEDRON not in fine.celltypes
    assert compute_sizes(fine).min() > 0
    assert compute_sizes(fine).sum() == pytest.approx(7 * max(1, layer_count))
    area = fine.extract_surface(algorithm="dataset_surface").area
    assert area == pytest.approx(14 + 16 * layer_count if layer_count else 7)


@pytest.mark.parametrize("ratio", [2, 4])
def test_polyhedron_without_a_kernel_stays_whole_and_conforms(ratio):
    notch = build_extruded_polygon([(1, 1), (2, 1), (2, 3), (1, 3)], 2)
    coarse = build_extruded_polygon(U_OUTLINE, 2).merge(notch)
    fine = predict_refined_grid(coarse, ratio)
    is_whole = fine.celltypes == pv.CellType.POLYHEDRON
    assert is_whole.sum() == 2
    assert compute_sizes(fine)[~is_whole].sum() == pytest.approx(4)
    assert fine.extract_surface(algorithm="dataset_surface").area == pytest.approx(18 + 24)
    assert len(np.unique(fine.cell_connectivity)) == fine.n_points
    np.testing.assert_allclose(fine["x"], fine.points[:, 0], atol=1e-9)


@pytest.mark.parametrize("layer_count", range(3))
def test_notch_of_a_concave_cell_belongs_to_its_neighbour(layer_count):
    notch = build_extruded_polygon([(1, 1), (2, 1), (2, 3), (1, 3)], layer_count)
    coarse = build_extruded_polygon(U_OUTLINE, layer_count).merge(notch)
    coarse.cell_data["id"] = (np.diff(coarse.cell_offsets) <= 8).astype(int)
    fine = pv.ImageData(dimensions=(25, 25, layer_count**2 + 1))
    fine.spacing = 1 / 8, 1 / 8, 1 / max(1, layer_count)
    result = load_model("interpolation").predict(coarse, fine)
    x, y, _ = result.cell_centers().points.T
    np.testing.assert_array_equal(result["id"], (x > 1) & (x < 2) & (y > 1))


@pytest.mark.parametrize("seed", range(3))
def test_strongly_warped_polyhedra_give_no_inverted_cells(seed):
    coarse = build_box_of_type("polyhedron", 3)
    is_interior = (np.abs(coarse.points - 0.5) < 0.4).all(1)
    coarse.points[is_interior] += np.random.default_rng(seed).uniform(-0.22, 0.22, (8, 3))
    fine = pv.wrap(refinement.refine_mesh(coarse, convert_to_mesh(coarse), 6, (0, 1, 2)).grid)
    assert fine.extract_surface(algorithm="dataset_surface").area == pytest.approx(6)
    for cell_type in set(fine.celltypes) - {pv.CellType.POLYHEDRON}:
        cells = fine.extract_cells(fine.celltypes == cell_type)
        assert compute_volumes(cells.points, cells.cells_dict[cell_type]).min() > 0


def build_octahedron():
    surface = pv.Octahedron()
    stream = [len(surface.faces) + 1, surface.n_cells, *surface.faces]
    return pv.UnstructuredGrid(stream, [pv.CellType.POLYHEDRON], surface.points)


def test_mesh_one_cell_thick_keeps_one_layer():
    polyhedra = build_box_of_type("polyhedron", 3)
    for coarse in (
        build_slab(3),
        polyhedra.extract_cells(get_node_positions(polyhedra)[:, 2] < 0.3),
    ):
        fine = predict_refined_grid(coarse)
        assert (fine.n_cells, len(np.unique(fine.points[:, 2].round(6)))) == (9 * 16, 2)
        assert compute_sizes(fine).min() > 0


def test_hanging_nodes_are_not_boundary():
    for cell_type, count in (("quad", 2), ("hexahedron", 3)):
        outer, inner = build_box(cell_type, 3), build_box(cell_type, 2).scale(1 / 3)
        is_central = np.abs(get_node_positions(outer)[:, :count] - 0.5).max(1) < 0.1
        inner.points[:, :count] += 1 / 3
        coarse = outer.extract_cells(~is_central).merge(inner, tolerance=1e-9)
        assert np.isclose(np.abs(get_boundary_points(coarse)[:, :count] - 0.5).max(1), 0.5).all()
        assert compute_sizes(predict_refined_grid(coarse)).sum() == pytest.approx(1)


@pytest.mark.parametrize("sides", [7, 8, 12, 32])
def test_regular_polygon_is_refined_to_its_circle(sides):
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    sagitta = 1 - np.cos(np.pi / sides)
    for coarse in build_prism_meshes(np.column_stack([np.cos(angles), np.sin(angles)])):
        fine = predict_refined_grid(coarse)
        x, y, z = get_boundary_points(fine).T
        on_side = (np.hypot(x, y) > 0.85) & (z > 0) & (z < 1) if z.any() else slice(None)
        assert np.abs(np.hypot(x, y)[on_side] - 1).max() < 0.25 * sagitta
        assert (z.min(), z.max()) == (0, coarse.bounds[5])
        assert (compute_sizes(fine) * np.sign(compute_sizes(coarse).sum()) > 0).all()


def test_sphere_and_ring_are_refined_to_their_radius():
    ring = pv.Circle(radius=1, resolution=10).extract_all_edges()
    for coarse in (
        pv.Icosphere(nsub=1),
        pv.Sphere(radius=1, theta_resolution=12, phi_resolution=9),
        ring,
    ):
        assert np.abs(np.linalg.norm(predict_refined_grid(coarse).points, axis=1) - 1).max() < 0.005


@pytest.mark.parametrize(
    "outline",
    [
        subdivide_outline([(0, 0), (3, 0), (3, 2), (2.5, 2.5), (0, 2.5)], [3, 2, 1, 3, 2]),
        subdivide_outline([(0, 0), (2, 0), (4, 0.3), (4, 1), (0, 1)], [2, 2, 1, 4, 1]),
        subdivide_outline([(0, 0), (2, 0), (2, 1), (1, 1.3), (0, 1)], [1] * 5),
        subdivide_outline([(np.cos(a), np.sin(a)) for a in np.arange(6) * np.pi / 3], [1] * 6),
        subdivide_outline([(np.cos(a), np.sin(a)) for a in np.arange(8) * np.pi / 4], [2] * 8),
    ],
    ids=["chamfer", "kink", "roof", "hexagon", "octagon with straight sides"],
)
def test_sharp_edges_stay_sharp(outline):
    for coarse in build_prism_meshes(outline):
        assert compute_sizes(predict_refined_grid(coarse)).sum() == pytest.approx(
            compute_sizes(coarse).sum(), rel=1e-9
        )


def test_fillet_is_curved_and_adjacent_edges_stay_straight():
    arc = [(2 + np.cos(a), 2 + np.sin(a)) for a in np.linspace(0, np.pi / 2, 4)]
    for coarse in build_prism_meshes(
        subdivide_outline([(0, 0), (3, 0), *arc, (0, 3)], [2, 2, 1, 1, 1, 2, 2])
    )[:2]:
        x, y, z = get_boundary_points(predict_refined_grid(coarse)).T
        on_arc = (x > 2) & (y > 2) & (z % 1 > 0 if z.any() else True)
        assert np.abs(np.hypot(x - 2, y - 2)[on_arc] - 1).max() < 0.003
        assert max(x.max(), y.max()) == pytest.approx(3, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_boundary_layer_has_no_inverted_cells(seed):
    random = np.random.default_rng(seed)
    coarse = build_disc(int(random.integers(8, 16)), 4, 1, 2)
    radii = np.linalg.norm(coarse.points, axis=1, keepdims=True)
    coarse.points = coarse.points / radii * (1 + (radii - 1).clip(min=0) ** random.uniform(2, 5))
    corners = (fine := predict_refined_grid(coarse)).points[fine.cells_dict[pv.CellType.TRIANGLE]]
    assert len(set(np.sign(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1))[:, 2]))) == 1


def test_oversized_refinement_is_refused(monkeypatch):
    with pytest.raises(MeshError, match="8,000,000,000 cells; the limit is"):
        predict_refined_grid(build_box("hexahedron", 2), 1000)
    monkeypatch.setattr(refinement, "get_memory_limit", lambda: 2**30)
    with pytest.raises(MeshError, match=r"of memory; this machine has 1 GB"):
        predict_refined_grid(build_box("hexahedron", 2), 100)


def test_memory_estimate_counts_bytes_per_node():
    grid = build_box("quad", 2)
    with pytest.raises(MeshError, match="GB of memory"):
        refinement.refine_mesh(grid, convert_to_mesh(grid), 2, (0, 1), bytes_per_node=10**15)


@pytest.mark.parametrize("cell_type", ALL_CELL_TYPES)
def test_parent_indices_name_the_cell_that_contains_each_child(cell_type):
    grid = build_box_of_type(cell_type, 2, seed=0)
    selected = np.arange(grid.n_cells)[1::2]
    fine, parents = refinement.refine_mesh(grid, convert_to_mesh(grid), 4, (0, 1, 2), selected)
    fine = pv.wrap(fine)
    assert set(parents) == set(selected)
    sizes = np.bincount(parents, np.abs(compute_sizes(fine)))[selected]
    np.testing.assert_allclose(sizes, np.abs(compute_sizes(grid))[selected], rtol=0.02)
    for index in selected:
        points, children = grid.get_cell(index).points, fine.extract_cells(parents == index).points
        np.testing.assert_allclose(
            [children.min(0), children.max(0)], [points.min(0), points.max(0)], atol=1e-9
        )


def test_both_sides_of_an_interface_are_curved_alike():
    # The ring is so thin that its offsets must be reduced.
    disc, ring = build_disc(8, 2), build_disc(8, 1, 1, 1.02)
    ring.points[np.linalg.norm(ring.points, axis=1) > 1.01] *= [1.03, 1, 1]
    grid = disc.merge(ring, merge_points=False)
    fine, parents = refinement.refine_mesh(grid, GridMesh(grid).unmerged_mesh, 4, (0, 1))
    is_in_disc = np.linalg.norm(grid.points[grid.cells_dict[5]], axis=2).min(1)[parents] < 0.9
    disc_points, ring_points = (
        get_boundary_points(pv.wrap(fine).extract_cells(mask)) for mask in (is_in_disc, ~is_in_disc)
    )
    assert len(disc_points) == 32
    assert np.linalg.norm(disc_points[:, None] - ring_points, axis=2).min(1).max() < 1e-6
