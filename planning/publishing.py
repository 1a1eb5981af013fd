"""The last step: check the totals, describe what was written, and hand it to the publisher."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import cross_checks, object_accounts
from foldpack.planning.arrays import shared
from foldpack.planning.coding import as_coded, coded
from foldpack.planning.frames import flags
from foldpack.planning.refresh import guards
from foldpack.planning.shards import saved_plan
from foldpack.planning.shards.arranging import file_names
from foldpack.planning.shards.elements import Receipt
from foldpack.planning.shards.saved_plan import SavedPlan, keep_rejects, rejects_csv
from foldpack.planning.shards.settling import Settled, settle, unsettled
from foldpack.planning.sorting_out import REJECT_COLUMNS
from foldpack.planning.spreading import shelf as shelves
from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.sheet import Sheet, frame_of
from foldpack.planning.spreading.shelf import Part, Shelf
from foldpack.records import annotations, storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format.manifest import Changes, Manifest, Shard, read_manifest
from foldpack.records.format.rows import SOURCE, TEXT
from foldpack.records.names import SPILLED
from foldpack.records.options import RunOptions
from foldpack.records.versions import commit, pruning, publisher, verdicts
from foldpack.records.versions.commit import Target
from foldpack.records.versions.side_files import VersionTables, folds_lines, side_files

ROUNDS = 2


def publish(
    receipts: Mapping[str, Receipt], source: str, target: Target, run: RunOptions
) -> Pending[str]:
    """Publish the target's version, and return the newest one's folder. Safe to repeat."""
    if not verdicts.is_unchanged(target) and _is_out(target, run):
        return target.folder
    if (plan := saved_plan.load(target, run)) is None:
        # The run that published may have died before it pruned.
        pruning.prune(target.output, run.keep_versions)
        commit.discard_own_work(target)
        return target.parent_folder or ""
    if missing := [key for one in plan.sections for key in one.keys if key and key not in receipts]:
        raise FoldpackError(
            f"{len(missing):,} planned shards never reached the sink\n"
            "  a step between the stages must pass on every element"
        )
    then = read_manifest(target.parent_folder) if target.parent_folder else None
    old = {shard.file: shard for shard in (*then.shards, *then.augmented)} if then else {}
    rows = sum(section.rows.rows for section in plan.sections)
    shelf, stretch = Shelf(target.scratch).for_rows(rows), shelves.rows_per_part(rows)
    tasks = [
        partial(
            settle,
            section,
            {key: receipts[key] for key in section.keys if key},
            {s.untouched: old[s.untouched] for s in section.shards if s.untouched},
            *(plan.draft, target, shelf, stretch),
        )
        for section in plan.sections
    ]
    draft = dataclasses.replace(
        plan.draft, source=SPILLED if storage.name(source) == SPILLED else source
    )
    return Round(tasks, partial(_tabulate, dataclasses.replace(plan, draft=draft), target, shelf))


def _is_out(target: Target, run: RunOptions) -> bool:
    if is_out := commit.finish_own(target):
        pruning.prune(target.output, run.keep_versions)
    return is_out


def _tabulate(
    plan: SavedPlan, target: Target, shelf: Shelf, settled: list[Settled]
) -> Pending[str]:
    stretches = shelves.collect(one.for_table for one in settled).values()
    tasks = [partial(_folds_lines, parts, plan.draft, shelf) for parts in stretches]
    settled = [dataclasses.replace(one, for_table={}) for one in settled]
    return Round(tasks, partial(_publish, plan, target, settled))


def _folds_lines(parts: Sequence[Part], draft: Manifest, shelf: Shelf) -> Part:
    rows = shelves.read(parts).sort_values("row", kind="stable", ignore_index=True)
    lines = folds_lines(rows.assign(label=_spelled(rows["label"], draft)))
    return shelf.put(pa.table({"lines": pa.array([lines], pa.large_binary())}))


def _publish(plan: SavedPlan, target: Target, settled: list[Settled], lines: list[Part]) -> str:
    options = plan.draft.options
    if _is_out(target, options.run):
        return target.folder
    bad = shelves.read([one.bad for one in settled])
    rejected = pd.concat([plan.tables["rejected"].read(), bad[REJECT_COLUMNS]], ignore_index=True)
    guards.check_rejects(
        rejected,
        sum(one.changes.converted + one.changes.reused for one in settled),
        sum(one.fresh for one in settled) if target.parent else None,
        options,
        lambda: keep_rejects(rejected, target),
    )
    objects = object_accounts.settle([one.objects for one in settled])
    object_accounts.check(objects, options, target)
    draft, paths = _manifest(plan.draft, settled, rejected)
    decoded = [one.decoded for one in settled if one.decoded]
    astray = cross_checks.astray(Sheet(decoded)) if decoded else []
    bad = unsettled(bad, bad["image_name"].isin(astray) & (bad["sha256"] != ""))
    draft = _cross_checked(draft, settled, astray, bad)
    warnings = (*draft.warnings, *objects.warnings)
    draft = dataclasses.replace(draft, objects=objects.fates, warnings=warnings)
    unused = plan.tables["unused"].read()
    guards.check_accounts(draft.seen or 0, draft.records + draft.rejected, len(unused))
    tables = VersionTables(
        index=partial(_index, settled, (*draft.shards, *draft.augmented), astray, bad, plan),
        folds=(table[0][0].as_py() for table in shelves.tables(lines)),
        rejected_csv=rejects_csv(rejected),
        unused=unused,
        objects=objects.listed,
        duplicates=_stored_duplicates(plan, bad),
    )
    publisher.publish(target, draft, {**paths, **plan.side_paths}, partial(side_files, tables))
    return target.folder


def _manifest(
    draft: Manifest, settled: list[Settled], rejected: pd.DataFrame
) -> tuple[Manifest, dict[str, str]]:
    """With its shards and its totals; and where each shard's bytes are now."""
    filled = [shard for one in settled for shard in one.filled]
    counts = [(one.shard.split, one.is_copies, one.shard.records) for one in filled]
    named = dict(zip(file_names(counts, draft.options.shards.name_template), filled, strict=True))
    shards: dict[bool, list[Shard]] = {False: [], True: []}
    for name, one in named.items():
        shards[one.is_copies].append(dataclasses.replace(one.shard, file=name))
    changes = Counter({"removed": draft.changes.removed})
    for section in settled:
        changes.update(dataclasses.asdict(section.changes))
    sides = [(int(w), int(h)) for w, h in set().union(*(one.sides for one in settled))]
    rejects = rejected["reject_kind"].value_counts().sort_index()
    draft = dataclasses.replace(
        draft,
        source_bytes=sum(one.source_bytes for one in settled),
        shards=tuple(shards[False]),
        image_size=sides[0] if len(sides) == 1 else None,
        augmented=tuple(shards[True]),
        rejects={str(kind): int(count) for kind, count in rejects.items()},
        changes=Changes(**changes),
    )
    return draft, {name: one.path for name, one in named.items()}


