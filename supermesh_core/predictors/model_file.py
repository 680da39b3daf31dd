"""The model file: one `.npz` archive of arrays and a JSON header, read without pickle."""

from __future__ import annotations

import json
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from supermesh_core.errors import ModelFileError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import ASSOCIATIONS
from supermesh_core.networks.protocol import NetworkConfig
from supermesh_core.networks.registry import list_network_names
from supermesh_core.predictors.descriptor import SHAPE
from supermesh_core.predictors.ensemble import Ensemble
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.model_upgrade import FORMAT_VERSION, upgrade_format
from supermesh_core.predictors.model_validation import validate_header, validate_model
from supermesh_core.predictors.range_check import InputRange
from supermesh_core.predictors.records import PairRecords
from supermesh_core.predictors.regression import Kernel, Regression, Regressions
from supermesh_core.predictors.trained_model import (
    FieldGroupModel,
    Relation,
    StoredMesh,
    TrainedModel,
)
from supermesh_core.storage import list_bundled_models, write_atomically

_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, RuntimeError, OSError),
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError),
)


def find_model_path(model: str | Path) -> Path:
    """Return the file of the bundled model named `model`, or else `model` as a path.

    Raises
    ------
    ModelFileError
        If that file does not exist.
    """
    models = list_bundled_models()
    path = models.get(model, Path(model).expanduser()) if isinstance(model, str) else model
    if not path.is_file():
        cause = f"There is no model '{model}'" if model else "No model is chosen"
        raise ModelFileError(
            f"{cause}. Give a file, or one of: {', '.join([*models, 'interpolation'])}."
        )
    return path


def write_model(model: TrainedModel, path: Path, force: bool = False) -> None:
    """Write `model` atomically. `force` permits replacing a file that SuperMesh did not write."""
    header = {
        "format_version": FORMAT_VERSION,
        "fields": [
            {
                "name": field.name,
                "association": field.association,
                "components": field.components,
                "centred": field.centred,
                "non_negative": field.non_negative,
                "pinned": field.has_zero_boundary,
            }
            for field in model.fields
        ],
        "predictors": {group.association: _export_group_header(group) for group in model.groups},
        "refinement": model.refinement,
        "validation": model.validation,
        "training": model.training,
        "relations": [relation._asdict() for relation in model.relations],
        "time_range": model.time_range,
        "max_changes": model.max_changes,
        "max_residuals": model.max_residuals,
        "constant_bands": model.constant_bands,
    }
    if model.parameter_ranges:
        header["parameter_ranges"] = model.parameter_ranges
    arrays: dict[str, Any] = {"header": np.array(json.dumps(header))}
    for group in model.groups:
        arrays |= _add_prefix(f"{group.association}/", _export_group_arrays(group))
    if mesh := model.stored_mesh:
        arrays["mesh/coarse_points"], arrays["mesh/points"] = mesh.coarse_points, mesh.points
        arrays["mesh/offsets"], arrays["mesh/connectivity"] = mesh.offsets, mesh.connectivity
        arrays["mesh/types"] = mesh.types
    if model.records:
        arrays |= _add_prefix("records/", vars(model.records))
    with write_atomically(path, force) as temporary_path, temporary_path.open("wb") as stream:
        np.savez_compressed(stream, **arrays)


def read_model(path: Path) -> TrainedModel:
    """Read and validate a model file of any format up to `FORMAT_VERSION`.

    Raises
    ------
    ModelFileError
        If the file is unreadable, inconsistent or newer, or its network is not registered.
    """
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            _check_version(header["format_version"], path)
            header, arrays = upgrade_format(header, dict(archive))
        validate_header(header)
        _check_networks_registered(header, path)
        model = _import_model(header, arrays)
        validate_model(model)
    except ModelFileError:
        raise
    except PermissionError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from error
    except _CORRUPTION_ERRORS as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(
            f"{path} is damaged, or is not a SuperMesh model ({cause}). "
            "Copy the file again, or repeat the training."
        ) from error
    return model


def _check_version(version: Any, path: Path) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"format_version is {version!r}, expected 1 to {FORMAT_VERSION}")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has model format {version}, newer than format {FORMAT_VERSION} that this "
            "release reads. Upgrade SuperMesh."
        )


def _check_networks_registered(header: Mapping[str, Any], path: Path) -> None:
    for entry in header["predictors"].values():
        if (name := entry["network"]["name"]) not in list_network_names():
            raise ModelFileError(
                f"{path} uses the network {name!r}, which is not registered. In Python, call "
                f"supermesh_core.register_backbone({name!r}, ...) with its layer before loading."
            )


def _export_group_header(group: FieldGroupModel) -> dict[str, Any]:
    config, regressions = group.config, group.regressions.by_field if group.regressions else {}
    return {
        "network": {
            "name": config.name,
            "node_centring": bool(config.node_centring),
            "message_centring": bool(config.message_centring),
            "edges_per_cell": bool(config.edges_per_cell),
            "limits_gradients": config.limits_gradients,
            "width": config.width and int(config.width),
            "depth": config.depth and int(config.depth),
        },
        "axes": group.axes,
        "range_type": group.ranges.range_type,
        "ranges": group.ranges.limits,
        "pattern_tolerances": group.ranges.tolerances,
        "interpolated": group.interpolated,
        "fold_count": len(group.ensemble.weights) if group.ensemble else 0,
        "outlier_fraction": group.ensemble.outlier_fraction if group.ensemble else 0.0,
        "regressions": {
            name: {
                "kernel": {
                    "power": regression.kernel.power,
                    "intercept": regression.kernel.intercept,
                    "width": regression.kernel.width,
                    "ridge": regression.kernel.ridge,
                },
                "tolerance": regression.tolerance,
                "error_ratio": regression.error_ratio,
                "residual_floor": regression.residual_floor,
                "corrects_network": regression.corrects_network,
            }
            for name, regression in regressions.items()
        },
    }


