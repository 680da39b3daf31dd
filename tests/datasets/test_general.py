import numpy as np
import pytest
from scipy.spatial import cKDTree

from supermesh_core.datasets import general
from supermesh_core.datasets.case import Case
from supermesh_core.datasets.profiles import TRAINING_FAMILIES
from supermesh_core.datasets.reference_problems import REFERENCE_PROBLEMS
from supermesh_core.predictors.metrics import compute_relative_error


@pytest.mark.parametrize(
    "name", [name for name, problem in REFERENCE_PROBLEMS.items() if "2d" in problem.model]
)
def test_reference_problem_converges_to_known_peak(name):
    problem = REFERENCE_PROBLEMS[name]
    coarse_peak, fine_peak = (
        problem.solve_on_mesh(problem.build_mesh(count)).point_data.values()[0].max()
        for count in (64, 256)
    )
    assert (4 * fine_peak - coarse_peak) / 3 == pytest.approx(problem.peak, rel=0.025)


@pytest.mark.parametrize(
    ("solve_case", "indices"),
    [
        (general.solve_stress_2d, range(6)),
        (general.solve_field_2d, range(6)),
        (general.solve_stress_3d, [6]),
    ],
)
def test_random_body_has_same_loads_on_both_meshes(solve_case, indices):
    errors = []
    for index in indices:
        solve_case(case := Case(index))
        for coarse, fine in zip(*case.results.values(), strict=True):
            (coarse_values,), (fine_values,) = coarse.point_data.values(), fine.point_data.values()
            nearest_indices = cKDTree(fine.points).query(coarse.points)[1]
            errors.append(compute_relative_error(coarse_values, fine_values[nearest_indices]))
    assert 0.02 < np.median(errors) < 0.4
    assert max(errors) < 0.7


def test_test_cases_exclude_training_families():
    for index, family in enumerate(("spanners", "wheels", "keyholes")):
        general.solve_field_2d(case := Case(index, is_test=True, levels=("coarse",)))
        assert case.record["family"] == family
        assert family not in TRAINING_FAMILIES
