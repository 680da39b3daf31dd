"""The output formats of a prediction, and the choice of an output path for each input."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from supermesh_core.errors import FileError, prefix_errors
from supermesh_core.io.results import find_result_file, get_case_name, list_referenced_files
from supermesh_core.io.writing import write_blocks, write_result, write_time_series
from supermesh_core.storage import InputFiles, write_atomically

if TYPE_CHECKING:
    from supermesh_core.io.export.steps import Frames

SERIES_SUFFIX, _DEFAULT_SUFFIX = ".pvd", ".vtu"


@dataclass(frozen=True)
class OutputFormat:
    """How to write a prediction. Each format also has an entry in `storage.signatures`.

    Attributes
    ----------
    write
        Takes the path, at least one frame, `force` and the inputs. Returns lines for the user.
    has_patches, has_steps
        Whether the format holds patches, and several steps.
    has_partial_arrays
        Whether it holds arrays that only some parts have, or else `write` names them.
    """

    write: Callable[[Path, Frames, bool, InputFiles], list[str] | None]
    has_patches: bool = True
    has_steps: bool = True
    has_partial_arrays: bool = True


def _write_vtu(path: Path, frames: Frames, force: bool, inputs: InputFiles) -> None:
    ((_, _, result),) = frames
    write_result(result.grid, path, force)


def _write_vtm(path: Path, frames: Frames, force: bool, inputs: InputFiles) -> None:
    ((_, _, result),) = frames
    write_blocks(result.build_blocks(), path, force, inputs)


def _write_pvd(path: Path, frames: Frames, force: bool, inputs: InputFiles) -> None:
    write_time_series(path, ((i, time, result.grid) for i, time, result in frames), force, inputs)


def _export(name: str, path: Path, frames: Frames, force: bool, inputs: InputFiles) -> list[str]:
    """Write with the function `name` of the package `export`, which is imported only now."""
    write = resolve_name(f"{__package__}.export.{name}")
    with write_atomically(path, force) as temporary_path, prefix_errors(f"Cannot write {path}"):
        return list(write(temporary_path, frames))


FORMATS = {
    ".vtu": OutputFormat(_write_vtu, has_patches=False, has_steps=False, has_partial_arrays=False),
    ".vtm": OutputFormat(_write_vtm, has_steps=False),
    ".pvd": OutputFormat(_write_pvd, has_patches=False, has_partial_arrays=False),
    ".vtkhdf": OutputFormat(partial(_export, "vtkhdf:write_vtkhdf")),
    **dict.fromkeys((".e", ".exo"), OutputFormat(partial(_export, "exodus:write_exodus"))),
    ".frd": OutputFormat(partial(_export, "calculix:write_frd"), has_patches=False),
}


def assign_output_paths(
    coarse_paths: Sequence[Path], output: str | Path, is_series: bool
) -> dict[Path, list[Path]]:
    """Map each output path to its inputs; more than one input is a name collision.

    Parameters
    ----------
    coarse_paths
        The inputs. One that is repeated counts once.
    output
        A directory if it is one, has no suffix or ends in a separator. Otherwise a file.
    is_series
        Whether all steps are written.

    Raises
    ------
    FileError
        If `output` is a file with an unsuitable suffix, or a file for several inputs.
    """
    path = Path(output)
    unique_paths = list({os.path.realpath(each): each for each in coarse_paths}.values())
    if os.path.isdir(path) or not path.suffix or str(output).endswith(("/", os.sep)):  # noqa: PTH112
        suffix = SERIES_SUFFIX if is_series else _DEFAULT_SUFFIX
        sources: dict[Path, list[Path]] = {}
        for coarse_path in unique_paths:
            sources.setdefault(path / f"{_get_name(coarse_path)}{suffix}", []).append(coarse_path)
        return sources
    _check_suffix(path, is_series)
    if len(unique_paths) > 1:
        raise FileError(f"Cannot write {len(unique_paths)} inputs to {path}. Give -o a directory.")
    return {path: unique_paths}


def list_input_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files of the results `paths`, including those that they refer to."""
    files = []
    for path in paths:
        files.append(path)
        if not path.exists() or path.suffix == ".npz":  # a model: spares importing every reader
            continue
        with suppress(OSError, ValueError):  # reading this input reports the cause
            file = find_result_file(path) or path
            files += [file, *list_referenced_files(file)]
    return files


def _get_name(coarse_path: Path) -> str:
    try:
        return get_case_name(coarse_path)
    except (OSError, ValueError):  # reading this input reports the cause
        return coarse_path.stem


def _check_suffix(path: Path, is_series: bool) -> None:
    suffixes = [
        suffix
        for suffix, output_format in FORMATS.items()
        if (output_format.has_steps if is_series else suffix != SERIES_SUFFIX)
    ]
    if (suffix := path.suffix.lower()) in suffixes:
        return
    if suffix == SERIES_SUFFIX:
        remedy = f"A {SERIES_SUFFIX} file needs --step all"
    elif suffix in FORMATS:
        remedy = "--step all writes a series"
    else:
        remedy = f"For a directory, end the name with {os.sep}"
    choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
    raise FileError(f"Cannot write {path}: the name must end in {choices}. {remedy}.")
