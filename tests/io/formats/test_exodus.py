"""Exodus II files as MOOSE, Sierra and Cubit lay them out."""

import netCDF4
import numpy as np
import pytest
import pyvista as pv
from pyvista import examples
from solver_writers import build_hexahedra, write_exodus
from vtkmodules.vtkIOExodus import vtkExodusIIReader, vtkExodusIIWriter

from supermesh_core import load_model
from supermesh_core.errors import FileError
from supermesh_core.grids.components import group_components
from supermesh_core.io.results import ResultFile, get_case_name, read_mesh, read_result

FILE_FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]


def build_result(x=(0, 1, 2, 3)):
    grid = build_hexahedra(x)
    grid.point_data["disp"] = grid.points / 7
    grid.cell_data["T"] = 300 + grid.cell_centers().points[:, 0] / 7
    return grid


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_every_step_is_exact_and_undeformed(tmp_path, file_format):
    grid = build_result(5e6 + np.array([0.001, 0.002, 0.003]))
    result = ResultFile(write_exodus(tmp_path / "a.e", grid, times=[1, 2], file_format=file_format))
    assert result.times == [1, 2]
    for index, time in enumerate(result.times):
        volume = result.read_data(index)[0]
        np.testing.assert_array_equal(volume.points, grid.points)
        np.testing.assert_array_equal(volume["disp_"], time * grid["disp"])
        np.testing.assert_array_equal(volume["T"], time * grid["T"])


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_truncated_file_is_refused(tmp_path, file_format):
    path = write_exodus(tmp_path / "a.e", build_result(), times=[1, 2], file_format=file_format)
    data = path.read_bytes()
    for length in (0, 100, len(data) // 2, len(data.rstrip(b"\0")) - 8):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="cut short"):
            read_result(path, 0)


def test_nodes_of_cubic_elements_that_are_left_out_are_named(tmp_path):
    points = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), *[(0.3, 0.3, 0)] * 7])
    grid = pv.UnstructuredGrid([10, *range(10)], [pv.CellType.LAGRANGE_TRIANGLE], points)
    grid["T"] = points[:, 0]
    path = write_exodus(tmp_path / "a.e", grid, type_name="TRI10", dimension=2)
    messages = load_model("interpolation").compute_result(read_result(path)).list_messages()
    assert any("only 3 of the 10 nodes of each TRI10" in message for message in messages)


@pytest.mark.parametrize(
    ("block_records", "is_restricted"),
    [(["Bolt"], True), (["'10 Bo...", "lt'"], True), (["INVALID"], False), (["renamed"], False)],
)
def test_moose_variable_is_nan_outside_its_blocks(tmp_path, block_records, is_restricted):
    grid = build_hexahedra((0, 1, 2, 3))
    x = grid.points[:, 0]
    grid["u"] = grid["v"] = np.where(x <= 2, x, 0)
    path = write_exodus(tmp_path / "a.e", grid, blocks={"Bolt": 2, "": 1})
    records = ["[Variables]", "  [./v]", "    [./InitialCondition]", "      block = Bolt"]
    records += ["    [../]", "  [../]", "  [./u]", f"    block   = {block_records[0]}"]
    records += [*block_records[1:], "  [../]", "[]"]
    with netCDF4.Dataset(path, "r+") as dataset:
        dataset.createDimension("num_info", len(records))
        dataset.createDimension("len_line", 81)
        variable = dataset.createVariable("info_records", "S1", ("num_info", "len_line"))
        variable[:] = np.array(records, "S81").view("S1").reshape(-1, 81)
    result = read_result(path)
    np.testing.assert_array_equal(result[0]["v"], grid["v"])
    expected = np.where((x > 2) & is_restricted, np.nan, grid["u"])
    np.testing.assert_array_equal(result[0]["u"], expected)
    if is_restricted:
        prediction = load_model("interpolation").compute_result(result)
        assert "only Bolt has it" in prediction.list_messages()[0]
        blocks = pv.wrap(prediction.build_blocks()).recursive_iterator()
        (bolt,) = (block for block in blocks if "u" in block.point_data)
        np.testing.assert_allclose(bolt["u"], bolt.points[:, 0], atol=1e-12)


