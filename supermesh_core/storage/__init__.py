"""Bundled files, the memory limit and safe writing. Uses the standard library only."""

from supermesh_core.storage.atomic import write_atomically
from supermesh_core.storage.bundled import (
    BUNDLE_NAME,
    LIBRARY_DIRECTORY,
    PACKAGE_DIRECTORY,
    get_bundled_path,
    list_bundled_models,
)
from supermesh_core.storage.collection import FileCollection
from supermesh_core.storage.memory import get_memory_limit
from supermesh_core.storage.output_paths import (
    InputFiles,
    check_output_path,
    check_replaceable,
)
from supermesh_core.storage.signatures import PNG_METADATA, SIGNATURE, is_supermesh_output

__all__ = [
    "BUNDLE_NAME",
    "LIBRARY_DIRECTORY",
    "PACKAGE_DIRECTORY",
    "PNG_METADATA",
    "SIGNATURE",
    "FileCollection",
    "InputFiles",
    "check_output_path",
    "check_replaceable",
    "get_bundled_path",
    "get_memory_limit",
    "is_supermesh_output",
    "list_bundled_models",
    "write_atomically",
]
