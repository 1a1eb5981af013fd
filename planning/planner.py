"""The plan: each row's split and shard, and where its bytes come from."""

import dataclasses
import operator

from foldpack.planning import manifest_draft
from foldpack.planning.labels import Labels
from foldpack.planning.placing import place
from foldpack.planning.queries import Query, all_of, patched, query
from foldpack.planning.refresh import difference, guards, refresh_warnings, renames, rollback
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.refresh.comparing import Comparison, compare, judges_alike
from foldpack.planning.refresh.previous import Previous, index_of
from foldpack.planning.row_schemas import DUPLICATES, UNUSED
from foldpack.planning.shards import arranging
from foldpack.planning.shards.copies import with_copies
from foldpack.planning.shards.plan import CONVERT, RELABEL, REUSE, Plan, PlannedShard, SideTables
from foldpack.records import annotations, names, storage
from foldpack.records.format.descriptor_files import PlacedFile
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.format.rows import BUILT_IN
from foldpack.records.options import Options, RunOptions
from foldpack.records.versions import tfds_metadata
from foldpack.records.versions.commit import Target


def plan(
    labels: Labels, parent_folder: str | None, options: Options, target: Target | None
) -> Plan:
    """A run that stops here leaves its list of rejects in the `target`'s work folder."""
    facts, work = labels.facts, labels.work
    options = dataclasses.replace(options, images=facts.annotation.fitting(options.images))
    previous = Previous.read(parent_folder, options.run.repair) if parent_folder else None
    before = previous.manifest if previous else None
    known = index_of(parent_folder, options.run.repair)
    if previous and (renamed := all_of(labels.rows).where("renamed_from NOTNULL")).count():
        known = renames.noted_in(known, renamed)

    guards.check_accounts(facts.seen, labels.rows.rows, len(facts.unused))
    stand = bool(before and before.rejects and judges_alike(before, options.images, options.limits))
    found = compare(labels.rows, known, before, work, stand, options.run.reassign)
    if previous and not options.run.reapply:
        rollback.check_undone(found, options, previous)
    if before:
        guards.check_fold_options(options.folds, options.run.reassign, before)
    removed = _check(found, labels, before, options.run, target)
    # Before placing, which would take a placeholder's copies for leaks.
    edits = [*refresh_warnings.of_edits(found, before, options.run.max_changed)] if before else []

    lender = Lender.read(options.source.folds_from, options.folds)
    placed = place(found, facts, options.folds, options.run.reassign, lender)
    if len(left_out := placed.left_out):
        rows = patched(labels.rows, left_out, left_out.column_names[1:])
        found = compare(rows, known, before, work, stand, options.run.reassign)
        removed = found.removed.count()
    if before:
        guards.check_fold_options(
            options.folds, options.run.reassign, before, placed.assignment.folds
        )
        if before.options.given is None and placed.assignment.ignored_moves > before.ignored_moves:
            guards.check_held_out(placed.rows, before)
    draft = manifest_draft.draft(found.sound, placed, facts, before, lender, options)
    rows = placed.rows
    if before and _kept(before) != _kept(draft):  # other columns, which isn't other values
        rows = query("SELECT * REPLACE (label_changed AS relabelled) FROM rows", rows=rows)
    draft = dataclasses.replace(draft, changes=_changes(rows, removed))

    if previous:
        noticed = refresh_warnings.about(found, facts, draft, previous, edits)
        draft = dataclasses.replace(draft, warnings=(*draft.warnings, *noticed))
        if not (found.differs or _differs(rows, draft, previous)):
            return Plan(draft, previous, work, SideTables(found.rejected))
    files = facts.edited_copies.files if facts.edited_copies else ()
    if previous:
        if erased := PlacedFile.of_version(previous.folder, previous.manifest, names.ERASED):
            files = (*files, erased)
            draft = dataclasses.replace(draft, side_files=(*draft.side_files, erased.listed))
        for file in files:
            if storage.is_inside(file.path, previous.folder):
                file.read()  # which refuses to carry over a damaged one
        changed = difference.options_between(previous.manifest.options, draft.options)
        draft = dataclasses.replace(draft, changed_options=changed)
    tables = SideTables(
        found.rejected,
        found.absent,
        work.write_numbered(DUPLICATES, placed.assignment.duplicates),
        work.write_numbered(UNUSED, facts.unused),
        {file.listed.file: file.path for file in files},
    )
    del placed
    rows = with_copies(rows, known, facts, before, options.folds)
    rows, shards, previous = _in_shards(rows, draft, previous)
    draft = dataclasses.replace(draft, repaired=tuple(sorted(previous.damaged if previous else ())))
    kept = [feature.name for feature in facts.kept]
    return Plan(draft, previous, work, tables, rows, shards, found.removed, kept)


