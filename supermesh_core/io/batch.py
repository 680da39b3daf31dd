"""Prediction from files to files, in which one failure does not stop the other inputs or steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from supermesh_core.errors import FileError, SuperMeshError, convert_errors, prefix_errors
from supermesh_core.io.outputs import (
    FORMATS,
    SERIES_SUFFIX,
    OutputFormat,
    assign_output_paths,
    list_input_files,
)
from supermesh_core.io.results import ResultFile, Step
from supermesh_core.io.writing import check_frame_paths
from supermesh_core.storage import InputFiles, check_output_path

if TYPE_CHECKING:
    from supermesh_core.io.export.openfoam import CaseTemplate
    from supermesh_core.model.result import PredictionResult

    PredictFunction = Callable[..., PredictionResult]


@dataclass
class OutputReport:
    """What happened to one output.

    Attributes
    ----------
    path
        The output file.
    step_count
        The number of steps that were requested.
    statuses
        The status of each step that was written. Empty if the file was not written.
    violation
        How the first extrapolated step is outside the model's range.
    messages
        What was omitted or only interpolated, without repetition.
    errors
        Why the output, or some of its steps, were not written.
    """

    path: Path
    step_count: int = 1
    statuses: list[str] = field(default_factory=list)
    violation: str | None = None
    messages: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add_result(self, result: PredictionResult, output_format: OutputFormat) -> None:
        self.statuses.append(result.status.value)
        self.violation = self.violation or result.violation
        messages = result.list_messages(as_blocks=output_format.has_partial_arrays)
        if not output_format.has_patches and result.patch_names:
            names = ", ".join(result.patch_names)
            messages.append(f"Left out the patches {names}: a .vtm, .vtkhdf or .e output has them.")
        self.messages += [message for message in messages if message not in self.messages]


class PredictionBatch:
    """The inputs and outputs of one `predict` command.

    Parameters
    ----------
    coarse_paths, output
        See `assign_output_paths`.
    step
        The step to predict; `"all"` writes a series for each input.
    other_inputs
        Further files that must not be replaced, such as the fine mesh.
    force
        Allow replacing files that SuperMesh did not write.
    template
        If given, `output` is a new OpenFOAM case that is made from it.

    Raises
    ------
    FileError
        If `output` does not suit `step` or the number of inputs.
    """

    def __init__(
        self,
        coarse_paths: Sequence[Path],
        output: str | Path,
        step: Step = None,
        other_inputs: Sequence[Path] = (),
        force: bool = False,
        template: CaseTemplate | None = None,
    ) -> None:
        self._step, self._force, self._template = step, force, template
        if template and (len(coarse_paths) > 1 or step == "all"):
            raise FileError(f"Cannot write the case {output}: give one coarse result and one step.")
        self._sources = (
            {Path(output): list(coarse_paths)}
            if template
            else assign_output_paths(coarse_paths, output, step == "all")
        )
        self._inputs = InputFiles(list_input_files([*coarse_paths, *other_inputs]))
        self._written_files = InputFiles()

    def __len__(self) -> int:
        return len(self._sources)

    def write_predictions(
        self,
        predict: PredictFunction,
        progress: Callable[[float], None] = lambda _: None,
        parameters: Mapping[Path, Mapping[str, float]] | None = None,
    ) -> Iterator[OutputReport]:
        """Apply `predict` to each input and write the result; yield a report for each output.

        `progress` is called with the completed fraction of the batch. An input's entry in
        `parameters` is passed to `predict` as its argument of that name.
        """
        for output_index, (path, sources) in enumerate(self._sources.items()):

            def update_progress(fraction: float, completed_count: int = output_index) -> None:
                progress((completed_count + fraction) / len(self))

            report = OutputReport(path)
            try:
                with convert_errors(sources[0]):
                    source = ResultFile(sources[0])
                    self._check_output(path, sources)
                    values = (parameters or {}).get(sources[0])
                    predict_source = partial(predict, parameters=values) if values else predict
                    self._write_output(source, predict_source, report, update_progress)
                self._written_files.add(path)
            except SuperMeshError as error:
                report = OutputReport(path, errors=[str(error)])
            update_progress(1)
            yield report

    def _check_output(self, path: Path, sources: Sequence[Path]) -> None:
        remedy = "Predict them into separate directories."
        if len(sources) > 1:
            names = " and ".join(map(str, sources))
            raise FileError(f"Cannot write {path}: {names} have the same name. {remedy}")
        if path in self._written_files:  # through a link, or a name that differs only in case
            raise FileError(
                f"Cannot write {path}: the output of {sources[0]} is the same file as that of "
                f"an earlier input. {remedy}"
            )
        if self._template:
            self._template.check_output(path)
        else:
            check_output_path(path, self._force, inputs=self._inputs)

    def _write_output(
        self,
        source: ResultFile,
        predict: PredictFunction,
        report: OutputReport,
        progress: Callable[[float], None],
    ) -> None:
        suffix, template = report.path.suffix.lower(), self._template
        output_format = (
            OutputFormat(lambda path, frames, *_: template.write_case(next(iter(frames))[2], path))
            if template
            else FORMATS[suffix]
        )
        times, step_indices = source.times or [0.0], source.select_steps(self._step)
        if not template and suffix == SERIES_SUFFIX:
            check_frame_paths(report.path, step_indices, self._force, self._inputs)
        failed_steps: dict[str, list[int]] = {}  # by cause, which is often the same for all

        def predict_frames() -> Iterator[tuple[int, float, PredictionResult]]:
            for step_index in step_indices:
                if self._step != "all":
                    data = source.read_vtk_data(step_index)
                    with prefix_errors(source.path):
                        result = predict(data)
                else:
                    progress(step_index / len(times))
                    try:
                        with convert_errors():
                            result = predict(source.read_vtk_data(step_index))
                    except SuperMeshError as error:
                        failed_steps.setdefault(str(error), []).append(step_index)
                        continue
                report.add_result(result, output_format)
                yield step_index, times[step_index], result

        frames = predict_frames()
        if first_frame := next(frames, None):  # if no step is accepted, nothing is written
            all_frames = chain([first_frame], frames)
            messages = output_format.write(report.path, all_frames, self._force, self._inputs)
            report.messages += messages or []
        report.step_count = len(step_indices)
        report.errors = [
            f"{source.path}, step{'s' * (len(indices) > 1)} {', '.join(map(str, indices))}: {cause}"
            for cause, indices in failed_steps.items()
        ]
