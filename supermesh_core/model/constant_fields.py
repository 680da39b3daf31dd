"""The error band of a field that is constant in the coarse run, and may vary in the fine one.

Other bands are proportional to the coarse field's spread, which is zero here. An example is plastic
strain at a load under which only the fine mesh yields.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.model.inputs import Inputs
from supermesh_core.predictors.fields import Field, compute_significant_spread
from supermesh_core.predictors.pipeline import FieldPrediction


class OnsetSample(NamedTuple):
    """One field in one pair: its coarse spread, and the largest change of a component's extreme."""

    spread: float
    extreme_change: float

    @classmethod
    def from_values(cls, coarse: Array, fine: Array) -> OnsetSample:
        """Both arrays have shape (nodes, components)."""
        change = np.abs([fine.min(0) - coarse.min(0), fine.max(0) - coarse.max(0)]).max()
        return cls(compute_significant_spread(coarse), float(change))


def fit_constant_band(samples: Sequence[OnsetSample]) -> float:
    """Return the largest `extreme_change` up to the least spread above zero.

    The constant pairs alone may all lie far below the onset; the next pair lies beyond it.
    """
    limit = min((sample.spread for sample in samples if sample.spread), default=0.0)
    return max(sample.extreme_change for sample in samples if sample.spread <= limit)


def apply_constant_bands(
    prediction: FieldPrediction, fields: Sequence[Field], inputs: Inputs
) -> FieldPrediction:
    """Return `prediction` with the model's `constant_bands` for those `fields` that are constant.

    A run in which no array varies is an initial or unloaded state, and has no error.
    """
    if not (prediction.constant_indices and inputs.trained and prediction.bands):
        return prediction
    sources = [*inputs.model_fields.values(), *(other.source for other in inputs.other_fields)]
    if not any(compute_significant_spread(source.values) for source in sources):
        return prediction._replace(expected_errors=[0.0] * len(prediction.expected_errors))
    bands = list(prediction.bands)
    for index in prediction.constant_indices:
        bands[index] = bands[index] + inputs.trained.constant_bands.get(fields[index].name, 0.0)
    return prediction._replace(bands=bands)
