"""Predicted fields, adjusted to what a finite-volume solver needs in order to start from them."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from supermesh_core.grids.arrays import BAND
from supermesh_core.mesh.cells import Array

# Fields that solvers divide by, or take the root or logarithm of.
_POSITIVE_FIELD = re.compile(
    r"(k|epsilon|omega|nuTilda|nut|mut|v2|kl|kt|gammaInt|ReThetat|T|rho|p)(\..+)?"
)
_VOLUME_FRACTION = re.compile(r"alpha\..+|alpha\d")
_K_EXPONENTS = {"epsilon": 2, "omega": 1}  # n in nut = C k^n / FIELD
_MAX_CONSTANT_VARIATION = 0.01


def clip_values(name: str, values: Array, coarse: Mapping[str, Array]) -> Array:
    """Limit volume fractions to [0, 1], and give a positive field its coarse minimum if <= 0."""
    if _VOLUME_FRACTION.fullmatch(name):
        return values.clip(0, 1)
    if _POSITIVE_FIELD.fullmatch(name) and name in coarse and np.nanmin(coarse[name]) > 0:
        return np.where(values <= 0, np.nanmin(coarse[name]), values)
    return values


def reconcile_dissipation(
    fine: Mapping[str, Array], coarse: Mapping[str, Array]
) -> dict[str, Array]:
    """Return `epsilon` or `omega`, combined with the estimate C k^n / nut of the same field.

    The solver recomputes `nut` from this field, whose peaks at walls leave it with large relative
    errors elsewhere. The two estimates are averaged in logarithms, each weighted by the inverse
    square of its relative band. The result is empty unless all three fields have bands, and C is
    constant in the coarse run.
    """
    adjusted = {}
    for name, exponent in _K_EXPONENTS.items():
        keys = name, "k", "nut"
        if not all(key + BAND in fine and key in coarse for key in keys):
            continue
        with np.errstate(all="ignore"):
            constants = coarse[name] * coarse["nut"] / coarse["k"] ** exponent
            low, constant, high = np.nanpercentile(constants, [1, 50, 99])
            values, k, nut = (clip_values(key, fine[key], coarse) for key in keys)
            variance = (fine[name + BAND] / values) ** 2
            other = (exponent * fine["k" + BAND] / k) ** 2 + (fine["nut" + BAND] / nut) ** 2
            ratios = (constant * k**exponent / nut / values) ** (variance / (variance + other))
        if high - low < _MAX_CONSTANT_VARIATION * constant:
            adjusted[name] = np.where(np.isfinite(ratios) & (ratios > 0), values * ratios, values)
    return adjusted
