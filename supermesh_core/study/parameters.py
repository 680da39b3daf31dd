"""Reading `parameters.csv`, as spreadsheets and people save it."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from supermesh_core.errors import StudyError
from supermesh_core.study.discovery import get_study_case_name, join_names, match_case_name

logger = logging.getLogger(__name__)
FILE_NAME = "parameters.csv"
Parameters = dict[str, dict[str, float]]  # by case, then by name
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those that Excel writes, by preference
# By decimal mark. The other mark, a space or an apostrophe may separate thousands.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other}\s'\u2019]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}


def find_parameter_file(study_directory: Path) -> Path | None:
    """Return the study's `parameters.csv`, in any letter case, if it has one."""
    name = match_case_name(FILE_NAME, [path.name for path in study_directory.glob("*.[cC]??")])
    return study_directory / name if name else None


def collect_run_parameters(
    result_paths: Sequence[Path],
    path: Path | None,
    overrides: Mapping[str, str],
    trained_names: Collection[str],
) -> dict[Path, dict[str, float]]:
    """Return the parameters of each result that `predict` is given.

    Parameters
    ----------
    path
        The file to read. By default, if there are `trained_names`, that of each result's study.
    overrides
        The text of the values that replace the file's.
    """
    values = {}
    for name, text in overrides.items():
        if (match := match_case_name(name, trained_names)) is None:
            known = ", ".join(trained_names) or "none"
            logger.warning("--set %s has no effect. The model's parameters: %s.", name, known)
        values[match or name] = _convert_cell(text.strip(), {"."}, f"--set {name}")
    parameters = dict.fromkeys(result_paths, values)
    cases_by_file: dict[Path, dict[Path, str]] = defaultdict(dict)
    for result in result_paths if path or trained_names else ():
        levels = [each for each in result.absolute().parents[:2] if each.name.lower() == "coarse"]
        if file := path or (find_parameter_file(levels[0].parent) if levels else None):
            cases_by_file[file][result] = get_study_case_name(result)
    for file, cases in cases_by_file.items():
        rows = read_parameters(file, dict.fromkeys(cases.values()))
        parameters |= {result: rows.get(case, {}) | values for result, case in cases.items()}
    return parameters


def read_parameters(path: Path, case_names: Collection[str]) -> Parameters:
    """Read the rows of `case_names`. Cases without a row, and columns of text, are logged.

    Raises
    ------
    StudyError
        If there is no header, or a cell is empty, ambiguous or no number. It names the cell.
    """
    header, rows, delimiter = _read_rows(path)
    if not any(_match_case(row[0], case_names) for row in rows.values()):
        # The cases' names may be in a later column, of text.
        index = next(
            (
                i
                for row in rows.values()
                for i in range(len(header))
                if not _parse_number(row[i]) and _match_case(row[i], case_names)
            ),
            0,
        )
        for row in (header, *rows.values()):
            row.insert(0, row.pop(index))
    columns = [i for i in range(1, len(header)) if any(_parse_number(r[i]) for r in rows.values())]
    text_columns = [name for i, name in enumerate(header) if i and name and i not in columns]
    if text_columns:
        logger.warning("Ignored in %s, as they hold no numbers: %s", path, join_names(text_columns))
    for name, count in Counter(header[index] for index in columns).items():
        if not name or count > 1:
            cause = f"{count} columns are named '{name}'" if name else "a column has no name"
            raise StudyError(f"{path}: {cause}. Give each column of numbers its own name.")
    # The marks that some cell proves to be decimal ones.
    readings = [_parse_number(row[index]) for row in rows.values() for index in columns]
    marks = {mark for reading in readings if len(reading) == 1 for mark in reading}
    marks = marks or set("" if delimiter == ";" else ".")

    parameters: Parameters = {}
    for line_number, row in rows.items():
        if (case := _match_case(row[0], case_names)) is None or not any(row[1:]):
            continue
        location = f"{path}, line {line_number} ({row[0]})"
        if any(row[len(header) :]):
            raise StudyError(
                f"{location} has more cells than the header's {len(header)}. With decimal commas, "
                "separate the cells by semicolons."
            )
        values = {
            header[i]: _convert_cell(row[i], marks, f"{location}, column '{header[i]}'")
            for i in columns
        }
        if parameters.setdefault(case, values) != values:
            raise StudyError(f"{location}: case '{case}' has an earlier row with other values.")
    if missing := [case for case in case_names if case not in parameters]:
        logger.warning(
            "%s has no row for: %s. Its first column names the cases.", path, join_names(missing)
        )
    return parameters


