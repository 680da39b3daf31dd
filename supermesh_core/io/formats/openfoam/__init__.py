"""OpenFOAM cases.

VTK's reader rounds to single precision, cannot read collated files, and gives wrong values on
patches that store none, so the files are parsed here.
"""

from supermesh_core.io.formats.openfoam.reader import OpenFoamReader

__all__ = ["OpenFoamReader"]
