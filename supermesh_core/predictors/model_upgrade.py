"""Conversion of older model files to the current layout. No other module knows older layouts."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from supermesh_core.mesh.cells import Array

FORMAT_VERSION = 6


def upgrade_format(
    header: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Add the keys of later releases, set to the older behaviour. Both arguments are modified."""
    if header["format_version"] < 6:
        for entry in header["predictors"].values():
            entry["network"]["limits_gradients"] = False
            entry["outlier_fraction"] = 0.0
            for regression in entry["regressions"].values():
                regression["corrects_network"] = False
    if header["format_version"] < 5:
        for association, entry in header["predictors"].items():
            entry["network"] |= {"width": None, "depth": None}
            if entry["network"]["name"] == "gin":  # epsilon was fixed at 0
                for stage, index in product(("coarse", "fine"), range(3)):
                    name = f"{association}/weights/{stage}.layers.{index}.eps"
                    arrays[name] = np.zeros(1, np.float32)
    if header["format_version"] == 1:
        header["training"] = {"fingerprints": {}, "peak_errors": {}} | header["training"]
        for field in header["fields"]:
            field.setdefault("pinned", False)
        for entry in header["predictors"].values():
            entry["network"].setdefault("edges_per_cell", False)
            for regression in entry["regressions"].values():
                regression["kernel"].setdefault("intercept", 1)
    # Formats 1 and 2, and early files of format 3, imply the range type by their measures.
    for entry in header["predictors"].values():
        is_general = "other cells:coarse" in entry["ranges"]
        entry.setdefault("range_type", "general" if is_general else "study")
        if is_general:  # those models were trained on averaged values only
            entry["ranges"].setdefault("projection:", [0.0, 0.0])
        entry.setdefault("fold_count", 0)
        for regression in entry["regressions"].values():
            regression.setdefault("error_ratio", 0.0)
            regression.setdefault("residual_floor", 0.0)
    # Format 4, and early files of format 5, list the residuals among the changes.
    changes = header.setdefault("max_changes", {})
    keys = [key for key in changes if key.startswith("residual of ")]
    residuals = {key.removeprefix("residual of "): changes.pop(key) for key in keys}
    additions: dict[str, Any] = {
        "relations": [],
        "time_range": None,
        "max_residuals": residuals,
        "constant_bands": {},
    }
    return additions | header | {"format_version": FORMAT_VERSION}, arrays
