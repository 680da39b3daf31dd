"""The general models' prediction of the converged result, by re-solving the coarse one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from supermesh_core.errors import AmbiguousNameError, FieldError
from supermesh_core.grids import arrays
from supermesh_core.grids.arrays import SINGULAR
from supermesh_core.grids.cells import copy_shallow
from supermesh_core.grids.solution import Solution
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS, Association
from supermesh_core.model.inputs import find_input_arrays
from supermesh_core.model.linear_results import (
    ARRAY_ROLES,
    NamedArray,
    SolverFrame,
    build_coarse_result,
    find_role_array,
)
from supermesh_core.model.meshes import PreparedMeshes
from supermesh_core.model.transfer import FineArray
from supermesh_core.predictors.constraints import compute_von_mises
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.solver.convergence import ConvergedSolution, HotSpot
from supermesh_core.solver.field import FieldValues
from supermesh_core.solver.result import PhysicsError, RefusalError, UnsupportedResultError
from supermesh_core.solver.submodels import solve_result

SolutionCache = dict[bytes, list[ConvergedSolution]]  # the latest, by the digest of its result
_PLASTIC_STRAIN_NAMES = ("PE", "PEEQ", "EPPLEQ", "plastic_strain", "effective_plastic_strain")
_OUTSIDE_BAND = 0.3  # of fine points beyond the coarse mesh, relative to the local value
_MAX_LISTED_COUNT = 6


@dataclass(frozen=True)
class LinearArrays:
    """A result's displacement or potential, its stress or flux, and its equivalent value."""

    unknowns: NamedArray | None
    components: NamedArray | None
    equivalent: NamedArray


class Attempt(NamedTuple):
    """`names` maps only the model's own field. Without a `prediction`, the network predicts."""

    names: Mapping[str, str]
    prediction: ConvergedPrediction | None
    violation: str | None
    notes: list[str]


def attempt_solve(
    solution: Solution, trained: TrainedModel, names: Mapping[str, str], cache: SolutionCache
) -> Attempt:
    """Re-solve `solution`, or tell why the network must predict it, or why nothing should."""
    linear_arrays, names = _find_linear_arrays(solution, trained, names)
    mesh = solution.grid_mesh.mesh
    trained.groups[0].check_axes(mesh, mesh.find_varying_axes("point"))
    try:
        prediction = ConvergedPrediction(solution, linear_arrays, trained.fields[0].name, cache)
    except RefusalError as error:
        return Attempt(names, None, str(error), [])
    except UnsupportedResultError as error:
        note = (
            f"Not re-solved, since {error}. A network estimated the converged values, with a wider "
            "band. It cannot check for plasticity, contact, thermal strain or singular locations."
        )
        return Attempt(names, None, None, [note])
    return Attempt(names, prediction, None, list(prediction.list_notes()))


def _find_linear_arrays(
    solution: Solution, trained: TrainedModel, names: Mapping[str, str]
) -> tuple[LinearArrays, dict[str, str]]:
    """Return the arrays, and `names` without the solver's entries.

    If `solution` has components but no equivalent value, that array is added to it.
    """
    (field,) = trained.fields
    unknowns, components = (
        find_role_array(solution.volume, field.name, role, names)
        for role in ARRAY_ROLES[field.name]
    )
    names = {key: name for key, name in names.items() if key not in ARRAY_ROLES[field.name]}
    try:
        ((found, array),) = find_input_arrays(trained, solution.volume, names).items()
        return LinearArrays(unknowns, components, NamedArray(array, found.association)), names
    except FieldError as error:
        if None in (unknowns, components) or names or isinstance(error, AmbiguousNameError):
            raise
    assert components
    array = arrays.build_array(
        field.name, _compute_equivalent(arrays.copy_values(components.array))[:, 0]
    )
    solution.volume = copy_shallow(solution.volume)
    arrays.get_attributes(solution.volume, components.association).AddArray(array)
    return LinearArrays(unknowns, components, NamedArray(array, components.association)), names


