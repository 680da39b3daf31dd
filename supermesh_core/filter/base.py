"""What both filters share: the output type, messages and failure handling."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from vtkmodules.util.vtkAlgorithm import VTKPythonAlgorithmBase
from vtkmodules.vtkCommonCore import (
    vtkInformation,
    vtkInformationVector,
    vtkOutputWindow,
    vtkStringArray,
)
from vtkmodules.vtkCommonDataModel import (
    vtkDataObject,
    vtkMultiBlockDataSet,
    vtkPartitionedDataSetCollection,
    vtkUnstructuredGrid,
)
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from supermesh_core.errors import MissingExtraError, SuperMeshError, convert_errors
from supermesh_core.filter.catalogue import wrap_text
from supermesh_core.grids.communicator import Communicator
from supermesh_core.storage import LIBRARY_DIRECTORY

# Python sees a reader's methods only if its module was imported before the reader was first seen.
for _module_name in ("IOGeometry", "IOParallel", "IOIOSS", "IOExodus", "IOCGNSReader"):
    with suppress(ImportError):  # a build without that reader
        import_module(f"vtkmodules.vtk{_module_name}")


class Filter(VTKPythonAlgorithmBase):
    """A filter whose output is multiblock data if an input has blocks, and otherwise one grid.

    VTK ignores exceptions, and leaves stale data downstream of a filter that raises one. A
    failure therefore gives an empty output whose field array `supermesh_status` starts with
    `error:`.
    """

    def __init__(self, input_port_count: int, output_port_count: int = 1) -> None:
        super().__init__(input_port_count, "vtkDataObject", output_port_count, "vtkDataObject")
        self._report = ["Press Apply."]
        self._printed_messages: set[str] = set()

    def compute_output(
        self, inputs: list[vtkDataObject], as_blocks: bool, communicator: Communicator
    ) -> vtkDataObject:
        """Return multiblock data if `as_blocks`, and otherwise an unstructured grid."""
        raise NotImplementedError

    def GetReport(self) -> str:
        """Return the outcome of the last update."""
        return "\n".join(self._report)

    def GetWrappedReport(self) -> str:
        """Return `GetReport` in lines that fit the panel."""
        return wrap_text(self.GetReport())

    def RequestDataObject(
        self,
        request: vtkInformation,
        inInfo: Sequence[vtkInformationVector],
        outInfo: vtkInformationVector,
    ) -> int:
        output_type = vtkMultiBlockDataSet if self._has_blocks(inInfo) else vtkUnstructuredGrid
        if not isinstance(vtkDataObject.GetData(outInfo), output_type):
            outInfo.GetInformationObject(0).Set(vtkDataObject.DATA_OBJECT(), output_type())
        return 1

    def RequestData(
        self,
        request: vtkInformation,
        inInfo: Sequence[vtkInformationVector],
        outInfo: vtkInformationVector,
    ) -> int:
        output, communicator = vtkDataObject.GetData(outInfo), Communicator()
        key = vtkStreamingDemandDrivenPipeline.UPDATE_NUMBER_OF_PIECES()
        as_blocks = isinstance(output, vtkMultiBlockDataSet)
        self._report = []
        try:
            with convert_errors():
                piece_count = inInfo[0].GetInformationObject(0).Get(key)
                communicator = Communicator.from_piece_count(piece_count)
                with communicator.propagate_errors():
                    _check_scipy()
                    result = self.compute_output(_get_inputs(inInfo), as_blocks, communicator)
            output.ShallowCopy(result)
        except SuperMeshError as error:
            self._report_failure(output, str(error), communicator)
        return 1

    def print_new_messages(self, messages: Sequence[str], communicator: Communicator) -> None:
        """Print those that the last update did not print, so that time steps do not repeat them."""
        for message in messages:
            if communicator.rank == 0 and message not in self._printed_messages:
                vtkOutputWindow.GetInstance().DisplayText(f"SuperMesh: {message}\n")
        self._printed_messages = set(messages)

    def _has_blocks(self, information: Sequence[vtkInformationVector]) -> bool:
        block_types = (vtkMultiBlockDataSet, vtkPartitionedDataSetCollection)
        return any(isinstance(data, block_types) for data in _get_inputs(information))

    def _report_failure(
        self, output: vtkDataObject, message: str, communicator: Communicator
    ) -> None:
        # grids.arrays imports scipy, whose absence may be the failure.
        status = vtkStringArray()
        status.SetName("supermesh_status")
        status.InsertNextValue(f"error: {message}")
        output.Initialize()
        output.GetFieldData().AddArray(status)
        self._report = [f"Error: {message}"]
        if communicator.rank == 0:
            vtkOutputWindow.GetInstance().DisplayErrorText(f"SuperMesh: {message}\n")


def _get_inputs(information: Sequence[vtkInformationVector]) -> list[vtkDataObject]:
    return [
        vtkDataObject.GetData(port) for port in information if port.GetNumberOfInformationObjects()
    ]


def _check_scipy() -> None:
    if not find_spec("scipy"):
        raise MissingExtraError(
            "This ParaView lacks scipy. Run this with any Python, then restart ParaView:\n"
            f'python -m pip install --target "{LIBRARY_DIRECTORY}" --only-binary :all: '
            f"--python-version {sys.version_info[0]}.{sys.version_info[1]} "
            f"scipy numpy=={np.__version__}"
        )
