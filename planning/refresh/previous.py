"""The version that a refresh starts from, and how far it can be trusted."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from foldpack.planning.queries import Query, all_of, index_table
from foldpack.planning.work_files import WorkTable
from foldpack.records import names
from foldpack.records.errors import DamageError
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.descriptor_files import PlacedFile
from foldpack.records.format.manifest import Manifest, Shard
from foldpack.records.format.rows import SOURCE
from foldpack.records.versions import finding, soundness


@dataclass(frozen=True)
class Previous:
    folder: str
    manifest: Manifest
    damaged: frozenset[str] = frozenset()  # the files that are known to be missing or altered
    checked: frozenset[str] = frozenset()

    @classmethod
    def read(cls, folder: str, repair: bool = False) -> "Previous":
        """Check the files that are due, or with `repair` every one."""
        manifest = finding.manifest_of(folder)
        files = manifest.files if repair else soundness.due(folder, manifest)
        return cls(folder, manifest)._checked(files, repair)

    def with_shards_checked(self, untouched: Collection[str]) -> "Previous":
        """For a run that takes records from all but these. Format 1's need a checksum anyway."""
        shards = [*self.manifest.shards, *self.manifest.augmented]
        wanted = [s for s in shards if s.file not in untouched or not s.crc32c]
        return self._checked([s for s in wanted if s.file not in self.checked], thorough=False)

    def _checked(self, files: Sequence[soundness.File], thorough: bool) -> "Previous":
        sound = soundness.sound_files(self.folder, files, thorough)

        def noted(shards: Sequence[Shard]) -> tuple[Shard, ...]:
            return tuple(dataclasses.replace(s, crc32c=sound.get(s.file, s.crc32c)) for s in shards)

        then = self.manifest
        then = dataclasses.replace(then, shards=noted(then.shards), augmented=noted(then.augmented))
        damaged = self.damaged | {file.file for file in files if file.file not in sound}
        return Previous(self.folder, then, damaged, self.checked | {file.file for file in files})


def index_of(folder: str | None, repair: bool) -> Query:
    """The index of a version, or of none, if it's sound. With `repair`, folds.csv may stand in."""
    if not folder:
        return all_of(WorkTable(index.ARROW_SCHEMA))
    manifest = finding.manifest_of(folder)
    try:
        index.check_hash(folder, manifest)
        return index_table(folder)
    except DamageError as error:
        cause = str(error).splitlines()[0]
    table = None
    if listed := PlacedFile.of_version(folder, manifest, names.FOLDS_CSV):
        with contextlib.suppress(DamageError):
            table = listed.read()
    if table is None:
        raise DamageError(
            f"{cause}, and {names.FOLDS_CSV} can't stand in for it\n{finding.ways_past(folder)}"
        )
    if not repair:
        raise DamageError(
            f"{cause}\n  restore it from a copy, or refresh that output with convert --repair, "
            f"which takes the folds from {names.FOLDS_CSV} and converts every image again"
        )
    return all_of(index.with_nulls(_from_folds_csv(table, manifest), index.ARROW_SCHEMA))


def _from_folds_csv(data: bytes, manifest: Manifest) -> pd.DataFrame:
    """An index that knows each image's fold, and no record."""
    table = spreadsheet.from_csv(data)
    # Test images and extra rows have no fold, and may have the ids of images that do.
    own = (s.name for s in manifest.splits if not s.ordered and names.extra_ties(s.name) is None)
    splits = {name: name for name in own}
    splits |= {str(n): name for name in splits if (n := names.fold_number(name)) is not None}
    rows = table[["image_name"]].assign(split=table["fold"].map(splits)).dropna()
    return rows.assign(origin=SOURCE, status=index.REMOVED)
