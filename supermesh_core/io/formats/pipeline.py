"""Reading through one of VTK's reader algorithms."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from vtkmodules.vtkCommonDataModel import vtkDataObject
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

from supermesh_core.io.formats.protocol import ResultMetadata, ResultReader, build_time_steps


class PipelineReader(ResultReader):
    """Base of the readers that leave both the times and the data to a VTK algorithm."""

    def create_algorithm(self) -> Any:
        """The VTK reader, with its file name and options set."""
        raise NotImplementedError

    @cached_property
    def algorithm(self) -> Any:
        algorithm = self.create_algorithm()
        algorithm.UpdateInformation()
        return algorithm

    @cached_property
    def times(self) -> tuple[float, ...]:
        key = vtkStreamingDemandDrivenPipeline.TIME_STEPS()
        return tuple(self.algorithm.GetOutputInformation(0).Get(key) or ())

    def read_metadata(self) -> ResultMetadata:
        return ResultMetadata(build_time_steps(self.times))

    def read_step(self, step_index: int) -> vtkDataObject:
        if self.times:
            self.algorithm.UpdateTimeStep(self.times[step_index])
        else:
            self.algorithm.Update()
        return self.algorithm.GetOutputDataObject(0)
