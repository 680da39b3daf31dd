"""Validation of a whole model file, so that a model that loads cannot crash a prediction.

Every check raises `ValueError` with the key, the value found and the value expected.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS
from supermesh_core.networks import band
from supermesh_core.networks.protocol import CORRECTION_SIZE
from supermesh_core.networks.registry import build_network, list_weight_shapes
from supermesh_core.predictors.constraints import PEAK_CORRECTION
from supermesh_core.predictors.descriptor import (
    RANGE_TYPES,
    SHAPE,
    get_pattern_length,
    measure_refinement,
)
from supermesh_core.predictors.ensemble import CALIBRATION, ErrorCalibration
from supermesh_core.predictors.network import find_weight_error
from supermesh_core.predictors.trained_model import FieldGroupModel, StoredMesh, TrainedModel


class _Value(NamedTuple):
    description: str
    is_valid: Callable[[Any], bool]


def _one_of(*choices: object) -> _Value:
    return _Value(f"one of {choices}", lambda value: value in choices)


def _or_null(schema: _Value) -> _Value:
    return _Value(f"{schema.description} or null", lambda v: v is None or schema.is_valid(v))


_TEXT = _Value("a string", lambda value: type(value) is str)
_FLAG = _Value("true or false", lambda value: type(value) is bool)
_COUNT = _Value("an integer >= 0", lambda value: type(value) is int and value >= 0)
_NUMBER = _Value("a number", lambda value: type(value) in (int, float))
_NON_NEGATIVE = _Value("a number >= 0", lambda value: _NUMBER.is_valid(value) and value >= 0)
_POSITIVE = _Value(
    "a finite number > 0", lambda value: _NUMBER.is_valid(value) and 0 < value < math.inf
)
_LIMITS = _Value(
    "[minimum, maximum]",
    lambda value: (
        type(value) is list
        and len(value) == 2
        and all(map(_NUMBER.is_valid, value))
        and value[0] <= value[1]
    ),
)
_AXES = _Value(
    "ascending axes from 0, 1, 2",
    lambda value: (
        value in ([0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2])
        and all(map(_COUNT.is_valid, value))
    ),
)
# A list has the schema of its items. A dict has its required keys, or `str` for all keys.
_ERRORS_BY_FIELD = {str: {"model": _NUMBER, str: _NUMBER}}
_HEADER_SCHEMA = {
    "fields": [
        {
            "name": _TEXT,
            "association": _one_of(*ASSOCIATIONS),
            "components": _Value("an integer >= 1", lambda value: type(value) is int and value > 0),
            **dict.fromkeys(["centred", "non_negative", "pinned"], _FLAG),
        }
    ],
    "predictors": {
        str: {
            "network": {
                "name": _TEXT,
                **dict.fromkeys(["node_centring", "message_centring", "edges_per_cell"], _FLAG),
                "limits_gradients": _FLAG,
                **dict.fromkeys(["width", "depth"], _or_null(_COUNT)),
            },
            "axes": _AXES,
            "range_type": _one_of(*RANGE_TYPES),
            "ranges": {str: _LIMITS},
            "pattern_tolerances": {str: _NON_NEGATIVE},
            "interpolated": [_TEXT],
            "fold_count": _one_of(*range(9)),
            "outlier_fraction": _Value(
                "a number from 0 to 1", lambda v: _NUMBER.is_valid(v) and 0 <= v <= 1
            ),
            "regressions": {
                str: {
                    "tolerance": _NON_NEGATIVE,
                    "error_ratio": _NON_NEGATIVE,
                    "residual_floor": _NON_NEGATIVE,
                    "corrects_network": _FLAG,
                    "kernel": {
                        "power": _one_of(1, 2),
                        "intercept": _one_of(0, 1),
                        "width": _NON_NEGATIVE,
                        "ridge": _POSITIVE,
                    },
                }
            },
        }
    },
    "refinement": _POSITIVE,
    "relations": [
        {
            "type": _one_of("sum", "product", "bound", "patch bound", "integral"),
            "coefficients": {
                str: _Value(
                    "a number other than 0", lambda value: _NUMBER.is_valid(value) and value
                )
            },
            "limit": _or_null(_NUMBER),
        }
    ],
    "time_range": _or_null(_LIMITS),
    "max_changes": {str: _NON_NEGATIVE},
    "max_residuals": {str: _NON_NEGATIVE},
    "constant_bands": {str: _NON_NEGATIVE},
    "validation": _ERRORS_BY_FIELD,
    "training": {
        **dict.fromkeys(["cases", "validation_cases", "stages"], [_TEXT]),  # noqa: RUF024
        **dict.fromkeys(["unpaired_runs", "steps", "seed"], _NUMBER),
        "seconds": _NUMBER,
        "self_training": [[_NUMBER]],
        "curve": [[_NUMBER]],
        "fingerprints": {str: [_NUMBER]},
        "peak_errors": _ERRORS_BY_FIELD,
    },
}
# The points of a cell by VTK cell type: the exact count, and for variable types the minimum.
_POINT_COUNTS = {
    **{3: 2, 5: 3, 8: 4, 9: 4, 10: 4, 11: 8, 12: 8, 13: 6, 14: 5, 15: 10, 16: 12},
    **{21: 3, 22: 6, 23: 8, 24: 10, 25: 20, 26: 15, 27: 13, 28: 9, 29: 27},
    **{30: 6, 31: 12, 32: 18, 33: 24, 34: 7, 35: 4, 37: 19},
}
_MIN_POINT_COUNTS = {
    **{4: 2, 6: 3, 7: 3, 36: 6, 41: 4},
    **dict(enumerate([2, 3, 4, 4, 8, 6, 5] * 2, start=68)),  # Lagrange, then Bezier cells
}


def validate_header(header: object) -> None:
    """Check the keys, the types and the value ranges of a header in the current layout."""
    _match_schema(header, _HEADER_SCHEMA, "header")


def validate_model(model: TrainedModel) -> None:
    """Check the dtype, the shape and the values of every array against the header."""
    names = [field.name for field in model.fields]
    _require(
        0 < len(names) == len(set(names)), f"the field names are {names}, expected unique ones"
    )
    _require(
        model.validation.keys() >= set(names),
        f"validation has the fields {list(model.validation)}, expected {names}",
    )
    for group in model.groups:
        _validate_weights(group, group.weights, f"{group.association}/weights")
        if group.refined_weights:
            _validate_weights(group, group.refined_weights, f"{group.association}/refined")
        _validate_range(group)
        _validate_regressions(group)
        if group.ensemble:
            _require(group.config.name == "default", f"'{group.config.name}' cannot have folds")
            _validate_array("spacing_ratios", group.ensemble.spacing_ratios, (len(group.axes),), 0)
            for index, weights in enumerate(group.ensemble.weights):
                _validate_weights(group, weights, f"{group.association}/folds/{index}")
    scalar_sets = [{f.name for f in group.fields if f.components == 1} for group in model.groups]
    for relation in model.relations:
        _require(
            any(set() < relation.coefficients.keys() <= scalars for scalars in scalar_sets),
            f"a relation has the fields {list(relation.coefficients)}, expected scalar fields",
        )
    if model.stored_mesh:
        _validate_stored_mesh(model.stored_mesh)


def _match_schema(value: Any, schema: Any, key_path: str) -> None:
    if isinstance(schema, _Value):
        expected, is_valid = schema.description, schema.is_valid(value)
    else:
        expected, is_valid = f"a {type(schema).__name__}", type(value) is type(schema)
    if not is_valid:  # formatting every entry would take longer than reading the file
        raise ValueError(f"{key_path} is {reprlib.repr(value)}, expected {expected}")
    if isinstance(schema, list):
        for index, item in enumerate(value):
            _match_schema(item, schema[0], f"{key_path}[{index}]")
    elif isinstance(schema, dict):
        for key in schema:
            _require(key is str or key in value, f"{key_path} has no key '{key}'")
        for key, item in value.items():
            if item_schema := schema.get(key, schema.get(str)):
                _match_schema(item, item_schema, f"{key_path}.{key}")


def _validate_weights(group: FieldGroupModel, weights: dict[str, Array], prefix: str) -> None:
    entry, signature = group.network_entry, group.signature
    _require(
        not entry.takes_single_magnitude or (signature.component_count == 1 < signature.axis_count),
        f"the network '{group.config.name}' has {signature}, expected one scalar in 2D or 3D",
    )
    for name, array in weights.items():
        _validate_array(f"{prefix}/{name}", array, (None,) * array.ndim)
    # This comes first, because it bounds the sizes that the header can make us allocate.
    error = find_weight_error(weights, {CORRECTION_SIZE: (signature.component_count,)})
    error = error or find_weight_error(
        weights,
        entry.list_known_shapes(group.config, signature)
        if entry.needs_torch
        else list_weight_shapes(build_network(group.config, signature)),
    )
    _require(not error, f"in {prefix}, {error}")
    for name, shape in (
        (CORRECTION_SIZE, (None,)),
        (band.SCALE, (None,)),
        (PEAK_CORRECTION, (len(group.fields), 2)),
        (CALIBRATION, (len(ErrorCalibration._fields), len(group.fields))),
    ):
        if name in weights:
            _validate_array(f"{prefix}/{name}", weights[name], shape, minimum=0)


def _validate_range(group: FieldGroupModel) -> None:
    input_range, prefix = group.ranges, f"{group.association}/patterns"
    for name in measure_refinement(1, input_range.range_type):
        _require(name in input_range.limits, f"the ranges have no measure '{name}'")
    _require(
        input_range.range_type != "general" or group.network_entry.is_rotation_invariant,
        f"range_type is 'general', but '{group.config.name}' is not rotation invariant",
    )
    component_counts = {field.name: field.components for field in group.fields} | {SHAPE: 1}
    for name, pattern in input_range.patterns.items():
        length = get_pattern_length(component_counts[name], group.axes)
        _validate_array(f"{prefix} of '{name or 'shape'}'", pattern, (None, length))


def _validate_regressions(group: FieldGroupModel) -> None:
    regressions, prefix = group.regressions, f"{group.association}/regression"
    if regressions is None:
        return
    for level, positions in (
        ("coarse", regressions.coarse_positions),
        ("fine", regressions.fine_positions),
    ):
        _validate_array(f"{prefix}/{level}_positions", positions, (None, len(group.axes)))
    for index, field in enumerate(group.fields):
        if regression := regressions.by_field.get(field.name):
            coarse_size = field.components * len(regressions.coarse_positions)
            fine_size = field.components * len(regressions.fine_positions)
            _validate_array(f"{prefix}/{index}/coarse", regression.coarse, (None, coarse_size))
            fine_shape = len(regression.coarse), fine_size
            _validate_array(f"{prefix}/{index}/fine", regression.fine, fine_shape)
            if regression.band is not None:
                _validate_array(f"{prefix}/{index}/band", regression.band, (fine_size,), minimum=0)


def _validate_stored_mesh(mesh: StoredMesh) -> None:
    _validate_array("mesh/coarse_points", mesh.coarse_points, (None, 3))
    _validate_array("mesh/points", mesh.points, (None, 3))
    _validate_array("mesh/types", mesh.types, (None,), is_integer=True)
    _validate_array("mesh/offsets", mesh.offsets, (len(mesh.types) + 1,), is_integer=True)
    entry_count = int(mesh.offsets[-1])
    _validate_array("mesh/connectivity", mesh.connectivity, (entry_count,), 0, is_integer=True)
    _require(mesh.offsets[0] == 0, f"mesh/offsets starts at {mesh.offsets[0]}, expected 0")
    _require(
        mesh.connectivity.max() < len(mesh.points),
        f"mesh/connectivity has the index {mesh.connectivity.max()}, "
        f"but mesh/points has {len(mesh.points)} rows",
    )
    sizes = np.diff(mesh.offsets.astype(np.int64))
    for cell_type in np.unique(mesh.types).tolist():
        type_sizes = sizes[mesh.types == cell_type]
        _require(
            (type_sizes == _POINT_COUNTS[cell_type]).all()
            if cell_type in _POINT_COUNTS
            else type_sizes.min() >= _MIN_POINT_COUNTS.get(cell_type, math.inf),
            f"mesh/types has the cell type {cell_type} for cells of {type_sizes.min()} to "
            f"{type_sizes.max()} points",
        )


def _validate_array(
    name: str,
    array: Array,
    shape: tuple[int | None, ...],
    minimum: float = -math.inf,
    is_integer: bool = False,
) -> None:
    """A None in `shape` accepts any length except 0."""
    dtypes = ("uint8", "int32", "int64") if is_integer else ("float16", "float32", "float64")
    _require(
        array.dtype.name in dtypes, f"{name} has dtype {array.dtype}, expected one of {dtypes}"
    )
    has_shape = array.ndim == len(shape) and all(
        expected in (None, length) for length, expected in zip(array.shape, shape, strict=True)
    )
    expected_text = str(shape).replace("None", "n")
    _require(has_shape and array.size, f"{name} has shape {array.shape}, expected {expected_text}")
    _require(np.isfinite(array).all(), f"{name} contains NaN or infinity")
    _require(array.min() >= minimum, f"{name} contains {array.min()}, expected at least {minimum}")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
