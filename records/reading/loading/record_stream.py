"""Serialised records as a `tf.data` dataset: in stored order, or shuffled."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from foldpack.records import names, storage
from foldpack.records.reading.payloads import damaged, pruned, read_run
from foldpack.records.reading.selection import Run

_FILES_AT_ONCE = 16
_READ_BUFFER = 1 << 20
_SHUFFLE_BYTES = 256_000_000  # about 2,000 photos of 800×600, or all of CIFAR-10
_GZIP_RATIO = 4  # the manifest has only compressed sizes, so this is a cautious guess
_HANDED_OVER = 4 << 20  # the bytes that one call from TensorFlow into Python brings back


def tensorflow_reads(path: str) -> bool:
    """Whether TensorFlow's own file system, which also works on TPU hosts, reaches the path.

    Some builds have none for buckets, and it would pass over an emulator for the real service.
    """
    if storage.scheme(path) != "gs" or os.environ.get("STORAGE_EMULATOR_HOST"):
        return not storage.is_remote(path)
    return "gs" in tf.io.gfile.get_registered_schemes()


@dataclass(frozen=True)
class RecordStream:
    folder: str
    compression: str | None
    # Where keys differ by split, each record is paired with its split's number.
    numbers: Mapping[str, int] | None

    def check(self, runs: Sequence[Run]) -> None:
        """Fail now, not an epoch into training, if a shard is missing or cut short."""
        sizes = {one.path: one.size for one in storage.walk(self.folder, unusable=lambda _: None)}
        for shard in (run.shard for run in runs):
            if (size := sizes.get(path := storage.join(self.folder, shard.file))) != shard.bytes:
                fault = "is missing" if size is None else f"has {size:,} bytes, not {shard.bytes:,}"
                raise damaged(self.folder, f"{storage.shown(path)} {fault}")

    def shuffled(
        self, parts: Sequence[Sequence[Run]], buffer: int | None, seed: int
    ) -> tf.data.Dataset:
        streams = [self.read(runs, seed) for runs in parts]
        sizes = [sum(run.take for run in runs) for runs in parts]
        mixed = streams[0]
        if len(streams) > 1:
            # Copies are all of the small classes, so they must be spread over the whole epoch.
            weights = [size / sum(sizes) for size in sizes]
            mixed = tf.data.Dataset.sample_from_datasets(
                streams, weights, seed + 1, rerandomize_each_iteration=True
            )
        shards = [run.shard for runs in parts for run in runs]
        size = sum(shard.bytes for shard in shards) * (_GZIP_RATIO if self.compression else 1)
        usual = max(32, _SHUFFLE_BYTES * sum(shard.records for shard in shards) // size)
        return mixed.shuffle(min(sum(sizes), buffer or usual), seed + 2)

    def read(self, runs: Sequence[Run], seed: int | None = None) -> tf.data.Dataset:
        """In stored order; or with a seed, a few files at once, in a new order in each epoch."""
        order, at_once = tf.data.Dataset.range(len(runs)), 1
        if seed is not None:
            order, at_once = order.shuffle(len(runs), seed), min(len(runs), _FILES_AT_ONCE)
        read = self._read if tensorflow_reads(self.folder) else self._read_through_python

        def records(position: tf.Tensor) -> tf.data.Dataset:
            payloads = read(runs, position)
            if self.numbers is None:
                return payloads
            number = tf.gather([self.numbers[run.shard.split] for run in runs], position)
            return tf.data.Dataset.zip(payloads, tf.data.Dataset.from_tensors(number).repeat())

        # Threads hide a bucket's latency. On a disk, handing records between them costs more.
        threads = at_once if storage.is_remote(self.folder) else None
        plain = tf.autograph.experimental.do_not_convert(records)
        return order.interleave(plain, cycle_length=at_once, num_parallel_calls=threads)

    def _read(self, runs: Sequence[Run], position: tf.Tensor) -> tf.data.Dataset:
        path = tf.gather([storage.join(self.folder, run.shard.file) for run in runs], position)
        manifest = storage.join(self.folder, names.MANIFEST)
        if not storage.is_remote(manifest) and not set(manifest) & set("*?[\\"):
            # In the graph, so that the dataset still runs where Python doesn't.
            stands = tf.size(tf.io.matching_files(manifest)) > 0
            with tf.control_dependencies([tf.debugging.Assert(stands, [pruned(self.folder)])]):
                path = tf.identity(path)
        payloads = tf.data.TFRecordDataset(path, (self.compression or "").upper(), _READ_BUFFER)
        if all(run.take == run.shard.records for run in runs):
            return payloads
        bounds = tf.gather(tf.constant([(run.skip, run.take) for run in runs], tf.int64), position)
        return payloads.skip(bounds[0]).take(bounds[1])

    def _read_through_python(self, runs: Sequence[Run], position: tf.Tensor) -> tf.data.Dataset:
        def handfuls(number: int) -> Iterator[object]:
            handful, size = [], 0
            for payload in read_run(self.folder, runs[number], self.compression):
                handful.append(payload)
                if (size := size + len(payload)) >= _HANDED_OVER:
                    yield np.array(handful, dtype=object)
                    handful, size = [], 0
            if handful:
                yield np.array(handful, dtype=object)

        return tf.data.Dataset.from_generator(
            handfuls, args=(position,), output_signature=tf.TensorSpec([None], tf.string)
        ).unbatch()
