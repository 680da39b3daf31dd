"""The outcome of one prediction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkMultiBlockDataSet, vtkUnstructuredGrid

from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import BlockPath, build_tree
from supermesh_core.grids.cells import copy_shallow, extract_cells
from supermesh_core.grids.conversion import ConvertedGrid, get_part_indices
from supermesh_core.mesh.mesh import ASSOCIATIONS
from supermesh_core.model.inputs import Inputs
from supermesh_core.model.meshes import PreparedMeshes
from supermesh_core.model.patches import build_fine_patches

if TYPE_CHECKING:
    from supermesh_core.solver.convergence import HotSpot

_UNNAMED_PART = "mesh"


class Status(Enum):
    PREDICTED = "predicted"
    INTERPOLATED = "interpolated"
    EXTRAPOLATED = "extrapolated"


@dataclass(frozen=True)
class PredictionResult:
    """What `Model.compute_result` returns.

    Attributes
    ----------
    grid
        The fine mesh with all arrays, as `Model.predict` returns it.
    violation
        How the input is outside the model's range, if `status` is `EXTRAPOLATED`.
    predicted, interpolated
        The names of the arrays that the model predicted, and of the other transferred arrays.
    adjusted
        Those of `interpolated` that were derived from a predicted array or scaled to match one.
    omitted
        The arrays and blocks that `grid` lacks, and the cause.
    warnings
        A sentence for each parameter, and the time, that is outside its trained range.
    notes, hot_spots
        From a general model: lines on its method and findings, and the hot spots in those lines.
    predictors
        For each of `predicted`: "network", "regression", "network and regression", "solver" or
        "interpolation".
    expected_errors
        For each of `predicted`, a relative L2 error. Empty if the model has no estimate.
    split_grid
        `grid` with separate points for parts between which a field jumps, and with the arrays
        that only some parts have; those are NaN on the others.
    """

    grid: vtkUnstructuredGrid
    status: Status
    violation: str | None
    predicted: tuple[str, ...]
    interpolated: tuple[str, ...]
    adjusted: tuple[str, ...]
    omitted: Mapping[str, str]
    warnings: tuple[str, ...]
    predictors: Mapping[str, str]
    expected_errors: Mapping[str, float]
    split_grid: vtkUnstructuredGrid = field(repr=False)
    inputs: Inputs = field(repr=False)
    meshes: PreparedMeshes = field(repr=False)
    fine: ConvertedGrid = field(repr=False)
    notes: tuple[str, ...] = ()
    hot_spots: tuple[HotSpot, ...] = ()

    def list_messages(self, as_blocks: bool = False) -> list[str]:
        """Return the warnings, notes and expected errors, and what is omitted or interpolated.

        They describe `grid` or, with `as_blocks`, the result of `build_blocks`.
        """
        messages = [*self.warnings, *self.notes]
        if errors := self.expected_errors:
            entries = (f"{name} {errors[name]:.2%} ({self.predictors[name]})" for name in errors)
            messages.append(f"Expected error (relative L2): {', '.join(entries)}.")
        names = [name for name in self.interpolated if name not in self.adjusted]
        if self.predicted and names:
            messages.append(f"Only interpolated, not predicted: {', '.join(names)}.")
        if self.adjusted:
            messages.append(f"Made to agree with the predicted arrays: {', '.join(self.adjusted)}.")
        in_blocks = {f.source.name for f in self.inputs.other_fields if f.part_mask is not None}
        return messages + [
            f"Left out {name}: {cause}."
            for name, cause in self.omitted.items()
            if not (as_blocks and name in in_blocks)
        ]

    @property
    def patch_names(self) -> list[str]:
        """The patches that `build_blocks` adds to `grid`."""
        names = self.fine.patches or self.inputs.solution.converted.patches
        return [name for name in names if name not in self.omitted]

    def build_blocks(self) -> vtkMultiBlockDataSet:
        """Return a block for each part and patch, named and nested as in the input."""
        coarse, grid = self.inputs.solution, self.split_grid
        paths = {**coarse.converted.block_paths, **self.fine.block_paths}
        part_indices, leaves = get_part_indices(grid), dict[BlockPath, vtkUnstructuredGrid | None]()
        if part_indices is None:
            part_indices = np.zeros(grid.GetNumberOfCells(), int)
        for index, name in enumerate(self.fine.part_names or [_UNNAMED_PART]):
            part = copy_shallow(extract_cells(grid, part_indices == index))
            _remove_absent_arrays(part)
            leaves[paths.get(("part", name), (name,))] = part
        patches = build_fine_patches(coarse, self.meshes, grid, dict(self.fine.patches))
        # Under MPI, every rank needs the same tree.
        fine_names = [name for category, name in self.fine.block_paths if category == "patch"]
        for name in fine_names or self.patch_names:
            leaves[paths.get(("patch", name), (name,))] = patches.get(name)
        for patch in patches.values():
            patch.GetFieldData().ShallowCopy(grid.GetFieldData())
        tree = build_tree(leaves)
        tree.GetFieldData().ShallowCopy(grid.GetFieldData())
        return tree


def _remove_absent_arrays(part: vtkUnstructuredGrid) -> None:
    for association in ASSOCIATIONS:
        for name, array in arrays.get_arrays(part, association).items():
            if array.GetNumberOfTuples() and np.isnan(arrays.view_values(array)[0]).all():
                arrays.get_attributes(part, association).RemoveArray(name)
