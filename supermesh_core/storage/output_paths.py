"""The checks that decide whether a path may be written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from supermesh_core.errors import FileError
from supermesh_core.storage.signatures import is_supermesh_output
from supermesh_core.storage.staging import create_staging_directory, remove_abandoned_directories


class InputFiles:
    """A set of existing files. Membership follows links and the file system's case rules."""

    def __init__(self, paths: Iterable[str | Path] = ()) -> None:
        self._identities = set(map(_get_file_identity, paths))

    def add(self, path: Path) -> None:
        self._identities.add(_get_file_identity(path))

    def __contains__(self, path: Path) -> bool:
        identity = _get_file_identity(path)
        return identity is not None and identity in self._identities


def _get_file_identity(path: str | Path) -> tuple[int, int] | str | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    if status.st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))  # some network drives report inode 0


def check_output_path(
    path: str | Path,
    force: bool = False,
    *,
    suffix: str | None = None,
    inputs: InputFiles | Iterable[str | Path] = (),
) -> Path:
    """Refuse an output path before the computation that would write it.

    Parameters
    ----------
    path
        The file to write. Its parent directories need not exist.
    force
        Allow replacing a file that SuperMesh did not write.
    suffix
        The required suffix, such as `".npz"`.
    inputs
        Files that must not be replaced, even with `force`.

    Returns
    -------
    Path
        `path`, converted.

    Raises
    ------
    FileError
        If the suffix differs, the directory is not writable, or the file may not be replaced.
    """
    path = Path(path)
    if suffix and path.suffix.lower() != suffix:
        raise FileError(f"Cannot write {path}: the name must end in {suffix}.")
    with report_write_errors(path):
        check_replaceable(
            path, force, inputs if isinstance(inputs, InputFiles) else InputFiles(inputs)
        )
        # os.access ignores access control lists on Windows, so only an attempt is conclusive.
        directory = find_existing_parent(Path(os.path.realpath(path)))
        remove_abandoned_directories(directory)
        with create_staging_directory(directory):
            return path


def check_replaceable(path: Path, force: bool, inputs: InputFiles | None = None) -> None:
    """Raise FileError if `path` exists and must be preserved."""
    if not path.exists():
        return
    if inputs and path in inputs:
        cause = "it is one of the inputs. Choose another output path."
    elif not path.is_file():
        cause = "it is a directory." if path.is_dir() else "it is not a regular file."
    elif not path.stat().st_mode & 0o222:
        cause = "it is read-only. Change its permissions, or choose another output path."
    elif not force and not is_supermesh_output(path):
        cause = (
            "it exists and is not an earlier output of SuperMesh. "
            "Choose another output path, or replace it with --force."
        )
    else:
        return
    raise FileError(f"Cannot write {path}: {cause}")


def find_existing_parent(path: Path) -> Path:
    """Return the nearest ancestor of the absolute `path` that exists."""
    parent = next((parent for parent in path.parents if parent.exists()), None)
    if parent is None:
        raise FileError(f"Cannot write {path}: the drive {path.anchor} does not exist.")
    if not parent.is_dir():
        raise FileError(f"Cannot write {path}: {parent} is not a directory.")
    return parent


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to a FileError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        # Windows reports an open target as ERROR_ACCESS_DENIED or ERROR_SHARING_VIOLATION.
        may_be_open = getattr(error, "winerror", None) in (5, 32) and os.path.lexists(path)
        remedy = " If it is open in another program, close it there." if may_be_open else ""
        raise FileError(f"Cannot write {path}: {cause}.{remedy}") from error
