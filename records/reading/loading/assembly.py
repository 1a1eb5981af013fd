"""A pipeline's steps in their order: reading, shuffling, caching and batching."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import tensorflow as tf

from foldpack.records import names, storage
from foldpack.records.cores import usable_cores
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.hashing import stable_hash
from foldpack.records.reading.loading.elements import Elements
from foldpack.records.reading.loading.pictures import DRAWS
from foldpack.records.reading.selection import Run, Settings, worker_of
from foldpack.records.reading.unpacking import damaged, pruned, read_run

_FILES_AT_ONCE = 16
_READ_BUFFER = 1 << 20
_SHUFFLE_BYTES = 256_000_000  # about 2,000 photos of 800×600, or all of CIFAR-10
_GZIP_RATIO = 4  # the manifest has only compressed sizes, so this is a cautious guess
_HANDED_OVER = 4 << 20  # the bytes that one call from TensorFlow into Python brings back
_SHUFFLED_FROM_DISK = 1024  # decoded images, which are large
_UNFINISHED = re.compile(r"([0-9a-f]{16})_\d+\.lockfile")
_held: dict[Path, IO[bytes]] = {}  # until this process ends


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


def build(
    folder: str,
    manifest: Manifest,
    splits: Sequence[str],
    parts: Sequence[Sequence[Run]],
    settings: Settings,
) -> tf.data.Dataset:
    """`parts` are this worker's records, and then its balancing copies."""
    elements = Elements(manifest, splits, settings)
    runs = [run for part in parts for run in part]
    count = sum(run.take for run in runs)
    _check_enough(count, splits, settings)
    numbers = {split: number for number, split in enumerate(splits)} if elements.keys_vary else None
    source = RecordStream(folder, manifest.options.records.compression, numbers)
    source.check(runs)

    if settings.shuffle:
        filled = [part for part in parts if part]
        data = source.shuffled(filled, settings.shuffle_buffer, _seed(settings, "shuffle"))
    else:
        data = source.read(runs)
    data = data.apply(tf.data.experimental.assert_cardinality(count))
    made_of = manifest.run, manifest.version, splits, replace(settings, own_augment=None)
    data = _batches(data, elements, settings, partial(_cached, count, repr(made_of), settings))
    if settings.repeat:  # after batching, so that each epoch is each record once
        data = data.repeat(None if settings.repeat is True else settings.repeat)
    return data.prefetch(tf.data.AUTOTUNE).with_options(_options(settings))


def _check_enough(count: int, splits: Sequence[str], settings: Settings) -> None:
    where = ", ".join(splits) + (f" for shard={settings.shard}" if settings.shard else "")
    if not count:
        remedy = ": use fewer workers" if settings.shard else ""
        raise InputError(f"there are no records in {where}{remedy}")
    if not settings.batches(count):
        raise InputError(
            f"the {count:,} records in {where} don't fill a batch of {settings.batch_size:,}\n"
            "  lower batch_size, or leave out drop_remainder"
        )


def _seed(settings: Settings, purpose: str) -> int:
    """A seed of its own for each worker and purpose, within the 31 bits that TensorFlow keeps."""
    seed = secrets.randbits(62) if settings.seed is None else int(settings.seed)
    return stable_hash(str(worker_of(settings.shard)[0]), seed, purpose) >> 34


def _cached(count: int, name: str, settings: Settings, data: tf.data.Dataset) -> tf.data.Dataset:
    """A cache replays its first epoch's order, so it's shuffled again on the way out."""
    if not settings.cache:
        return data
    if isinstance(settings.cache, str):
        if not (stem := _claim_cache(settings.cache, stable_hash(name, 0, "cache"))):
            return data
        data = data.cache(stem)
        count = min(count, _SHUFFLED_FROM_DISK)
    else:
        data = data.cache()  # the shuffle shares its tensors, so it can hold them all
    if not settings.shuffle:
        return data
    return data.shuffle(settings.shuffle_buffer or count, _seed(settings, "cache"))


