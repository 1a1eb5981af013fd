"""The plan: each row's split and shard, and where its bytes come from."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from foldpack.planning import extra_rows
from foldpack.planning.arrays import Ints, Mask
from foldpack.planning.coding import differ
from foldpack.planning.drafting import draft_manifest
from foldpack.planning.folds import Assignment
from foldpack.planning.frames import flags
from foldpack.planning.matching import Matched
from foldpack.planning.placing import place
from foldpack.planning.refresh import changed_options, guards, refresh_warnings
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.shards.arranging import arrange, is_reordered
from foldpack.planning.shards.copies import with_copies
from foldpack.planning.shards.estimating import SizeEstimate
from foldpack.planning.shards.plan import CONVERT, COPY, RELABEL, Plan
from foldpack.planning.sorting_out import SortedOut, sort_out
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.spreading.rounds import Pending, after
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import annotations, storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format import rows as row_format
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.options import Options
from foldpack.records.versions import tfds_metadata

KeepRejects = Callable[[pd.DataFrame], str | None]  # saves a failing run's, and says where


def rounds(options: Options) -> int:
    """The most that `plan` has."""
    return 2 + bool(options.folds.balance)


def plan(
    matched: Matched,
    previous: Previous | None,
    options: Options,
    keep_rejects: KeepRejects | None = None,
) -> Pending[Plan]:
    facts = matched.facts
    options = dataclasses.replace(options, images=facts.annotation.fitting(options.images))
    guards.check_accounts(facts.seen, matched.rows, len(facts.unused))
    found = sort_out(matched, previous.manifest if previous else None, options)
    return after(found, partial(_assign, matched, previous, options, keep_rejects))


def _assign(
    matched: Matched,
    previous: Previous | None,
    options: Options,
    keep_rejects: KeepRejects | None,
    found: SortedOut,
) -> Pending[Plan]:
    rows, facts, shelf = found.sound, matched.facts, matched.shelf
    then = previous.manifest if previous else None
    guards.check_accounts(facts.seen, len(rows) + len(found.rejected), len(facts.unused))
    _check(found, facts.annotation, then, options, keep_rejects)
    lender = Lender.read(options)
    assignment = _place_all(found, facts, options, lender)
    if then:
        guards.check_fold_options(options, then, assignment.folds)
    draft = draft_manifest(rows, facts, assignment, then, lender, options)
    if previous:
        noticed = refresh_warnings.about(rows, found.removed, facts, draft, previous)
        draft = dataclasses.replace(draft, warnings=(*draft.warnings, *noticed))
    other_columns = then and _kept(then) != _kept(draft)  # which isn't other values
    relabelled = rows.numbers("label_changed" if other_columns else "relabelled")
    changes = Changes(
        added=int((~rows.numbers("had_record")).sum()),
        removed=len(found.removed),
        relabelled=int(relabelled.sum()),
        edited=int(rows.numbers("edited").sum()),
    )
    files = facts.edited_copies.files if facts.edited_copies else ()
    draft = dataclasses.replace(draft, changes=changes, side_files=tuple(f.listed for f in files))
    if previous and not (found.differs or _differs(rows, assignment.place, draft, previous)):
        return Plan(draft, previous, changed=False, tables={"rejected": shelf.put(found.rejected)})
    if previous:
        for file in files:
            if storage.is_inside(file.path, previous.folder):
                file.read()  # which refuses to carry over a damaged one
    tables = {"rejected": found.rejected, "absent": found.absent, "removed": found.removed}
    tables |= {"duplicates": assignment.duplicates, "unused": facts.unused}
    made = Plan(
        draft,
        previous,
        tables={name: shelf.put(table) for name, table in tables.items()},
        side_paths={file.listed.file: file.path for file in files},
        shelf=shelf,
    )
    rows = rows.with_columns(
        shelf, split=assignment.place, duplicate_set=assignment.duplicate_set, relabelled=relabelled
    )
    return after(with_copies(rows, matched, then, options), partial(_check_old, made, options))


def _check_old(made: Plan, options: Options, rows: Sheet) -> Pending[Plan]:
    if (previous := made.previous) and previous.manifest.options.images == options.images:
        return after(previous.with_shards_checked(), partial(_arrange, made, options, rows))
    return _arrange(made, options, rows, previous)  # no old record is of use


def _check(
    found: SortedOut,
    annotation: Annotation,
    then: Manifest | None,
    options: Options,
    keep_rejects: KeepRejects | None,
) -> None:
    sound, rejected = found.sound, found.rejected
    if then:
        guards.check_fold_options(options, then)
        relabelled = sound.numbers("label_changed")
        guards.check_changes(found.removed, sound, relabelled, annotation, then, options)
    fresh = int(sound.numbers("fresh").sum()) if then else None
    guards.check_rejects(
        rejected, len(sound), fresh, options, lambda: keep_rejects and keep_rejects(rejected)
    )


def _place_all(
    found: SortedOut, facts: SourceFacts, options: Options, lender: Lender | None
) -> Assignment:
    rows, made = found.sound, place(found, facts, options, lender)
    if "test" in made.splits and (rows.coded("origin") == TEST_IMAGES).any():
        raise InputError(
            "there would be two splits named test: one labelled, and the unlabelled test images\n"
            "  drop --holdout, or give the labelled one another name, in --split or the source"
        )
    splits = extra_rows.with_splits(rows, made.place, options.folds.duplicates, facts.edited_copies)
    return dataclasses.replace(made, place=splits)


def _arrange(made: Plan, options: Options, rows: Sheet, previous: Previous | None) -> Plan:
    draft, then = made.draft, previous.manifest if previous else None
    if previous:
        draft = dataclasses.replace(
            draft,
            changed_options=changed_options.between(previous.manifest.options, draft.options),
            repaired=tuple(sorted(previous.damaged)),
        )
    actions = _actions(rows, draft, previous)
    size = SizeEstimate(rows, flags(rows.coded("origin") != row_format.COPY), draft, options)
    kind, standing = annotations.named(draft.label_kind), _standing(draft, then, options)
    numbers, homes, shards = arrange(rows, actions == COPY, kind, options, standing, size)
    rows = rows.with_columns(made.shelf, action=actions, shard_number=numbers, home=homes)
    return dataclasses.replace(made, draft=draft, previous=previous, rows=rows, shards=shards)


def _kept(manifest: Manifest) -> list[object]:
    """What `kept_hash` is a hash of."""
    own = row_format.BUILT_IN.union(manifest.step_columns)
    columns = [(f.name, f.dtype) for f in manifest.schema.features if f.name not in own]
    return [*columns, bool(manifest.options.images.step)]


def _differs(rows: Sheet, splits: pd.Series, draft: Manifest, previous: Previous) -> bool:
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
        or tfds_metadata.lacks_extra_rows(previous.manifest)
        or draft.changes != Changes()
        or described(draft) != described(previous.manifest)
        or differ(splits, rows.coded("old_split")).any()
        or rows.numbers("regrouped").any()
        or is_reordered(rows, flags(rows.coded("origin") == TEST_IMAGES), previous.manifest)
    )


def _actions(rows: Sheet, draft: Manifest, previous: Previous | None) -> Ints:
    action = np.full(len(rows), CONVERT, dtype=np.int8)
    if previous and previous.manifest.options.images == draft.options.images:
        usable: Mask = rows.numbers("had_record") & ~rows.numbers("edited")
        if previous.damaged:
            usable &= ~flags(rows.coded("old_shard").isin(previous.damaged))
        if not draft.options.images.step:  # which may draw on a row's label and columns
            action[usable] = RELABEL
        if _same_records(draft, previous.manifest):
            same = ~rows.numbers("relabelled")
            if any("{split}" in feature.key for feature in draft.schema.features):
                same &= ~differ(rows.coded("split"), rows.coded("old_split"))
            action[usable & same] = COPY
    return action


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
