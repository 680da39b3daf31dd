"""Exodus stores only scalars. Their names tell which ones form a vector or a tensor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

_VECTOR_COMPONENT = re.compile(r"(.+)([xyz])", re.IGNORECASE)
_TENSOR_COMPONENT = re.compile(r"(.+)([xyz]{2})", re.IGNORECASE)
_SYMMETRIC_AXES = ["XX", "XY", "XZ", "YY", "YZ", "ZZ"]


def group_components(names: Sequence[str], dimension: int) -> dict[str, dict[str, str]]:
    """Return each array's variables by component name; a scalar's only component name is ''.

    Only complete sets are grouped, under their common prefix, as in ParaView. Vectors are in the
    order X, Y, Z, and tensors in the order of `names`.

    Examples
    --------
    >>> group_components(["u_x", "u_y", "s_xx", "s_xy"], dimension=2)
    {'u_': {'X': 'u_x', 'Y': 'u_y'}, 's_xx': {'': 's_xx'}, 's_xy': {'': 's_xy'}}
    """
    tensors = _collect_components(names, _TENSOR_COMPONENT)
    groups = {}
    for prefix, components in tensors.items():
        symmetric = {"".join(sorted(axes)): name for axes, name in components.items()}
        if len(components) == 9:
            groups[prefix] = components
        elif len(components) == 6 and sorted(symmetric) == _SYMMETRIC_AXES:
            groups[prefix] = symmetric
    for prefix, components in _collect_components(names, _VECTOR_COMPONENT).items():
        # stress_xx, stress_xy and stress_xz are a row of a tensor; fluxx, fluxy and fluxz are not.
        is_tensor_row = prefix[-1] in "xyzXYZ" and (
            not prefix[-2:-1].isalnum() or len(tensors.get(prefix[:-1], ())) > len(components)
        )
        is_complete = len(components) == 3 or (dimension == 2 and set(components) == {"X", "Y"})
        if is_complete and not is_tensor_row and prefix not in groups:
            groups[prefix] = dict(sorted(components.items()))
    prefixes = {name: key for key in groups if key not in names for name in groups[key].values()}
    return {
        prefixes.get(name, name): groups[prefixes[name]] if name in prefixes else {"": name}
        for name in names
    }


def _collect_components(
    names: Sequence[str], pattern: re.Pattern[str]
) -> dict[str, dict[str, str]]:
    components: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(pattern.fullmatch, names)):
        components[match[1]][match[2].upper()] = match[0]
    return components
