import ctypes
import struct
from types import SimpleNamespace

import pytest

from supermesh_core.storage import get_memory_limit, memory

CGROUP_LAYOUTS = {
    "v2 container": ("0::/", {"memory.max": "5000000\n"}),
    "v2 parent": ("0::/job/step", {"job/memory.max": "5000000\n", "job/step/memory.max": "max\n"}),
    "v1 container": ("3:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "5000000\n"}),
}


@pytest.mark.parametrize(("membership", "files"), CGROUP_LAYOUTS.values(), ids=CGROUP_LAYOUTS)
def test_limit_includes_cgroup(tmp_path, membership, files):
    pytest.importorskip("resource")
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert get_memory_limit(tmp_path) == 5_000_000


@pytest.mark.parametrize("limit_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_limit_includes_soft_resource_limit(tmp_path, monkeypatch, limit_name):
    resource = pytest.importorskip("resource")
    limits = {getattr(resource, limit_name): (7_000_000, -1)}
    monkeypatch.setattr(resource, "getrlimit", lambda key: limits.get(key, (-1, -1)))
    assert get_memory_limit(tmp_path) == 7_000_000


def test_limit_on_windows_is_total_physical_memory(monkeypatch):
    def fill_memory_status(pointer):
        """MEMORYSTATUSEX has two DWORDs and seven DWORDLONGs; the caller sets its length."""
        assert struct.unpack_from("I", ctypes.string_at(pointer, 4)) == (64,)
        ctypes.memmove(pointer, struct.pack("2I7Q", 64, 50, 16 << 30, *range(6)), 64)
        return 1

    libraries = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill_memory_status))
    monkeypatch.setattr(ctypes, "windll", libraries, raising=False)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    assert get_memory_limit() == 16 << 30