def _export_group_arrays(group: FieldGroupModel) -> dict[str, Array]:
    keys = _list_array_keys(group.fields)
    arrays = _add_prefix("weights/", group.weights)
    arrays |= _add_prefix("refined/", group.refined_weights or {})
    arrays |= {f"patterns/{keys[name]}": array for name, array in group.ranges.patterns.items()}
    if group.ensemble:
        arrays["spacing_ratios"] = group.ensemble.spacing_ratios
        for index, weights in enumerate(group.ensemble.weights):
            arrays |= _add_prefix(f"folds/{index}/", weights)
    if regressions := group.regressions:
        arrays["regression/coarse_positions"] = regressions.coarse_positions
        arrays["regression/fine_positions"] = regressions.fine_positions
        for name, regression in regressions.by_field.items():
            arrays[f"regression/{keys[name]}/coarse"] = regression.coarse
            arrays[f"regression/{keys[name]}/fine"] = regression.fine
            if regression.band is not None:
                arrays[f"regression/{keys[name]}/band"] = regression.band
    return arrays


def _import_model(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> TrainedModel:
    all_fields = [
        Field(
            name=entry["name"],
            association=entry["association"],
            components=entry["components"],
            centred=entry["centred"],
            non_negative=entry["non_negative"],
            has_zero_boundary=entry["pinned"],
        )
        for entry in header["fields"]
    ]
    groups = tuple(
        _import_group(fields, header["predictors"][association], arrays)
        for association in ASSOCIATIONS
        if (fields := tuple(field for field in all_fields if field.association == association))
    )
    stored_mesh = None
    if _select_prefix("mesh/", arrays):
        stored_mesh = StoredMesh(
            coarse_points=arrays["mesh/coarse_points"],
            points=arrays["mesh/points"],
            offsets=arrays["mesh/offsets"],
            connectivity=arrays["mesh/connectivity"],
            types=arrays["mesh/types"],
        )
    ranges = header.get("parameter_ranges", {})
    if not all(-np.inf < low <= high < np.inf for low, high in ranges.values()):
        raise ValueError(f"parameter_ranges is {ranges}, expected finite [low, high] pairs")
    records = _select_prefix("records/", arrays)
    return TrainedModel(
        groups,
        float(header["refinement"]),
        header["validation"],
        header["training"],
        stored_mesh,
        parameter_ranges={name: (low, high) for name, (low, high) in ranges.items()},
        records=PairRecords(**records) if records else None,
        relations=[Relation(**entry) for entry in header["relations"]],
        time_range=header["time_range"],
        max_changes=header["max_changes"],
        max_residuals=header["max_residuals"],
        constant_bands=header["constant_bands"],
    )


def _import_group(
    fields: tuple[Field, ...], entry: Mapping[str, Any], arrays: Mapping[str, Array]
) -> FieldGroupModel:
    prefix, keys, network = fields[0].association, _list_array_keys(fields), entry["network"]
    if unknown := {*entry["interpolated"], *entry["regressions"]} - {f.name for f in fields}:
        raise ValueError(f"the {prefix} predictor names the unknown fields {sorted(unknown)}")
    regressions = {}
    for name, regression in entry["regressions"].items():
        kernel, directory = regression["kernel"], f"{prefix}/regression/{keys[name]}"
        regressions[name] = Regression(
            Kernel(kernel["power"], kernel["intercept"], kernel["width"], kernel["ridge"]),
            regression["tolerance"],
            coarse=arrays[f"{directory}/coarse"],
            fine=arrays[f"{directory}/fine"],
            band=arrays.get(f"{directory}/band"),
            error_ratio=regression["error_ratio"],
            residual_floor=regression["residual_floor"],
            corrects_network=regression["corrects_network"],
        )
    positions = (arrays[f"{prefix}/regression/{level}_positions"] for level in ("coarse", "fine"))
    tolerances = entry["pattern_tolerances"]
    folds = [_select_prefix(f"{prefix}/folds/{i}/", arrays) for i in range(entry["fold_count"])]
    return FieldGroupModel(
        fields=fields,
        axes=tuple(entry["axes"]),
        config=NetworkConfig(
            name=network["name"],
            node_centring=network["node_centring"],
            message_centring=network["message_centring"],
            edges_per_cell=network["edges_per_cell"],
            width=network["width"],
            depth=network["depth"],
            limits_gradients=network["limits_gradients"],
        ),
        weights=_select_prefix(f"{prefix}/weights/", arrays),
        ranges=InputRange(
            limits={
                name: (float(low), float(high)) for name, (low, high) in entry["ranges"].items()
            },
            patterns={name: arrays[f"{prefix}/patterns/{keys[name]}"] for name in tolerances},
            tolerances=tolerances,
            range_type=entry["range_type"],
        ),
        regressions=Regressions(regressions, *positions) if regressions else None,
        interpolated=tuple(entry["interpolated"]),
        refined_weights=_select_prefix(f"{prefix}/refined/", arrays) or None,
        ensemble=Ensemble(folds, arrays[f"{prefix}/spacing_ratios"], entry["outlier_fraction"])
        if folds
        else None,
    )


def _list_array_keys(fields: tuple[Field, ...]) -> dict[str, str]:
    """Arrays are keyed by field index, because a field name may not be a valid member name."""
    return {field.name: str(index) for index, field in enumerate(fields)} | {SHAPE: "shape"}


def _add_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def _select_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
