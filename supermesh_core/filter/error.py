"""The filter that compares a prediction with a fine run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vtkmodules.vtkCommonCore import vtkInformationVector
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.filter.base import Filter
from supermesh_core.filter.prediction import SuperMeshFilter
from supermesh_core.grids.communicator import Communicator

if TYPE_CHECKING:
    from supermesh_core.model.differences import FieldErrors

_METRIC_FORMATS = {
    "relative_l2": ("relative L2", ".3g"),
    "rmse": ("RMSE", ".3g"),
    "max_error": ("largest error", ".3g"),
    "peak_error": ("peak error", "+.1%"),
    "integral_error": ("integral error", "+.1%"),
}


class SuperMeshErrorFilter(Filter):
    """Compares the prediction on input port 0 with the fine run on port 1."""

    def __init__(self) -> None:
        super().__init__(input_port_count=2)

    def compute_output(
        self, inputs: list[vtkDataObject], as_blocks: bool, communicator: Communicator
    ) -> vtkDataObject:
        from supermesh_core.filter.readers import ReaderInput, list_upstream_algorithms
        from supermesh_core.model.differences import compare_prediction

        # Interpolation needs the coarse run, which only the filter that predicted has.
        source = list_upstream_algorithms(self, 0)[0]
        coarse = ReaderInput(source, 0).data if isinstance(source, SuperMeshFilter) else None
        truth = ReaderInput(self, 1)
        output, errors = compare_prediction(inputs[0], truth.data, coarse, communicator)
        messages = [f"Truth: {message}" for message in truth.messages]
        self._report = [*(_format_errors(name, e) for name, e in errors.items()), *messages]
        self.print_new_messages(messages, communicator)
        return output

    def _has_blocks(self, information: Sequence[vtkInformationVector]) -> bool:
        return super()._has_blocks(information[:1])


def _format_errors(name: str, errors: FieldErrors) -> str:
    lines = [f"{name}: prediction (interpolation)" if errors.interpolation else f"{name}:"]
    for metric, (label, spec) in _METRIC_FORMATS.items():
        line = f"  {label}: {getattr(errors.prediction, metric):{spec}}"
        if errors.interpolation:
            line += f" ({getattr(errors.interpolation, metric):{spec}})"
        lines.append(line)
    if errors.band_coverage is not None:
        lines.append(f"  within the band: {errors.band_coverage:.0%}")
    return "\n".join(lines)
