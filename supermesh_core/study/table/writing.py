"""A table's columns as a `.csv` file and as a plot."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.storage import write_atomically
from supermesh_core.storage.signatures import PNG_METADATA

SUFFIXES = ("", "_band", "_coarse", "_fine")
# What a spreadsheet would read as a formula, number, date, time or truth value.
_CONVERTED_TEXT = re.compile(
    r"\s*[=+\-@']|[\t\r]|(true|false)$|(?=.*\d)([\W\d]|(?<=[\d.])e(?=[-+]?\d)|[ap]m\b|jan(uary)?"
    r"|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|(sept?|nov|dec)(ember)?|oct(ober)?)+$",
    re.IGNORECASE,
)
_PANEL_INCHES, _MAX_PIXELS = (3.4, 2.5), 6000


def write_csv(columns: Mapping[str, Array], path: Path, force: bool) -> None:
    """Write UTF-8. An apostrophe precedes text that a spreadsheet would convert."""
    with (
        write_atomically(path, force) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        csv.writer(stream, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)


def _format_cell(cell: str | float) -> str:
    if not isinstance(cell, str):
        return f"{cell:.12g}" if np.isfinite(cell) else ""
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    cell = re.sub(r"([;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", cell).replace("\r", " ")
    return f"'{cell}" if _CONVERTED_TEXT.match(cell) else cell


def write_plot(
    columns: Mapping[str, Array],
    parameter_names: Sequence[str],
    quantity_names: Sequence[str],
    path: Path,
    force: bool,
) -> None:
    """Plot each quantity against each parameter that varies, or else against the row number."""
    from matplotlib.figure import Figure

    abscissas = {
        name: columns[name]
        for name in parameter_names
        if len(np.unique(columns[name][np.isfinite(columns[name])])) > 1
    } or {"row of the table": 1 + np.arange(len(columns["case"]))}
    shape = len(quantity_names), len(abscissas)
    inches = np.multiply(shape[::-1], _PANEL_INCHES) + np.array([1, 0.5])
    figure = Figure(tuple(inches), min(120, _MAX_PIXELS / inches.max()), layout="constrained")
    panels = figure.subplots(*shape, sharex="col", sharey="row", squeeze=False)
    size = 4 if len(columns["case"]) < 100 else 2
    for row, name in zip(panels, quantity_names, strict=True):
        predicted, bands, coarse, fine = (columns[name + suffix] for suffix in SUFFIXES)
        row[0].set_ylabel(name, parse_math=False)
        for panel, positions in zip(row, abscissas.values(), strict=True):
            panel.plot(positions, coarse, "x", color="0.5", markersize=size, label="coarse")
            label = "predicted" + ", with 90% band" * bool(np.isfinite(bands).any())
            panel.errorbar(
                positions,
                predicted,
                np.nan_to_num(bands),
                fmt="o",
                markersize=size,
                linewidth=1,
                label=label,
            )
            if np.isfinite(fine).any():
                panel.plot(positions, fine, "s", color="C1", fillstyle="none", label="fine")
            panel.grid(alpha=0.3)
    for panel, name in zip(panels[-1], abscissas, strict=True):
        panel.set_xlabel(name, parse_math=False)
    panels[0, 0].legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        columnspacing=0.8,
        handletextpad=0.2,
    ).set_in_layout(False)
    figure.suptitle(" ")  # reserves the legend's height
    with write_atomically(path, force) as temporary_path:
        figure.savefig(temporary_path, format="png", metadata=PNG_METADATA)
