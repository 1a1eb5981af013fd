"""Running the planner's rounds of tasks on Beam's workers."""

import abc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam

from foldpack.planning.spreading import rounds
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.transforms.job import Job
from foldpack.transforms.tracing import traced
from foldpack.transforms.wiring import Element, JobFn, Keyed

_REST = -1  # in place of a task's number: what follows the round, or the result of all the work


@dataclass(frozen=True)
class Work(abc.ABC):
    """Work on one element, which may have rounds."""

    job: Job

    @abc.abstractmethod
    def begin(self, element: Any, *waited_for: Iterable[Any]) -> Pending[Any]: ...

    def guard(self, action: Callable[[], Any]) -> Any:
        """Do some of the work that one process does."""
        return rounds.run(action)


class _Lead(JobFn):
    """Does one process's share up to the next round, and deals that out. The last does the rest."""

    def __init__(self, work: Work, name: str, is_first: bool, is_last: bool) -> None:
        super().__init__(work.job)
        self._work, self._name, self._is_first, self._is_last = work, name, is_first, is_last

    def process(self, element: Any, *waited_for: Iterable[Any]) -> Iterator[Any]:
        with traced(self._name):
            work = self._work.guard(partial(self._go_on, element, waited_for))
        if self._is_last:
            yield work
        elif isinstance(work, Round):
            yield from ((str(number), (number, task)) for number, task in enumerate(work.tasks))
            yield "0", (_REST, Round((), work.then))
        else:
            yield "0", (_REST, work)

    def _go_on(self, element: Any, waited_for: tuple[Iterable[Any], ...]) -> Any:
        if self._is_first:
            work = self._work.begin(element, *waited_for)
        else:
            results = dict(element[1])
            if isinstance(work := results.pop(_REST), Round):
                work = work.then([results.pop(number) for number in range(len(results))])
        return rounds.finish(work) if self._is_last else rounds.advance(work)


class _Follow(beam.DoFn):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def process(self, keyed: Any) -> Iterator[tuple[str, Any]]:
        for number, task in keyed[1]:
            with traced(self._name):
                result = task if number == _REST else rounds.run(task)
            yield "results", (number, result)


class InRounds(beam.PTransform):
    """Gives the result of some work on one element.

    A graph can't grow as it runs, so it has room for `most` rounds. One process runs any others.
    """

    def __init__(
        self, work: Work, most: int, output: Any = Element, after: beam.PCollection | None = None
    ) -> None:
        super().__init__()
        self._work, self._most, self._output, self._after = work, most, output, after

    def expand(self, flow: beam.PCollection) -> beam.PCollection:
        for number in range(self._most + 1):
            name = f"{type(self._work).__name__.strip('_')} {number}"
            if number:
                follow = (
                    beam.ParDo(_Follow(f"{name} tasks"))
                    .with_input_types(Any)
                    .with_output_types(Keyed)
                )
                flow = flow | f"Spread{number}" >> beam.GroupByKey() | f"Tasks{number}" >> follow
                flow = flow | f"Gather{number}" >> beam.GroupByKey()
            is_last = number == self._most
            lead = _Lead(self._work, name, not number, is_last)
            step = lead.step(self._output if is_last else Keyed, None if number else self._after)
            flow = flow | f"Lead{number}" >> step
        return flow
