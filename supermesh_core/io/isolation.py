"""Running a reader so that a bad file ends in a message, even if it crashes the library."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError
from supermesh_core.io.formats.blocks import normalize_blocks
from supermesh_core.io.formats.protocol import ResultMetadata, ResultReader
from supermesh_core.io.formats.validation import DAMAGED, translate_read_errors


class GuardedReader:
    """Calls `reader`, in a child process if it needs one. Every failure becomes a `FileError`."""

    def __init__(self, reader: ResultReader) -> None:
        self._reader, self._key = reader, uuid4()

    def read_metadata(self) -> ResultMetadata:
        if self._reader.needs_isolation:
            return self._call_in_child(None)
        with translate_read_errors():
            return self._reader.read_metadata()

    def read_step(self, step_index: int) -> vtkDataObject:
        if self._reader.needs_isolation:
            from supermesh_core.io.serialization import unpack_data

            return unpack_data(self._call_in_child(step_index))
        with translate_read_errors():
            return normalize_blocks(self._reader.read_step(step_index))

    def read_residuals(self) -> dict[str, float]:
        with suppress(OSError, ValueError):  # the result is valid without its log
            return self._reader.read_residuals()
        return {}

    def _call_in_child(self, step_index: int | None) -> Any:
        from loky import get_reusable_executor

        executor = get_reusable_executor(1, initializer=_discard_output)
        source = (self._key, type(self._reader), self._reader.path.absolute())
        try:
            with ignore_interrupts():  # a starting child inherits this, and prints no traceback
                future = executor.submit(_read_in_child, source, step_index)
            return future.result()
        except BrokenProcessPool:
            raise FileError(DAMAGED) from None
        except KeyboardInterrupt:
            executor.shutdown(kill_workers=True)
            raise


@contextmanager
def ignore_interrupts() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield


def _read_in_child(source: tuple[UUID, type[ResultReader], Path], step_index: int | None) -> Any:
    """The packed step, or the metadata if `step_index` is None."""
    from supermesh_core.io.serialization import pack_data

    try:
        with translate_read_errors():
            reader = _get_cached_reader(*source)
            if step_index is None:
                return reader.read_metadata()
            return pack_data(normalize_blocks(reader.read_step(step_index)))
    except FileError:
        _get_cached_reader.cache_clear()  # a VTK reader reports an error only once
        raise


@lru_cache(maxsize=2)  # a coarse and a fine run, read in alternation
def _get_cached_reader(key: UUID, reader_type: type[ResultReader], path: Path) -> ResultReader:
    return reader_type(path)


def _discard_output() -> None:
    """HDF5, netCDF and some of VTK's readers print directly to the standard streams."""
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
