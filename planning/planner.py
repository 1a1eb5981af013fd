"""The plan: each row's split, shard and position, and where its bytes come from."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from foldpack.planning import classes, extra_rows
from foldpack.planning.folds import Assignment, assign, balancing_copies
from foldpack.planning.frames import flags, positions, reordered, select
from foldpack.planning.record_schema import schema_for
from foldpack.planning.refresh import (
    changed_options,
    comparing,
    guards,
    left_out_dicom,
    refresh_warnings,
)
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards import stepping
from foldpack.planning.shards.arranging import arrange, is_reordered
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, COPY, RELABEL, Plan, PlannedShard
from foldpack.planning.sources.protocol import SourceFacts, SourceRows
from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format import index
from foldpack.records.format import rows as row_format
from foldpack.records.format.manifest import Changes, Manifest, Split
from foldpack.records.format.rows import SOURCE, TEST_IMAGES, TEXT
from foldpack.records.format.schema import Feature
from foldpack.records.options import Options
from foldpack.records.versions import tfds_metadata

_TO_ASSIGN = ["image_name", "label", "group", "given_split", "sha256", "phash"]


def plan(
    source: SourceRows,
    previous: Previous | None,
    options: Options,
    keep_rejects: Callable[[pd.DataFrame], str | None] = lambda _: None,
) -> Plan:
    """Plan a version. Only `keep_rejects`, checking old files and sizing records use storage."""
    then = previous.manifest if previous else None
    kind = source.facts.annotation
    options = dataclasses.replace(options, images=kind.fitting(options.images))
    guards.check_accounts(source.facts.seen, len(source.rows), len(source.facts.unused))
    comparison = comparing.compare(source.rows, previous, options)
    _check(comparison, kind, then, options, keep_rejects)
    if options.run.reassign:
        comparison = dataclasses.replace(comparison, absent=comparison.absent.assign(split=""))
    lender = Lender.read(options)
    rows, assignment = place(comparison, source.facts, options, lender)
    if then:
        guards.check_fold_options(options, then, assignment.folds)
    draft = _draft(rows, source, assignment, then, lender, options)
    if previous:
        noticed = refresh_warnings.about(rows, source.facts, draft, previous)
        held = left_out_dicom.warnings(comparison.rejected)
        draft = dataclasses.replace(draft, warnings=(*draft.warnings, *noticed, *held))
    if then and _kept(then) != _kept(draft):  # other columns, not other values
        rows["relabelled"] = rows["had_record"] & flags(rows["label"] != rows["old_label"])
    draft = dataclasses.replace(
        draft, changes=comparing.count_changes(rows, len(comparison.removed))
    )
    changed = not previous or comparison.rejects_differ or _differs(rows, draft, previous)
    shards: list[PlannedShard] = []
    files = source.facts.edited_copies.files if source.facts.edited_copies else ()
    if changed and previous:
        for file in files:
            if storage.is_inside(file.path, previous.folder):
                file.read()  # which refuses to carry over a damaged one
        if previous.manifest.options.images == options.images:  # or no old record is of use
            previous = previous.with_shards_checked()
        then = previous.manifest
        draft = dataclasses.replace(
            draft,
            changed_options=changed_options.between(then.options, draft.options),
            repaired=tuple(sorted(previous.damaged)),
        )
    if changed:
        size = SizeEstimate(rows, draft.schema, options)
        rows = _with_actions(_with_copies(rows, kind, previous, options), draft, previous)
        order, shards = arrange(rows, kind, options, _standing(draft, then, options), size)
        rows = reordered(rows, order)
    rejected, absent, removed = comparison.rejected, comparison.absent, comparison.removed
    draft = dataclasses.replace(draft, side_files=tuple(file.listed for file in files))
    return Plan(
        draft,
        rows,
        shards,
        rejected,
        absent,
        removed,
        assignment.duplicates,
        source.facts.unused,
        changed,
        {file.listed.file: file.path for file in files},
    )


def _check(
    comparison: Comparison,
    annotation: Annotation,
    then: Manifest | None,
    options: Options,
    keep_rejects: Callable[[pd.DataFrame], str | None],
) -> None:
    sound, rejected = comparison.sound, comparison.rejected
    if then:
        guards.check_fold_options(options, then)
        relabelled = sound["had_record"] & flags(sound["label"] != sound["old_label"])
        ids = sound.loc[relabelled, "image_name"]
        guards.check_changes(comparison.removed, ids, annotation, then, options)
    fresh = int(sound["fresh"].sum()) if then else None
    guards.check_rejects(rejected, len(sound), fresh, options, lambda: keep_rejects(rejected))


def place(
    comparison: Comparison, facts: SourceFacts, options: Options, lender: Lender | None
) -> tuple[pd.DataFrame, Assignment]:
    """Give each sound row its `split`, and its `duplicate_set`."""
    rows = comparison.sound
    folded = flags(rows["origin"] == SOURCE)
    active = select(rows[[*_TO_ASSIGN, "origin", "time", "old_split"]], folded).assign(active=True)
    active = active.rename(columns={"old_split": "previous_split"})
    if options.run.reassign:
        active["previous_split"] = pd.Series("", index=active.index, dtype=TEXT)
    anchors = comparing.anchors(comparison.absent)
    if lender:
        active["previous_split"] = lender.splits_for(active, active["previous_split"])
        anchors = lender.anchors(rows, anchors)
    if len(anchors):
        anchors = row_format.conform(anchors, dict.fromkeys([*_TO_ASSIGN, "split"], TEXT))
        anchors = anchors.rename(columns={"split": "previous_split"}).assign(active=False)
        active = pd.concat([active, anchors], ignore_index=True)
    assignment = assign(active, facts.annotation, options.folds, facts.edited_copies)
    if (rows["origin"] == TEST_IMAGES).any() and "test" in assignment.splits:
        raise InputError(
            "there would be two splits named test: one labelled, and the unlabelled test images\n"
            "  drop --holdout, or give the labelled one another name, in --split or the source"
        )
    at = np.where(folded, np.cumsum(folded) - 1, -1)
    sets = assignment.duplicates.assign(origin=SOURCE).drop_duplicates("image_name")
    numbers = np.append(sets["set"].to_numpy(dtype=np.int64), -1)
    split = assignment.split.array.take(at, allow_fill=True, fill_value="test")
    rows = rows.assign(split=split, duplicate_set=numbers[positions(rows, sets)])
    return extra_rows.with_splits(rows, options.folds.duplicates, facts.edited_copies), assignment


def _draft(
    rows: pd.DataFrame,
    source: SourceRows,
    assignment: Assignment,
    then: Manifest | None,
    lender: Lender | None,
    options: Options,
) -> Manifest:
    facts = source.facts
    cells = rows["label"].unique()
    numbered = lender.classes_beside(then, cells, facts.annotation) if lender else then
    found = classes.resolve(cells, facts, numbered)
    filled = (*assignment.splits, *rows.loc[extra_rows.are_extra(rows), "split"].unique())
    splits = [Split(name, facts.annotation.labelled, ordered=False) for name in filled]
    added = _added_by_steps(rows, facts, then, options)
    if (rows["origin"] == TEST_IMAGES).any():
        splits.append(Split("test", labelled=False, ordered=True))
    effective = dataclasses.replace(options.folds, folds=assignment.folds or None)
    draft = Manifest(
        version=0,
        schema=schema_for(options, facts, len(found.labels), added),
        step_columns=tuple(feature.name for feature in added),
        test_columns=facts.test_columns
        if facts.annotation.labelled
        else tuple(f.name for f in facts.kept),
        later_classes=found.reserved,
        options=dataclasses.replace(options, folds=effective),
        splits=tuple(sorted(splits, key=lambda split: names.split_order(split.name))),
        shards=(),
        label_kind=facts.annotation.name,
        classes=found.names,
        class_labels=found.labels,
        class_rule=found.rule,
        legend=facts.legend,
        source_description=facts.description,
        warnings=(
            *facts.warnings,
            *assignment.warnings,
            *extra_rows.warnings(rows, bool(options.folds.time_column)),
        ),
        unused={str(k): n for k, n in sorted(facts.unused["kind"].value_counts().items())},
        seen=facts.seen,
        ignored_moves=assignment.ignored_moves,
        libraries=images.libraries(),
    )
    if options.shards.tfds_metadata:
        tfds_metadata.check(draft)
    return draft


def _added_by_steps(
    rows: pd.DataFrame, facts: SourceFacts, then: Manifest | None, options: Options
) -> tuple[Feature, ...]:
    if not options.images.step:
        return ()
    if then and then.options.images.step == options.images.step:
        stored = (f for f in then.schema.features if f.name in then.step_columns)
        added = tuple(dataclasses.replace(feature, key=feature.name) for feature in stored)
    else:
        added = stepping.added_features(rows, facts.annotation, options)
    return tuple(f for f in added if f.name not in {kept.name for kept in facts.kept})


def _kept(manifest: Manifest) -> list[object]:
    """What `kept_hash` is a hash of."""
    own = row_format.BUILT_IN.union(manifest.step_columns)
    columns = [(f.name, f.dtype) for f in manifest.schema.features if f.name not in own]
    return [*columns, bool(manifest.options.images.step)]


def _differs(rows: pd.DataFrame, draft: Manifest, previous: Previous) -> bool:
    def described(manifest: Manifest) -> tuple[object, ...]:
        options = manifest.options
        stored = (options.folds, options.images, options.shards, options.records.compression)
        return (
            *stored,
            manifest.schema,
            manifest.classes,
            manifest.label_kind,
            manifest.test_columns,
            manifest.legend,
        )

    return bool(
        previous.damaged
        or (previous.index["stamp"] == index.UNSETTLED).any()
        or draft.changes != Changes()
        or described(draft) != described(previous.manifest)
        or (rows["split"] != rows["old_split"]).any()
        or (rows["group"] != rows["old_group"]).any()
        or is_reordered(rows[rows["origin"] == TEST_IMAGES], previous.manifest)
    )


def _with_copies(
    rows: pd.DataFrame, annotation: Annotation, previous: Previous | None, options: Options
) -> pd.DataFrame:
    rows = rows.assign(source_name=pd.Series("", index=rows.index, dtype=TEXT))
    if not options.folds.balance:
        return rows
    if not annotation.exclusive:
        raise InputError(
            f"--balance needs one class per image, and the labels here are of the "
            f"kind {annotation.name}"
        )
    labelled = select(rows, flags(rows["origin"] == SOURCE))
    chosen = balancing_copies(labelled[["image_name", "label", "split"]], options.folds)
    copies = labelled.take(chosen["source"].to_numpy()).reset_index(drop=True)
    suffixes = "#" + chosen["copy"].reset_index(drop=True).astype(TEXT)
    copies = copies.assign(
        source_name=copies["image_name"],
        image_name=copies["image_name"] + suffixes,
        origin=pd.Series(row_format.COPY, index=copies.index, dtype=TEXT),
        duplicate_set=-1,
    )
    copies = comparing.with_history(copies, comparing.known_rows(previous))
    if previous and previous.manifest.options.folds.seed != options.folds.seed:
        copies["edited"] = True  # the seed decides their pixels
    return pd.concat([rows, copies], ignore_index=True)


def _with_actions(rows: pd.DataFrame, draft: Manifest, previous: Previous | None) -> pd.DataFrame:
    action = np.full(len(rows), CONVERT, dtype=np.int8)
    if previous and previous.manifest.options.images == draft.options.images:
        then = previous.manifest
        usable = flags(
            rows["had_record"] & ~rows["edited"] & ~rows["old_shard"].isin(previous.damaged)
        )
        if not draft.options.images.step:  # which may draw on a row's label and columns
            action[usable] = RELABEL
        if _same_records(draft, then):
            same = ~flags(rows["relabelled"])
            if any("{split}" in feature.key for feature in draft.schema.features):
                same &= flags(rows["split"] == rows["old_split"])
            action[usable & same] = COPY
    return rows.assign(action=action)


def _same_records(draft: Manifest, then: Manifest) -> bool:
    """Whether an unchanged row's record would come out the same."""
    return (
        draft.schema == then.schema
        and draft.label_kind == then.label_kind
        and not (annotations.named(draft.label_kind).spatial and _are_renamed(draft, then))
        and draft.test_columns == then.test_columns
        and draft.options.shards.tfds_metadata == then.options.shards.tfds_metadata
    )


def _are_renamed(draft: Manifest, then: Manifest) -> bool:
    """Objects may be stored with their classes' names."""
    return draft.classes[: len(then.classes)] != then.classes


def _standing(draft: Manifest, then: Manifest | None, options: Options) -> Manifest | None:
    """The previous version, unless all its shards must be rewritten, and so may be dealt anew."""

    def layout(of: Options) -> tuple[object, ...]:
        sizes = (of.shards.shard_size, of.shards.shards_per_fold, of.shards.records_per_shard)
        return (*sizes, of.images, of.records.compression)

    if not then or options.run.reassign or layout(options) != layout(then.options):
        return None
    return then if _same_records(draft, then) else None
