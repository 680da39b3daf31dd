"""A solver's result on disk: a file with those that it references, or a case directory."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError, SuperMeshError, prefix_errors
from supermesh_core.grids.arrays import (
    MODE,
    RESIDUALS,
    build_array,
    write_field_numbers,
    write_field_strings,
)
from supermesh_core.io.convergence import record_changes
from supermesh_core.io.formats.protocol import ResultMetadata, StepInfo
from supermesh_core.io.formats.registry import create_reader, find_case_file
from supermesh_core.io.isolation import GuardedReader

if TYPE_CHECKING:
    import pyvista as pv

logger = logging.getLogger(__name__)
Step: TypeAlias = int | str | None  # an index, "last" or "all"; None for the default step
ResultData: TypeAlias = "pv.DataSet | pv.MultiBlock"


def find_result_file(path: Path) -> Path | None:
    """The file to read for `path`: itself if it is a result, or the one result in a directory."""
    if not path.is_dir():
        return path if create_reader(path) else None
    if case_file := find_case_file(path):
        return case_file
    results = _list_results(path)
    return results[0] if len(results) == 1 else None


def _list_results(directory: Path) -> list[Path]:
    """The result files in `directory` that no other one references."""
    files = sorted(
        file for file in directory.glob("[!.]*") if file.is_file() and create_reader(file)
    )
    referenced = {other for file in files for other in list_referenced_files(file)}
    return [file for file in files if Path(os.path.normpath(file)) not in referenced]


def list_referenced_files(path: Path, depth: int = 3) -> list[Path]:
    """The other files of the result `path`, following references to `depth` levels."""
    files = []
    if depth and (reader := create_reader(path)):
        with suppress(Exception):  # reading will report it
            files = [Path(os.path.normpath(file)) for file in reader.list_referenced_files()]
    return [*files, *(inner for file in files for inner in list_referenced_files(file, depth - 1))]


def get_case_name(path: Path) -> str:
    """The name that pairs the result `path` in a study and names its output."""
    if path.is_dir():
        return Path(os.path.normpath(path.absolute())).name
    reader = create_reader(path)
    return reader.get_case_name() if reader else path.stem


class ResultFile:
    """A result in any supported format. It is opened on first use.

    Parameters
    ----------
    path : Path
        A result file, a case directory, or a directory that holds one result.
    require_solved : bool
        Whether to refuse a case that has a mesh but no solution.

    Raises
    ------
    FileError
        If `path` does not exist or has no supported format.

    Examples
    --------
    >>> result = ResultFile(Path("run.pvd"))
    >>> frames = [result.read_data(index) for index in result.select_steps("all")]
    """

    def __init__(self, path: Path, require_solved: bool = True) -> None:
        if not path.exists():
            raise FileError(f"No such file: {path}")
        file = find_result_file(path) if path.is_dir() else path
        if file is None:
            names = [result.name for result in _list_results(path)]
            raise FileError(
                f"{path} is a directory with {len(names)} results, such as {names[0]} and "
                f"{names[1]}. Give the path of one."
                if names
                else f"{path} is a directory with no result file, and not an OpenFOAM case."
            )
        reader = create_reader(file)
        if reader is None:
            raise FileError(f"Cannot read {path}: no reader takes '{path.suffix}' files.")
        self.path, self.file = path, file
        self._reader, self._require_solved = GuardedReader(reader), require_solved

    @cached_property
    def metadata(self) -> ResultMetadata:
        """The steps and the state of the result. Raises `FileError` if it is bad or unsolved."""
        with prefix_errors(f"Cannot read {self.path}"):
            metadata = self._reader.read_metadata()
        if self._require_solved and metadata.unsolved_reason:
            raise FileError(f"{self.path} has not been solved: {metadata.unsolved_reason}.")
        return metadata

    @property
    def steps(self) -> tuple[StepInfo, ...]:
        """The time and label of each step. Empty if the result has no time."""
        return self.metadata.steps

    @property
    def times(self) -> list[float]:
        """The time of each step. Empty if the result has no time."""
        return [step.time for step in self.steps]

    @property
    def is_steady(self) -> bool:
        """Whether the steps are iterations of a steady run."""
        return self.metadata.is_steady

    @property
    def default_step_index(self) -> int:
        """The non-negative index of the step that is read if the user selects none."""
        return self.metadata.default_step_index % (len(self.steps) or 1)

    def select_steps(self, step: Step) -> list[int]:
        """The non-negative indices that `step` selects. The choice of a default step is logged."""
        indices = range(len(self.steps) or 1)
        if step == "all":
            return list(indices)
        if step is None:
            step = self.default_step_index
            if len(indices) > 1:
                label, count = self.steps[step].label, len(indices)
                position = "the last" if step == count - 1 else f"index {step}"
                logger.info("%s: reading %s, %s of %d steps.", self.path, label, position, count)
        try:
            return [indices[-1 if step == "last" else int(step)]]
        except ValueError:
            raise SuperMeshError(f"The step must be a number, last or all, not '{step}'.") from None
        except IndexError:
            raise FileError(f"{self.path} has no step {step}: it has 0 to {indices[-1]}.") from None

    def read_data(self, step_index: int | None = None) -> ResultData:
        """Read one step as the solver wrote it.

        Parameters
        ----------
        step_index : int, optional
            Negative values count from the end. By default, `default_step_index`.

        Returns
        -------
        pyvista.DataSet or pyvista.MultiBlock
            Parts and patches are named blocks. The field data has `TimeValue` if there is a time.

        Raises
        ------
        FileError
            If the result is damaged or unsolved, or has no such step.
        """
        import pyvista as pv

        return pv.wrap(self.read_vtk_data(step_index), validate=False)

    def read_vtk_data(self, step_index: int | None = None) -> vtkDataObject:
        """Like `read_data`, without pyvista, whose import takes longer than a small prediction."""
        (index,) = self.select_steps(self.default_step_index if step_index is None else step_index)
        reference = self._read_convergence_reference(index)
        with prefix_errors(f"Cannot read {self.path}"):
            data = self._reader.read_step(index)
        if reference is not None:
            record_changes(data, reference)
        if self._require_solved and index >= len(self.steps) - 1:
            write_field_numbers(data, RESIDUALS, self._reader.read_residuals())
        if self.steps:
            time = np.array([self.steps[index].time], float)
            data.GetFieldData().AddArray(build_array("TimeValue", time))
            if mode_number := self.steps[index].mode_number:
                write_field_strings(data, MODE, [f"mode {mode_number}"])
        return data

    def _read_convergence_reference(self, index: int) -> vtkDataObject | None:
        """For the last step the one before it; for an earlier iteration the last."""
        last_index = len(self.steps) - 1
        other_index = index - 1 if index == last_index else last_index if self.is_steady else -1
        if self.metadata.may_march and self._require_solved and other_index >= 0:
            with suppress(FileError):  # the selected step may be readable all the same
                if self.steps[other_index].time > 0:
                    return self._reader.read_step(other_index)
        return None


def read_result(path: Path, step: Step = None) -> ResultData:
    """Read the step of the result `path` that `step` selects; see `ResultFile.read_data`."""
    result = ResultFile(path)
    return result.read_data(result.select_steps(step)[-1])


def read_mesh(path: Path) -> vtkDataObject:
    """Read the last step of `path` for its mesh. The case need not be solved."""
    return ResultFile(path, require_solved=False).read_vtk_data(-1)
