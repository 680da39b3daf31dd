import numpy as np
import pytest
import pyvista as pv
from interpolation_meshes import build_lattice
from shapes import build_box

from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.mesh import merging


def build_two_boxes(cell_counts):
    """Return two unit cubes side by side that share no points, and the cube of each cell."""
    first, second = (build_box("hexahedron", count) for count in cell_counts)
    grid = first.merge(second.translate((1, 0, 0)), merge_points=False)
    return GridMesh(grid).unmerged_mesh, (grid.cell_centers().points[:, 0] > 1).astype(int)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_points_equal_to_roundoff_are_merged(dtype):
    original = build_box("tetra", 3, seed=0)
    grid = original.separate_cells()
    points = np.array(grid.points + 3, dtype)
    grid.points = points + np.spacing(points) * np.random.default_rng(0).integers(
        -1, 2, points.shape
    ).astype(dtype)
    mesh = GridMesh(grid).mesh
    assert (mesh.is_used.sum(), len(mesh.facets)) == (original.n_points, 6 * 9 * 2)


def test_cells_thinner_than_the_tolerance_do_not_collapse():
    grid = pv.wrap(build_lattice("hexahedron", [0, 1, 2], [0, 1e-8, 3e-8, 1], [0, 1]))
    grid.points = np.array(grid.points, np.float32)
    assert GridMesh(grid.separate_cells()).mesh.is_used.sum() == grid.n_points


def test_faces_of_a_thin_plate_remain_boundary():
    grid = build_lattice("hexahedron", [0, 1, 2], [0, 1, 2], [0, 1e-5])
    grid = pv.wrap(grid).merge(build_box("hexahedron", 1).translate((2, 0, 0)), merge_points=False)
    mesh = GridMesh(grid).mesh
    assert (np.abs(mesh.facet_normals[2]) > 0.5).sum() == 2 * 4 + 2


@pytest.mark.parametrize("cell_counts", [(2, 2), (2, 3)])
def test_facets_between_groups_remain_boundary(cell_counts):
    mesh, groups = build_two_boxes(cell_counts)
    for cell_groups, side_count in ((None, 5), (groups, 6)):
        merged = merging.merge_coincident_points(mesh, cell_groups)
        facets = merging.remove_interior_facets(merged, cell_groups).facets
        assert len(facets) == side_count * sum(count**2 for count in cell_counts)
