"""The quantities of each run of a study: coarse, from the predicted field, and fine."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from supermesh_core.errors import OutOfRangeError, QuantityError, SuperMeshError, convert_errors
from supermesh_core.grids.solution import Solution
from supermesh_core.io.isolation import ignore_interrupts
from supermesh_core.io.results import ResultFile
from supermesh_core.mesh.cells import Array
from supermesh_core.model.model import Model
from supermesh_core.model.parameters import list_parameter_warnings
from supermesh_core.study.quantities.expression import Quantity
from supermesh_core.study.quantities.reductions import Reducer
from supermesh_core.study.study import FINAL_STEP, Result, Study

LEVEL_NAMES = ("coarse run", "prediction", "fine run")
_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 3, 10  # runs that are evaluated before any worker starts
_MAX_CHUNK_SIZE, _MAX_WORKER_COUNT = 20, 8
# Processes take a few seconds to start. A large run uses threads, and much memory.
_MIN_PARALLEL_SECONDS, _MAX_PARALLEL_RUN_SECONDS = 10, 2


@dataclass
class RunValues:
    """What one case contributes to the table.

    Attributes
    ----------
    values
        Shape (quantities, 3): coarse, from the predicted field, fine. NaN where there is none.
    features
        The coarse run's default quantities, which describe it to the regression.
    errors
        Why a quantity has no value, by its index and level.
    expected_error
        The mean of the model's estimates for its fields.
    """

    case: str
    values: Array
    features: Array
    status: str = ""
    remarks: list[str] = field(default_factory=list)
    errors: dict[tuple[int, int], str] = field(default_factory=dict)
    expected_error: float = np.nan

    @property
    def is_readable(self) -> bool:
        return not self.status.startswith("failed")


@dataclass(frozen=True)
class RunEvaluator:
    """Evaluates `quantities` on the last step of each run, predicted on the default fine mesh."""

    model: Model
    quantities: Sequence[Quantity]
    features: Sequence[Quantity]
    fields: Mapping[str, str] | None = None
    extrapolate: bool = False

    def evaluate_study(self, study: Study) -> Iterator[RunValues]:
        """Yield the cases in order.

        Raises `QuantityError` if the first few readable runs all lack one quantity.
        """
        cases, runs, seconds = list(study.coarse), list[RunValues](), np.inf
        while cases and len(runs) < (
            _MAX_PROBE_COUNT if self._find_error(runs) else _MIN_PROBE_COUNT
        ):
            start_time = time.perf_counter()
            run = self.evaluate_case(study, cases.pop(0))
            if run.is_readable:
                runs.append(run)
                seconds = min(seconds, time.perf_counter() - start_time)
            yield run
        if message := self._find_error(runs):
            raise QuantityError(message)
        groups = self.model.trained.groups if self.model.trained else ()
        if (
            _MIN_PARALLEL_SECONDS / max(len(cases), 1) < seconds < _MAX_PARALLEL_RUN_SECONDS
            and all(isinstance(result, ResultFile) for result in study.coarse.values())
            # A backbone that the user registered exists only in this process.
            and not any(group.network_entry.needs_whole_mesh for group in groups)
        ):
            yield from self.evaluate_in_processes(study, cases)
        else:
            yield from (self.evaluate_case(study, case) for case in cases)

    def _find_error(self, runs: Sequence[RunValues]) -> str | None:
        for index, quantity in enumerate(self.quantities):
            if runs and all((index, 0) in run.errors for run in runs):
                return (
                    f"Quantity '{quantity.name}', case {runs[0].case}: {runs[0].errors[index, 0]}"
                )
        return None

    def evaluate_in_processes(self, study: Study, cases: Sequence[str]) -> Iterator[RunValues]:
        """Yield `cases` of a study of files in order, from a process for each core."""
        from loky import ProcessPoolExecutor, cpu_count

        worker_count = min(cpu_count(), _MAX_WORKER_COUNT)
        size = min(_MAX_CHUNK_SIZE, ceil(len(cases) / worker_count))
        trained = self.model.trained and replace(self.model.trained, records=None)
        evaluator = replace(self, model=Model(self.model.name, trained))
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        executor = ProcessPoolExecutor(worker_count, env=threads)
        try:
            with ignore_interrupts():
                futures = [
                    executor.submit(evaluator._evaluate_all, _select_cases(study, cases[i:][:size]))
                    for i in range(0, len(cases), size)
                ]
            for future in futures:
                yield from future.result()
        finally:
            executor.shutdown(kill_workers=True)

    def _evaluate_all(self, study: Study) -> list[RunValues]:
        return [self.evaluate_case(study, case) for case in study.coarse]

    def evaluate_case(self, study: Study, case: str) -> RunValues:
        """A failure is returned as the run's status."""
        study = _select_cases(study, [case])
        shape, parameters = (len(self.quantities), 3), study.parameters[case]
        run = RunValues(case, np.full(shape, np.nan), np.full(len(self.features), np.nan))
        run.remarks += list_parameter_warnings(self.model.trained, parameters)
        try:
            with convert_errors():
                (sample,) = replace(study, fine={}).list_case_samples(case, FINAL_STEP)
                coarse = Solution(sample.coarse.read_data(), "coarse")
                self._evaluate_prediction(run, coarse, parameters)
        except SuperMeshError as error:
            run.status = f"failed: {error}"
        try:
            with convert_errors():
                if case in study.fine:
                    (sample,) = study.list_case_samples(case, FINAL_STEP)
                    assert sample.fine
                    fine = Solution(sample.fine.read_data(), "fine")
                    self._evaluate_level(run, 2, Reducer(fine), parameters)
        except SuperMeshError as error:
            run.remarks.append(f"The fine run is unusable: {error}")
        return run

    def _evaluate_prediction(
        self, run: RunValues, coarse: Solution, parameters: Mapping[str, float]
    ) -> None:
        try:
            result = self.model.compute_result(
                coarse.converted, extrapolate=self.extrapolate, fields=self.fields
            )
        except OutOfRangeError as error:
            run.status = f"refused: {error}"
        else:
            coarse = result.inputs.solution
            run.status = result.status.value + (f": {result.violation}" if result.violation else "")
            if result.expected_errors:
                run.expected_error = float(np.mean(list(result.expected_errors.values())))
            self._evaluate_level(run, 1, Reducer(result), parameters)
        reducer = Reducer(coarse)
        self._evaluate_level(run, 0, reducer, parameters)
        run.features[:] = [feature.evaluate(reducer.reduce, {}) for feature in self.features]

    def _evaluate_level(
        self, run: RunValues, level: int, reducer: Reducer, parameters: Mapping[str, float]
    ) -> None:
        for index, quantity in enumerate(self.quantities):
            try:
                if not np.isfinite(value := quantity.evaluate(reducer.reduce, parameters)):
                    raise QuantityError(f"{quantity.expression} is {value}.")
                run.values[index, level] = value
            except SuperMeshError as error:
                run.errors[index, level] = str(error)


def _select_cases(study: Study, cases: Sequence[str]) -> Study:
    """Return the study of `cases` with unopened files: an open one holds its mesh in memory."""

    def select_results(results: Mapping[str, Result]) -> dict[str, Result]:
        return {
            case: ResultFile(result.path) if isinstance(result, ResultFile) else result
            for case in cases
            if (result := results.get(case))
        }

    parameters = {case: study.parameters.get(case, {}) for case in cases}
    return Study(select_results(study.coarse), select_results(study.fine), study.name, parameters)
