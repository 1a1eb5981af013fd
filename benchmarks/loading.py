"""How `load` compares with a hand-tuned tf.data pipeline that does the same work.

A `ratio` is load's images per second over the hand-tuned pipeline's, and a `cpu_ratio` the same
per second of CPU, which other work on the machine disturbs less.
"""

import time
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

import foldpack
from foldpack.datasets import Dataset

BATCH = 32
SHUFFLE_BUFFER = 1024
WORKLOADS: dict[str, dict[str, Any]] = {
    "as_stored": {"dtype": "uint8"},
    "size_456": {"size": 456},
    "size_224": {"size": 224},
    "size_224_augmented": {"size": 224, "augment": True},
}
_ACCURATE = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}


def _as_stored(data: tf.Tensor, height: int, width: int) -> tf.Tensor:
    return tf.ensure_shape(tf.io.decode_jpeg(data, **_ACCURATE), [height, width, 3])


def _resized(data: tf.Tensor, height: int, width: int, size: int, augment: bool) -> tf.Tensor:
    """Decode only the crop, and at the smallest scale that is still large enough."""
    side = min(height, width)
    smallest = 0.7 * side if augment else side
    ratio = next((ratio for ratio in (8, 4, 2) if smallest / ratio >= size), 1)
    top, left = (height - side) // 2, (width - side) // 2
    if augment:
        side = tf.random.uniform([], round(smallest), side + 1, tf.int32)
        top = tf.random.uniform([], 0, height - side + 1, tf.int32)
        left = tf.random.uniform([], 0, width - side + 1, tf.int32)
    window = tf.stack([top, left, side, side]) // ratio
    crops = [
        lambda by=by: tf.io.decode_and_crop_jpeg(data, window // by, ratio=ratio * by, **_ACCURATE)
        for by in (1, 2)
    ]
    halve = augment and ratio < 8 and min(height, width) >= 2 * ratio * size
    image = tf.cond(window[2] >= 2 * size, crops[1], crops[0]) if halve else crops[0]()
    image = tf.image.resize(image, [size, size])
    if augment:
        image = tf.image.random_flip_up_down(tf.image.random_flip_left_right(image))
        image = tf.image.random_brightness(tf.image.random_saturation(image, 0.7, 1.3), 25.5)
        image = tf.image.random_jpeg_quality(tf.saturate_cast(image, tf.uint8), 70, 100)
        image = tf.cast(tf.ensure_shape(image, [size, size, 3]), tf.float32)
    return image * (1 / 255)


def hand_tuned(
    data: Dataset,
    sides: tuple[int, int],
    size: int = 0,
    augment: bool = False,
    dtype: str = "",
) -> tf.data.Dataset:
    """It knows the images' size beforehand, and gives up a repeatable order for speed."""
    image, label = (data.manifest.schema.get(name) for name in ("image", "label"))
    features = {
        image.key: tf.io.FixedLenFeature([], tf.string),
        label.key: tf.io.FixedLenFeature([], tf.int64 if label.dtype == "int64" else tf.float32),
    }

    def element(payload: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        record = tf.io.parse_single_example(payload, features)
        stored = record[image.key]
        pixels = _resized(stored, *sides, size, augment) if size else _as_stored(stored, *sides)
        return pixels, record[label.key]

    files = data.files(data.partition()[0], copies=True)
    compression = (data.manifest.options.records.compression or "").upper()
    parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    options = tf.data.Options()
    options.autotune.enabled = False  # as in load(); AUTOTUNE then means one call per core
    return (
        tf.data.Dataset.from_tensor_slices(files)
        .shuffle(len(files))
        .interleave(lambda file: tf.data.TFRecordDataset(file, compression, 1 << 20), **parallel)
        .shuffle(SHUFFLE_BUFFER)
        .map(element, **parallel)
        .batch(BATCH)
        .prefetch(tf.data.AUTOTUNE)
        .with_options(options)
    )


def _speeds(dataset: tf.data.Dataset) -> tuple[float, float]:
    """An epoch's images per second, and per second of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    images = sum(len(labels) for _, labels in dataset)
    return images / (time.perf_counter() - wall), images / (time.process_time() - cpu)


def _trial(data: Dataset, sides: tuple[int, int], runs: int, **options: Any) -> dict[str, float]:
    ours, _ = data.load(batch_size=BATCH, shuffle_buffer=SHUFFLE_BUFFER, **options)
    theirs = hand_tuned(data, sides, **options)
    firsts = [next(iter(dataset))[0] for dataset in (ours, theirs)]  # also warms both up
    if len({(tuple(batch.shape), batch.dtype) for batch in firsts}) > 1:
        raise SystemExit(f"the two pipelines give different batches for {options}")
    # In turn, so that a drift in the machine's speed hits both alike.
    speeds = np.array([(_speeds(ours), _speeds(theirs)) for _ in range(runs)])
    load, tuned = np.median(speeds[:, :, 0], axis=0).round().tolist()
    ratio, cpu_ratio = np.median(speeds[:, 0] / speeds[:, 1], axis=0).round(2).tolist()
    return {"load": load, "hand_tuned": tuned, "ratio": ratio, "cpu_ratio": cpu_ratio}


def measure(path: str, runs: int = 3) -> dict[str, Any]:
    """Each figure is the median of `runs` training epochs."""
    data = foldpack.open(path)
    index = pd.read_parquet(f"{data.path}/index.parquet", columns=["height", "width"])
    sizes = index.dropna().drop_duplicates().astype(int).to_numpy().tolist()
    if len(sizes) != 1 or data.manifest.schema.get("image").encoding != "jpeg":
        raise SystemExit(f"{path} must hold JPEGs of one size: convert it with --size")
    trials = {name: _trial(data, sizes[0], runs, **options) for name, options in WORKLOADS.items()}
    return {"images": data.count(data.partition()[0], copies=True), **trials}
