"""The data sets by name. A generator's module is imported only when it is used."""

from __future__ import annotations

from typing import NamedTuple


class DataSet(NamedTuple):
    """The function that solves a case, as `module:function`, and the study's default size."""

    solver_name: str
    case_count: int
    pair_count: int
    test_case_count: int


DATA_SETS = {
    "plate-angle": DataSet("plates:solve_angle", 200, 20, 100),
    "plate-geometry": DataSet("plates:solve_geometry", 200, 20, 100),
    "plate-poisson": DataSet("plates:solve_poisson", 200, 20, 100),
    "step": DataSet("step:solve_case", 50, 20, 10),
    "bracket": DataSet("bracket:solve_case", 50, 20, 10),
    "cylinder": DataSet("cylinder:solve_case", 5, 5, 3),
    "motorbike": DataSet("motorbike:solve_case", 9, 9, 5),
    "kolmogorov": DataSet("kolmogorov:solve_case", 10, 10, 3),
    "stress-2d": DataSet("general:solve_stress_2d", 800, 800, 90),
    "stress-3d": DataSet("general:solve_stress_3d", 700, 700, 45),
    "field-2d": DataSet("general:solve_field_2d", 600, 600, 90),
}
