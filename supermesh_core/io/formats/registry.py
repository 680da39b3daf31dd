"""The supported formats."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

from supermesh_core.io.formats.protocol import ResultReader

_READER_NAMES = (
    "vtk:XmlReader",
    "vtk:LegacyReader",
    "vtk:HdfReader",
    "vtk_collections:PvdReader",
    "vtk_collections:XmlSeriesReader",
    "vtk_collections:LegacySeriesReader",
    "xdmf.reader:XdmfReader",
    "ensight.reader:EnSightReader",
    "cgns:CgnsReader",
    "openfoam:OpenFoamReader",
    "calculix:CalculixReader",
    "exodus:ExodusReader",
)


def _iterate_readers() -> Iterator[type[ResultReader]]:
    """Import each reader on demand: importing all takes longer than a small prediction."""
    return (resolve_name(f"{__package__}.{name}") for name in _READER_NAMES)


def create_reader(path: Path) -> ResultReader | None:
    """The reader for the file `path`, or None if its name belongs to no supported format."""
    return next((reader(path) for reader in _iterate_readers() if reader.accepts_file(path)), None)


def find_case_file(directory: Path) -> Path | None:
    """The file to open, if `directory` as a whole is a solver's case."""
    return next(
        filter(None, (reader.find_case_file(directory) for reader in _iterate_readers())), None
    )
