"""A prediction as a VTKHDF file, with a block for each part and patch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
from vtkmodules import vtkIOHDF
from vtkmodules.util.vtkAlgorithm import VTKPythonAlgorithmBase
from vtkmodules.vtkCommonDataModel import vtkMultiBlockDataSet
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline

from supermesh_core.errors import FileError
from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import build_tree, iterate_leaves
from supermesh_core.grids.cells import VTK_VERSION
from supermesh_core.io.export.steps import Frames
from supermesh_core.io.vtk_messages import capture_vtk_messages
from supermesh_core.storage import SIGNATURE

_STRING_ARRAYS = (arrays.STATUS, arrays.MODEL, arrays.PREDICTED, arrays.INTERPOLATED)


class _StepSource(VTKPythonAlgorithmBase):
    """VTK's writer takes time steps only from a pipeline."""

    def __init__(self, times: Sequence[float], trees: Sequence[vtkMultiBlockDataSet]) -> None:
        super().__init__(nInputPorts=0, outputType="vtkMultiBlockDataSet")
        self._times, self._trees = times, trees

    def RequestInformation(self, request: Any, inputs: Any, outputs: Any) -> int:  # noqa: N802
        information, times = outputs.GetInformationObject(0), self._times
        information.Set(Pipeline.TIME_STEPS(), times, len(times))
        information.Set(Pipeline.TIME_RANGE(), [times[0], times[-1]], 2)  # or no step is updated
        return 1

    def RequestData(self, request: Any, inputs: Any, outputs: Any) -> int:  # noqa: N802
        time = outputs.GetInformationObject(0).Get(Pipeline.UPDATE_TIME_STEP())
        self.GetOutputData(outputs, 0).ShallowCopy(self._trees[self._times.index(time)])
        return 1


def write_vtkhdf(path: Path, frames: Frames) -> list[str]:
    """Write the steps. Strings, which VTK's writer omits, become attributes of the root group."""
    if VTK_VERSION < (9, 5):
        raise FileError("the format needs VTK 9.5 or newer. Run: pip install --upgrade vtk")
    times, trees, layouts = [], [], []
    strings: dict[str, dict[str, None]] = {name: {} for name in _STRING_ARRAYS}
    for _, time, result in frames:
        leaves = dict(iterate_leaves(result.build_blocks(), "fine"))
        # HDF5 reads a slash as a group separator.
        leaves = {tuple(n.replace("/", "_") for n in key): leaf for key, leaf in leaves.items()}
        for leaf in leaves.values():
            leaf.GetCellData().RemoveArray(arrays.PART_INDEX)
        times.append(time)
        trees.append(build_tree(leaves))
        layouts.append({key: _list_array_names(leaf) for key, leaf in leaves.items()})
        for name, lines in strings.items():
            lines |= dict.fromkeys(arrays.read_field_strings(result.grid, name))
    if any(layout != layouts[0] for layout in layouts):
        raise FileError("the blocks or arrays change between steps. Write a .pvd series.")
    writer, source = vtkIOHDF.vtkHDFWriter(), _StepSource(times, trees)
    writer.SetFileName(os.fsencode(path))
    if len(trees) > 1:
        writer.SetInputConnection(source.GetOutputPort())
    else:
        writer.SetInputDataObject(trees[0])
    with capture_vtk_messages() as messages:
        if not writer.Write() or "ERROR" in messages.GetOutput():
            raise FileError(f"VTK reports: {' '.join(messages.GetOutput().split())[:400]}")
    del writer  # closes the file
    with h5py.File(path, "r+") as file:
        file.attrs["Software"] = SIGNATURE
        file.attrs.update({name: list(lines) for name, lines in strings.items() if lines})
    return []


def _list_array_names(leaf: Any) -> list[set[str]]:
    return [set(arrays.get_arrays(leaf, "point")), set(arrays.get_arrays(leaf, "cell"))]