class ConvergedPrediction:
    """The converged solution of a coarse result.

    Raises
    ------
    UnsupportedResultError
        If the result cannot be re-solved; as `RefusalError` if a network would be wrong too.
    """

    def __init__(
        self, solution: Solution, linear_arrays: LinearArrays, field_name: str, cache: SolutionCache
    ) -> None:
        self._arrays, self._mesh = linear_arrays, solution.grid_mesh.unmerged_mesh
        _check_plastic_strain(solution)
        for label in arrays.read_field_strings(solution.volume, arrays.MODE):
            raise PhysicsError(f"it is a mode shape ({label}), whose amplitude is arbitrary")
        if linear_arrays.unknowns is None:
            role = next(iter(ARRAY_ROLES[field_name]))
            raise UnsupportedResultError(
                f"it has no {role} on its points (name one as the field '{role}')"
            )
        self._frame = SolverFrame(self._mesh)
        stress = linear_arrays.components or linear_arrays.equivalent
        result = build_coarse_result(solution, self._frame, linear_arrays.unknowns, stress)
        if not (result.stresses.any() and np.ptp(result.solution, axis=0).any()):
            raise UnsupportedResultError("it has no load")
        key = result.compute_digest()
        self._solutions = cache.get(key) or solve_result(result)
        cache.clear()
        cache[key] = self._solutions

    @property
    def hot_spots(self) -> list[HotSpot]:
        """The regular maxima by their value, then one singular location for each cause."""
        spots = [spot for solution in self._solutions for spot in solution.hot_spots]
        regular = sorted((s for s in spots if not s.cause), key=lambda spot: -spot.value)
        singular = {s.cause: s for s in sorted(spots, key=lambda s: s.coarse_value) if s.cause}
        return [
            spot._replace(position=self._frame.export_position(spot.position))
            for spot in (*regular[:_MAX_LISTED_COUNT], *reversed(singular.values()))
        ]

    def list_notes(self) -> Iterator[str]:
        """Yield what was solved, and a line for each hot spot."""
        is_whole = not self._solutions[0].unsolved_band
        scope = "" if is_whole else " around the highest stresses (the rest is interpolated)"
        yield f"Re-solved{scope} as {self._solutions[0].description}."
        name, part_names = self._arrays.equivalent.name, self._mesh.part_names
        for spot in self.hot_spots:
            position = np.where(
                abs(spot.position) < 1e-6 * self._mesh.extents.max(), 0, spot.position
            )
            location = f"({', '.join(f'{x:.4g}' for x in position)})"
            location += f" in {part_names[spot.part_index]}" if len(part_names) > 1 else ""
            if spot.cause:
                yield (
                    f"Singular at {location}, {spot.cause}: coarse {spot.coarse_value:.4g}. "
                    f"{name} does not converge there, and is no peak; see {SINGULAR}."
                )
            else:
                yield (
                    f"Hot spot of {name} at {location}: coarse {spot.coarse_value:.4g}, "
                    f"converged {spot.value:.4g} +/- {spot.band:.2g}"
                    + (", and rising towards a singular location." if spot.is_slope else ".")
                )

    def replace_arrays(
        self, interpolated: Sequence[FineArray], meshes: PreparedMeshes
    ) -> list[FineArray]:
        """Return the `interpolated` arrays with the solved ones replaced, and the singular mask."""
        solved = [a for a in vars(self._arrays).values() if a is not None]
        names, samples = {a.name for a in solved}, {}
        results = [a for a in interpolated if a.name not in {n + arrays.BAND for n in names}]
        for index, array in enumerate(results):
            if array.name in names and not array.is_label:
                if array.association not in samples:
                    samples[array.association] = self._sample_fields(meshes, array.association)
                results[index] = self._blend_array(array, samples[array.association])
        association = self._arrays.equivalent.association
        mask = np.any([(v.singularity > 0.499) & (v.validity > 0) for v in samples[association]], 0)
        source = arrays.build_array(SINGULAR, np.zeros(1, np.uint8))
        return [*results, FineArray(source, association, mask.astype(np.uint8), is_label=True)]

    def _sample_fields(self, meshes: PreparedMeshes, association: Association) -> list[FieldValues]:
        mesh = meshes.get_fine_mesh(meshes.options.topology)
        positions = centres = mesh.cells.compute_centres(mesh.points).T
        parts, is_on_boundary = np.full(len(centres), -1), np.zeros(len(centres), bool)
        if mesh.part_indices is not None and len(self._mesh.part_names) > 1:
            indices = {name: index for index, name in enumerate(self._mesh.part_names)}
            parts = np.array([indices.get(name, -1) for name in mesh.part_names])[mesh.part_indices]
        if association == "point":
            owners = np.zeros(len(mesh.points), int)
            owners[mesh.cells.connectivity] = mesh.cells.get_entry_cell_indices()
            rows = slice(None) if mesh.merged_into is None else mesh.merged_into
            positions, is_on_boundary = mesh.points, mesh.is_on_boundary[rows]
            centres, parts = centres[owners[rows]], parts[owners[rows]]
        positions, centres = map(self._frame.import_values, (positions, centres))
        queries = [
            meshes.select_local_rows(values, association)
            for values in (positions, parts, is_on_boundary, centres)
        ]
        samples = [solution.field.evaluate_points(*queries) for solution in self._solutions]
        for solution, sample in zip(self._solutions, samples, strict=True):
            if association == "point":
                _insert_hot_spots(solution, sample, positions, centres, parts)
        return samples

    def _blend_array(self, array: FineArray, samples: Sequence[FieldValues]) -> FineArray:
        values = array.values.astype(np.float64)
        sizes = np.linalg.norm(values, axis=1, keepdims=True).repeat(values.shape[1], 1)
        band = (self._solutions[0].unsolved_band or _OUTSIDE_BAND) * sizes
        for solution, sample in zip(self._solutions[::-1], samples[::-1], strict=True):
            solved, solved_band = self._convert_sample(array, solution, sample)
            weights = sample.validity.clip(0, 1)
            values += weights * (solved - values)
            band += weights * (solved_band.clip(min=0) - band)
        values, band = (arrays.cast_like(array.source, v) for v in (values, band))
        return replace(array, values=values, band=band, is_predicted=True, predictor_name="solver")

    def _convert_sample(
        self, array: FineArray, solution: ConvergedSolution, sample: FieldValues
    ) -> tuple[Array, Array]:
        count = array.values.shape[1]
        if self._arrays.unknowns and array.name == self._arrays.unknowns.name:
            return self._frame.export_values(sample.solution, count), sample.solution_bands
        if count == 1:
            return _compute_equivalent(sample.stresses), sample.bands
        stresses = sample.stresses[:, np.argsort(solution.component_order)]
        return self._frame.export_values(stresses, count), sample.bands


