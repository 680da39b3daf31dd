"""What an array holds, which decides how it may be transferred to another mesh."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum

import numpy as np
from vtkmodules.vtkCommonCore import vtkAbstractArray
from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

from supermesh_core.grids import arrays
from supermesh_core.grids.cells import get_cells
from supermesh_core.grids.volumes import compute_cell_sizes
from supermesh_core.mesh.mesh import Association
from supermesh_core.predictors.fields import Field

# These match a name in lower case, with single spaces between its words.
_LABEL_NAME = re.compile(
    r"\b(ids?|index|indices|tags?|mat|set|rank|proc|type|flags?|mask|level|number|status|colou?r)\b"
    r"|label|material|zone|region|marker|\bpart|block|domain|group|attribute|physical|processor|body"
)
_PHYSICAL_NAME = re.compile(
    r"^[tpuvkc]$|temp|press|veloc|disp|stress|strain|mises|flux|dens|rho|alpha|conc|frac|energy|heat"
)
_EXTENSIVE_NAME = re.compile(
    r"^(?!.*(density|coeff|rate of|per |body|volume force|volumetric|specific))"
    r".*(\b(force?s?|rfl|r[fm] ?[123]?|lumped)\b|reactions? ?[xyz]?$"
    r"|nodal (load|mass|moment|area)|(mass|heat|volume) flow|flow rate)"
)
_CELL_SIZE_NAME = re.compile(
    r"^(cells? |element |elem )?(volume|area|length|size|measure|vol|v)s?$"
)
_CELL_TOTAL_NAME = re.compile(r"^(cells? |element |elem )?(mass|volume)$|^(cells?|element) area$")
_RECOVERED_NAME = re.compile(r"stress|strain|mises|tresca|principal|sigma|flux|^(s|e|pe|peeq|hfl)$")


class Role(Enum):
    INTENSIVE = "intensive"  # has a value at every position: interpolated or predicted
    LABEL = "label"  # identifies something: copied, never blended
    EXTENSIVE = "extensive"  # a total for one node or cell: its values belong to one mesh
    TEXT = "text"


def classify_array(
    grid: vtkUnstructuredGrid, association: Association, array: vtkAbstractArray
) -> Role:
    """Decide from the reader's marks, the array's type and name, and its values."""
    name = arrays.get_name(array)
    words = _split_words(name)
    if not arrays.is_numeric(array):
        return Role.TEXT
    if not arrays.is_real(array) or name in arrays.read_field_strings(grid, arrays.LABELS):
        return Role.LABEL
    arrays.check_length(grid, association, array)
    if name in arrays.read_field_strings(grid, arrays.EXTENSIVE) or _EXTENSIVE_NAME.search(words):
        return Role.EXTENSIVE
    if array.GetNumberOfComponents() > 1:
        return Role.INTENSIVE
    values = arrays.view_values(array)[:, 0]
    if association == "cell" and (
        _CELL_TOTAL_NAME.search(words)
        or (
            _CELL_SIZE_NAME.search(words) and np.allclose(values, compute_cell_sizes(grid), 1e-3, 0)
        )
    ):
        return Role.EXTENSIVE
    if not np.array_equal(values, np.rint(values)) or _PHYSICAL_NAME.search(words):
        return Role.INTENSIVE
    is_label = _LABEL_NAME.search(words) or _is_piecewise_constant(grid, association, values)
    return Role.LABEL if is_label else Role.INTENSIVE


def find_intensive_fields(grids: Sequence[vtkUnstructuredGrid]) -> dict[str, Field]:
    """Return those of `arrays.find_shared_fields` that can be learnt and compared."""
    return {
        name: field
        for name, field in arrays.find_shared_fields(grids).items()
        if classify_array(grids[0], field.association, arrays.find_array(grids[0], field, name))
        is Role.INTENSIVE
    }


def is_recovered_from_elements(array: vtkAbstractArray) -> bool:
    """Whether solvers compute this point array in the elements, and average it at the nodes."""
    words = _split_words(arrays.get_name(array))
    return array.GetNumberOfComponents() in (6, 9) or bool(_RECOVERED_NAME.search(words))


def _split_words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def _is_piecewise_constant(
    grid: vtkUnstructuredGrid, association: Association, values: np.ndarray
) -> bool:
    """Whether there are several values, but just one on most cells or around most points."""
    groups = get_cells(grid.GetCells()).build_incidence(grid.GetNumberOfPoints())
    groups = groups if association == "point" else groups.T.tocsr()
    members, starts = values[groups.indices], groups.indptr[:-1][np.diff(groups.indptr) > 0]
    is_uniform = np.minimum.reduceat(members, starts) == np.maximum.reduceat(members, starts)
    return bool(0.5 <= is_uniform.mean() < 1)
