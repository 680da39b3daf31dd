"""The band of a field that is constant in the coarse run."""

import numpy as np
import pytest
from shapes import build_box

from supermesh_core import Study, load_model, train
from supermesh_core.model.constant_fields import OnsetSample, fit_constant_band


def build_loaded_plate(load, level):
    """The coarse mesh yields from a load of 1.25, and the fine one from 1."""
    grid = build_box("quad", 6 if level == "coarse" else 12)
    x, y, _ = grid.points.T
    grid["stress"] = load * (0.8 if level == "coarse" else 1) * np.exp(-(x**2) - 2 * y**2)
    grid["plastic_strain"] = 1e-3 * (grid["stress"] - 1).clip(min=0)
    return grid


def test_band_contains_a_yield_that_only_the_fine_run_has(tmp_path):
    grids = {
        level: {str(load): build_loaded_plate(load, level) for load in (0.9, 1.4, 1.5, 1.7)}
        for level in ("coarse", "fine")
    }
    train(Study.from_grids(**grids), tmp_path / "plate.npz", steps=4, weights_only=True)
    model, fine = load_model(tmp_path / "plate.npz"), build_loaded_plate(1.2, "fine")
    result = model.predict(build_loaded_plate(1.2, "coarse"), fine, extrapolate=True)
    assert not result["plastic_strain"].any()
    np.testing.assert_allclose(result["plastic_strain_band"], 1e-3 * 0.2 * 1.4, rtol=1e-6)
    assert 0 < fine["plastic_strain"].max() < result["plastic_strain_band"].min()

    unloaded = model.predict(build_loaded_plate(0, "coarse"), fine, extrapolate=True)
    assert not unloaded["plastic_strain_band"].any()
    assert not unloaded["supermesh_expected_error"].any()


@pytest.mark.parametrize(
    ("samples", "expected"),
    [([(0, 0), (0, 0)], 0), ([(0, 5), (1, 3), (2, 9)], 5), ([(2, 9), (1, 3)], 3)],
)
def test_band_follows_the_pairs_nearest_to_the_onset(samples, expected):
    assert fit_constant_band([OnsetSample(*sample) for sample in samples]) == expected
