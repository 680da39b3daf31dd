"""ParaView's readers under their default settings, against the command line."""

import shutil

import numpy as np
import pyvista as pv
from format_writers import write_cgns, write_ensight
from in_paraview import assert_same_values, in_both_paraviews, run_script
from shapes import build_box_of_type
from solver_writers import build_hexahedra, write_exodus, write_foam_file, write_openfoam
from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

from supermesh_core import SuperMeshFilter, load_model
from supermesh_core.filter.readers import ReaderInput
from supermesh_core.grids.solution import Solution
from supermesh_core.io.results import read_result
from supermesh_core.predictors.constraints import compute_von_mises

TENSOR_AXES = ["xx", "yy", "zz", "xy", "yz", "xz"]
# Each order of the variables is grouped differently by each Exodus reader.
EXODUS_ORDERS = ["xx yy zz xy xz yz", "xx yy zz xy yz xz", "xx xy xz yy yz zz"]
XDMF = """<Xdmf Version="3.0"><Domain><Grid Name="Grid">
<Geometry GeometryType="XYZ">
<DataItem Precision="8" Dimensions="{count} 3" Format="XML">{points}</DataItem></Geometry>
<Topology TopologyType="Hexahedron" NumberOfElements="{cell_count}">
<DataItem DataType="Int" Dimensions="{cell_count} 8" Format="XML">{cells}</DataItem></Topology>
<Attribute Name="stress" AttributeType="Tensor6" Center="Node">
<DataItem Precision="8" Dimensions="{count} 6" Format="XML">{stress}</DataItem></Attribute>
<Attribute Name="von_mises" AttributeType="Scalar" Center="Node">
<DataItem Precision="8" Dimensions="{count}" Format="XML">{von_mises}</DataItem></Attribute>
</Grid></Domain></Xdmf>"""


def build_grid():
    return build_hexahedra(range(5), range(4), range(4))


def build_solid():
    """The fine von Mises stress is derived from the tensor, so it shows the component order."""
    grid = build_grid()
    grid["displacement"] = 0.1 * np.sin(grid.points)
    grid["stress"] = np.random.default_rng(0).normal(size=(grid.n_points, 6))
    grid["von_mises"] = compute_von_mises(grid["stress"]).ravel()
    return grid


def write_flow(directory, grid=None, times=(0, 1, 2)):
    grid = grid or build_grid()
    for time in times:
        grid.cell_data["p"] = (1 + time) * np.sin(grid.cell_centers().points @ [1, 0.5, 0.2])
        conditions = {
            "p": "inlet { type fixedValue; value uniform 9; } walls { type zeroGradient; }"
        }
        patches = {"inlet": ("patch", lambda centre: centre[0] == 0)}
        write_openfoam(directory, grid, time, patches=patches, conditions=conditions)
    (directory / "case.foam").touch()
    return directory


def write_openfoam_cases(directory):
    write_flow(directory / "flow")
    write_flow(directory / "unsolved", times=[0])
    shutil.copytree(
        directory / "flow", write_flow(directory / "decomposed", times=[0]) / "processor0"
    )
    zones = "1(rotor { type cellZone; cellLabels List<label> 4(0 1 4 5); })"
    zones_path = write_flow(directory / "zones") / "constant/polyMesh/cellZones"
    write_foam_file(zones_path, "regIOobject", zones)
    angles = np.linspace(0, 2 * np.pi, 5, endpoint=False)
    ring = np.column_stack([np.cos(angles) + 1, np.sin(angles)])
    points = np.array([[0, *point] for point in ring] * 3) + np.repeat(
        np.eye(3)[:1] * [[0], [1], [2]], 5, 0
    )
    prisms = {pv.CellType.PENTAGONAL_PRISM: np.arange(10) + np.array([[0], [5]])}
    write_flow(directory / "polyhedra", pv.UnstructuredGrid(prisms, points))


def write_solid_files(directory):
    solid = build_solid()
    for index, order in enumerate(EXODUS_ORDERS):
        grid = solid.copy()
        stress = grid.point_data.pop("stress")
        for axes in order.split():
            grid[f"stress_{axes}"] = stress[:, TENSOR_AXES.index(axes)]
        grid["pressure"] = (grid.points[:, 2] <= 1) * (grid.points[:, 0] - 1.5)  # in steel only
        blocks = {"steel": 12, "rubber": 24}
        write_exodus(
            directory / f"solid{index}.e", grid, blocks=blocks, side_sets={"base": [(1, 5)]}
        )
    write_exodus(directory / "unsolved.e", solid, times=[0.0])
    write_ensight(directory / "solid.case", {1.0: {"solid": solid}})
    values = {
        "points": solid.points,
        "cells": solid.cell_connectivity,
        "stress": solid["stress"][:, [0, 3, 5, 1, 4, 2]],
        "von_mises": solid["von_mises"],
    }
    texts = {name: " ".join(map(str, np.ravel(array))) for name, array in values.items()}
    text = XDMF.format(count=solid.n_points, cell_count=solid.n_cells, **texts)
    (directory / "solid.xdmf").write_text(text)
    zone = build_grid()
    zone.cell_data["Density"] = np.cos(np.arange(zone.n_cells))
    write_cgns(directory / "zone.cgns", {0: {"zone": zone}})
    zone.cell_data["vtkGhostType"] = (np.arange(zone.n_cells) % 4 == 3).astype(np.uint8)
    zone.save(directory / "ghosts.vtu")
    for cell_type in ("pyramid", "polygon", "polyhedron", "quadratic tetra", "line"):
        grid = build_box_of_type(cell_type, 2, seed=1)
        grid["ramp"] = grid.points @ [1, 2, 3]
        grid.save(directory / f"{cell_type}.vtk")


