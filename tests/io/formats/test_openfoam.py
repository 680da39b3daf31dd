"""OpenFOAM cases in the layouts that runs leave."""

import shutil

import numpy as np
import pytest
import pyvista as pv
from pyvista import examples
from solver_writers import (
    build_hexahedra,
    format_foam_list,
    run_openfoam,
    write_foam_file,
    write_openfoam,
)

from supermesh_core.errors import FileError
from supermesh_core.io.results import ResultFile, read_mesh, read_result

PATCHES = {"inlet": ("patch", lambda c: c[0] == 0), "outlet": ("patch", lambda c: c[0] == 4)}


def build_flow(scale=1.0):
    grid = build_hexahedra([0, 1, 2, 4], [0, 1, 3])
    x, y, _ = grid.cell_centers().points.T
    grid.cell_data["p"] = scale * (x + 10 * y)
    grid.cell_data["U"] = scale * np.column_stack([x, y, x * y])
    return grid


def write_run(case, times=(0, 1, 2)):
    for time in times:
        write_openfoam(case, build_flow(1 + time), time, patches=PATCHES)
    return case


def sort_cell_values(grid, name):
    return grid.cell_data[name][np.lexsort(grid.cell_centers().points.round(9).T)]


def decompose_case(case, *options, counts=(2, 1, 1)):
    text = f"numberOfSubdomains {np.prod(counts)}; method simple; coeffs {{ n {counts}; }}"
    write_foam_file(case / "system/decomposeParDict", "dictionary", text.replace(",", ""))
    run_openfoam(case, "decomposePar", "-time", "0:", *options)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_points_and_values_keep_double_precision(tmp_path, binary, compress):
    grid = build_flow().translate([5e6 + 0.001, 0, 0])
    grid.cell_data["p"] = 101325 + 0.001 * np.arange(6)
    grid.cell_data["R"] = np.arange(36.0).reshape(6, 6)
    grid.cell_data["gradU"] = np.arange(54.0).reshape(6, 9)
    volume = read_result(write_openfoam(tmp_path, grid, binary=binary, compress=compress))[0]
    np.testing.assert_array_equal(volume.points, grid.points)
    for name in grid.cell_data:
        np.testing.assert_array_equal(volume.cell_data[name], grid.cell_data[name])
    assert volume.GetCellData().GetArray("R").GetComponentName(4) == "YZ"
    assert volume.GetCellData().GetArray("gradU").GetComponentName(3) == "YX"


def test_binary_lists_follow_the_architecture_entry(tmp_path):
    write_run(tmp_path, [1])
    (tmp_path / "1/T").write_bytes(
        b'FoamFile { format binary; arch "MSB;label=64;scalar=32"; class volScalarField; }\n'
        b"internalField nonuniform List<scalar> 6(%s); boundaryField {}"
        % np.arange(6, dtype=">f4").tobytes()
    )
    assert read_result(tmp_path)[0]["T"].tolist() == [0, 1, 2, 3, 4, 5]


def test_cells_get_their_shape_and_volume(tmp_path):
    names = ["Tetrahedron", "Pyramid", "Wedge", "Hexahedron", "PentagonalPrism"]
    cells = [
        getattr(examples.cells, name)().translate([3 * i, 0, 0]) for i, name in enumerate(names)
    ]
    grid = pv.merge([*cells, build_hexahedra([20, 21, 23], [0, 1, 2]).triangulate()])
    grid.cell_data["T"] = np.arange(grid.n_cells, dtype=float)
    volume = read_result(write_openfoam(tmp_path, grid))[0]
    is_prism = grid.celltypes == pv.CellType.PENTAGONAL_PRISM
    assert volume.celltypes.tolist() == np.where(is_prism, 42, grid.celltypes).tolist()
    expected = np.abs(grid.compute_cell_sizes()["Volume"])
    np.testing.assert_allclose(volume.compute_cell_sizes()["Volume"], expected)


