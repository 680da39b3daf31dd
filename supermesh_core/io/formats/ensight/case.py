"""The case file, which lists the geometry, the variables and their times."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from supermesh_core.errors import FileError
from supermesh_core.io.formats.references import resolve_reference
from supermesh_core.io.formats.validation import check_last_number

_TOKEN = re.compile(r'"([^"]*)"|(\S+)')
_VARIABLE = re.compile(r"(complex )?(scalar|vector|tensor symm|tensor asym) per (node|element)")


class Source(NamedTuple):
    """A file name with `*` for its number. A file set holds several steps in one file."""

    pattern: str
    time_set: int | None
    file_set: int | None


class Variable(NamedTuple):
    name: str
    variable_type: str
    location: str  # "node" or "element"
    source: Source


class Case:
    """A parsed case file.

    Attributes
    ----------
    connectivity_step : int or None
        The only step whose geometry has elements, if the others have only coordinates.
    constants : dict
        The time set and values of each constant.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.is_gold = path, False
        self.variables: list[Variable] = []
        self.constants: dict[str, tuple[int | None, list[float]]] = {}
        self.connectivity_step: int | None = None
        self._sets: dict[tuple[str, int], list[tuple[str, list[str]]]] = {}
        entries: list[tuple[str, list[str]]] = []
        for key, tokens in _split_entries(path):
            if key == "type":
                self.is_gold = "gold" in map(str.lower, tokens)
            elif key == "model":
                self._parse_model(tokens)
            elif match := _VARIABLE.fullmatch(key):
                self._parse_variable(match, tokens)
            elif key == "constant per case":
                time_set = int(tokens.pop(0)) if tokens[0].isdigit() else None
                self.constants[tokens[0]] = time_set, list(map(float, tokens[1:]))
            elif key in ("time set", "file set"):
                entries = self._sets[key, int(tokens[0])] = []
            else:
                entries.append((key, tokens))

    def get_times(self, time_set: int | None) -> list[float]:
        """The times of `time_set`, in the order of its files. Empty for None."""
        if time_set is None or not self._sets:
            return []
        entries = dict(self._sets["time set", time_set])
        times = list(map(float, self._get_list(entries, "time values")))
        if len(times) < (count := int(entries["number of steps"][0])):
            raise FileError(f"it is damaged or cut short: it has {len(times)} of {count} times.")
        return times[:count]

    def locate_step(self, source: Source, step_index: int) -> tuple[Path, int | None]:
        """The file that holds a step, and the step's index in that file if it holds several."""
        number, index_in_file = 0, None
        if source.file_set is not None:
            index_in_file = step_index
            for key, tokens in self._sets["file set", source.file_set]:
                if key == "filename index":
                    number = int(tokens[0])
                elif key == "number of steps":
                    if index_in_file < int(tokens[0]):
                        break
                    index_in_file -= int(tokens[0])
        elif "*" in source.pattern:
            entries = dict(self._sets["time set", source.time_set or 1])
            if numbers := self._get_list(entries, "filename numbers"):
                number = int(numbers[step_index])
            else:
                increment = int(entries.get("filename increment", [1])[0])
                number = int(entries["filename start number"][0]) + step_index * increment
        name = re.sub(r"\*+", lambda stars: f"{number:0{len(stars[0])}}", source.pattern)
        return resolve_reference(self.path, name), index_in_file

    def _get_list(self, entries: dict[str, list[str]], key: str) -> list[str]:
        if f"{key} file" in entries:
            return resolve_reference(self.path, entries[f"{key} file"][0]).read_text().split()
        return entries.get(key, [])

    def _parse_model(self, tokens: list[str]) -> None:
        if "change_coords_only" in tokens:
            position = tokens.index("change_coords_only")
            tokens, (self.connectivity_step, *_) = (
                tokens[:position],
                [*map(int, tokens[position + 1 :]), 0],
            )
        self.geometry, _ = _parse_source(tokens, 0)

    def _parse_variable(self, match: re.Match[str], tokens: list[str]) -> None:
        files = {"": tokens}
        if match[1]:  # the real file, the imaginary file and the frequency
            files = {"_r": tokens[:-2], "_i": [*tokens[:-3], tokens[-2]]}
        for suffix, file_tokens in files.items():
            source, (name,) = _parse_source(file_tokens, 1)
            self.variables.append(Variable(name + suffix, match[2], match[3], source))


def _split_entries(path: Path) -> list[tuple[str, list[str]]]:
    """Each `key: values` entry. Values may continue on later lines, and be quoted."""
    entries: list[tuple[str, list[str]]] = []
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        key, colon, values = line.partition(":")
        if colon:
            entries.append((" ".join(key.lower().split()), []))
        elif line[:1].isalpha():  # a section's title
            entries.append(("", []))
        if tokens := _TOKEN.findall(values if colon else line):
            entries[-1][1].extend(quoted or plain for quoted, plain in tokens)
    if entries[-1][0] == "time values":
        check_last_number(path)
    return entries


def _parse_source(tokens: list[str], name_count: int) -> tuple[Source, list[str]]:
    """Parse `[time set] [file set] [name] file`, and return the source and the names."""
    sets: list[int | None] = []
    while len(tokens) > name_count + 1 and tokens[0].isdigit():
        sets, tokens = [*sets, int(tokens[0])], tokens[1:]
    pattern = " ".join(tokens[name_count:])
    if not pattern:
        raise ValueError("The entry has no file name.")
    time_set, file_set, *_ = *sets, None, None
    return Source(pattern, time_set or (1 if "*" in pattern else None), file_set), tokens[
        :name_count
    ]
