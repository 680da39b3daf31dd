"""The studies of the accuracy benchmarks, and training and scoring on them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from common import Options

from supermesh_core import Model, suggest, train
from supermesh_core.datasets.generate import Recipe, generate_study, read_case_records
from supermesh_core.grids.conversion import extract_volume
from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.study.study import Study

GridPair = tuple[pv.UnstructuredGrid, pv.UnstructuredGrid]  # coarse and fine
PLATE_NAMES = ("plate-geometry", "plate-poisson", "plate-angle")
SOLVER_NAMES = ("step", "bracket")
PAIR_COUNT = 20
QUICK_TRAINING = {"steps": 2, "time": None}


def generate_data_set(options: Options, recipe: Recipe) -> Path:
    """Return the study's directory. It may have further cases from another benchmark."""
    directory_name = recipe.name + "-paper-labels" * recipe.paper_labels
    if options.is_quick:
        case_count, pair_count = (8, 5) if recipe.name in PLATE_NAMES + SOLVER_NAMES else (2, 2)
        case_count = min(case_count, recipe.resolve_counts()[0])
        recipe = replace(recipe, case_count=case_count, pair_count=pair_count, test_case_count=1)
    generate_study(recipe, options.work_directory / directory_name)
    return options.work_directory / directory_name


def generate_test_cases(options: Options, name: str, count: int | None = None) -> Path:
    """Solve only the test cases of a data set, and return the directory that contains `test`."""
    return generate_data_set(options, Recipe(name, case_count=0, test_case_count=count))


def read_test_records(directory: Path) -> list[dict[str, str]]:
    records = read_case_records(directory)
    return [records[name] for name in sorted(records) if name.startswith("test")]


def read_grid_pairs(study: Study | Path) -> Iterator[GridPair]:
    """Yield every frame of every pair."""
    study = study if isinstance(study, Study) else Study.from_directory(study)
    for sample in study.list_samples():
        if sample.fine:
            coarse, fine = (
                pv.wrap(extract_volume(step.read_data(), level))
                for step, level in ((sample.coarse, "coarse"), (sample.fine, "fine"))
            )
            yield coarse, fine


def select_cases(study: Study, coarse_names: Iterable[str], fine_names: Iterable[str]) -> Study:
    return replace(
        study,
        coarse={name: study.coarse[name] for name in coarse_names},
        fine={name: study.fine[name] for name in fine_names},
    )


def compute_scores(
    results: Iterable[Mapping[str, Array]], pairs: Sequence[GridPair], field_names: Sequence[str]
) -> dict[str, Any]:
    """Return, for each field, the paper's RMSE and the mean relative L2 error.

    The RMSE is in units of each coarse run's range.
    """
    mean_squares, relative_errors = [], []
    for result, (coarse, fine) in zip(results, pairs, strict=True):
        values = {name: result[name].reshape(fine[name].shape) for name in field_names}
        errors = [(values[name] - fine[name]) / np.ptp(coarse[name]) for name in field_names]
        mean_squares.append([np.mean(np.square(error, dtype=float)) for error in errors])
        relative_errors.append([compute_relative_error(values[n], fine[n]) for n in field_names])
    return {
        "rmse": np.sqrt(np.mean(mean_squares, 0)).tolist(),
        "relative": np.mean(relative_errors, 0).tolist(),
    }


@dataclass(frozen=True)
class Benchmark:
    """A data set's training and test studies. `cache_name` prefixes its cached results."""

    options: Options
    name: str
    cache_name: str
    training_study: Study
    test_study: Study

    @classmethod
    def load(cls, options: Options, name: str, paper_labels: bool = True) -> Benchmark:
        """Generate the data set `name`, or open it in `options.solver_data`.

        There, cases 0 to 19 are pairs, 20 to 29 test cases, and 30 to 59 coarse runs.
        `paper_labels` applies to `plate-angle`, all of whose 200 cases are then paired.
        """
        if options.solver_data and name in SOLVER_NAMES:
            study = Study.from_directory(options.solver_data / name)
            names = [f"case_{index:03d}" for index in range(60)]
            pair_names, test_names, unpaired_names = names[:20], names[20:30], names[30:]
            if options.is_quick:
                pair_names, test_names, unpaired_names = names[:5], names[20:21], []
            return cls(
                options,
                name,
                f"{name}-external",
                select_cases(study, pair_names + unpaired_names, pair_names),
                select_cases(study, test_names, test_names),
            )
        recipe = Recipe(name)
        if paper_labels and name == "plate-angle":
            recipe = Recipe(name, pair_count=200, paper_labels=True)
        directory = generate_data_set(options, recipe)
        studies = map(Study.from_directory, (directory, directory / "test"))
        return cls(options, name, directory.name, *studies)

    @property
    def pair_names(self) -> list[str]:
        """The training cases that have a fine run."""
        return sorted(self.training_study.fine)

    @cached_property
    def test_pairs(self) -> list[GridPair]:
        return list(read_grid_pairs(self.test_study))

    def select_pairs(self, pair_names: Sequence[str], has_unpaired_runs: bool = True) -> Study:
        """Return the training study with only the fine runs `pair_names`."""
        coarse_names = self.training_study.coarse if has_unpaired_runs else pair_names
        return select_cases(self.training_study, coarse_names, pair_names)

    def suggest_pairs(self, count: int) -> list[str]:
        """Return the `count` cases that `suggest` selects from those that have a fine run."""
        candidates = select_cases(self.training_study, self.pair_names, [])
        return suggest(candidates, min(count, len(self.pair_names)))

    def measure_training(self, label: str, study: Study, **training_options: Any) -> dict[str, Any]:
        """Train on `study`, and return the scores on the test cases. They are cached by `label`."""
        name = f"{self.cache_name}-{label}-seed{training_options.get('seed', 0)}"

        def train_and_score() -> dict[str, Any]:
            start_time = time.perf_counter()
            model = train_model(self.options, study, name, **training_options)
            return {"seconds": time.perf_counter() - start_time} | self._score_model(model)

        return self.options.get_cached_result(name, train_and_score)

    def _score_model(self, model: Model) -> dict[str, Any]:
        """Cases that are out of range are scored too, and counted as `refused`."""
        assert model.trained
        field_names = [field.name for field in model.fields]
        results = [model.predict(*pair, extrapolate=True) for pair in self.test_pairs]
        return compute_scores(results, self.test_pairs, field_names) | {
            "refused": sum(result["supermesh_status"][0] != "predicted" for result in results),
            "fields": field_names,
            "training": model.trained.training,
        }


def get_model_path(options: Options, name: str) -> Path:
    return options.work_directory / "models" / f"{name}.npz"


def train_model(options: Options, study: Study | Path, name: str, **training_options: Any) -> Model:
    """Train and store the model `name`. An interrupted run raises, so that it is not scored."""
    if options.is_quick:
        training_options |= QUICK_TRAINING
    model = train(study, get_model_path(options, name), **training_options)
    if model.trained and model.trained.training["interrupted"]:
        raise KeyboardInterrupt
    return model
