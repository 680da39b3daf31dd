"""CalculiX results, most of them written by ccx."""

import logging
import re
import subprocess

import numpy as np
import pytest
import pyvista as pv
from pyvista import examples
from solver_writers import build_hexahedra, write_frd

from supermesh_core.errors import FileError
from supermesh_core.io.results import ResultFile, read_mesh, read_result

MATERIALS = "".join(
    f"*MATERIAL,NAME={name}\n*ELASTIC\n{modulus},0\n*DENSITY\n1e-6\n"
    for name, modulus in (("UNUSED", 1), ("STEEL", 2000), ("RESIN", 1000))
)
STATIC = "*STEP\n*STATIC\n*CLOAD\nTIP,1,-5\n*NODE FILE\nU,RF\n*EL FILE\nS,E\n*END STEP\n"
MODAL = "*STEP\n*FREQUENCY,STORAGE=YES\n2\n*NODE FILE\nU\n*END STEP\n"


@pytest.fixture
def solve_deck(tmp_path, program):
    def solve(text):
        (tmp_path / "job.inp").write_text(text)
        subprocess.run([program("ccx"), "job"], cwd=tmp_path, capture_output=True)
        return tmp_path / "job.frd"

    return solve


def format_rows(rows):
    """Number the rows from 1; a line holds at most 16 entries."""
    entries = (
        [str(number), *map(str, row)] for number, row in enumerate(np.array(rows).tolist(), 1)
    )
    return "".join(
        ",\n".join(filter(None, [",".join(row[:16]), ",".join(row[16:])])) + "\n" for row in entries
    )


def build_bar_deck(steps):
    """A clamped bar of unit section: two steel elements, then two of resin."""
    grid = build_hexahedra(range(5))
    return (
        f"*NODE\n{format_rows(grid.points)}*ELEMENT,TYPE=C3D8\n"
        f"{format_rows(grid.cell_connectivity.reshape(-1, 8) + 1)}{MATERIALS}"
        "*NSET,NSET=FIX\n1,6,11,16\n*NSET,NSET=TIP\n5,10,15,20\n"
        "*ELSET,ELSET=A\n1,2\n*ELSET,ELSET=B\n3,4\n*SOLID SECTION,ELSET=A,MATERIAL=STEEL\n"
        f"*SOLID SECTION,ELSET=B,MATERIAL=RESIN\n*BOUNDARY\nFIX,1,3\n{steps}"
    )


def build_stressed_grid():
    grid = build_hexahedra([0, 1, 2])
    grid["STRESS"] = np.tile([-1.0, -4, 0, 2, 0, 0], (grid.n_points, 1))
    return grid


@pytest.mark.parametrize("is_binary", [False, True])
def test_static_step_has_materials_and_exact_values(solve_deck, is_binary):
    step = STATIC.replace("NODE FILE", "NODE OUTPUT").replace("EL FILE", "ELEMENT OUTPUT")
    grid = read_result(solve_deck(build_bar_deck(step if is_binary else STATIC)))
    names = grid.field_data["supermesh_parts"][grid["supermesh_part"]]
    assert names.tolist() == ["STEEL", "STEEL", "RESIN", "RESIN"]
    assert grid["DISP"][:5, 0] == pytest.approx([0, -0.01, -0.02, -0.04, -0.06])
    expected = {"Mises": 20, "sgMises": -20, "PS1": 0, "PS2": 0, "PS3": -20}
    for suffix, value in expected.items():  # ccx extrapolates to the nodes with four digits
        np.testing.assert_allclose(grid[f"STRESS_{suffix}"], value, atol=2e-3)
    assert grid["TOSTRAIN_Mises"][0] == pytest.approx(0.01 * 2 / 3, rel=1e-4)
    stress = grid.GetPointData().GetArray("STRESS")
    assert list(map(stress.GetComponentName, range(6))) == ["XX", "YY", "ZZ", "XY", "YZ", "XZ"]
    assert list(grid.field_data["supermesh_extensive"]) == ["FORC"]


def test_steps_keep_file_order_and_the_default_is_static(solve_deck):
    buckling = "*STEP\n*BUCKLE\n2\n*CLOAD\nTIP,1,-5\n*END STEP\n"
    harmonic = "*STEP\n*STEADY STATE DYNAMICS\n1,10,2\n*CLOAD\nTIP,1,-5\n*END STEP\n"
    result = ResultFile(solve_deck(build_bar_deck(MODAL + STATIC + buckling + MODAL + harmonic)))
    labels = [step.label.split(" (")[0] for step in result.steps]
    assert labels == [
        *("mode 1", "mode 2", "time 1", "the static result under the buckling reference load"),
        *("buckling mode 1", "buckling mode 2", "mode 1", "mode 2"),
        *("the harmonic response at frequency 1", "the harmonic response at frequency 10"),
    ]
    assert [step.mode_number for step in result.steps[:6]] == [1, 2, None, None, 1, 2]
    assert (result.default_step_index, result.times[2]) == (2, 1)
    assert (np.diff(result.times) > 0).all()
    first, second = (result.read_data(index)["DISP"].ravel() for index in (0, 1))
    assert abs(first @ second) < 1e-3 * (first @ first)  # equal frequencies, orthogonal shapes


def test_single_mode_is_announced(solve_deck, caplog):
    path = solve_deck(build_bar_deck(MODAL.replace("\n2\n", "\n1\n")))
    with caplog.at_level(logging.INFO, "supermesh_core"):
        read_result(path)
    assert "mode 1 (frequency" in caplog.text


