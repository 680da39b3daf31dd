"""Reading one case and reducing it to its measures. Faults that need no other case end here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from supermesh_core.errors import FieldError, StudyError, SuperMeshError
from supermesh_core.io.results import Step
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.mesh.pair import MeshPair, find_shared_axes
from supermesh_core.study.runs import GridRun, RunLoader
from supermesh_core.study.screening import measures
from supermesh_core.study.screening.interpolated import detect_interpolation
from supermesh_core.study.screening.measures import PairMeasures, RunMeasures, combine_steps
from supermesh_core.study.study import Sample, Study

Level: TypeAlias = Literal["coarse", "fine", "pair"]
_MAX_MAGNITUDE = 1e30  # single precision ends at 3e38, and squares must stay finite
_MAX_LENGTH_RATIO, _SIMILARITY_TOLERANCE = 1.5, 0.05


@dataclass(frozen=True)
class Exclusion:
    """Why `case` is not used. At `level` "fine", its coarse run stays as a coarse-only run."""

    case: str
    level: Level
    cause: str

    def __str__(self) -> str:
        subject = f"the fine run of {self.case}" if self.level == "fine" else self.case
        return f"Excluded {subject}: {self.cause}"


@dataclass
class RunSummary:
    """One run; empty until a step is added. The dicts have an item per step, by field name."""

    step_count: int = 0
    is_solved: bool = False
    cell_count: int = 0
    layout: tuple[int, ...] = ()  # the cell dimension, then the varying axes
    extents: Array = field(default_factory=lambda: np.zeros(0))  # along those axes
    signatures: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    step_measures: dict[str, list[RunMeasures]] = field(default_factory=lambda: defaultdict(list))

    def add_step(self, run: GridRun, nodes: Mapping[str, Nodes], level: Level) -> None:
        """Measure a time step. `nodes` has the nodes of each field."""
        axes = next(iter(nodes.values())).frame.axes
        layout = (run.mesh.dimension, *axes)
        if self.step_count and layout != self.layout:
            raise StudyError("The mesh changes its dimension or plane between time steps.")
        self.step_count, self.cell_count = self.step_count + 1, len(run.mesh.cells)
        self.layout, self.extents = layout, run.mesh.extents[list(axes)]
        for name, field_nodes in nodes.items():
            values = field_nodes.gather_values(run.values[name])
            self.is_solved = self.is_solved or not measures.is_constant_inside(field_nodes, values)
            if level == "coarse":  # a fine run is judged against its coarse run
                self.step_measures[name].append(measures.measure_run(field_nodes, values))
            self.signatures[name].append(measures.compute_signature(field_nodes, values))

    @cached_property
    def measures(self) -> dict[str, RunMeasures]:
        """By field name, over all steps. Add no step after reading it."""
        return {name: combine_steps(steps) for name, steps in self.step_measures.items()}

    def stack_signatures(self, names: Iterable[str], steps: Sequence[int] = ()) -> Array:
        """A row for each of `steps`, by default for all, with the fields `names` side by side."""
        columns = [np.array(self.signatures[name]) for name in names]
        return np.hstack([np.zeros((self.step_count, 0)), *columns])[list(steps) or slice(None)]

    def compute_identity(self, names: Iterable[str], steps: Sequence[int] = ()) -> Array:
        """The logarithms of the extents, then the mean of `stack_signatures`."""
        log_extents = np.log(self.extents + 1e-3 * self.extents.max())
        return np.append(log_extents, self.stack_signatures(names, steps).mean(0))


@dataclass
class CaseSummary:
    """One case. `paired_steps` are the indices of the steps of `coarse` that `fine` has too."""

    name: str
    samples: list[Sample] = field(default_factory=list)
    coarse: RunSummary = field(default_factory=RunSummary)
    fine: RunSummary = field(default_factory=RunSummary)
    paired_steps: list[int] = field(default_factory=list)
    pair_measures: dict[str, list[PairMeasures]] = field(default_factory=lambda: defaultdict(list))
    mismatch: float = 0.0
    boundary_gap: float = 0.0
    is_interpolated: bool | None = None
    exclusion: Exclusion | None = None

    @property
    def has_coarse(self) -> bool:
        return self.exclusion is None or self.exclusion.level == "fine"

    @property
    def is_pair(self) -> bool:
        return self.exclusion is None and self.fine.step_count > 0

    def exclude(self, level: Level, cause: str) -> None:
        """Record the first cause; a later one only if it also excludes the coarse run."""
        if self.exclusion is None or (self.has_coarse and level != "fine"):
            self.exclusion = Exclusion(self.name, level, cause)
            self.samples = [replace(s, fine=None) for s in self.samples if level == "fine"]

    @contextmanager
    def exclude_on_error(
        self, level: Level, error_type: type[SuperMeshError] = SuperMeshError
    ) -> Iterator[None]:
        try:
            yield
        except error_type as error:
            self.exclude(level, str(error).removeprefix(f"Case {self.name}: "))


class CaseReader:
    """Summarises cases. Consecutive time steps on the same meshes share their geometry."""

    def __init__(self, study: Study, step: Step, loader: RunLoader) -> None:
        self._study, self._step, self._loader = study, step, loader
        self._nodes: dict[Association, Nodes] = {}
        self._mesh_pairs: dict[Association, MeshPair] = {}

    def summarise_case(self, name: str) -> CaseSummary:
        case, samples = CaseSummary(name), []
        with case.exclude_on_error("coarse"):
            samples = replace(self._study, fine={}).list_case_samples(name, self._step)
            # If the times do not match, either run may be the one that stopped early.
            with case.exclude_on_error("fine"), case.exclude_on_error("pair", StudyError):
                samples = self._study.list_case_samples(name, self._step)
            for index, sample in enumerate(samples):
                self._add_sample(case, sample, is_initial=index == 0 and len(samples) > 1)
            _check_solved(case.coarse, "coarse")
        if name in self._study.fine and case.exclusion is None:
            with case.exclude_on_error("fine"):
                _check_fine_run(case)
        return case

    def _add_sample(self, case: CaseSummary, sample: Sample, is_initial: bool) -> None:
        coarse = self._load_run(sample, "coarse", is_initial)
        if coarse is None or all(map(measures.is_constant, coarse.values.values())):
            return  # a model passes constant fields through, so there is nothing to learn or score
        nodes = {f.name: self._get_nodes(coarse, f.association) for f in self._loader.fields}
        case.coarse.add_step(coarse, nodes, "coarse")
        fine = None
        if sample.fine and case.exclusion is None:
            with case.exclude_on_error("fine"):
                fine = self._load_run(sample, "fine", is_initial)
        if fine:
            with case.exclude_on_error("pair"):
                if sample.fine and sample.fine.is_mode and self._has_opposite_sign(coarse, fine):
                    sample = replace(sample, fine=replace(sample.fine, is_negated=True))
                    fine = self._load_run(sample, "fine", False) or fine
                self._compare_runs(case, coarse, fine)
                case.paired_steps.append(case.coarse.step_count - 1)
        if case.has_coarse:
            case.samples.append(sample if fine else replace(sample, fine=None))

    def _load_run(self, sample: Sample, level: Level, is_initial: bool) -> GridRun | None:
        time_steps = (sample.fine, sample.coarse) if level == "fine" else (sample.coarse,)
        try:
            run = self._loader.load_run(*filter(None, time_steps))
        except FieldError:
            if is_initial:  # initial conditions lack the arrays that the solver derives
                return None
            raise
        for name, values in run.values.items():
            if (magnitude := np.abs(values).max()) > _MAX_MAGNITUDE:
                raise StudyError(f"The {level} run diverged: '{name}' reaches {magnitude:.3g}.")
        return run

    def _has_opposite_sign(self, coarse: GridRun, fine: GridRun) -> bool:
        """Judged by the field with the most components, which a magnitude is not."""
        field = max(self._loader.fields, key=lambda each: each.components)
        meshes = self._get_mesh_pair(coarse.mesh, fine.mesh, field.association)
        interpolated = meshes.upsample_values(
            meshes.coarse.gather_values(coarse.values[field.name])
        )
        return bool(np.vdot(interpolated, meshes.fine.gather_values(fine.values[field.name])) < 0)

    def _compare_runs(self, case: CaseSummary, coarse: GridRun, fine: GridRun) -> None:
        associations = dict.fromkeys(each.association for each in self._loader.fields)
        pairs = {each: self._get_mesh_pair(coarse.mesh, fine.mesh, each) for each in associations}
        if not case.fine.step_count:
            case.boundary_gap = measures.measure_boundary_gap(next(iter(pairs.values())))
        case.fine.add_step(
            fine, {f.name: pairs[f.association].fine for f in self._loader.fields}, "fine"
        )
        for association, meshes in pairs.items():
            rows = measures.sample_nodes(meshes.fine)
            upsampler = meshes.find_neighbours(rows)
            for name in (f.name for f in self._loader.fields if f.association == association):
                coarse_values = meshes.coarse.gather_values(coarse.values[name])
                fine_values = meshes.fine.gather_values(fine.values[name])
                interpolated, sampled = upsampler.build_matrix() @ coarse_values, fine_values[rows]
                case.pair_measures[name].append(
                    measures.measure_pair(coarse_values, fine_values, interpolated, sampled)
                )
                if case.is_interpolated is not False:
                    verdict = detect_interpolation(coarse, name, meshes, rows, upsampler, sampled)
                    case.is_interpolated = case.is_interpolated if verdict is None else verdict

    def _get_nodes(self, run: GridRun, association: Association) -> Nodes:
        nodes = self._nodes.get(association)
        if nodes is None or nodes.mesh is not run.mesh:
            frame = CoordinateFrame.from_mesh(run.mesh, run.mesh.find_varying_axes(association))
            nodes = self._nodes[association] = Nodes.from_mesh(run.mesh, association, frame)
        return nodes

    def _get_mesh_pair(self, coarse: Mesh, fine: Mesh, association: Association) -> MeshPair:
        meshes = self._mesh_pairs.get(association)
        if meshes is None or meshes.coarse.mesh is not coarse or meshes.fine.mesh is not fine:
            axes = find_shared_axes(coarse, fine, association)
            if axes != coarse.find_varying_axes(association):
                raise StudyError("The coarse and the fine mesh differ in dimension or plane.")
            _check_length_units(coarse, fine, list(axes))
            meshes = MeshPair(coarse, fine, association, axes)
            meshes.check_order()
            self._mesh_pairs[association] = meshes
        return meshes


def _check_length_units(coarse: Mesh, fine: Mesh, axes: Sequence[int]) -> None:
    """Refuse a fine mesh that is the coarse one scaled about the origin."""
    coarse_length, fine_length = coarse.extents[axes].max(), fine.extents[axes].max()
    ratio = fine_length / coarse_length
    mismatch = np.abs(fine.bounds - ratio * coarse.bounds)[:, axes].max() / fine_length
    if max(ratio, 1 / ratio) > _MAX_LENGTH_RATIO and mismatch < _SIMILARITY_TOLERANCE:
        raise StudyError(
            f"The length units differ: the coarse mesh is {coarse_length:.3g} long and the fine "
            f"one {fine_length:.3g}."
        )


def _check_solved(run: RunSummary, level: Level) -> None:
    if not run.is_solved:
        raise StudyError(
            f"The {level} run has not been solved: every field is constant inside the domain."
        )


def _check_fine_run(case: CaseSummary) -> None:
    _check_solved(case.fine, "fine")
    coarse = case.coarse.stack_signatures(case.coarse.signatures, case.paired_steps)
    fine = case.fine.stack_signatures(case.coarse.signatures)
    if case.fine.cell_count == case.coarse.cell_count and np.abs(fine - coarse).max() < 1e-4:
        raise StudyError(f"It is a copy of the coarse run ({case.fine.cell_count:,} cells).")
    if np.ptp(fine, axis=0).max() < 1e-9 and np.ptp(coarse, axis=0).max() > 1e-2:
        raise StudyError(f"It has not been solved: its {len(fine)} time steps are all equal.")
    if case.is_interpolated:
        raise StudyError(
            "It has not been solved: it equals the coarse run interpolated to the fine mesh."
        )