def _insert_hot_spots(
    solution: ConvergedSolution, sample: FieldValues, positions: Array, centres: Array, parts: Array
) -> None:
    """Give each hot spot's stress to the nearest point, so that no peak falls between points.

    Under MPI, `sample` lacks the last rows, those of the halo.
    """
    reaches = 2 * np.linalg.norm(positions - centres, axis=1)
    for spot in reversed(solution.hot_spots):
        distances = np.linalg.norm(positions - spot.position, axis=1)
        distances[(parts >= 0) & (parts != spot.part_index)] = np.inf
        is_nearest = (distances <= distances.min(initial=np.inf)) & (distances < reaches)
        if not spot.cause:
            rows = np.flatnonzero(is_nearest[: len(sample.stresses)])
            sample.stresses[rows] = solution.field.values.stresses[spot.node]
            sample.bands[rows] = spot.band


def _compute_equivalent(values: Array) -> Array:
    is_tensor = values.shape[1] > 3
    return compute_von_mises(values) if is_tensor else np.linalg.norm(values, axis=1)[:, None]


def _check_plastic_strain(solution: Solution) -> None:
    for association in ASSOCIATIONS:
        candidates = arrays.get_arrays(solution.volume, association)
        for name in filter(None, (arrays.match_name(n, candidates) for n in _PLASTIC_STRAIN_NAMES)):
            if arrays.is_real(array := candidates[name]) and (arrays.view_values(array) > 0).any():
                raise PhysicsError(f"it has plasticity: '{name}' is not zero")
