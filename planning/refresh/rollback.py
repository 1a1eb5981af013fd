"""Publishing an older version's content as the newest."""

import dataclasses
from collections.abc import Iterator

import pyarrow as pa

from foldpack.planning.queries import Query, index_table, numbered, query
from foldpack.planning.refresh import changed_options, comparing, difference, previous
from foldpack.planning.refresh.history import lacking
from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, read_manifest
from foldpack.records.format.rows import COPY, SOURCE
from foldpack.records.versions import commit, finding, publisher, side_files, soundness


def roll_back(output: str, version: int) -> str:
    """Return the new version's folder. No version is deleted, and no image is converted."""
    target, folder = commit.next_target(output), finding.version_folder(output, version)
    if not target.parent_folder or not finding.is_version(folder):
        raise InputError(
            f"there is no version {storage.shown(folder)}\n"
            f"  foldpack versions {storage.shown(output)} lists those that are kept"
        )
    if target.parent == version:
        raise InputError(f"{storage.shown(folder)} is the newest version already")
    old, newest = read_manifest(folder), finding.manifest_of(target.parent_folder)
    _check_index(target.parent_folder, newest)
    sound = soundness.sound_files(folder, old.files)
    if damaged := [file.file for file in old.files if file.file not in sound]:
        raise DamageError(
            f"{storage.shown(storage.join(folder, damaged[0]))} is damaged, so nothing was "
            "published\n  restore it from a copy, or choose another version"
        )
    found = difference.between(target.parent_folder, folder, most=0)
    counts = found.counts | {"relabelled": found.relabelled_or_columns}  # as a refresh counts them
    draft = dataclasses.replace(
        old,
        side_files=tuple(file for file in old.side_files if file.file != names.INDEX),
        later_classes=_later_classes(old, newest),
        changes=Changes(
            **{k: counts[k] for k in ("added", "removed", "relabelled", "edited")},
            reused=old.records,
        ),
        changed_options=changed_options.between(newest.options, old.options),
        repaired=(),
        rolled_back_to=version,
    )
    rows = _rows(index_table(folder), index_table(target.parent_folder))
    paths = {file.file: storage.join(folder, file.file) for file in draft.files}
    with publisher.discarding_on_failure(target):
        publisher.publish(target, draft, paths, lambda _: [side_files.index_file(rows, draft)])
    return target.folder


def _later_classes(old: Manifest, newest: Manifest) -> tuple[str, ...]:
    labels, count = (*newest.class_labels, *newest.later_classes), len(old.class_labels)
    return labels[count:] if labels[:count] == old.class_labels else ()


def _check_index(folder: str, manifest: Manifest) -> None:
    try:
        index.check_hash(folder, {f.file: f.sha256 for f in manifest.side_files}.get(names.INDEX))
    except DamageError:
        previous.index_of(folder, repair=False)  # which says what can be done about it
        raise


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