def test_patches_have_the_values_of_their_conditions(tmp_path):
    patches = PATCHES | {
        "top": ("symmetryPlane", lambda c: c[1] == 3),
        "sides": ("empty", lambda c: c[2] in (0, 1)),
    }
    conditions = {
        "U": "inlet { type fixedValue; value nonuniform List<vector> 2((1 2 3) (4 5 6)); }\n"
        'wall { type noSlip; } "out.*" { type slip; }\n#includeEtc "caseDicts/setConstraintTypes"',
        "p": '".*" { type zeroGradient; } outlet { type fixedGradient; gradient uniform 3; }\n'
        "inlet { type uniformFixedValue; uniformValue constant 7; } walls { type unknown; }",
    }
    write_openfoam(tmp_path, build_flow(), patches=patches, conditions=conditions)
    boundary = read_result(tmp_path)["boundary"]
    assert boundary.keys() == ["inlet", "outlet", "top", "sides", "walls"]
    assert [patch.area for patch in boundary] == pytest.approx([3, 3, 4, 24, 4])
    assert boundary["inlet"]["U"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert boundary["inlet"]["p"].tolist() == [7, 7]
    assert boundary["outlet"]["U"].tolist() == [[0, 0.5, 1.5], [0, 2, 6]]
    assert boundary["outlet"]["p"] == pytest.approx([8 + 3, 23 + 3])
    assert boundary["top"]["U"].tolist() == [[0.5, 0, 1], [1.5, 0, 3], [3, 0, 6]]
    assert boundary["top"]["p"].tolist() == [20.5, 21.5, 23]
    assert boundary["walls"].array_names == ["U"]
    assert not boundary["walls"]["U"].any()
    assert not boundary["sides"].array_names


@pytest.mark.parametrize("patch_type", ["wedge", "cyclic"])
def test_constraint_patches_match_openfoam(tmp_path, program, patch_type):
    """A sector of a ring. foamToVTK writes the values that OpenFOAM evaluates."""
    program("foamToVTK")
    angle, layer_count = (0.04, 1) if patch_type == "wedge" else (0.4, 2)
    grid = build_hexahedra(range(3), range(3), range(layer_count + 1))
    for name, width in {"p": (), "U": (3,), "R": (6,)}.items():
        grid.cell_data[name] = np.random.default_rng(0).normal(size=(grid.n_cells, *width))
    condition = f'"(near|far)" {{ type {patch_type}; }} defaultFaces {{ type slip; }}'
    write_openfoam(tmp_path, grid, conditions=dict.fromkeys(grid.cell_data, condition))
    vertices = " ".join(
        f"({x} {radius * np.cos(angle)} {side * radius * np.sin(angle)})"
        for side in (-1, 1)
        for x, radius in ((0, 1), (1, 1), (1, 2), (0, 2))
    )
    text = (
        f"vertices ({vertices}); defaultPatch {{ name defaultFaces; type wall; }}"
        f"blocks (hex (0 1 2 3 4 5 6 7) (2 2 {layer_count}) simpleGrading (1 2 3)); boundary ("
        f"near {{ type {patch_type}; neighbourPatch far; faces ((0 3 2 1)); }}"
        f"far {{ type {patch_type}; neighbourPatch near; faces ((4 5 6 7)); }});"
    )
    write_foam_file(tmp_path / "system/blockMeshDict", "dictionary", text)
    run_openfoam(tmp_path, "blockMesh")
    run_openfoam(tmp_path, "foamToVTK", "-no-point-data")
    boundary = read_result(tmp_path)["boundary"]
    for patch_name in ("near", "far", "defaultFaces"):
        expected = pv.read(next(tmp_path.glob(f"VTK/*/boundary/{patch_name}.vtp")))
        for name in grid.cell_data:
            np.testing.assert_allclose(boundary[patch_name][name], expected[name], atol=1e-5)


@pytest.mark.parametrize("write_format", ["ascii", "binary"])
@pytest.mark.parametrize("handler", ["uncollated", "collated"])
def test_decomposed_case_equals_the_reconstructed_one(tmp_path, program, handler, write_format):
    program("decomposePar")
    write_run(tmp_path)
    zones = "1(rotor { type cellZone; cellLabels List<label> 2(0 3); })"
    write_foam_file(tmp_path / "constant/polyMesh/cellZones", "regIOobject", zones)
    expected = read_result(tmp_path)
    with (tmp_path / "system/controlDict").open("a") as stream:
        stream.write(f"writeFormat {write_format};")
    decompose_case(tmp_path, "-fileHandler", handler, counts=(3, 1, 1))
    for name in ("1", "2", "constant"):
        shutil.rmtree(tmp_path / name)
    assert ResultFile(tmp_path).times == [0, 1, 2]
    actual = read_result(tmp_path)
    assert actual["boundary"].keys() == ["inlet", "outlet", "walls"]
    for actual_leaf, expected_leaf in zip(
        actual.recursive_iterator(), expected.recursive_iterator(), strict=True
    ):
        for name in expected_leaf.cell_data:
            np.testing.assert_array_equal(
                sort_cell_values(actual_leaf, name), sort_cell_values(expected_leaf, name)
            )


def test_cyclic_patch_is_whole_after_decomposition(tmp_path, program):
    program("decomposePar")
    grid = build_hexahedra(range(5))
    grid.cell_data["T"] = [1.0, 2, 3, 7]
    patches = {
        "inlet": ("cyclic; neighbourPatch outlet", PATCHES["inlet"][1]),
        "outlet": ("cyclic; neighbourPatch inlet", PATCHES["outlet"][1]),
    }
    conditions = {"T": '".*let" { type cyclic; } walls { type zeroGradient; }'}
    decompose_case(write_openfoam(tmp_path, grid, patches=patches, conditions=conditions))
    serial = read_result(tmp_path)["boundary"]
    shutil.rmtree(tmp_path / "1")
    for boundary in (serial, read_result(tmp_path)["boundary"]):
        assert boundary.keys() == ["inlet", "outlet", "walls"]
        assert [*boundary["inlet"]["T"], *boundary["outlet"]["T"]] == [4, 4]


def test_collated_header_may_describe_the_blocks(tmp_path):
    """Since v2106, the outer header has data.class and data.format, and the blocks have none."""
    write_run(tmp_path / "serial", [1])
    for source in [*tmp_path.glob("serial/constant/*/*"), *tmp_path.glob("serial/1/*")]:
        header, body = source.read_bytes().split(b"// * * * //")
        target = tmp_path / "case/processors1" / source.relative_to(tmp_path / "serial")
        target.parent.mkdir(parents=True, exist_ok=True)
        header = header.replace(b"format", b"format binary; data.format")
        header = header.replace(b" class", b" class decomposedBlockData; data.class")
        target.write_bytes(header + b"// processor0\n%d\n(%s)\n" % (len(body), body))
    shutil.copytree(tmp_path / "serial/system", tmp_path / "case/system")
    np.testing.assert_array_equal(read_result(tmp_path / "case")[0]["p"], build_flow(2)["p"])


def test_steps_come_from_both_layouts_and_all_processors(tmp_path, program):
    program("decomposePar")
    decompose_case(write_run(tmp_path))
    shutil.rmtree(tmp_path / "1")
    assert ResultFile(tmp_path).times == [0, 1, 2]
    assert read_result(tmp_path, 1)[0]["p"].sum() == build_flow(2)["p"].sum()
    (tmp_path / "processor1/1/p").unlink()
    with pytest.raises(FileError, match=r"cut short: .*p is missing"):
        read_result(tmp_path, 1)
    shutil.rmtree(tmp_path / "processor1")
    with pytest.raises(FileError, match="at least 2 processors"):
        read_result(tmp_path, 1)


def test_regions_are_parts_and_the_unsplit_mesh_is_ignored(tmp_path):
    write_openfoam(tmp_path, build_flow(), 0)
    write_openfoam(tmp_path, build_flow(), region="air", patches=PATCHES)
    heater = build_hexahedra([4, 5])
    heater.cell_data["T"] = [400.0]
    data = read_result(write_openfoam(tmp_path, heater, region="heater"))
    assert data.keys() == ["air", "heater", "boundary"]
    assert (sorted(data["air"].cell_data), list(data["heater"].cell_data)) == (["U", "p"], ["T"])
    assert data["boundary"].keys() == ["inlet", "outlet", "air/walls", "heater/walls"]


def test_cell_zones_are_parts_and_the_smallest_zone_wins(tmp_path):
    zones = "3(inner { cellLabels List<label> 1(1); } outer { cellLabels 3(0 1 2); }"
    zones += " unused { cellLabels List<label> 0(); })"
    write_foam_file(write_run(tmp_path) / "constant/polyMesh/cellZones", "regIOobject", zones)
    path = tmp_path / "constant/polyMesh/cellZones"
    path.write_text(path.read_text().replace("version", "meta { names 1(inner); } version"))
    volume = read_result(tmp_path)[0]
    names = volume.field_data["supermesh_parts"][volume["supermesh_part"]]
    assert names.tolist() == ["outer", "inner", "outer", *["internalMesh"] * 3]


def test_moving_mesh_uses_the_latest_points(tmp_path):
    points = format_foam_list(build_flow().points + 0.5)
    write_foam_file(write_run(tmp_path) / "1/polyMesh/points", "vectorField", points)
    assert [read_result(tmp_path, step)[0].bounds[0] for step in range(3)] == [0, 0.5, 0.5]


@pytest.mark.parametrize(
    ("text", "is_steady"),
    [
        ("ddtSchemes{default steadyState;}", True),
        ("ddtSchemes { default\n  localEuler rDeltaT; }", True),
        ("ddtSchemes { default none; ddt(rho,U) bounded localEuler; }", True),
        ("ddtSchemes { default steadyState; } ${_${FOAM_EXECUTABLE}};", True),
        ("d2dt2Schemes { default steadyState; } ddtSchemes { default Euler; }", True),
        ("scheme steadyState; ddtSchemes { default $scheme; }", True),
        ('#include "<system>/common"\nddtSchemes { $steady; }', True),
        ("ddtSchemes { /*\n default steadyState;\n */ default Euler; }", False),
        ("ddtSchemes { default backward;//steadyState;\n}", False),
        ("ddtSchemes { default steadyState; ddt(T) Euler; }", False),
    ],
)
def test_steadiness_follows_the_time_scheme(tmp_path, text, is_steady):
    write_foam_file(write_run(tmp_path, [1]) / "system/fvSchemes", "dictionary", text)
    (tmp_path / "system/common").write_text("steady { default steadyState; }")
    assert ResultFile(tmp_path).is_steady == is_steady


def test_backups_are_ignored_and_the_case_is_unchanged(tmp_path):
    write_run(tmp_path)
    for name in ("U.orig", "U.bak", "U~", "U copy", "U_old", "U.1", "#U#", "U_0"):
        shutil.copy(tmp_path / "1/U", tmp_path / "2" / name)
    for name in ("0.orig", "2.bak", "3 copy", "4_0"):
        shutil.copytree(tmp_path / "1", tmp_path / name)
    (tmp_path / "2/notes.txt").write_text("converged")
    (tmp_path / "3/uniform").mkdir(parents=True)
    paths = set(tmp_path.rglob("*"))
    volume = read_result(tmp_path)[0]
    assert (ResultFile(tmp_path).times, sorted(volume.cell_data)) == ([0, 1, 2], ["U", "p"])
    np.testing.assert_array_equal(volume["U"], build_flow(3)["U"])
    assert set(tmp_path.rglob("*")) == paths


@pytest.mark.parametrize("encoding", [{}, {"binary": True}, {"compress": True}])
@pytest.mark.parametrize("pattern", ["2/U*", "constant/*/points*", "constant/*/faces*"])
def test_truncated_file_is_refused(tmp_path, encoding, pattern):
    for time in (0, 2):
        write_openfoam(tmp_path, build_flow(), time, **encoding)
    (path,) = tmp_path.glob(pattern)
    data = path.read_bytes()
    for length in np.linspace(0, len(data) - 3, 15, dtype=int):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="cut short"):
            read_result(tmp_path)


