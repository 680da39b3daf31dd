import numpy as np
import pytest
from shapes import build_box, renumber_grid, write_series
from studies import FINE_MESH, get_causes, save_study, screen, solve_case, solve_study

from supermesh_core import load_model, train
from supermesh_core.errors import StudyError
from supermesh_core.study.loading import load_training_data
from supermesh_core.study.screening.outliers import find_inlier_range
from supermesh_core.study.study import Study


def map_values(function, *names):
    def modify(grid):
        for name in names or ("flow", "heat"):
            grid[name] = function(np.array(grid[name]))
        return grid

    return modify


def set_three_values(value):
    def modify(values):
        values[[5, 30, 31]] = value
        return values

    return modify


def remove_heat(grid):
    del grid.cell_data["heat"]
    return grid


def reset_to_initial_values(grid):
    """Boundary conditions are applied, and the interior is at rest."""
    is_interior = ((grid.points[:, :2] > 0) & (grid.points[:, :2] < 1)).all(1)
    grid["flow"] = np.where(is_interior[:, None], 0, grid["flow"])
    grid["heat"] = np.full(grid.n_cells, 300.0)
    return grid


def add_noise(values):
    return values + np.random.default_rng(0).normal(0, 4 * values.std(), values.shape)


# A change to one run, and a phrase of its cause: in a pair, and in a coarse-only run.
RUN_FAULTS = {
    "diverged": (map_values(lambda v: v * 1e12), "diverged", "diverged"),
    "overflowing": (map_values(lambda v: v * 1e200), "diverged", "diverged"),
    "one field diverged": (map_values(lambda v: v * 1e4, "flow"), "'flow' is", "'flow'"),
    "three cells diverged": (map_values(set_three_values(900), "heat"), "'heat'", "a few cells"),
    "oscillating": (map_values(add_noise, "flow"), "'flow'", "oscillates"),
    "NaN": (map_values(set_three_values(np.nan), "heat"), "NaN", "NaN"),
    "constant": (map_values(np.ones_like), "not been solved", "not been solved"),
    "initial values": (reset_to_initial_values, "not been solved", "not been solved"),
    "mesh only": (lambda grid: grid.clear_data() or grid, "no arrays", "no arrays"),
    "missing array": (remove_heat, "no cell array 'heat'", "no cell array 'heat'"),
    "millimetres": (lambda grid: grid.scale(1000), "length unit", "length unit"),
    "inches": (lambda grid: grid.scale(1 / 25.4), "length unit", "length unit"),
    "field unit": (map_values(lambda v: v / 1000, "heat"), "units", "units"),
    "another plane": (lambda grid: grid.rotate_x(90), "", "along xz"),
    "prediction": (lambda g: load_model("interpolation").predict(g), "own output", "own output"),
}
PAIR_FAULTS = {
    "Celsius": (map_values(lambda v: v - 273.15, "heat"), "offset"),
    "five times the load": (map_values(lambda v: v * 5, "flow"), "'flow'"),
    "sign": (map_values(np.negative, "flow"), "opposite signs"),
    "one field constant": (map_values(np.ones_like, "heat"), "'heat' is constant"),
    "another geometry": (lambda grid: grid.scale((1.1, 1, 1)), "not the same case"),
    "another case": (lambda _: solve_case(-1.2, "fine"), "not the same case"),
    "copy of the coarse run": (lambda _: renumber_grid(solve_case(0, "coarse"))[0], "a copy"),
}


@pytest.mark.parametrize("level", ["coarse", "fine"])
@pytest.mark.parametrize("fault", RUN_FAULTS)
def test_faulty_first_pair_of_three_is_named(fault, level):
    coarse, fine = solve_study(3)
    grids, (modify, phrase, _) = coarse if level == "coarse" else fine, RUN_FAULTS[fault]
    grids["run0"] = modify(grids["run0"])
    screening = screen(coarse, fine)
    assert list(get_causes(screening)) == ["run0"]
    assert phrase in get_causes(screening)["run0"]
    assert [sample.case for sample in screening.samples if sample.fine] == ["run1", "run2"]
    if level == "coarse":
        assert len(screening.samples) == 2


@pytest.mark.parametrize("fault", RUN_FAULTS)
def test_faulty_coarse_only_run_is_named(fault):
    coarse, fine = solve_study(2, 2)
    modify, _, phrase = RUN_FAULTS[fault]
    coarse["extra0"] = modify(coarse["extra0"])
    screening = screen(coarse, fine)
    assert phrase in get_causes(screening)["extra0"]
    assert [sample.case for sample in screening.samples] == ["run0", "run1", "extra1"]


