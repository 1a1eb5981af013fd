"""The version that a refresh starts from, and how far it can be trusted."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from foldpack.planning.spreading.rounds import Pending, Round
from foldpack.planning.spreading.shelf import Shelf, parts_for
from foldpack.records import names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format import index, spreadsheet
from foldpack.records.format.manifest import Manifest, Shard, read_manifest
from foldpack.records.format.rows import SOURCE, conform
from foldpack.records.versions import finding, soundness


@dataclass(frozen=True)
class Previous:
    folder: str
    manifest: Manifest
    damaged: frozenset[str] = frozenset()  # the files that are known to be missing or altered

    @classmethod
    def read(cls, folder: str, repair: bool = False) -> "Previous":
        """Check the files that look wrong, or with `repair` every one."""
        manifest = manifest_of(folder)
        files = manifest.files if repair else soundness.suspects(folder, manifest)
        return cls(folder, manifest)._judged(files, [soundness.sound_files(folder, files, repair)])

    def with_shards_checked(self) -> Pending["Previous"]:
        """For a run that will take records from it. It takes one round."""
        files = [*self.manifest.shards, *self.manifest.augmented]
        listed = soundness.as_listed(self.folder, files)
        count = min(parts_for(self.manifest.records), len(listed))
        tasks = [partial(soundness.sound_among, listed[n::count], False) for n in range(count)]
        return Round(tasks, partial(self._judged, files))

    def _judged(self, files: Sequence[soundness.File], found: list[dict[str, str]]) -> "Previous":
        sound = {name: crc for some in found for name, crc in some.items()}

        def noted(shards: Sequence[Shard]) -> tuple[Shard, ...]:
            return tuple(dataclasses.replace(s, crc32c=sound.get(s.file, s.crc32c)) for s in shards)

        then = self.manifest
        then = dataclasses.replace(then, shards=noted(then.shards), augmented=noted(then.augmented))
        damaged = self.damaged | {file.file for file in files if file.file not in sound}
        return Previous(self.folder, then, damaged)


def manifest_of(folder: str) -> Manifest:
    try:
        return read_manifest(folder)
    except DamageError as error:
        cause = str(error).splitlines()[0]
        raise DamageError(f"{cause}\n{finding.ways_past(folder)}") from None


@dataclass(frozen=True)
class IndexParts:
    rows: int = 0
    readers: Sequence[Callable[[], pd.DataFrame]] = ()  # which any worker can call


def index_of(folder: str, repair: bool) -> IndexParts:
    """The version's index, if it's sound. With `repair`, folds.csv may stand in for it."""
    manifest = manifest_of(folder)
    hashes = {file.file: file.sha256 for file in manifest.side_files}
    try:
        index.check_hash(folder, hashes.get(names.INDEX))
        readers = [partial(_part, folder, n) for n in range(index.count_parts(folder))]
        return IndexParts(index.count_rows(folder), readers)
    except DamageError as error:
        cause = str(error).splitlines()[0]
    try:
        table = storage.read(storage.join(folder, names.FOLDS_CSV))
    except FileNotFoundError:
        table = b""
    if hashlib.sha256(table).hexdigest() != hashes.get(names.FOLDS_CSV):
        raise DamageError(
            f"{cause}, and {names.FOLDS_CSV} can't stand in for it\n{finding.ways_past(folder)}"
        )
    if not repair:
        raise DamageError(
            f"{cause}\n  restore it from a copy, or refresh that output with convert --repair, "
            f"which takes the folds from {names.FOLDS_CSV} and converts every image again"
        )
    part = Shelf().put(_from_folds_csv(table, manifest))
    return IndexParts(part.rows, [part.read])


def _part(folder: str, number: int) -> pd.DataFrame:
    return index.filled(index.read_part(folder, number, tuple(index.COLUMNS)))


def _from_folds_csv(data: bytes, manifest: Manifest) -> pd.DataFrame:
    """An index that knows each image's fold, and no record."""
    table = spreadsheet.from_csv(data)
    splits = {s.name: s.name for s in manifest.splits if not s.ordered}  # test images have no fold
    splits |= {str(n): name for name in splits if (n := names.fold_number(name)) is not None}
    rows = table[["image_name"]].assign(split=table["fold"].map(splits)).dropna()
    return conform(rows.assign(origin=SOURCE, status=index.REMOVED), index.COLUMNS)
