import numpy as np
import pytest
import pyvista as pv
from interpolation_meshes import build_lattice, generate_rotation, transform_points

from supermesh_core import load_model
from supermesh_core.grids.grid_mesh import GridMesh
from supermesh_core.mesh.pair import MeshPair, find_shared_axes


def build_laminate(type_name, cell_counts, curvature):
    """Two thin layers between two thick ones, each meshed on its own and numbered in `layer`."""
    levels, rotation = [0, 0.3, 0.3002, 0.3004, 0.6], generate_rotation(np.random.default_rng(1))

    def bend_points(points):
        radii, angles = 1 / curvature + points[:, 1], curvature * points[:, 0]
        bent = [radii * np.sin(angles), radii * np.cos(angles) - 1 / curvature, points[:, 2]]
        return np.column_stack(bent) @ (rotation if type_name == "hexahedron" else np.eye(3))

    layers = []
    for index, count in enumerate(cell_counts):
        ticks = np.linspace(0, 1, count + 1)
        heights = np.linspace(*levels[index : index + 2], 1 + (count + 3) // 4)
        layer = pv.wrap(
            transform_points(build_lattice(type_name, ticks, heights, ticks), bend_points)
        )
        layer.point_data["point_layer"] = np.full(layer.n_points, index + 0.5)
        layer.cell_data["cell_layer"] = np.full(layer.n_cells, index + 0.5)
        layers.append(layer)
    return pv.merge(layers, merge_points=False)


@pytest.mark.parametrize("curvature", [1e-6, 1])
@pytest.mark.parametrize("type_name", ["triangle", "hexahedron"])
def test_searches_stay_within_thin_non_matching_layers(type_name, curvature):
    coarse, fine = (
        build_laminate(type_name, counts, curvature) for counts in ((6, 3, 4, 5), (11, 7, 9, 8))
    )
    result = load_model("interpolation").predict(coarse, fine)
    meshes = GridMesh(coarse).unmerged_mesh, GridMesh(fine).unmerged_mesh
    for association in ("point", "cell"):
        name, pair = (
            f"{association}_layer",
            MeshPair(*meshes, association, find_shared_axes(*meshes, association)),
        )
        np.testing.assert_allclose(result[name], fine[name])
        upsampled = pair.upsample_values(pair.coarse.gather_values(coarse[name][:, None]))
        np.testing.assert_allclose(pair.fine.scatter_values(upsampled)[:, 0], fine[name])
