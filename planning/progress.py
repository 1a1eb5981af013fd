"""Live progress, for a launcher that listens. Beam's counters arrive only at the end."""

import time
from collections.abc import Callable

HASHING, CONVERTING, PUBLISHING = "checking", "converting", "publishing"
DESCRIBING = "describing"
_INTERVAL = 0.2

# Called with a phase, how much work to add to it, and how much more of it is done.
Listener = Callable[[str, int, int], None]
_listeners: list[Listener] = []


def listen(listener: Listener) -> None:
    _listeners.append(listener)


def announce(phase: str, total: int = 0, done: int = 0) -> None:
    for listener in _listeners:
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
