"""A clamped steel L-bracket with a pin load on its lug, by gmsh and CalculiX, in mm, N and MPa."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

import gmsh
import numpy as np
import pyvista as pv

from supermesh_core.datasets.cad import add_disc, fuse_bodies, occ, subtract_bodies
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.fem import compute_equivalent_scalar
from supermesh_core.datasets.meshing import (
    SIZE_FIELD_OPTIONS,
    SimplexMesh,
    generate_mesh,
    open_gmsh_session,
)
from supermesh_core.datasets.programs import find_program, run_program
from supermesh_core.grids.conversion import extract_volume
from supermesh_core.io.results import ResultFile
from supermesh_core.mesh.cells import Array

PIN_FORCE = 2000.0
_CELL_SIZES = {"coarse": 5.6, "fine": 1.87}  # far from the fillet and the bore
_PARAMETER_RANGES = {
    "length": (65.0, 85.0),
    "height": (50.0, 65.0),
    "width": (20.0, 26.0),
    "thickness": (10.0, 14.0),
    "fillet": (4.0, 10.0),
    "bore": (4.0, 6.5),
    "load_degrees": (-150.0, -30.0),
    "tilt_degrees": (-15.0, 15.0),
}


def solve_case(case: Case, cell_size_factor: float = 1.0) -> None:
    """Solve for the point arrays `displacement`, `stress` and `von_mises`."""
    calculix = find_program("ccx", "calculix-ccx")
    parameters = case.draw_parameters(_PARAMETER_RANGES)
    angle, tilt = np.radians([parameters["load_degrees"], parameters["tilt_degrees"]])
    direction = np.array([np.cos(angle) * np.cos(tilt), np.sin(angle) * np.cos(tilt), np.sin(tilt)])
    for level in case.levels:
        with open_gmsh_session(), case.record_cpu_time(level, "mesh"):
            mesh, bore_tag = _build_mesh(parameters, cell_size_factor * _CELL_SIZES[level])
        clamped_indices = np.flatnonzero(np.isclose(mesh.points[:, 1], parameters["height"]))
        forces = PIN_FORCE * _distribute_pin_load(mesh, bore_tag, direction)[:, None] * direction
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "job.inp").write_text(_format_input_deck(mesh, clamped_indices, forces))
            with case.record_cpu_time(level, "solve"):
                run_program([calculix, "job"], Path(directory))
            data = ResultFile(Path(directory, "job.frd")).read_data()
        solution = pv.wrap(extract_volume(data, level))
        stress = np.array(solution["STRESS"])
        case.results[level] = [
            mesh.build_grid(
                displacement=solution["DISP"][:, :3],
                stress=stress,
                von_mises=compute_equivalent_scalar(stress),
            )
        ]


def _build_mesh(parameters: Mapping[str, float], cell_size: float) -> tuple[SimplexMesh, int]:
    """Return the mesh and the bore's face tag. One leg is along y, the one with the lug along x."""
    length, height, width, thickness, fillet_radius, bore_radius, *_ = parameters.values()
    pin_centre, fillet_centre = (length - width / 2, width / 2), width + fillet_radius
    primitives = [
        [(2, occ.addRectangle(0, 0, 0, width, height))],
        [(2, occ.addRectangle(0, 0, 0, pin_centre[0], width))],
        [(2, occ.addRectangle(0, 0, 0, fillet_centre, fillet_centre))],
        add_disc(*pin_centre, width / 2),
    ]
    tools = (
        add_disc(fillet_centre, fillet_centre, fillet_radius),
        add_disc(*pin_centre, bore_radius),
    )
    occ.extrude(subtract_bodies(fuse_bodies(*primitives), *tools), 0, 0, thickness)
    occ.synchronize()

    def find_face(*xy_bounds: float) -> int:
        bounds = np.insert(xy_bounds, [2, 4], [0, thickness]) + np.repeat([-0.01, 0.01], 3)
        ((_, tag),) = gmsh.model.getEntitiesInBoundingBox(*bounds, 2)
        return int(tag)

    bore_tag = find_face(*np.subtract(pin_centre, bore_radius), *np.add(pin_centre, bore_radius))
    fillet_tag = find_face(width, width, fillet_centre, fillet_centre)
    fields = gmsh.model.mesh.field
    distance_field, size_field = fields.add("Distance"), fields.add("Threshold")
    fields.setNumbers(distance_field, "SurfacesList", [bore_tag, fillet_tag])
    fields.setNumber(distance_field, "Sampling", 40)
    grading = {"SizeMin": 0.55 * cell_size, "SizeMax": cell_size, "DistMin": 1, "DistMax": 10}
    for option, value in (grading | {"InField": distance_field}).items():
        fields.setNumber(size_field, option, value)
    fields.setAsBackgroundMesh(size_field)
    return generate_mesh(3, SIZE_FIELD_OPTIONS), bore_tag


def _distribute_pin_load(mesh: SimplexMesh, bore_tag: int, direction: Array) -> Array:
    """Return each point's fraction of the force: a cosine over the contact half of the bore."""
    is_in_bore = mesh.face_tags == bore_tag
    projected_areas = (-mesh.area_vectors[is_in_bore, :2] @ direction[:2]).clip(0)
    weights = np.bincount(
        mesh.facets[is_in_bore].ravel(), projected_areas.repeat(3), len(mesh.points)
    )
    return weights / weights.sum()


def _format_input_deck(mesh: SimplexMesh, clamped_indices: Array, forces: Array) -> str:
    def format_rows(rows: Array) -> list[str]:
        return [
            ",".join(f"{value:.10g}" for value in (row_id, *row))
            for row_id, row in enumerate(rows, start=1)
        ]

    lines = [
        *("*NODE", *format_rows(mesh.points)),
        *("*ELEMENT,TYPE=C3D4,ELSET=ALL", *format_rows(mesh.cells + 1)),
        *("*MATERIAL,NAME=STEEL", "*ELASTIC", "210000,0.3"),
        *("*SOLID SECTION,ELSET=ALL,MATERIAL=STEEL", "*STEP", "*STATIC", "*BOUNDARY"),
        *(f"{index + 1},1,3" for index in clamped_indices),
        "*CLOAD",
        *(
            f"{index + 1},{axis + 1},{forces[index, axis]:.8e}"
            for index, axis in np.argwhere(forces)
        ),
        *("*NODE FILE", "U", "*EL FILE", "S", "*END STEP", ""),
    ]
    return "\n".join(lines)
