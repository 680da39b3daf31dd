"""The numbers in the panes, legends, probe and line plot, against known answers."""

import numpy as np
import pytest
import pyvista as pv
from shapes import ALL_CELL_TYPES, build_box, build_box_of_type, build_run, get_sample_path

from supermesh_core import load_model
from supermesh_core.study.evaluation.comparison import Comparison
from supermesh_core.study.evaluation.figures import draw_comparison
from supermesh_core.study.evaluation.legends import format_number
from supermesh_core.viewer.display import Display, ViewSettings
from supermesh_core.viewer.line_plot import build_line_plot, sample_line
from supermesh_core.viewer.markers import Markers
from supermesh_core.viewer.readouts import describe_drawing


def build_drawing(coarse, fine=None, model="interpolation", **settings):
    comparison = Comparison(load_model(model), coarse, fine)
    return Display(comparison, "case", "model").build_drawing(ViewSettings(**settings))


def build_pair(function, cell_type="quad", cell_counts=(2, 4)):
    """Return a coarse and a fine unit box with the point array `f = function(points)`."""
    grids = [build_box(cell_type, cell_count) for cell_count in cell_counts]
    for grid in grids:
        grid.point_data["f"] = function(np.array(grid.points))
    return grids


def build_vector_pair():
    """Interpolation is exact, except for a reversed vector at point 7 and a longer one at 3."""
    coarse, fine = build_pair(lambda points: np.tile([3.0, 4.0, 0.0], (len(points), 1)))
    fine["f"][7] *= -1
    fine["f"][3] *= 1.5
    return coarse, fine


def read_probe(drawing, markers):
    """Return the probe's first heading, and the first field's cells by row label."""
    group = markers.sample_drawing(drawing)[1]["probe"]["groups"][0]
    return group["heading"], {row["label"]: row["cells"] for row in group["fields"][0]["rows"]}


def probe_position(drawing, *position):
    return read_probe(drawing, Markers((np.array(position, float),)))


def test_vector_error_is_magnitude_of_difference():
    drawing = build_drawing(*build_vector_pair())
    expected = np.zeros(25)
    expected[[7, 3]] = 10, 2.5
    np.testing.assert_allclose(drawing.error_pane.values, expected, atol=1e-12)
    readouts = describe_drawing(drawing)
    assert readouts["error_legend"]["ticks"] == ["0", "2.5", "5", "7.5", "10"]
    assert readouts["metrics"][2][:2] == ["Largest", "10"]
    assert readouts["error_scales"] == ("absolute", "log")


def test_largest_error_probes_largest_vector_difference():
    drawing = build_drawing(*build_vector_pair())
    heading, rows = read_probe(drawing, Markers.at_largest_error(drawing))
    assert heading == "Point 7 at (0.5, 0.25, 0)"
    assert rows["mag."] == {"Interp.": "5", "Fine": "5", "Predicted": "5", "Error": "10"}
    assert rows["Y"] == {"Interp.": "4", "Fine": "-4", "Predicted": "4", "Error": "8"}


def test_report_figure_shows_magnitude_of_difference():
    figure = draw_comparison(build_drawing(*build_vector_pair()).selection)
    assert [label.get_text() for label in figure.axes[-1].get_xticklabels()][::4] == ["0", "10"]


def test_component_error_is_signed():
    drawing = build_drawing(*build_vector_pair(), component=0)
    np.testing.assert_allclose(drawing.error_pane.values[[7, 3]], [6, -1.5])
    assert describe_drawing(drawing)["error_legend"]["ticks"] == ["-6", "-3", "0", "3", "6"]


def test_bracket_legends_end_at_largest_error():
    coarse, fine = (pv.read(get_sample_path("bracket", level)) for level in ("coarse", "fine"))
    display = build_drawing(coarse, fine, "bracket").display
    prediction = load_model("bracket").predict(coarse, fine)
    for name in ("displacement", "stress", "von_mises"):
        errors = (prediction[name] - fine[name]).reshape(fine.n_points, -1)
        expected = format_number(np.linalg.norm(errors, axis=1).max())
        readouts = describe_drawing(display.build_drawing(ViewSettings(field_name=name)))
        assert readouts["error_legend"]["ticks"][-1] == readouts["metrics"][2][1] == expected


