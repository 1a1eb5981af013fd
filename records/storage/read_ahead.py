"""Keeping a disk at work while the caller decodes, with no thread to contend for the GIL."""

import contextlib
import os
import resource
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from foldpack.records import storage

T = TypeVar("T")

_FILES_AHEAD, _BYTES_AHEAD = 32, 64 << 20


def hinted(items: Iterable[T], place: Callable[[T], tuple[str, int, int]]) -> Iterator[T]:
    """Pass items on, having told the system some way ahead what (path, offset, length) each reads.

    Hints cost a tenth of a tiny image's time, so they stop while the cache has everything.
    """
    if not hasattr(os, "posix_fadvise"):
        yield from items
        return
    pending: deque[tuple[T, int]] = deque()
    ahead, blocks, is_cold = 0, -1, True
    for number, item in enumerate(items):
        if number % _FILES_AHEAD == 0:
            before, blocks = blocks, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
            is_cold = blocks > before
        length = _hint(*place(item)) if is_cold else 0
        pending.append((item, length))
        ahead += length
        while pending and (len(pending) > _FILES_AHEAD or ahead > _BYTES_AHEAD):
            item, length = pending.popleft()
            ahead -= length
            yield item
    yield from (item for item, _ in pending)


def _hint(path: str, offset: int, length: int) -> int:
    """Return the bytes asked for. Any fault is left for the read to find."""
    if storage.is_remote(path):
        return 0
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, max(offset, 0), length, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)
    return length
