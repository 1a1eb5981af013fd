"""Live progress, for a launcher that listens. Beam's counters arrive only at the end."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

HASHING, CONVERTING, PUBLISHING = "checking", "converting", "publishing"
DESCRIBING, EXAMINING = "describing", "examining"
_INTERVAL = 0.2

# Called with a phase, how much work to add to it, and how much more of it is done.
Listener = Callable[[str, int, int], None]
_listeners: list[Listener] = []  # of the whole process
_of_this_task: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def listen(listener: Listener) -> None:
    _listeners.append(listener)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """For a process that does other runs' tasks too."""
    before = _of_this_task.set((listener,))
    try:
        yield
    finally:
        _of_this_task.reset(before)


def announce(phase: str, total: int = 0, done: int = 0) -> None:
    for listener in (*_listeners, *_of_this_task.get()):
        listener(phase, total, done)


class Ticker:
    """Counts finished images, and announces them a few times a second."""

    def __init__(self, phase: str) -> None:
        self._phase = phase
        self._unannounced = 0
        self._due = 0.0

    def tick(self) -> None:
        self._unannounced += 1
        if time.monotonic() > self._due:
            self.flush()

    def flush(self) -> None:
        if self._unannounced:
            announce(self._phase, done=self._unannounced)
        self._unannounced, self._due = 0, time.monotonic() + _INTERVAL
