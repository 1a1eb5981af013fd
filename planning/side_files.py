"""The files that lie beside a version's shards."""

from collections.abc import Iterator

import pandas as pd

from foldpack.planning.shards.saved_plan import rejects_csv
from foldpack.planning.shards.settling import Accounts
from foldpack.records import names
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import SOURCE, TEXT, split_labels
from foldpack.records.versions import tfds_metadata


def side_files(
    manifest: Manifest, accounts: Accounts, duplicates: pd.DataFrame
) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content."""
    yield names.INDEX, index.to_parquet(index.to_arrow(accounts.index))
    yield names.FOLDS_CSV, _folds_csv(accounts.records, manifest)
    yield names.REJECTED_CSV, rejects_csv(accounts.rejected)
    if manifest.options.folds.duplicates != "off":
        yield names.DUPLICATES_CSV, _duplicates_csv(duplicates, accounts.records, manifest)
    if manifest.options.shards.dali_index:
        yield from _dali_indexes(accounts.index, manifest)
    if manifest.options.shards.tfds_metadata:
        yield from tfds_metadata.metadata(manifest)


def fold_column(splits: "pd.Series[str]") -> "pd.Series[str]":
    """Splits as people's tables have them: a fold's number, or a split's name."""
    return splits.str.replace(r"^fold0?([0-9]+)$", r"\1", regex=True)


def _spelled(cells: "pd.Series[str]", manifest: Manifest) -> "pd.Series[str]":
    if manifest.label_kind != "multi":
        return cells
    between = "|" if any(" " in label for label in manifest.class_labels) else " "
    # A row with no class stays [], since a blank would read back as a missing label.
    codes, distinct = pd.factorize(cells)
    spelled = pd.array([between.join(split_labels(cell)) or cell for cell in distinct], dtype=TEXT)
    return pd.Series(spelled.take(codes), index=cells.index)


def _folds_csv(records: pd.DataFrame, manifest: Manifest) -> bytes:
    rows = records[["origin", "row", "image_name", "label", "split"]].sort_values(["origin", "row"])
    table = {
        "image_name": rows["image_name"],
        "label": _spelled(rows["label"], manifest),
        "fold": fold_column(rows["split"]),
    }
    return spreadsheet.to_csv(pd.DataFrame(table))


def _duplicates_csv(duplicates: pd.DataFrame, records: pd.DataFrame, manifest: Manifest) -> bytes:
    in_set = (records["origin"] == SOURCE) & (records["duplicate_set"] >= 0)
    stored = duplicates[duplicates["image_name"].isin(records.loc[in_set, "image_name"])]
    stored = stored[stored["set"].duplicated(keep=False)]
    return spreadsheet.to_csv(stored.assign(label=_spelled(stored["label"], manifest)))


def _dali_indexes(rows: pd.DataFrame, manifest: Manifest) -> Iterator[tuple[str, bytes]]:
    start = 0
    for shard in (*manifest.shards, *manifest.augmented):
        part = rows.iloc[start : (start := start + shard.records)]
        places = zip(part["offset"].tolist(), part["length"].tolist(), strict=True)
        lines = "".join(f"{offset} {length}\n" for offset, length in places)
        yield names.dali_index_name(shard.file), lines.encode()
