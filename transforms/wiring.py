"""Beam plumbing that the stages share."""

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


class _Call(beam.DoFn):
    def __init__(self, function: Callable[..., Any], of_pair: bool = False) -> None:
        super().__init__()
        self._function, self._of_pair = function, of_pair

    def _call(self, element: Any) -> Any:
        with traced(getattr(self._function, "func", self._function).__name__.strip("_")):
            return self._function(*element) if self._of_pair else self._function(element)

    def process(self, element: Any) -> Iterable[Any]:
        return [self._call(element)]


def Step(function: Callable[[Any], Any]) -> beam.PTransform:
    """Work for one worker: `beam.Map`, for an element of ours."""
    return _par_do(_Call(function), Element)


def StepOfPair(function: Callable[[Any, Any], Any], output: Any = Element) -> beam.PTransform:
    """The same for the step after a `FanOut`, which takes the state and the results."""
    return _par_do(_Call(function, of_pair=True), output)


class _Number(beam.DoFn):
    def process(self, element: tuple[Any, Sequence[Any]]) -> Iterator[tuple[str, Any]]:
        state, tasks = element
        yield from ((str(number), (number, task)) for number, task in enumerate(tasks))
        yield "0", (_STATE, state)


class _RunTasks(_Call):
    def process(self, keyed: Any) -> Iterator[tuple[str, Any]]:
        for number, task in keyed[1]:
            yield "all", (number, task if number == _STATE else self._call(task))


class _InOrder(beam.DoFn):
    def process(self, keyed: Any) -> Iterator[tuple[Any, list[Any]]]:
        results = dict(keyed[1])
        yield results.pop(_STATE), [results[number] for number in range(len(results))]


class FanOut(beam.PTransform):
    """Work for every worker. It turns `(state, tasks)` into `(state, the tasks' results)`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def expand(self, one: beam.PCollection) -> beam.PCollection:
        return (
            one
            | "Number" >> _par_do(_Number(), Keyed)
            | "Spread" >> beam.GroupByKey()
            | "Run" >> _par_do(_RunTasks(self._function), Keyed)
            | "Gather" >> beam.GroupByKey()
            | "InOrder" >> _par_do(_InOrder(), Element)
        )


class _Values(beam.DoFn):
    def process(self, keyed: Any) -> Iterator[Any]:
        yield from keyed[1]


class Spread(beam.PTransform):
    """Sends the values of each key to one worker, which also breaks fusion."""

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        return keyed | beam.GroupByKey() | "Values" >> _par_do(_Values(), Element)


class _AllValues(beam.DoFn):
    def process(self, keyed: Any) -> Iterator[list[Any]]:
        yield [value for value in keyed[1] if value is not None]


class AfterAll(beam.PTransform):
    """One list of all the values, which have `KEY`. It comes even if there are none."""

    KEY = "all"

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        start = keyed.pipeline | "Start" >> beam.Create([()], reshuffle=False)
        blank = start | "Blank" >> _par_do(_Call(_keyed_blank), Keyed)
        return (
            (keyed, blank)
            | beam.Flatten()
            | "Gather" >> beam.GroupByKey()
            | "AsList" >> _par_do(_AllValues(), Element)
        )


def _keyed_blank(_: Any) -> tuple[str, None]:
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