def test_no_fine_run_and_no_band_has_no_error_pane():
    drawing = build_drawing(build_vector_pair()[0])
    readouts = describe_drawing(drawing)
    assert [pane.title for pane in drawing.panes] == ["Coarse run", "Interpolation", "Prediction"]
    assert (readouts["error_legend"], readouts["histogram"]) == (None, None)
    assert Markers.at_largest_error(drawing) is None
    plot = build_line_plot(drawing, np.zeros(3), np.array([1.0, 1, 0]))
    assert plot["paths"].keys() == {"interpolated", "predicted"}


@pytest.mark.parametrize("length", [0, 0.5])
def test_constant_magnitude_legend_starts_at_zero(length):
    grids = build_pair(lambda points: np.tile([length, 0.0, 0.0], (len(points), 1)))
    ticks = describe_drawing(build_drawing(*grids))["value_legend"]["ticks"]
    assert min(map(float, ticks)) >= 0


def test_interpolation_error_beyond_legend_is_marked(model_file):
    grids = [build_run(0.5, level, 20) for level in ("coarse", "fine")]
    drawing = build_drawing(*grids, model_file, field_name="flow", show_interpolation_error=True)
    readouts = describe_drawing(drawing)
    _, predicted, interpolated = readouts["metrics"][2]
    assert float(interpolated) > float(predicted)
    assert readouts["error_legend"]["ticks"][-1] == f"≥ {predicted}"


def test_nearly_constant_field_has_distinct_labels():
    drawing = build_drawing(*build_pair(lambda points: 101_325 + points[:, 0]))
    expected = ["101325", "101325.25", "101325.5", "101325.75", "101326"]
    assert describe_drawing(drawing)["value_legend"]["ticks"] == expected
    colour_bar = drawing.draw_figure(np.eye(3)).axes[4]
    assert len({label.get_text() for label in colour_bar.get_xticklabels()}) == 7
    assert probe_position(drawing, 0.25, 0, 0)[1][""]["Predicted"] == "101325.25"


def test_point_in_no_cell_is_ignored():
    coarse, fine = build_pair(lambda points: points[:, 0])
    fine["f"][0] = -0.25
    points = np.vstack([[9, 9, 0], fine.points])
    padded = pv.UnstructuredGrid({pv.CellType.QUAD: fine.cells_dict[pv.CellType.QUAD] + 1}, points)
    padded["f"] = np.append(1e6, fine["f"])
    drawing = build_drawing(coarse, padded)
    assert describe_drawing(drawing)["error_legend"]["ticks"][-1] == "0.25"
    assert read_probe(drawing, Markers.at_largest_error(drawing))[0] == "Point 1 at (0, 0, 0)"


def test_probe_selects_containing_cell_on_graded_mesh():
    grid = pv.RectilinearGrid([0, 0.9, 0.95, 1], [0, 1], [0]).cast_to_unstructured_grid()
    grid.cell_data["f"] = [1.5, 2.5, 3.5]
    heading, rows = probe_position(build_drawing(grid, grid.copy()), 0.85, 0.5, 0)
    assert (heading, rows[""]["Fine"]) == ("Cell 0 at (0.45, 0.5, 0)", "1.5")


def test_probe_resolves_coordinates_far_from_origin():
    grids = [grid.translate((5e5, 0, 0)) for grid in build_pair(lambda points: points[:, 0])]
    heading, _ = probe_position(build_drawing(*grids), 5e5 + 0.26, 0, 0)
    assert heading == "Point 1 at (500000.25, 0, 0)"


def test_slice_has_values_at_its_labelled_coordinate():
    grids = [grid.scale(8) for grid in build_pair(lambda points: 8 * points[:, 1], "hexahedron")]
    drawing = build_drawing(*grids, cut_mode="slice", cut_axis=1, cut_fraction=0.3)
    assert drawing.cut_label == "y = 2.4"
    for pane in drawing.panes[:3]:
        np.testing.assert_allclose(pane.values, 2.4, atol=2e-5)
        np.testing.assert_allclose(pane.grid.points[:, 1], 2.4, atol=2e-5)