def _check(
    found: Comparison,
    labels: Labels,
    before: Manifest | None,
    run: RunOptions,
    target: Target | None,
) -> int:
    """Stop a run that loses too much. Return how many records it removes."""
    removed = fresh = 0
    if before:
        removed = guards.check_changes(found, labels.facts.annotation, before, run.max_changed)
        fresh = found.rejected.rows and found.sound.where("fresh").count()
    sound = labels.rows.rows - found.rejected.rows
    if found.rejected.rows:
        rejected = all_of(found.rejected)
        guards.check_rejects(rejected, sound, run.max_bad, target, before, fresh, found.removed)
    return removed


def _changes(rows: Query, removed: int) -> Changes:
    totals = "count_if(NOT had_record), count_if(relabelled), count_if(edited)"
    renamed = "count(renamed_from) FILTER (had_record)"
    added, *others = query(f"SELECT {totals}, {renamed} FROM rows", rows=rows).lines()[0]
    return Changes(added, removed, *others)


def _kept(manifest: Manifest) -> list[object]:
    """What `kept_hash` is a hash of."""
    own = BUILT_IN.union(manifest.step_columns)
    columns = [(f.name, f.dtype) for f in manifest.schema.features if f.name not in own]
    return [*columns, bool(manifest.options.images.step)]


def _differs(rows: Query, draft: Manifest, previous: Previous) -> bool:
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

    moved = rows.where('split IS DISTINCT FROM old_split OR "group" IS DISTINCT FROM old_group')
    return bool(
        previous.damaged
        or tfds_metadata.lacks_extra_rows(previous.manifest)
        or draft.changes != Changes()
        or described(draft) != described(previous.manifest)
        or moved.count()
        or arranging.is_reordered(rows, previous.manifest)
    )


def _in_shards(
    rows: Query, draft: Manifest, previous: Previous | None
) -> tuple[Query, list[PlannedShard], Previous | None]:
    """Check the old shards that the arrangement draws on, and arrange anew if that changes any."""
    acted = _with_actions(rows, draft, previous)
    arranged, shards = arranging.arrange(acted, draft, _standing(draft, previous))
    if previous and previous.manifest.options.images == draft.options.images:
        checked = previous.with_shards_checked({shard.untouched for shard in shards})
        if (checked.damaged, checked.manifest) != (previous.damaged, previous.manifest):
            return _in_shards(rows, draft, checked)
    return arranged, shards, previous


def _with_actions(rows: Query, draft: Manifest, previous: Previous | None) -> Query:
    """Add what a worker is to do for each row."""
    if not previous or previous.manifest.options.images != draft.options.images:
        return query(f"SELECT *, {CONVERT} AS action FROM rows", rows=rows)
    return query(
        f"""
        SELECT *, CASE
            WHEN NOT had_record OR edited OR old_shard IN $damaged::VARCHAR[] THEN {CONVERT}
            WHEN $same_records AND NOT relabelled AND renamed_from IS NULL
                AND (split = old_split OR NOT $keys_name_split) THEN {REUSE}
            WHEN $has_steps THEN {CONVERT}  -- since a step may draw on a row's label and columns
            ELSE {RELABEL}
        END AS action
        FROM rows
        """,
        rows=rows,
        damaged=sorted(previous.damaged),
        same_records=_same_records(draft, previous.manifest),
        keys_name_split=any("{split}" in feature.key for feature in draft.schema.features),
        has_steps=bool(draft.options.images.step),
    )


def _same_records(draft: Manifest, before: Manifest) -> bool:
    """Whether an unchanged row's record would come out the same."""
    # Objects may be stored with their classes' names.
    are_renamed = draft.classes[: len(before.classes)] != before.classes
    return (
        draft.schema == before.schema
        and draft.label_kind == before.label_kind
        and all(map(operator.eq, draft.class_labels, before.class_labels))  # none has a new id
        and not (annotations.named(draft.label_kind).spatial and are_renamed)
        and draft.test_columns == before.test_columns
        and draft.options.shards.tfds_metadata == before.options.shards.tfds_metadata
    )


def _standing(draft: Manifest, previous: Previous | None) -> Manifest | None:
    """The previous version, unless all its shards must be rewritten, and so may be dealt anew."""

    def layout(of: Options) -> tuple[object, ...]:
        sizes = (of.shards.shard_size, of.shards.shards_per_fold, of.shards.records_per_shard)
        return (*sizes, of.images, of.records.compression)

    if not previous or draft.options.run.reassign:
        return None
    before = previous.manifest
    stays = layout(draft.options) == layout(before.options) and _same_records(draft, before)
    return before if stays else None
