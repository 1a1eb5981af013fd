"""Keeping a disk at work while the caller decodes, with no thread to contend for the GIL."""

import contextlib
import os
import resource
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from foldpack.records import storage
from foldpack.records.cores import held_back

T = TypeVar("T")

_FILES_AHEAD = 32


def hinted(items: Iterable[T], place: Callable[[T], tuple[str, int, int]]) -> Iterator[T]:
    """Pass items on, having told the system some way ahead what (path, offset, length) each reads.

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
