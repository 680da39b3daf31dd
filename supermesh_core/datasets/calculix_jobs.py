"""CalculiX jobs on parametric parts, in any element type, for measuring the general models."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import gmsh
import numpy as np

from supermesh_core.datasets.cad import Body, occ
from supermesh_core.datasets.meshing import open_gmsh_session
from supermesh_core.datasets.programs import find_program, run_program
from supermesh_core.mesh.cells import Array
from supermesh_core.solver.indexing import compute_set_keys, sum_by_index
from supermesh_core.solver.result import Block, CoarseResult
from supermesh_core.solver.shapes import get_shape

Region = Callable[[Array, Array, Array], Array]  # tells from x, y and z which points belong to it
# For each node count, gmsh's node for each of CalculiX's.
_NODE_ORDERS = {
    10: [0, 1, 2, 3, 4, 5, 6, 7, 9, 8],
    15: [0, 1, 2, 3, 4, 5, 6, 9, 7, 12, 14, 13, 8, 10, 11],
    20: [0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15],
}


@dataclass(frozen=True)
class Part:
    """A loaded part. `profile` builds a 2D body, or with no `thickness` the solid.

    Attributes
    ----------
    supports
        Each region, with the first and last fixed component (from 1) and their value.
    load, traction
        The loaded region, and its traction from the positions and outward normals.
    hot_spot
        The region that has the peak and no singular location.
    steps
        Further lines of the step, such as a body force.
    torque
        If given, the load is scaled to have this moment about the x axis.
    pressure
        If given, plane elements get this in place of `traction`.
    """

    profile: Callable[[], Body]
    thickness: float | None
    supports: Sequence[tuple[Region, int, int, float]]
    load: Region | None
    traction: Callable[[Array, Array], Array] | None
    hot_spot: Region
    cell_size: float
    steps: str = ""
    torque: float | None = None
    pressure: float | None = None


def run_job(
    part: Part,
    element: str,
    path: Path,
    cells_per_circle: float,
    graded_around: tuple[Array, float] | None = None,
) -> Path:
    """Mesh and solve `part`, and return the path of the .frd file.

    `graded_around` has points, and the cell size at them.
    """
    points, cells = _build_mesh(part, element, cells_per_circle, graded_around)
    path.with_suffix(".inp").write_text("\n".join(_list_deck_lines(part, element, points, cells)))
    run_program([find_program("ccx", "calculix-ccx"), path.stem], path.parent)
    return path.with_suffix(".frd")


def _build_mesh(
    part: Part, element: str, cells_per_circle: float, graded_around: tuple[Array, float] | None
) -> tuple[Array, Array]:
    dimension = 3 if element.startswith("C3D") else 2
    node_count = int(element[3:].rstrip("IR"))
    shape = get_shape(dimension, node_count)
    has_quadrilaterals = not shape.simplex_dimension
    with open_gmsh_session():
        body = part.profile()
        if dimension == 3 and part.thickness:
            layers = [] if shape.is_simplex else [max(2, round(part.thickness / part.cell_size))]
            occ.extrude(body, 0, 0, part.thickness, layers, recombine=bool(layers))
        occ.synchronize()
        options = {
            "MeshSizeMax": part.cell_size,
            "MeshSizeFromCurvature": cells_per_circle,
            "MeshSizeFromPoints": 0,
            "RecombineAll": has_quadrilaterals,
            "RecombinationAlgorithm": 3,
            "ElementOrder": shape.order,
            "SecondOrderIncomplete": 1,
            "HighOrderOptimize": part.thickness is None,
        }
        if graded_around:
            options["MeshSizeExtendFromBoundary"] = 0
            centres, size = graded_around
            gmsh.model.mesh.setSizeCallback(
                lambda _dimension, _tag, x, y, z, default: min(
                    default, size + 0.3 * np.linalg.norm(centres - (x, y, z), axis=1).min()
                )
            )
        for name, value in options.items():
            gmsh.option.setNumber(f"Mesh.{name}", value)
        gmsh.model.mesh.generate(dimension)
        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        (connectivity,) = gmsh.model.mesh.getElements(dimension)[2]
    used, cells = np.unique(connectivity, return_inverse=True)
    points = coordinates.reshape(-1, 3)[np.argsort(tags)][np.searchsorted(np.sort(tags), used)]
    cells = cells.reshape(-1, node_count)[:, _NODE_ORDERS.get(node_count, slice(None))]
    if dimension == 2:  # CalculiX needs counterclockwise cells
        is_flipped = shape.compute_gradients(points[cells, :2], shape.nodes[:1])[1][:, 0] < 0
        cells[is_flipped] = cells[is_flipped][
            :, shape.evaluate_functions(shape.nodes[:, ::-1]).argmax(1)
        ]
    return points.round(12), cells


def _compute_nodal_forces(part: Part, points: Array, cells: Array, dimension: int) -> Array:
    """Integrate the traction over the boundary faces in the loaded region."""
    forces, shape = np.zeros(points.shape), get_shape(dimension, cells.shape[1])
    if part.load is None or part.traction is None:
        return forces
    block = Block(shape, cells, cells, np.zeros(len(cells), int))
    faces = CoarseResult(
        points[:, :dimension], [block], points, points, points[:, 0] > np.inf
    ).faces
    is_loaded = part.load(*points.T)[faces.corners].all(1)
    positions, vectors = (
        np.pad(values[is_loaded], ((0, 0), (0, 0), (0, 3 - dimension)))
        for values in (faces.positions, faces.area_vectors)
    )
    areas = np.linalg.norm(vectors, axis=2, keepdims=True)
    values = part.traction(positions, vectors / areas) * areas
    keys = compute_set_keys(faces.corners[is_loaded], len(points))
    for face in shape.faces:
        _, rows, owners = np.intersect1d(
            keys, compute_set_keys(cells[:, face], len(points)), return_indices=True
        )
        functions = shape.evaluate_functions(faces.functions @ shape.nodes[face])
        forces += sum_by_index(cells[owners], functions.T @ values[rows], len(points))
    if part.torque:
        return forces * part.torque / np.cross(points, forces)[:, 0].sum()
    return forces * (1 if dimension == 3 else part.thickness or 1)


def _list_deck_lines(part: Part, element: str, points: Array, cells: Array) -> Iterator[str]:
    dimension = 3 if element.startswith("C3D") else 2
    yield "*NODE"
    for number, point in enumerate(points, 1):
        yield f"{number}," + ",".join(f"{x:.12g}" for x in point)
    yield f"*ELEMENT,TYPE={element},ELSET=ALL"
    for number, cell in enumerate(cells + 1, 1):
        entries = list(map(str, [number, *cell]))
        yield ",\n".join(
            ",".join(entries[start : start + 16]) for start in range(0, len(entries), 16)
        )
    yield "*MATERIAL,NAME=ALLOY\n*ELASTIC\n71000,0.33\n*DENSITY\n2.7e-9"
    yield "*SOLID SECTION,ELSET=ALL,MATERIAL=ALLOY" + f"\n{part.thickness}" * (dimension == 2)
    yield "*STEP\n*STATIC\n*BOUNDARY"
    for region, first, last, value in part.supports:
        for index in np.flatnonzero(region(*points.T)) if first <= dimension else ():
            yield f"{index + 1},{first},{min(last, dimension)},{value}"
    forces = _compute_nodal_forces(part, points, cells, dimension)
    if dimension == 2 and part.pressure and part.load:
        # CalculiX spreads nodal forces unevenly across a plane element, which disturbs its stress.
        forces *= 0
        yield "*DLOAD"
        edges = get_shape(2, cells.shape[1]).edges
        for index, side in np.argwhere(part.load(*points.T)[cells[:, edges]].all(2)):
            yield f"{index + 1},P{side + 1},{part.pressure}"
    if forces.any():
        yield "*CLOAD"
    for index, axis in np.argwhere(np.abs(forces) > 1e-12 * np.abs(forces).max()):
        yield f"{index + 1},{axis + 1},{forces[index, axis]:.10e}"
    yield part.steps + "*NODE FILE\nU\n*EL FILE\nS\n*END STEP\n"
