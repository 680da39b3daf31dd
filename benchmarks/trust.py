"""The expected error, the refusals and the band against the true errors, for docs/trust.md.

python benchmarks/trust.py DIRECTORY... [--models DIRECTORY] [--plot FILE.png]

Each directory has a `study/` and a `test/` study, and may have `outside/` and `sweep/`. The model
`NAME.npz` is trained with default options, unless the directory of the models has it.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvista as pv
from common import WORK_DIRECTORY, print_heading, print_row
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from supermesh_core import Model, Study, load_model, train
from supermesh_core.grids.conversion import extract_volume
from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.metrics import compute_magnitude, compute_relative_error


class Case(NamedTuple):
    """`scores` has a row per field: error, expected, interpolation's, coverage, correlation."""

    name: str
    split: str
    violation: str | None
    scores: Array


def score_cases(model: Model, directory: Path) -> Iterator[Case]:
    is_series = bool(model.trained and model.trained.time_range and not model.trained.max_changes)
    for split in (name for name in ("test", "outside", "sweep") if (directory / name).is_dir()):
        study = Study.from_directory(directory / split)
        for sample in study.list_samples(None if is_series and split == "test" else "last"):
            coarse, fine = sample.coarse.read_data(), sample.fine and sample.fine.read_data()
            result, rows = model.compute_result(coarse, fine, extrapolate=True), []
            if fine is not None:
                predicted, truth = pv.wrap(result.grid), pv.wrap(extract_volume(fine, "fine"))
                interpolated = load_model("interpolation").predict(coarse, fine)
                for name, expected_error in result.expected_errors.items():
                    values, band, true_values, baseline = (
                        np.asarray(array, float).reshape(len(array), -1)
                        for array in (
                            *(predicted[name], predicted[f"{name}_band"]),
                            *(truth[name], interpolated[name]),
                        )
                    )
                    if not band.any():  # a constant field, which passes through the model
                        rows.append([np.nan] * 5)
                        continue
                    errors, is_varying = (
                        abs(values - true_values),
                        true_values.std(0) > 1e-6 * true_values.std(),
                    )
                    rows.append(
                        [
                            compute_relative_error(values, true_values),
                            expected_error,
                            compute_relative_error(baseline, true_values),
                            np.mean((errors <= band)[:, is_varying]),
                            spearmanr(*map(compute_magnitude, (band, errors))).statistic,
                        ]
                    )
            yield Case(sample.name, split, result.violation, np.array(rows))


def format_count(flags: Sequence[bool | np.bool_]) -> str:
    return f"{sum(flags)} of {len(flags)}" if flags else ""


def print_summary(name: str, cases: list[Case]) -> None:
    tests = np.array([case.scores for case in cases if case.split == "test"])
    accepted = [case.scores for case in cases if case.scores.size and not case.violation]
    test_errors = np.nanmean(tests[..., 0], 0)
    accepted = [scores[np.isfinite(scores[:, 0])] for scores in accepted]
    outside = [case for case in cases if case.split == "outside"]
    accurate = [c for c in outside if np.nanmean(c.scores[:, 0] / test_errors) <= 2]
    print_row(
        name,
        format_count([not case.violation for case in cases if case.split != "outside"]),
        format_count([not case.violation for case in accurate]),
        format_count([np.mean(s[:, 0] / s[:, 2]) > 0.5 or s[:, 3].mean() < 0.7 for s in accepted]),
        f"{np.mean([abs(np.log2(row[1] / row[0])) <= 1 for s in accepted for row in s]):.0%}",
        "{:.0%} to {:.0%}".format(*np.quantile(np.nanmean(tests[..., 3], 0), [0, 1])),
        "{:.2f} to {:.2f}".format(*np.quantile(np.nanmean(tests[..., 4], 0), [0, 1])),
    )


def plot_errors(cases_by_study: dict[str, list[Case]], path: Path) -> None:
    figure = Figure((5.5, 5), layout="constrained")
    axes, limits = figure.subplots(), np.array([1e-4, 1])
    axes.fill_between(limits, limits / 2, limits * 2, color="0.9", label="within a factor of 2")
    for index, (name, cases) in enumerate(cases_by_study.items()):
        for marker, is_refused in ("o", False), ("x", True):
            rows = [c.scores for c in cases if c.scores.size and bool(c.violation) == is_refused]
            if rows:
                label = f"{name}, refused" if is_refused else name
                true_errors, expected_errors = np.vstack(rows)[:, :2].T
                axes.scatter(
                    expected_errors, true_errors, 14, f"C{index}", marker=marker, label=label
                )
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    axes.set(xlabel="expected error (relative L2)", ylabel="true error (relative L2)")
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--models", type=Path, default=WORK_DIRECTORY / "trust")
    parser.add_argument("--plot", type=Path)
    arguments, cases_by_study = parser.parse_args(), {}
    print_heading("case", "error", "expected", "interpolation's", "in band", "refused because")
    for directory in arguments.directories:
        path = arguments.models / f"{directory.name}.npz"
        model = load_model(path) if path.exists() else train(directory / "study", path)
        cases = cases_by_study[directory.name] = list(score_cases(model, directory))
        for case in cases:
            if case.violation or case.split == "outside":
                means = np.nanmean(case.scores, 0)[:4] if case.scores.size else [np.nan] * 4
                cells = (f"{mean:.1%}" for mean in means)
                print_row(f"{directory.name}/{case.name}", *cells, case.violation or "")
    print_heading(
        *("study", "in range, accepted", "outside and accurate, accepted", "accepted but poor"),
        *("expected within a factor of 2", "in band", "rank correlation"),
    )
    for name, cases in cases_by_study.items():
        print_summary(name, cases)
    if arguments.plot:
        plot_errors(cases_by_study, arguments.plot)


if __name__ == "__main__":
    main()
