"""The graph's first two stages as plain functions: for a table's folds, and for --dry-run."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldpack.arguments import as_path
from foldpack.planning import classes, labels, sources
from foldpack.planning.placing import place
from foldpack.planning.planner import plan
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.refresh import guards
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import compare
from foldpack.planning.refresh.history import home_of
from foldpack.planning.refresh.previous import index_of
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, Plan
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import FILTERED
from foldpack.planning.work_files import Workspace
from foldpack.records import extras, names, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest, Schema, Shard, Split
from foldpack.records.format.rows import COPY, REPEAT, SOURCE
from foldpack.records.options import Options
from foldpack.records.versions.commit import Target, Unchanged
from foldpack.records.versions.inheriting import parse_options
from foldpack.records.wording import counted
from foldpack.summary import Result, planned, unchanged
from foldpack.transforms.job import Job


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
        guards.check_rejects(rejected, 0, options.run.max_bad)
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


def dry_run(job: Job, target: Target) -> Result:
    spec = dataclasses.replace(job.source_spec(), work=Workspace())
    made = plan(read_labels(spec), job.parent_folder, job.options, None)
    if made.rows is None:
        assert made.previous
        noticed = Unchanged(made.draft.warnings, made.draft.ignored_moves)
        return unchanged(made.previous.manifest, made.previous.folder, noticed, dry_run=True)
    to_decode = made.rows.where(f"action = {CONVERT}")
    sizes = query("SELECT size FROM rows", rows=to_decode).frame()["size"].to_numpy()
    estimate = SizeEstimate(to_decode, sizes, made.draft)
    manifest = _as_planned(made, made.rows, target, estimate)
    growth = estimate.growth() if len(sizes) else 1
    return planned(manifest, target.folder, _difference(made, made.rows), growth)


def _as_planned(made: Plan, rows: Query, target: Target, estimate: SizeEstimate) -> Manifest:
    """The manifest that the plan would give, were no image found bad. Sizes are estimates."""
    totals = query(
        f"""
        SELECT count(*) FILTER (action = {CONVERT}), avg(size) FILTER (action = {CONVERT}),
            coalesce(sum(old_length) FILTER (action <> {CONVERT}), 0), sum(size)
        FROM rows GROUP BY shard_number ORDER BY shard_number
        """,
        rows=rows,
    ).lines()
    counts = classes.count_classes(rows, len(made.shards), made.draft)
    shards: dict[bool, list[Shard]] = {False: [], True: []}  # by whether they hold copies
    converted = source_bytes = 0
    for one, (new, mean, old, read), found in zip(made.shards, totals, counts, strict=True):
        size = old + (new and new * estimate.sampled(np.array([mean])))
        shards[one.is_copies].append(Shard("", one.split, one.rows, int(size), "", found))
        if not one.is_copies:
            converted, source_bytes = converted + new, source_bytes + read
    reused = sum(shard.records for shard in shards[False]) - converted
    return dataclasses.replace(
        made.draft,
        version=target.version,
        parent=target.parent,
        shards=tuple(shards[False]),
        augmented=tuple(shards[True]),
        rejects=guards.count_rejects(made.tables.rejected),
        source_bytes=source_bytes,
        changes=dataclasses.replace(made.draft.changes, converted=converted, reused=reused),
    )


def _difference(made: Plan, rows: Query) -> list[str]:
    own = rows.where("origin <> $copy", copy=COPY)
    explained = "SELECT seq, concat(image_name, ' (', reason, ')') AS image_name FROM rows"
    changed = {
        "added": own.where("NOT had_record"),
        "removed": made.removed,
        "relabelled": own.where("relabelled"),
        "edited": own.where("edited"),
        "renamed": own.where("renamed_from NOTNULL"),
        "rejected": query(explained, rows=made.tables.rejected),
    }
    ids = {what: some.first_ids()[1] for what, some in changed.items() if some}
    return [f"  {what}: {found}" for what, found in ids.items() if found]
