"""The check for OpenGL, which runs in another process during the viewer's imports."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import cache

_OPENGL_CHECK_SCRIPT = (
    "import vtkmodules.vtkRenderingOpenGL2; from vtkmodules.vtkRenderingCore import *; "
    "window = vtkRenderWindow(); window.SetOffScreenRendering(1); window.Render(); "
    "raise SystemExit(not window.SupportsOpenGL())"
)


@cache
def start_opengl_check() -> subprocess.Popen[bytes]:
    """Start a process that exits with 0 if OpenGL is available. Without it, VTK crashes."""
    return subprocess.Popen(
        [sys.executable, "-c", _OPENGL_CHECK_SCRIPT],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=tempfile.gettempdir(),
    )
