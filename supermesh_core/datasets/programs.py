"""Execution of external solvers."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from supermesh_core.errors import MissingExtraError, SuperMeshError

_MAX_LOG_CHARACTERS = 400


def find_program(name: str, packages: str) -> Path:
    """Return the executable `name`, or raise an error that names its Debian `packages`."""
    if (path := shutil.which(name)) is None:
        raise create_dependency_error(f"the program {name}", packages)
    return Path(path)


def create_dependency_error(dependency: str, packages: str) -> MissingExtraError:
    return MissingExtraError(
        f"This data set needs {dependency}. On Debian, run: sudo apt-get install {packages}"
    )


def run_program(command: Sequence[str | Path], directory: Path, **default_environment: str) -> str:
    """Run `command` in `directory` and return its standard output, or raise SuperMeshError."""
    environment = default_environment | os.environ
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        # The cause precedes a stack trace in stderr, but ends the solver's log in stdout.
        error_text, log = (" ".join(text.split()) for text in (process.stderr, process.stdout))
        cause = error_text[:_MAX_LOG_CHARACTERS] or log[-_MAX_LOG_CHARACTERS:]
        raise SuperMeshError(
            f"{Path(command[0]).name} failed with exit status {process.returncode}: {cause}"
        )
    return process.stdout
