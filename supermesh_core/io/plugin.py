"""Export of the self-contained ParaView plugin, as a directory or a .zip archive."""

from __future__ import annotations

import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from supermesh_core.errors import FileError
from supermesh_core.storage import (
    BUNDLE_NAME,
    PACKAGE_DIRECTORY,
    SIGNATURE,
    FileCollection,
    check_output_path,
    check_replaceable,
    get_bundled_path,
    list_bundled_models,
    write_atomically,
)
from supermesh_core.storage.signatures import PLUGIN_ENTRY_NAME

INSTRUCTIONS = """\
In ParaView, choose Tools > Manage Plugins > Load New, and open {entry_path}
ParaView 5.11.0 on Python 3.11 (Debian 12's) fails on any Python plugin with "getargspec" or
"invalid ELF header", unless it is started with PYTHONPATH set to {scripting_path}
"""
_README_NAME = "README.txt"
_CHECKSUM_PREFIX = f"# {SIGNATURE}. CRC-32: ".encode()


def write_plugin_archive(path: Path, force: bool = False) -> None:
    """Write the plugin as a .zip archive that unpacks into one directory.

    Raises
    ------
    FileError
        If writing fails, or `path` is a file that SuperMesh did not write and `force` is false.
    """
    directory_name = os.fsencode(path.stem).decode(errors="replace")
    with (
        write_atomically(path, force) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.comment = SIGNATURE.encode()
        for name, content in _read_plugin_files().items():
            member = zipfile.ZipInfo(f"{directory_name}/{name}", time.localtime()[:6])
            member.external_attr = 0o100644 << 16  # the default is readable only by the owner
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)


def write_plugin_directory(directory: Path, force: bool = False) -> None:
    """Write the plugin into `directory`, or update it. Files that the user added there stay.

    Raises
    ------
    FileError
        If writing fails, or would replace a file that is the user's and `force` is false.
    """
    real_directory = Path(os.path.realpath(directory))
    is_source = real_directory in (PACKAGE_DIRECTORY.parent, get_bundled_path("plugin"))
    if is_source or real_directory.is_relative_to(PACKAGE_DIRECTORY):
        raise FileError(f"{directory} is part of SuperMesh itself. Choose another directory.")
    entry_path = check_output_path(directory / PLUGIN_ENTRY_NAME, force=True)
    is_unsigned_plugin = _is_unsigned_plugin(directory)

    def check_target(path: Path) -> None:
        check_replaceable(path, force or _is_plugin_file(path, directory, is_unsigned_plugin))

    def list_previous_modules() -> Iterator[Path]:
        modules = (directory / PACKAGE_DIRECTORY.name).rglob("*.py")
        return (path for path in modules if _has_valid_checksum(path.read_bytes()))

    files = _read_plugin_files()
    entry = files.pop(PLUGIN_ENTRY_NAME)

    def render_entry(prefix: str) -> bytes:
        """The entry finds the package from its `__file__`, which `prefix` redirects."""
        if not prefix:
            return entry
        staged_path = ascii(os.path.normpath(real_directory / prefix / PLUGIN_ENTRY_NAME))
        source = entry.rpartition(_CHECKSUM_PREFIX)[0]
        return _append_checksum(source.replace(b"__file__", staged_path.encode()))

    collection = FileCollection(entry_path, check_target, list_previous_modules)
    collection.write(files.items(), render_entry)


def _read_plugin_files() -> dict[str, bytes]:
    """Return the content of each file of the plugin, by its relative path."""
    package_name = PACKAGE_DIRECTORY.name
    instructions = INSTRUCTIONS.format(
        entry_path=PLUGIN_ENTRY_NAME, scripting_path="this directory's scripting/"
    )
    files = {_README_NAME: _append_checksum(instructions.encode())}
    for prefix, source in (
        ("", get_bundled_path("plugin")),
        (f"{package_name}/", PACKAGE_DIRECTORY),
    ):
        for path in sorted(source.rglob("*")):
            relative_path = path.relative_to(source)
            if path.is_file() and not {"__pycache__", BUNDLE_NAME} & set(relative_path.parts):
                files[prefix + relative_path.as_posix()] = path.read_bytes()
    for path in list_bundled_models().values():
        files[f"{package_name}/{BUNDLE_NAME}/trained_models/{path.name}"] = path.read_bytes()
    return {
        name: _append_checksum(content) if name.endswith(".py") else content
        for name, content in files.items()
    }


def _append_checksum(content: bytes) -> bytes:
    return content + _CHECKSUM_PREFIX + b"%08x\n" % zlib.crc32(content)


def _has_valid_checksum(content: bytes) -> bool:
    return content == _append_checksum(content.rpartition(_CHECKSUM_PREFIX)[0])


def _read_if_present(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _is_unsigned_plugin(directory: Path) -> bool:
    """Return whether version 0.1, which wrote no checksums, wrote the plugin in `directory`."""
    entry = _read_if_present(directory / PLUGIN_ENTRY_NAME)
    has_package = (directory / PACKAGE_DIRECTORY.name / BUNDLE_NAME).is_dir()
    return has_package and b"from supermesh_core" in entry and _CHECKSUM_PREFIX not in entry


def _is_plugin_file(path: Path, directory: Path, is_unsigned_plugin: bool) -> bool:
    """Return whether an export wrote `path`. A file that the user has edited is the user's."""
    content = _read_if_present(path)
    if _CHECKSUM_PREFIX in content:
        return _has_valid_checksum(content)
    if path.is_relative_to(directory / PACKAGE_DIRECTORY.name):
        return b"from supermesh_core" in _read_if_present(directory / PLUGIN_ENTRY_NAME)
    if path.name == _README_NAME:
        return bool(re.fullmatch(rb"(?s)In ParaView, choose Tools.*'s scripting/\s*", content))
    return is_unsigned_plugin
