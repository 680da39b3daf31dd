"""How often the range check accepts a study's test cases, and refuses out-of-range input."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyvista as pv
from common import parse_arguments, print_heading, print_row
from studies import PAIR_COUNT, PLATE_NAMES, SOLVER_NAMES, Benchmark

from supermesh_core import Model, train
from supermesh_core.datasets import plates
from supermesh_core.errors import OutOfRangeError

FEW_PAIR_COUNT, DRAW_COUNT, INPUTS_PER_CATEGORY = 5, 3, 10
CategorisedInputs = Iterator[tuple[str, pv.UnstructuredGrid]]


def is_accepted(
    model: Model, coarse: pv.UnstructuredGrid, fine: pv.UnstructuredGrid | None
) -> bool:
    try:
        model.predict(coarse, fine)
    except OutOfRangeError:
        return False
    return True


def alter_test_cases(benchmark: Benchmark, model: Model, count: int) -> CategorisedInputs:
    rng = np.random.default_rng(0)
    for coarse, fine in benchmark.test_pairs[:count]:
        yield "a fine result given as coarse", fine
        yield "mm instead of m", coarse.scale(1000)
        yield "rotated by 90°", coarse.rotate_z(90, transform_all_input_vectors=True)
        permuted = coarse.copy()
        for field in model.fields:
            permuted[field.name] = rng.permutation(coarse[field.name])
        yield "permuted values", permuted
        if benchmark.name == "step":
            scaled = coarse.copy()
            for name, divisor in (("U", 10), ("p", 100), ("k", 100)):
                scaled[name] = coarse[name] / divisor
            yield "a tenth of the speed", scaled


def solve_other_plate_problems(name: str, count: int) -> CategorisedInputs:
    rng, problem = np.random.default_rng(1), plates.PROBLEMS[name]
    solve_same, solve_other = plates.solve_von_mises, plates.solve_electric_field
    if name == "plate-poisson":
        solve_same, solve_other = solve_other, solve_same  # type: ignore[assignment]
    for _ in range(count):
        semi_axis = plates.HOLE_RADIUS
        if name != "plate-angle":
            semi_axis = rng.uniform(plates.HOLE_RADIUS, plates.MAX_SEMI_AXIS)
        holes = tuple(sorted(rng.choice(6, rng.integers(1, 6), replace=False).tolist()))
        mesh = plates.build_plate_mesh(semi_axis, "coarse")
        mesh_with_fewer_holes = plates.build_plate_mesh(semi_axis, "coarse", holes)
        load_degrees = rng.uniform(40, 75)
        solutions = {
            "another shape": (mesh_with_fewer_holes, solve_same(mesh_with_fewer_holes)),
            "another physics": (mesh, solve_other(mesh)),
        }
        if name == "plate-geometry":
            bending_stress = plates.solve_von_mises(mesh, load_degrees)
            solutions["bending, for a tension model"] = (mesh, bending_stress)
        for category, solution in solutions.items():
            yield category, problem.build_grid(*solution, paper_labels=name == "plate-angle")


def print_counts(label: str, outcomes_by_pair_count: dict[int, list[bool]]) -> None:
    outcome_lists = outcomes_by_pair_count.values()
    print_row(label, *(f"{sum(outcomes)} of {len(outcomes)}" for outcomes in outcome_lists))


def main() -> None:
    names, options = parse_arguments(__doc__, (*PLATE_NAMES, *SOLVER_NAMES))
    draw_count, input_count = (1, 1) if options.is_quick else (DRAW_COUNT, INPUTS_PER_CATEGORY)
    refusals: dict[str, dict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    print_heading("study", "accepted, 5 random pairs", "accepted, 20 pairs")
    for name in names:
        benchmark, acceptances = Benchmark.load(options, name), defaultdict[int, list[bool]](list)
        candidates = benchmark.pair_names[:PAIR_COUNT]
        selections = [
            (FEW_PAIR_COUNT, np.random.default_rng(seed).permutation(candidates).tolist())
            for seed in range(draw_count)
        ]
        for count, pair_names in (*selections, (PAIR_COUNT, candidates)):
            # The range does not depend on the weights.
            model = train(benchmark.select_pairs(pair_names[:count]), steps=1)
            acceptances[count] += [is_accepted(model, *pair) for pair in benchmark.test_pairs]
            inputs = list(alter_test_cases(benchmark, model, input_count))
            if name in PLATE_NAMES:
                inputs += solve_other_plate_problems(name, input_count)
            for category, grid in inputs:
                refusals[category][count].append(not is_accepted(model, grid, None))
        print_counts(name, acceptances)
    print_heading("out-of-range input", "refused, 5 random pairs", "refused, 20 pairs")
    for category, outcomes_by_pair_count in refusals.items():
        print_counts(category, outcomes_by_pair_count)


if __name__ == "__main__":
    main()
