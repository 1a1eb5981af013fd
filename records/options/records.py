"""Options that decide a record's keys and types. A change rewrites records without decoding."""

from dataclasses import dataclass
from typing import Any

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, option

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

    preset: str | None = option(
        None, values.one_of(*PRESETS), "the keys and file names of a trainer", "|".join(PRESETS)
    )
    one_hot: bool = option(False, values.switch, "add the label as 0/1 floats, under 'hotencode'")
    label_dtype: str = option(
        "int", values.one_of("int", "float"), "how class ids are stored", "int|float"
    )
    rename: tuple[tuple[str, str], ...] = option(
        (),
        _renames,
        "store a feature under another key, which may hold {split}",
        "OLD=NEW",
        dump=dict,
        repeatable=True,
    )
    omit: tuple[str, ...] = option(
        (), _omitted, "leave out some of height, width and channels", "A,B", repeatable=True
    )
    compression: str | None = option(None, _compression, "compress the shards", "gzip")
