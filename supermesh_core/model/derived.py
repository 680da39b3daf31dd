"""Scalars that derive from a vector or tensor in the input, and so must in the output."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.predictors.constraints import compute_trace, compute_von_mises, scale_tensor

_SAMPLE_SIZE = 2000
_ROUND_OFF, _RANGE_TOLERANCE = 2e-5, 2e-3  # solvers' text output has six digits
_MIN_MATCHING_FRACTION = 0.98  # a signed value can take either sign where the trace is round-off
_MAX_HYDROSTATIC_FACTOR = 2.0
# By component count, the column of each entry of the 3 x 3 matrix; -1 is a zero entry.
_MATRIX_COLUMNS = {4: [0, 3, -1, 3, 1, -1, -1, -1, 2], 6: [0, 3, 5, 3, 1, 4, 5, 4, 2], 9: range(9)}


def compute_principal_values(tensor: Array) -> Array:
    """Return the eigenvalues of the symmetric part in ascending order, shape (n, 3)."""
    matrices = np.pad(tensor, ((0, 0), (0, 1)))[:, _MATRIX_COLUMNS[tensor.shape[1]]].reshape(
        -1, 3, 3
    )
    return np.linalg.eigvalsh((matrices + matrices.swapaxes(1, 2)) / 2)


def compute_signed_von_mises(tensor: Array) -> Array:
    return np.where(compute_trace(tensor) < 0, -1, 1) * compute_von_mises(tensor)[:, 0]


Formula = Callable[[Array], Array]
_VECTOR_FORMULAS: dict[str, Formula] = {"magnitude": lambda values: np.linalg.norm(values, axis=1)}
_TENSOR_FORMULAS: dict[str, Formula] = {
    "von Mises value": lambda values: compute_von_mises(values)[:, 0],
    "equivalent strain": lambda values: compute_von_mises(values)[:, 0] * (2 / 3),
    "signed von Mises value": compute_signed_von_mises,
    "signed equivalent strain": lambda values: compute_signed_von_mises(values) * (2 / 3),
    "lowest principal value": lambda values: compute_principal_values(values)[:, 0],
    "middle principal value": lambda values: compute_principal_values(values)[:, 1],
    "highest principal value": lambda values: compute_principal_values(values)[:, 2],
    "Tresca value": lambda values: np.ptp(compute_principal_values(values), axis=1),
    "largest shear": lambda values: np.ptp(compute_principal_values(values), axis=1) / 2,
    "trace": compute_trace,
    "mean normal value": lambda values: compute_trace(values) / 3,
    "pressure": lambda values: compute_trace(values) / -3,
}
# Non-negative, and proportional to a positive factor on the source.
_NORMS = ("magnitude", "von Mises value", "equivalent strain", "Tresca value", "largest shear")


class Derivation(NamedTuple):
    """A scalar is `formula(source)`; `description` names that function."""

    source_name: str
    description: str
    formula: Formula

    def scale_source(self, source: Array, scalar: Array) -> Array | None:
        """Return the source scaled to give `scalar`, or None if the formula is no norm.

        Scaling a whole tensor keeps a free surface free of traction. Its hydrostatic part is
        scaled by at most 2, since the factor is unbounded where the deviator vanishes.
        """
        if self.description not in _NORMS:
            return None
        current = self.formula(source)[:, None]
        factors = np.divide(scalar.clip(min=0), current, np.ones(current.shape), where=current > 0)
        if self.description == "magnitude":
            return source * factors
        result = source.astype(factors.dtype)
        scale_tensor(result, factors, factors.clip(max=_MAX_HYDROSTATIC_FACTOR))
        return result


def find_derivations(fields: Mapping[str, Array]) -> dict[str, Derivation]:
    """Find, by their values, the scalars that are functions of a vector or tensor among `fields`.

    Parameters
    ----------
    fields
        Finite values on the same nodes by name, each of shape (nodes, components).
    """
    samples = {name: values[:: 1 + len(values) // _SAMPLE_SIZE] for name, values in fields.items()}
    scalars = {name: v[:, 0] for name, v in samples.items() if v.shape[1] == 1 and v.any()}
    candidates = [
        (Derivation(name, description, formula), formula(values))
        for name, values in samples.items()
        if values.shape[1] > 1 and scalars
        for description, formula in _list_formulas(values.shape[1]).items()
    ]
    derivations = {}
    for name, values in scalars.items() if candidates else ():
        tolerance = _ROUND_OFF * np.abs(values).max() + _RANGE_TOLERANCE * np.ptp(values)
        errors = np.abs([derived - values for _, derived in candidates])
        errors = np.quantile(errors, _MIN_MATCHING_FRACTION, axis=1, method="higher")
        # Under uniaxial stress several formulas match; the earlier ones are the more common.
        best = int(np.argmax(errors <= errors.min() + 1e-3 * tolerance))
        derivation, derived = candidates[best]
        if (
            errors[best] <= tolerance
            and np.abs(np.abs(derived) - np.abs(values)).max() <= tolerance
        ):
            derivations[name] = derivation
    return derivations


def _list_formulas(component_count: int) -> dict[str, Formula]:
    def select_component(index: int) -> Formula:
        return lambda values: values[:, index]

    components = {f"component {i}": select_component(i) for i in range(component_count)}
    tensor_formulas = _TENSOR_FORMULAS if component_count in _MATRIX_COLUMNS else {}
    return tensor_formulas | _VECTOR_FORMULAS | components
