"""Recognising a "fine run" that is only the coarse run mapped onto the fine mesh."""

from __future__ import annotations

import numpy as np
import pyvista as pv

from supermesh_core.grids.cells import copy_structure
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.mesh.upsampler import Upsampler
from supermesh_core.study.runs import GridRun
from supermesh_core.study.screening.measures import ROUND_OFF

_MIN_MATCHING_FRACTION, _MIN_NODE_COUNT, _MIN_DISTINCT_VALUES = 0.5, 10, 8


def detect_interpolation(
    run: GridRun, name: str, meshes: MeshPair, rows: Array, upsampler: Upsampler, sampled: Array
) -> bool | None:
    """Whether the fine values `sampled` at `rows` are a common interpolation of a coarse field.

    Returns None if the field `name` of `run` cannot tell, because interpolating it is exact.
    """
    coarse = meshes.coarse.gather_values(run.values[name])
    tolerance = ROUND_OFF * np.abs(coarse).max()
    nearest, weighted = coarse[upsampler.neighbours[:, 0]], upsampler.build_matrix() @ coarse
    # In uniform regions and at shared nodes, a solved run matches every scheme too.
    is_sensitive = np.abs(nearest - weighted).max(1) > 30 * tolerance
    if is_sensitive.sum() < _MIN_NODE_COUNT or _is_trivial(meshes, coarse, tolerance):
        return None
    frame = meshes.fine.frame
    points = np.tile(frame.origin, (len(rows), 1))
    points[:, list(frame.axes)] += meshes.fine.positions[:, rows].T * frame.length
    grid = pv.wrap(copy_structure(run.grid_mesh.grid), validate=False)
    if meshes.coarse.association == "cell":
        grid.cell_data["on_points"] = run.values[name]
        grid = grid.cell_data_to_point_data()
        grid.cell_data["on_cells"] = run.values[name]
    else:
        grid.point_data["on_points"] = run.values[name]
    probed = pv.PolyData(points).sample(grid)
    candidates = [nearest, weighted]
    candidates += [probed[key].reshape(sampled.shape) for key in grid.array_names]
    return any(
        (np.abs(values - sampled).max(1) <= tolerance)[is_sensitive].mean() > _MIN_MATCHING_FRACTION
        for values in candidates
    )


def _is_trivial(meshes: MeshPair, values: Array, tolerance: float) -> bool:
    """Whether `values` are piecewise constant or linear in space."""
    basis = np.column_stack([np.ones(len(values)), meshes.coarse.positions.T])
    residuals = values - basis @ np.linalg.lstsq(basis, values, rcond=None)[0]
    is_linear = np.abs(residuals).max() <= 10 * tolerance
    return is_linear or len(np.unique(values)) < _MIN_DISTINCT_VALUES
