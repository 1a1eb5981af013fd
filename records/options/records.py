"""Options for a record's keys and types, and for its file. A change needs no decoding."""

from dataclasses import dataclass
from typing import Any

from foldpack.records import names
from foldpack.records.options import values
from foldpack.records.options.declaration import Group, choice, count, option, several, size, switch

_NO_SIZES = ("height", "width", "channels")

OBJECT_DETECTION, SEGMENTATION = "object-detection", "segmentation"
_IMAGE_KEYS = {
    "image": "image/encoded",
    "image_name": "image/filename",
    **{side: f"image/{side}" for side in _NO_SIZES},
}

# A preset is a bundle of other options, which override it. The last two also have their kinds of
# label add the features that their readers want.
PRESETS: dict[str, dict[str, Any]] = {
    "cassava": {
        "quality": 100,
        "label_dtype": "float",
        "one_hot": True,
        "omit": _NO_SIZES,
        "shards_per_fold": 1,
        "name_template": "{set}{number}-{records}.tfrec",
    },
    "kaggle": {
        "rename": {"label": "target"},
        "omit": _NO_SIZES,
        "shards_per_fold": 1,
        "name_template": "{set}{number:02d}-{records}.tfrec",
    },
    "tfds": {
        "tfds_metadata": True,
        "name_template": "foldpack-{split}.tfrecord-{shard:05d}-of-{shards:05d}",
    },
    OBJECT_DETECTION: {"rename": _IMAGE_KEYS},
    SEGMENTATION: {"rename": _IMAGE_KEYS},
}


def _renames(value: Any) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((old, values.text(new)) for old, new in values.pairs(value)))


def _omitted(value: Any) -> tuple[str, ...]:
    return tuple(sorted(map(values.one_of(*_NO_SIZES), values.comma_list(value))))


def _compression(value: Any) -> str | None:
    return None if values.one_of("gzip", "none")(value) == "none" else "gzip"


@dataclass(frozen=True)
class RecordOptions(Group):
    title = "Records"

    preset: str | None = choice("|".join(PRESETS), "the keys and file names of a trainer")
    one_hot: bool = switch("add the label as 0/1 floats, under 'hotencode'")
    label_dtype: str = choice("int|float", "how class ids are stored", "int")
    rename: tuple[tuple[str, str], ...] = several(
        "OLD=NEW", _renames, "store a feature under another key, which may hold {split}", dump=dict
    )
    omit: tuple[str, ...] = several("A,B", _omitted, "leave out some of height, width and channels")
    compression: str | None = option("gzip", _compression, "compress the shards")


@dataclass(frozen=True)
class ShardOptions(Group):
    title = "Shards"

    # TensorFlow advises files of over 100 MB.
    shard_size: int = size("the size to aim a shard at, by estimate", 128_000_000)
    shards_per_fold: int | None = count("this many shards in each split, whatever their size")
    records_per_shard: int | None = count("at most this many in a shard, whatever its size")
    name_template: str = option(
        "TEMPLATE",
        names.check_template,
        f"shards' names, from {', '.join(f'{{{field}}}' for field in names.FIELDS)}",
        names.DEFAULT_TEMPLATE,
    )
    dali_index: bool = switch("write the index files that DALI and the tfrecord package read")
    tfds_metadata: bool = switch("write the files that tfds.builder_from_directory reads")

    def check(self) -> None:
        self.refuse_together("set the number of shards", "shards_per_fold", "records_per_shard")