def _read_rows(path: Path) -> tuple[list[str], dict[int, list[str]], str]:
    """Return the header, the rows below it by line number, and the delimiter."""
    from charset_normalizer import from_bytes

    try:
        decodings = from_bytes(path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS)
        text = str(min(decodings, key=lambda each: _ENCODINGS.index(each.encoding), default=""))
        tables = {delimiter: _split_rows(text, delimiter) for delimiter in ";\t|,"}
    except (OSError, csv.Error) as error:
        raise StudyError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    # `csv.Sniffer` is misled by titles and decimal commas.
    delimiter = max(tables, key=lambda key: sum(any(row[1:]) for row in tables[key].values()))
    rows = tables[delimiter]
    numeric_counts = {n: sum(map(bool, map(_parse_number, row[1:]))) for n, row in rows.items()}
    usual_count = Counter(filter(None, numeric_counts.values())).most_common(1)
    width = usual_count[0][0] if usual_count else math.inf
    candidates: list[int] = []
    for line_number, row in rows.items():
        if candidates and numeric_counts[line_number]:
            break
        if not numeric_counts[line_number] and any(row[1:]):
            candidates.append(line_number)
    if not candidates or width == math.inf:
        raise StudyError(
            f"{path} needs a header such as 'case,mach,angle', and then a row of numbers per case."
        )
    # A title has fewer cells or comes earlier, and a row of units has no word in its first cell.
    header_line = max(
        candidates,
        key=lambda n: (sum(map(bool, rows[n][1:])) >= width, rows[n][0][:1].isalpha() * n, -n),
    )
    header = rows[header_line]
    data_rows = {
        line_number: row + [""] * (len(header) - len(row))
        for line_number, row in rows.items()
        if line_number > header_line and row != header
    }
    return header, data_rows, delimiter


def _split_rows(text: str, delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    rows = {line_number: row for line_number, row in numbered if any(row)}
    # A spreadsheet may have empty columns to the left of the table.
    indents = Counter(row.index(next(filter(None, row))) for row in rows.values()).most_common(1)
    return {n: row[indents[0][0] :] for n, row in rows.items() if row[indents[0][0] :]}


def _parse_number(cell: str) -> dict[str, float]:
    """Return the cell's value for each decimal mark under which it is a number."""
    cell = cell.replace("\N{MINUS SIGN}", "-").removeprefix("'")
    return {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def _convert_cell(cell: str, decimal_marks: set[str], location: str) -> float:
    readings = _parse_number(cell)
    if len(set(readings.values())) > 1:  # as in 1,234
        if len(decimal_marks) != 1 or (mark := min(decimal_marks)) not in cell:
            low, high = sorted(readings.values())
            raise StudyError(
                f"{location}: '{cell}' may mean {low:g} or {high:g}. Write it without a thousands "
                "separator, or with a fourth decimal."
            )
        readings = {mark: readings[mark]}
    if not math.isfinite(value := next(iter(readings.values()), math.nan)):
        raise StudyError(f"{location}: expected a finite number without a unit, found '{cell}'.")
    return value


def _match_case(cell: str, case_names: Collection[str]) -> str | None:
    """Allow other letter case, a directory, a suffix, and the loss of leading zeros."""
    path = PureWindowsPath(cell)
    suffix_free = path.stem if re.fullmatch(r"\.[a-zA-Z]\w*", path.suffix) else cell
    for name in (cell, cell.removeprefix("'"), path.name, suffix_free):
        if match := match_case_name(name, case_names):
            return match
    matches = [
        name for name in case_names if name.isdecimal() and name.lstrip("0") == cell.lstrip("0")
    ]
    return matches[0] if len(matches) == 1 and cell.isdecimal() else None
