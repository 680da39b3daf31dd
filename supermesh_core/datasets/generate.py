"""Generation of a data set as a study directory, which can be resumed and extended."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pyvista as pv

from supermesh_core.datasets.case import LEVELS, Case
from supermesh_core.datasets.catalog import DATA_SETS
from supermesh_core.errors import FileError, MissingExtraError, SuperMeshError, require_extra
from supermesh_core.io.results import ResultFile
from supermesh_core.io.writing import write_result, write_time_series
from supermesh_core.storage import check_replaceable, is_supermesh_output, write_atomically

CASE_TABLE_NAME = "cases.csv"
_RECIPE_NAME = "recipe.json"
_REPEATABILITY = 1e-4  # the relative difference allowed between two solutions of one case
CaseRecord = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """The options of `supermesh dataset`. A count of None selects the data set's default.

    The first `pair_count` of the `case_count` training cases have a fine run, as do all test cases.
    """

    name: str
    case_count: int | None = None
    pair_count: int | None = None
    test_case_count: int | None = None
    seed: int = 0
    paper_labels: bool = False

    def __post_init__(self) -> None:
        if self.name not in DATA_SETS:
            raise SuperMeshError(
                f"There is no data set '{self.name}'. Choose from: {', '.join(DATA_SETS)}."
            )
        if self.paper_labels and not self.name.startswith("plate-"):
            raise SuperMeshError(
                f"--paper-labels applies only to the plate data sets, not to '{self.name}'."
            )

    def resolve_counts(self) -> tuple[int, int, int]:
        """Return the numbers of training cases, pairs and test cases."""
        counts = self.case_count, self.pair_count, self.test_case_count
        case_count, pair_count, test_case_count = (
            default if count is None else count
            for count, default in zip(counts, DATA_SETS[self.name][1:], strict=True)
        )
        return case_count, min(pair_count, case_count), test_case_count

    def load_solver(self) -> Callable[[Case], None]:
        """Import the function that solves one case, or raise MissingExtraError."""
        try:
            with require_extra("datasets", "Generating this data set"):
                return resolve_name(f"{__package__}.{DATA_SETS[self.name].solver_name}")
        except OSError as error:
            raise MissingExtraError(f"gmsh needs a system library: {error}") from error


def generate_study(
    recipe: Recipe,
    directory: Path,
    force: bool = False,
    report_progress: Callable[[float], None] = lambda _: None,
) -> None:
    """Solve the cases of `recipe` that `directory` lacks.

    Parameters
    ----------
    recipe
        The data set and its size.
    directory
        The study to write. The test cases form a separate study in its subdirectory `test`.
    force
        Allow a directory that has other content, and replace files that have a case's name.
    report_progress
        Called with the completed fraction after each case.

    Raises
    ------
    SuperMeshError
        If a solver is missing or fails, or if a file may not be replaced.
    """
    solve_case = recipe.load_solver()
    case_count, pair_count, test_case_count = recipe.resolve_counts()
    _claim_directory(recipe, directory, force)
    records = read_case_records(directory, force)
    keys = [(index, False) for index in range(case_count)]
    keys += [(index, True) for index in range(test_case_count)]
    for completed_count, (index, is_test) in enumerate(keys, start=1):
        levels = LEVELS if is_test or index < pair_count else LEVELS[:1]
        case = Case(index, is_test, levels, recipe.seed, recipe.paper_labels)
        study = directory / "test" if is_test else directory
        record = records.get(case.name, {"case": case.name})
        solved_levels = [
            level
            for level in levels
            if record.get(f"{level}_solve_seconds")
            and any(Path(study, level, case.name + suffix).exists() for suffix in (".vtu", ".pvd"))
        ]
        if len(solved_levels) < len(levels):
            solve_case(case)
            _write_results(case, study, solved_levels, force)
            # The record is written last, so an interrupted case is solved again.
            records[case.name] = record | case.record
            _write_case_records(records.values(), directory, force)
        report_progress(completed_count / len(keys))


def read_case_records(directory: Path, force: bool = False) -> dict[str, CaseRecord]:
    """Return the rows of a generated study's `cases.csv` by case name.

    Raises FileError if rewriting the table would lose content; with `force`, returns no rows then.
    """
    path = directory / CASE_TABLE_NAME
    if not path.is_file():
        return {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.DictReader(stream)
            rows, columns = list(reader), reader.fieldnames or ()
        records = {row["case"]: row for row in rows if None not in row}
        if len(records) == len(rows) and len(set(columns)) == len(columns):
            return records
    except (UnicodeDecodeError, KeyError, csv.Error):
        pass
    if force:
        return {}
    raise FileError(
        f"Cannot update {path}: it is not a comma-separated UTF-8 table with one row for each "
        "value in the column 'case'. Rename it, or replace it with --force."
    )


def _claim_directory(recipe: Recipe, directory: Path, force: bool) -> None:
    """Write `recipe.json`, unless the directory already belongs to this recipe."""
    identity = {"name": recipe.name, "seed": recipe.seed, "paper_labels": recipe.paper_labels}
    path = directory / _RECIPE_NAME
    if is_supermesh_output(path):
        stored_identity = json.loads(path.read_bytes())
        if identity.items() <= stored_identity.items():
            return
        # Not even with `force`: a remaining fine run would be paired with another coarse case.
        raise FileError(
            f"{directory} holds the data set {json.dumps(stored_identity)}, not "
            f"{json.dumps(identity)}; nothing was written. Choose another output directory."
        )
    if not force and any(directory.glob("[!.]*")):
        raise FileError(
            f"{directory} is neither empty nor a generated data set; nothing was written. "
            "Choose another output directory, or write into this one with --force."
        )
    if (directory / CASE_TABLE_NAME).exists():  # its rows describe no case of this recipe
        _write_case_records([], directory, force)
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(json.dumps(identity))


def _write_results(case: Case, study: Path, solved_levels: Collection[str], force: bool) -> None:
    """Write the results of `case` other than the `solved_levels`, after checking every path."""
    outputs = []
    for subdirectory, frames in case.results.items():
        if subdirectory not in solved_levels:
            path = study / subdirectory / f"{case.name}.{'pvd' if len(frames) > 1 else 'vtu'}"
            # Solved results have no signature. One from an interrupted run has the same values.
            may_replace = force or _contains_frames(path, frames)
            check_replaceable(path, may_replace)
            outputs.append((path, frames, may_replace))
    for path, frames, may_replace in outputs:
        if len(frames) == 1:
            write_result(frames[0], path, may_replace)
        else:
            steps = [(index, float(index), frame) for index, frame in enumerate(frames)]
            write_time_series(path, steps, may_replace)


def _contains_frames(path: Path, frames: Sequence[pv.UnstructuredGrid]) -> bool:
    """Return whether the file `path` has the points and arrays of `frames`, and no others."""
    if not path.is_file():
        return False
    result_file = ResultFile(path)
    try:
        return max(len(result_file.steps), 1) == len(frames) and all(
            _has_same_values(result_file.read_data(index if len(frames) > 1 else None), frame)
            for index, frame in enumerate(frames)
        )
    except FileError:
        return False


def _has_same_values(stored: pv.DataObject, frame: pv.UnstructuredGrid) -> bool:
    if not isinstance(stored, pv.UnstructuredGrid):
        return False
    if set(stored.array_names) - {"TimeValue"} != set(frame.array_names):
        return False
    arrays = [(stored.points, frame.points), *((stored[n], frame[n]) for n in frame.array_names)]
    return all(
        actual.shape == expected.shape
        and np.abs(actual - expected).max() <= _REPEATABILITY * np.abs(expected).max()
        for actual, expected in arrays
    )


def _write_case_records(records: Iterable[CaseRecord], directory: Path, force: bool) -> None:
    rows = list(records)
    columns = dict.fromkeys(["case", *(column for row in rows for column in row)])
    with (
        write_atomically(directory / CASE_TABLE_NAME, force) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as stream,
    ):
        writer = csv.DictWriter(stream, list(columns))
        writer.writeheader()
        writer.writerows(rows)
