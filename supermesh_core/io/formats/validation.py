"""Turning the signs of a damaged file into a `FileError`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from supermesh_core.errors import FileError, SuperMeshError
from supermesh_core.io.vtk_messages import capture_vtk_messages

DAMAGED = "it is damaged or cut short."
# VTK fails to parse the cached range of an array that holds infinity, but reads the array.
_HARMLESS = re.compile(r"ERROR.*\n.*Error reading InformationKey.*")
_FAILURE = re.compile("ERROR|Error reading")  # the legacy reader only warns if the data runs out


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise `FileError` for any exception or VTK error within the block."""
    with capture_vtk_messages() as messages:
        try:
            yield
        except (SuperMeshError, MemoryError, ImportError):
            raise
        except (FileNotFoundError, PermissionError) as error:
            raise FileError(f"{error.strerror}: {error.filename}") from error
        except Exception as error:  # the libraries raise many types on a bad file
            raise FileError(DAMAGED) from error
    output = messages.GetOutput()
    output = output.decode(errors="replace") if isinstance(output, bytes) else output
    if _FAILURE.search(_HARMLESS.sub("", output)):
        raise FileError(DAMAGED)


def check_last_number(path: Path) -> None:
    """Refuse a text file that was cut within its last number, which would still parse.

    Some writers omit the final line break, so the number must also be shorter than those before.
    """
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 256))
        tail = stream.read()
    if not re.search(rb"[\d.eE+-]\Z", tail):
        return
    *previous, last = (token.lstrip(b"+-") for token in tail.split()[-5:])
    numbers = takewhile(lambda token: token[:1].isdigit(), reversed(previous))
    if len(last) < min(map(len, numbers), default=0):
        raise FileError(
            f"it is damaged or cut short: {path.name} ends within a number. "
            "If it is complete, add a line break at its end."
        )
