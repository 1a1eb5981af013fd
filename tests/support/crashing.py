"""A kill, in this process: from a chosen write on, nothing more reaches storage."""

import contextlib
import threading
from unittest import mock

from foldpack.records import storage
from foldpack.records.errors import FoldpackError

_WRITES = ("create", "write_new", "link_new", "delete", "delete_empty_folders")


@contextlib.contextmanager
def before_writes(hook):
    """Call `hook(name, path)` before each change to storage."""

    def hooked(name, real):
        return lambda path, *rest: hook(name, path) or real(path, *rest)

    with mock.patch.dict(vars(storage), {n: hooked(n, getattr(storage, n)) for n in _WRITES}):
        yield


def at_each_step(run, look):
    """What `look()` finds before each of the writes of `run`, which are made one at a time."""
    found, turn = [], threading.RLock()

    def hooked(real):
        def write(*arguments):
            with turn:
                found.append(look())
                return real(*arguments)

        return write

    with mock.patch.dict(vars(storage), {name: hooked(getattr(storage, name)) for name in _WRITES}):
        run()
    return found


def crashes(run, at, counting=""):
    """Call `run`, killed before its write number `at`. False if it made fewer writes.

    With `counting`, only the writes of paths with that ending bring the kill nearer.
    """
    steps = 0

    def die(name, path):
        nonlocal steps
        if (steps := steps + path.endswith(counting)) > at:
            raise FoldpackError("killed")

    with before_writes(die):
        try:
            run()
        except FoldpackError as error:
            if "killed" not in str(error):
                raise
    return steps > at
