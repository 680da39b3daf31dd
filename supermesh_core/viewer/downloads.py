"""The files that the page offers for download, as a dictionary with `name` and `content`."""

from __future__ import annotations

import io
import re
import tempfile
from pathlib import Path
from typing import Any

from supermesh_core.io.writing import write_result
from supermesh_core.mesh.cells import Array
from supermesh_core.storage import PNG_METADATA
from supermesh_core.viewer.display import Drawing


def export_grid(drawing: Drawing) -> dict[str, Any]:
    """Return the prediction as `CASE[_tTIME]_prediction.vtu`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "prediction.vtu"
        write_result(drawing.display.comparison.result.grid, path)
        return {"name": _build_file_name(drawing, path.name), "content": path.read_bytes()}


def export_image(drawing: Drawing, view_axes: Array, view_bounds: Array) -> dict[str, Any]:
    """Return the panes as `CASE[_tTIME]_FIELD.png`."""
    stream = io.BytesIO()
    figure = drawing.draw_figure(view_axes, view_bounds)
    figure.savefig(stream, format="png", dpi=150, metadata=PNG_METADATA)
    name = _build_file_name(drawing, f"{drawing.selection.label}.png")
    return {"name": name, "content": stream.getvalue()}


def _build_file_name(drawing: Drawing, suffix: str) -> str:
    name = f"{drawing.display.sample_name.replace('@', '_t')}_{suffix}"
    return re.sub(r"[^\w.+-]+", "_", name)
