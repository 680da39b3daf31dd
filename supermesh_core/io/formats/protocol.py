"""What the reader of a file format provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.grids.residuals import read_su2_residuals


@dataclass(frozen=True)
class StepInfo:
    """One time step, load step or mode.

    Attributes
    ----------
    time : float
        Its time, or the value that stands for it in a series. Distinct within a result.
    label : str
        Its name in messages, such as "time 0.5" or "mode 3 (812 Hz)".
    mode_number : int or None
        Counts eigenmodes and buckling modes from 1. Their times differ between meshes.
    """

    time: float
    label: str
    mode_number: int | None = None


@dataclass(frozen=True)
class ResultMetadata:
    """What a result holds, known without loading its fields.

    Attributes
    ----------
    steps : tuple of StepInfo
        Empty if the result has no time; its only step then has index 0.
    default_step_index : int
        The step to read if the user selects none. Negative values count from the end.
    is_steady : bool
        Whether the steps are iterations of a steady run, of which only the last is a result.
    may_march : bool
        Whether the times may be a march to a steady state, so that their change is of interest.
    unsolved_reason : str or None
        Why the file holds no solution, such as "it has only the initial time 0". None if solved.
    """

    steps: tuple[StepInfo, ...] = ()
    default_step_index: int = -1
    is_steady: bool = False
    may_march: bool = False
    unsolved_reason: str | None = None


def build_time_steps(times: Iterable[float]) -> tuple[StepInfo, ...]:
    """Steps that are labelled by their times."""
    return tuple(StepInfo(float(time), f"time {time:g}") for time in times)


class ResultReader(ABC):
    """Reads one result. Subclass it to inherit the defaults.

    The constructor opens nothing. `read_metadata` and `read_step` raise `FileError` with the cause
    alone: the caller adds the file's name, and reports any other exception or VTK error as a
    damaged file. Both run on one instance, which may cache. Import slow libraries inside them.

    Attributes
    ----------
    suffixes : tuple of str
        Lower-case endings of the format's file names.
    needs_isolation : bool
        Whether a damaged file can crash the library, so that it must be read in a child process.
    """

    suffixes: ClassVar[tuple[str, ...]]
    needs_isolation: ClassVar[bool] = True
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def accepts_file(cls, path: Path) -> bool:
        """Whether the name of the file `path` belongs to this format."""
        return path.name.lower().endswith(cls.suffixes)

    @classmethod
    def find_case_file(cls, directory: Path) -> Path | None:
        """The file to open, if `directory` as a whole is a case of this format."""
        return None

    def get_case_name(self) -> str:
        """The name that pairs the result in a study and names its output."""
        return self.path.stem

    def list_referenced_files(self) -> list[Path]:
        """The other files of this result. It runs in the calling process, even if they are bad."""
        return []

    def read_metadata(self) -> ResultMetadata:
        """The steps and the state of the result."""
        return ResultMetadata()

    def read_residuals(self) -> dict[str, float]:
        """Each equation's last residual, if a steady run left a log. Runs in the calling process.

        The default reads an SU2 history, since SU2 writes its results in several formats.
        """
        return read_su2_residuals(self.path)

    @abstractmethod
    def read_step(self, step_index: int) -> vtkDataObject:
        """One data set, or a composite data set with named leaves. `step_index` is not negative."""
