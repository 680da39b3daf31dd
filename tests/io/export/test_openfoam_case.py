"""`predict --format openfoam`."""

import shutil

import numpy as np
import pytest
import pyvista as pv
from file_trees import read_tree
from solver_writers import build_hexahedra, run_openfoam, write_foam_file, write_openfoam

from supermesh_core.errors import FileError
from supermesh_core.io.export.initial_values import reconcile_dissipation
from supermesh_core.io.results import ResultFile, read_mesh, read_result

PATCHES = {
    "hot": ("wall", lambda centre: centre[0] == 0),
    "cold": ("wall", lambda centre: centre[0] == 1),
}
CONDITIONS = """hot { type fixedValue; value uniform 400; }
cold { type fixedValue; value $internalField; }
"wal.*" { type fixedGradient; gradient uniform 0; }"""
DICTIONARIES = {
    "system/controlDict": "startFrom startTime; startTime 0; endTime 1; deltaT 1; writeInterval 1;"
    '#include "../settings"',
    "system/fvSchemes": "ddtSchemes { default Euler; } gradSchemes { default Gauss linear; }"
    "divSchemes {} laplacianSchemes { default Gauss linear corrected; }",
    "system/fvSolution": "solvers { T { solver PCG; preconditioner DIC; tolerance 1e-14; } }"
    "SIMPLE {}",
    "constant/transportProperties": "DT 1e-3;",
    "settings": "writePrecision 15;",
}


def build_run(cell_count, seed=0):
    """A bar with T = 400 - 100 x, and its cells in random order."""
    grid = build_hexahedra(np.linspace(0, 1, cell_count + 1), [0, 0.1, 0.2], [0, 0.1, 0.2])
    cells = np.random.default_rng(seed).permutation(grid.cells_dict[pv.CellType.HEXAHEDRON])
    grid = pv.UnstructuredGrid({pv.CellType.HEXAHEDRON: cells}, grid.points)
    grid.cell_data["T"] = 400 - 100 * grid.cell_centers().points[:, 0]
    return grid


def write_initial_field(path, conditions=CONDITIONS, **encoding):
    text = "dimensions [0 0 0 1 0 0 0];\ninternalField uniform 300;\nboundaryField {\n"
    write_foam_file(path, "volScalarField", text, conditions, "\n}", **encoding)


@pytest.fixture
def predict(supermesh, tmp_path, monkeypatch):
    """Writes `coarse`, and `fine` with a false result; returns a function that predicts `new`."""
    monkeypatch.chdir(tmp_path)
    conditions = {"T": CONDITIONS.replace("$internalField", "uniform 300")}
    write_openfoam("coarse", build_run(4), patches=PATCHES, conditions=conditions)
    fine = build_run(9)
    fine["T"][:] = -1
    write_openfoam("fine", fine, time=7, patches=PATCHES)
    for name in ("7/uniform/time", "postProcessing/forces", "log.laplacianFoam"):
        write_foam_file(tmp_path / "fine" / name, "dictionary", "")
    write_initial_field(tmp_path / "fine/0/T")
    for name, text in DICTIONARIES.items():
        write_foam_file(tmp_path / "fine" / name, "dictionary", text)

    def run(options="", expected_status=0):
        command = (
            f"predict coarse -m interpolation --fine-mesh fine --format openfoam -o new {options}"
        )
        status, output, errors = supermesh(*command.split())
        assert status == expected_status, errors
        return output + errors

    return run


@pytest.mark.parametrize("variant", ["ascii", "binary", "compress", "include", "0.orig"])
def test_solver_starts_from_prediction(predict, program, tmp_path, variant):
    program("laplacianFoam")
    shutil.rmtree("fine/0")
    path = tmp_path / "fine" / ("0.orig" if variant == "0.orig" else "0") / "T"
    conditions = '#include "include/conditions"' if variant == "include" else CONDITIONS
    write_initial_field(
        path, conditions, binary=variant == "binary", compress=variant == "compress"
    )
    (path.parent / "include").mkdir()
    (path.parent / "include/conditions").write_text(CONDITIONS)
    before = read_tree(tmp_path / "fine")
    assert "Initialised: T." in predict()
    assert read_tree(tmp_path / "fine") == before
    names = {path.name for path in (tmp_path / "new").iterdir()}
    assert names == {"0", "constant", "system", "settings", "case.foam"}
    with pytest.raises(FileError, match="SuperMesh's prediction"):
        read_result(tmp_path / "new")

    run_openfoam(tmp_path / "new", "laplacianFoam")
    # One step diffuses little, so the steady solution is reached only by starting from it.
    solved = ResultFile(tmp_path / "new")
    assert solved.times == [1]
    data = solved.read_data()
    np.testing.assert_allclose(data[0]["T"], build_run(9)["T"])
    assert set(data["boundary"]["cold"]["T"]) == {300}
    assert "not an unchanged output" in predict("--force", 2)