def test_nodal_zeros_are_nan_where_no_solution_could_have_them(tmp_path):
    grid = build_hexahedra(range(6))
    x = grid.points[:, 0]
    grid["pressure"], grid["no_slip"] = (x <= 3) * (x - 1), (x <= 3) * (3 - x)
    grid["plastic"], grid["source"] = (x == 3) * 0.1, (x <= 3) * 5.0
    grid["flux"] = np.outer(grid["pressure"], [1, 0, 2])
    path = write_exodus(tmp_path / "a.e", grid, times=[0, 1], blocks={"Fluid": 3, "Solid": 2})
    for step, factor in enumerate([0, 1]):
        volume = read_result(path, step)[0]
        np.testing.assert_array_equal(volume["pressure"], np.where(x > 3, np.nan, factor * (x - 1)))
        np.testing.assert_array_equal(np.isnan(volume["flux_"]).all(1), x > 3)
        for name in ("no_slip", "plastic", "source"):
            np.testing.assert_array_equal(volume[name], factor * grid[name])
    prediction = load_model("interpolation").compute_result(read_result(path))
    blocks = pv.wrap(prediction.build_blocks()).recursive_iterator()
    (fluid,) = (block for block in blocks if "pressure" in block.point_data)
    np.testing.assert_allclose(fluid["pressure"], fluid.points[:, 0] - 1, atol=1e-12)


def test_absolute_temperature_is_nan_in_a_separate_body_at_rest(tmp_path):
    grid = build_hexahedra((0, 1)).merge(build_hexahedra((2, 3)), merge_points=False)
    is_first = grid.points[:, 0] < 1.5
    grid["T"] = is_first * (300 + grid.points[:, 0])
    grid["velocity"] = np.outer(grid["T"], [1, 0, 0])
    volume = read_result(write_exodus(tmp_path / "a.e", grid, blocks={"A": 1, "B": 1}))[0]
    np.testing.assert_array_equal(volume["T"], np.where(is_first, grid["T"], np.nan))
    np.testing.assert_array_equal(volume["velocity_"], grid["velocity"])


def test_blocks_are_parts_and_absent_variables_are_nan(tmp_path):
    grid = build_result()
    grid.cell_data["T"][2] = np.nan
    volume = read_result(write_exodus(tmp_path / "a.exo", grid, blocks={"Bolt": 2, "": 1}))[0]
    names = volume.field_data["supermesh_parts"][volume["supermesh_part"]]
    assert names.tolist() == ["Bolt", "Bolt", "block_20"]
    np.testing.assert_array_equal(volume["T"], grid["T"])


@pytest.mark.parametrize(
    ("cell_name", "type_name", "sides"),
    [
        ("Hexahedron", "HEX", range(1, 7)),
        ("Tetrahedron", "tetra", range(1, 5)),
        ("Wedge", "WEDGE", range(1, 6)),
        ("Pyramid", "PYRAMID5", range(1, 6)),
        ("Triangle", "TRI3", range(1, 4)),
        ("Quadrilateral", "QUAD4", range(1, 5)),
        ("Quadrilateral", "SHELL4", range(3, 7)),
    ],
)
def test_side_sets_match_vtk(tmp_path, cell_name, type_name, sides):
    grid = getattr(examples.cells, cell_name)()
    grid["T"] = grid.points[:, 0]
    side_sets = {f"side {side}": [(1, side)] for side in sides}
    dimension = 2 if type_name in ("TRI3", "QUAD4") else 3
    path = write_exodus(
        tmp_path / "a.e", grid, side_sets=side_sets, type_name=type_name, dimension=dimension
    )
    boundary, expected = read_result(path)["boundary"], pv.read(path)["Side Sets"]
    assert boundary.keys() == list(side_sets)
    for name in side_sets:
        np.testing.assert_allclose(
            np.unique(boundary[name].points, axis=0), np.unique(expected[name].points, axis=0), 1e-6
        )


def test_side_set_spans_blocks(tmp_path):
    side_sets = {"": [(1, 5), (2, 5), (3, 5)]}
    path = write_exodus(
        tmp_path / "a.e", build_result(), blocks={"a": 1, "b": 2}, side_sets=side_sets
    )
    assert read_result(path)["boundary"]["surface_1"].bounds == (0, 3, 0, 1, 0, 0)


