"""The parameters of one run, and their comparison with a model's trained ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from numbers import Real

from supermesh_core.errors import SuperMeshError
from supermesh_core.predictors.trained_model import TrainedModel

_RELATIVE_TOLERANCE = 1e-5  # a spreadsheet saves the digits that it shows


def validate_parameters(parameters: object) -> dict[str, float]:
    """Return `parameters` as floats. Raises `SuperMeshError` unless they are finite numbers."""
    if not isinstance(parameters, Mapping):
        raise SuperMeshError(f"The parameters must map names to numbers; they are {parameters!r}.")
    for name, value in parameters.items():
        if not (isinstance(name, str) and isinstance(value, Real) and math.isfinite(value)):
            raise SuperMeshError(f"The parameter {name!r} must be a finite number, not {value!r}.")
    return {name: float(value) for name, value in parameters.items()}


def get_parameter(parameters: Mapping[str, float], name: str) -> float:
    """Return the value of `name`, if need be in another letter case; NaN if there is none."""
    values = [value for other, value in parameters.items() if other.casefold() == name.casefold()]
    return parameters.get(name, values[0] if len(values) == 1 else math.nan)


def list_parameter_warnings(
    trained: TrainedModel | None, parameters: Mapping[str, float]
) -> Iterator[str]:
    """Yield a sentence for each parameter that is outside its range in the training pairs."""
    for name, (low, high) in trained.parameter_ranges.items() if trained else ():
        value = get_parameter(parameters, name)
        tolerance = _RELATIVE_TOLERANCE * max(abs(low), abs(high))
        if value < low - tolerance or value > high + tolerance:
            limits = f"{low:g} to {high:g}" if low < high else f"only {low:g}"
            yield f"The parameter {name} = {value:g} is outside its trained range, {limits}."
