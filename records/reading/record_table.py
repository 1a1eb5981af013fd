"""A DataFrame of records' names, labels and columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldpack.records import annotations
from foldpack.records.format.manifest import FLOAT, Manifest, Shard
from foldpack.records.format.rows import BUILT_IN
from foldpack.records.reading import features
from foldpack.records.reading.selection import Run, Settings
from foldpack.records.reading.unpacking import Record, Unpacker, index_rows


def record_table(folder: str, manifest: Manifest, shards: Sequence[Shard]) -> pd.DataFrame:
    """The index knows a conversion's names and labels. Only other columns take reading shards."""
    known = index_rows(folder, shards, ("image_name", "split", "label"))
    table = pd.DataFrame({name: known[name].to_pylist() for name in ("image_name", "split")})
    if manifest.is_converted() and any(manifest.is_labelled(shard.split) for shard in shards):
        table["label"] = _labels(known["label"].fill_null("").to_pylist(), manifest)
    kind, records = annotations.named(manifest.label_kind), manifest.options.records
    own = set(BUILT_IN if manifest.is_converted() else ["image_name"]) | {"split"}
    if manifest.is_converted():
        own |= {f.name for f in (*kind.features(0, records), *kind.image_features(records))}
    columns = [f for f in manifest.schema.features if not (f.name in own or f.is_image())]
    if not columns:
        return table
    found: list[Record] = []
    for shard in shards:
        keys = [f.name for f in columns if not features.lacks(manifest, f, shard.split)]
        unpacker = Unpacker(folder, manifest, [shard.split], keys, False, Settings())
        found += unpacker.read(Run(shard, 0, shard.records))
    stored = pd.DataFrame(found, index=table.index)
    return table.assign(**{f.name: stored[f.name] for f in columns if f.name in stored})


def _labels(cells: list[str], manifest: Manifest) -> list[Any]:
    """As `records` gives them."""
    kind = annotations.named(manifest.label_kind)
    ids = {label: id_ for id_, label in enumerate(manifest.class_labels)}
    if kind.spatial:  # the class of each object, in the order of the ids
        found = (Counter(kind.objects_in(cell)).elements() for cell in cells)
        return [np.array(sorted(ids[label] for label in labels), np.int64) for labels in found]
    if not (feature := manifest.schema.get("label")):
        return list(cells)
    dtype = np.float32 if feature.dtype == FLOAT and not kind.has_classes else np.int64
    arrays = {cell: np.array(kind.values(feature, cell, ids, {}), dtype) for cell in set(cells)}
    return [arrays[cell] if feature.shape else arrays[cell].item() for cell in cells]
