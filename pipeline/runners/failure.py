"""Recovering our errors from a worker's traceback, which runners hand back only as text."""

import re

from foldpack.records import errors

_OURS = re.compile(
    r"foldpack\.records\.errors\.(\w+): (.*?)(?= \[while running |\n\n|\Z)", re.DOTALL
)


def from_traceback(text: str) -> errors.FoldpackError | None:
    """The last of foldpack's own errors in a traceback, if there is one."""
    found = _OURS.findall(text)
    if not found:
        return None
    name, message = found[-1]
    kind = getattr(errors, name, None)
    is_ours = isinstance(kind, type) and issubclass(kind, errors.FoldpackError)
    error: errors.FoldpackError = (kind if kind and is_ours else errors.FoldpackError)(
        message.rstrip()
    )
    error.__cause__ = WorkerTraceback(text)
    return error


def exception_line(text: str) -> str:
    """Of the last traceback in a text, whatever a runner has put after it."""
    after_frames = re.findall(r'^( *)  File ".*\n(?:\1 .*\n)*\1(\S.*)', text, re.MULTILINE)
    named = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.MULTILINE)
    found = [line for _, line in after_frames] or named or text.splitlines()
    return str(found[-1]) if found else ""


def explain(text: str) -> errors.FoldpackError:
    """An error for any traceback from a worker."""
    if ours := from_traceback(text):
        return ours
    remedy = "give it more memory, or fewer --workers" if "MemoryError" in text else ""
    error = errors.FoldpackError(
        f"a worker failed: {exception_line(text) or 'it gave no reason'}\n"
        f"  {remedy or 'run again with --debug to see where'}; finished shards are reused"
    )
    error.__cause__ = WorkerTraceback(text)
    return error


class WorkerTraceback(Exception):
    """Carries a worker's traceback, as the cause of the error that the launcher raises."""
