"""OpenFOAM's file syntax: dictionaries and lists, ASCII or binary, gzipped or collated."""

from __future__ import annotations

import gzip
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from supermesh_core.mesh.cells import Array, Cells

# A value is a subdictionary or a list of items: strings, nested lists, dictionaries and arrays.
Entries: TypeAlias = dict[str, Any]

COMPONENT_COUNTS = {"scalar": 1, "vector": 3, "sphericalTensor": 1, "symmTensor": 6, "tensor": 9}
_HEADER_BYTES = 16_384
_MAX_INCLUDE_DEPTH = 20
_COMMENT = rb"//[^\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rb"(?:\s+|" + _COMMENT + rb")*("
    rb'"(?:\\.|[^"\\])*"|#\{.*?#\}|\[[^\]]*\]|[(){};]'  # strings, code, dimensions, punctuation
    rb"|\$\{(?:[^{}]|\{[^{}]*\})*\}"  # macros, which may nest
    rb"|[-+.\d][^\s(){};/]*"  # numbers
    rb'|(?:(?!//|/\*)[^\s(){};"]|\((?:[^\s(){};]|\([^\s(){};]*\))*\))+'  # words, as in div(phi,U)
    rb"|.|\Z)",
    re.DOTALL,
)
_DIRECTIVE_ARGUMENTS = re.compile(rb"(?:\$\{[^}]*\}|[^\n{}])+")
_NESTED_LIST_END = re.compile(rb"\)(?:\s|//[^\n]*\n)*\)")


def find_file(path: Path) -> Path | None:
    """Return `path`, else its gzipped form, else None."""
    return next((p for p in (path, path.with_name(f"{path.name}.gz")) if p.is_file()), None)


def read_header(path: Path) -> dict[str, str]:
    """Return a file's `FoamFile` entries, without reading its data; empty if it has none."""
    parser = Parser(path, _read_bytes(path, _HEADER_BYTES))
    if parser.header.get("class") == "decomposedBlockData":
        parser.select_block(0, is_partial=True)
    return parser.header


def open_file(path: Path, block_index: int = 0) -> Parser:
    """Return a parser positioned after the header; `block_index` selects a collated block."""
    parser = Parser(path, _read_bytes(path))
    if parser.header.get("class") == "decomposedBlockData":
        parser.select_block(block_index)
    return parser