def test_vtk_reads_cell_and_patch_values(predict):
    predict()
    reader = pv.OpenFOAMReader("new/case.foam")
    reader.skip_zero_time = False
    data = reader.read()
    for grid in (data["internalMesh"], *data["boundary"]):
        expected = 400 - 100 * grid.cell_centers().points[:, 0]
        np.testing.assert_allclose(grid.cell_data["T"], expected, rtol=1e-6)


def test_regions_get_their_own_cells_and_fields(predict, tmp_path):
    for case, cell_count, time in (("coarse", 4, 1), ("fine", 9, 0)):
        shutil.rmtree(case)
        for region, offset in (("fluid", 0), ("solid", 1)):
            grid = build_run(cell_count).translate([offset, 0, 0])
            grid["T"] = time * (grid["T"] + 500 * offset)
            if region == "fluid":
                grid["R"] = time * np.tile(np.arange(6.0), (grid.n_cells, 1))
            write_openfoam(case, grid, time, region=region, conditions={"T": ""})
    predict()
    data = pv.wrap(read_mesh(tmp_path / "new"))
    np.testing.assert_allclose(data["fluid"]["T"], build_run(9)["T"], atol=7.1)
    np.testing.assert_allclose(data["solid"]["T"], build_run(9)["T"] + 500, atol=7.1)
    np.testing.assert_allclose(data["fluid"]["R"], np.tile(np.arange(6), (36, 1)), atol=1e-12)


def test_turbulence_fields_stay_positive(predict, tmp_path):
    coarse = build_run(4)
    coarse["k"] = coarse["T"] - 312  # its extrapolation to the wall is negative
    write_openfoam(
        "coarse",
        coarse,
        patches=PATCHES,
        conditions={"k": '".*" { type calculated; value uniform -9; }'},
    )
    write_initial_field(tmp_path / "fine/0/k")
    assert "Clipped to the range that the solver needs: k." in predict()
    assert pv.wrap(read_mesh(tmp_path / "new"))[0]["k"].min() > 0


def test_dissipation_follows_the_estimate_with_the_narrower_band():
    k, nut = np.array([[1.0], [2], [4]]), np.array([[0.1], [0.2], [0.3]])
    coarse = {"k": k, "nut": nut, "epsilon": 0.0845 * k**2 / nut}
    fine = coarse | {"epsilon": 4 * coarse["epsilon"], "k_band": 0 * k, "nut_band": nut / 10}
    fine["epsilon_band"] = fine["epsilon"] * [[0], [0.1], [1e6]]
    ratios = reconcile_dissipation(fine, coarse)["epsilon"] / coarse["epsilon"]
    np.testing.assert_allclose(ratios, [[4], [2], [1]])
    assert reconcile_dissipation(fine, coarse | {"nut": nut**2}) == {}


def test_include_from_outside_the_case_is_found_elsewhere(predict, tmp_path):
    (tmp_path / "common").write_text(CONDITIONS)
    write_initial_field(tmp_path / "fine/0/T", '#include "$FOAM_CASE/../common"')
    predict("-o runs/new")
    patches = pv.wrap(read_mesh(tmp_path / "runs/new"))["boundary"]
    assert [set(patches[name]["T"]) for name in ("hot", "cold")] == [{400}, {300}]


def test_start_time_names_the_initial_directory(predict, tmp_path):
    control = "startFrom startTime; startTime 7;"
    write_foam_file(tmp_path / "fine/system/controlDict", "dictionary", control)
    predict()
    assert (tmp_path / "new/7/T").is_file()
    with pytest.raises(FileError, match="SuperMesh's prediction"):
        read_result(tmp_path / "new")


def test_only_an_unchanged_output_is_replaced(predict, tmp_path):
    predict()
    predict()
    (tmp_path / "new/system/fvSolution").write_text("edited")
    assert "not an unchanged output" in predict("", 2)
    assert (tmp_path / "new/system/fvSolution").read_text() == "edited"


@pytest.mark.parametrize(
    ("options", "removed", "cause"),
    [
        ("-o fine --force", "", "never changed"),
        ("-o fine/0/new", "", "never changed"),
        ("-o coarse --force", "", "not an unchanged output"),
        ("--step all", "", "one step"),
        ("--fine-mesh fine/settings", "", "needs a case"),
        ("", "fine/0", "no initial conditions"),
        ("", "fine/constant/polyMesh", "lacks its mesh"),
    ],
)
def test_refusal_changes_nothing(predict, tmp_path, options, removed, cause):
    if removed:
        shutil.rmtree(removed)
    before = read_tree(tmp_path)
    assert cause in predict(options, 2)
    assert read_tree(tmp_path) == before
