"""Writing that leaves an output either unchanged or complete."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from supermesh_core.storage.output_paths import (
    check_replaceable,
    find_existing_parent,
    report_write_errors,
)
from supermesh_core.storage.staging import create_staging_directory, remove_abandoned_directories


@contextmanager
def write_atomically(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    Parameters
    ----------
    path
        The file to write. A symbolic link is followed. Missing parent directories are created.
    force
        Allow replacing a file that SuperMesh did not write.

    Raises
    ------
    FileError
        If writing fails, or if `path` may not be replaced before or after the block.
    """
    with report_write_errors(path):
        check_replaceable(path, force)
        target = Path(os.path.realpath(path))
        parent = find_existing_parent(target)
        remove_abandoned_directories(parent)
        with create_staging_directory(parent) as staging_directory:
            temporary_path = staging_directory / f"output{path.suffix}"
            yield temporary_path
            check_replaceable(path, force)
            if target.exists():
                with suppress(OSError):  # some network drives have no permission bits
                    shutil.copymode(target, temporary_path)
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(target)
