"""Publishing an older version's content as the newest."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.frames import flags, look_up, positions
from foldpack.planning.refresh import changed_options, comparing, difference, previous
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
    old, newest = read_manifest(folder), previous.manifest_of(target.parent_folder)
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
    rows = _rows(folder, target.parent_folder, _came_later(folder, target.parent_folder))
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


def _came_later(folder: str, newest: str) -> Mask:
    """Which rows of the newest index the older one takes in.

    An image that came later goes back to its fold if it returns, unless all were reassigned.
    """
    later = np.zeros(index.count_rows(newest), bool)
    for rows, since in difference.side_by_side(folder, newest, ["split"]):
        placed = rows[(rows["split"] != "") & (rows["origin"] == SOURCE)]
        splits = look_up(placed, since, ["split"])["split"]
        if ((splits != "") & (splits != placed["split"])).any():
            return np.zeros_like(later)
        later[since.index] = (positions(since, rows) < 0) & flags(since["origin"] != COPY)
    return later


def _rows(folder: str, newest: str, later: Mask) -> Iterator[pd.DataFrame]:
    yield from map(index.filled, index.parts(folder, tuple(index.COLUMNS)))
    start = 0
    for part in index.parts(newest, tuple(index.COLUMNS)) if later.any() else ():
        if len(rows := index.filled(part.filter(later[start : start + len(part)]))):
            yield comparing.without_record(rows.assign(reject_kind="", reason=""), index.REMOVED)
        start += len(part)
