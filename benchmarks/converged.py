"""The general models' peaks against converged CalculiX solutions. Run it again to resume."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyvista as pv
from common import Options, print_heading, print_row, run_tables
from converged_parts import CALIBRATION_PARTS, DEVELOPMENT_PARTS, TEST_PARTS

from supermesh_core import load_model
from supermesh_core.datasets.calculix_jobs import Part, run_job
from supermesh_core.errors import OutOfRangeError
from supermesh_core.io.results import read_result
from supermesh_core.mesh.cells import Array
from supermesh_core.study.evaluation.baselines import recover_patches
from supermesh_core.study.evaluation.comparison import Comparison

FIELD = "STRESS_Mises"
SOLID_ELEMENTS = ["C3D8", "C3D8I", "C3D20R", "C3D8R", "C3D6", "C3D20", "C3D15"]
PLANE_ELEMENTS = ["CPE3", "CPS3", "CPE4", "CPS6", "CPS4", "CPE8R", "CPS8"]
METHODS = ["coarse", "patch recovery", "quadratic", "network", "SuperMesh"]


def solve_job(options: Options, name: str, part: Part, element: str, *arguments: Any) -> pv.DataSet:
    """`arguments` are the last ones of `run_job`; the first names the file."""
    path = (
        options.work_directory / "converged" / f"{name}-{element}-{arguments[0]}".replace(" ", "-")
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.with_suffix(".frd").exists():
        run_job(part, element, path, *arguments)
    return pv.wrap(read_result(path.with_suffix(".frd")))


def find_peak(grid: pv.DataSet, part: Part, values: Array | None = None) -> tuple[float, int]:
    values = (grid[FIELD] if values is None else values.ravel()) * part.hot_spot(*grid.points.T)
    return float(values.max()), int(values.argmax())


def compute_reference(options: Options, name: str, part: Part, element: str) -> list[float]:
    """Return the peaks on quadratic meshes that are graded ever more around the previous peak."""
    element = {"C3D": "C3D10", "CPE": "CPE6", "CPS": "CPS6"}[element[:3]]
    if element == "CPS6":  # a thin layer, for true plane stress
        part = replace(part, thickness=0.01)

    def solve_graded() -> list[float]:
        grid, peaks = solve_job(options, name, part, element, 15), []
        for index, divisor in enumerate([8, 20] if element == "C3D10" else [20, 60]):
            peak, point = find_peak(grid, part)
            centres = grid.points[[point]]
            if element != "C3D10":
                centres = grid.points[grid[FIELD] * part.hot_spot(*grid.points.T) > 0.95 * peak]
            grid = solve_job(
                options, name, part, element, 17 + index, (centres, part.cell_size / divisor)
            )
            is_near = (
                np.linalg.norm(grid.points[:, None] - centres, axis=2).min(1) < 0.5 * part.cell_size
            )
            grid[FIELD] = grid[FIELD] * is_near
            peaks.append(find_peak(grid, part)[0])
        return peaks

    return options.get_cached_result(f"reference-{name}-{element}", solve_graded)


def list_jobs(parts: Mapping[str, Part]) -> Iterator[tuple[str, str, int]]:
    """Yield each job's part, element type and cells per circle. The types take turns."""
    for index, (name, part) in enumerate(parts.items()):
        yield from [(name, "C3D4", 8), (name, "C3D4", 14), (name, "C3D10", 8)]
        if part.thickness:
            yield from ((name, SOLID_ELEMENTS[(2 * index + i) % 7], 12) for i in range(2))
            if all(first < 3 or not value for _, first, _, value in part.supports):
                yield from ((name, PLANE_ELEMENTS[(2 * index + i) % 7], 12) for i in range(2))


def score_job(
    options: Options, name: str, part: Part, element: str, count: int
) -> dict[str, float]:
    """Return each method's peak, and SuperMesh's band and CPU time. A refusal has no peak."""
    coarse = solve_job(options, name, part, element, count)
    model = load_model("stress-3d" if element.startswith("C3D") else "stress-2d")
    scores = {"coarse": find_peak(coarse, part)[0]}
    if element == "C3D4":
        scores["quadratic"] = find_peak(solve_job(options, name, part, "C3D10", count), part)[0]
    equivalent = coarse.copy()
    equivalent.clear_data()
    equivalent[FIELD] = coarse[FIELD]
    for method, grid in (("SuperMesh", coarse), ("network", equivalent)):
        start = time.process_time()
        try:
            comparison = Comparison(model, grid, None, extrapolate=False)
        except OutOfRangeError:
            continue
        scores[f"{method} seconds"] = time.process_time() - start
        fine = pv.wrap(comparison.prediction)
        scores[method], point = find_peak(fine, part)
        scores[f"{method} band"] = float(fine[f"{FIELD}_band"][point])
        if method == "SuperMesh":
            meshes = comparison[FIELD].meshes
            values = meshes.coarse.gather_values(comparison[FIELD].coarse)
            variants = (recover_patches(meshes, values, is_mean) for is_mean in (False, True))
            peaks = [find_peak(fine, part, meshes.fine.scatter_values(v))[0] for v in variants]
            converged = compute_reference(options, name, part, element)[1]
            scores["patch recovery"] = min(peaks, key=lambda peak: abs(peak - converged))
    return scores


def print_table(parts: Mapping[str, Part], options: Options) -> None:
    print_heading("part", "element", "converged", "last change", *METHODS, "band", "seconds")
    groups: dict[str, list[dict[str, float]]] = {}
    for name, element, count in list(list_jobs(parts))[: 1 if options.is_quick else None]:
        previous, peak = compute_reference(options, name, parts[name], element)
        scores = options.get_cached_result(
            f"converged-{name}-{element}-{count}",
            partial(score_job, options, name, parts[name], element, count),
        )
        errors = {method: scores[method] / peak - 1 for method in METHODS if method in scores}
        cells = [f"{errors[method]:+.1%}" if method in errors else "" for method in METHODS]
        band, seconds = (
            scores.get("SuperMesh band", np.nan),
            scores.get("SuperMesh seconds", np.nan),
        )
        print_row(
            name,
            f"{element} {count}",
            f"{peak:.1f}",
            f"{peak / previous - 1:+.1%}",
            *cells,
            f"{band / peak:.1%}",
            f"{seconds:.1f}",
        )
        for method in {"SuperMesh", "network"} & set(errors):
            errors[f"{method} in band"] = abs(scores[method] - peak) <= scores[f"{method} band"]
        group = "C3D4" if element == "C3D4" else "other solids" if "C3D" in element else "plane"
        groups.setdefault(group, []).append(errors)
    columns = [*METHODS, "SuperMesh in band", "network in band"]
    print_heading("elements", "jobs", *(f"{c} (jobs)" for c in columns), "SuperMesh's worst")
    for group, rows in groups.items():
        values = [np.abs([row[column] for row in rows if column in row]) for column in columns]
        cells = [f"{v.mean():.1%} ({len(v)})" if len(v) else "" for v in values]
        print_row(group, len(rows), *cells, f"{values[len(METHODS) - 1].max(initial=0):.1%}")


if __name__ == "__main__":
    run_tables(
        __doc__,
        {
            "test": partial(print_table, TEST_PARTS),
            "development": partial(print_table, DEVELOPMENT_PARTS),
            "calibration": partial(print_table, CALIBRATION_PARTS),
        },
    )
