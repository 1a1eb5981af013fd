"""A place for `tf.data` to cache in, which a run that was killed neither blocks nor litters.

TensorFlow marks a cache that is being filled with a file, and that outlives its process.
A lock of the operating system's doesn't, so it tells a live writer from a dead one.
"""

import re
from pathlib import Path
from typing import IO

_UNFINISHED = re.compile(r"([0-9a-f]{16})_\d+\.lockfile")
_held: dict[Path, IO[bytes]] = {}  # until this process ends


def claim(folder: str, number: int) -> str | None:
    """How the cache's file names start, or None if another process is filling it."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for found in filter(None, (_UNFINISHED.fullmatch(f.name) for f in Path(folder).iterdir())):
        if lock := _cleared(Path(folder, found[1])):
            lock.close()
    stem = Path(folder, f"{number:016x}")
    if stem not in _held and not _is_whole(stem):
        if not (lock := _cleared(stem)):
            return None
        _held[stem] = lock
    return str(stem)


def _is_whole(stem: Path) -> bool:
    return stem.with_suffix(".index").exists()


def _cleared(stem: Path) -> IO[bytes] | None:
    """Lock a cache, unless somebody has, and delete what a dead process left of it."""
    import fcntl  # which Windows lacks

    lock = stem.with_suffix(".lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    if not _is_whole(stem):
        for file in (*stem.parent.glob(f"{stem.name}_*"), *stem.parent.glob(f"{stem.name}.data*")):
            file.unlink()
    return lock
