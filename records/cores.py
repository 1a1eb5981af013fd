"""How many processor cores there are, and working ahead: on threads, or by hints to a disk."""

import contextlib
import os
import resource
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_BYTES_AHEAD = 64 << 20
_GROUPS = Path("/sys/fs/cgroup")
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup 2, and 1
_FILES_AHEAD = 32


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and any container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join((_GROUPS / f).read_text() for f in files).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


@contextlib.contextmanager
def threads(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Decoders and OpenCV let threads work at the same time. Ctrl-C drops what is still queued."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def held_back(sized: Iterable[tuple[T, int]], most: int) -> Iterator[T]:
    """Pass items on once `most` later ones have been taken, or their bytes exceed a budget."""
    pending: deque[tuple[T, int]] = deque()
    ahead = 0
    for item, size in sized:
        pending.append((item, size))
        ahead += size
        while pending and (len(pending) > most or ahead > _BYTES_AHEAD):
            item, size = pending.popleft()
            ahead -= size
            yield item
    yield from (item for item, _ in pending)


def mapped(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int,
    size: Callable[[T], int] = lambda _: 0,
    stop: threading.Event | None = None,
) -> Iterator[R]:
    """Map in order, on threads. If that is cut short, `stop` tells the calls under way."""
    with threads(workers) as pool:
        try:
            started = ((pool.submit(function, item), size(item)) for item in items)
            yield from (future.result() for future in held_back(started, 4 * workers))
        except BaseException:
            if stop:
                stop.set()
            raise


def hinted(items: Iterable[T], place: Callable[[T], tuple[str, int, int]]) -> Iterator[T]:
    """Pass items on, having told the system some way ahead what (path, offset, length) each reads.

    That keeps a disk at work with no thread to contend for the GIL.
    Hints cost a tenth of a tiny image's time, so they stop while the cache has everything.
    """

    def sized() -> Iterator[tuple[T, int]]:
        blocks = -1
        for number, item in enumerate(items):
            if number % _FILES_AHEAD == 0:
                before, blocks = blocks, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
            yield item, _hint(*place(item)) if blocks > before else 0

    return held_back(sized(), _FILES_AHEAD) if hasattr(os, "posix_fadvise") else iter(items)


def _hint(path: str, offset: int, length: int) -> int:
    """Return the bytes asked for. A bucket's file gets none, and a fault is left for the read."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, max(offset, 0), length, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)
        return length
    return 0
