"""The errors that foldpack raises. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class FoldpackError(Exception):
    """A run or a check failed."""

    exit_status = 1


class InputError(FoldpackError, ValueError):
    """The call is wrong, or its input can't be used."""

    exit_status = 2


class NoBucketError(InputError):
    """The output's bucket doesn't exist."""


class UndecidedError(InputError):
    """Several columns could have a role, and a flag would say which."""

    problem = ""  # the message without that advice


class StorageError(FoldpackError):
    """A disk or a bucket failed. Never the fault of an image."""


class MissingBucketError(StorageError):
    """A path's bucket doesn't exist, which must not pass for a missing image."""


class UnreachableError(StorageError):
    """A bucket's fault outlasted the retries."""


class UnusableError(FileNotFoundError, InputError):  # Dask can't unpickle the other order
    """What is at a path can't be read. To a caller with no use for the reason, there is no file."""

    reason = ""


class DamageError(FoldpackError):
    """A stored file isn't what it should be."""


class ConflictError(FoldpackError):
    """Another run published the version that this one was writing."""


def undecided(problem: str, role: str, otherwise: str = "") -> UndecidedError:
    error = UndecidedError(f"{problem}\n  name it with --{role}-column{otherwise}")
    error.problem = problem
    return error


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean X?" for the known word nearest to `word`, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""
