"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import contextlib
import sys
import time
from typing import Any

from tqdm import tqdm

from foldpack.planning.progress import PUBLISHING

_SECONDS_BETWEEN_LINES = 10
_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {n:,}/{total:,} images, {rate_fmt}, {remaining} left"


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class ProgressBar(contextlib.ExitStack):
    def __init__(self, shown: bool) -> None:
        super().__init__()
        self._shown, self._phase = shown, ""
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules

    def update(self, phase: str, total: int, done: int) -> None:
        if phase != self._phase:
            self.close()  # the last phase's bar
            self._bar: tqdm[Any] | None = None
            self._phase, self._total, self._done = phase, 0, 0
            self._started = self._said = time.monotonic()
        self._total += total
        self._done = min(self._done + done, self._total)  # a retry counts its images again
        if phase == PUBLISHING or not (self._shown and self._total):
            return
        if self._live:
            if self._bar is None:
                self._bar = tqdm(desc=phase, total=self._total, unit="", bar_format=_FORMAT)
                self.callback(self._bar.close)
            self._bar.update(self._done - self._bar.n)
            return
        # Lines thin out as a run goes on, so that a night's log stays short.
        elapsed = (now := time.monotonic()) - self._started
        is_due = now - self._said > max(_SECONDS_BETWEEN_LINES, elapsed / 10)
        if done and (is_due or self._done == self._total):
            self._said, rate = now, self._done / max(elapsed, 1e-3)
            counts = f"{self._done / self._total:.0%}, {self._done:,}/{self._total:,} images"
            left = tqdm.format_interval((self._total - self._done) / rate)
            say(f"{phase} {counts}, {rate:,.{0 if rate >= 10 else 1}f}/s, {left} left")
