"""CalculiX results.

pyvista's reader merges steps of equal value, gives zero for nodes without a value, and drops the
materials, so the records are parsed here.
"""

from supermesh_core.io.formats.calculix.reader import CalculixReader

__all__ = ["CalculixReader"]
