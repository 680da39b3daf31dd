"""Errors that a user can correct. Each message names the cause and needs no traceback.

Python 3.9 imports this module, so that an old ParaView can report the version that it needs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

TRACEBACK_VARIABLE = "SUPERMESH_TRACEBACK"
_CPU_TORCH_COMMAND = "pip install torch --index-url https://download.pytorch.org/whl/cpu"


class SuperMeshError(ValueError):
    """The base class of every error that a user can correct."""


class FileError(SuperMeshError):
    """A file is missing, unreadable or cannot be written."""


class MeshError(SuperMeshError):
    """A mesh is empty or invalid, or does not match the other mesh."""


class NoCellsError(MeshError):
    """A mesh, or one rank's partition of it, has no cells."""


class FieldError(SuperMeshError):
    """An array is missing, has the wrong shape or contains NaN."""


class AmbiguousNameError(FieldError):
    """Several arrays match a name."""


class ModelFileError(SuperMeshError):
    """A model is unknown, corrupt or from a newer release."""


class StudyError(SuperMeshError):
    """A study is unsuitable for training or evaluation."""


class QuantityError(SuperMeshError):
    """An expression is invalid, or cannot be evaluated on a result."""


class OutOfRangeError(SuperMeshError):
    """The input is outside the range of the model's training data."""


class MissingExtraError(SuperMeshError):
    """A feature needs optional packages that are not installed."""


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert a failed import to a MissingExtraError that gives the installation command."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'  # cmd.exe does not remove single quotes
        # On Linux the default build of torch downloads gigabytes of CUDA libraries.
        if error.name == "torch" and extra == "train" and sys.platform == "linux":
            command = f"{_CPU_TORCH_COMMAND} (omit this for a GPU), then: {command}"
        raise MissingExtraError(
            f"{feature} needs the package {error.name}, which is not installed. "
            f"In a clone of SuperMesh, run: {command}"
        ) from error


@contextmanager
def report_memory_errors() -> Iterator[None]:
    """Convert the exhaustion of host or GPU memory to a SuperMeshError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if message := _describe_memory_error(error):
            raise SuperMeshError(message) from error
        raise


@contextmanager
def convert_errors(subject: object = None) -> Iterator[None]:
    """Convert any other exception to a SuperMeshError, whose message begins with `subject`.

    If the environment variable SUPERMESH_TRACEBACK is set, the exception propagates instead.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, SuperMeshError) or os.environ.get(TRACEBACK_VARIABLE):
            raise
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        else:
            message = _describe_memory_error(error) or (
                f"Unexpected {type(error).__name__}: {' '.join(str(error).split())} "
                f"(set {TRACEBACK_VARIABLE}=1 for details)."
            )
        raise SuperMeshError(message if subject is None else f"{subject}: {message}") from error


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix the message of a SuperMeshError with `subject`, such as a path."""
    try:
        yield
    except SuperMeshError as error:
        raise type(error)(f"{subject}: {error}") from error


def _describe_memory_error(error: Exception) -> str | None:
    # torch and CuPy are optional, so their exceptions are matched by name.
    if type(error).__name__ == "OutOfMemoryError":
        return "The GPU has too little free memory for these meshes. Choose the device 'cpu'."
    if isinstance(error, MemoryError):
        return "This machine has too little memory for these meshes."
    return None
