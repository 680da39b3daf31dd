"""The change of a run between two written times, which shows whether it has converged."""

from __future__ import annotations

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataSet, vtkMultiBlockDataSet

from supermesh_core.grids import arrays
from supermesh_core.predictors.metrics import compute_relative_error

_MIN_RELATIVE_SPREAD = 1e-4  # a field with a smaller one is uniform, and changes by round-off


def record_changes(data: vtkMultiBlockDataSet, reference: vtkMultiBlockDataSet) -> None:
    """Add each cell array's relative L2 difference from `reference` to the field data of `data`.

    Only the volumes, which are the top-level leaves, are compared.
    """
    changes: dict[str, float] = {}
    for index in range(data.GetNumberOfBlocks()):
        volumes = data.GetBlock(index), reference.GetBlock(index)
        if not all(isinstance(volume, vtkDataSet) for volume in volumes):
            continue
        current, other = (arrays.get_arrays(volume, "cell") for volume in volumes)
        for name in sorted(n for n in current if n in other and arrays.is_real(current[n])):
            values, other_values = map(arrays.view_values, (current[name], other[name]))
            is_varying = np.ptp(values, 0).max() > _MIN_RELATIVE_SPREAD * abs(values).max()
            if values.shape == other_values.shape and is_varying:
                change = compute_relative_error(other_values, values)
                changes[name] = max(changes.get(name, 0), change)
    arrays.write_field_numbers(data, arrays.CHANGE, changes)