class Parser:
    """A cursor in one file. Its methods raise ValueError on truncated or malformed data."""

    def __init__(self, path: Path, data: bytes, include_depth: int = 0) -> None:
        self.path, self.data, self._include_depth = path, data, include_depth
        self._position = 0
        self.header: dict[str, str] = {}
        self.spans: dict[str, tuple[int, int]] = {}  # the byte range of each top-level value entry
        self._read_header()

    def select_block(self, block_index: int, is_partial: bool = False) -> None:
        """Move into one processor's block of a collated file: a list of bytes for each."""
        outer_header = self.header
        self.header = {
            key: outer_header.get(f"data.{key}", outer_header[key]) for key in ("format", "class")
        } | {key: outer_header[key] for key in ("arch", "object") if key in outer_header}
        for index in range(block_index + 1):
            while not (token := self._read_required_token()).isdigit():
                pass  # newer releases put "processorN List<char>" before the size
            self._expect("(")
            end = self._position + int(token)
            if not is_partial and self.data[end : end + 1] != b")":
                raise ValueError(f"block {index} is incomplete")
            if index == 0:  # only the first block repeats the header
                self._read_header()
            if index < block_index:
                self._position = end + 1
        self.data = self.data[:end]

    def read_entries(self, scopes: tuple[Entries, ...] = (), terminator: str = "") -> Entries:
        """Read a dictionary, expanding `#include` and `$macro` within the enclosing `scopes`."""
        entries: Entries = {}
        scopes = (*scopes, entries)
        while (key := self._read_token()) != terminator:
            if key in ("", "}", ")"):
                raise ValueError("a dictionary is incomplete")
            if key.startswith("#"):
                _merge_entries(entries, self._read_directive(key, scopes))
            elif key == "{":  # the body of a directive such as #codeStream
                self._read_items(scopes, "}")
            elif key.startswith("$") and self._peek_token() != "{":
                if isinstance(referenced := _resolve_macro(key, scopes), dict):
                    _merge_entries(entries, referenced)
            elif self._peek_token() == "{":
                self._expect("{")
                _merge_entries(entries, {key: self.read_entries(scopes, "}")})
            elif key != ";":
                start = self._position - len(key.encode())
                items = self._read_items(scopes, ";")
                if not terminator:
                    self.spans[key] = start, self._position
                entries[key] = items[0] if len(items) == 1 and isinstance(items[0], dict) else items
        return entries

    def read_named_entries(self) -> dict[str, Entries]:
        """Read a list of named dictionaries, such as the patches or the zones."""
        token = self._read_required_token()
        if token == "0" and self._peek_token() != "(":
            return {}
        if token != "(":
            self._expect("(")
        return self.read_entries(terminator=")")

    def read_array(self, type_name: str) -> Array:
        """Read a list of labels, shape (size,), or of field values, shape (size, components)."""
        is_label = type_name == "label"
        width = 1 if is_label else COMPONENT_COUNTS[type_name]
        size = -1 if self._peek_token() == "(" else int(self._read_required_token())
        dtype = np.int64 if is_label else np.float64
        if size == 0 and self._peek_token() != "(":  # binary files omit the parentheses
            values = np.zeros(0, dtype)
        elif (bracket := self._read_required_token()) == "{":  # `size` copies of one value
            values = np.tile(np.array(self._read_items((), "}"), dtype).ravel(), size)
        elif bracket != "(":
            raise ValueError(f"expected a list, found '{bracket}'")
        elif self.header.get("format") == "binary":
            stored_type = self.get_binary_type("label" if is_label else "scalar")
            values = np.frombuffer(self.data, stored_type, size * width, self._position)
            self._position += values.nbytes
            self._expect(")")
        else:
            text = self._read_list_text(size != 0 and type_name not in ("label", "scalar"))
            values = _parse_numbers(text.translate(bytes.maketrans(b"()", b"  ")), dtype)
        if size >= 0 and values.size != size * width:
            raise ValueError(f"a list has {values.size // width} of {size} values")
        return values.astype(dtype).reshape(-1 if is_label else (-1, width))

    def read_faces(self) -> Cells:
        """Read the point indices of each face, from a `faceList` or a `faceCompactList`."""
        if self.header.get("class") == "faceCompactList":
            offsets = self.read_array("label")
            return Cells(offsets if len(offsets) else np.zeros(1, int), self.read_array("label"))
        face_count = int(self._read_required_token())
        self._expect("(")
        text = self._read_list_text(face_count > 0)
        numbers = _parse_numbers(text.replace(b"(", b" -1 ").replace(b")", b" "), np.int64)
        markers = np.flatnonzero(numbers < 0)  # each follows the size of a face
        offsets = np.concatenate([[0], numbers[markers - 1].cumsum()])
        connectivity = np.delete(numbers, np.concatenate([markers - 1, markers]))
        if (len(markers), len(connectivity)) != (face_count, offsets[-1]):
            raise ValueError(f"the list has {len(markers)} of {face_count} faces")
        return Cells(offsets, connectivity)

    def _read_header(self) -> None:
        if self._peek_token() == "FoamFile":
            self._expect("FoamFile")
            self._expect("{")
            entries = self.read_entries(terminator="}")
            for key, items in entries.items():
                if isinstance(items, list) and items:  # not the subdictionary `meta`
                    self.header[key] = str(items[0]).strip('"')

    def _read_items(self, scopes: tuple[Entries, ...], terminator: str) -> list[Any]:
        items: list[Any] = []
        while (token := self._read_required_token()) != terminator:
            if token == "(":
                items.append(self._read_items(scopes, ")"))
            elif token == "{":  # a subdictionary, or an expression that is not evaluated
                items.append(self._read_items(scopes, "}"))
                if terminator == ";" and self._peek_token() == "}":
                    break
            elif token.startswith("$"):
                referenced = _resolve_macro(token, scopes) or [token]
                items.extend([referenced] if isinstance(referenced, dict) else referenced)
            elif token.startswith("List<") and token[5:-1] in (*COMPONENT_COUNTS, "label"):
                items.append(self.read_array(token[5:-1]))
            else:
                items.append(token)
        return items

    def _read_directive(self, directive: str, scopes: tuple[Entries, ...]) -> Entries:
        """Return the entries of an included file; skip any other directive's line."""
        if directive not in ("#include", "#sinclude", "#includeIfPresent"):
            arguments = _DIRECTIVE_ARGUMENTS.match(self.data, self._position)
            self._position += len(arguments[0]) if arguments else 0
            return {}
        name = self._read_required_token().strip('"')
        case_directory = next(
            (p for p in self.path.absolute().parents if (p / "system").is_dir()), self.path.parent
        )
        name = re.sub(r"^<(system|constant)>", r"<case>/\1", name)
        name = re.sub(r"^(<case>|\$\{?FOAM_CASE\}?)", lambda _: str(case_directory), name)
        path = find_file(self.path.parent / name)
        if path is None or self._include_depth == _MAX_INCLUDE_DEPTH:
            return {}
        return Parser(path, _read_bytes(path), self._include_depth + 1).read_entries(scopes)

    def _read_list_text(self, is_nested: bool) -> bytes:
        """Return an ASCII list's contents without tokenising them, which would be slow."""
        start = self._position
        closing = (_NESTED_LIST_END if is_nested else re.compile(rb"\)")).search(self.data, start)
        if closing is None:
            raise ValueError("a list is incomplete")
        self._position = closing.end()
        text = self.data[start : closing.end() - 1]
        return re.sub(_COMMENT, b" ", text, flags=re.DOTALL) if b"/" in text else text

    def get_binary_type(self, type_name: str) -> str:
        """Return the numpy type of a binary `label` or `scalar`."""
        architecture = self.header.get("arch", "")
        match = re.search(rf"{type_name}=(\d+)", architecture)
        code, default_bits = ("i", 32) if type_name == "label" else ("f", 64)
        byte_count = int(match[1] if match else default_bits) // 8
        return f"{'>' if 'MSB' in architecture else '<'}{code}{byte_count}"

    def _read_token(self) -> str:
        """Return the next token; an empty string at the end of the file."""
        match = _TOKEN.match(self.data, self._position)
        assert match  # the pattern matches any byte, and the end
        self._position = match.end()
        return match[1].decode(errors="replace")

    def _peek_token(self) -> str:
        position, token = self._position, self._read_token()
        self._position = position
        return token

    def _read_required_token(self) -> str:
        if not (token := self._read_token()):
            raise ValueError("an entry is incomplete")
        return token

    def _expect(self, expected: str) -> None:
        if (token := self._read_required_token()) != expected:
            raise ValueError(f"expected '{expected}', found {token[:20]!r}")


def _read_bytes(path: Path, max_bytes: int = -1) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        return stream.read(max_bytes).removeprefix(b"\xef\xbb\xbf")


def _parse_numbers(text: bytes, dtype: type) -> Array:
    return np.fromstring(text, dtype, sep=" ") if text.strip() else np.zeros(0, dtype)


def _merge_entries(target: Entries, source: Entries) -> None:
    """Merge subdictionaries and replace other entries, as OpenFOAM does for a repeated key."""
    for key, value in source.items():
        if isinstance(value, dict):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge_entries(target[key], value)
        else:
            target[key] = value


def _resolve_macro(macro: str, scopes: tuple[Entries, ...]) -> Any:
    """Return the value of `$name`, `${name}` or a scoped form such as `$:a.b`, or None."""
    name = macro.strip("${}").lstrip(":!/.")
    for scope in reversed(scopes):
        value: Any = scope
        for key in [name] if name in scope else re.split(r"[./]", name):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None
