"""The table of quantities, as the page's data table takes it."""

from __future__ import annotations

import math
from typing import Any

from supermesh_core.study.table.table import Table


def describe_table(table: Table) -> dict[str, Any]:
    """Return the headers, the rows and the notes. A cell has a `value` to sort by, and a `text`.

    Columns are keyed by index, because the page would read a dot in a name as a path.
    """
    names = [name for name in table.columns if name != "status"] + ["status"]
    headers = [
        {
            "title": name,
            "key": f"values.{index}",
            "align": "start" if table[name].dtype == object else "end",
        }
        for index, name in enumerate(names)
        if table[name].dtype == object or not all(map(math.isnan, table[name]))
    ]
    rows = []
    for case_index, row in enumerate(table):
        values = [None if row[name] != row[name] else row[name] for name in names]  # NaN is no JSON
        texts = [f"{value:.6g}" if isinstance(value, float) else value for value in values]
        by_key = {f"values.{index}": text for index, text in enumerate(texts)}
        rows.append({"case_index": case_index, "values": values, "texts": by_key})
    notes = [f"{name} = {table.expressions[name]}: {text}" for name, text in table.methods.items()]
    return {"headers": headers, "rows": rows, "notes": notes}
