"""What a command looks at: one of foldpack's versions, or anyone's files."""

from dataclasses import dataclass

from foldpack.records import storage
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.reading import foreign
from foldpack.views.snippet import common_start


@dataclass(frozen=True)
class Subject:
    path: str  # a version's folder, the path as given, or a pattern for several
    reader: foreign.Reader  # of a version's shards without the balancing copies
    manifest: Manifest | None

    @classmethod
    def at(cls, *asked: str, hints: foreign.Hints | None = None) -> "Subject":
        path, *more = paths = [storage.normalise(one) for one in asked]
        if more:
            shown = common_start(paths) + "*"
            subject = cls(shown, foreign.Reader(foreign.find_all(paths), hints), None)
        elif folder := foreign.own_version(path):
            manifest = read_manifest(folder)
            files = [storage.join(folder, shard.file) for shard in manifest.shards]
            subject = cls(folder, foreign.Reader(files, hints), manifest)
        else:
            subject = cls(path, foreign.Reader(foreign.find_files(path), hints), None)
        given = subject.reader.hints
        keys = {"image": given.image, "label": given.label, "name": given.name}
        subject.reader.check_keys({f"--{role}-column": key for role, key in keys.items()})
        return subject

    @property
    def indexed(self) -> Manifest | None:
        """The manifest, unless flags ask for other features than it and the index describe."""
        return self.manifest if self.reader.hints == foreign.Hints() else None
