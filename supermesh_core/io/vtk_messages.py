"""VTK's error messages, which it prints instead of raising."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

_WINDOW_LOCK = threading.RLock()  # VTK has one output window for all threads


@contextmanager
def capture_vtk_messages() -> Iterator[vtkStringOutputWindow]:
    """Collect what VTK would print: it reports a damaged file only so, and returns part of it."""
    with _WINDOW_LOCK:
        previous, window = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
        verbosity = vtkLogger.GetCurrentVerbosityCutoff()
        vtkOutputWindow.SetInstance(window)
        vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield window
        finally:
            vtkLogger.SetStderrVerbosity(verbosity)
            vtkOutputWindow.SetInstance(previous)
