"""One outlier rule for samples of any size, however many orders of magnitude they span."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from supermesh_core.mesh.cells import Array

MIN_SAMPLE_SIZE = 3  # fewer values have no majority


def find_inlier_range(
    values: ArrayLike, min_gap: float, is_trusted: Array | None = None, half_suffices: bool = False
) -> tuple[float, float]:
    """The lowest and highest of the positive `values` that are not outliers.

    A cluster starts as the range of the trusted values or, if there are none, as the narrowest
    range that holds a majority (or half, if `half_suffices`). It grows to the next value on either
    side while their ratio is at most `min_gap` times the largest ratio between neighbours in the
    initial cluster. So a sample that is spread evenly over many orders of magnitude has no outlier.
    Values that are not positive and finite are ignored.
    """
    values = np.asarray(values, float)
    is_valid = np.isfinite(values) & (values > 0)
    ordered = np.sort(values[is_valid])
    if is_trusted is not None and len(trusted := values[is_valid & is_trusted]):
        start, end = np.searchsorted(ordered, [trusted.min(), trusted.max()])
    elif len(ordered) >= MIN_SAMPLE_SIZE:
        width = (len(ordered) - half_suffices) // 2
        start = np.argmin(ordered[width:] / ordered[:-width])
        end = start + width
    else:
        return 0.0, np.inf
    gaps = ordered[1:] / ordered[:-1]
    breaks = np.flatnonzero(gaps > min_gap * gaps[start:end].max(initial=1))
    first = breaks[breaks < start].max(initial=-1) + 1
    last = breaks[breaks >= end].min(initial=len(gaps))
    return float(ordered[first]), float(ordered[last])


def format_range(lower: float, upper: float) -> str:
    lower_text, upper_text = f"{lower:.3g}", f"{upper:.3g}"
    return lower_text if lower_text == upper_text else f"{lower_text} to {upper_text}"
