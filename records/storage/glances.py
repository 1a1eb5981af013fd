"""Sharing listings among the many questions that recognising a source asks of one folder."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from foldpack.records.storage.store import Listing


@dataclass
class Glance:
    most: int | None  # the names to ask a bucket for, in each folder
    listings: dict[str, Listing] = field(default_factory=dict)
    is_cut: bool = False  # whether some folder had more


current: ContextVar[Glance | None] = ContextVar("glance", default=None)


@contextlib.contextmanager
def glance(most: int | None = None) -> Iterator[Glance]:
    """Meanwhile, this thread lists each folder once. Inside another glance, that one goes on."""
    looking = current.get() or Glance(most)
    token = current.set(looking)
    try:
        yield looking
    finally:
        current.reset(token)
