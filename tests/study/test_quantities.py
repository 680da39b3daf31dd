import numpy as np
import pytest
import pyvista as pv
from shapes import ALL_CELL_TYPES, add_mid_edge_points, build_box, build_box_of_type, build_slab
from solver_writers import build_hexahedra, run_openfoam, write_foam_file, write_openfoam

from supermesh_core import SuperMeshError, load_model
from supermesh_core.grids.solution import Solution
from supermesh_core.io.results import ResultFile
from supermesh_core.study.quantities.expression import parse_quantities
from supermesh_core.study.quantities.reductions import Reducer


def evaluate(data, expression, **parameters):
    reducer = data if isinstance(data, Reducer) else Reducer(Solution(data, "coarse"))
    (quantity,) = parse_quantities({"q": expression})
    return quantity.evaluate(reducer.reduce, parameters)


def check_values(data, expected, tolerance=1e-7):
    reducer = data if isinstance(data, Reducer) else Reducer(Solution(data, "coarse"))
    found = {expression: evaluate(reducer, expression) for expression in expected}
    assert found == pytest.approx(expected, rel=tolerance, abs=tolerance)


def extract_side(grid, axis, coordinate):
    """The boundary faces, or edges, of `grid` in one plane, without arrays."""
    surface = grid.extract_surface(algorithm="dataset_surface")
    if not np.ptp(grid.points[:, 2]):
        surface = surface.extract_feature_edges(feature_edges=False, manifold_edges=False)
    side = surface.extract_cells(np.isclose(surface.cell_centers().points[:, axis], coordinate))
    side.clear_data()
    return side


@pytest.mark.parametrize("cell_type", [name for name in ALL_CELL_TYPES if name != "line"])
def test_reductions_of_linear_point_data_match_closed_forms(cell_type):
    grid = build_box_of_type(cell_type, 3, seed=0)
    x, y, z = grid.points.T
    grid.point_data["T"] = 1 + 2 * x + 3 * y
    grid.point_data["U"] = np.column_stack([2 * x, -y, 0 * z])
    check_values(
        pv.MultiBlock({"body": grid, "right": extract_side(grid, 0, 1)}),
        {
            "max(T)": 6,
            "min(T, body)": 1,
            "min(T, right)": 3,
            "mean(T)": 3.5,
            "integral(T, body)": 3.5,
            "mean(T, right)": 4.5,
            "force(T, right)[0]": 4.5,
            "force(T)[1]": 3,  # the divergence theorem
            "force(T)": 13**0.5,
            "flux(U, right)": 2,
            "flux(U)": 1,
            "gradient(T, right)": 2,
            "gradient(T, body)": 0,
            "max(U)": 5**0.5,
            "min(U[1])": -1,
            "mean(U)[1]": -0.5,
            "at(T, 0.21, 0.47, 0)": 2.83,
            "at(U, 0.3, 0.8)": 1,
        },
        tolerance=1e-6,
    )


@pytest.mark.parametrize("cell_type", ["triangle", "quad", "tetra", "hexahedron", "wedge"])
def test_quadratic_cells_integrate_quadratic_fields_exactly(cell_type):
    grid = add_mid_edge_points(build_box(cell_type, 2))
    x, y, _ = grid.points.astype(float).T
    grid.point_data["T"] = x**2 + 3 * y**2
    check_values(
        pv.MultiBlock({"body": grid, "right": extract_side(grid, 0, 1)}),
        {
            "integral(T)": 4 / 3,
            "mean(T, right)": 2,
            "gradient(T, right)": 2,
            "gradient(T)": 8,  # the integral of the Laplacian
            "at(T, 0.3, 0.1, 0)": 0.12,
        },
    )


def test_curved_cells_have_their_curved_area_and_normal():
    grid = add_mid_edge_points(build_box("quad", 1))
    grid.points[:, 1] *= 1 + 4 * grid.points[:, 0] * (1 - grid.points[:, 0])
    grid.point_data["y"] = grid.points[:, 1]
    grid.point_data["one"] = np.ones(grid.n_points)
    check_values(grid, {"integral(one)": 5 / 3, "force(y)[1]": 5 / 3, "force(one)": 0})


def test_line_mesh_has_a_length_and_two_ends():
    grid = build_box_of_type("line", 4, seed=0)
    grid.point_data["T"] = 1 + 2 * grid.points[:, 0]
    check_values(grid, {"integral(T)": 2, "force(T)[0]": 2, "at(T, 0.3, 0)": 1.6})


@pytest.mark.parametrize("cell_type", ["hexahedron", "polyhedron", "slab"])
def test_cell_data_uses_patch_values_and_wall_distances(cell_type):
    grid = build_slab(5) if cell_type == "slab" else build_box_of_type(cell_type, 5)
    grid.points[:, 0] **= 2  # graded
    depth = float(np.ptp(grid.points[:, 2]))
    grid.cell_data["T"] = 300 + 10 * grid.cell_centers().points[:, 0]
    blocks = pv.MultiBlock({"fluid": grid})
    for name, coordinate in (("cold", 0), ("hot", 1)):
        blocks[name] = extract_side(grid, 0, coordinate)
        blocks[name].cell_data["T"] = np.full(blocks[name].n_cells, 300.0 + 10 * coordinate)
    blocks["hot"].cell_data["heat_flux"] = np.full(blocks["hot"].n_cells, 7.0)
    blocks["top"] = extract_side(grid, 1, 1)
    expected = {
        "mean(T)": 305,
        "integral(T)": 305 * depth,
        "max(T, hot)": 310,
        "mean(T, top)": 305,
        "gradient(T, hot)": 10 * depth,
        "gradient(T, cold)": -10 * depth,
        "force(T, cold)[0]": -300 * depth,
        "integral(heat_flux, hot)": 7 * depth,
        "at(T, 0.3, 0.5, 0)": 303,
    }
    check_values(blocks, expected, tolerance=1e-5)
    with pytest.raises(SuperMeshError, match="'T' lacks boundary values on top"):
        evaluate(blocks, "gradient(T, top)")
    result = load_model("interpolation").compute_result(blocks)
    check_values(Reducer(result), expected, tolerance=1e-3)


