import numpy as np
import pytest
import pyvista as pv
from shapes import build_box, build_box_of_type, build_run, get_node_positions

from supermesh_core import load_model


def extract_side(grid, axis, position):
    if grid.bounds[5] > 0:
        boundary = grid.extract_surface(algorithm="dataset_surface")
    else:
        boundary = grid.extract_feature_edges(feature_edges=False, manifold_edges=False)
    side = boundary.extract_cells(np.isclose(get_node_positions(boundary)[:, axis], position))
    side.clear_data()
    return side


def build_channel(cell_type, cell_count):
    """A wall at 350 K with no slip at y = 0, a linear inflow at x = 0, and an outflow at x = 1."""
    volume = build_box_of_type(cell_type, cell_count)
    sides = {"wall": (1, 0), "inlet": (0, 0), "outlet": (0, 1)}
    patches = {name: extract_side(volume, *side) for name, side in sides.items()}
    for grid in (volume, *patches.values()):
        y = get_node_positions(grid)[:, 1]
        grid.cell_data["U"] = y[:, None] * [2.0, 0, 0]
        grid.cell_data["T"] = 350 - 50 * y
    return pv.MultiBlock({"internalMesh": volume, "boundary": pv.MultiBlock(patches)})


@pytest.mark.parametrize("cell_type", ["quad", "triangle", "hexahedron", "tetra", "polyhedron"])
@pytest.mark.parametrize("fine_mesh", ["refined", "without patches", "with patches"])
def test_patches_keep_their_names_extent_and_values(cell_type, fine_mesh):
    fine = {"without patches": build_box_of_type, "with patches": build_channel}.get(fine_mesh)
    result = load_model("interpolation").compute_result(
        build_channel(cell_type, 3), fine and fine(cell_type, 5)
    )
    blocks = pv.wrap(result.build_blocks())
    assert (blocks.keys(), result.list_messages()) == (["internalMesh", "boundary"], [])
    patches = blocks["boundary"]
    assert patches.keys() == ["wall", "inlet", "outlet"]
    assert set(patches["wall"]["T"]) == {350}
    assert not patches["wall"]["U"].any()
    for grid in (blocks["internalMesh"], *patches):
        np.testing.assert_allclose(grid["T"], 350 - 50 * get_node_positions(grid)[:, 1], atol=1e-5)
    for patch in patches:
        sizes = patch.compute_cell_sizes()
        assert sizes["Length"].sum() + sizes["Area"].sum() == pytest.approx(1)


def test_cells_beside_a_no_slip_wall_tend_to_zero():
    volume = build_box("quad", 4)
    wall = extract_side(volume, 1, 0)
    volume.cell_data["u"], wall.cell_data["u"] = np.ones(16), np.zeros(4)
    volume["u"][get_node_positions(volume)[:, 1] < 0.25] = 0.5
    result = load_model("interpolation").predict(
        pv.MultiBlock({"fluid": volume, "wall": wall}), refinement=8
    )
    first_layer = result["u"][get_node_positions(result)[:, 1] < 1 / 32]
    assert first_layer.min() >= 0
    assert np.ptp(first_layer) < 1e-6  # nothing varies along the wall
    assert first_layer.max() < 0.2  # a plateau would give 0.5


def test_zero_gradient_patch_follows_the_predicted_cells(model_file):
    volume = build_run(0.45, "coarse", 50)
    outlet = volume.extract_feature_edges(feature_edges=False, manifold_edges=False)
    outlet = outlet.extract_cells(np.isclose(get_node_positions(outlet)[:, 0], 1))
    wall = extract_side(volume, 1, 0)
    wall.cell_data["heat"] = np.full(wall.n_cells, 293.15)
    data = pv.MultiBlock({"fluid": volume, "outlet": outlet, "wall": wall})
    blocks = pv.wrap(load_model(model_file).compute_result(data).build_blocks())
    fluid, inside = blocks["fluid"], get_node_positions(blocks["outlet"]) - [1e-6, 0, 0]
    adjacent = fluid["heat"][fluid.find_containing_cell(inside)]
    np.testing.assert_allclose(blocks["outlet"]["heat"], adjacent)
    nearest = [fluid.find_closest_point(point) for point in blocks["outlet"].points]
    np.testing.assert_array_equal(blocks["outlet"]["flow"], fluid["flow"][nearest])
    assert set(blocks["wall"]["heat"]) == {293.15}
    assert "heat_band" not in blocks["wall"].cell_data


def test_patches_between_regions_belong_to_their_own_side():
    regions = {}
    for index, name in enumerate(("air", "heater")):
        volume = build_box("hexahedron", 3).translate((index, 0, 0))
        patch = extract_side(volume, 0, 1)
        volume.cell_data["T"] = 300 + 10 * get_node_positions(volume)[:, 0]
        volume.cell_data["conductivity"] = np.full(27, 0.5 + index)
        patch.cell_data["T"] = np.full(9, 310.0)
        regions[name] = pv.MultiBlock({"mesh": volume, "interface": patch})
    result = load_model("interpolation").compute_result(pv.MultiBlock(regions))
    assert result.patch_names == ["air/interface", "heater/interface"]
    for index, region in enumerate(pv.wrap(result.build_blocks())):
        patch = region["interface"]
        assert (patch.n_cells, set(patch["T"]), set(patch["conductivity"])) == (
            36,
            {310},
            {0.5 + index},
        )
