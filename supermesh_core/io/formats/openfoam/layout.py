"""Where an OpenFOAM case stores its meshes and fields: reconstructed, decomposed or collated."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from supermesh_core.errors import FileError
from supermesh_core.io.formats.openfoam.dictionary import find_file, open_file, read_header
from supermesh_core.io.formats.openfoam.fields import FIELD_CLASS
from supermesh_core.io.formats.openfoam.polymesh import PolyMesh

PREDICTION_RECORD = "uniform/supermesh"  # in a time directory whose fields SuperMesh wrote
_TIME_NAME = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_PROCESSOR_NAME = re.compile(r"processor(\d+)")
_COLLATED_NAME = re.compile(r"processors(\d+)(?:_(\d+)-(\d+))?")
_BACKUP_NAME = re.compile(
    r"^[.#]|[~\s]|\.(orig|org|bak|backup|old|save|swp|tmp|template)$", re.IGNORECASE
)
_OLD_TIME_NAME = re.compile(r"(.+?)(_0)+|ddt(0|Corr).*")  # written only for restarts
_MESH_FILES = ("points", "faces", "owner", "neighbour", "boundary", "cellZones")


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Name the file in the errors that parsing it raises."""
    try:
        yield
    except (ValueError, LookupError, TypeError, EOFError, zlib.error, re.error) as error:
        cause = error if type(error) is ValueError else "its contents are invalid"
        raise FileError(f"{path} is damaged or cut short: {cause}.") from error


@dataclass(frozen=True)
class Piece:
    """One processor's data: a directory, and a block index if its files are collated."""

    directory: Path
    block_index: int = 0


@dataclass(frozen=True)
class Layout:
    """One copy of a case's data, as a piece for each processor. The default region is ''."""

    pieces: tuple[Piece, ...]

    @cached_property
    def time_names(self) -> dict[float, str]:
        """The directory name of each time, in ascending order."""
        names = (path.name for path in self.pieces[0].directory.iterdir() if path.is_dir())
        return dict(sorted((float(name), name) for name in names if _TIME_NAME.fullmatch(name)))

    @cached_property
    def regions(self) -> list[str]:
        """The regions that have a mesh."""
        directory = self.pieces[0].directory
        paths = (
            path
            for name in ("constant", *list(self.time_names.values())[:2])
            for path in (directory / name, *(directory / name).glob("*/"))
            if find_file(path / "polyMesh/faces") and not _BACKUP_NAME.search(path.name)
        )
        return sorted({"" if path.parent == directory else path.name for path in paths})

    def list_fields(self, time: float, region: str) -> dict[str, str]:
        """Return the class of each field that is stored at `time`, by name."""
        if time not in self.time_names:
            return {}
        directory = self.pieces[0].directory / self.time_names[time] / region
        return list_field_classes(directory, is_initial=time <= 0)

    def find_mesh_files(self, piece: Piece, time: float, region: str) -> tuple[Path | None, ...]:
        """Return the newest of each mesh file up to `time`: a moving mesh rewrites only some."""
        names = ["constant", *(name for value, name in self.time_names.items() if value <= time)]
        directories = [piece.directory / name / region / "polyMesh" for name in reversed(names)]
        directories = [directory for directory in directories if directory.is_dir()]
        return tuple(
            next(filter(None, (find_file(directory / name) for directory in directories)), None)
            for name in _MESH_FILES
        )


def list_field_classes(directory: Path, is_initial: bool = True) -> dict[str, str]:
    """Return the class of each field in `directory` by name, without backups."""
    paths = directory.glob("*")
    files = {path.name.removesuffix(".gz"): path for path in sorted(paths)[::-1] if path.is_file()}
    classes = {}
    for name, path in sorted(files.items()):
        old_time = _OLD_TIME_NAME.fullmatch(name)
        if _BACKUP_NAME.search(name) or (old_time and old_time[1] in (None, *files)):
            continue
        try:
            header = read_header(path)
        except (ValueError, EOFError, OSError, zlib.error):
            header = {"class": "volScalarField"}  # reading the field reports the damage
        # A copy keeps the original's name in its header.
        is_copy = header.get("object", name) != name and header["object"] in files
        if FIELD_CLASS.fullmatch(header.get("class", "")) and not (
            is_copy and (not is_initial or header["object"] in name)
        ):
            classes[name] = header["class"]
    return classes


def find_layouts(case_directory: Path) -> list[Layout]:
    """Return the copies of the case that have a mesh, the reconstructed one first."""
    groups: dict[str, dict[int, Piece]] = {"": {0: Piece(case_directory)}}
    for path in sorted(case_directory.glob("processor*")):
        if match := _PROCESSOR_NAME.fullmatch(path.name):
            groups.setdefault("uncollated", {})[int(match[1])] = Piece(path)
        elif match := _COLLATED_NAME.fullmatch(path.name):
            ranks = range(int(match[2]), int(match[3]) + 1) if match[2] else range(int(match[1]))
            for block_index, rank in enumerate(ranks):
                groups.setdefault(match[1], {})[rank] = Piece(path, block_index)
    layouts = (Layout(tuple(group[rank] for rank in sorted(group))) for group in groups.values())
    return [layout for layout in layouts if layout.regions]


def read_polymesh(paths: tuple[Path | None, ...], block_index: int) -> PolyMesh:
    """Read the files that `Layout.find_mesh_files` found."""
    contents: dict[str, Any] = {}
    for name, path in zip(_MESH_FILES, paths, strict=True):
        if path is None and name != "cellZones":
            raise FileError(f"the mesh file polyMesh/{name} is missing.")
        if path is None:
            continue
        with report_damage(path):
            parser = open_file(path, block_index)
            contents[name] = (
                parser.read_faces()
                if name == "faces"
                else parser.read_named_entries()
                if name in ("boundary", "cellZones")
                else parser.read_array("vector" if name == "points" else "label")
            )
        directory = path.parent
    # Old releases give each boundary face the neighbour -1.
    contents["neighbour"] = contents["neighbour"][contents["neighbour"] >= 0]
    with report_damage(directory):
        return PolyMesh(*contents.values())
