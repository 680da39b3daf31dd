"""Train with default settings, and score on test cases. Run it again to resume."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pyvista as pv
from common import Options, print_heading, print_row, run_tables
from studies import (
    PAIR_COUNT,
    PLATE_NAMES,
    SOLVER_NAMES,
    Benchmark,
    GridPair,
    compute_scores,
    read_grid_pairs,
)

from supermesh_core import evaluate, load_model
from supermesh_core.datasets import bracket
from supermesh_core.datasets.case import Case
from supermesh_core.grids.communicator import Communicator
from supermesh_core.model.differences import add_error_arrays
from supermesh_core.predictors.metrics import compute_relative_error
from supermesh_core.study.evaluation.baselines import ScaledPair, compute_baselines
from supermesh_core.study.evaluation.comparison import Comparison

SHORT_STEP_COUNT, FEW_PAIR_COUNT, RANDOM_DRAW_COUNT = 1500, 5, 5
SCATTER_CASE_COUNT = 5


def list_seeds(options: Options, count: int = 3) -> range:
    return range(1 if options.is_quick else count)


def format_medians(results: Sequence[dict[str, Any]], key: str) -> str:
    medians = np.median([result[key] for result in results], axis=0)
    return " / ".join(f"{median:#.3g}" for median in medians)


def score_baselines(
    benchmark: Benchmark, field_name: str, training_pairs: Sequence[GridPair] = ()
) -> dict[str, dict[str, Any]]:
    """Score each baseline of `supermesh evaluate`. The fitted ones use the `training_pairs`."""
    model = load_model("interpolation")
    fitted = [ScaledPair.from_values(Comparison(model, *p)[field_name]) for p in training_pairs]
    estimates = [
        compute_baselines(Comparison(model, *pair)[field_name], fitted)
        for pair in benchmark.test_pairs
    ]
    return {
        method: compute_scores(
            ({field_name: estimate[method]} for estimate in estimates),
            benchmark.test_pairs,
            [field_name],
        )
        for method in estimates[0]
    }


def print_solver_table(options: Options) -> None:
    print_heading("study", "field", "3-nearest", "SuperMesh", "refused", "training")
    for name in SOLVER_NAMES:
        benchmark = Benchmark.load(options, name)
        result = benchmark.measure_training(str(PAIR_COUNT), benchmark.training_study)
        for field_name, error in zip(result["fields"], result["relative"], strict=True):
            (baseline_error,) = score_baselines(benchmark, field_name)["3-nearest"]["relative"]
            errors = f"{baseline_error:.3f}", f"{error:.4f}"
            print_row(name, field_name, *errors, result["refused"], f"{result['seconds']:.0f} s")


def print_plate_table(options: Options) -> None:
    print_heading("study", "pairs", "3-nearest", "ridge", "SuperMesh", "refused", "training")
    rows = [*((name, PAIR_COUNT) for name in PLATE_NAMES), ("plate-angle", FEW_PAIR_COUNT)]
    for name, count in rows:
        benchmark = Benchmark.load(options, name)
        study = benchmark.select_pairs(
            benchmark.pair_names[:count] if count == PAIR_COUNT else benchmark.suggest_pairs(count)
        )
        # On the fixed mesh of plate-angle the regression predicts, however long the network trains.
        steps = SHORT_STEP_COUNT if name == "plate-angle" else None
        results = [
            benchmark.measure_training(str(count), study, seed=seed, steps=steps)
            for seed in list_seeds(options)
        ]
        scores = score_baselines(benchmark, results[0]["fields"][0], list(read_grid_pairs(study)))
        print_row(
            name,
            count,
            *(format_medians([scores[key]], "rmse") for key in ("3-nearest", "ridge regression")),
            format_medians(results, "rmse"),
            max(result["refused"] for result in results),
            f"{max(result['seconds'] for result in results):.0f} s",
        )


def print_half_table(options: Options) -> None:
    print_heading("study", "fields", "pairs", "relative L2", "RMSE", "refused", "training")
    for count, name in product((PAIR_COUNT // 2, FEW_PAIR_COUNT), (*SOLVER_NAMES, PLATE_NAMES[0])):
        benchmark = Benchmark.load(options, name)
        is_suggested = count == FEW_PAIR_COUNT
        names = benchmark.suggest_pairs(count) if is_suggested else benchmark.pair_names[:count]
        result = benchmark.measure_training(str(count), benchmark.select_pairs(names))
        print_row(
            name,
            " / ".join(result["fields"]),
            count,
            *(format_medians([result], key) for key in ("relative", "rmse")),
            result["refused"],
            f"{result['seconds']:.0f} s",
        )


def print_scatter_table(options: Options) -> None:
    """Solve brackets on two fine meshes, whose cell sizes differ by 1%, and compare them."""
    names, rows = ["displacement", "stress", "von_mises"], []
    for index in list_seeds(options, SCATTER_CASE_COUNT):
        cases = [Case(index, True, ("fine",)) for _ in range(2)]
        for case, factor in zip(cases, (1, 1.01), strict=True):
            bracket.solve_case(case, factor)
        (first,), (second,) = (case.results["fine"] for case in cases)
        mapped = load_model("interpolation").predict(second, first)
        rows.append([compute_relative_error(mapped[name], first[name]) for name in names])
    print_heading("study", *names)
    print_row("bracket", *(f"{mean:#.2g}" for mean in np.mean(rows, 0)))


def print_unpaired_table(options: Options) -> None:
    print_heading("study, 5 suggested pairs", "supervised", "default", "self-training accepted")
    benchmark = Benchmark.load(options, "plate-geometry")
    study = benchmark.select_pairs(benchmark.suggest_pairs(FEW_PAIR_COUNT))
    supervised, default = (
        [
            benchmark.measure_training(f"5-{method}", study, seed=seed, method=method)
            for seed in list_seeds(options)
        ]
        for method in ("supervised", "auto")
    )
    accepted_count = sum(
        error_after < error_before
        for result in default
        for error_before, error_after in result["training"]["self_training"]
    )
    errors = (format_medians(results, "rmse") for results in (supervised, default))
    print_row(benchmark.name, *errors, f"{accepted_count} of {len(default)}")


def print_suggestion_table(options: Options) -> None:
    print_heading("study, 5 pairs", "suggested", "random, median", "random, worst")
    for name in ("plate-geometry", "step"):
        benchmark = Benchmark.load(options, name)
        study = benchmark.select_pairs(benchmark.suggest_pairs(FEW_PAIR_COUNT))
        suggested = [
            benchmark.measure_training("suggested", study, seed=seed, steps=SHORT_STEP_COUNT)
            for seed in list_seeds(options)
        ]
        random = []
        for seed in list_seeds(options, RANDOM_DRAW_COUNT):
            rng = np.random.default_rng(seed)
            pair_names = rng.choice(benchmark.pair_names, FEW_PAIR_COUNT, replace=False).tolist()
            study = benchmark.select_pairs(pair_names)
            random.append(
                benchmark.measure_training("random", study, seed=seed, steps=SHORT_STEP_COUNT)
            )
        worst = max(random, key=lambda result: sum(result["relative"]))
        print_row(name, *(format_medians(r, "relative") for r in (suggested, random, [worst])))


def print_bundled_table(options: Options) -> None:
    """Score the bundled models on their test cases, as `supermesh evaluate` does."""
    print_heading(
        *("model", "field", "SuperMesh", "best alternative"),
        *("peak error", "interpolation's", "in band", "rank correlation"),
    )
    for name in (*PLATE_NAMES, *SOLVER_NAMES):
        benchmark = Benchmark.load(options, name, paper_labels=False)
        # `evaluate` recognises the training pairs, and uses them only to fit the baselines.
        training = benchmark.select_pairs(benchmark.pair_names, has_unpaired_runs=False)
        study = replace(
            training,
            coarse={**training.coarse, **benchmark.test_study.coarse},
            fine={**training.fine, **benchmark.test_study.fine},
        )
        for field_name, summary in evaluate(study, name).summary().items():
            methods = summary["methods"]
            errors = {method: scores["relative_l2"]["mean"] for method, scores in methods.items()}
            model_error = errors.pop("SuperMesh")
            best_method = min(errors, key=errors.__getitem__)
            print_row(
                name,
                field_name,
                f"{model_error:#.3g}",
                f"{errors[best_method]:#.3g}, {best_method}",
                *(
                    f"{methods[m]['peak_error']['mean']:.1%}"
                    for m in ("SuperMesh", "interpolation")
                ),
                f"{summary['band_coverage']:.0%}",
                f"{summary['band_rank_correlation']:.2f}",
            )


def print_refined_table(options: Options) -> None:
    """Score the bundled models on the refined mesh, onto which the fine run is interpolated."""
    print_heading(
        *("model", "field", "interpolation", "SuperMesh"),
        *("on the true mesh", "peak over the fine run's", "in band"),
    )
    for model_name in ("plate-geometry", *SOLVER_NAMES):
        model, rows = load_model(model_name), []
        name = model.fields[-1].name
        for coarse, fine in Benchmark.load(options, model_name).test_pairs:
            predicted = pv.wrap(add_error_arrays(model.predict(coarse), fine, Communicator()))
            interpolated = load_model("interpolation").predict(coarse, predicted)
            truth = predicted[f"{name}_truth"]
            rows.append(
                [
                    compute_relative_error(interpolated[name], truth),
                    compute_relative_error(predicted[name], truth),
                    compute_relative_error(model.predict(coarse, fine)[name], fine[name]),
                    predicted[name].max() / fine[name].max(),
                    np.mean(np.abs(predicted[f"{name}_error"]) <= predicted[f"{name}_band"]),
                ]
            )
        print_row(model_name, name, *(f"{mean:#.3g}" for mean in np.mean(rows, axis=0)))


TABLES = {
    "solvers": print_solver_table,
    "plates": print_plate_table,
    "half": print_half_table,
    "scatter": print_scatter_table,
    "suggest": print_suggestion_table,
    "unpaired": print_unpaired_table,
    "shipped": print_bundled_table,
    "refined": print_refined_table,
}

if __name__ == "__main__":
    run_tables(__doc__, TABLES)
