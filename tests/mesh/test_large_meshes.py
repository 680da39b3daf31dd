"""Spatial ordering, chunking and voxel filtering, which large meshes need, change no result."""

import numpy as np
import pytest
import pyvista as pv
from shapes import build_box, build_run, convert_to_mesh, renumber_grid

from supermesh_core import load_model
from supermesh_core.grids import outer_faces, volumes
from supermesh_core.grids.cells import get_cells
from supermesh_core.grids.surface import extract_surface_cells
from supermesh_core.mesh import cells, graph, ordering, pair, subdivision, threads
from supermesh_core.mesh.boundary import BoundarySamples
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.networks import backend


@pytest.mark.parametrize(("worker_count", "max_cached_nodes"), [(1, 0), (4, pair.MAX_CACHED_NODES)])
@pytest.mark.parametrize("with_network", [True, False])
def test_large_mesh_code_path_gives_the_same_prediction(
    model_file, monkeypatch, with_network, worker_count, max_cached_nodes
):
    coarse, fine = (renumber_grid(build_run(0.4, level, 1))[0] for level in ("coarse", "fine"))
    coarse.cell_data["part"], coarse.point_data["id"] = np.arange(72), np.arange(49)
    name = model_file if with_network else "interpolation"
    expected = load_model(name).predict(coarse, fine)
    for module, limits in {
        ordering: {"MIN_SORTED_COUNT": 0},
        cells: {"CHUNK_SIZE": 50},
        pair: {"CHUNK_SIZE": 50, "NODE_CHUNK_SIZE": 37, "MAX_CACHED_NODES": max_cached_nodes},
        threads: {"_WORKER_COUNT": worker_count},
        graph: {"_EDGES_PER_CHUNK": 60},
        backend: {"_ROWS_PER_CHUNK": 11},
    }.items():
        for limit, value in limits.items():
            monkeypatch.setattr(module, limit, value)
    model = load_model(name)
    for result in (model.predict(coarse, fine), model.predict(coarse, fine)):
        for data, expected_data in [
            (result.point_data, expected.point_data),
            (result.cell_data, expected.cell_data),
        ]:
            for array in expected_data:
                np.testing.assert_allclose(
                    data[array], expected_data[array], atol=1e-5, err_msg=array
                )
    result = model.compute_result(coarse, fine)
    for association in ("point", "cell"):
        meshes = result.meshes.get_pair(association, result.inputs.model_topology)
        assert meshes.fine.source_indices is not None


@pytest.mark.parametrize(
    ("limit", "core_count", "expected"),
    [("1", 4, 1), ("3", 4, 3), ("6", 4, 4), ("", 4, 4), ("0", 4, 4), ("", 64, 8)],
)
def test_worker_count_is_limited_by_the_cores_and_omp_num_threads(
    monkeypatch, limit, core_count, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(core_count), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: core_count)
    assert threads.count_workers() == expected


def test_exception_of_a_background_task_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "_WORKER_COUNT", 2)
    task = threads.LazyValue(lambda: 1 / 0)
    task.start_in_background()
    with pytest.raises(ZeroDivisionError):
        task.get_value()


@pytest.mark.parametrize("cell_type", ["triangle", "tetra"])
def test_voxel_filter_keeps_all_positions_near_the_boundary(cell_type):
    mesh = convert_to_mesh(build_box(cell_type, 8, seed=0))
    axes = mesh.find_varying_axes("point")
    boundary = BoundarySamples.from_mesh(mesh, "point", CoordinateFrame.from_mesh(mesh, axes))
    positions = np.random.default_rng(0).uniform(-0.7, 0.7, (len(axes), 20_000))
    expected = np.flatnonzero(boundary.tree.query(positions.T)[0] < 0.06)
    np.testing.assert_array_equal(boundary.find_nearest(positions, 0.06)[0], expected)


@pytest.mark.parametrize("defect", ["none", "holes", "crack", "inverted", "collapsed", "mixed"])
@pytest.mark.parametrize("cell_type", ["tetra", "wedge", "hexahedron"])
def test_outer_faces_from_open_points_are_those_of_vtk(cell_type, defect, monkeypatch):
    grid, rng = build_box(cell_type, 6), np.random.default_rng(0)
    table, points = get_cells(grid.GetCells()).table.copy(), np.array(grid.points)
    rows = rng.random(len(table)) < 0.02
    if defect == "crack":  # one duplicated point
        centre = np.linalg.norm(points - points.mean(0), axis=1).argmin()
        is_above = points[table, 2].mean(1, keepdims=True) > points[centre, 2]
        table[(table == centre) & is_above] = len(points)
        points = np.vstack([points, points[centre]])
    elif defect == "inverted":
        table[rows] = np.roll(table[rows], 1 if cell_type == "tetra" else table.shape[1] // 2, 1)
    elif defect == "collapsed":
        table[rows, 1] = table[rows, 0]
    grid = pv.UnstructuredGrid({grid.celltypes[0]: table[~rows | (defect != "holes")]}, points)
    if defect == "mixed":
        grid = grid.merge(build_box("wedge", 6).translate((0, 0, np.ptp(points[:, 2]))))

    def list_faces(faces, owners):
        corners = np.split(faces.connectivity, faces.offsets[1:-1])
        return sorted(zip(owners, map(tuple, corners), strict=True))

    monkeypatch.setattr(outer_faces, "_MIN_CELL_COUNT", 0)
    monkeypatch.setattr(outer_faces, "_MAX_OPEN_FRACTION", 1)
    actual = outer_faces.find_outer_faces(grid, get_cells(grid.GetCells()))
    assert list_faces(*actual) == list_faces(*extract_surface_cells(grid))


def test_first_occurrences_are_found_although_all_hashes_share_a_slot():
    hashes = np.random.default_rng(0).integers(300, size=1000).astype(np.uint64)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(cells.find_first_occurrences(hashes), first[inverse])


def test_refinement_to_millions_of_points_merges_no_distinct_points():
    count = 2_000_000
    segments, positions = np.arange(count)[:, None] + [0, 1], np.zeros((3, 3, count), np.int8)
    pattern = subdivision.split_simplex(1, 2)
    assert len(subdivision.assemble_mesh([segments], [pattern], [positions])[0]) == 2 * count + 1


def test_tetrahedron_volumes_are_those_of_vtk(monkeypatch):
    monkeypatch.setattr(volumes, "_CHUNK_SIZE", 50)
    grid = build_box("tetra", 3, seed=0)
    expected = np.abs(grid.compute_cell_sizes()["Volume"])
    np.testing.assert_allclose(volumes.compute_cell_sizes(grid), expected, rtol=1e-12)
