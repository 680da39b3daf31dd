"""The amount of memory that this process may use."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_memory_limit(system_root: Path = Path("/")) -> int | None:
    """Return the smallest of the physical memory and the cgroup and resource limits, in bytes.

    Parameters
    ----------
    system_root
        The directory that contains `proc` and `sys`.

    Returns
    -------
    int or None
        None if the system reports no value.
    """
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        succeeded = ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status))
        return status.total_physical if succeeded else None
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
        resource.getrlimit(resource.RLIMIT_DATA)[0],
        *_read_cgroup_limits(system_root),
    ]
    return min((limit for limit in limits if limit > 0), default=None)  # -1 is unlimited


class _MemoryStatus(ctypes.Structure):
    """The Windows structure MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("memory_load", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("unused", ctypes.c_uint64 * 6),
    )


def _read_cgroup_limits(system_root: Path) -> Iterator[int]:
    """Yield the limits of this process's cgroup and of its ancestors, for cgroup v1 and v2."""
    try:
        memberships = os.fsdecode((system_root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, cgroup_name = membership.split(":", 2)
        if not controllers:
            mount, file_name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file_name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = PurePosixPath(cgroup_name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int((system_root / mount / ancestor / file_name).read_bytes())
