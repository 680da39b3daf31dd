"""Outputs that are a whole directory. A digest inside shows that nothing has changed since."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from supermesh_core.errors import FileError
from supermesh_core.storage.output_paths import find_existing_parent, report_write_errors
from supermesh_core.storage.signatures import SIGNATURE
from supermesh_core.storage.staging import create_staging_directory, remove_abandoned_directories


def check_output_directory(path: Path, record_pattern: str) -> None:
    """Raise FileError unless `path` is absent, empty, or an unchanged output with such a record."""
    with report_write_errors(path):
        find_existing_parent(Path(os.path.realpath(path)))
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return
        records = path.glob(record_pattern) if path.is_dir() else ()
        if not any(record.read_bytes() == _build_record(path, record) for record in records):
            raise FileError(
                f"Cannot write {path}: it exists, and is not an unchanged output of SuperMesh. "
                "Choose another output path, or delete it; --force does not replace a case."
            )


@contextmanager
def write_directory(path: Path, record_name: str) -> Iterator[Path]:
    """Yield a temporary directory, which replaces `path` if the block succeeds.

    `record_name` is the relative path of the file that gets the digest. Its first component may
    differ from that in an earlier output.
    """
    with report_write_errors(path):
        target = Path(os.path.realpath(path))
        parent = find_existing_parent(target)
        remove_abandoned_directories(parent)
        with create_staging_directory(parent) as staging:
            new, previous = staging / "new", staging / "previous"
            record = new / record_name
            record.parent.mkdir(parents=True)
            yield new
            record.write_bytes(_build_record(new, record))
            check_output_directory(path, f"*/{record_name.partition('/')[2]}")
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if target.exists():
                    target.rename(previous)
                new.rename(target)
            finally:
                if previous.exists() and not target.exists():
                    previous.rename(target)


def _build_record(directory: Path, record: Path) -> bytes:
    digest = hashlib.sha256()
    for file in sorted(directory.rglob("*"), key=Path.as_posix):
        if file != record and (file.is_symlink() or not file.is_dir()):
            digest.update(os.fsencode(file.relative_to(directory).as_posix()))
            digest.update(file.read_bytes() if file.is_file() else b"")
    return f"{SIGNATURE}; sha256 {digest.hexdigest()}\n".encode()
