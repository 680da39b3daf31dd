"""Coordinates that are independent of a mesh's position, length unit and flat axes."""

from __future__ import annotations

from dataclasses import dataclass

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor, get_namespace
from supermesh_core.mesh.mesh import Mesh


@dataclass(frozen=True)
class CoordinateFrame:
    """Centred on a mesh's bounding box, and scaled so that the longest side of that box is 1."""

    axes: tuple[int, ...]
    origin: Array
    length: float

    @classmethod
    def from_mesh(cls, mesh: Mesh, axes: tuple[int, ...]) -> CoordinateFrame:
        """Return the frame of `mesh` that has only `axes` (0, 1, 2 for x, y, z)."""
        return cls(axes, mesh.bounds.mean(0), float(mesh.extents[list(axes)].max()))

    def normalize_points(self, points: Tensor) -> Tensor:
        """Return `(points - origin) / length`, from shape (points, 3) to (axes, points).

        The point index comes last because numpy is fastest along the last axis.
        """
        rows = [(points[:, axis] - self.origin[axis]) / self.length for axis in self.axes]
        return get_namespace(points).stack(rows)