@in_both_paraviews
def test_readers_give_the_command_line_result_or_name_the_setting(
    executable, program, plugin, tmp_path
):
    write_openfoam_cases(tmp_path)
    write_solid_files(tmp_path)
    script = """
        def interpolate(name, source, time=None):
            prediction = SuperMesh(Input=source, Model="interpolation")
            save_outcome(name, prediction, time)
            return prediction

        for name in ("flow", "unsolved", "decomposed", "zones", "polyhedra"):
            reader = OpenDataFile(f"{name}/case.foam")
            interpolate(name, reader, 2)
            if name == "flow":
                interpolate("first time", reader, 1)
                interpolate("filtered", MergeBlocks(Input=reader), 2)
                reader.MeshRegions = reader.MeshRegions.Available
            elif name == "decomposed":
                reader.CaseType = "Decomposed Case"
            elif name == "zones":
                reader.Readzones = 1
            elif name == "polyhedra" and reader.GetProperty("DecomposePolyhedra"):
                reader.Decomposepolyhedra = 0
            reader.UpdatePipelineInformation()
            interpolate(f"{name} changed", reader, 2)

        open_legacy = getattr(simple, "LegacyExodusIIReader", None) or ExodusIIReader
        for index in range(3):
            interpolate(f"legacy{index}", open_legacy(FileName=[f"solid{index}.e"]))
            reader = OpenDataFile(f"solid{index}.e")
            prediction = interpolate(f"ioss{index}", reader)
        block = ExtractBlock(Input=prediction, Selectors=["//rubber"])
        block.UpdatePipeline()
        assert block.GetDataInformation().GetNumberOfCells() == 8 * 24
        interpolate("transformed", Transform(Input=reader))
        reader.SideSets, reader.DisplacementMagnitude = ["base"], 3
        interpolate("side set", reader)
        interpolate("unsolved exodus", OpenDataFile("unsolved.e"))

        interpolate("ensight", OpenDataFile("solid.case"))
        interpolate("xdmf", Xdmf3ReaderS(FileName=["solid.xdmf"]))
        interpolate("ghost cells", OpenDataFile("ghosts.vtu"))
        reader = CGNSSeriesReader(FileNames=["zone.cgns"])
        interpolate("cgns", reader)
        reader.CellArrayStatus = ["Density"]
        interpolate("cgns changed", reader)
        for path in Path().glob("*.vtk"):
            interpolate(path.stem, OpenDataFile(str(path)))
    """
    _, outcomes = run_script([program(executable)], plugin, tmp_path, script)

    source_by_outcome = {
        **dict.fromkeys(["flow", "flow changed", "decomposed changed"], "flow"),
        **{f"{reader}{i}": f"solid{i}.e" for reader in ("ioss", "legacy") for i in range(3)},
        "zones changed": "zones",
        "polyhedra changed": "polyhedra",
        "side set": "solid2.e",
        "ensight": "solid.case",
        "xdmf": "solid.xdmf",
        "ghost cells": "ghosts.vtu",
        "cgns changed": "zone.cgns",
        **{path.stem: path.name for path in tmp_path.glob("*.vtk")},
    }
    for name, source in source_by_outcome.items():
        expected = load_model("interpolation").predict(read_result(tmp_path / source))
        assert_same_values(outcomes[name].read_output(), expected)

    assert outcomes["flow"].read_output().keys() == ["internalMesh"]
    assert outcomes["side set"].read_output().keys() == ["steel", "rubber", "base"]
    for name in ("ioss0", "legacy0"):
        blocks = outcomes[name].read_output().recursive_iterator()
        assert ["pressure" in block.point_data for block in blocks] == [True, False]
    np.testing.assert_array_equal(outcomes["flow changed"].read_output()[1]["inlet"]["p"], 9)
    error_by_outcome = {
        "unsolved": "case is unsolved",
        "unsolved exodus": "file is unsolved",
        "decomposed": "Set Case Type to Decomposed Case",
        "transformed": "Switch off Apply Displacements",
        "cgns": "Tick Density under Cell Arrays",
    }
    if executable == "pvpython":  # 6.0 has no such setting
        error_by_outcome["polyhedra"] = "Decompose polyhedra"
    for name, message in error_by_outcome.items():
        assert message in outcomes[name].status
    for name, message in [
        ("first time", "Last Frame"),
        ("filtered", "Mesh Regions"),
        ("zones", "Read zones"),
        ("ioss0", "Side Sets"),
    ]:
        assert (outcomes[name].status, message in outcomes[name].report) == ("interpolated", True)


def test_openfoam_reader_gets_the_residuals_of_the_log(tmp_path):
    (write_flow(tmp_path) / "log.solver").write_text(
        "Time = 2\n\nGAMG:  Solving for p, Initial residual = 0.02, Final residual = 1e-9\n"
    )
    reader, algorithm = vtkOpenFOAMReader(), SuperMeshFilter()
    reader.SetFileName(str(tmp_path / "case.foam"))
    algorithm.SetInputConnection(0, reader.GetOutputPort())
    algorithm.SetModel("interpolation")
    algorithm.UpdateTimeStep(2)
    assert Solution(ReaderInput(algorithm, 0).data, "coarse").residuals == {"p": 0.02}
