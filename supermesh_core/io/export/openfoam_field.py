"""New initial values in an OpenFOAM field file, whose other text is preserved."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from supermesh_core.io.formats.openfoam.dictionary import Entries, Parser
from supermesh_core.io.formats.openfoam.fields import find_condition, get_value_type
from supermesh_core.io.formats.openfoam.polymesh import PolyMesh
from supermesh_core.mesh.cells import Array
from supermesh_core.storage import SIGNATURE

# Conditions whose `value` is only a first guess. In any other, it may be the condition itself.
_COMPUTED_CONDITION = re.compile(
    r"calculated|.*WallFunction|(mixed|fixedGradient|inletOutlet|outletInlet|freestream.*)"
    r"|fixedFlux.*Pressure|pressure.*Inlet.*Velocity|(uniformT|t|prghT)otalPressure"
    r"|.*HeatFluxTemperature|.*Temperature.*Coupled.*Mixed|(externalT|coupledT)emperature"
)
_INTERNAL_FIELD_MACRO = re.compile(rb"\$(:?internalField\b|\{:?internalField\})")


def initialise_field(
    parser: Parser, mesh: PolyMesh, cell_values: Array, patch_values: Mapping[str, Array]
) -> bytes:
    """Return the content of the parser's file with new values, in the file's encoding.

    Parameters
    ----------
    parser
        A volume field, positioned after its header.
    cell_values, patch_values
        Shape (cells or faces, components), in OpenFOAM's component order. A patch gets its values
        only if its condition computes them.
    """
    entries = parser.read_entries()
    start, end = parser.spans.get("internalField", (len(parser.data),) * 2)
    head, old_entry, tail = parser.data[:start], parser.data[start:end], parser.data[end:]
    # A condition that refers to $internalField keeps the value that the user gave it.
    old_value = old_entry.removeprefix(b"internalField").removesuffix(b";").strip()
    if old_value:
        tail = _INTERNAL_FIELD_MACRO.sub(lambda _: old_value, tail)
    new_entry = b"internalField   " + _format_values(parser, cell_values)
    comment = f"// {SIGNATURE}: predicted initial values.\n".encode()
    if re.search(rb"#s?include|\$\S*internalField", tail) or not old_entry:
        # Macros are expanded as they are read, and a repeated entry replaces the earlier one.
        chunks = [head, old_entry, tail, b"\n", comment, new_entry]
    else:
        chunks = [head, comment, new_entry, tail]

    conditions, overrides = entries["boundaryField"], []
    for name, values in patch_values.items():
        condition = find_condition(conditions, name, mesh.patches[name])
        if not _COMPUTED_CONDITION.fullmatch(condition.get("type", [""])[0]):
            continue
        # A patch that is matched by a group or a pattern needs an entry of its own.
        copied = {} if name in conditions else {k: v for k, v in condition.items() if k != "value"}
        if not re.search(r"[$#]|array\(", repr(copied)):
            prefix = f"    {name}\n    {{\n        {_format_entries(copied)}value "
            overrides.append(prefix.encode() + _format_values(parser, values) + b"\n    }\n")
    if overrides:
        chunks += [b"\n", comment, b"boundaryField\n{\n", *overrides, b"}"]
    return b"".join([*chunks, b"\n"])


def _format_values(parser: Parser, values: Array) -> bytes:
    type_name = get_value_type(parser)
    if parser.header.get("format") == "binary":
        body = values.astype(parser.get_binary_type("scalar")).tobytes()
    else:
        row = "%r\n" if type_name == "scalar" else f"({' %r' * values.shape[1]} )\n"
        body = ("\n" + row * len(values) % tuple(np.ravel(values).tolist())).encode()
    return b"nonuniform List<%s>\n%d\n(%s)\n;" % (type_name.encode(), len(values), body)


def _format_entries(entries: Entries) -> str:
    return "".join(
        f"{key} {{ {_format_entries(value)}}} "
        if isinstance(value, dict)
        else f"{key} {_format_items(value)}; "
        for key, value in entries.items()
    )


def _format_items(items: list[Any]) -> str:
    return " ".join(item if isinstance(item, str) else f"({_format_items(item)})" for item in items)
