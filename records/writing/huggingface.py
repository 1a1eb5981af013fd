"""Taking a Hugging Face dataset as it is, without importing that library."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from foldpack.records import storage
from foldpack.records.writing import columns


def _features(records: Any) -> Mapping[str, Any]:
    library = sys.modules.get("datasets")
    kinds = tuple(getattr(library, name, ()) for name in ("Dataset", "IterableDataset"))
    return (records.features or {}) if isinstance(records, kinds) else {}


def class_names(records: Any) -> list[str] | None:
    label = _features(records).get(columns.LABEL)
    return getattr(getattr(label, "feature", label), "names", None)


def with_image_files(records: Any) -> Iterable[Any]:
    """Give images as their files' bytes: decoded, a JPEG would be stored at many times its size."""
    images = {
        key: feature
        for key, feature in _features(records).items()
        if type(feature).__name__ == "Image" and not feature.mode
    }
    inner = {key: getattr(feature, "feature", None) for key, feature in _features(records).items()}
    lists = {key: feature for key, feature in inner.items() if isinstance(feature, Mapping)}
    # A transform or a format expects decoded images, and only a whole dataset tells if it has one.
    plain = bool(images) and hasattr(records, "format") and records.format["type"] is None
    for key in images if plain else ():
        records = records.cast_column(key, type(images[key])(decode=False))
    for record in records:
        if isinstance(record, dict):
            files = {k: _file(record[k], images[k]) for k in images if plain and k in record}
            # An empty list of dicts doesn't show its keys, but the dataset's features do.
            empty = {k: dict.fromkeys(lists[k], ()) for k in lists if record.get(k) == []}
            record = record | files | empty
        yield record


def _file(stored: Mapping[str, Any] | None, feature: Any) -> Any:
    if stored is None or stored["bytes"] is not None:
        return stored and stored["bytes"]
    if "://" not in stored["path"] and storage.stat(path := storage.normalise(stored["path"])):
        return storage.read(path)
    return type(feature)().decode_example(stored)
