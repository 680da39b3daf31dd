"""A field's size is checked unless the runs show a linear problem."""

from dataclasses import replace

import numpy as np
import pytest
from array_studies import build_square, build_wave_data, build_wave_run

from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.fields import Field
from supermesh_core.training.dataset import Pair
from supermesh_core.training.linearity import obeys_hookes_law
from supermesh_core.training.statistics import compute_statistics

FIELDS = (Field("u", "point", 1),)


def build_pair(name, load, phase, phase_per_load=0.0, gain_per_load=0.0):
    phase += phase_per_load * load
    coarse = build_wave_run(build_square(6), phase, 0.7 * load)
    fine = build_wave_run(build_square(9), phase, load * (1 + gain_per_load * load))
    return replace(Pair.from_runs(name, coarse, fine), case=name.split("@")[0])


def accepts_large_load(pairs):
    statistics = compute_statistics(replace(build_wave_data(), pairs=pairs), FIELDS, "study", 0)
    descriptor = build_pair("large", 100, 0.2).coarse.build_descriptor(FIELDS, (0, 1), "ensemble")
    violation = statistics.compute_input_range(uses_ensemble=True).find_violation(descriptor)
    assert violation is None or violation.startswith("the size of 'u'")
    return violation is None


@pytest.mark.parametrize("nonlinearity", [{}, {"phase_per_load": 0.2}, {"gain_per_load": 0.05}])
@pytest.mark.parametrize("separator", ["@", "-"])
def test_size_counts_unless_load_steps_or_cases_scale(separator, nonlinearity):
    pairs = [
        build_pair(f"{phase}{separator}{load}", load, phase, **nonlinearity)
        for phase in (0, 0.2, 0.4)
        for load in (1, 2, 4)
    ]
    assert accepts_large_load(pairs) == (not nonlinearity)


def test_size_counts_if_all_runs_have_one_load():
    assert not accepts_large_load([build_pair(str(phase), 1, phase) for phase in (0, 0.2, 0.4)])


def test_hookes_law_holds_for_elastic_stress_but_not_beyond_yield():
    mesh = build_square(12)
    nodes, (x, y, _) = MeshPair(mesh, mesh, "point", (0, 1)).coarse, mesh.points.T
    displacement = np.column_stack([x * y, x**2])
    corners = mesh.cells.table
    edges, differences = (
        a[corners[:, 1:]] - a[corners[:, :1]] for a in (mesh.points, displacement)
    )
    (xx, xy), (yx, yy) = np.linalg.solve(edges[..., :2], differences).transpose(1, 2, 0)
    stress = np.column_stack([3 * xx + yy, xx + 3 * yy, xx + yy, xy + yx])
    stress = mesh.incidence.T @ stress / mesh.incidence.getnnz(0)[:, None]
    assert obeys_hookes_law(nodes, [displacement, stress])
    assert not obeys_hookes_law(nodes, [displacement, stress.clip(max=2)])