def test_unwritten_values_are_nan_or_absent(solve_deck):
    second = "*STEP\n*STATIC\n*NODE FILE,NSET=TIP\nU\n*EL FILE\n*END STEP\n"
    grid = read_result(solve_deck(build_bar_deck(STATIC + second)))
    assert "STRESS" not in grid.point_data
    np.testing.assert_allclose(grid["DISP"][:, 0], np.where(grid.points[:, 0] == 4, -0.06, np.nan))


@pytest.mark.parametrize(
    ("element_type", "cell_name", "section"),
    [
        ("C3D6", "Wedge", "SOLID SECTION"),
        ("C3D10", "QuadraticTetrahedron", "SOLID SECTION"),
        ("C3D15", "QuadraticWedge", "SOLID SECTION"),
        ("C3D20", "QuadraticHexahedron", "SOLID SECTION"),
        ("S6", "QuadraticTriangle", "SHELL SECTION"),
        ("S8", "QuadraticQuadrilateral", "SHELL SECTION"),
        ("B32", "QuadraticEdge", "BEAM SECTION,SECTION=RECT"),
    ],
)
def test_nodes_are_in_vtk_order(solve_deck, element_type, cell_name, section):
    """CalculiX's input has VTK's node order, except that a beam lists its middle node second."""
    cell = getattr(examples.cells, cell_name)().GetCell(0)
    points = np.reshape(cell.GetParametricCoords(), (-1, 3))
    nodes = [1, 3, 2] if element_type == "B32" else np.arange(len(points)) + 1
    sizes = {"C": "", "S": "0.1\n", "B": "0.1,0.1\n0,1,0\n"}[element_type[0]]
    grid = read_result(
        solve_deck(
            f"*NODE,NSET=ALL\n{format_rows(points)}*ELEMENT,TYPE={element_type},ELSET=A\n"
            f"{format_rows([nodes])}{MATERIALS}*{section},ELSET=A,MATERIAL=STEEL\n{sizes}"
            "*BOUNDARY\nALL,1,3\n*STEP\n*STATIC\n*NODE FILE,OUTPUT=2D\nU\n*END STEP\n"
        )
    )
    assert grid.celltypes.tolist() == [cell.GetCellType()]
    if element_type == "C3D6":  # the order depends on VTK's version
        assert grid.compute_cell_sizes()["Volume"] == pytest.approx([0.5])
    else:
        np.testing.assert_array_equal(grid.get_cell(0).points, points)


@pytest.mark.parametrize("variant", ["plain", "crlf", "three_digit_exponents", "short", "binary"])
def test_encodings_give_the_same_values(tmp_path, variant):
    grid = pv.merge([build_hexahedra([0, 1]), build_hexahedra([2, 3]).triangulate()])
    grid["DISP"] = np.random.default_rng(0).integers(-99, 99, (grid.n_points, 3)) / 8
    grid["DISP"][:3, 1] = np.nan, np.inf, -np.inf
    path = write_frd(tmp_path / "job.frd", grid, binary=variant == "binary")
    data = path.read_bytes()
    if variant == "crlf":
        data = data.replace(b"\n", b"\r\n")
    elif variant == "three_digit_exponents":
        data = re.sub(rb"(?m)^ -1.*", lambda m: re.sub(rb" ?(\S{7}E.)", rb"\g<1>0", m[0]), data)
    elif variant == "short":
        data = re.sub(rb"(?m)^ -2.*", lambda m: re.sub(rb" {5}(.{5})", rb"\1", m[0]), data)
        data = re.sub(rb"(?m)^(.{73,74})1$", rb"\g<1>0", data.replace(b"\n -1     ", b"\n -1"))
    path.write_bytes(data)
    actual = read_result(path)
    np.testing.assert_array_equal(actual.points, grid.points)
    np.testing.assert_array_equal(actual.cells, grid.cells)
    np.testing.assert_array_equal(actual["DISP"], grid["DISP"])


def test_invariants_are_nan_only_where_the_tensor_is_not_finite(tmp_path):
    grid = build_stressed_grid()
    grid["STRESS"][0, 2] = np.inf
    actual = read_result(write_frd(tmp_path / "job.frd", grid))
    for suffix, value in {"Mises": 5, "sgMises": -5, "PS1": 0, "PS3": -5}.items():
        np.testing.assert_allclose(actual[f"STRESS_{suffix}"], [np.nan] + [value] * 11, atol=1e-12)


@pytest.mark.parametrize("binary", [False, True])
def test_truncated_file_is_refused(tmp_path, binary):
    path = write_frd(tmp_path / "job.frd", build_stressed_grid(), binary=binary)
    data = path.read_bytes()
    for length in [*range(0, len(data) - 6, 37), len(data) - 6]:
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="cut short"):
            read_result(path)


@pytest.mark.parametrize("procedure", ["*STATIC\n*CLOAD\nTIP,1,-5", "*NO ANALYSIS"])
def test_job_without_results_serves_only_as_a_mesh(solve_deck, procedure):
    path = solve_deck(build_bar_deck(f"*STEP\n{procedure}\n*END STEP\n"))
    with pytest.raises(FileError, match="has not been solved"):
        read_result(path)
    assert pv.wrap(read_mesh(path)).n_cells == 4
