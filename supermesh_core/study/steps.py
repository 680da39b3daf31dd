"""Matching the time steps and modes of a coarse and a fine run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyvista as pv
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.io.formats.protocol import StepInfo

_TIME_TOLERANCE = 1e-3  # relative to the shortest time step


def pair_steps(coarse: Sequence[StepInfo], fine: Sequence[StepInfo]) -> dict[int, int]:
    """The index of the fine step with the time, or the mode number, of each coarse step."""
    coarse_times, fine_times = (
        np.array([np.nan if step.mode_number else step.time for step in steps])
        for steps in (coarse, fine)
    )
    intervals = np.abs(np.concatenate([np.diff(coarse_times), np.diff(fine_times)]))
    intervals = intervals[intervals > 0]
    tolerance = _TIME_TOLERANCE * intervals.min() if len(intervals) else 0
    matches = np.abs(np.subtract.outer(coarse_times, fine_times)) <= tolerance
    partners = {int(row): int(column) for row, column in np.argwhere(matches)}
    for number in {step.mode_number for step in coarse} - {None}:
        coarse_indices, fine_indices = (
            [index for index, step in enumerate(steps) if step.mode_number == number]
            for steps in (coarse, fine)
        )
        partners |= dict(zip(coarse_indices, fine_indices, strict=False))
    return partners


def negate_signed_arrays(data: vtkDataObject) -> vtkDataObject:
    """A copy of `data` with its real arrays negated, except scalars that are magnitudes."""
    copy = pv.wrap(data, validate=False).copy()
    for block in (
        copy.recursive_iterator(skip_none=True) if isinstance(copy, pv.MultiBlock) else [copy]
    ):
        for values in (*block.point_data.values(), *block.cell_data.values()):
            if values.dtype.kind == "f" and (values.ndim > 1 or (values < 0).any()):
                values *= -1
    return copy
