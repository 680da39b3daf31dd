"""The residuals with which a steady run ended, from the log that its solver left beside it."""

from __future__ import annotations

import csv
import os
import re
from pathlib import Path

import numpy as np

_LOG_TAIL_BYTES = 2**18
_NUMBER = r"(\d[\d.]*(?:e[-+]?\d+)?)"


def read_openfoam_residuals(case_directory: Path, time: float) -> dict[str, float]:
    """Return each equation's first initial residual in the iteration `time`, if a log ends there.

    OpenFOAM normalises them, so they are about 1 at a cold start.
    """
    paths = (path for glob in ("log*", "*.log") for path in case_directory.glob(glob))
    for path in sorted(filter(Path.is_file, paths), key=os.path.getmtime, reverse=True):
        with path.open("rb") as stream:
            stream.seek(max(0, path.stat().st_size - _LOG_TAIL_BYTES))
            parts = re.split(rf"(?m)^Time = {_NUMBER}s?\s*$", stream.read().decode("latin-1"))
        if len(parts) > 1 and float(parts[-2]) == time:
            matches = re.findall(rf"Solving for (\S+), Initial residual = {_NUMBER}", parts[-1])
            if matches:
                return {name: float(value) for name, value in reversed(matches)}
    return {}


def read_su2_residuals(result_file: Path) -> dict[str, float]:
    """Return each equation's last residual over its largest, from a steady run's history file.

    That is NAME.csv, NAME_history.csv or history_NAME.csv, or history.csv if the result has SU2's
    default name.
    """
    stem = result_file.stem
    names = [f"{stem}.csv", f"{stem}_history.csv", f"history_{stem}.csv"]
    names += ["history.csv"] * (stem in ("flow", "vol_solution"))
    for path in filter(Path.is_file, map(result_file.with_name, names)):
        with path.open(encoding="latin-1") as stream:
            header = next(csv.reader([stream.readline()], skipinitialspace=True), [])
            header = [name.strip() for name in header]
            if "Inner_Iter" not in header:
                continue
            table = np.loadtxt(stream, delimiter=",", ndmin=2)
        columns = dict(zip(header, table.T, strict=True))
        if not np.any(columns.get("Time_Iter", 0)):
            return {
                name[4:-1]: float(10 ** (logarithms[-1] - logarithms.max()))
                for name, logarithms in columns.items()
                if name.startswith("rms[")
            }
    return {}
