"""Publishing an older version's content as the newest."""

import dataclasses

import pandas as pd

from foldpack.planning.frames import look_up, positions
from foldpack.planning.refresh import changed_options, comparing, difference, previous
from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import index
from foldpack.records.format.manifest import Changes, Manifest, read_manifest
from foldpack.records.format.rows import COPY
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
    old, newest = read_manifest(folder), previous.Previous.read(target.parent_folder)
    sound = soundness.sound_files(folder, old.files)
    if damaged := [file.file for file in old.files if file.file not in sound]:
        raise DamageError(
            f"{storage.shown(storage.join(folder, damaged[0]))} is damaged, so nothing was "
            "published\n  restore it from a copy, or choose another version"
        )
    differences = difference.between(newest.folder, folder)
    counts = {kind: len(rows) for kind, rows in differences.items()}
    # As a refresh counts them.
    counts["relabelled"] = len(differences["relabelled"].index.union(differences["columns"].index))
    draft = dataclasses.replace(
        old,
        side_files=tuple(file for file in old.side_files if file.file != names.INDEX),
        later_classes=_later_classes(old, newest.manifest),
        changes=Changes(
            **{k: counts[k] for k in ("added", "removed", "relabelled", "edited")},
            reused=old.records,
        ),
        changed_options=changed_options.between(newest.manifest.options, old.options),
        repaired=(),
        rolled_back_to=version,
    )
    rows = _with_later_folds(index.read_index(folder), newest.index)
    paths = {file.file: storage.join(folder, file.file) for file in draft.files}
    with publisher.discarding_on_failure(target):
        publisher.publish(target, draft, paths, lambda _: [side_files.index_file([rows], draft)])
    return target.folder


def _later_classes(old: Manifest, newest: Manifest) -> tuple[str, ...]:
    labels, count = (*newest.class_labels, *newest.later_classes), len(old.class_labels)
    return labels[count:] if labels[:count] == old.class_labels else ()


def _with_later_folds(rows: pd.DataFrame, newest: pd.DataFrame) -> pd.DataFrame:
    """An image that came later goes back to its fold if it returns, unless all were reassigned."""
    placed = comparing.anchors(rows)
    since = look_up(placed, newest, ["split"])["split"]
    if ((since != "") & (since != placed["split"])).any():
        return rows
    later = newest[(positions(newest, rows) < 0) & (newest["origin"] != COPY)]
    later = comparing.without_record(later.assign(reject_kind="", reason=""), index.REMOVED)
    return pd.concat([rows, later], ignore_index=True)
