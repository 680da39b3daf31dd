"""Chunked work on a thread pool. numpy and scipy release the interpreter lock while computing."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import getitem
from typing import Any, Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_WORKER_COUNT = 8


def count_workers() -> int:
    """Return the number of cores that this process may use, at most `OMP_NUM_THREADS`."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count, _MAX_WORKER_COUNT, (limit.isdecimal() and int(limit)) or core_count)


_WORKER_COUNT = count_workers()

# Freeing one large array raises glibc's mmap threshold to its size. Below that threshold, the
# temporary arrays of each chunk reuse heap memory, which saves a fifth of the time.
np.empty(30 << 20, np.uint8)


class LazyValue(Generic[Result]):
    """The result of `function`, computed by the first caller while any others wait."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function: Callable[[], Result] | None = function
        self._lock = threading.Lock()

    def get_value(self) -> Result:
        with self._lock:
            if self._function:
                self._value, self._function = self._function(), None
            return self._value

    def start_in_background(self) -> None:
        """Start the computation on another thread, if there are several workers."""
        if _WORKER_COUNT > 1:
            pool = ThreadPoolExecutor(1)
            pool.submit(self.get_value)  # after an exception, the next caller computes it again
            pool.shutdown(wait=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyValue, (partial(getitem, [self.get_value()], 0),)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on a thread pool."""
    return list(stream_threads(function, items, max_pending=len(items)))


def stream_threads(
    function: Callable[[Item], Result], items: Sequence[Item], max_pending: int = _WORKER_COUNT
) -> Iterator[Result]:
    """Yield `function(item)` in order, with at most `max_pending` further results submitted."""
    if len(items) < 2 or _WORKER_COUNT < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_WORKER_COUNT) as pool:
        pending = deque(pool.submit(function, item) for item in items[:max_pending])
        for item in items[max_pending:]:
            result = pending.popleft().result()
            pending.append(pool.submit(function, item))
            yield result
        while pending:
            yield pending.popleft().result()


def split_range(count: int, size: int) -> list[slice]:
    """Split `range(count)` into slices of at most `size`. A count of 0 gives one empty slice."""
    return [slice(start, min(start + size, count)) for start in range(0, count or 1, size)]
