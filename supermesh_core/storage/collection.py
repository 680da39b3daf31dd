"""Atomic replacement of an output of several files, such as a time series."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from supermesh_core.storage.output_paths import find_existing_parent, report_write_errors
from supermesh_core.storage.staging import (
    create_staging_directory,
    record_index,
    remove_abandoned_directories,
)


@dataclass(frozen=True)
class FileCollection:
    """An index file and the member files that it refers to.

    Attributes
    ----------
    index_path
        The file that a reader opens. Member names are relative to its directory.
    check_target
        Raises FileError for a path that must not be replaced.
    list_previous_members
        Returns the existing files of an earlier version of this collection, which are removed.
    """

    index_path: Path
    check_target: Callable[[Path], object]
    list_previous_members: Callable[[], Iterable[Path]]

    def write(
        self, members: Iterable[tuple[str, bytes]], render_index: Callable[[str], bytes]
    ) -> None:
        """Write the collection, so that the index always refers to one complete version.

        No file system replaces several files at once. The index is therefore first replaced by
        one that refers to the staged members, then the members are replaced, then the index again.

        Parameters
        ----------
        members
            The name and content of each member. If there is none, nothing is written.
        render_index
            Returns the index's content, given a prefix for the member names. It is called after
            `members` is exhausted.

        Raises
        ------
        FileError
            If writing fails or `check_target` refuses a path. The earlier version is preserved.
        """
        with report_write_errors(self.index_path):
            directory = Path(os.path.realpath(self.index_path.parent))
            parent = find_existing_parent(directory / self.index_path.name)
            remove_abandoned_directories(parent)
            with create_staging_directory(parent) as staging:
                staged_members = staging / "members"
                names: list[str] = []
                for name, content in members:
                    (staged_members / name).parent.mkdir(parents=True, exist_ok=True)
                    (staged_members / name).write_bytes(content)
                    _link_or_copy(staged_members / name, staging / f"new-{len(names)}")
                    names.append(name)
                if not names:
                    return
                prefix = Path(os.path.relpath(staged_members, directory)).as_posix()
                (staging / "interim-index").write_bytes(render_index(f"{prefix}/"))
                (staging / "final-index").write_bytes(render_index(""))
                record_index(staging, directory / self.index_path.name)
                self._commit(staging, [self.index_path.parent / name for name in names])
            remove_abandoned_directories(parent)  # one that the earlier index referred to

    def _commit(self, staging: Path, targets: Sequence[Path]) -> None:
        for target in (self.index_path, *targets):
            self.check_target(target)
        previous_members = dict.fromkeys([*targets, *self.list_previous_members()])
        moves = [(path, staging / f"old-{index}") for index, path in enumerate(previous_members)]
        moves += [(staging / f"new-{index}", target) for index, target in enumerate(targets)]
        previous_index = staging / "previous-index"
        if self.index_path.exists():
            shutil.copy2(self.index_path, previous_index)
            shutil.copymode(previous_index, staging / "final-index")
        for directory in {self.index_path.parent, *(target.parent for target in targets)}:
            directory.mkdir(parents=True, exist_ok=True)

        started_moves = []
        try:
            (staging / "interim-index").replace(self.index_path)
            for source, destination in moves:
                if os.path.lexists(source):
                    started_moves.append((source, destination))
                    _move_file(source, destination)
            (staging / "final-index").replace(self.index_path)
        except BaseException:
            is_started = not (staging / "interim-index").exists()
            if is_started and (staging / "final-index").exists():
                self._roll_back(started_moves, previous_index)
            raise

    def _roll_back(self, moves: Sequence[tuple[Path, Path]], previous_index: Path) -> None:
        with suppress(OSError):  # the interim index then stays, and its members with it
            for source, destination in reversed(moves):
                if not os.path.lexists(source):
                    _move_file(destination, source)
            if previous_index.exists():
                previous_index.replace(self.index_path)
            else:
                self.index_path.unlink()


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # FAT and some network drives have no hard links
        shutil.copyfile(source, destination)


def _move_file(source: Path, destination: Path) -> None:
    """Move a file, also to a member directory that is a link to another file system."""
    try:
        shutil.move(source, destination)
    except BaseException:
        if os.path.lexists(source):
            destination.unlink(missing_ok=True)  # a partial copy
        raise
