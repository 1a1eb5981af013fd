"""Beam plumbing that the stages share.

Work that touches files is a fork and a join: `Fork(plan) | FanOut(do_task) | Join(go_on)`. `plan`
returns `(state, tasks)`, every worker does tasks, and `go_on` takes the state and their results.
"""

import contextlib
import json
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.typehints import typehints

from foldpack.transforms.job import Job

TRACE = "FOLDPACK_TRACE"  # names a file on the workers' disk
_NOMINAL_SIZE = 1000
_STATE = -1  # in place of a task's number


class ElementCoder(beam.coders.Coder):
    """Pickles, but not just to take a size.

    Beam sizes a sample of the elements between fused steps, and pickling a decoded photo
    for that costs more than converting it.
    """

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return _NOMINAL_SIZE


class Element:
    """The type hint that selects ElementCoder."""


beam.coders.registry.register_coder(Element, ElementCoder)
Keyed = typehints.KV[str, Element]


class JobFn(beam.DoFn):
    """A step that knows its job. `beam.Map(fn, job)` would take Beam's slow invoker."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def step(self, output: Any = Element) -> beam.PTransform:
        return _par_do(self, output)


class Stage(beam.PTransform):
    """One of the six stages."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job


def jobs_before(collection: Any) -> Iterator[Job]:
    """The jobs of the nearest of our steps that lead to a collection."""
    if producer := getattr(collection, "producer", None):
        if isinstance(step := getattr(producer.transform, "fn", None), JobFn):
            yield step.job
        else:
            for earlier in producer.inputs:
                yield from jobs_before(earlier)


def _par_do(step: beam.DoFn, output: Any) -> beam.PTransform:
    return beam.ParDo(step).with_input_types(Any).with_output_types(output)


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    with traced(getattr(function, "func", function).__name__.strip("_")):
        return function(*arguments)


class _OnOneWorker(beam.DoFn):
    def __init__(self, function: Callable[..., Any], joins: bool, forks: bool) -> None:
        super().__init__()
        self._function, self._joins, self._forks = function, joins, forks

    def process(self, element: Any) -> Iterator[Any]:
        if self._joins:
            results = dict(element[1])
            state, in_order = results.pop(_STATE), [results[n] for n in range(len(results))]
            made = _called(self._function, state, in_order)
        else:
            made = _called(self._function, element)
        if self._forks:
            state, tasks = made
            yield from ((str(number), (number, task)) for number, task in enumerate(tasks))
            yield "0", (_STATE, state)
        else:
            yield made


Forked = tuple[Any, Sequence[Any]]


def Step(function: Callable[[Any], Any], output: Any = Element) -> beam.PTransform:
    return _par_do(_OnOneWorker(function, joins=False, forks=False), output)


def Fork(function: Callable[[Any], Forked]) -> beam.PTransform:
    return _par_do(_OnOneWorker(function, joins=False, forks=True), Keyed)


def JoinAndFork(function: Callable[[Any, Any], Forked]) -> beam.PTransform:
    return _par_do(_OnOneWorker(function, joins=True, forks=True), Keyed)


def Join(function: Callable[[Any, Any], Any], output: Any = Element) -> beam.PTransform:
    return _par_do(_OnOneWorker(function, joins=True, forks=False), output)


class _DoTasks(beam.DoFn):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def process(self, keyed: Any) -> Iterator[tuple[str, Any]]:
        for number, task in keyed[1]:
            yield "all", (number, task if number == _STATE else _called(self._function, task))


class FanOut(beam.PTransform):
    """Spreads a fork's tasks over the workers, and gathers their results for the join."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return (
            tasks
            | "Spread" >> beam.GroupByKey()
            | "Run" >> _par_do(_DoTasks(self._function), Keyed)
            | "Gather" >> beam.GroupByKey()
        )


class _Values(beam.DoFn):
    def process(self, keyed: Any) -> Iterator[Any]:
        yield from keyed[1]


class Spread(beam.PTransform):
    """Sends the values of each key to one worker, which also breaks fusion."""

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        return keyed | beam.GroupByKey() | "Values" >> _par_do(_Values(), Element)


class AfterAll(beam.PTransform):
    """Gathers the values that have `KEY`, for `values`. Its one element comes even with none."""

    KEY = "all"

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        start = keyed.pipeline | "Start" >> beam.Create([()], reshuffle=False)
        blank = start | "Blank" >> Step(_blank, Keyed)
        return (keyed, blank) | beam.Flatten() | "Gather" >> beam.GroupByKey()

    @staticmethod
    def values(gathered: tuple[str, Iterable[Any]]) -> Iterator[Any]:
        return (value for value in gathered[1] if value is not None)


def _blank(_: Any) -> tuple[str, None]:
    return AfterAll.KEY, None


@contextlib.contextmanager
def traced(step: str) -> Iterator[None]:
    """A line for each step, to see how much of a run is serial. Tasks share their step's name."""
    start = time.perf_counter()
    yield
    pa.default_memory_pool().release_unused()  # or Arrow keeps what the next step needs
    if path := os.environ.get(TRACE):
        with open(path, "a") as file:
            print(json.dumps({"step": step, "seconds": time.perf_counter() - start}), file=file)


def count(name: str, amount: int = 1) -> None:
    """Add to a Beam counter. Retries can inflate these, so the manifest never uses them."""
    if amount:
        Metrics.counter("foldpack", name).inc(amount)
