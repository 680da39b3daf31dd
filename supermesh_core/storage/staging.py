"""Temporary directories beside an output, which a later run removes if their process was killed.

A process holds a file lock on its staging directory. The operating system releases the lock when
the process ends, so an unlocked directory is abandoned and a locked one is in use.
"""

from __future__ import annotations

import errno
import os
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import gethostname
from typing import BinaryIO

_LOCK_NAME, _INDEX_RECORD_NAME = "lock", "index-path"
_NAME_PATTERN = f".supermesh-{'[0-9a-f]' * 16}.tmp"
_HOST_PREFIX = f".supermesh-{zlib.crc32(os.fsencode(gethostname())):08x}"
# Some cluster file systems do not share locks between hosts, so age is the only evidence there.
_OTHER_HOST_TIMEOUT_SECONDS = 7 * 24 * 3600


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, and remove it afterwards.

    `tempfile.mkdtemp` is unsuitable on Windows: it retries 2**31 times in an unwritable directory,
    and files that are moved out of its directory keep an owner-only access control list.
    """
    while True:
        directory = parent / f"{_HOST_PREFIX}{os.urandom(4).hex()}.tmp"
        lock_file = None
        try:
            directory.mkdir()
            # Until it is locked, another process may remove the directory as abandoned.
            with suppress(FileNotFoundError):
                lock_file = (directory / _LOCK_NAME).open("ab")
            if lock_file and _claim_directory(directory, lock_file):
                yield directory
                return
        finally:
            _remove_directory(directory, lock_file)


def record_index(directory: Path, index_path: Path) -> None:
    """Protect the staging `directory` from removal while the file `index_path` refers to it."""
    relative_path = os.path.relpath(index_path, directory.parent)
    (directory / _INDEX_RECORD_NAME).write_bytes(os.fsencode(relative_path))


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the staging directories in `parent` whose process has ended."""
    for directory in parent.glob(_NAME_PATTERN):
        with suppress(OSError):  # in use, already removed, or another user's
            age_seconds = time.time() - directory.stat().st_mtime
            is_local = directory.name.startswith(_HOST_PREFIX)
            if not directory.is_symlink() and (
                is_local or age_seconds > _OTHER_HOST_TIMEOUT_SECONDS
            ):
                with (directory / _LOCK_NAME).open("ab") as lock_file:
                    _acquire_lock(lock_file)
                    _remove_directory(directory, lock_file)


def _claim_directory(directory: Path, lock_file: BinaryIO) -> bool:
    try:
        _acquire_lock(lock_file)
    except OSError as error:
        # Any other error means that the file system has no locks, and then nothing is removed.
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
    return (directory / _LOCK_NAME).exists()


def _acquire_lock(lock_file: BinaryIO) -> None:
    """Lock the file until it is closed. Raise OSError if it is already locked."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock_file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_directory(directory: Path, lock_file: BinaryIO | None) -> None:
    is_referenced = _is_referenced(directory)
    if not is_referenced:
        shutil.rmtree(directory, ignore_errors=True)
    if lock_file:
        lock_file.close()
    if not is_referenced:
        with suppress(OSError):  # Windows and NFS cannot remove the lock file while it is open
            (directory / _LOCK_NAME).unlink(missing_ok=True)
            directory.rmdir()


def _is_referenced(directory: Path) -> bool:
    try:
        index_path = directory.parent / os.fsdecode((directory / _INDEX_RECORD_NAME).read_bytes())
        return index_path.is_file() and directory.name.encode() in index_path.read_bytes()
    except OSError:
        return False