def _cross_checked(
    draft: Manifest, settled: list[Settled], astray: list[str], bad: pd.DataFrame
) -> Manifest:
    """With its leaks, and the warnings that only converting can give."""
    checks = cross_checks.CrossChecks(Sheet([one.written for one in settled]))
    filled = {shard.split for shard in draft.shards}
    empty = [split.name for split in draft.splits if split.name not in filled]
    warnings = (
        *draft.warnings,
        *[f"no record is left in {', '.join(empty)}"] * bool(empty),
        *checks.about_swaps(astray, bad),
        *checks.about_tests(),
    )
    leaks = checks.leaks(draft.options.folds.duplicates)
    return dataclasses.replace(draft, leaks=leaks, warnings=warnings)


def _index(
    settled: list[Settled],
    shards: Sequence[Shard],
    astray: list[str],
    bad: pd.DataFrame,
    plan: SavedPlan,
) -> Iterator[pd.DataFrame]:
    waiting = iter(shards)
    for section in settled:
        rows, own = frame_of(section.written), [next(waiting) for _ in section.filled]
        files = pd.array([shard.file for shard in own], dtype=TEXT)
        rows["shard"] = files.repeat(np.array([shard.records for shard in own], np.int64))
        yield unsettled(rows, rows["image_name"].isin(astray))
    yield from (rows for rows in (bad, plan.tables["absent"].read()) if len(rows))


def _spelled(cells: pd.Series, manifest: Manifest) -> pd.Series:
    codes, distinct = coded(cells)
    kind = annotations.named(manifest.label_kind)
    again, spelled = coded(pd.Series(kind.for_table(distinct, manifest.class_labels), dtype=TEXT))
    return as_coded(again[codes], spelled).set_axis(cells.index)


def _stored_duplicates(plan: SavedPlan, bad: pd.DataFrame) -> pd.DataFrame | None:
    if plan.draft.options.folds.duplicates == "off":
        return None
    rows = plan.tables["duplicates"].read()
    lost = flags(rows["image_name"].isin(bad.loc[bad["origin"] == SOURCE, "image_name"]))
    if lost.any():
        rows = rows[shared(np.where(lost, -1, rows["set"].to_numpy())) >= 0]
    return rows.assign(label=_spelled(rows["label"], plan.draft))
