import numpy as np
import pytest

from supermesh_core.datasets import plates


def test_plate_without_holes_has_applied_stress():
    # Uniaxial stress s has the 2x2 deviator diag(-s/3, 2s/3).
    mesh = plates.build_plate_mesh(0.025, "coarse", holes=())
    np.testing.assert_allclose(plates.solve_von_mises(mesh, 90), 100e6 * (5 / 6) ** 0.5, rtol=1e-6)


def test_meshes_have_point_counts_of_paper():
    coarse, fine = (plates.build_plate_mesh(0.025, level) for level in ("coarse", "fine"))
    assert len(coarse.points) == 333
    assert len(fine.points) == pytest.approx(4053, abs=5)  # it depends on rounding in sin()


def test_elliptic_holes_preserve_area():
    area = plates.build_plate_mesh(0.04, "fine").build_grid().compute_cell_sizes()["Area"].sum()
    assert area == pytest.approx(0.125 - 6 * np.pi * 0.025**2, rel=1e-3)


def test_electric_field_integrates_to_two_volts_between_adjacent_holes():
    grid = plates.PROBLEMS["plate-poisson"].solve_run(0.025, "fine")
    for start, end in [((0.105, 0.25, 0), (0.145, 0.25, 0)), ((0.08, 0.175, 0), (0.08, 0.225, 0))]:
        line = grid.sample_over_line(start, end, resolution=50)
        assert line["electric_field"][1:-1].mean() * line.length == pytest.approx(2, rel=0.03)
