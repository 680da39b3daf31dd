"""The runs and pairs that training takes, and their split."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from supermesh_core.errors import StudyError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.frame import CoordinateFrame
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.nodes import Nodes
from supermesh_core.predictors.descriptor import InputDescriptor, RangeType
from supermesh_core.predictors.fields import Field

Item = TypeVar("Item")
_MAX_REFINED_CELL_COUNT = 3_000_000


def subsample_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items, and at least one if there is any."""
    count = min(max(max_count, 1), len(items))
    return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]


@dataclass(frozen=True)
class Run:
    """One solver result. Each array of `values` has shape (points or cells, components)."""

    mesh: Mesh
    values: dict[str, Array]

    def gather_fields(self, nodes: Nodes, fields: Sequence[Field]) -> list[Array]:
        """Return each field's values with a row per node."""
        return [nodes.gather_values(self.values[field.name]) for field in fields]

    def compute_bounds(self) -> dict[str, Array]:
        """Return each field's minimum and maximum, shape (2, components)."""
        return {
            name: np.array([values.min(0), values.max(0)]) for name, values in self.values.items()
        }

    def compute_fingerprint(self, fields: Sequence[Field]) -> list[float]:
        """Return numbers that identify the run, whatever its numbering, partitioning or format.

        They are the cell count, then the mean, standard deviation and maximum of each |field|.
        """
        fingerprint = [float(len(self.mesh.cells))]
        for field in fields:
            values = self.values[field.name]
            values = np.abs(values[self.mesh.is_used] if field.association == "point" else values)
            fingerprint += [float(values.mean()), float(values.std()), float(values.max())]
        return fingerprint

    def build_descriptor(
        self, fields: Sequence[Field], axes: tuple[int, ...], range_type: RangeType = "study"
    ) -> InputDescriptor:
        frame = CoordinateFrame.from_mesh(self.mesh, axes)
        nodes = Nodes.from_mesh(self.mesh, fields[0].association, frame)
        values = self.gather_fields(nodes, fields)
        return InputDescriptor.from_run(nodes, fields, values, range_type)


@dataclass(frozen=True)
class Pair:
    """A coarse and a fine run, which may be read anew at each access.

    The time steps of a transient run are pairs with the same `case`.
    """

    name: str
    case: str
    get_coarse: Callable[[], Run]
    get_fine: Callable[[], Run]

    @classmethod
    def from_runs(cls, name: str, coarse: Run, fine: Run) -> Pair:
        return cls(name, name, lambda: coarse, lambda: fine)

    @property
    def coarse(self) -> Run:
        return self.get_coarse()

    @property
    def fine(self) -> Run:
        return self.get_fine()


def subsample_pairs(
    pairs: Sequence[Pair], max_fine_cell_count: float, max_count: float = np.inf
) -> list[Pair]:
    """Return evenly spaced pairs within both limits, taking all to be as large as the first."""
    count = min(max_count, max_fine_cell_count // len(pairs[0].fine.mesh.cells))
    return subsample_evenly(pairs, int(count))


class Split(NamedTuple):
    """Each case is on one side only."""

    training_pairs: list[Pair]
    validation_pairs: list[Pair]


class DataSummary(NamedTuple):
    """A hash of all runs, and each field's `Run.compute_bounds` in each paired run."""

    digest: bytes
    bounds: dict[str, list[Array]]


@dataclass(frozen=True)
class TrainingData:
    """A study as arrays.

    Attributes
    ----------
    associations
        The fields to learn, by name.
    unpaired
        The loaders of the coarse runs that have no fine result, by name.
    build_fine_mesh
        Returns a fine mesh for an unpaired run.
    build_refined_pair
        Interpolates a pair's fine run onto the refinement of its coarse mesh. None if the model
        will not predict on refined meshes.
    """

    associations: dict[str, Association]
    pairs: list[Pair]
    unpaired: dict[str, Callable[[], Run]]
    build_fine_mesh: Callable[[Run], Mesh]
    build_refined_pair: Callable[[Pair], Pair] | None = None
    is_refinable: bool = True

    @cached_property
    def summary(self) -> DataSummary:
        digest, bounds = hashlib.sha256(), defaultdict(list)
        paired = [load for pair in self.pairs for load in (pair.get_coarse, pair.get_fine)]
        for index, load_run in enumerate([*paired, *self.unpaired.values()]):
            run = load_run()
            for array in (run.mesh.points, run.mesh.cells.connectivity, *run.values.values()):
                digest.update(np.ascontiguousarray(array).data)
            if index < len(paired):
                for name, field_bounds in run.compute_bounds().items():
                    bounds[name].append(field_bounds)
        return DataSummary(digest.digest(), bounds)

    def list_cases(self) -> list[str]:
        """Return the cases that have pairs. Raise StudyError if there are fewer than 2."""
        cases = list(dict.fromkeys(pair.case for pair in self.pairs))
        if len(cases) < 2:
            raise StudyError(
                "Training needs at least 2 pairs, one of them for validation; "
                f"the study has {len(cases)}."
            )
        return cases

    def split_pairs(
        self, validation_fraction: float, seed: int, training_cases: Collection[str] = ()
    ) -> Split:
        """Select at least one random case for validation, avoiding `training_cases`."""
        cases = self.list_cases()
        count = max(1, round(validation_fraction * len(cases)))
        ranks = np.random.default_rng(seed).permutation(len(cases))
        order = sorted(zip((case in training_cases for case in cases), ranks, cases, strict=True))
        validation_cases = {case for _, _, case in order[:count]}
        return Split(
            [pair for pair in self.pairs if pair.case not in validation_cases],
            [pair for pair in self.pairs if pair.case in validation_cases],
        )

    def refine_pairs(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Apply `build_refined_pair` to a subsample of at most 3 million fine cells."""
        assert self.build_refined_pair
        return list(map(self.build_refined_pair, subsample_pairs(pairs, _MAX_REFINED_CELL_COUNT)))
