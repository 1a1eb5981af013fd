"""Publishing an older version's content as the newest, and keeping a refresh from undoing that.

A bad night has good changes too. So only the commonest kind of change to old records is held,
or else the changed options, or else the added images.
"""

import dataclasses
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.queries import Query, index_table, numbered, query
from foldpack.planning.refresh import comparing, difference
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.erased import Erased
from foldpack.planning.refresh.history import lacking
from foldpack.planning.refresh.previous import Previous, index_of
from foldpack.records import names, storage
from foldpack.records.errors import DamageError, FoldpackError, InputError
from foldpack.records.format.descriptor_files import PlacedFile
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.format.rows import COPY, SOURCE
from foldpack.records.options import Options
from foldpack.records.versions import commit, finding, inheriting, publisher, soundness
from foldpack.records.wording import counted

# For each kind, when a row has that change again, and how to say so.
_AGAIN = {
    "relabelled": ("label_changed AND rows.label = held.label", "relabelled"),
    "removed": ("true", "removed"),
    "edited": ("edited AND rows.sha256 = held.sha256", "edited"),
    "columns": ("relabelled AND rows.kept_hash = held.kept_hash", "given other values"),
    "added": ("NOT had_record AND rows.label IS NOT DISTINCT FROM held.label", "added"),
}


def roll_back(output: str, name: str) -> str:
    """Return the new version's folder. No version is deleted, and no image is converted."""
    target = commit.next_target(output)
    folder = finding.version_folder(output, version := finding.named_version(output, name))
    if not target.parent_folder or target.parent == version:
        raise InputError(f"{storage.shown(folder)} is the newest version already")
    old, newest = (
        inheriting.as_last_run(output, finding.manifest_of(one))
        for one in (folder, target.parent_folder)
    )
    index_of(target.parent_folder, repair=False)  # which raises if it's damaged
    sound = soundness.sound_files(folder, old.files)
    if damaged := [file.file for file in old.files if file.file not in sound]:
        raise DamageError(
            f"{storage.shown(storage.join(folder, damaged[0]))} is damaged, so nothing was "
            "published\n  restore it from a copy, or choose another version"
        )
    found = difference.between(folder, target.parent_folder, most=0)
    counts, changed = found.counts, difference.options_between(newest.options, old.options)
    held = to_bytes(undone_changes(folder, target.parent_folder, counts, bool(changed)))
    made_anew = (names.INDEX, names.ERASED, names.ROLLED_BACK)
    draft = dataclasses.replace(
        old,
        side_files=tuple(file for file in old.side_files if file.file not in made_anew),
        options=_with_todays_pruning(old.options, newest.options),
        later_classes=_later_classes(old, newest),
        changes=Changes(
            added=counts["removed"],
            removed=counts["added"],
            relabelled=found.relabelled_or_columns,  # as a refresh counts them
            edited=counts["edited"],
            renamed=counts["renamed"],
            reused=old.records,
        ),
        changed_options=changed,
        repaired=(),
        rolled_back_to=version,
    )
    rows = _rows(index_table(folder), index_table(target.parent_folder))
    paths = {file.file: storage.join(folder, file.file) for file in draft.files}
    beside = [publisher.index_file(rows, draft), (names.ROLLED_BACK, held)]
    if (erased := Erased.of_version(target.parent_folder)).marks:
        if erased.marking(index_table(folder)).where("is_erased").count():
            raise InputError(f"{storage.shown(folder)} holds erased images: run that erase again")
        beside.append((names.ERASED, erased.to_bytes()))
    with publisher.discarding_on_failure(target):
        publisher.publish(target, draft, paths, lambda _: beside)
    return target.folder


def _with_todays_pruning(old: Options, newest: Options) -> Options:
    if old.given is None:
        return old
    kept = (newest.given or {}).get("keep_versions")
    rest = {name: value for name, value in old.given.items() if name != "keep_versions"}
    return dataclasses.replace(old, given=rest | ({"keep_versions": kept} if kept else {}))


def _later_classes(old: Manifest, newest: Manifest) -> tuple[str, ...]:
    labels, count = (*newest.class_labels, *newest.later_classes), len(old.class_labels)
    return labels[count:] if labels[:count] == old.class_labels else ()


def _rows(older: Query, newest: Query) -> Iterator[pa.Table]:
    """An image that came later goes back to its fold if it returns, unless all were reassigned."""
    yield from numbered(older).in_order().batches()
    moved = query(
        """
        FROM older JOIN newest USING (origin, image_name)
        WHERE origin = $source AND older.split <> newest.split
        """,
        older=older,
        newest=newest,
        source=SOURCE,
    )
    if not moved.count():
        later = lacking(numbered(newest), older).where("origin <> $copy", copy=COPY)
        yield from comparing.as_removed(later).in_order().batches()


def undone_changes(good: str, bad: str, counts: dict[str, int], has_options: bool) -> pa.Table:
    """The changes to hold, of those from one version to the other, which `counts` counts."""
    kind = max((kind for kind in _AGAIN if kind != "added"), key=counts.__getitem__)
    if not counts[kind] and not has_options:
        kind = "added"
    return query(
        """
        SELECT $kind AS kind, origin, coalesce(old_image_name, image_name) AS image_name,
            label, sha256, kept_hash
        FROM changed ORDER BY ALL
        """,
        changed=difference.paired(good, bad).where(f'"{kind}"'),
        kind=kind,
    ).table()


def to_bytes(held: pa.Table) -> bytes:
    pq.write_table(held, buffer := pa.BufferOutputStream(), compression="zstd")
    return bytes(buffer.getvalue())


def from_bytes(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def check_undone(found: Comparison, options: Options, previous: Previous) -> None:
    then = previous.manifest
    if not (file := PlacedFile.of_version(previous.folder, then, names.ROLLED_BACK)):
        return
    if len(held := from_bytes(file.read("pass --reapply to go on without it"))):
        test, said = _AGAIN[kind := held["kind"][0].as_py()]
        count, ids = _returning(found, held, kind, test).first_ids()
        again = f"{counted(count, 'image')} {said}: {ids}" if count else ""
    else:
        undone, changed = then.changed_options, difference.options_between(then.options, options)
        again = ", ".join(f"{f} {to[1]}" for f, to in changed.items() if to[::-1] == undone.get(f))
    if again:
        raise FoldpackError(
            f"this would bring back what the rollback to version {then.rolled_back_to} undid, so "
            f"{storage.shown(previous.folder)} stands\n  {again}\n"
            "  mend the source or the job; or if these changes are right, pass --reapply once"
        )


def _returning(found: Comparison, held: pa.Table, kind: str, test: str) -> Query:
    rows, same = found.sound, "coalesce(renamed_from, rows.image_name) = held.image_name"
    if kind == "removed":
        rows, same = found.removed, "rows.image_name = held.image_name"
    elif kind == "added":  # under whatever name
        same = "rows.sha256 = held.sha256"
    text = f"FROM rows SEMI JOIN held ON rows.origin = held.origin AND {same} AND {test}"
    return query(text, rows=rows, held=held)
