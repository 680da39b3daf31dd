"""The page's state, and the updates that follow when the user changes it.

The page writes the requests: `_CASE_REQUEST` and the fields of `ViewSettings`. The server writes
what it has computed for them, in one step, so that labels and numbers always belong together.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from trame.app import asynchronous

from supermesh_core.errors import OutOfRangeError, SuperMeshError
from supermesh_core.study.evaluation.legends import COLOUR_MAPS
from supermesh_core.viewer import downloads
from supermesh_core.viewer.case_menu import CaseMenu
from supermesh_core.viewer.catalogue import Catalogue, get_step_label
from supermesh_core.viewer.display import Display, Drawing, ViewSettings
from supermesh_core.viewer.markers import Markers
from supermesh_core.viewer.readouts import describe_drawing
from supermesh_core.viewer.table_view import describe_table
from supermesh_core.viewer.viewport import Viewport

logger = logging.getLogger(__name__)
_CASE_REQUEST = ("case_index", "model_index", "step_index", "extrapolate")
_SETTING_NAMES = [field.name for field in fields(ViewSettings)]
_EMPTY_RESULT = dict.fromkeys(("readouts", "probe", "plot", "problem"))
_VISIBILITY_TOLERANCE = 1e-3  # relative to the camera's depth


class _TableCancelledError(Exception):
    """Ends the thread that computes the table."""


class App:
    """Connects `catalogue` to the state and the triggers of a trame `server`."""

    def __init__(
        self, server: Any, catalogue: Catalogue, extrapolate: bool, has_opengl: bool
    ) -> None:
        self._catalogue, self._state = catalogue, server.state
        self._case_menu, self.viewport = CaseMenu(catalogue), Viewport(server, has_opengl)
        self._drawing: Drawing | None = None
        self._loaded_request: tuple[Any, ...] = ()
        self._markers, self._is_outdated = Markers(), False
        self._tables: dict[tuple[int, bool], dict[str, Any]] = {}  # by model and `extrapolate`
        self.update_task: asyncio.Task[None] | None = None
        self._state.update(
            {
                **asdict(ViewSettings()),
                **_EMPTY_RESULT,
                "case_index": 0,
                "model_index": 0,
                "step_index": None,  # the last
                "extrapolate": extrapolate,
                "sort_by_error": False,
                "show_table": False,
                "table": None,
                "table_order": [],
                "table_percent": 0,
                "parameter_text": "",
                "parameter_warnings": [],
                "tool": "point",
                "is_busy": True,
                "is_loading": True,
                "scoring_percent": None,
                "is_training_sample": False,
                "step_labels": [],
                "field_names": [],
                "shown_field": None,
                "colour_maps": COLOUR_MAPS,
                "model_names": catalogue.model_names,
                "case_items": self._case_menu.build_items(0, "", sort_by_error=False),
            }
        )
        self._state.change(*_CASE_REQUEST, *_SETTING_NAMES, "sort_by_error")(self.request_update)
        self._state.change("show_table")(self.request_update)
        self._state.change("tool")(self.clear_markers)
        for action in (
            self.place_marker,
            self.clear_markers,
            self.show_largest_error,
            self.download_grid,
            self.download_image,
        ):
            server.trigger(action.__name__)(action)
        server.controller.on_server_ready.add(self.request_update)

    def request_update(self, **_: object) -> None:
        self._is_outdated = True
        self._state.is_busy = True
        if not self.update_task or self.update_task.done():
            self.update_task = asynchronous.create_task(self._run_updates())

    def place_marker(self, window_id: str, x: float, y: float) -> None:
        """Handle a click at the screen point (x, y) of any pane."""
        if (position := self.viewport.pick_position(window_id, x, y)) is not None:
            self._markers = self._markers.add_position(position, self._state.tool)
            self.request_update()

    def clear_markers(self, **_: object) -> None:
        self._markers = Markers()
        self.request_update()

    def show_largest_error(self, window_id: str) -> None:
        """Probe and centre the error pane's extreme value. Clip a solid that hides it."""
        drawing = self._drawing
        if not drawing or not (markers := Markers.at_largest_error(drawing)):
            return
        self._markers, position = markers, markers.positions[0]
        self.viewport.focus_view(window_id, position)
        camera = self.viewport.get_window(window_id).camera
        visible_position = self.viewport.pick_position(window_id, 0, 0)
        if drawing.display.is_solid and (
            visible_position is None
            or np.linalg.norm(visible_position - position) > _VISIBILITY_TOLERANCE * camera.depth
        ):
            axis = int(camera.axes[2].argmax())
            fraction = drawing.display.compute_cut_fraction(position, axis)
            self._state.update({"cut_mode": "clip", "cut_axis": axis, "cut_fraction": fraction})
        self.request_update()

    async def download_grid(self) -> dict[str, Any]:
        assert self._drawing
        return await asyncio.to_thread(downloads.export_grid, self._drawing)

    async def download_image(self, window_id: str) -> dict[str, Any]:
        """Return the panes as this window shows them."""
        assert self._drawing
        window = self.viewport.get_window(window_id)
        view = window.camera.axes, window.compute_view_bounds()
        return await asyncio.to_thread(downloads.export_image, self._drawing, *view)

    async def _run_updates(self) -> None:
        """Run one job at a time in a thread, the panes before the case menu."""
        state = self._state
        while True:
            if self._is_outdated:
                self._is_outdated = False
                await self._update_panes()
                continue
            if state.show_table and self._get_table_key() not in self._tables:
                await self._compute_table()
                continue
            jobs = self._case_menu.list_pending_jobs(state.model_index, state.sort_by_error)
            self._publish_state(is_busy=False, scoring_percent=self._compute_progress(len(jobs)))
            if not jobs:
                return
            await _run_logged(jobs[0])

    def _get_table_key(self) -> tuple[int, bool]:
        return self._state.model_index, self._state.extrapolate

    async def _compute_table(self) -> None:
        """Store the table, or why there is none. Closing it, or the server, cancels the work."""
        key, loop, is_awaited = self._get_table_key(), asyncio.get_running_loop(), True

        def report_progress(fraction: float) -> None:
            if not (is_awaited and self._state.show_table):
                raise _TableCancelledError
            loop.call_soon_threadsafe(
                lambda: self._publish_state(table_percent=int(100 * fraction))
            )

        self._publish_state(table_percent=0)
        try:
            table = await asyncio.to_thread(self._catalogue.compute_table, *key, report_progress)
            self._tables[key] = describe_table(table)
        except _TableCancelledError:
            pass
        except Exception as error:
            if not isinstance(error, SuperMeshError):
                logger.exception("The viewer could not compute the table.")
            self._tables[key] = {"problem": str(error)}
        finally:
            is_awaited = False

    async def _update_panes(self) -> None:
        request = tuple(self._state[name] for name in _CASE_REQUEST)
        settings = ViewSettings(**{name: self._state[name] for name in _SETTING_NAMES})
        drawing, case_state = self._drawing, dict[str, Any]()
        try:
            if drawing and request == self._loaded_request:
                display = drawing.display
            else:
                self._publish_state(is_loading=True)
                display, case_state = await self._load_display(*request)
            if not drawing or (drawing.display, drawing.settings) != (display, settings):
                drawing = await asyncio.to_thread(display.build_drawing, settings)
                case_state["readouts"] = await asyncio.to_thread(describe_drawing, drawing)
            is_new_mesh = request != self._loaded_request
            markers = Markers(self._markers.positions) if is_new_mesh else self._markers
            positions, marker_state = await asyncio.to_thread(markers.sample_drawing, drawing)
        except Exception as error:
            if not isinstance(error, SuperMeshError):
                logger.exception("The viewer could not show the case.")
            self._drawing = None
            problem = {"message": str(error), "is_refusal": isinstance(error, OutOfRangeError)}
            self._publish_state(**_EMPTY_RESULT | {"problem": problem, "is_loading": False})
            return
        if is_new_mesh:
            self._markers = Markers(self._markers.positions)
        if drawing is not self._drawing:
            self.viewport.set_drawing(drawing)
        self._drawing, self._loaded_request = drawing, request
        self.viewport.set_markers(positions)
        self._state.shown_field = drawing.selection.name
        self._publish_state(**case_state, **marker_state, problem=None, is_loading=False)

    async def _load_display(
        self, case_index: int, model_index: int, step_index: int | None, extrapolate: bool
    ) -> tuple[Display, dict[str, Any]]:
        """Predict the requested sample; return its display and the state that describes it."""
        catalogue, samples = self._catalogue, []
        try:
            samples = await asyncio.to_thread(catalogue.list_samples, case_index)
        finally:
            self._publish_state(step_labels=list(map(get_step_label, samples)))
        sample = samples[-1 if step_index is None else min(step_index, len(samples) - 1)]

        def predict_sample() -> tuple[Display, dict[str, Any]]:
            comparison = catalogue.compare_sample(sample, model_index, extrapolate)
            return Display(comparison, sample.name, catalogue.model_names[model_index]), {
                "field_names": list(comparison.fields),
                "is_training_sample": catalogue.is_training_sample(sample, model_index),
                **catalogue.describe_parameters(sample.case, model_index),
            }

        return await asyncio.to_thread(predict_sample)

    def _compute_progress(self, job_count: int) -> float | None:
        if not job_count or not self._state.sort_by_error:
            return None
        return max(0, 100 * (1 - job_count / len(self._catalogue.case_names)))

    def _publish_state(self, **values: object) -> None:
        """Send `values` to the page, with the case menu for the current model and field."""
        with self._state as state:
            state.update(values)
            state.table = self._tables.get(self._get_table_key())
            state.case_items = self._case_menu.build_items(
                state.model_index, state.shown_field, state.sort_by_error
            )


async def _run_logged(job: Callable[[], None]) -> None:
    try:
        await asyncio.to_thread(job)
    except Exception:
        logger.exception("The viewer could not read a case for the case menu.")
