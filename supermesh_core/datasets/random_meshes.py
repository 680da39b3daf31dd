"""Coarse and fine meshes of a random body, with the variety of different meshers and settings."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import gmsh
import numpy as np
from numpy.random import Generator

from supermesh_core.datasets.cad import Body, occ
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.meshing import SimplexMesh, generate_mesh, open_gmsh_session
from supermesh_core.datasets.profiles import TEST_FAMILIES, TRAINING_FAMILIES
from supermesh_core.datasets.solids import add_extrusion, add_shaft
from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.cells import Array, normalize_vectors

# By dimension; a pair of numbers is a range.
_REFINEMENT_RATIOS = {2: (1.8, 5.0), 3: (1.9, 3.4)}
_CELL_SIZES = {2: (0.035, 0.16), 3: (0.06, 0.15)}
_CELLS_PER_CIRCLE = {2: (8, 32), 3: (8, 18)}
_COARSE_POINT_COUNTS = {2: (80, 1500), 3: (150, 2200)}
_MAX_FINE_CELLS = {2: 24_000, 3: 64_000}
_MAX_FEATURES = {2: 3, 3: 2}

# gmsh's Frontal-Delaunay, Delaunay, MeshAdapt and Frontal-Delaunay for quads, by frequency.
_SURFACE_ALGORITHMS = [6, 6, 6, 6, 5, 5, 1, 8]
_MAX_ATTEMPTS = 300


def generate_random_meshes(case: Case, dimension: int) -> dict[str, SimplexMesh]:
    """Return the coarse and fine mesh of a random body, and record how they were made.

    The body's symmetry planes, if it has any, are x = 0 and then y = 0.
    """
    families = TEST_FAMILIES if case.is_test else TRAINING_FAMILIES
    if dimension == 3 and not case.is_test:
        families = families | {"shafts": add_shaft}
    family_name = list(families)[case.index % len(families)]
    ratio = _draw_log_uniform(case.rng, _REFINEMENT_RATIOS[dimension])
    is_subdivided = case.rng.random() < 0.45
    ratio = round(ratio) if is_subdivided else ratio
    case.record.update(
        family=family_name, fine_mesh="split" if is_subdivided else "remeshed", refinement=ratio
    )
    for _ in range(_MAX_ATTEMPTS):
        # gmsh raises the base Exception, for example where two random features are tangent.
        with open_gmsh_session(), suppress(Exception):
            body = families[family_name](case.rng, _MAX_FEATURES[dimension])
            if body[0][0] < dimension:
                body = add_extrusion(case.rng, body)
            is_connected = len(_cut_at_symmetry_planes(case, body)) == 1
            if is_connected and (meshes := _generate_mesh_pair(case, ratio, is_subdivided)):
                return meshes
    raise SuperMeshError(
        f"gmsh could not mesh a body of the family '{family_name}' for {case.name} in "
        f"{_MAX_ATTEMPTS} attempts. Choose another --seed."
    )


def _cut_at_symmetry_planes(case: Case, body: Body) -> Body:
    dimension = body[0][0]
    case.record["symmetry_planes"] = plane_count = int(case.rng.choice([0, 0, 0, 0, 1, 2]))
    if not plane_count:
        return body
    centre = np.array(occ.getCenterOfMass(*body[0])).round(1)
    occ.translate(body, -centre[0], -centre[1], 0)
    min_y = 0 if plane_count == 2 else -2
    if dimension == 2:
        region = occ.addRectangle(0, min_y, 0, 4, 4)
    else:
        region = occ.addBox(0, min_y, -2, 4, 4, 4)
    return occ.intersect(body, [(dimension, region)])[0]


def _generate_mesh_pair(
    case: Case, ratio: float, is_subdivided: bool
) -> dict[str, SimplexMesh] | None:
    """Mesh the current CAD model. Return None if a mesh's size or quality is out of range."""
    occ.synchronize()
    rng, dimension = case.rng, gmsh.model.getDimension()
    cell_size = _draw_log_uniform(rng, _CELL_SIZES[dimension])
    cells_per_circle = _draw_log_uniform(rng, _CELLS_PER_CIRCLE[dimension])
    is_graded, algorithm = rng.random() < 0.85, rng.choice(_SURFACE_ALGORITHMS)
    for coarsening in (1, 1.3, 1.7):
        options = {
            "MeshSizeMax": cell_size * coarsening,
            "MeshSizeMin": cell_size * coarsening * (0.12 * (dimension - 1) if is_graded else 0.5),
            "MeshSizeFromCurvature": max(8, cells_per_circle / coarsening),
            "MeshSizeExtendFromBoundary": is_graded,
            "MeshSizeFromPoints": 0,
            "Algorithm": algorithm,
        }
        with case.record_cpu_time("coarse", "mesh"):
            coarse = generate_mesh(dimension, options)
        if len(coarse.cells) * ratio**dimension < _MAX_FINE_CELLS[dimension]:
            break
    else:
        return None
    min_points, max_points = _COARSE_POINT_COUNTS[dimension]
    if not (min_points < len(coarse.points) < max_points and coarse.has_acceptable_quality):
        return None
    stretch = _draw_stretch_matrix(rng, dimension, bool(case.record["symmetry_planes"]))
    coarse = replace(coarse, points=coarse.points @ stretch)
    with case.record_cpu_time("fine", "mesh"):
        if is_subdivided:
            fine = coarse.subdivide_cells(ratio)
        else:
            fine = generate_mesh(dimension, {"MeshSizeFactor": 1 / ratio})
            fine = replace(fine, points=fine.points @ stretch)
    return {"coarse": coarse, "fine": fine} if fine.has_acceptable_quality else None


def _draw_stretch_matrix(rng: Generator, dimension: int, is_axis_aligned: bool) -> Array:
    """Return the identity, or for a fifth of the meshes a stretch that elongates their cells."""
    direction = np.zeros(3)
    direction[:dimension] = rng.normal(size=dimension)
    if is_axis_aligned:
        direction = np.eye(3)[direction.argmax() % dimension]
    direction = normalize_vectors(direction)
    strain = rng.uniform(0, 1.2) * (rng.random() < 0.2)
    return np.eye(3) + strain * np.outer(direction, direction)


def _draw_log_uniform(rng: Generator, limits: tuple[float, float]) -> float:
    return float(np.exp(rng.uniform(*np.log(limits))))
