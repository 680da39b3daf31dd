"""Snapshots of a directory, and injected file system failures."""

import os
import shutil
from contextlib import contextmanager
from unittest import mock

import pytest


def read_tree(directory):
    """Return the content of each file below `directory`, and False for each subdirectory."""
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


@contextmanager
def intercept_renames(callback):
    """Call `callback(source, destination)` before each rename."""
    replace = os.replace

    def intercept(source, destination):
        callback(source, destination)
        replace(source, destination)

    with (
        mock.patch("os.rename", intercept),
        mock.patch("pathlib.Path.replace", intercept),
    ):
        yield


@contextmanager
def record_kill_states(directory):
    """Yield a list of copies of `directory`, each as SIGKILL before one rename would leave it."""
    copies = []

    def copy_directory(*_):
        copies.append(shutil.copytree(directory, f"{directory}-killed-{len(copies)}"))

    with intercept_renames(copy_directory):
        yield copies


@contextmanager
def limit_file_size(byte_count):
    """Make a write beyond `byte_count` fail, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
