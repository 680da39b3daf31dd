"""Exodus II results, read through netCDF4.

VTK's reader rounds points to single precision and joins unrelated variables into vectors.
"""

from supermesh_core.io.formats.exodus.reader import ExodusReader

__all__ = ["ExodusReader"]