@pytest.mark.parametrize(
    ("cell_name", "type_name"),
    [
        ("QuadraticHexahedron", "HEX20"),
        ("TriQuadraticHexahedron", "HEX27"),
        ("QuadraticWedge", "WEDGE15"),
        ("BiQuadraticQuadraticWedge", "WEDGE18"),
        ("QuadraticTetrahedron", "TETRA10"),
        ("QuadraticPyramid", "PYRAMID13"),
        ("BiQuadraticQuadrilateral", "QUAD9"),
    ],
)
def test_higher_order_nodes_match_vtk(tmp_path, cell_name, type_name):
    grid = getattr(examples.cells, cell_name)()
    grid["T"] = grid.points[:, 0]
    side_sets = {"first": [(1, 1)]}
    path = write_exodus(tmp_path / "a.e", grid, type_name=type_name, side_sets=side_sets)
    reader = vtkExodusIIReader()
    reader.SetFileName(str(path))
    reader.Update()
    expected, actual = pv.wrap(reader.GetOutput())[0][0], read_result(path)[0]
    assert actual.celltypes == expected.celltypes == grid.celltypes
    np.testing.assert_allclose(actual.get_cell(0).points, expected.get_cell(0).points, atol=1e-6)
    cell, side = actual.get_cell(0), read_result(path)["boundary"]["first"].get_cell(0)
    facets = cell.faces or cell.edges
    assert (side.type, side.points.tolist()) in [(f.type, f.points.tolist()) for f in facets]


@pytest.mark.parametrize("dimension", [2, 3])
def test_file_from_vtk_writer_keeps_its_cells(tmp_path, dimension):
    grid = examples.cells.Polygon() if dimension == 2 else build_result()
    grid["T"] = grid.points[:, 0] + 1
    writer = vtkExodusIIWriter()
    writer.SetInputData(grid)
    writer.SetFileName(str(tmp_path / "a.ex2"))
    writer.Write()
    volume = read_result(tmp_path / "a.ex2")[0]
    np.testing.assert_allclose(volume.cell_centers().points, grid.cell_centers().points)


def test_face_based_polyhedron_has_its_volume(tmp_path):
    grid = build_hexahedra([0, 2])
    path = write_exodus(tmp_path / "a.g", grid)
    faces = np.array([face.point_ids for face in grid.get_cell(0).faces]) + 1
    lists = {
        "fbconn1": faces.ravel(),
        "fbepecnt1": [4] * 6,
        "facconn1": range(1, 7),
        "ebepecnt1": [6],
    }
    with netCDF4.Dataset(path, "a") as dataset:
        dataset.renameVariable("connect1", "unused")
        dataset.createDimension("num_fa_blk", 1)
        for name, values in lists.items():
            size = dataset.createDimension(f"num_{name}", len(values))
            dataset.createVariable(name, "i4", size)[:] = values
        dataset["facconn1"].elem_type = "nfaced"
    volume = pv.wrap(read_mesh(path))[0]
    assert (volume.celltypes[0], volume.volume) == (pv.CellType.POLYHEDRON, pytest.approx(2))


@pytest.mark.parametrize(
    ("names", "dimension", "expected"),
    [
        ("s_xx s_xy s_yy", 2, {}),
        ("s_xx s_xy s_xz", 3, {}),
        ("SIGXX SIGXY SIGXZ SIGYY", 3, {}),
        ("u_x u_y", 3, {}),
        ("x y z", 3, {}),
        ("v vx vy vz", 3, {}),
        ("u_x u_y", 2, {"u_": "X Y"}),
        ("DISPLZ T DISPLX DISPLY", 3, {"DISPL": "X Y Z"}),
        (
            "fluxx fluxy fluxz velocityx velocityy velocityz",
            3,
            {"flux": "X Y Z", "velocity": "X Y Z"},
        ),
        ("s_xx s_xy s_xz s_yy s_yz s_zz", 3, {"s_": "XX XY XZ YY YZ ZZ"}),
        ("SXX SYY SZZ SXY SYZ SZX", 3, {"S": "XX YY ZZ XY YZ XZ"}),
        ("Fxx Fyy Fzz Fxy Fyz Fzx Fyx Fzy Fxz", 3, {"F": "XX YY ZZ XY YZ ZX YX ZY XZ"}),
    ],
)
def test_only_complete_sets_are_grouped(names, dimension, expected):
    groups = group_components(names.split(), dimension)
    assert {name: " ".join(axes) for name, axes in groups.items() if len(axes) > 1} == expected
    assert sorted(name for axes in groups.values() for name in axes.values()) == sorted(
        names.split()
    )


