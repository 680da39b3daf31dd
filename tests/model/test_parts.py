import numpy as np
import pytest
import pyvista as pv
from shapes import build_box, build_box_of_type, build_run, get_node_positions, get_sample_path

from supermesh_core import load_model
from supermesh_core.grids.grid_mesh import Topology
from supermesh_core.grids.solution import Solution

STEEL, ALUMINIUM = 210.0, 70.0


def build_layers(cell_type="tetra", cell_count=6):
    """Two materials that share their interface nodes at y = 0.5, stretched along x."""
    grid = build_box_of_type(cell_type, cell_count)
    grid.cell_data["supermesh_part"] = (get_node_positions(grid)[:, 1] > 0.5).astype(np.int32)
    grid.field_data["supermesh_parts"] = ["steel", "aluminium"]
    y = grid.points[:, 1]
    stress = np.select([y < 0.5 - 1e-9, y > 0.5 + 1e-9], [STEEL, ALUMINIUM], 140.0)
    grid["stress"] = stress[:, None] * [1, 0, 0, 0, 0, 0]
    grid["von_mises"] = stress
    grid["displacement"] = grid.points * [1e-3, -3e-4, -3e-4]
    grid.cell_data["energy"] = (
        np.where(grid["supermesh_part"], 3.0, 1.0) + get_node_positions(grid)[:, 0]
    )
    return grid


def split_into_blocks(grid, cell_masks):
    blocks = pv.MultiBlock({name: grid.extract_cells(mask) for name, mask in cell_masks.items()})
    for block in blocks:
        block.cell_data.pop("supermesh_part", None)
    return blocks


def assert_layers(blocks):
    assert blocks.keys() == ["steel", "aluminium"]
    for block, stress, energy in zip(blocks, (STEEL, ALUMINIUM), (1, 3), strict=True):
        np.testing.assert_allclose(block["von_mises"], stress)
        np.testing.assert_allclose(block["stress"][:, 0], stress)
        np.testing.assert_allclose(
            block["displacement"], block.points * [1e-3, -3e-4, -3e-4], atol=1e-12
        )
        np.testing.assert_allclose(
            block["energy"], energy + get_node_positions(block)[:, 0], atol=1e-6
        )


@pytest.mark.parametrize(
    "cell_type", ["triangle", "tetra", "hexahedron", "quadratic tetra", "polyhedron"]
)
def test_refinement_keeps_each_material_s_values_up_to_the_interface(cell_type):
    result = load_model("interpolation").compute_result(build_layers(cell_type, 4))
    assert_layers(pv.wrap(result.build_blocks()))
    grid = pv.wrap(result.grid)
    assert list(grid.field_data["supermesh_parts"]) == ["steel", "aluminium"]
    np.testing.assert_array_equal(grid["supermesh_part"], get_node_positions(grid)[:, 1] > 0.5)
    assert set(np.round(grid["von_mises"], 6)) == {STEEL, ALUMINIUM}


@pytest.mark.parametrize("has_parts", [False, True])
def test_given_fine_mesh_keeps_its_points_and_gets_parts(has_parts):
    fine = build_layers(cell_count=8) if has_parts else build_box("tetra", 8)
    result = load_model("interpolation").compute_result(build_layers(), fine)
    assert_layers(pv.wrap(result.build_blocks()))
    grid, expected = pv.wrap(result.grid), build_layers(cell_count=8)
    np.testing.assert_array_equal(grid.cell_connectivity, fine.cell_connectivity)
    for name in ("von_mises", "stress", "energy", "supermesh_part"):
        np.testing.assert_allclose(grid[name], expected[name], atol=1e-6)


def test_given_fine_mesh_keeps_its_own_part_names():
    fine = build_box("tetra", 8)
    is_left = get_node_positions(fine)[:, 0] < 0.5
    fine = split_into_blocks(fine, {"left": is_left, "right": ~is_left})
    coarse = build_run(0.5, "coarse", cell_type="tetra")
    result = load_model("interpolation").compute_result(coarse, fine)
    assert pv.wrap(result.build_blocks()).keys() == ["left", "right"]


def test_network_passes_no_message_across_a_jump():
    model, coarse = load_model("plate-geometry"), build_layers("triangle", 8)
    before = pv.wrap(model.compute_result(coarse, extrapolate=True).build_blocks())
    for block, stress in zip(before, (STEEL, ALUMINIUM), strict=True):
        assert block.n_cells > 64
        assert abs(block["von_mises"].mean() - stress) < 0.4 * (STEEL - ALUMINIUM)
    weights = model.trained.groups[0].weights
    weights["primary"] = 0 * weights["primary"]  # leaves the upsampler and the slopes
    weights.pop("peak_lift")
    fine = build_layers("triangle", 24)
    assert_layers(pv.wrap(model.compute_result(coarse, fine, extrapolate=True).build_blocks()))


