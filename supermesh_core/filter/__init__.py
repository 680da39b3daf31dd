"""SuperMesh as VTK filters. They import scipy only when they run, so that a plugin always loads."""

from supermesh_core.filter.error import SuperMeshErrorFilter
from supermesh_core.filter.prediction import SuperMeshFilter

__all__ = ["SuperMeshErrorFilter", "SuperMeshFilter"]
