from dataclasses import replace

import numpy as np
import pytest
from studies import save_study, solve_case

from supermesh_core import Model, suggest
from supermesh_core.errors import StudyError
from supermesh_core.study.study import Study
from supermesh_core.training.suggestion import select_runs


def test_suggestions_spread_over_the_runs_and_avoid_the_pairs(tmp_path):
    save_study(tmp_path, {str(index): solve_case(index / 29, "coarse") for index in range(30)}, {})
    low, middle, high = sorted(map(int, suggest(tmp_path, 3)))
    assert low < 8 < 11 < middle < 18 < 21 < high
    for index in (1, 5, 9):
        (tmp_path / "fine" / f"{index}.vtu").write_text("never read")
    assert int(*suggest(tmp_path, 1)) > 18
    assert set(suggest(tmp_path, 27)) == {str(index) for index in range(30)} - {"1", "5", "9"}
    with pytest.raises(StudyError, match="has 27 with no fine result"):
        suggest(tmp_path, 28)


def test_faulty_and_duplicated_runs_are_not_suggested(caplog):
    coarse = {str(index): solve_case(index / 5, "coarse") for index in range(6)}
    coarse["0"]["heat"][7] = 1e5
    coarse["paired"] = coarse["5"]
    study = Study.from_grids(coarse, {"paired": solve_case(1, "fine")})
    assert sorted(suggest(study, 4)) == ["1", "2", "3", "4"]
    assert [message.split(":")[0] for message in caplog.messages] == ["Excluded 0", "Excluded 5"]
    with pytest.raises(StudyError, match=r"4 with no fine result can be used. Excluded 0"):
        suggest(study, 5)


def test_runs_with_a_high_expected_error_are_preferred():
    features, errors = np.linspace(0, 1, 40)[:, None] * [1, 1], np.ones(40)
    assert select_runs(features, [], 3, 5 * errors) == select_runs(features, [], 3)
    errors[30:] = 10
    first, *others = select_runs(features, [], 3, errors)
    assert first >= 30
    assert min(abs(first - other) for other in others) > 2


def test_expected_error_of_the_model_decides_the_suggestion(caplog):
    class UncertainModel(Model):
        def compute_result(self, coarse, **options):
            result = super().compute_result(coarse, **options)
            is_marked = coarse.volume.GetFieldData().HasArray("uncertain")
            return replace(result, expected_errors={"heat": 0.5 if is_marked else 0.01})

    coarse = {str(index): solve_case(index / 8, "coarse") for index in range(9)}
    coarse["8"].field_data["uncertain"] = [1]
    study = Study.from_grids(coarse)
    assert suggest(study, 1, UncertainModel("mock", None)) == ["8"] != suggest(study, 1)
    assert suggest(study, 1, "interpolation") == suggest(study, 1)
    assert "gives no expected error" in caplog.text
