"""Work that alternates between one process and many, written without Beam.

A function that has tasks to share out returns a `Round`. The graph gives the tasks to its
workers, and `finish` runs them here. Whatever a round holds is pickled, so it should be names
of files and not rows. A task may run twice, and must then write to new names.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import pyarrow as pa

T = TypeVar("T")
U = TypeVar("U")
Task = Callable[[], Any]


@dataclass(frozen=True)
class Round(Generic[T]):
    """Tasks that may run anywhere, and what one process does with their results, in order."""

    tasks: Sequence[Task]
    then: "Callable[[list[Any]], Pending[T]]"


Pending: TypeAlias = T | Round[T]


def after(work: Pending[T], then: Callable[[T], Pending[U]]) -> Pending[U]:
    """Go on with the result of some work, however many rounds it has left."""
    if isinstance(work, Round):
        return Round(work.tasks, partial(_resume, work.then, then))
    return then(work)


def _resume(first: Callable[..., Any], then: Callable[..., Any], results: list[Any]) -> Any:
    return after(first(results), then)


def run(task: Task) -> Any:
    try:
        return task()
    finally:
        pa.default_memory_pool().release_unused()  # or Arrow keeps what NumPy needs next


def advance(work: Pending[T]) -> Pending[T]:
    """Run rounds here until one has more than a lone task."""
    while isinstance(work, Round) and len(work.tasks) < 2:
        work = work.then([task() for task in work.tasks])
    return work


def finish(work: Pending[T], each: Callable[[Any, Any], Iterable[Any]] = map) -> T:
    """Run every remaining round in this process. `each` may be a thread pool's `map`."""
    while isinstance(work := advance(work), Round):
        work = run(partial(work.then, list(each(run, work.tasks))))
    return work


def both(first: Pending[T], second: Pending[U]) -> Pending[tuple[T, U]]:
    """The results of two pieces of work, which share their rounds."""
    first, second = advance(first), advance(second)
    if not isinstance(first, Round) and not isinstance(second, Round):
        return first, second
    tasks = [task for work in (first, second) if isinstance(work, Round) for task in work.tasks]
    count = len(first.tasks) if isinstance(first, Round) else 0
    one, other = (Round((), w.then) if isinstance(w, Round) else w for w in (first, second))
    return Round(tasks, partial(_resume_both, count, one, other))


def _resume_both(count: int, first: Any, second: Any, results: list[Any]) -> Any:
    return both(
        first.then(results[:count]) if isinstance(first, Round) else first,
        second.then(results[count:]) if isinstance(second, Round) else second,
    )
