"""How many processor cores there are to work on."""

import contextlib
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup 2, and 1


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and any container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join((_GROUPS / f).read_text() for f in files).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


@contextmanager
def threads(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Decoders and OpenCV let threads work at the same time. Ctrl-C drops what is still queued."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
