"""The panes on the page: their layout, their camera and their frames.

The server only increments `frame_version`. Each browser window then requests a frame of its own
size, one at a time (see `static/viewport.js`).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.viewer.camera import Camera
from supermesh_core.viewer.display import Display, Drawing
from supermesh_core.viewer.scene import PANE_COUNT, Scene

_EMPTY_PANE_TITLE = "No fine run and no error band"
_MAX_IMAGE_SIZE = 4096  # pixels
_FOCUS_ZOOM_FACTOR = 2.5
# By column count. Two by two is preferred unless another layout is clearly larger.
_LAYOUT_WEIGHTS = {2: 1.15, 1: 1.0, PANE_COUNT: 1.0}


@dataclass
class Window:
    """The view of one browser window. `size` is the width and height of all panes in pixels."""

    size: tuple[int, int] = (1000, 600)
    column_count: int = 2
    camera: Camera = field(default_factory=lambda: Camera(np.eye(3), np.zeros(3), 1, 1))
    is_camera_moved: bool = False

    def fit_camera(self, display: Display) -> None:
        """Show the whole mesh, in the layout of panes in which it is largest."""
        cameras, scores = {}, {}
        for column_count, weight in _LAYOUT_WEIGHTS.items():
            width, height = self._compute_pane_size(column_count)
            camera = Camera.from_points(display.boundary_points, display.view_axes, width / height)
            cameras[column_count], scores[column_count] = camera, weight * height / camera.height
        self.column_count = max(scores, key=scores.__getitem__)
        self.camera, self.is_camera_moved = cameras[self.column_count], False

    def compute_view_bounds(self) -> Array:
        """Return the region that a pane shows."""
        width, height = self._compute_pane_size(self.column_count)
        return self.camera.compute_view_bounds(width / height)

    def _compute_pane_size(self, column_count: int) -> Array:
        return np.divide(self.size, (column_count, PANE_COUNT // column_count))


class Viewport:
    """With `has_opengl` the server renders the scene; otherwise the browser does."""

    def __init__(self, server: Any, has_opengl: bool) -> None:
        self._has_opengl = has_opengl
        self._scene, self._state = Scene(), server.state
        self._windows: dict[str, Window] = defaultdict(self._create_window)
        self._display: Display | None = None
        self._titles: list[str] = []
        self._marker_positions: Sequence[Array] = ()
        self._state.update({"frame_version": 0, "scene_version": 0})
        if not has_opengl:
            from trame_vtk.modules import common, vtk  # slow to import

            server.enable_module(common)
            server.enable_module(vtk)
            self._serializer = vtk.get_helper(server)
        for action in (self.build_frame, self.fit_view, self.drag_view, self.zoom_view):
            server.trigger(action.__name__)(action)

    def get_window(self, window_id: str) -> Window:
        return self._windows[window_id]

    def set_drawing(self, drawing: Drawing) -> None:
        """Show `drawing`. A moved camera is retained unless the geometry differs widely."""
        previous_display, self._display = self._display, drawing.display
        self._scene.set_panes(drawing.panes, drawing.display.is_flat, drawing.settings.show_edges)
        self._titles = [*(pane.title for pane in drawing.panes), _EMPTY_PANE_TITLE][:PANE_COUNT]
        self._state.scene_version += 1
        if previous_display is not drawing.display:
            is_similar = previous_display and _have_similar_bounds(
                previous_display, drawing.display
            )
            for window in self._windows.values():
                if not (window.is_camera_moved and is_similar):
                    window.fit_camera(drawing.display)
        self._invalidate_frame()

    def set_markers(self, positions: Sequence[Array]) -> None:
        self._marker_positions = positions
        self._invalidate_frame()

    def build_frame(
        self, window_id: str, width: int, height: int, loaded_scene_key: str
    ) -> dict[str, Any]:
        """Return what a window of this size must draw. It has loaded `loaded_scene_key`."""
        window, size = self._windows[window_id], (max(width, 1), max(height, 1))
        if window.size != size:
            window.size = size
            if self._display and not window.is_camera_moved:
                window.fit_camera(self._display)
        self._scene.arrange_panes(window.column_count)
        markers = map(window.camera.project_position, self._marker_positions)
        frame = {
            "sceneKey": f"{self._state.scene_version}/{window.column_count}",
            "sceneVersion": self._state.scene_version,
            "columnCount": window.column_count,
            "titles": self._titles,
            "markers": [marker.tolist() for marker in markers],
            "camera": self._scene.set_camera(window.camera),
        }
        if self._has_opengl:
            scale = min(1, _MAX_IMAGE_SIZE / max(size))
            frame["image"] = self._scene.render_image(*(math.ceil(scale * side) for side in size))
        elif loaded_scene_key != frame["sceneKey"]:
            frame["scene"] = self._serializer.scene(self._scene.window, new_state=True)
        return frame

    def fit_view(self, window_id: str) -> None:
        if self._display:
            self._windows[window_id].fit_camera(self._display)
            self._invalidate_frame()

    def focus_view(self, window_id: str, position: Array) -> None:
        """Centre and magnify `position`, from the default direction."""
        self.fit_view(window_id)
        self._windows[window_id].camera.centre = position
        self.zoom_view(window_id, _FOCUS_ZOOM_FACTOR, 0, 0)

    def drag_view(self, window_id: str, x: float, y: float, is_pan: bool) -> None:
        """Rotate or pan by (x, y) in screen coordinates. A flat mesh only pans."""
        camera = self._move_camera(window_id)
        if is_pan or (self._display and self._display.is_flat):
            camera.pan_view(x, y)
        else:
            camera.rotate_view(x, y)

    def zoom_view(self, window_id: str, factor: float, x: float, y: float) -> None:
        self._move_camera(window_id).zoom_view(factor, x, y)

    def pick_position(self, window_id: str, x: float, y: float) -> Array | None:
        return self._scene.pick_position(self._windows[window_id].camera, x, y)

    def _create_window(self) -> Window:
        window = Window()
        if self._display:
            window.fit_camera(self._display)
        return window

    def _move_camera(self, window_id: str) -> Camera:
        """Return the window's camera, which the caller is about to move."""
        window = self._windows[window_id]
        window.is_camera_moved = True
        self._invalidate_frame()
        return window.camera

    def _invalidate_frame(self) -> None:
        self._state.frame_version += 1


def _have_similar_bounds(*displays: Display) -> bool:
    """Return whether no bound differs by more than a quarter of the largest extent."""
    previous, current = (
        np.array([display.boundary_points.min(0), display.boundary_points.max(0)])
        for display in displays
    )
    return bool(np.abs(previous - current).max() <= 0.25 * np.ptp(current, axis=0).max())
