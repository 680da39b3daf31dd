"""The files and steps of an Exodus result, and the blocks of each step."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError
from supermesh_core.io.formats import assembly
from supermesh_core.io.formats.exodus.database import open_database
from supermesh_core.io.formats.exodus.grid import read_pieces
from supermesh_core.io.formats.protocol import ResultMetadata, ResultReader, StepInfo

_MESH_SUFFIXES = (".g", ".gen")
# A changed mesh or a restart continues in NAME.e-s002; a parallel run writes NAME.e.COUNT.RANK.
_FILE_NAME = re.compile(
    r"(?P<stem>.+)(?P<suffix>\.(?:e|exo|ex2|exii|exoii|g|gen))"
    r"(?:-s\.?(?P<sequence>\d+))?(?:\.(?P<count>\d+)\.(?P<rank>\d+))?",
    re.IGNORECASE,
)


class ExodusReader(ResultReader):
    """Returns one grid whose parts are the element blocks, and `boundary` with the side sets."""

    suffixes = (".e", ".exo", ".ex2", ".exii", ".exoii", *_MESH_SUFFIXES)

    @classmethod
    def accepts_file(cls, path: Path) -> bool:
        return bool(_FILE_NAME.fullmatch(path.name))

    def get_case_name(self) -> str:
        return self._name["stem"]

    def list_referenced_files(self) -> list[Path]:
        """The first file of a result stands for its others, and for input meshes beside it."""
        if int(self._name["rank"] or 0):
            return []
        files = [path for path, match in self._siblings.items() if self._is_later_file(match)]
        if self._name["suffix"].lower() not in _MESH_SUFFIXES:
            files += [
                path
                for path in self.path.parent.glob("*.[gG]*")
                if (match := _FILE_NAME.fullmatch(path.name))
                and match["suffix"].lower() in _MESH_SUFFIXES
            ]
        return files

    def read_metadata(self) -> ResultMetadata:
        times = [time for time, _, _ in self._steps]
        labels = [f"time {time:g}" for time in times]
        steps = tuple(map(StepInfo, assembly.compute_series_times(times), labels))
        if not steps:
            return ResultMetadata(unsolved_reason="it holds only the mesh")
        if times == [0] and self._is_zero_everywhere():
            return ResultMetadata(steps, unsolved_reason="it has only time 0, with all values zero")
        return ResultMetadata(steps)

    def read_step(self, step_index: int) -> vtkDataObject:
        if not self._steps:
            return read_pieces(self._segments[0], None)
        _, paths, local_index = self._steps[step_index]
        return read_pieces(paths, local_index)

    @cached_property
    def _name(self) -> re.Match[str]:
        match = _FILE_NAME.fullmatch(self.path.name)
        assert match  # `accepts_file` has checked
        return match

    @cached_property
    def _siblings(self) -> dict[Path, re.Match[str]]:
        """The files that differ from this one only in sequence number and piece."""
        base_name = self._name["stem"] + self._name["suffix"]
        paths = sorted(self.path.parent.glob(f"{glob.escape(base_name)}*"))
        matches = {path: _FILE_NAME.fullmatch(path.name) for path in paths}
        return {p: m for p, m in matches.items() if m and m["stem"] + m["suffix"] == base_name}

    def _is_later_file(self, match: re.Match[str]) -> bool:
        position, other = (
            [int(name[key] or 0) for key in ("sequence", "count", "rank")]
            for name in (self._name, match)
        )
        return other > position

    @cached_property
    def _segments(self) -> list[list[Path]]:
        """The pieces of each file of the sequence. A later file, if given, is read alone."""
        segments: dict[int, dict[int, Path]] = defaultdict(dict)
        for path, match in self._siblings.items():
            is_selected = self._name["sequence"] in (None, match["sequence"])
            if is_selected and match["count"] == self._name["count"]:
                segments[int(match["sequence"] or 0)][int(match["rank"] or 0)] = path
        piece_count = int(self._name["count"] or 1)
        for pieces in segments.values():
            if missing := sorted(set(range(piece_count)) - pieces.keys()):
                raise FileError(f"it is cut short: piece {missing[0]} of {piece_count} is missing.")
        ordered = [[segments[i][rank] for rank in range(piece_count)] for i in sorted(segments)]
        return ordered or [[self.path]]

    @cached_property
    def _steps(self) -> list[tuple[float, list[Path], int]]:
        """The time, the pieces and the index within them of each step."""
        steps: list[tuple[float, list[Path], int]] = []
        for paths in self._segments:
            piece_times = []
            for path in paths:
                with open_database(path) as database:
                    if database.point_count:
                        piece_times.append(database.read_times())
            times = max(piece_times, key=len, default=[])
            if any(len(other) < len(times) for other in piece_times) or np.isnan(times).any():
                raise FileError("it is cut short: its last time step is only partly written.")
            # A restart replaces the steps that it repeats. A file that ends earlier is stale.
            if times and (not steps or times[-1] >= steps[-1][0]):
                steps = [step for step in steps if step[0] < times[0]]
                steps += [(time, paths, index) for index, time in enumerate(times)]
        return steps

    def _is_zero_everywhere(self) -> bool:
        """Whether the first step has nodal or element variables, and all of them are zero."""
        is_nonzero = []
        for path in self._steps[0][1]:
            with open_database(path) as database:
                cell_values = [database.read_cell_values(block, 0) for block in database.blocks]
                point_values = database.read_point_values(0) if database.point_count else {}
            is_nonzero += [
                v.any() for arrays in (point_values, *cell_values) for v in arrays.values()
            ]
        return bool(is_nonzero) and not any(is_nonzero)
