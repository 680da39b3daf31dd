"""Caches with a memory limit. Whether an item is cached changes no result."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any, TypeVar

from supermesh_core.errors import FileError
from supermesh_core.mesh.mesh import Association, Mesh
from supermesh_core.mesh.pair import MeshPair

Item = TypeVar("Item")
_MESH_PAIR_BYTES_PER_CELL = 300  # an estimate: most of its arrays are computed on demand


class MemoryBudget:
    """Counts the bytes of the arrays in reserved items. An array in several items counts once."""

    def __init__(self, max_bytes: float) -> None:
        self._free_bytes, self._counted_ids = max_bytes, set[int]()

    def try_reserve(self, item: object) -> bool:
        """Count `item` if it fits. The caller must then keep a reference to it."""
        sizes_by_id: dict[int, int] = {}
        self._collect_sizes(item, sizes_by_id)
        if sum(sizes_by_id.values()) > self._free_bytes:
            return False
        self._free_bytes -= sum(sizes_by_id.values())
        self._counted_ids.update(sizes_by_id)
        return True

    def _collect_sizes(self, item: Any, sizes_by_id: dict[int, int]) -> None:
        if id(item) in self._counted_ids or id(item) in sizes_by_id:
            return
        sizes_by_id[id(item)] = getattr(item, "nbytes", 0)
        if not hasattr(item, "nbytes"):
            members = item if isinstance(item, (tuple, dict)) else getattr(item, "__dict__", ())
            for member in members.values() if isinstance(members, dict) else members:
                self._collect_sizes(member, sizes_by_id)


class DiskBackedCache:
    """Stores items in memory up to `max_bytes`, and the rest in a temporary file."""

    def __init__(self, max_bytes: float) -> None:
        self._budget = MemoryBudget(max_bytes)

    def store_item(self, item: Item) -> Callable[[], Item]:
        """Store `item`, and return the function that loads it."""
        if self._budget.try_reserve(item):
            return lambda: item
        try:
            offset = self._file.seek(0, os.SEEK_END)
            content = memoryview(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise FileError(
                f"Cannot write the training examples to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error

        def load_item() -> Item:
            self._file.seek(offset)
            return pickle.load(self._file)

        return load_item

    @cached_property
    def _file(self) -> IO[bytes]:
        # A buffered file would report a full disk again when it is closed.
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class MeshPairCache:
    """One `MeshPair` for each two mesh objects: the most recent, and others up to `max_bytes`."""

    def __init__(self, association: Association, axes: tuple[int, ...], max_bytes: float) -> None:
        self.association, self.axes, self._free_bytes = association, axes, max_bytes
        self._pairs: dict[tuple[int, int], MeshPair] = {}
        self._latest_pair: dict[tuple[int, int], MeshPair] = {}

    def get_pair(self, coarse: Mesh, fine: Mesh) -> MeshPair:
        key = id(coarse), id(fine)  # a cached pair references its meshes, so these stay unique
        if pair := self._pairs.get(key) or self._latest_pair.get(key):
            return pair
        self._latest_pair.clear()
        pair = self._latest_pair[key] = self.build_pair(coarse, fine)
        size = _MESH_PAIR_BYTES_PER_CELL * (len(coarse.cells) + len(fine.cells))
        if size <= self._free_bytes:
            self._pairs[key] = pair
            self._free_bytes -= size
        return pair

    def build_pair(self, coarse: Mesh, fine: Mesh) -> MeshPair:
        """Return a pair that is needed only once, and so is not cached."""
        return MeshPair(coarse, fine, self.association, self.axes)
