"""The fold assignment alone, through the steps that a conversion takes."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldpack.arguments import as_path
from foldpack.planning import classes, labels, sources
from foldpack.planning.placing import place
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.refresh import guards
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import compare
from foldpack.planning.refresh.history import home_of
from foldpack.planning.refresh.previous import index_of
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import FILTERED
from foldpack.planning.work_files import Workspace
from foldpack.records import extras, names, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Schema, Shard, Split
from foldpack.records.format.rows import REPEAT, SOURCE
from foldpack.records.options import Options
from foldpack.records.versions.inheriting import parse_options
from foldpack.records.wording import counted


@dataclass(frozen=True)
class Folding:
    splits: "pd.Series[str]"  # by the table's row number; "" for a row that can't be used
    manifest: Manifest  # describes the counts, with a shard standing for each split
    repeats: int  # rows that only repeat another, and share its fold


def assign_folds(table: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Return a copy of a label table with a `fold` column: the folds that `convert` would give.

    The options are those of `foldpack folds --help`, with `_` for `-`. `fold` holds a fold's
    number or a split's name, and is missing for a row that `convert` would reject. Duplicate
    images are seen only with `images=`.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"give a pandas DataFrame, not a {type(table).__name__}")
    parsed = parse_options({}, **options)
    with as_path(table) as source:
        found = fold(source, parsed)
    for warning in found.manifest.warnings:
        warnings.warn(warning, stacklevel=2)
    numbered = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    return with_folds(numbered, found, parsed).set_axis(table.index)


def fold(path: str, options: Options) -> Folding:
    locate = bool(options.source.images or (storage.is_folder(path) and sources.holds_images(path)))
    if not locate and options.folds.duplicates == "edited":
        raise InputError("--duplicates edited has to see the images: pass --images")
    work = Workspace()
    scratch = work.scratch("source") if locate else None
    read = read_labels(SourceSpec(path, options, locate=locate, scratch=scratch, work=work))
    facts, rows = read.facts, all_of(read.rows).where("origin = $source", source=SOURCE)
    found = compare(read.rows, index_of(None, repair=False), None, read.work)
    rejected = all_of(found.rejected).where("origin = $source", source=SOURCE)
    if rejected.count() == rows.count():
        guards.check_rejects(rejected, 0, None, options.run.max_bad, None)
    lender = Lender.read(options.source.folds_from, options.folds)
    placed = place(found, facts, options.folds, False, lender)
    homes = f"SELECT * REPLACE ({home_of('split')} AS split) FROM rows WHERE origin = $source"
    own = query(homes, rows=placed.rows, source=SOURCE)
    if len(left_out := placed.left_out):
        rejected = patched(rows, left_out, ["reject_kind", "reason"]).where("reject_kind NOTNULL")
    # By id, so that a row which repeats another shares its fold.
    each = """
        SELECT rows."row", own.split FROM rows LEFT JOIN own USING (image_name)
        WHERE coalesce(rows.reject_kind = $repeat, true) AND rows."row" NOTNULL
    """
    by_row = query(each, rows=rows, own=own, repeat=REPEAT).frame().set_index("row")["split"]
    if firsts := facts.first_rows:
        by_row = by_row.reindex(list(firsts.values()), fill_value="").set_axis(list(firsts))
    explained = """SELECT seq, concat('row ', "row", ' (', reason, ')') AS image_name FROM rows"""
    faulty = rejected.where("reject_kind <> $repeat", repeat=REPEAT)
    bad, reasons = query(explained, rows=faulty).first_ids()
    notes = [f"{counted(bad, 'row gets', 'rows get')} no fold: {reasons}"] if bad else []
    if filtered := int((facts.unused["kind"] == FILTERED).sum()):
        notes.append(f"--where leaves {counted(filtered, 'row')} without a fold")
    cells = classes.label_counts(own, facts)
    named = classes.resolve(cells, facts, lender.manifest if lender else None)
    manifest = Manifest(
        version=0,
        schema=Schema(()),
        options=options,
        splits=tuple(
            Split(name, labelled=True, ordered=False) for name in placed.assignment.splits
        ),
        shards=(),
        label_kind=facts.annotation.name,
        classes=named.names,
        class_labels=named.labels,
        source_description=placed.description,
        warnings=(*facts.warnings, *placed.assignment.warnings, *notes),
        relatives=placed.grouped.counts,
        loose_frames=placed.grouped.loose_frames,
    )
    return Folding(by_row, _with_counts(manifest, own), rejected.count() - bad)


def read_labels(spec: SourceSpec) -> labels.Labels:
    """What the stage ReadLabels gives, in this process."""
    read = labels.read_here(spec)
    if spec.options.folds.duplicates != "edited":
        return read
    extras.require_audit("--duplicates edited")
    from foldpack.planning.duplicates.edited import steps

    return steps.find_here(read, spec.previous, spec.options.limits.max_pixels)


def _with_counts(manifest: Manifest, rows: Query) -> Manifest:
    sizes = query("SELECT split, count(*) FROM rows GROUP BY ALL ORDER BY ALL", rows=rows).lines()
    text = "SELECT list_position($splits, split) - 1 AS shard_number, label FROM rows"
    numbered = query(text, rows=rows, splits=[split for split, _ in sizes])
    counts = zip(sizes, classes.count_classes(numbered, len(sizes), manifest), strict=True)
    shards = (Shard("", split, size, 0, "", found) for (split, size), found in counts)
    return dataclasses.replace(manifest, shards=tuple(shards))


def with_folds(table: pd.DataFrame, found: Folding, options: Options) -> pd.DataFrame:
    """Add the `fold` column to a table that is indexed by row number."""
    if "fold" in table.columns and options.folds.fold_column != "fold":
        raise InputError(
            "the table has a fold column already\n"
            "  rename or drop it to make new folds, or check it for leaks with --fold-column fold"
        )
    splits = found.splits.reindex(table.index, fill_value="")
    numbers = {split.name: names.fold_number(split.name) for split in found.manifest.splits}
    values = {"": None} | {name: name if n is None else n for name, n in numbers.items()}
    folds = pd.Series([values[s] for s in splits.tolist()], index=table.index, dtype=object)
    if not any(isinstance(value, str) for value in values.values()):
        folds = folds.astype("Int64" if folds.isna().any() else "int64")
    return table.assign(fold=folds)