def test_partly_written_last_time_is_refused(tmp_path):
    (write_run(tmp_path) / "2/U").unlink()
    with pytest.raises(FileError, match=r"time 2 is cut short: it lacks U.*step 1 \(time 1\)"):
        read_result(tmp_path)
    assert "U" in read_result(tmp_path, 1)[0].cell_data


def test_fields_appear_only_at_their_times(tmp_path):
    write_run(tmp_path)
    text = "dimensions [{}]; internalField uniform 2; boundaryField {{}}"
    write_foam_file(tmp_path / "0/nuTilda", "volScalarField", text.format("0 2 -1 0 0 0 0"))
    write_foam_file(tmp_path / "1/V", "volScalarField", text.format("0 3 0 0 0 0 0"))
    write_foam_file(tmp_path / "1/phi", "surfaceScalarField", text.format("0 3 -1 0 0 0 0"))
    volumes = [read_result(tmp_path, step)[0] for step in range(3)]
    assert [set(volume.cell_data) - {"U", "p"} for volume in volumes] == [{"nuTilda"}, {"V"}, set()]
    assert list(volumes[1].field_data["supermesh_extensive"]) == ["V"]
    assert volumes[1].field_data["supermesh_unreadable"][0].startswith("phi: ")


def test_initial_fields_expand_includes_and_macros(tmp_path):
    (write_run(tmp_path) / "0/initial").write_text("flow { velocity (1 2 3); }")
    text = (
        '#include "initial"\ndimensions [m/s]; internalField uniform $flow.velocity;\n'
        "boundaryField { inlet { type fixedValue; value $internalField; } outlet { $inlet; } }"
    )
    write_foam_file(tmp_path / "0/U", "volVectorField", text)
    data = read_result(tmp_path, 0)
    assert data[0]["U"].tolist() == [[1, 2, 3]] * 6
    assert data["boundary"]["outlet"]["U"].tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("has_fields", [False, True])
def test_unsolved_case_serves_only_as_a_mesh(tmp_path, has_fields):
    write_openfoam(tmp_path, build_hexahedra([0, 1]))
    if has_fields:
        code = "internalField #codeStream { code #{ os << 1; #}; };\nboundaryField {}"
        write_foam_file(tmp_path / "0/p", "volScalarField", code)
    # snappyHexMesh without -overwrite writes each stage as a time.
    stage = write_openfoam(tmp_path / "stage", build_hexahedra([0, 0.5, 1]))
    shutil.copytree(stage / "constant", tmp_path / "2")
    level = "internalField uniform 1; boundaryField {}"
    write_foam_file(tmp_path / "2/cellLevel", "volScalarField", level)
    with pytest.raises(FileError, match="has not been solved"):
        read_result(tmp_path)
    assert pv.wrap(read_mesh(tmp_path))[0].n_cells == 2