def test_touching_bodies_with_only_cell_values_stay_apart():
    left, right = build_box("quad", 4), build_box("quad", 4).translate((1, 0, 0))
    for body, level in ((left, 0), (right, 5)):
        body.cell_data["T"] = level + get_node_positions(body)[:, 0]
    result = load_model("interpolation").predict(left.merge(right, merge_points=False))
    x = get_node_positions(result)[:, 0]
    np.testing.assert_allclose(result["T"], x + 5 * (x > 1))


@pytest.mark.parametrize("study", ["bracket", "step", "plate-geometry", "stress-3d", "cylinder"])
def test_random_partition_of_a_solver_s_result_is_no_interface(study):
    grid, random = pv.read(get_sample_path(study)), np.random.default_rng(0)
    centres = grid.cell_centers().points
    for _ in range(8):
        heights = centres @ random.normal(size=3)
        is_low = heights < np.quantile(heights, random.uniform(0.2, 0.8))
        solution = Solution(split_into_blocks(grid, {"low": is_low, "high": ~is_low}), "coarse")
        fields = [
            solution.read_field(data.GetArray(name), association)
            for association, data, names in [
                ("point", solution.volume.GetPointData(), grid.point_data),
                ("cell", solution.volume.GetCellData(), grid.cell_data),
            ]
            for name in names
        ]
        assert solution.find_topology(fields, for_network=False) == Topology.MERGED


def test_smooth_field_on_stretched_cells_is_no_interface():
    grid = build_box("hexahedron", 6).scale((100, 1, 1))
    x = get_node_positions(grid)[:, 0]
    grid.cell_data["density"] = np.exp(-x / 50)
    solution = Solution(split_into_blocks(grid, {"left": x < 50, "right": x > 50}), "coarse")
    field = solution.read_field(solution.volume.GetCellData().GetArray("density"), "cell")
    assert solution.find_topology([field], for_network=False) == Topology.MERGED


def test_coating_one_cell_thick_keeps_its_stress():
    grid = build_box("hexahedron", 6)
    y = grid.points[:, 1]
    grid.cell_data["supermesh_part"] = (get_node_positions(grid)[:, 1] > 1 / 6).astype(np.int32)
    grid.field_data["supermesh_parts"] = ["steel", "aluminium"]
    grid["von_mises"] = np.select([y < 0.1, y < 0.2], [STEEL, 140.0], ALUMINIUM)
    blocks = pv.wrap(load_model("interpolation").compute_result(grid).build_blocks())
    np.testing.assert_allclose(blocks["steel"]["von_mises"], STEEL)
    np.testing.assert_allclose(blocks["aluminium"]["von_mises"], ALUMINIUM)


def test_array_of_one_region_is_kept_in_its_block_only():
    air, solid = build_box("quad", 4), build_box("quad", 4).translate((1, 0, 0))
    for region in (air, solid):
        region["T"] = region.points[:, 0] + 0.5
    air["U"] = air.points * 2.0
    regions = {"air": {"internalMesh": air}, "heater": {"internalMesh": solid}}
    data = pv.MultiBlock({name: pv.MultiBlock(blocks) for name, blocks in regions.items()})
    result = load_model("interpolation").compute_result(data)
    grid, blocks = pv.wrap(result.grid), pv.wrap(result.build_blocks())
    assert list(grid.field_data["supermesh_parts"]) == ["air", "heater"]
    assert list(grid.field_data["supermesh_skipped"]) == ["U"]
    assert "U" not in grid.point_data
    assert "only air has it" in result.list_messages()[0]
    fine_air = blocks["air"]["internalMesh"]
    np.testing.assert_allclose(fine_air["U"], fine_air.points * 2)
    assert "U" not in blocks["heater"]["internalMesh"].point_data


def test_blocks_with_different_precision_keep_their_array():
    halves = [build_box("quad", 2), build_box("quad", 2).translate((1, 0, 0))]
    for half, dtype in zip(halves, (np.float32, np.float64), strict=True):
        half["T"] = half.points[:, 0].astype(dtype) + 0.25
    result = load_model("interpolation").predict(pv.MultiBlock(halves))
    np.testing.assert_allclose(result["T"], result.points[:, 0] + 0.25)


def test_ghost_cells_are_dropped():
    grid = build_run(0.5, "coarse")
    is_ghost = get_node_positions(grid)[:, 0] > 0.5
    expected = load_model("interpolation").predict(grid.extract_cells(~is_ghost))
    grid.cell_data["vtkGhostType"] = is_ghost.astype(np.uint8)
    result = load_model("interpolation").predict(grid)
    np.testing.assert_allclose(np.sort(result["heat"]), np.sort(expected["heat"]))


@pytest.mark.parametrize("in_one_grid", [False, True])
def test_shell_beside_a_solid_is_named(in_one_grid):
    solid, shell = build_box("hexahedron", 2), build_box("quad", 2).translate((1, 0, 0))
    solid["stress"], shell["stress"] = np.full(solid.n_points, 1.5), np.full(shell.n_points, 9.5)
    data = solid + shell if in_one_grid else pv.MultiBlock({"lug": solid, "wing": shell})
    (message,) = load_model("interpolation").compute_result(data).list_messages()
    assert message.startswith("Left out 4 cells: " if in_one_grid else "Left out wing: ")
    assert "shell" in message
