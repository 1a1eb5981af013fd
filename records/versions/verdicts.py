"""A run's word that it found nothing to publish: a small file, for its sink and its launcher.

Without one, a job that was lost or never started would look like one that found no change.
"""

import json
import time
from dataclasses import dataclass

import msgspec

from foldpack.records import storage
from foldpack.records.versions.commit import WORK, Target, tidy_work

_KEPT_SECONDS = 24 * 3600  # a scheduled job has no launcher to take its verdict away


@dataclass(frozen=True)
class Unchanged:
    """What the run noticed, and has no manifest to say in."""

    warnings: tuple[str, ...]
    ignored_moves: int


def leave_unchanged(target: Target, noticed: Unchanged) -> None:
    storage.write(_path(target), json.dumps(vars(noticed)).encode())


def is_unchanged(target: Target) -> bool:
    return storage.stat(_path(target)) is not None


def take(target: Target) -> Unchanged | None:
    """Read the run's verdict, if it left one, and clear it away."""
    try:
        noticed = msgspec.convert(json.loads(storage.read(_path(target))), Unchanged)
    except FileNotFoundError:
        return None
    _clear(target.output, [_path(target)])
    return noticed


def clear_old(output: str) -> None:
    verdicts = storage.walk(_folder(output))
    if old := [one.path for one in verdicts if time.time() - one.modified > _KEPT_SECONDS]:
        _clear(output, old)


def _clear(output: str, verdicts: list[str]) -> None:
    storage.delete_all(verdicts, _folder(output))
    tidy_work(output)


def _folder(output: str) -> str:
    return storage.join(output, WORK, "unchanged")


def _path(target: Target) -> str:
    return storage.join(_folder(target.output), target.run)
