"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import sys
import time
from typing import Any, Self

from tqdm import tqdm

from foldpack.planning.progress import PUBLISHING

_SECONDS_BETWEEN_LINES = 10
_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {n:,}/{total:,} images, {rate_fmt}, {remaining} left"


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class ProgressBar:
    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar: tqdm[Any] | None = None
        self._phase = ""
        self._total = self._done = 0
        self._started = self._said = 0.0

    def update(self, phase: str, total: int, done: int) -> None:
        if not self._shown:
            return
        if phase != self._phase:
            self._finish()
            self._phase, self._total, self._done = phase, 0, 0
            self._started = self._said = time.monotonic()
        self._total += total
        self._done = min(self._done + done, self._total)  # a retry counts its images again
        if phase == PUBLISHING or not self._total:
            return
        if self._live:
            if self._bar is None:
                self._bar = tqdm(desc=phase, total=self._total, unit="", bar_format=_FORMAT)
            self._bar.update(self._done - self._bar.n)
        elif done and (self._done == self._total or self._is_due()):
            self._said = time.monotonic()
            rate = self._done / max(self._said - self._started, 1e-3)
            left = tqdm.format_interval((self._total - self._done) / rate)
            say(
                f"{phase} {self._done / self._total:.0%}, {self._done:,}/{self._total:,} images, "
                f"{rate:,.{0 if rate >= 10 else 1}f}/s, {left} left"
            )

    def _is_due(self) -> bool:
        # Lines thin out as a run goes on, so that a night's log stays short.
        now = time.monotonic()
        return now - self._said > max(_SECONDS_BETWEEN_LINES, (now - self._started) / 10)

    def _finish(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()