@pytest.mark.parametrize("fault", PAIR_FAULTS)
def test_fine_run_that_disagrees_with_its_coarse_run_is_named(fault):
    coarse, fine = solve_study(3)
    modify, phrase = PAIR_FAULTS[fault]
    fine["run0"] = modify(fine["run0"])
    ((case, cause),) = get_causes(screen(coarse, fine)).items()
    assert case == "run0"
    assert phrase in cause


@pytest.mark.parametrize("cell_scheme", ["constant", "through points"])
def test_interpolated_fine_run_leaves_a_coarse_only_run(cell_scheme):
    coarse, fine = solve_study(3)
    source = coarse["run1"]
    cell_source = source if cell_scheme == "constant" else source.cell_data_to_point_data()
    fine["run1"].point_data["flow"] = FINE_MESH.sample(source)["flow"].astype(np.float32)
    fine["run1"].cell_data["heat"] = FINE_MESH.cell_centers().sample(cell_source)["heat"]
    screening = screen(coarse, fine)
    assert "interpolated" in get_causes(screening)["run1"]
    assert [bool(sample.fine) for sample in screening.samples] == [True, False, True]


@pytest.mark.parametrize(
    ("pair_count", "sources"),
    [(2, [1, 0]), (3, [1, 0, 2]), (3, [1, 2, 0]), (6, [1, 2, 3, 4, 5, 0]), (6, [0, 2, 1, 3, 4, 5])],
)
def test_fine_runs_under_other_names_are_named(pair_count, sources):
    coarse, fine = solve_study(pair_count)
    fine = {f"run{index}": fine[f"run{source}"] for index, source in enumerate(sources)}
    causes = get_causes(screen(coarse, fine))
    assert list(causes) == [f"run{index}" for index in range(pair_count) if sources[index] != index]
    assert all("not the same case" in cause for cause in causes.values())


def test_swapped_levels_are_named():
    coarse, fine = solve_study(3)
    coarse["run0"], fine["run0"] = fine["run0"], coarse["run0"]
    assert "swapped" in get_causes(screen(coarse, fine))["run0"]


def test_renumbered_and_rounded_duplicate_yields_to_the_original():
    coarse, fine = solve_study(3)
    round_values = map_values(lambda values: values.astype(np.float32))
    copies = [round_values(renumber_grid(grids["run1"])[0]) for grids in (coarse, fine)]
    coarse = {"a": coarse["run2"], "run1 copy": copies[0]} | coarse
    causes = get_causes(screen(coarse, fine | {"run1 copy": copies[1]}))
    assert list(causes) == ["a", "run1 copy"]
    assert "duplicate of that of run2" in causes["a"]
    assert "duplicate of that of run1" in causes["run1 copy"]


def test_whole_pair_in_other_units_is_named():
    coarse, fine = solve_study(5)
    for grids in (coarse, fine):
        grids["run0"] = grids["run0"].scale(1000)
        grids["run3"]["flow"] *= 1000
    causes = get_causes(screen(coarse, fine))
    assert list(causes) == ["run0", "run3"]


@pytest.mark.parametrize(("pair_count", "unpaired_count"), [(2, 2), (4, 0)])
def test_half_of_the_pairs_in_other_length_units_are_not_mixed_in(pair_count, unpaired_count):
    coarse, fine = solve_study(pair_count, unpaired_count)
    for name in list(fine)[::2]:
        coarse[name], fine[name] = coarse[name].scale(1000), fine[name].scale(1000)
    samples = screen(coarse, fine).samples
    assert len({round(coarse[sample.case].length) for sample in samples}) == 1
    assert len(samples) == pair_count // 2 + unpaired_count


def test_coarse_only_majority_in_other_units_does_not_outvote_the_pairs():
    coarse, fine = solve_study(3, 4)
    coarse |= {name: grid.scale(1000) for name, grid in coarse.items() if name not in fine}
    assert list(get_causes(screen(coarse, fine))) == [f"extra{index}" for index in range(4)]


def test_several_faults_are_all_named(tmp_path):
    coarse, fine = solve_study(8)
    fine["run0"]["flow"] *= 1e6
    fine["run1"]["flow"] *= 1e6
    fine["run4"], fine["run6"] = fine["run6"], fine["run4"]
    path = save_study(tmp_path, coarse, fine) / "coarse" / "run2.vtu"
    path.write_bytes(path.read_bytes()[:-900])
    causes = get_causes(screen(tmp_path))
    assert list(causes) == ["run0", "run1", "run2", "run4", "run6"]
    assert "cut short" in causes["run2"]


