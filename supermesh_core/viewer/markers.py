"""The positions that the user has clicked: one for the probe, or two for the line plot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.mesh import Association
from supermesh_core.viewer.display import Drawing
from supermesh_core.viewer.line_plot import build_line_plot
from supermesh_core.viewer.readouts import build_probe_table


@dataclass(frozen=True)
class Markers:
    """`known_nodes` are the probe's node indices if known, since positions may coincide.

    They are valid for one mesh only, whereas `positions` are retained for the next case.
    """

    positions: tuple[Array, ...] = ()
    known_nodes: Mapping[Association, int] = field(default_factory=dict)

    @classmethod
    def at_largest_error(cls, drawing: Drawing) -> Markers | None:
        """Return a probe at the largest absolute value in the error pane, if there is one."""
        if not (pane := drawing.error_pane):
            return None
        index = int(np.nanargmax(np.abs(pane.values)))
        position = drawing.display.get_node_position(pane.association, index)
        return cls((position,), {pane.association: index})

    def add_position(self, position: Array, tool: str) -> Markers:
        """Return the markers after a click with the `tool` "point" or "line"."""
        is_line_end = tool == "line" and len(self.positions) == 1
        return Markers((*self.positions, position) if is_line_end else (position,))

    def sample_drawing(self, drawing: Drawing) -> tuple[list[Array], dict[str, Any]]:
        """Return the positions to mark in the panes, and the page's `probe` and `plot`."""
        positions, probe, plot = list(self.positions), None, None
        if len(positions) == 1:
            display, association = drawing.display, drawing.selection.association
            nodes = {**display.find_nodes(positions[0]), **self.known_nodes}
            positions = [display.get_node_position(association, nodes[association])]
            probe = build_probe_table(drawing, nodes)
        elif positions:
            plot = build_line_plot(drawing, *positions)
        return positions, {"probe": probe, "plot": plot}