def test_parts_are_reduced_separately_and_without_the_interface_average():
    grid = build_hexahedra(np.linspace(0, 2, 9), np.linspace(0, 1, 3), np.linspace(0, 1, 3))
    grid.cell_data["supermesh_part"] = (grid.cell_centers().points[:, 0] > 1).astype(np.int32)
    grid.field_data["supermesh_parts"] = ["steel", "cast iron"]
    grid.point_data["stress"] = 140 - 70 * np.sign(grid.points[:, 0] - 1)
    expected = {
        "max(stress, 'cast iron')": 70,
        "min(stress, Steel)": 210,
        "integral(stress)": 280,
        "force(stress, steel)": 0,
    }
    check_values(grid, expected, tolerance=1e-5)


def test_reductions_match_openfoam_function_objects(tmp_path, program):
    program("postProcess")
    grid = build_hexahedra(np.linspace(0, 1, 6) ** 1.5, np.linspace(0, 1, 5), [0, 0.3, 0.5])
    grid.points[:, 1] += 0.3 * grid.points[:, 0] ** 2 * (1 - grid.points[:, 1])
    random = np.random.default_rng(0)
    grid.cell_data["p"] = random.uniform(1, 2, grid.n_cells)
    grid.cell_data["U"] = random.uniform(1, 2, (grid.n_cells, 3))
    patches = {
        "inlet": ("patch", lambda centre: centre[0] < 1e-9),
        "ramp": ("wall", lambda centre: 1e-9 < centre[0] < 0.99 and centre[1] < 0.3 * centre[0]),
    }
    conditions = {"p": 'inlet { type fixedValue; value uniform 3; } ".*" { type zeroGradient; }'}
    case = write_openfoam(tmp_path, grid, patches=patches, conditions=conditions)
    surface = "type surfaceFieldValue; regionType patch; name {}; operation {}; fields ({});".format
    functions = {
        "mean(p, ramp)": surface("ramp", "areaAverage", "p"),
        "integral(p, inlet)": surface("inlet", "areaIntegrate", "p"),
        "flux(U, ramp)": surface("ramp", "areaNormalIntegrate", "U"),
        "max(p, ramp)": surface("ramp", "max", "p"),
        "integral(p)": "type volFieldValue; operation volIntegrate; fields (p);",
        "mean(U)[0]": "type volFieldValue; operation volAverage; fields (U);",
    }
    common = 'libs ("libfieldFunctionObjects.so"); writeFields false;'
    entries = "".join(f"f{n} {{ {common} {text} }}\n" for n, text in enumerate(functions.values()))
    write_foam_file(case / "system" / "objects", "dictionary", f"functions {{ {entries} }}")
    run_openfoam(case, "postProcess", "-dict", "system/objects", "-fields", "(p U)")
    expected = {}
    for index, expression in enumerate(functions):
        (path,) = (case / "postProcessing" / f"f{index}").rglob("*.dat")
        expected[expression] = float(path.read_text().splitlines()[-1].split()[1].lstrip("("))
    check_values(ResultFile(case).read_data(0), expected, tolerance=1e-6)


@pytest.fixture(scope="module")
def square():
    grid = build_box("quad", 2)
    grid.point_data["alpha.water"] = grid.points[:, 0]
    grid.point_data["S, Mises"] = 2 * grid.points[:, 0]
    grid.point_data["U"] = grid.points
    return pv.MultiBlock({"body": grid, "inlet-1": extract_side(grid, 0, 0)})


def test_expression_has_arithmetic_parameters_and_odd_names(square):
    expression = "-rho * max('S, Mises') ** 2 / sqrt(abs(-4)) + 'k w' + mean(alpha.water, inlet-1)"
    assert evaluate(square, expression, Rho=3, **{"k w": 1}) == pytest.approx(-5)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("max(p)", "no array 'p'. The arrays: alpha.water, S, Mises, U"),
        ("max(U, wall)", "The parts: body. The patches: inlet-1"),
        ("rho * max(U)", "no parameter 'rho'"),
        ("max(U)[3]", "components 0 to 2, not 3"),
        ("force(U, inlet-1)", "force takes a scalar"),
        ("flux(alpha.water)", "flux takes a vector"),
        ("at(U, 5, 0, 0)", "outside the mesh"),
        ("at(U, x, 0, 0)", "must be finite numbers"),
        ("max()", r"Write max\(ARRAY\)"),
        ("max(U) ^ 2", "is not allowed"),
        ("__import__('os').getcwd()", "is not allowed"),
        ("lambda * max(U)", "Put a name in quotes"),
        ("(" * 250 + "1" + ")" * 250, "Cannot read"),
        ("9" * 400, "Cannot read"),
    ],
    ids=lambda text: text[:24],
)
def test_invalid_expression_is_refused_with_its_cause(square, expression, message):
    with pytest.raises(SuperMeshError, match=message):
        evaluate(square, expression)