def _batches(
    data: tf.data.Dataset,
    elements: Elements,
    settings: Settings,
    cached: Callable[[tf.data.Dataset], tf.data.Dataset],
) -> tf.data.Dataset:
    """What is cached is the last thing that is the same in every epoch."""
    size, drop = settings.batch_size, bool(settings.drop_remainder)
    if size and elements.in_batches:
        return _map(data.batch(size, drop), elements.make, calls_per_core=1)
    if settings.augment:
        # Each record gets its seed before the parallel map, so timing can't change the result.
        seeds = tf.data.Dataset.random(_seed(settings, "augment"), rerandomize_each_iteration=True)
        draws = partial(tf.random.stateless_uniform, [DRAWS])
        data = tf.data.Dataset.zip(cached(data), seeds)
        data = _map(data, lambda record, seed: elements.make(record, draws([seed, 0])))
    elif elements.keys_vary:
        data = cached(_map(data, lambda *record: elements.make(record)))
    else:
        data = cached(_map(data, elements.make))
    if function := settings.own_augment:  # with AutoGraph, as in a map of the user's own
        data = _own_augment(data, partial(elements.augmented, function))
    if not size:
        return data
    if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(data.element_spec)):
        return data.batch(size, drop)
    return data.padded_batch(size, None, elements.padding(data.element_spec), drop)


def _own_augment(data: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """A function that left out the label, or a part of it, would otherwise go unnoticed."""
    made = data.map(function, num_parallel_calls=4 * usable_cores())
    given, returned = (tf.nest.map_structure(lambda _: ..., d.element_spec) for d in (data, made))
    if given != returned:
        forms = f"{returned}, and must come out as {given}".replace("Ellipsis", "tensor")
        raise InputError(
            f"after augment, an element is {forms}\n"
            "  return what the function was given; for another form, map the dataset afterwards"
        )
    return made


def _map(
    data: tf.data.Dataset, function: Callable[..., Any], calls_per_core: int = 4
) -> tf.data.Dataset:
    # Nothing here branches on a tensor in Python, and AutoGraph takes seconds to find that out.
    plain = tf.autograph.experimental.do_not_convert(lambda *parts: function(*parts))
    # Ordered results need more calls in flight than cores.
    return data.map(plain, num_parallel_calls=calls_per_core * usable_cores())


def _options(settings: Settings) -> tf.data.Options:
    options = tf.data.Options()
    # With the tuner on, an epoch ends only when its thread next wakes: seconds later.
    options.autotune.enabled = False
    # tf.distribute must neither shard a worker's part again, nor deal out files, which would
    # break the asserted cardinality.
    policy = tf.data.experimental.AutoShardPolicy["OFF" if settings.shard else "DATA"]
    options.experimental_distribute.auto_shard_policy = policy
    return options


def _claim_cache(folder: str, number: int) -> str | None:
    """How the cache's file names start, or None if another process is filling it.

    TensorFlow marks a cache that is being filled with a file, and that outlives its process.
    A lock of the operating system's doesn't, so it tells a live writer from a dead one.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    for found in filter(None, (_UNFINISHED.fullmatch(f.name) for f in Path(folder).iterdir())):
        if lock := _cleared(Path(folder, found[1])):
            lock.close()
    stem = Path(folder, f"{number:016x}")
    if stem not in _held and not _is_whole_cache(stem):
        if not (lock := _cleared(stem)):
            return None
        _held[stem] = lock
    return str(stem)


def _is_whole_cache(stem: Path) -> bool:
    return stem.with_suffix(".index").exists()


def _cleared(stem: Path) -> IO[bytes] | None:
    """Lock a cache, unless somebody has, and delete what a dead process left of it."""
    import fcntl  # which Windows lacks

    lock = stem.with_suffix(".lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    if not _is_whole_cache(stem):
        for file in (*stem.parent.glob(f"{stem.name}_*"), *stem.parent.glob(f"{stem.name}.data*")):
            file.unlink()
    return lock
