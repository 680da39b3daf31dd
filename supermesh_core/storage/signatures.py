"""Recognition of SuperMesh's output files from their content.

A signature lies where other programs do not preserve it, such as in an XML comment. A prediction
that a user has edited and saved again is therefore the user's file.
"""

from __future__ import annotations

import csv
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from html import unescape
from pathlib import Path

SIGNATURE = "Written by SuperMesh"
XML_SIGNATURE = f"<!-- {SIGNATURE} -->"
PNG_METADATA = {"Software": SIGNATURE}
PLUGIN_ENTRY_NAME = "SuperMeshPlugin.py"
_HEADER_BYTES = 1 << 20
_JSON_KEY_SETS = (
    {"model", "fields", "cases", "trained_on"},  # an evaluation
    {"name", "seed", "paper_labels"},  # the recipe of a generated data set
)


def is_supermesh_output(path: Path) -> bool:
    """Return whether `path` is a regular file that SuperMesh wrote, judged by its content."""
    has_signature = _RECOGNISERS.get(path.suffix.lower())
    try:
        return has_signature is not None and path.is_file() and has_signature(path)
    except (
        OSError,
        ValueError,
        LookupError,
        RuntimeError,
        EOFError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
    ):
        return False


def _read_header(path: Path, byte_count: int = _HEADER_BYTES) -> bytes:
    with path.open("rb") as stream:
        return stream.read(byte_count)


def _has_xml_signature(path: Path) -> bool:
    return XML_SIGNATURE.encode() in _read_header(path, 512)


def _is_prediction(path: Path) -> bool:
    # Version 0.1 wrote no signature. Today's status array has a component name, so a copy of it
    # that another program has saved does not match this element.
    unsigned_status = b'Name="supermesh_status" NumberOfTuples="1" format="binary"'
    return _has_xml_signature(path) or unsigned_status in _read_header(path)


def _is_series(path: Path) -> bool:
    if _has_xml_signature(path):
        return True
    # Version 0.1 wrote this XML declaration, and no signature.
    header = _read_header(path)
    first_frame = re.search(rb'part="0" file="([^"]*_0000\.vtu)" />', header)
    if not first_frame or not header.startswith(b"<?xml version='1.0' encoding='utf-8'?>"):
        return False
    return is_supermesh_output(path.parent / unescape(first_frame[1].decode()))


def _is_model(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        header = archive.read("header.npy").replace(b"\0", b"")  # numpy stores text as UTF-32
    return all(key in header for key in (b'"format_version"', b'"fields"', b'"training"'))


def _is_checkpoint(path: Path) -> bool:
    """Match a torch archive with a SHA-256 digest under the key `run`, without unpickling it."""
    with zipfile.ZipFile(path) as archive:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        return bool(re.search(rb"(?s)run.{1,12}[0-9a-f]{64}", archive.read(pickles[0])))


def _is_json_output(path: Path) -> bool:
    if not _read_header(path, 1).startswith(b"{"):
        return False
    keys = json.loads(path.read_bytes()).keys()
    return any(keys >= required_keys for required_keys in _JSON_KEY_SETS)


def _is_table(path: Path) -> bool:
    """Match a data set's list of cases, or a table of quantities with no column added.

    CSV has no comments. A spreadsheet saves other line ends or separators, or a byte order mark.
    """
    if path.name == "cases.csv" and is_supermesh_output(path.with_name("recipe.json")):
        return True
    header = _read_header(path).partition(b"\n")[0].decode()
    names = next(csv.reader([header]))
    quantities = names[names.index("status") + 1 :]
    expected = [name + end for name in quantities[::4] for end in ("", "_band", "_coarse", "_fine")]
    return names[0] == "case" and "\r" not in header and bool(expected) and quantities == expected


def _is_report(path: Path) -> bool:
    return b"<title>SuperMesh evaluation" in _read_header(path, 4096)


def _is_picture(path: Path) -> bool:
    return b"tEXtSoftware\0" + SIGNATURE.encode() in _read_header(path, 1024)


def _is_plugin_archive(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if archive.comment:
            return archive.comment == SIGNATURE.encode()
        # Version 0.1 wrote no comment. An archive with additional members is the user's.
        names = {name.split("/")[1] for name in archive.namelist()} - {""}
    return names == {PLUGIN_ENTRY_NAME, "README.txt", "scripting", "supermesh_core"}


def _has_header_signature(path: Path) -> bool:
    return f"{SIGNATURE}: ".encode() in _read_header(path)


def _has_hdf_signature(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r") as file:
        return str(file.attrs.get("Software")) == SIGNATURE


_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    ".vtu": _is_prediction,
    ".vtm": _has_xml_signature,
    ".pvd": _is_series,
    **dict.fromkeys((".e", ".exo", ".frd"), _has_header_signature),
    ".vtkhdf": _has_hdf_signature,
    ".npz": _is_model,
    ".checkpoint": _is_checkpoint,
    ".json": _is_json_output,
    ".csv": _is_table,
    ".html": _is_report,
    ".png": _is_picture,
    ".zip": _is_plugin_archive,
}