def test_line_plot_takes_magnitude_after_interpolation():
    grids = build_pair(lambda points: (points - [0.4, 0, 0]) * [1, 0, 0])
    curves = sample_line(build_drawing(*grids), np.zeros(3), np.array([2, 0.5, 0]))
    x = np.linspace(0, 2, len(curves["truth"]))
    np.testing.assert_allclose(curves["truth"], np.where(x <= 1, abs(x - 0.4), np.nan), atol=1e-6)


def test_line_plot_ticks_match_curve():
    drawing = build_drawing(*build_pair(lambda points: 10 + 40 * points[:, 0]))
    plot = build_line_plot(drawing, np.array([0, 0.3, 0]), np.array([1, 0.3, 0]))
    x_ticks, y_ticks = (
        {tick["label"]: round(tick["percent"], 6) for tick in plot[axis]}
        for axis in ("x_ticks", "y_ticks")
    )
    assert x_ticks == {"0": 0, "0.2": 20, "0.4": 40, "0.6": 60, "0.8": 80, "1": 100}
    assert y_ticks == {"10": 100, "20": 75, "30": 50, "40": 25, "50": 0}
    points = plot["paths"]["truth"].split()
    assert (points[0], points[-1]) == ("M0.00,100.00", "100.00,0.00")


def test_line_outside_mesh_has_no_paths():
    drawing = build_drawing(*build_vector_pair())
    assert build_line_plot(drawing, np.array([2.0, 0, 0]), np.array([3.0, 0, 0]))["paths"] is None


@pytest.mark.parametrize("cell_type", ALL_CELL_TYPES)
def test_probe_and_line_plot_reproduce_linear_field(cell_type):
    grids = [build_box_of_type(cell_type, cell_count, seed=1) for cell_count in (2, 3)]
    for grid in grids:
        grid.point_data["f"] = 1 + np.array(grid.points) @ [2.0, 3.0, 5.0]
    drawing = build_drawing(*grids)
    start, end = np.array(grids[1].bounds).reshape(3, 2).T
    curve = sample_line(drawing, start, end)["truth"]
    expected = 1 + np.linspace(start, end, len(curve)) @ [2.0, 3.0, 5.0]
    np.testing.assert_allclose(curve, expected, rtol=1e-6)
    assert probe_position(drawing, *end)[1][""]["Fine"] == format_number(expected[-1], 4)


def test_line_plot_is_projected_onto_curved_surface():
    grids = [
        pv.CylinderStructured(radius=1, direction=(0, 0, 1), theta_resolution=count, z_resolution=3)
        for count in (16, 64)
    ]
    for grid in grids:
        grid.point_data["f"] = np.array(grid.points[:, 0], float)
    start, end = np.array([1.0, 0, 0]), np.array([0, 1.0, 0])
    curve = sample_line(build_drawing(*grids), start, end)["truth"]
    x, y, _ = np.linspace(start, end, len(curve)).T
    np.testing.assert_allclose(curve, x / np.hypot(x, y), atol=0.03)


def test_tensor_components_are_labelled_by_name_in_file():
    names = ["XX", "YY", "ZZ", "XY", "XZ", "YZ"]
    grids = build_pair(lambda points: np.tile(np.arange(1.0, 7), (len(points), 1)))
    for grid in grids:
        for index, name in enumerate(names):
            grid.GetPointData().GetArray("f").SetComponentName(index, name)
    rows = probe_position(build_drawing(*grids), 0, 0, 0)[1]
    for column in ("Interp.", "Fine", "Predicted"):
        assert [rows[name][column] for name in names] == list("123456")


@pytest.mark.parametrize("axis", range(3))
def test_probe_reads_drawn_cell_on_slice_along_cell_faces(axis):
    grid = build_box("hexahedron", 2)
    grid.cell_data["f"] = np.arange(8) + 0.5
    drawing = build_drawing(grid, grid.copy(), cut_mode="slice", cut_axis=axis)
    pane = drawing.panes[1]
    for centre, value in zip(pane.grid.cell_centers().points, pane.values, strict=True):
        assert float(probe_position(drawing, *centre)[1][""]["Fine"]) == value


def test_default_field_is_not_constant():
    coarse, _ = build_pair(lambda points: points)
    coarse.point_data["unused"] = np.zeros(coarse.n_points)
    assert build_drawing(coarse).selection.name == "f"
