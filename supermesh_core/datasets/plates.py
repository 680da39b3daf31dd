"""The three problems of the SuperMeshNet paper on a plate with six holes, in SI units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyvista as pv

from supermesh_core.datasets.cad import occ
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.fem import LinearElements
from supermesh_core.datasets.meshing import SimplexMesh, generate_mesh, open_gmsh_session
from supermesh_core.mesh.cells import Array

HOLE_RADIUS, MAX_SEMI_AXIS = 0.025, 0.040
_WIDTH, _HEIGHT = 0.25, 0.5
_HOLE_CENTRES = np.array([(x, y) for y in (0.15, 0.25, 0.35) for x in (0.08, 0.17)])
_HOLE_VOLTAGES = np.array([-1.0, 1.0, 1.0, -1.0, -1.0, 1.0])
_CELL_SIZES = {"coarse": (0.040, 0.016), "fine": (0.010, 0.004)}  # at the corners, at the holes
_TRACTION = 100e6
# The paper's constants, so that errors are comparable. Its first Lamé parameter is negligible.
_LAME_LAMBDA, _SHEAR_MODULUS = 1.25, 210e9 / 2.6


@lru_cache(maxsize=2)
def build_plate_mesh(
    semi_axis: float, level: str, holes: tuple[int, ...] = (0, 1, 2, 3, 4, 5)
) -> SimplexMesh:
    """Mesh the plate with the `holes` of these indices.

    The holes are ellipses with `semi_axis` along x, and the area of a circle of `HOLE_RADIUS`.
    """
    corner_cell_size, hole_cell_size = _CELL_SIZES[level]
    minor_semi_axis = min(semi_axis, HOLE_RADIUS**2 / semi_axis)
    with open_gmsh_session():
        outline = [(0, 0), (_WIDTH, 0), (_WIDTH, _HEIGHT), (0, _HEIGHT)]
        corners = [occ.addPoint(x, y, 0, corner_cell_size) for x, y in outline]
        edges = [occ.addLine(corners[index], corners[(index + 1) % 4]) for index in range(4)]
        loops = [occ.addCurveLoop(edges)]
        for x, y in _HOLE_CENTRES[list(holes)]:
            occ.addPoint(x + semi_axis, y, 0, hole_cell_size)
            loops.append(occ.addCurveLoop([occ.addEllipse(x, y, 0, semi_axis, minor_semi_axis)]))
        occ.addPlaneSurface(loops)
        return generate_mesh(2)


def solve_von_mises(mesh: SimplexMesh, load_degrees: float = 90) -> Array:
    """Return each cell's stress, with the bottom edge clamped and a traction on the top edge.

    The paper's definition is `sqrt(1.5 s:s)`, where `s = stress - trace(stress) I / 3` in 2D.
    `load_degrees` is the traction's angle from x.
    """
    y, direction = mesh.points[:, 1], np.sin(np.radians([90 - load_degrees, load_degrees]))
    is_top = np.isclose(y[mesh.facets], _HEIGHT).all(1)
    tributary_lengths = np.bincount(
        mesh.facets[is_top].ravel(), mesh.area_vectors[is_top, 1].repeat(2) / 2, len(y)
    )
    (stress,) = LinearElements(mesh.points, mesh.cells).solve_stress_tensors(
        _LAME_LAMBDA,
        _SHEAR_MODULUS,
        is_fixed=np.tile(np.isclose(y, 0), (2, 1)),
        forces=_TRACTION * np.outer(direction, tributary_lengths)[None],
    )
    deviator = stress - np.eye(2)[:, :, None] * np.trace(stress) / 3
    return np.sqrt(1.5 * (deviator**2).sum((0, 1)))


def solve_electric_field(mesh: SimplexMesh) -> Array:
    """Return each cell's field strength, for 0 V outside and alternately ±1 V in the holes."""
    positions = mesh.points[:, :2]
    is_outer = (np.isclose(positions, 0) | np.isclose(positions, (_WIDTH, _HEIGHT))).any(1)
    nearest_holes = np.linalg.norm(positions[:, None] - _HOLE_CENTRES, axis=2).argmin(1)
    voltages = np.where(is_outer, 0.0, _HOLE_VOLTAGES[nearest_holes])[None]
    (gradient,) = LinearElements(mesh.points, mesh.cells).solve_potential_gradients(
        mesh.compute_point_mask(mesh.face_tags), voltages, 0 * voltages
    )
    return np.linalg.norm(gradient, axis=0)


@dataclass(frozen=True)
class PlateProblem:
    """A plate data set, in which `parameter` varies within `limits`. Call it to solve a `Case`.

    `solve_cell_values` returns the `field` on a mesh's cells, given the parameter's value.
    """

    field: str
    parameter: str
    limits: tuple[float, float]
    solve_cell_values: Callable[[SimplexMesh, float], Array]

    def __call__(self, case: Case) -> None:
        (value,) = case.draw_parameters({self.parameter: self.limits}).values()
        for level in case.levels:
            with case.record_cpu_time(level, "mesh"):
                self._build_mesh(value, level)  # it is cached, so the solve time excludes it
            with case.record_cpu_time(level, "solve"):
                case.results[level] = [self.solve_run(value, level, case.paper_labels)]

    def solve_run(
        self, value: float, level: str, paper_labels: bool = False
    ) -> pv.UnstructuredGrid:
        """Return the result for the parameter's `value` on the coarse or the fine mesh."""
        mesh = self._build_mesh(value, level)
        return self.build_grid(mesh, self.solve_cell_values(mesh, value), paper_labels)

    def build_grid(
        self, mesh: SimplexMesh, cell_values: Array, paper_labels: bool
    ) -> pv.UnstructuredGrid:
        """Return a grid whose point array `field` is derived from `cell_values`."""
        elements = LinearElements(mesh.points, mesh.cells)
        convert = elements.select_first_cell_values if paper_labels else elements.average_to_points
        return mesh.build_grid(**{self.field: convert(cell_values)})

    def _build_mesh(self, value: float, level: str) -> SimplexMesh:
        return build_plate_mesh(value if self.parameter == "semi_axis" else HOLE_RADIUS, level)


_SEMI_AXIS = "semi_axis", (HOLE_RADIUS, MAX_SEMI_AXIS)
solve_angle = PlateProblem("von_mises", "degrees", (40, 140), solve_von_mises)
solve_geometry = PlateProblem("von_mises", *_SEMI_AXIS, lambda mesh, _: solve_von_mises(mesh))
solve_poisson = PlateProblem(
    "electric_field", *_SEMI_AXIS, lambda mesh, _: solve_electric_field(mesh)
)
PROBLEMS = {
    "plate-angle": solve_angle,
    "plate-geometry": solve_geometry,
    "plate-poisson": solve_poisson,
}
