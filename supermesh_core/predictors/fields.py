"""The fields of a model, and the scaling that removes load size and units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor, convert_like
from supermesh_core.mesh.mesh import Association

_MAX_CONSTANT_SPREAD = 1e-9  # relative to the mean; a smaller spread is rounding error


@dataclass(frozen=True)
class Field:
    """An array that a model predicts.

    Attributes
    ----------
    centred
        Its zero is arbitrary, as for a pressure, so its mean is subtracted before prediction.
    non_negative
        It is a scalar that was never negative in training.
    has_zero_boundary
        It stays zero on boundary facets where the coarse values are zero.
    """

    name: str
    association: Association
    components: int
    centred: bool = False
    non_negative: bool = False
    has_zero_boundary: bool = False

    @property
    def is_magnitude(self) -> bool:
        """Whether it is a non-negative scalar with a physical zero, such as von Mises stress."""
        return self.non_negative and not self.centred

    @classmethod
    def from_samples(cls, name: str, association: Association, samples: Sequence[Array]) -> Field:
        """Classify a field from its values, shape (nodes, components), in each training run."""
        component_count = samples[0].shape[1]
        is_scalar = component_count == 1
        non_negative = is_scalar and all(values.min() >= 0 for values in samples)
        # A magnitude comes within its range of zero; an absolute temperature does not.
        is_magnitude = non_negative and all(values.min() <= np.ptp(values) for values in samples)
        return cls(name, association, component_count, is_scalar and not is_magnitude, non_negative)


def compute_spread(values: Array) -> float:
    """Return sqrt(mean over components of the variance), for shape (nodes, components)."""
    return float(np.sqrt(values.var(axis=0).mean()))


def compute_significant_spread(values: Array, mean: Array | None = None) -> float:
    """Return `compute_spread`, or 0 for a constant field. `mean` saves computing it again."""
    spread, mean = compute_spread(values), values.mean(0) if mean is None else mean
    return 0.0 if spread <= _MAX_CONSTANT_SPREAD * np.abs(mean).max() else spread


@dataclass(frozen=True)
class Scaling:
    """The map (value - offset) / spread, from the coarse values of one run.

    `offsets` and `spreads` have an entry for each component of each field. A constant field has
    a spread of zero, and scales to zero.
    """

    fields: Sequence[Field]
    offsets: Array
    spreads: Array

    @classmethod
    def from_values(cls, fields: Sequence[Field], coarse: Sequence[Array]) -> Scaling:
        """Measure `coarse`, which has an array of shape (nodes, components) for each field."""
        offsets, spreads = [], []
        for field, values in zip(fields, coarse, strict=True):
            mean = values.mean(0)
            spread = compute_significant_spread(values, mean)
            offsets.append(mean * (field.centred or not spread))
            spreads.append(np.full(field.components, spread))
        return cls(fields, np.concatenate(offsets), np.concatenate(spreads))

    def scale_values(self, values: Sequence[Array]) -> Array:
        """Scale an array for each field, and concatenate them to shape (nodes, components)."""
        return (np.hstack(values) - self.offsets) / np.where(self.spreads, self.spreads, np.inf)

    def unscale_values(self, scaled: Tensor) -> list[Tensor]:
        """Invert `scale_values`."""
        fields = split_fields(self.fields, scaled)
        return [self.unscale_field(index, values) for index, values in enumerate(fields)]

    def unscale_field(self, field_index: int, scaled: Tensor, is_width: bool = False) -> Tensor:
        """Return one field's values, or with `is_width` their band, in float64 and its units."""
        offsets, spreads = (
            convert_like(split_fields(self.fields, array)[field_index], scaled)
            for array in (self.offsets, self.spreads)
        )
        return scaled * spreads if is_width else scaled * spreads + offsets


def split_fields(fields: Sequence[Field], concatenated: Tensor) -> list[Tensor]:
    """Split the last axis of `concatenated` into a view for each field."""
    bounds = accumulate((field.components for field in fields), initial=0)
    return [concatenated[..., start:stop] for start, stop in pairwise(bounds)]
