"""The fold assignment alone, through the steps that a conversion takes."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldpack import dataframe_source
from foldpack.planning import classes, matching, sources
from foldpack.planning.frames import flags, positions
from foldpack.planning.placing import place
from foldpack.planning.refresh import guards
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.sorting_out import sort_out
from foldpack.planning.sources.protocol import SourceParts, SourceRows, SourceSpec
from foldpack.planning.sources.unused import FILTERED
from foldpack.planning.spreading.rounds import finish
from foldpack.planning.spreading.shelf import Shelf
from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Shard, Split
from foldpack.records.format.rows import REPEAT, SOURCE, TEXT
from foldpack.records.format.schema import Schema
from foldpack.records.options import Options
from foldpack.records.versions.inheriting import parse_options
from foldpack.records.wording import counted, listed


@dataclass(frozen=True)
class Folding:
    splits: "pd.Series[str]"  # by the table's row number; "" for a row that can't be used
    manifest: Manifest  # describes the counts, with a shard standing for each split
    repeats: int  # rows that only repeat another, and share its fold


def assign_folds(table: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Return a copy of a label table with a `fold` column: the folds that `convert` would give.

    The options are those of `foldpack folds --help`, with _ for -. `fold` holds a fold's number
    or a split's name, and is missing for a row that `convert` would reject. Duplicate images
    are seen only with `images=`.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"give a pandas DataFrame, not a {type(table).__name__}")
    parsed = parse_options(**options)
    with dataframe_source.as_path(table) as source:
        found = fold(source, parsed)
    for warning in found.manifest.warnings:
        warnings.warn(warning, stacklevel=2)
    numbered = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    return with_folds(numbered, found, parsed).set_axis(table.index)


def fold(path: str, options: Options) -> Folding:
    locate = bool(options.source.images or (storage.is_folder(path) and sources.holds_images(path)))
    if not locate and options.folds.compares_pictures:
        raise InputError(
            f"--duplicates {options.folds.duplicates} has to see the images: pass --images"
        )
    source, shelf = sources.read(SourceSpec(path, options, locate=locate)), Shelf()
    parts = SourceParts([shelf.put(source.rows)], source.facts)
    match = matching.match_here if locate else matching.match
    matched = finish(match(parts, None, options, shelf))
    source = SourceRows(source.rows[source.rows["origin"] == SOURCE], matched.facts)
    found = finish(sort_out(matched, None, options))
    own = flags(found.sound.coded("origin") == SOURCE)
    rejected = found.rejected[found.rejected["origin"] == SOURCE]
    if not own.any():
        guards.check_rejects(rejected, 0, None, options, lambda: None)
    lender = Lender.read(options)
    assignment = place(found, source.facts, options, lender)
    rows = found.sound.take(own, ["image_name", "origin", "label"]).assign(split=assignment.split)
    # By id, so that a row which repeats another shares its fold.
    splits = rows["split"].array.take(positions(source.rows, rows), allow_fill=True, fill_value="")
    bad = rejected[rejected["reject_kind"] != REPEAT]
    unused = "row " + bad["row"].astype(TEXT) + " (" + bad["reason"] + ")"
    notes = [f"{len(bad):,} rows get no fold: {listed(unused, 5)}"] * (len(bad) > 0)
    if filtered := int((source.facts.unused["kind"] == FILTERED).sum()):
        notes.append(f"--where leaves {counted(filtered, 'row')} without a fold")
    by_row = pd.Series(splits, index=source.rows["row"].to_numpy()).drop(bad["row"]).astype(TEXT)
    if firsts := source.facts.first_rows:
        by_row = by_row.reindex(list(firsts.values()), fill_value="").set_axis(list(firsts))
    described = _described(rows, source, assignment.splits, lender, options)
    said = (*source.facts.warnings, *assignment.warnings, *notes)
    return Folding(by_row, dataclasses.replace(described, warnings=said), len(rejected) - len(bad))


def _described(
    rows: pd.DataFrame,
    source: SourceRows,
    splits: tuple[str, ...],
    lender: Lender | None,
    options: Options,
) -> Manifest:
    found = classes.resolve(
        rows["label"].unique(), source.facts, lender.manifest if lender else None
    )
    manifest = Manifest(
        version=0,
        schema=Schema(()),
        options=options,
        splits=tuple(Split(name, labelled=True, ordered=False) for name in splits),
        shards=(),
        label_kind=source.facts.annotation.name,
        classes=found.names,
        class_labels=found.labels,
        source_description=source.facts.description,
    )
    shards = (
        Shard(
            "", str(split), len(part), 0, "", classes.count_classes(part, [len(part)], manifest)[0]
        )
        for split, part in rows.groupby("split")["label"]
    )
    return dataclasses.replace(manifest, shards=tuple(shards))


def with_folds(table: pd.DataFrame, found: Folding, options: Options) -> pd.DataFrame:
    """Add the `fold` column to a table that is indexed by row number."""
    if "fold" in table.columns and options.folds.fold_column != "fold":
        raise InputError(
            "the table has a fold column already\n"
            "  rename or drop it to make new folds, or check it for leaks with --fold-column fold"
        )
    splits = found.splits.reindex(table.index, fill_value="")
    values: dict[str, int | str | None] = {"": None}
    for split in found.manifest.splits:
        number = names.fold_number(split.name)
        values[split.name] = split.name if number is None else number
    folds = pd.Series([values[s] for s in splits.tolist()], index=table.index, dtype=object)
    if not any(isinstance(value, str) for value in values.values()):
        folds = folds.astype("Int64" if folds.isna().any() else "int64")
    return table.assign(fold=folds)
