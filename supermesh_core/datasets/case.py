"""The inputs and outputs of a generator for one case."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyvista as pv
from scipy.stats.qmc import Halton

LEVELS = ("coarse", "fine")


@dataclass
class Case:
    """One case of a data set. A generator fills in `results` and `record`.

    Attributes
    ----------
    index, is_test, seed
        They determine the parameters and the state of the random generator `rng`.
    levels
        The meshes to solve on.
    paper_labels
        For a plate, give each point the value of one adjacent cell instead of their mean.
    results
        The frames for each subdirectory of the study, such as `"coarse"`.
    record
        The row of `cases.csv`: parameters and CPU times.
    """

    index: int = 0
    is_test: bool = False
    levels: tuple[str, ...] = LEVELS
    seed: int = 0
    paper_labels: bool = False
    results: dict[str, list[pv.UnstructuredGrid]] = field(default_factory=dict)
    record: dict[str, float | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng([self.seed, self.is_test, self.index, 1])

    @property
    def name(self) -> str:
        return f"{'test' if self.is_test else 'case'}_{self.index:03d}"

    def draw_parameters(self, ranges: Mapping[str, tuple[float, float]]) -> dict[str, float]:
        """Record and return a uniformly distributed value from each of the `ranges`."""
        rng = np.random.default_rng([self.seed, self.is_test])
        minima, maxima = np.transpose(list(ranges.values()))
        samples = rng.uniform(minima, maxima, (self.index + 1, len(ranges)))
        parameters = dict(zip(ranges, samples[-1].tolist(), strict=True))
        self.record.update(parameters)
        return parameters

    def sweep_parameter(self, name: str, minimum: float, maximum: float) -> float:
        """Record and return a value that covers the range evenly, even with few cases.

        Training cases take the fractions 0, 1, 1/2, 1/4, 3/4... of it. Test cases are random.
        """
        if self.is_test:
            return self.draw_parameters({name: (minimum, maximum)})[name]
        fractions = np.insert(Halton(1, scramble=False).random(self.index + 1), 1, 1)
        self.record[name] = value = minimum + (maximum - minimum) * float(fractions[self.index])
        return value

    @contextmanager
    def record_cpu_time(self, level: str, stage: str) -> Iterator[None]:
        """Record the block's CPU time, including subprocesses, as `LEVEL_STAGE_seconds`."""
        start_seconds = _get_cpu_seconds()
        yield
        self.record[f"{level}_{stage}_seconds"] = round(_get_cpu_seconds() - start_seconds, 4)


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
