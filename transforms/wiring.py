"""Beam plumbing that the stages share.

Work that touches files is a fork and a join: `fork(plan) | fan_out(do_task) | join(go_on)`. `plan`
returns `(state, tasks)`, every worker does tasks, and `go_on` takes the state and their results.
"""

import contextlib
import json
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.typehints import typehints

from foldpack.records.errors import StorageError
from foldpack.records.versions import commit
from foldpack.transforms.job import Job

T = TypeVar("T")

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
Forked = tuple[Any, Sequence[Any]]


class JobFn(beam.DoFn):
    """A step that knows its job. `beam.Map(fn, job)` would take Beam's slow invoker."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def step(self, output: Any = Element) -> beam.PTransform:
        return _par_do(self, output)

    def call(self, name: str, function: Callable[..., T], *arguments: Any, part: Any = "") -> T:
        """Do one piece of work, which `name` and `part` tell from all others in the run."""

        def work() -> T:
            with traced(name), self.naming_any_rival():
                return function(*arguments)

        return self.job.cluster.once(f"{name} {part}", work) if self.job.cluster else work()

    @contextlib.contextmanager
    def naming_any_rival(self) -> Iterator[None]:
        """Work files vanish when another run publishes the version."""
        try:
            yield
        except (FileNotFoundError, StorageError):
            if self.job.target:
                commit.is_committed(self.job.target)
            raise

    def lane(self, number: int) -> str:
        keys = self.job.cluster and self.job.cluster.keys
        return keys[number % len(keys)] if keys else str(number)


class Stage(beam.PTransform):
    """One of the six stages, and the kinds of step that they are made of."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def start(self) -> beam.PTransform:
        """One element. A cluster's partitions are those that the graph starts with."""
        count = len(self.job.cluster.keys) if self.job.cluster else 1
        return beam.Create([(), *[None] * (count - 1)], reshuffle=False)

    def step(self, function: Callable[[Any], Any]) -> beam.PTransform:
        return _OnOneWorker(self.job, function).step()

    def fork(self, function: Callable[[Any], Forked]) -> beam.PTransform:
        return _OnOneWorker(self.job, function, forks=True).step(Keyed)

    def fan_out(self, function: Callable[[Any], Any]) -> beam.PTransform:
        return _FanOut(_DoTasks(self.job, function))

    def join_and_fork(self, function: Callable[[Any, Any], Forked]) -> beam.PTransform:
        return _OnOneWorker(self.job, function, joins=True, forks=True).step(Keyed)

    def join(self, function: Callable[[Any, Any], Any], output: Any = Element) -> beam.PTransform:
        return _OnOneWorker(self.job, function, joins=True).step(output)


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


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "func", function).__name__.strip("_"))


class _OnOneWorker(JobFn):
    def __init__(
        self, job: Job, function: Callable[..., Any], joins: bool = False, forks: bool = False
    ) -> None:
        super().__init__(job)
        self._function, self._joins, self._forks = function, joins, forks

    def process(self, element: Any) -> Iterator[Any]:
        if element is None:  # the start of a partition with nothing to do
            return
        arguments = [element]
        if self._joins:
            results = dict(element[1])
            arguments = [results.pop(_STATE), [results[n] for n in range(len(results))]]
        result = self.call(_name(self._function), self._function, *arguments)
        if not self._forks:
            yield result
            return
        state, tasks = result
        for number, task in enumerate(tasks):
            yield self.lane(number), (number, task)
        yield self.lane(0), (_STATE, state)


class _DoTasks(JobFn):
    def __init__(self, job: Job, function: Callable[[Any], Any]) -> None:
        super().__init__(job)
        self._function = function

    def process(self, keyed: Any) -> Iterator[tuple[str, Any]]:
        for number, task in keyed[1]:
            if number != _STATE:
                task = self.call(_name(self._function), self._function, task, part=number)
            yield "all", (number, task)


class _FanOut(beam.PTransform):
    """Spreads a fork's tasks over the workers, and gathers their results for the join."""

    def __init__(self, do_tasks: _DoTasks) -> None:
        super().__init__()
        self._do_tasks = do_tasks

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return (
            tasks
            | "Spread" >> beam.GroupByKey()
            | "Run" >> self._do_tasks.step(Keyed)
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
        blank = start | "Blank" >> _par_do(_Blank(), Keyed)
        return (keyed, blank) | beam.Flatten() | "Gather" >> beam.GroupByKey()

    @staticmethod
    def values(gathered: tuple[str, Iterable[Any]]) -> Iterator[Any]:
        return (value for value in gathered[1] if value is not None)


class _Blank(beam.DoFn):
    def process(self, _: Any) -> Iterator[tuple[str, None]]:
        yield AfterAll.KEY, None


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
