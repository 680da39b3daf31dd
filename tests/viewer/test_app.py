"""The page's state after each action of the user, with no browser."""

import asyncio
import io
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import matplotlib.image
import numpy as np
import pytest
import pyvista as pv
from shapes import build_run, get_sample_path
from trame.app import get_server

from supermesh_core import load_model
from supermesh_core.storage import list_bundled_models
from supermesh_core.study.evaluation.legends import format_number
from supermesh_core.viewer.app import App
from supermesh_core.viewer.catalogue import Catalogue

WINDOW_ID = "first"


class Page:
    """Changes the state and calls triggers as the page does, and waits for the updates."""

    def __init__(self, catalogue, executor):
        self._server = get_server(secrets.token_hex(8), client_type="vue3")
        self._executor, self.loop = executor, asyncio.new_event_loop()
        self.app = App(self._server, catalogue, extrapolate=False, has_opengl=False)
        self.state, self.catalogue = self._server.state, catalogue
        self._run_action(self.state.ready)
        self._run_action(self.app.request_update)

    def update_state(self, **values):
        self._run_action(lambda: self.state.update(values))

    def call_trigger(self, name, *arguments):
        return self._run_action(lambda: self._server.controller.trigger_fn(name)(*arguments))

    def select_model(self, name):
        self.update_state(model_index=self.catalogue.model_names.index(name))

    def click_position(self, *position):
        camera = self.app.viewport.get_window(WINDOW_ID).camera
        self.call_trigger("place_marker", WINDOW_ID, *camera.project_position(position))

    def _run_action(self, action):
        async def run_until_idle():
            with self.state:
                result = action()
            result = await result if asyncio.iscoroutine(result) else result
            if self.app.update_task:
                await self.app.update_task
            return result

        return self._executor.submit(self.loop.run_until_complete, run_until_idle()).result()


@pytest.fixture
def page(mixed_study, model_file):
    with ThreadPoolExecutor(1) as executor:  # Playwright may hold the main thread's event loop
        page = Page(Catalogue(mixed_study, model_file), executor)
        yield page
        page.loop.close()


def count_warning_pixels(png):
    """Count the pixels in the title that have the warning's colour."""
    title = matplotlib.image.imread(io.BytesIO(png))[:60, :, :3]
    return int((np.abs(title * 255 - [0xB7, 0x1C, 0x1C]).max(2) < 8).sum())


def test_probe_shows_own_coordinates_and_values_after_case_change(page):
    page.update_state(field_name="flow")
    page.click_position(0.42, 0.61, 0)
    for case_index, seed, factor in [(0, 11, 1), (1, 12, 2)]:
        page.update_state(case_index=case_index)
        fine = build_run(0.5, "fine", seed)
        index = fine.find_closest_point((0.42, 0.61, 0))
        x, y, _ = (format_number(value, 4) for value in fine.points[index])
        group = page.state.probe["groups"][0]
        assert group["heading"] == f"Point {index} at ({x}, {y}, 0)"
        fine_value = float(group["fields"][0]["rows"][1]["cells"]["Fine"])
        assert fine_value == pytest.approx(factor * fine["flow"][index, 0], rel=1e-3)


def test_largest_error_node_is_not_reused_on_another_mesh(page):
    page.call_trigger("show_largest_error", WINDOW_ID)
    pattern = r"Cell (\d+) at \((.+)\)"
    position = re.match(pattern, page.state.probe["groups"][0]["heading"])[2].split(",")
    page.update_state(case_index=3, extrapolate=True)  # a thousand times larger
    new_position = re.match(pattern, page.state.probe["groups"][0]["heading"])[2].split(",")
    assert np.abs(np.array(new_position, float) - np.array(position, float)).max() < 70


def test_line_plot_follows_time_field_and_component(page):
    page.update_state(tool="line")
    page.click_position(0.2, 0.3, 0)
    page.click_position(0.8, 0.3, 0)
    plots = [page.state.plot]
    for change in ({"step_index": 0}, {"field_name": "flow"}, {"component": 1}):
        page.update_state(**change)
        plots.append(page.state.plot)
    assert [plot["label"] for plot in plots] == ["heat", "heat", "flow, magnitude", "flow, Y"]
    assert len({plot["paths"]["truth"] for plot in plots}) == 4


def test_downloads_are_named_after_case_and_time(page, model_file, tmp_path):
    page.update_state(step_index=0, field_name="flow", component=0)
    grid_file = page.call_trigger("download_grid")
    assert grid_file["name"] == "a_t0.25_prediction.vtu"
    (tmp_path / "download.vtu").write_bytes(grid_file["content"])
    runs = [build_run(0.25, level, 11) for level in ("coarse", "fine")]
    expected = load_model(model_file).predict(*runs)
    np.testing.assert_array_equal(pv.read(tmp_path / "download.vtu")["heat"], expected["heat"])
    image_file = page.call_trigger("download_image", WINDOW_ID)
    assert image_file["name"] == "a_t0.25_flow_X.png"
    assert count_warning_pixels(image_file["content"]) == 0


def test_extrapolation_is_flagged_in_image_and_can_be_switched_off(page):
    page.update_state(case_index=3)
    assert page.state.problem["is_refusal"]
    page.update_state(extrapolate=True)
    assert page.state.problem is None
    assert "mm against m" in page.state.readouts["violation"]
    assert count_warning_pixels(page.call_trigger("download_image", WINDOW_ID)["content"]) > 100
    page.update_state(extrapolate=False)
    assert page.state.problem["is_refusal"]
    assert page.state.readouts is None


def test_unsuitable_model_is_named_and_field_is_retained(page):
    page.update_state(field_name="flow", component=1)
    page.select_model("bracket")
    message = page.state.problem["message"]
    assert message.startswith("Model 'bracket' cannot predict a@0.5")
    assert "point array 'displacement' with 3 components" in message
    for name in ("interpolation", "waves"):
        page.select_model(name)
        assert page.state.readouts["value_legend"]["label"] == "flow, Y"


def test_corrupt_case_leaves_no_numbers_of_previous_case(page):
    page.click_position(0.5, 0.5, 0)
    page.update_state(case_index=2)
    assert "corrupt.vtu" in page.state.problem["message"]
    assert (page.state.readouts, page.state.probe, page.state.step_labels) == (None, None, [""])


def test_case_menu_marks_training_cases_of_current_model(page):
    def list_subtitles():
        return [item["props"]["subtitle"] for item in page.state.case_items]

    assert list_subtitles() == [None, None, None, None, "training case"]
    page.update_state(case_index=4)
    assert page.state.is_training_sample
    page.select_model("interpolation")
    assert list_subtitles() == [None] * 5
    assert not page.state.is_training_sample


def test_case_menu_shows_error_of_selected_field(page):
    page.update_state(sort_by_error=True, case_index=1)
    for name in ("heat", "flow"):
        page.update_state(field_name=name)
        subtitles = {item["title"]: item["props"]["subtitle"] for item in page.state.case_items}
        relative_error = page.state.readouts["metrics"][0][1]
        assert subtitles["b"] == f"relative L2 error of {name}: {relative_error}"
    assert next(iter(subtitles)) == "b"
    assert subtitles["a"].endswith("at time 0.5")
    assert (subtitles["corrupt"], subtitles["millimetres"]) == ("no fine run", "no fine run")


@pytest.mark.parametrize("model", [None, "step", list_bundled_models()["step"]])
def test_model_menu_has_no_duplicates(model):
    names = Catalogue(get_sample_path("step"), model).model_names
    assert sorted(names) == sorted(["interpolation", *list_bundled_models()])
