"""The XML of an XDMF file: includes, references and data items."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from supermesh_core.errors import FileError
from supermesh_core.io.formats.references import resolve_reference

Element: TypeAlias = Any  # lxml's, which is imported on first use
_HDF_LOCATION = re.compile(r"((?:[A-Za-z]:[\\/])?[^:]+):([^|]*)(?:\|(.*))?", re.DOTALL)
_NUMBER_KINDS = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}


class UnsupportedError(FileError):
    """Valid XDMF that this reader lacks."""


def get_option(element: Element, name: str, default: str = "") -> str:
    """The lower-case XML attribute `name`. XDMF 3 shortens `GeometryType` and others to `Type`."""
    return (element.get(name) or element.get("Type") or default).strip().lower()


def get_dimensions(element: Element) -> list[int]:
    """The shape that `element` declares, slowest axis first."""
    text = element.get("Dimensions") or element.get("NumberOfElements") or ""
    return list(map(int, text.split()))


class Document:
    """An XDMF file and the local files that it includes. No DTD or URL is ever loaded."""

    def __init__(self, path: Path) -> None:
        self._roots: dict[Path, Element] = {}
        self._pointers: dict[tuple[Element, str], list[Element]] = {}
        self.root = self._parse(path)

    def list_children(self, parent: Element, tag: str) -> list[Element]:
        """The child elements named `tag`, with includes and references resolved."""
        children = self._expand_includes(parent.iterchildren("*"))
        return [self._dereference(child) for child in children if child.tag == tag]

    def list_files(self) -> list[Path]:
        """The heavy-data and included files that the top-level file names."""
        names = {include.get("href") for include in self.root.iter("{*}include")}
        for item in self.root.iter("DataItem"):
            if item.get("Format", "XML").upper() != "XML" and not item.get("Reference"):
                text = (item.text or "").strip()
                names.add(match[1] if (match := _HDF_LOCATION.match(text)) else text)
        return [self._resolve_file(self.root, name) for name in sorted(filter(None, names))]

    def read_arrays(self, parent: Element) -> list[np.ndarray]:
        """The values of each data item of `parent`, in the declared shape."""
        return [self._read_item(item) for item in self.list_children(parent, "DataItem")]

    def _parse(self, path: Path) -> Element:
        from lxml import etree

        if path not in self._roots:
            parser = etree.XMLParser(huge_tree=True, remove_comments=True, no_network=True)
            self._roots[path] = etree.fromstring(path.read_bytes(), parser)
        return self._roots[path]

    def _resolve_file(self, element: Element, name: str) -> Path:
        root = element.getroottree().getroot()
        path = next(path for path, candidate in self._roots.items() if candidate is root)
        return resolve_reference(path, name)

    def _expand_includes(self, elements: Iterator[Element]) -> Iterator[Element]:
        for element in elements:
            if not element.tag.endswith("}include"):  # writers use three different namespaces
                yield element
                continue
            name, pointer = element.get("href"), element.get("xpointer", "element(/1)").strip()
            root = element.getroottree().getroot()
            root = self._parse(self._resolve_file(element, name)) if name else root
            xpath = pointer[pointer.index("(") + 1 : -1]
            if pointer.startswith("element"):
                xpath = re.sub(r"(\d+)", r"*[\1]", xpath)
            yield from self._expand_includes(iter(self._select(root, xpath)))

    def _dereference(self, element: Element) -> Element:
        if not (reference := element.get("Reference")):
            return element
        xpath = element.text if reference.upper() == "XML" else reference
        return self._dereference(self._select(element.getroottree().getroot(), xpath.strip())[0])

    def _select(self, root: Element, xpath: str) -> list[Element]:
        if (root, xpath) not in self._pointers:  # every step repeats the same pointer
            self._pointers[root, xpath] = root.xpath(xpath)
        if not self._pointers[root, xpath]:
            raise FileError(f"it is damaged: the pointer {xpath} selects nothing.")
        return self._pointers[root, xpath]

    def _read_item(self, item: Element, slices: tuple[slice, ...] = ()) -> np.ndarray:
        item_type, shape = get_option(item, "ItemType"), get_dimensions(item)
        if item_type == "hyperslab":
            selection, source = self.list_children(item, "DataItem")
            values = self._read_item(source, _build_slices(self._read_item(selection)))
        elif item_type == "function":
            return self._join_items(item)
        elif item_type in ("coordinates", "collection", "tree"):
            raise UnsupportedError(f"data items of the type {item_type} are not supported.")
        elif item.get("Format", "XML").upper().startswith("H"):
            return self._read_hdf(item, slices)
        else:
            values = self._read_raw(item)
        return values.reshape(shape or -1)[slices]

    def _join_items(self, item: Element) -> np.ndarray:
        function = item.get("Function", "")
        if not re.fullmatch(r"JOIN\(\$\d+(,\$\d+)*\)", "".join(function.upper().split())):
            raise UnsupportedError(f"the function {function} is not supported.")
        arrays = self.read_arrays(item)
        return np.column_stack([arrays[int(i)].ravel() for i in re.findall(r"\d+", function)])

    def _read_raw(self, item: Element) -> np.ndarray:
        number_type = (item.get("NumberType") or item.get("DataType") or "Float").lower()
        if number_type not in _NUMBER_KINDS:
            raise UnsupportedError(f"values of the type {number_type} are not supported.")
        kind = _NUMBER_KINDS[number_type]
        if item.get("Format", "XML").upper() == "XML":  # writers omit Precision, so keep all digits
            return np.array((item.text or "").split(), float if kind == "f" else np.int64)
        order = {"big": ">", "little": "<"}.get(item.get("Endian", "").lower(), "=")
        size = 1 if "char" in number_type else item.get("Precision", 4)
        path = self._resolve_file(item, item.text.strip())
        count = int(np.prod(get_dimensions(item)))
        return np.fromfile(path, f"{order}{kind}{size}", count, offset=int(item.get("Seek", 0)))

    def _read_hdf(self, item: Element, slices: tuple[slice, ...]) -> np.ndarray:
        import h5py

        location = _HDF_LOCATION.fullmatch(item.text.strip())
        if location is None:
            raise FileError(f"it is damaged: '{item.text.strip()}' is not FILE:DATASET.")
        name, dataset_name, selection = location.groups()
        shape = get_dimensions(item)
        # A file object, since a running solver holds HDF5's lock on the file.
        with self._resolve_file(item, name).open("rb") as stream, h5py.File(stream) as file:
            dataset = file[dataset_name.strip()]
            if selection:  # start:stride:count:size, each with one number for each axis
                rows = [part.split() for part in selection.split(":")[:3]]
                values = dataset[_build_slices(np.array(rows, int))]
            elif slices and len(slices) == dataset.ndim:
                return dataset[slices]
            else:
                values = np.asarray(dataset[()])
        return values.reshape(shape or -1)[slices]


def _build_slices(selection: np.ndarray) -> tuple[slice, ...]:
    """The slices for the three rows start, stride and count of a hyperslab."""
    columns = selection.reshape(3, -1).astype(int).T
    return tuple(slice(start, start + stride * count, stride) for start, stride, count in columns)
