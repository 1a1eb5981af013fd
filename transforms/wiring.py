"""Beam plumbing that the stages share."""

import pickle
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.typehints import typehints

from foldpack.transforms.job import Job

_NOMINAL_SIZE = 1000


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

    def step(self, output: Any = Element, after: beam.PCollection | None = None) -> beam.PTransform:
        """With `after`, `process` waits for all of that collection, and is given it too."""
        sides = () if after is None else (beam.pvalue.AsIter(after),)
        return (
            beam.ParDo(self, *sides)
            .with_input_types(Any, *[Any] * len(sides))
            .with_output_types(output)
        )


class Stage(beam.PTransform):
    """One of the six stages."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def rounds(self, most: int, if_small: int = 0) -> int:
        """Each round lengthens the graph, and a job that is known to be small would skip them."""
        return if_small if self.job.is_small else most


def jobs_before(collection: Any) -> Iterator[Job]:
    """The jobs of the nearest of our steps that lead to a collection."""
    if producer := getattr(collection, "producer", None):
        if isinstance(step := getattr(producer.transform, "fn", None), JobFn):
            yield step.job
        else:
            for earlier in producer.inputs:
                yield from jobs_before(earlier)


def _values(keyed: Any) -> Iterator[Any]:
    yield from keyed[1]


class Spread(beam.PTransform):
    """Sends the values of each key to one worker, which also breaks fusion."""

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        return keyed | beam.GroupByKey() | beam.FlatMap(_values).with_output_types(Element)


def count(name: str, amount: int = 1) -> None:
    """Add to a Beam counter. Retries can inflate these, so the manifest never uses them."""
    if amount:
        Metrics.counter("foldpack", name).inc(amount)
