"""Exodus, CalculiX and VTKHDF output, read by SuperMesh and by VTK's or CalculiX's own code."""

import subprocess

import h5py
import numpy as np
import pytest
import pyvista as pv
from solver_writers import build_hexahedra, write_exodus, write_frd

from supermesh_core.grids.conversion import convert_grid
from supermesh_core.io.results import ResultFile, read_result
from supermesh_core.io.writing import write_time_series


@pytest.fixture
def predict(supermesh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, expected_status=0):
        status, output, errors = supermesh("predict", "-m", "interpolation", *command.split())
        assert status == expected_status, errors
        return output + errors

    return run


def compute_displacement(points):
    return points @ [[1, 2, 3], [4, 5, 6], [7, 8, 10]] + 1


def write_source(path):
    """Two parts, the side sets x = 0 and z = 1, and linear fields that grow with time."""
    grid = build_hexahedra([0, 1, 2, 3])
    grid.point_data["disp"] = compute_displacement(grid.points)
    grid.cell_data["T"] = [5.0, 5.0, np.nan]
    side_sets = {"left": [(1, 4)], "top": [(1, 6), (2, 6), (3, 6)]}
    write_exodus(path, grid, times=[1, 2.5], blocks={"bolt": 2, "nut": 1}, side_sets=side_sets)


@pytest.mark.parametrize("suffix", [".e", ".vtkhdf", ".frd"])
def test_steps_parts_and_patches_round_trip(predict, tmp_path, suffix):
    write_source(tmp_path / "in.e")
    for _ in range(2):  # an earlier output is replaced
        messages = predict(f"in.e --refinement 2 --step all -o out{suffix}")
    output = ResultFile(tmp_path / f"out{suffix}")
    assert output.times == [1, 2.5]
    for index, time in enumerate(output.times):
        converted = convert_grid(output.read_data(index), "fine")
        volume = pv.wrap(converted.volume)
        np.testing.assert_allclose(volume["disp_"], time * compute_displacement(volume.points))
        part_names = np.array(converted.part_names)[volume["supermesh_part"]]
        is_bolt = volume.cell_centers().points[:, 0] < 2
        assert part_names.tolist() == np.where(is_bolt, "bolt", "nut").tolist()
        assert volume.volume == pytest.approx(3)
    if suffix == ".frd":
        assert "Left out the patches left, top" in messages
        assert "Left out T, ObjectId: the format has no cell arrays" in messages
    else:
        np.testing.assert_allclose(volume["T"], np.where(is_bolt, 12.5, np.nan))
        bounds = {name: pv.wrap(patch).bounds for name, patch in converted.patches.items()}
        assert bounds == {"left": (0, 0, 0, 1, 0, 1), "top": (0, 3, 0, 1, 1, 1)}
    assert "SuperMesh" in predict(f"out{suffix} --refinement 2 -o again.vtu", 2)


def test_vtk_reads_exodus_output(predict, tmp_path):
    write_source(tmp_path / "in.e")
    predict("in.e --refinement 2 --step all -o out.e")
    reader = pv.get_reader("out.e")
    reader.side_sets.enable_all()
    reader.disable_displacements()
    reader.set_active_time_value(2.5)
    blocks = reader.read()
    bolt, nut = (blocks["Element Blocks"][name] for name in ("bolt", "nut"))
    assert (bolt["ObjectId"][0], nut["ObjectId"][0], "T" in nut.cell_data) == (10, 20, False)
    np.testing.assert_allclose(bolt["disp_"], 2.5 * compute_displacement(bolt.points))
    assert [patch.area for patch in blocks["Side Sets"]] == pytest.approx([1, 3])


def test_hdf5_has_status_and_times(predict, tmp_path):
    write_source(tmp_path / "in.e")
    predict("in.e --refinement 2 --step all -o out.vtkhdf")
    with h5py.File("out.vtkhdf") as file:
        assert file.attrs["supermesh_status"].tolist() == ["interpolated"]
        steps = file["VTKHDF/Assembly/boundary/left/Steps"]
        assert steps["Values"][:].tolist() == [1, 2.5]


