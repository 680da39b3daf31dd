"""Colour legends and number formats, shared by the viewer and the figures."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize

from supermesh_core.mesh.cells import Array

COLOUR_MAPS = ("viridis", "turbo", "inferno", "cividis", "coolwarm")
ERROR_SCALES = ("signed", "absolute", "log")
_LOG_DECADE_COUNT = 4
_MAX_DIGIT_COUNT = 15


def format_number(value: float, digit_count: int = 3) -> str:
    """Round `value` to `digit_count` significant digits, with a short exponent such as `1.5e8`."""
    rounded = float(f"{value:.{digit_count}g}") + 0.0  # the sum turns -0 into 0
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{rounded:.{max(digit_count, 5)}g}")


def count_offset_digits(values: Array) -> int:
    """Return the number of leading digits that `values` share: log10(max |values| / range).

    A pressure between 101,300 and 101,400 needs these in addition to its significant digits.
    """
    low, high = np.nanmin(values), np.nanmax(values)
    ratio = max(abs(low), abs(high)) / (high - low) if high > low else 1
    return int(np.clip(np.log10(ratio), 0, _MAX_DIGIT_COUNT - 4))


def format_ticks(ticks: Array) -> list[str]:
    """Format `ticks` with enough digits to distinguish them."""
    digit_count = 3 + count_offset_digits(ticks)
    return [format_number(tick, digit_count) for tick in ticks]


class Legend(NamedTuple):
    """A colour scale. `data_range` is the minimum and maximum of the values drawn with it."""

    label: str
    colours: ScalarMappable
    data_range: tuple[float, float]

    def compute_ticks(self, tick_count: int) -> tuple[Array, list[str]]:
        """Return evenly spaced ticks and their labels. An end that clips values has ≤ or ≥."""
        norm = self.colours.norm
        assert isinstance(norm, Normalize)
        ticks = np.asarray(norm.inverse(np.linspace(0, 1, tick_count)))
        ticks[[0, -1]] = norm.vmin, norm.vmax
        labels = format_ticks(ticks)
        if self.data_range[0] < ticks[0]:
            labels[0] = f"≤ {labels[0]}"
        if self.data_range[1] > ticks[-1]:
            labels[-1] = f"≥ {labels[-1]}"
        return ticks, labels

    def normalize_values(self, values: Array) -> Array:
        """Return each value's position on the legend, from 0 to 1. NaN stays NaN."""
        norm = self.colours.norm
        fractions = norm(np.clip(values, norm.vmin, norm.vmax))
        return np.ma.filled(fractions, np.nan).astype(np.float32)


def build_value_legend(label: str, values: Array, colour_map: str) -> Legend:
    """Return a legend that spans `values`; for a constant, from zero to that constant."""
    low, high = data_range = _compute_range(values)
    if low == high:
        low, high = (min(low, 0), max(high, 0)) if low else (0, 1)
    return Legend(label, ScalarMappable(Normalize(low, high), colour_map), data_range)


def build_error_legend(
    label: str, errors: Array, scale: str, reference_errors: Array | None = None
) -> Legend:
    """Return a legend for `errors` on one of `ERROR_SCALES`.

    It ends at the largest absolute value of `reference_errors`, by default that of `errors`.
    """
    limit = np.nanmax(np.abs(errors if reference_errors is None else reference_errors))
    limit = float(limit) or 1.0
    if scale == "signed":
        colours = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
    elif scale == "log":
        colours = ScalarMappable(LogNorm(limit / 10**_LOG_DECADE_COUNT, limit), "YlOrRd")
    else:
        colours = ScalarMappable(Normalize(0, limit), "YlOrRd")
    return Legend(label, colours, _compute_range(errors))


def _compute_range(values: Array) -> tuple[float, float]:
    return float(np.nanmin(values)), float(np.nanmax(values))
