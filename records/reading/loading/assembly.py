"""The order of a pipeline's steps, and where it caches."""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import tensorflow as tf

from foldpack.records.cores import usable_cores
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.hashing import stable_hash
from foldpack.records.reading.loading.elements import Elements
from foldpack.records.reading.loading.pictures import DRAWS
from foldpack.records.reading.loading.record_stream import RecordStream
from foldpack.records.reading.selection import Run, worker_of
from foldpack.records.reading.settings import Settings

_SHUFFLED_FROM_DISK = 1024  # decoded images, which are large
_UNFINISHED = re.compile(r"([0-9a-f]{16})_\d+\.lockfile")
_held: dict[Path, IO[bytes]] = {}  # until this process ends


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
