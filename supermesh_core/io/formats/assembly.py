"""Assembling grids and steps from the arrays that the solvers' readers parse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from vtkmodules.vtkCommonDataModel import (
    vtkDataSetAttributes,
    vtkUnstructuredGrid,
)

from supermesh_core.grids import arrays
from supermesh_core.grids.cells import VTK_VERSION, build_grid
from supermesh_core.io.formats.blocks import name_components
from supermesh_core.mesh.cells import Array, Cells

# Node permutations into VTK's order. Solvers list a wedge's base with its normal pointing inward,
# as VTK does since 9.7; CalculiX and Exodus list the vertical edges before the top ones.
WEDGE_ORDER = [0, 1, 2, 3, 4, 5] if VTK_VERSION >= (9, 7) else [0, 2, 1, 3, 5, 4]
WEDGE_15_ORDER = [*range(9), 12, 13, 14, 9, 10, 11]
HEXAHEDRON_20_ORDER = [*range(12), 16, 17, 18, 19, 12, 13, 14, 15]


def build_patch(points: Array, facets: Cells, cell_types: Array) -> vtkUnstructuredGrid:
    """Return a grid of facets that holds only the `points` that they use."""
    point_indices, connectivity = np.unique(facets.connectivity, return_inverse=True)
    return build_grid(points[point_indices], Cells(facets.offsets, connectivity), cell_types)


def add_array(
    attributes: vtkDataSetAttributes, name: str, values: Array, component_names: Sequence[str] = ()
) -> None:
    """Add `values`, of shape (rows,) or (rows, components), to point or cell data."""
    array = arrays.build_array(name, values)
    name_components(array, component_names)
    attributes.AddArray(array)


def add_parts(grid: vtkUnstructuredGrid, part_ids: Array, names: Mapping[int, str]) -> None:
    """Label each cell with its part. Ids that have one name form one part; unused ids form none."""
    used_ids, positions = np.unique(part_ids, return_inverse=True)
    part_names = list(dict.fromkeys(names[part_id] for part_id in used_ids))
    part_indices = np.array([part_names.index(names[part_id]) for part_id in used_ids], np.int32)
    add_array(grid.GetCellData(), arrays.PART_INDEX, part_indices[positions])
    arrays.write_field_strings(grid, arrays.PART_NAMES, part_names)


def concatenate_arrays(
    pieces: Sequence[Mapping[str, Array]], row_counts: Sequence[int]
) -> dict[str, Array]:
    """Join the arrays of several pieces by name, with NaN for a piece that lacks one."""
    examples = {name: values for piece in pieces for name, values in piece.items()}
    return {
        name: np.concatenate(
            [
                piece[name]
                if name in piece
                else np.full((row_count, *example.shape[1:]), np.nan, example.dtype)
                for piece, row_count in zip(pieces, row_counts, strict=True)
            ]
        )
        for name, example in examples.items()
    }


def compute_series_times(times: Sequence[float | None]) -> list[float]:
    """Return strictly increasing times for steps in file order, since a series is sorted by time.

    A step keeps its time if that exceeds the earlier ones. The other steps, and those whose time
    is None (modes), are spaced evenly between their neighbours, or by 1 after the last kept time.
    """
    indices: list[int] = []
    anchors: list[float] = []
    for index, time in enumerate(times):
        if time is not None and (not anchors or time > anchors[-1]):
            indices.append(index)
            anchors.append(time)
    indices.insert(0, -1)
    anchors.insert(0, anchors[0] - 1 if anchors and anchors[0] <= 0 else 0)
    end_time = anchors[-1] + len(times) - indices[-1]
    return list(np.interp(range(len(times)), [*indices, len(times)], [*anchors, end_time]).tolist())
