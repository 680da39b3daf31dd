"""The studies of the general models: random bodies and supports, each under several loads.

Coarse runs also have the cell array `element_components`, and fine runs `element_magnitude`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from supermesh_core.datasets.case import Case
from supermesh_core.datasets.fem import LinearElements, compute_equivalent_scalar
from supermesh_core.datasets.meshing import SimplexMesh
from supermesh_core.datasets.random_meshes import generate_random_meshes
from supermesh_core.mesh.cells import Array, normalize_vectors

_LOAD_COUNT = 4


@dataclass(frozen=True)
class _FaceSampler:
    """Draws CAD faces for boundary conditions. Both meshes use the sampler of the coarse one.

    Attributes
    ----------
    tags, probabilities, centres
        The faces that are not on a symmetry plane. Larger ones are more probable.
    symmetry_tags
        The faces on each symmetry plane.
    """

    tags: Array
    probabilities: Array
    centres: dict[int, Array]
    symmetry_tags: list[Array]

    @classmethod
    def from_mesh(cls, mesh: SimplexMesh, symmetry_plane_count: int) -> _FaceSampler:
        facet_centres = mesh.points[mesh.facets].mean(1)
        symmetry_tags = [
            np.unique(mesh.face_tags[np.abs(facet_centres[:, axis]) < 1e-9])
            for axis in range(symmetry_plane_count)
        ]
        tags = np.setdiff1d(mesh.face_tags, np.concatenate([[], *symmetry_tags]))
        areas = np.bincount(mesh.face_tags, np.linalg.norm(mesh.area_vectors, axis=1))[tags]
        weights = areas.clip(max=0.35 ** (mesh.dimension - 1)) ** 3
        centres = {tag: facet_centres[mesh.face_tags == tag].mean(0) for tag in tags}
        return cls(tags, weights / weights.sum(), centres, symmetry_tags)

    def draw_faces(self, rng: Generator, count: int, avoided_tags: Array | None = None) -> Array:
        """Return up to `count` tags, weighted by their squared distance from each avoided face."""
        weights = self.probabilities.copy()
        for tag in () if avoided_tags is None else avoided_tags:
            offsets = np.array(list(self.centres.values())) - self.centres[tag]
            weights *= (offsets * offsets).sum(1) + 1e-9
        return rng.choice(
            self.tags, min(count, len(self.tags)), replace=False, p=weights / weights.sum()
        )


# Draws boundary conditions and returns the solution, shape (loads, cells, components).
_LoadSolver = Callable[[Generator, _FaceSampler, SimplexMesh, LinearElements], Array]


def solve_stress_2d(case: Case) -> None:
    _solve_case(case, 2, _solve_random_stresses, "von_mises")


def solve_stress_3d(case: Case) -> None:
    _solve_case(case, 3, _solve_random_stresses, "von_mises")


def solve_field_2d(case: Case) -> None:
    _solve_case(case, 2, _solve_random_potentials, "gradient_magnitude")


def _solve_case(case: Case, dimension: int, solve_loads: _LoadSolver, field_name: str) -> None:
    meshes = generate_random_meshes(case, dimension)
    faces = _FaceSampler.from_mesh(meshes["coarse"], int(case.record["symmetry_planes"]))
    # Solvers differ in how they average over a point's cells, and in what they average.
    is_weighted, averages_components = (case.rng.random(2) < (0.4, 0.6)).tolist()
    load_seed = case.rng.integers(2**32)
    for level in case.levels:
        mesh, case.results[level] = meshes[level], []
        with case.record_cpu_time(level, "solve"):
            elements = LinearElements(mesh.points, mesh.cells)
            solutions = solve_loads(np.random.default_rng(load_seed), faces, mesh, elements)
        for components in solutions:
            scalars = compute_equivalent_scalar(components)
            if averages_components:
                means = elements.average_to_points(components, is_weighted)
                point_values = compute_equivalent_scalar(means)
            else:
                point_values = elements.average_to_points(scalars, is_weighted)
            grid = mesh.build_grid(**{field_name: point_values})
            if level == "coarse":
                grid.cell_data["element_components"] = np.float32(components)
            else:
                grid.cell_data["element_magnitude"] = np.float32(scalars)
            case.results[level].append(grid)


def _solve_random_stresses(
    rng: Generator, faces: _FaceSampler, mesh: SimplexMesh, elements: LinearElements
) -> Array:
    poisson_ratio, is_plane_stress = rng.uniform(0.15, 0.4), rng.random() < 0.65
    clamp_count = rng.choice([0, 0, 1] if faces.symmetry_tags else [0, 1, 1, 1, 2])
    clamped_tags = faces.draw_faces(rng, clamp_count)
    is_fixed = np.tile(mesh.compute_point_mask(clamped_tags), (mesh.dimension, 1))
    for axis, tags in enumerate(faces.symmetry_tags):
        is_fixed[axis] |= mesh.compute_point_mask(tags)
    forces = [_draw_forces(rng, faces, mesh, elements, clamped_tags) for _ in range(_LOAD_COUNT)]
    return elements.solve_stress_components(
        poisson_ratio, is_plane_stress, is_fixed, np.array(forces)
    )


def _draw_forces(
    rng: Generator,
    faces: _FaceSampler,
    mesh: SimplexMesh,
    elements: LinearElements,
    clamped_tags: Array,
) -> Array:
    """Return nodal forces, shape (axes, points): a body force, or tractions on one or two faces."""
    dimension, forces = mesh.dimension, np.zeros_like(mesh.points)
    if rng.random() < 0.12 or len(clamped_tags) == len(faces.tags):
        centrifugal, gravity = mesh.points * (1, 1, 0), rng.normal(0, 0.5, 3)
        return ((centrifugal + gravity) * elements.point_volumes[:, None]).T[:dimension]
    first_tags = faces.draw_faces(rng, 1, clamped_tags)
    has_second_face = not len(clamped_tags) or rng.random() < 0.3
    for tag in (*first_tags, *faces.draw_faces(rng, int(has_second_face), first_tags)):
        is_loaded = mesh.face_tags == tag
        areas = np.linalg.norm(mesh.area_vectors[is_loaded], axis=1, keepdims=True)
        normals = mesh.area_vectors[is_loaded] / areas
        offsets = mesh.points[mesh.facets[is_loaded]].mean(1) - faces.centres[tag]
        direction = normalize_vectors(rng.normal(size=3) * (np.arange(3) < dimension))
        gyration_radius = np.sqrt((areas * offsets * offsets).sum() / areas.sum()) + 0.02
        bearing = direction * (-normals @ direction).clip(0)[:, None] + 0.05 * direction
        bending = normals * (offsets @ direction)[:, None] / gyration_radius + 0.1 * normals
        if dimension == 3:
            torsion = np.cross(normals, offsets) / gyration_radius
        else:
            torsion = np.cross(normals, (0, 0, 1))
        load_types = [normals, normals, direction, direction, bearing, bending, torsion]
        tractions = load_types[rng.integers(len(load_types))]
        facet_forces = tractions * areas / areas.sum() ** 0.5 * rng.uniform(0.5, 1)
        np.add.at(forces, mesh.facets[is_loaded], facet_forces[:, None] / dimension)
    return forces.T[:dimension]


def _solve_random_potentials(
    rng: Generator, faces: _FaceSampler, mesh: SimplexMesh, elements: LinearElements
) -> Array:
    """Each connected set of edges with a prescribed potential is one electrode."""
    face_count = len(faces.tags)
    fixed_count = face_count if rng.random() < 0.25 else int(rng.integers(1, 5))
    fixed_tags = faces.draw_faces(rng, fixed_count)
    electrodes = mesh.label_connected_faces(fixed_tags)
    load_types = ["source", "flux", "uniform field"]
    if len(np.unique(electrodes[electrodes > 0])) > 1:
        load_types += ["electrodes only"] * 3
    potentials, sources = np.zeros((2, _LOAD_COUNT, len(mesh.points)))
    for potential, source in zip(potentials, sources, strict=True):
        potential[:] = rng.normal(size=1 + mesh.face_tags.max())[electrodes]
        load_type = load_types[rng.integers(len(load_types))]
        if load_type == "source":
            source[:] = 10 * elements.point_volumes
        elif load_type == "flux" and len(fixed_tags) < face_count:
            is_loaded = mesh.face_tags == rng.choice(np.setdiff1d(faces.tags, fixed_tags))
            lengths = np.linalg.norm(mesh.area_vectors[is_loaded], axis=1, keepdims=True)
            np.add.at(source, mesh.facets[is_loaded], lengths / lengths.sum())
        elif load_type != "electrodes only":
            potential += mesh.points @ rng.normal(0, 2, 3)
    return elements.solve_potential_gradients(electrodes > 0, potentials, sources).swapaxes(1, 2)
