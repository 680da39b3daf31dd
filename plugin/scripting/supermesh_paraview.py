"""For `pvpython`: importing this loads the plugin, and `check` raises if a filter failed."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

from paraview import simple

_directory = Path(__file__).resolve().parent
runpy.run_path(str(_directory / "sitecustomize.py"))
simple.LoadPlugin(str(_directory.parent / "SuperMeshPlugin.py"), remote=True, ns=vars(simple))
if not hasattr(simple, "SuperMesh"):
    raise SystemExit(2)  # the plugin has printed the ParaView version that it needs

SuperMesh, SuperMeshOntoMesh = simple.SuperMesh, simple.SuperMeshOntoMesh
SuperMeshError = simple.SuperMeshError


def check(prediction: Any, time: float | None = None) -> str:
    """Update a SuperMesh filter at `time`, and return its `supermesh_status`.

    Raises
    ------
    RuntimeError
        If the filter failed. ParaView itself would continue.
    """
    prediction.UpdatePipeline(time)
    array = prediction.GetFieldDataInformation().GetArray("supermesh_status")
    status = array.GetStringValue(0) if array else "error: The filter got no input."
    if status.startswith("error: "):
        raise RuntimeError(status.removeprefix("error: "))
    return status