@pytest.mark.parametrize("seed", range(6))
def test_study_whose_load_spans_orders_of_magnitude_loses_no_case(seed):
    random = np.random.default_rng(seed)
    count, coarse_gain = random.integers(3, 9), random.choice([1 / 3, 1 / 2, 1, 2])
    loads = np.geomspace(1e-2, 1e4, count) * random.uniform(0.7, 1.4, count)
    loads *= random.choice([-1, 1], count)
    coarse, fine = {}, {}
    for index, load in enumerate(random.permutation(loads)):
        phase = random.uniform(0, seed % 2)
        coarse[str(index)] = remove_heat(solve_case(phase, "coarse", load, coarse_gain))
        if index < max(3, count // 2):
            fine[str(index)] = remove_heat(solve_case(phase, "fine", load))
    assert screen(coarse, fine).exclusions == []
    assert screen(coarse, {}).exclusions == []


def test_mirrored_loads_are_not_duplicates():
    coarse = {str(load): solve_case(0, "coarse", load) for load in (1, -1, 1.001)}
    assert screen(coarse, {}).exclusions == []


def test_plastic_strain_and_noise_lose_no_case():
    coarse, fine = solve_study(5)
    random = np.random.default_rng(0)
    for index, name in enumerate(coarse):
        for grid in (coarse[name], fine[name]):
            grid.cell_data["plastic"] = (grid["heat"] - 319 + 0.9 * index).clip(min=0)
            grid.cell_data["residual"] = random.normal(
                0, 10 ** random.uniform(-9, -6), grid.n_cells
            )
    assert not coarse["run0"]["plastic"].any()
    assert fine["run0"]["plastic"].any()
    assert screen(coarse, fine).exclusions == []


def test_exact_linear_solution_is_not_taken_for_an_interpolation():
    coarse, fine = ({n: build_box("quad", cells) for n in "abc"} for cells in (6, 15))
    for slope, name in enumerate("abc", 1):
        for grid in (coarse[name], fine[name]):
            grid["u"] = slope * grid.points[:, 0]
    assert screen(coarse, fine).exclusions == []


def test_transient_runs_skip_constant_steps_and_are_judged_whole(tmp_path):
    for level in ("coarse", "fine"):
        (tmp_path / level).mkdir()
        for case in range(5):
            frames = {time: solve_case(case / 4 + time, level, time) for time in (0, 0.1, 1)}
            if level == "fine" and case == 0:
                frames[1]["flow"] *= 1e3
            if level == "fine" and case == 1:
                del frames[1]
            write_series(tmp_path / level / f"case{case}.pvd", frames)
    screening = screen(tmp_path)
    assert list(get_causes(screening)) == ["case0", "case1"]
    expected = [f"case{case}@{time}" for case in (2, 3, 4) for time in (0.1, 1)]
    assert [sample.name for sample in screening.samples] == expected


def test_solver_study_loses_no_case(shared_data):
    assert screen(shared_data / "step").exclusions == []


def test_excluded_cases_do_not_change_the_model(caplog):
    coarse, fine = solve_study(3, 1)
    expected = train(Study.from_grids(coarse, fine), steps=2)
    coarse = {"bad": solve_case(0.3, "coarse"), "large": solve_case(0.6, "coarse", 1e9)} | coarse
    actual = train(Study.from_grids(coarse, fine | {"bad": solve_case(0.3, "fine", 1e9)}), steps=2)
    assert "Excluded bad: 'flow' is 1.2" in caplog.text
    assert actual.trained.validation == expected.trained.validation
    results = [model.predict(coarse["extra0"]) for model in (actual, expected)]
    np.testing.assert_array_equal(results[0]["flow"], results[1]["flow"])


@pytest.mark.parametrize("fault", ["millimetres", "field unit"])
def test_fine_directory_in_other_units_is_refused(fault):
    coarse, fine = solve_study(3)
    fine = {name: RUN_FAULTS[fault][0](grid) for name, grid in fine.items()}
    with pytest.raises(StudyError, match=r"has 0 that can be used. Excluded run0: .*units"):
        train(Study.from_grids(coarse, fine))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 1000], (1, 2)),
        ([1, 1e3, 1e6], (1, 1e6)),
        ([1e-5, 1, 2, 3, 25, 1e4, np.nan, 0], (1, 25)),
        ([1, 1e9], (0, np.inf)),
    ],
)
def test_inlier_range_ends_at_the_first_wide_gap(values, expected):
    assert find_inlier_range(values, min_gap=10) == expected


def test_named_extensive_field_may_shrink_with_the_cells():
    coarse, fine = solve_study(3)
    for grid in (*coarse.values(), *fine.values()):
        grid.point_data["FORC"] = grid["flow"] / grid.n_points**2
    assert load_training_data(Study.from_grids(coarse, fine), ["FORC"]).exclusions == []
