"""What a model stores of its training pairs, so that a quantity can be named after training."""

from __future__ import annotations

from dataclasses import dataclass

from supermesh_core.mesh.cells import Array

LEVEL_COUNT = 3  # coarse; predicted by weights that were not fitted to the pair; fine


@dataclass(frozen=True)
class PairRecords:
    """Arrays with a row per pair. NaN marks a value that a pair lacks.

    Attributes
    ----------
    parameter_names, parameters
        Shape (parameters,) and (pairs, parameters).
    reduction_keys, reductions
        The array, function and region of each column, shape (columns, 3), and the values, shape
        (pairs, levels, columns). A key has adjacent columns: the magnitude, then the components.
    sample_positions
        Nodes of the fine meshes, shape (pairs, samples, 3).
    sample_keys, samples
        The array of each column, and the values, shape (pairs, levels, samples, columns).
    is_subsampled
        Whether the size limit left too few nodes to resolve the correction, shape ().
    """

    parameter_names: Array
    parameters: Array
    reduction_keys: Array
    reductions: Array
    sample_positions: Array
    sample_keys: Array
    samples: Array
    is_subsampled: Array

    def __post_init__(self) -> None:
        pair_count, sample_count = self.sample_positions.shape[:2]
        parameter_count, column_count = len(self.parameter_names), len(self.reduction_keys)
        layouts = {
            "parameter_names": ("U", (parameter_count,)),
            "parameters": ("f", (pair_count, parameter_count)),
            "reduction_keys": ("U", (column_count, 3)),
            "reductions": ("f", (pair_count, LEVEL_COUNT, column_count)),
            "sample_positions": ("f", (pair_count, sample_count, 3)),
            "sample_keys": ("U", (len(self.sample_keys),)),
            "samples": ("f", (pair_count, LEVEL_COUNT, sample_count, len(self.sample_keys))),
            "is_subsampled": ("b", ()),
        }
        for name, expected in layouts.items():
            array = getattr(self, name)
            if (found := (array.dtype.kind, array.shape)) != expected:
                raise ValueError(f"records/{name} has type and shape {found}, expected {expected}")