def test_components_are_named_and_plane_vectors_are_padded(tmp_path):
    grid = build_hexahedra([0, 1], z=[0])
    for value, name in enumerate(["u_x", "u_y", "s_xx", "s_yy", "s_zz", "s_xy", "s_zx", "s_yz"], 1):
        grid.cell_data[name] = [float(value)]
    volume = read_result(write_exodus(tmp_path / "a.e", grid, dimension=2))[0]
    assert (volume["u_"].tolist(), volume["s_"].tolist()) == ([[1, 2, 0]], [[3, 4, 5, 6, 7, 8]])
    assert volume.GetCellData().GetArray("s_").GetComponentName(4) == "XZ"


def test_parallel_pieces_form_one_result(tmp_path):
    for rank in range(2):
        piece = build_result([rank, rank + 1])
        write_exodus(tmp_path / f"out.e.2.{rank}", piece, side_sets={"floor": [(1, 5)]})
    write_exodus(tmp_path / "mesh.g", build_hexahedra([0, 2]))
    for path in (tmp_path, tmp_path / "out.e.2.1"):
        data = read_result(path)
        np.testing.assert_array_equal(data[0]["T"], build_result([0, 1, 2])["T"])
        assert data["boundary"]["floor"].area == 2
    assert get_case_name(tmp_path / "out.e.2.0") == "out"
    (tmp_path / "out.e.2.1").unlink()
    with pytest.raises(FileError, match="piece 1 of 2 is missing"):
        read_result(tmp_path)


def test_sequence_files_continue_the_steps(tmp_path):
    write_exodus(tmp_path / "out.e", build_result([0, 1]), times=[0, 1, 2])
    write_exodus(tmp_path / "out.e-s002", build_result([0, 0.5, 1]), times=[2, 3])
    write_exodus(tmp_path / "out.e-s003", build_result(), times=[1.5])  # from an earlier run
    write_exodus(tmp_path / "out.e.bak", build_result(), times=[9])
    result = ResultFile(tmp_path)
    assert result.times == [0, 1, 2, 3]
    assert [result.read_data(index)[0].n_cells for index in range(4)] == [1, 1, 2, 2]
    assert ResultFile(tmp_path / "out.e-s002").times == [2, 3]


def test_steps_of_equal_time_stay_apart(tmp_path):
    result = ResultFile(write_exodus(tmp_path / "a.e", build_result(), times=[5, 5, 7]))
    assert [step.label for step in result.steps] == ["time 5", "time 5", "time 7"]
    assert result.times == [5, 6, 7]


@pytest.mark.parametrize("name", ["mesh.g", "mesh.gen", "zero.e"])
def test_unsolved_file_serves_only_as_a_mesh(tmp_path, name):
    grid = build_result() if name == "zero.e" else build_hexahedra(range(4))
    path = write_exodus(tmp_path / name, grid, times=[0])
    with pytest.raises(FileError, match="has not been solved"):
        read_result(path)
    assert pv.wrap(read_mesh(path))[0].n_cells == 3


def test_side_set_variables_are_named_as_left_out(tmp_path):
    path = write_exodus(tmp_path / "a.e", build_hexahedra([0, 1]), times=[0])
    with netCDF4.Dataset(path, "a") as dataset:
        dataset.createDimension("num_sset_var", 1)
        names = dataset.createVariable("name_sset_var", "S1", ("num_sset_var", "len_name"))
        names[0, :1] = [b"p"]
    (entry,) = read_result(path)[0].field_data["supermesh_unreadable"]
    assert entry == "p: it is defined only on side sets"
