"""Results that solvers and other people wrote."""

import shutil

import numpy as np
import pytest
import pyvista as pv

from supermesh_core import SuperMeshError, load_model
from supermesh_core.grids.conversion import extract_volume
from supermesh_core.io.results import read_result
from supermesh_core.predictors.metrics import compute_relative_error

# The cell count of each result, that after refinement, and one of its arrays.
FILES = {
    "public/blow_vtm/ex-blow_5.vtm": (804, 3216, "THICKNESS"),
    "public/chombo3d_1.vti": (4096, 32768, "phi"),
    "public/dolfinx_functions_xdmf": (2048, 8192, "f"),
    "public/dolfinx_xdmf/no_checkpoint.xdmf": (3072, 24576, "f_5"),
    "public/elder_xdmf": (8192, 32768, "Si"),
    "public/ensight_cylinder/cylinder_Re35.case": (14594, 58376, "pressure"),
    "public/mechanics_2D.vtu": (2320, 9280, "sigma"),
    "public/meshio_xdmf": (2, 8, "a"),
    "public/mug.e": (2476, 19808, "convected"),
    "public/notch_disp.vtu": (2192, 17536, "Nodal Displacement"),
    "public/notch_stress.vtk": (2192, 17536, "Nodal Stress-normed"),
    "public/openfoam_cavity": (400, 1600, "p"),
    "public/phasefield_pvtu": (29506, 118024, "pressure"),
    "public/sqnz_s.adf.cgns": (11264, 90112, "Density"),
    "public/test_2p_adaptive_tpfa-reference.vtu": (5448, 21792, "S_aq"),
    "solver-files/bracket_000_C3D10.vtu": (1633, 13064, "von_mises"),
    "solver-files/motorbike_level4.vtu": (13651, 167586, "p"),
}


def compute_mean(grid, name):
    integrals = grid.integrate_data()
    measure = integrals["Volume" if "Volume" in integrals.array_names else "Area"]
    return integrals[name].ravel() / measure


@pytest.mark.parametrize("file", FILES)
def test_interpolation_keeps_the_mean(shared_data, file):
    data, (cell_count, fine_cell_count, name) = read_result(shared_data / file), FILES[file]
    coarse = pv.wrap(extract_volume(data, "coarse"), validate=False)
    result = load_model("interpolation").predict(data)
    assert (coarse.n_cells, result.n_cells) == (cell_count, fine_cell_count)
    assert np.ptp(result[name]) > 0
    if "dolfinx_xdmf" not in file:  # half of its cells are inverted, so VTK's volume is zero
        np.testing.assert_allclose(
            compute_mean(result, name), compute_mean(coarse, name), atol=0.01 * np.ptp(result[name])
        )


def test_fenics_checkpoint_equals_the_plain_file_of_the_same_function(shared_data):
    checkpoint = read_result(shared_data / "public/fenics_checkpoint_xdmf")
    plain = read_result(shared_data / "public/dolfinx_xdmf")
    np.testing.assert_allclose(checkpoint["label_u"], plain["f_5"])


def test_cubic_lagrange_result_matches_the_fine_solution(shared_data):
    fine, coarse = map(read_result, sorted((shared_data / "public/pair_donea").iterdir()))
    result = load_model("interpolation").predict(coarse, fine.cell_centers().delaunay_2d())
    assert compute_relative_error(result["velocity"], fine["velocity"]) < 0.002


def test_calculix_result_predicts_as_its_vtu_does(shared_data):
    model, names = load_model("bracket"), {"displacement": "disp", "von_mises": "STRESS_Mises"}
    expected = model.predict(pv.read(shared_data / "bracket/coarse/case_000.vtu"))
    result = model.predict(
        read_result(shared_data / "solver-files/bracket_000_coarse.frd"), fields=names
    )
    assert result["STRESS_Mises"].max() == pytest.approx(expected["von_mises"].max(), rel=1e-3)


@pytest.mark.parametrize(
    ("result", "truncated_name"),
    [
        ("public/mug.e", "mug.e"),
        ("public/sqnz_s.adf.cgns", "sqnz_s.adf.cgns"),
        ("public/notch_stress.vtk", "notch_stress.vtk"),
        ("solver-files/bracket_000_coarse.frd", "bracket_000_coarse.frd"),
        ("public/dolfinx_xdmf", "dolfinx_xdmf/no_checkpoint.h5"),
        ("public/ensight_cylinder", "ensight_cylinder/cylinder_Re35.scl1"),
        ("public/ensight_cylinder", "ensight_cylinder/cylinder_Re35.geo"),
        ("public/openfoam_cavity", "openfoam_cavity/2.5/p"),
        ("public/blow_vtm", "blow_vtm/ex-blow_5/ex-blow_5_0_3.vtu"),
    ],
)
@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_truncated_result_is_refused(shared_data, tmp_path, result, truncated_name, fraction):
    source, path = shared_data / result, tmp_path / truncated_name
    copy = (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    content = path.read_bytes()
    path.chmod(0o644)
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(SuperMeshError, match="cut short"):
        read_result(copy)