@pytest.mark.parametrize("suffix", [".e", ".frd"])
@pytest.mark.parametrize(
    "cell_name",
    ["Voxel", "Pixel", "Triangle", "Wedge", "Pyramid", "QuadraticHexahedron", "QuadraticWedge"],
)
def test_cell_types_and_tensors_round_trip(predict, tmp_path, cell_name, suffix):
    grid = getattr(pv.examples.cells, cell_name)()
    grid.point_data["STRESS"] = np.tile(np.arange(6.0), (grid.n_points, 1))
    grid.save("in.vtu")
    predict(f"in.vtu --fine-mesh in.vtu -o out{suffix}")
    actual = pv.wrap(convert_grid(read_result(tmp_path / f"out{suffix}"), "fine").volume)
    np.testing.assert_allclose(actual["STRESS"], grid["STRESS"], atol=1e-12)
    for name in ("Area", "Volume"):
        sizes = [each.compute_cell_sizes()[name] for each in (actual, grid)]
        np.testing.assert_allclose(*sizes, rtol=1e-4)


def test_calculix_reads_frd_output_as_global_model(predict, program, tmp_path):
    grid = build_hexahedra([0, 1, 2], [0, 2], [0, 2])
    grid["DISP"] = compute_displacement(grid.points) / 1000
    write_frd(tmp_path / "in.frd", grid)
    predict("in.frd --refinement 2 -o global.frd")
    points = build_hexahedra([0.3, 1.6], [0.2, 1.1], [0.4, 1.7]).get_cell(0).points
    nodes = "".join(f"{n},{x},{y},{z}\n" for n, (x, y, z) in enumerate(points, 1))
    (tmp_path / "job.inp").write_text(
        f"*NODE,NSET=ALL\n{nodes}*ELEMENT,TYPE=C3D8,ELSET=A\n1,1,2,3,4,5,6,7,8\n"
        "*SUBMODEL,TYPE=NODE,INPUT=global.frd\nALL\n*MATERIAL,NAME=M\n*ELASTIC\n1000,0.3\n"
        "*SOLID SECTION,ELSET=A,MATERIAL=M\n*STEP\n*STATIC\n*BOUNDARY,SUBMODEL,STEP=1\nALL,1,3\n"
        "*NODE FILE\nU\n*END STEP\n"
    )
    subprocess.run([program("ccx"), "job"], check=True, capture_output=True)
    actual = read_result(tmp_path / "job.frd")["DISP"]
    np.testing.assert_allclose(actual, compute_displacement(points) / 1000, rtol=1e-4)


def test_frd_names_are_shortened_distinctly(predict, tmp_path):
    grid = build_hexahedra([0, 1])
    for value, name in enumerate(["temperature_in", "temperature_out", "temperat"]):
        grid[name] = grid.points[:, 0] + value
    grid.save("in.vtu")
    messages = predict("in.vtu --refinement 2 -o out.frd")
    assert "temperature_in as tempera1, temperature_out as tempera2" in messages
    actual = read_result(tmp_path / "out.frd")
    assert [actual[name].min() for name in ("tempera1", "tempera2", "temperat")] == [0, 1, 2]


def test_steps_share_the_mesh_with_a_crack(predict, tmp_path):
    grid = build_hexahedra([0, 1]).merge(build_hexahedra([1, 2]), merge_points=False)
    frames = []
    for jump in (0.0, 1.0):
        frames.append((len(frames), jump, grid.copy()))
        frames[-1][2]["u"] = grid.points[:, 1] + jump * (np.arange(16) < 8)
    write_time_series(tmp_path / "in.pvd", frames)
    predict("in.pvd --refinement 2 --step all -o out.e")
    first, last = (read_result(tmp_path / "out.e", step)[0] for step in (0, 1))
    np.testing.assert_allclose(first["u"], first.points[:, 1], atol=1e-12)
    assert np.isclose(last["u"] - last.points[:, 1], 1).mean() == 0.5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cells.vtu -o out.frd", "only values on nodes"),
        (
            "cells.vtu --fine-mesh polyhedron.vtu -o out.e",
            "no element for cells of type Polyhedron",
        ),
        ("moving.pvd --step all -o out.e", "the mesh changes between steps"),
        ("cells.vtu -o in.e", "not an earlier output"),
    ],
)
def test_refusal_writes_nothing(predict, tmp_path, command, cause):
    write_source(tmp_path / "in.e")
    grid = build_hexahedra([0, 1, 2])
    grid.cell_data["T"] = [1.0, 2.0]
    grid.save("cells.vtu")
    pv.examples.cells.Polyhedron().save("polyhedron.vtu")
    write_time_series(tmp_path / "moving.pvd", [(0, 0, grid), (1, 1, grid.scale(2))])
    before = sorted(tmp_path.iterdir())
    assert cause in predict(command, 2)
    assert sorted(tmp_path.iterdir()) == before
