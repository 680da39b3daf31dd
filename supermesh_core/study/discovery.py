"""Finding the results in a study's `coarse/` and `fine/` directories."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from supermesh_core.errors import StudyError
from supermesh_core.io.results import (
    ResultFile,
    find_result_file,
    get_case_name,
    list_referenced_files,
)
from supermesh_core.storage import is_supermesh_output

logger = logging.getLogger(__name__)
_HIDDEN_NAME = re.compile(r"\.|__MACOSX$|(thumbs\.db|desktop\.ini)$", re.IGNORECASE)
_BACKUP_NAME = re.compile(r"^~|(~|\.old|\.orig|[._-](bak|backup))$", re.IGNORECASE)
_MAX_LISTED_NAMES = 10


def find_results(study_directory: Path, level: str) -> dict[str, ResultFile]:
    """The results of one `level` ("coarse" or "fine") by case name. Ignored paths are logged."""
    directories = [path for path in _list_paths(study_directory) if path.is_dir()]
    directory_name = match_case_name(level, [path.name for path in directories])
    if directory_name is None:
        return {}
    paths = _list_paths(study_directory / directory_name)
    referenced = {file for path in paths for file in list_referenced_files(path)}
    referenced |= {parent for file in referenced for parent in file.parents}
    paths = [path for path in paths if Path(os.path.normpath(path)) not in referenced]
    candidates = defaultdict(list)
    for path in paths:
        if find_result_file(path) and not _BACKUP_NAME.search(name := get_study_case_name(path)):
            candidates[name].append(path)
    suffix_counts = Counter(_get_suffix(path) for group in candidates.values() for path in group)
    selected = {name: _select_path(name, candidates[name], suffix_counts) for name in candidates}

    # Solver input and logs are usually named after their result, and are not worth a warning.
    companions = {path for path in paths if path.stem in selected and not find_result_file(path)}
    ignored_names = [path.name for path in sorted({*paths} - {*selected.values()} - companions)]
    if ignored_names and selected:
        logger.warning(
            "Ignored in %s: %s", study_directory / directory_name, join_names(ignored_names)
        )
    return {name: ResultFile(path) for name, path in selected.items()}


def match_case_name(name: str, names: Collection[str]) -> str | None:
    """`name` if it is in `names`, otherwise the only one that differs in letter case alone."""
    if name in names:
        return name
    matches = [other for other in names if other.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else None


def join_names(names: list[str]) -> str:
    """The first few `names` and the number of the others, for a message."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)


def _list_paths(directory: Path) -> list[Path]:
    try:
        paths = sorted(directory.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise StudyError(f"Cannot list {directory}: {error.strerror}.") from error
    return [path for path in paths if not _HIDDEN_NAME.match(path.name)]


def get_study_case_name(path: Path) -> str:
    """Like `get_case_name`, but a `.foam` file is never named after the directory of its level."""
    name = get_case_name(path)
    is_in_level = path.absolute().parent.name.lower() in ("coarse", "fine")
    return path.stem if is_in_level and not path.name.startswith(name) else name


def _get_suffix(path: Path) -> str:
    return "" if path.is_dir() else path.suffix.lower()


def _select_path(name: str, paths: list[Path], suffix_counts: Counter[str]) -> Path:
    """Of several results with one name, the solver's result in the directory's usual format."""
    if len(paths) == 1:
        return paths[0]
    ranks = {
        path: (path.is_dir() or not is_supermesh_output(path), suffix_counts[_get_suffix(path)])
        for path in paths
    }
    first, second, *_ = sorted(paths, key=ranks.__getitem__, reverse=True)
    if ranks[first] == ranks[second]:
        raise StudyError(
            f"{first} and {second.name} are both case '{name}'. Move one of them elsewhere."
        )
    return first
