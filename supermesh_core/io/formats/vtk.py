"""VTK's XML, legacy and HDF files."""

from __future__ import annotations

import os
import re
from html import escape, unescape
from pathlib import Path
from typing import Any

from vtkmodules import vtkIOXML
from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError, prefix_errors
from supermesh_core.io.formats.pipeline import PipelineReader
from supermesh_core.io.formats.protocol import ResultReader
from supermesh_core.io.formats.references import resolve_reference
from supermesh_core.io.formats.validation import DAMAGED, check_last_number, translate_read_errors

_DATA_SETS = {
    "vtu": "UnstructuredGrid",
    "vtp": "PolyData",
    "vts": "StructuredGrid",
    "vtr": "RectilinearGrid",
    "vti": "ImageData",
}
_SERIAL_TYPES = {f".{suffix}": name for suffix, name in _DATA_SETS.items()}
_INDEX_TYPES = {  # files that only list others
    **{f".p{suffix}": f"P{name}" for suffix, name in _DATA_SETS.items()},
    ".vtm": "MultiBlockData",
    ".vtmb": "MultiBlockData",
    ".vtpd": "PartitionedDataSet",
    ".vtpc": "PartitionedDataSetCollection",
}
_XML_TYPES = _SERIAL_TYPES | _INDEX_TYPES
_REFERENCE = re.compile(rb"""(\s(?:file|Source)\s*=\s*)(["'])(.+?)\2""")
_ASCII_HEADER = re.compile(rb".*\n.*\n\s*ASCII", re.IGNORECASE)
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)


class XmlReader(ResultReader):
    """One data set, or the blocks or pieces that an index file lists."""

    suffixes = tuple(_XML_TYPES)
    needs_isolation = False

    def list_referenced_files(self) -> list[Path]:
        if self.path.suffix.lower() not in _INDEX_TYPES:
            return []
        return list(map(self._resolve_match, _REFERENCE.finditer(self._read_index())))

    def read_step(self, step_index: int) -> vtkDataObject:
        files = self.list_referenced_files()
        for file in files:
            file.stat()  # VTK skips some missing files without an error
        # VTK takes neither backslashes nor the paths of another machine.
        index = _REFERENCE.sub(self._rewrite_match, self._read_index()) if files else None
        try:
            return self._read(index)
        except FileError:
            for file in files:  # to name the bad one
                read_referenced_file(file)
            # VTK on Windows writes names in the system's code page, which it then cannot parse.
            markup, *appended = self.path.read_bytes().partition(b"<AppendedData")
            if files or markup.isascii():
                raise
            return self._read(b"".join([markup.decode("cp1252", "replace").encode(), *appended]))

    def _read(self, content: bytes | None) -> vtkDataObject:
        """Read the file, or parse `content` instead."""
        algorithm = getattr(vtkIOXML, f"vtkXML{_XML_TYPES[self.path.suffix.lower()]}Reader")()
        algorithm.SetFileName(os.fsencode(self.path.absolute()))
        if content:
            algorithm.ReadFromInputStringOn()
            algorithm.SetInputString(content)
        with translate_read_errors():
            algorithm.Update()
        return algorithm.GetOutputDataObject(0)

    def _read_index(self) -> bytes:
        return _COMMENT.sub(b"", self.path.read_bytes())

    def _resolve_match(self, match: re.Match[bytes]) -> Path:
        return resolve_reference(self.path, unescape(os.fsdecode(match[3])))

    def _rewrite_match(self, match: re.Match[bytes]) -> bytes:
        path, directory = self._resolve_match(match).absolute(), self.path.absolute().parent
        path = path.relative_to(directory) if path.is_relative_to(directory) else path
        return b'%s"%s"' % (match[1], os.fsencode(escape(path.as_posix())))


class LegacyReader(ResultReader):
    """A .vtk file, in ASCII or binary."""

    suffixes = (".vtk",)

    def read_step(self, step_index: int) -> vtkDataObject:
        from vtkmodules.vtkIOLegacy import vtkGenericDataObjectReader

        algorithm = vtkGenericDataObjectReader()
        algorithm.SetFileName(os.fsencode(self.path))
        with self.path.open("rb") as stream:
            is_ascii = _ASCII_HEADER.match(stream.read(1024))
            stream.seek(max(0, self.path.stat().st_size - 1024))
            tail = stream.read()
        if re.search(rb"SCALARS.*\nL[A-Z_]*\Z", tail):  # VTK would drop this array without an error
            raise FileError(DAMAGED)
        if is_ascii and not tail[-1:].isspace():
            # Without a final line break, VTK silently leaves missing values uninitialised.
            algorithm.ReadFromInputStringOn()
            algorithm.SetInputString(self.path.read_bytes() + b"\n")
        for section in ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords"):
            getattr(algorithm, f"ReadAll{section}On")()  # or it reads only the first of each
        algorithm.ReadAllFieldsOn()
        with translate_read_errors():
            algorithm.Update()
        data = algorithm.GetOutputDataObject(0)
        if data is None:
            raise FileError(DAMAGED)
        if is_ascii:
            check_last_number(self.path)
        return data


class HdfReader(PipelineReader):
    """A VTKHDF file, with or without time steps."""

    suffixes = (".vtkhdf", ".hdf")

    def create_algorithm(self) -> Any:
        from vtkmodules.vtkIOHDF import vtkHDFReader

        algorithm = vtkHDFReader()
        algorithm.SetFileName(os.fsencode(self.path))
        return algorithm


def read_referenced_file(path: Path) -> vtkDataObject:
    """Read an XML or legacy file that a collection lists. Errors name it."""
    reader = LegacyReader(path) if LegacyReader.accepts_file(path) else XmlReader(path)
    if not reader.accepts_file(path):
        raise FileError(f"it lists {path}, which is not a VTK data set file.")
    if not path.is_file():
        raise FileError(f"it lists {path}, which is missing.")
    with prefix_errors(path), translate_read_errors():
        return reader.read_step(0)
