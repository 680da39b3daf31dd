"""The strings and numbers of a geometry or variable file, in each of its three encodings."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from supermesh_core.io.formats.validation import check_last_number

_STRING_LENGTH = 80
_KEYWORD_LINE = re.compile(rb"\n[ \t]*(?!nan|inf)[a-z]", re.IGNORECASE)
_ADJOINING_NUMBER = re.compile(rb"-(?<=\d-)")  # a negative number fills its column
# So does one with a three-digit exponent, from Windows. Only EnSight 6 has several in a line.
_WIDE_NUMBER = re.compile(rb"(?<=\d)(?=\d\.\d{5}[eE][-+]\d{3})")


class AsciiRecords:
    """Reads `data` in sequence. Reading beyond its end raises `EOFError`."""

    byte_order = ""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data.rstrip() + b"\n", 0
        self._numbers = np.zeros(0)

    @property
    def is_exhausted(self) -> bool:
        return self._position >= len(self._data) and not len(self._numbers)

    def read_string(self) -> str:
        if len(self._numbers) or self.is_exhausted:
            raise EOFError("The count of numbers differs from the declared one.")
        start, self._position = self._position, self._data.index(b"\n", self._position) + 1
        return _decode(self._data[start : self._position])

    def read_part_number(self) -> int:
        return int(self.read_string())  # the next line is a name, which may look like a number

    def read_floats(self, count: int) -> np.ndarray:
        if count and not len(self._numbers):
            keyword = _KEYWORD_LINE.search(self._data, self._position - 1)
            end = keyword.start() + 1 if keyword else len(self._data)
            text = _ADJOINING_NUMBER.sub(b" -", self._data[self._position : end])
            self._numbers, self._position = np.array(text.split(), float), end
        if not 0 <= count <= len(self._numbers):
            raise EOFError(f"Expected {count} numbers, found {len(self._numbers)}.")
        values, self._numbers = self._numbers[:count], self._numbers[count:]
        return values

    def read_integers(self, count: int) -> np.ndarray:
        return self.read_floats(count).astype(np.int64)


class BinaryRecords:
    """Reads `data` in sequence. The first nonzero integer shows its `byte_order`, unless set."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self.byte_order = ""

    @property
    def is_exhausted(self) -> bool:
        return self._position >= len(self._data)

    def read_string(self) -> str:
        return _decode(self._read("u1", _STRING_LENGTH).tobytes().partition(b"\0")[0])

    def read_part_number(self) -> int:
        return int(self.read_integers(1)[0])

    def read_floats(self, count: int) -> np.ndarray:
        return self._read("f4", count).astype(np.float32)

    def read_integers(self, count: int) -> np.ndarray:
        word = self._data[self._position : self._position + 4]
        if count and not self.byte_order and any(word):
            is_little = int.from_bytes(word, "little") <= int.from_bytes(word, "big")
            self.byte_order = "<" if is_little else ">"
        return self._read("i4", count).astype(np.int64)

    def _read(self, dtype: str, count: int) -> np.ndarray:
        if count < 0:
            raise EOFError(f"The count {count} is negative.")
        values = np.frombuffer(self._data, self.byte_order + dtype, count, self._position)
        self._position += values.nbytes
        return values


Records = AsciiRecords | BinaryRecords


def detect_encoding(geometry_path: Path) -> str:
    """Return "ascii", "c" or "fortran". Only the geometry file states it."""
    with geometry_path.open("rb") as stream:
        header = stream.read(4 + _STRING_LENGTH).lower()
    match = re.match(rb"\s*(c) binary|....\s*(fortran) binary", header, re.DOTALL)
    return match[match.lastindex or 0].decode() if match else "ascii"


def open_records(path: Path, index_in_file: int | None, encoding: str, is_gold: bool) -> Records:
    """The records of one step, from its first description line."""
    data = path.read_bytes()
    if encoding == "fortran":
        data = _strip_record_markers(data)
    if index_in_file is not None:
        start = [match.start() for match in re.finditer(b"BEGIN TIME STEP", data)][index_in_file]
        data = data[start : data.index(b"END TIME STEP", start)]
    if encoding == "ascii":
        check_last_number(path)
        data = data if is_gold else _WIDE_NUMBER.sub(b" ", data)
    records = AsciiRecords(data) if encoding == "ascii" else BinaryRecords(data)
    if index_in_file is not None or re.match(rb"\s*(c|fortran) binary", data, re.IGNORECASE):
        records.read_string()
    return records


def _strip_record_markers(data: bytes) -> bytes:
    """Fortran writes the length of each record before and after it."""
    records, position = [], 0
    while position < len(data):
        length = int.from_bytes(data[position : position + 4], "little" if data[0] else "big")
        records.append(data[position + 4 : position + 4 + length])
        position += length + 8
    return b"".join(records)


def _decode(text: bytes) -> str:
    return text.decode(errors="replace").strip()
