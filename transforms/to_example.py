"""The stage ToExample, and the adapter that hands its records to another sink."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from foldpack.planning.shards.elements import (
    Batch,
    EncodedImage,
    Item,
    Rejection,
    SerialisedExample,
)
from foldpack.planning.shards.examples import ExampleBuilder
from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.transforms.wiring import JobFn, Stage, count, jobs_before


class Build(JobFn):
    _batch: Batch | None = None

    def process(self, item: Item) -> Iterable[Item]:
        if isinstance(image := item.content, EncodedImage):
            if item.batch is not self._batch:
                self._batch = item.batch
                self._builder = ExampleBuilder(item.batch, self.job.options.images)
            record = SerialisedExample(
                self._builder.build(item.placement, image), image.height, image.width
            )
            item = Item(item.batch, item.placement, record, item.sha256, item.decoded)
        return (item,)


class ToExample(Stage):
    """Builds a serialised `tf.train.Example` from each encoded image."""

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return items | "Build" >> Build(self.job).step()


def _keyed(item: Any) -> Iterator[tuple[int | str, bytes]]:
    if isinstance(item.content, Rejection):
        count(f"rejected_{item.content.kind}")
        logging.getLogger("foldpack").warning(
            "rejected %s: %s", item.placement.image_name, item.content.reason
        )
    elif isinstance(item.content, SerialisedExample):
        split = item.batch.split
        fold = names.fold_number(split)
        if item.batch.is_copies:
            yield f"{names.AUGMENTED}/{split}", item.content.payload
        else:
            yield split if fold is None else fold, item.content.payload


class KeyByFold(beam.PTransform):
    """Turns ToExample's output into `(fold, bytes)`, for a sink of your own.

    The key is a fold's number or a split's name; a balancing copy has a key of its own, such as
    "augmented/fold00". Rejects are logged and counted.
    """

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        if any(job.target for job in jobs_before(items)):
            # A refresh sends on only the records that changed.
            raise InputError("KeyByFold needs every record: make the Job without an output")
        return items | beam.FlatMap(_keyed)
