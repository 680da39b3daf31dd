"""The camera that the panes of one window share.

Screen coordinates start at a pane's centre, point right and up, and are in units of the pane's
height.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from supermesh_core.mesh.cells import Array

_MARGIN_FACTOR = 1.2  # keeps the mesh clear of the pane's title
_RADIANS_PER_PANE_HEIGHT = 3


@dataclass
class Camera:
    """A parallel projection.

    Attributes
    ----------
    axes
        The unit vectors right, up and towards the camera, shape (3, 3).
    centre
        The position at the centre of a pane.
    height
        The height of a pane, in the mesh's length unit.
    depth
        A distance from `centre` that exceeds the mesh.
    """

    axes: Array
    centre: Array
    height: float
    depth: float

    @classmethod
    def from_points(cls, points: Array, axes: Array, aspect_ratio: float) -> Camera:
        """Return a camera that shows all `points` in a pane of this width over height."""
        projected = points @ axes.T
        low, high = projected.min(0), projected.max(0)
        width, height, _ = high - low
        pane_height = _MARGIN_FACTOR * float(max(height, width / aspect_ratio))
        depth = 2 * float(np.linalg.norm(high - low))
        return cls(axes, (low + high) / 2 @ axes, pane_height, depth)

    def project_position(self, position: Array) -> Array:
        """Return the screen coordinates of `position`."""
        return self.axes[:2] @ (position - self.centre) / self.height

    def compute_ray(self, x: float, y: float) -> tuple[Array, Array]:
        """Return the near and far end of the line of sight through the screen point (x, y)."""
        midpoint, offset = self.centre + self._compute_offset(x, y), self.depth * self.axes[2]
        return midpoint + offset, midpoint - offset

    def compute_view_bounds(self, aspect_ratio: float) -> Array:
        """Return a pane's lower left and upper right corner along the first two `axes`."""
        corners = self.centre + np.outer([-1, 1], self._compute_offset(aspect_ratio / 2, 0.5))
        return corners @ self.axes[:2].T

    def pan_view(self, x: float, y: float) -> None:
        self.centre = self.centre - self._compute_offset(x, y)

    def rotate_view(self, x: float, y: float) -> None:
        rotation_vector = _RADIANS_PER_PANE_HEIGHT * (y * self.axes[0] - x * self.axes[1])
        self.axes = Rotation.from_rotvec(rotation_vector).apply(self.axes)

    def zoom_view(self, factor: float, x: float, y: float) -> None:
        """Magnify by `factor` about the screen point (x, y)."""
        height = float(np.clip(self.height / factor, 1e-6 * self.depth, 20 * self.depth))
        self.centre = self.centre + self._compute_offset(x, y) * (1 - height / self.height)
        self.height = height

    def _compute_offset(self, x: float, y: float) -> Array:
        return self.height * (x * self.axes[0] + y * self.axes[1])
