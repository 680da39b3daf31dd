"""File names within files."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath


def resolve_reference(referrer: Path, name: str) -> Path:
    """The local file that the file `referrer` means by `name`.

    Backslashes separate directories on every system. If an absolute name does not exist, the
    result has been moved: the longest end of the name that exists beside `referrer` is taken.
    """
    reference = PureWindowsPath(name)
    if not reference.anchor:
        return referrer.parent.joinpath(*reference.parts)
    parts = reference.parts[1:]
    candidates = [referrer.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    if not reference.drive.startswith("\\\\"):  # a file must not make Windows contact a host
        candidates.insert(0, Path(reference.as_posix()))
    return next(filter(Path.is_file, candidates), candidates[0])
