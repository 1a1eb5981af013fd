"""Anyone's TFRecords: streaming a set of files, each with the roles of its features."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foldpack.records import images, names, storage, vocabulary
from foldpack.records.errors import DamageError, InputError, suggestion
from foldpack.records.format import example
from foldpack.records.format.manifest import Manifest, Shard, read_manifest
from foldpack.records.images import BadImage
from foldpack.records.reading.foreign import files
from foldpack.records.reading.foreign.files import find_files, holds_tfrecords, own_version
from foldpack.records.reading.foreign.layout import Features, ImageLayout, file_from
from foldpack.records.reading.foreign.roles import Hints, Roles, declared_roles, infer_roles, texts
from foldpack.records.versions import finding

__all__ = ["Hints", "ImageLayout", "Reader", "Record", "Roles", "files"]
__all__ += ["find_files", "holds_tfrecords", "own_version"]

_SAMPLE_RECORDS, _SAMPLE_BYTES = 64, 16 << 20


@dataclass(frozen=True, slots=True)
class Record:
    path: str
    number: int  # in its file, from 0
    offset: int
    payload: bytes
    features: Features  # none if it isn't a tf.train.Example
    roles: Roles

    @property
    def place(self) -> str:
        return f"{storage.shown(self.path)}: record {self.number} at offset {self.offset}"

    @property
    def name(self) -> str:
        return next(iter(texts(self.features, self.roles.name)), "")

    @property
    def labels(self) -> dict[str, str]:
        """As they are stored, each with its class's name."""
        labels, classes = texts(self.features, self.roles.label), self.roles.classes
        if self.roles.one_hot:
            labels = [str(position) for position, flag in enumerate(labels) if flag != "0"]
        if classes:
            return {n: classes[int(n)] for n in labels if n.isdecimal() and int(n) < len(classes)}
        named = texts(self.features, self.roles.label_text)
        return dict(zip(labels, named if len(named) == len(labels) else labels, strict=True))

    def image_file(self) -> bytes:
        return file_from(self.features, self.layout)

    @property
    def layout(self) -> ImageLayout:
        if not self.roles.image:
            raise BadImage("not_an_image", "no feature of the record holds an image")
        return self.roles.image


class Listed(NamedTuple):
    manifest: Manifest
    shard: Shard

    @property
    def is_extra(self) -> bool:
        return names.extra_ties(self.shard.split) is not None


def features_of(payload: bytes) -> Features:
    try:
        return example.parse(payload)
    except DamageError:
        return {}


class Reader:
    """Reads files. A manifest that lists a file says what it holds; else its first records do."""

    def __init__(self, paths: Sequence[str], hints: Hints | None = None) -> None:
        self.paths = list(paths)
        self.hints = hints or Hints()
        self.keys: set[str] = set()  # of the files whose roles are known so far
        self._roles: dict[str, Roles] = {}
        self._by_keys: dict[frozenset[str], Roles] = {}
        self._folders: set[str] = set()  # whose manifests have been looked for
        self._listings: dict[str, Listed | None] = {}

    def narrowed(self, paths: Sequence[str]) -> "Reader":
        """A reader of some of the files, which takes their features as this one does."""
        reader = Reader(paths, self.hints)
        reader._roles = {path: self.roles(path) for path in paths}
        reader._listings = {path: self.listing(path) for path in paths}
        return reader

    def records(self, path: str) -> Iterator[Record]:
        roles = self.roles(path)
        count = 0
        try:
            for count, (offset, payload) in enumerate(files.read_file(path), 1):
                yield Record(path, count - 1, offset, payload, features_of(payload), roles)
        except FileNotFoundError:
            raise DamageError(f"{storage.shown(path)} is missing") from None
        # Only a manifest can show that a file was cut between two records.
        if (listed := self.listing(path)) and count != listed.shard.records:
            raise DamageError(
                f"{storage.shown(path)} holds {count:,} records, "
                f"and its manifest says {listed.shard.records:,}"
            )

    def roles(self, path: str) -> Roles:
        if path not in self._roles:
            self._roles[path] = self._find_roles(path)
        return self._roles[path]

    def listing(self, path: str) -> Listed | None:
        """Where a file is a shard of foldpack's, its manifest and its entry there."""
        if path in self._listings:
            return self._listings[path]
        folder = storage.parent(path)
        if storage.name(folder) in names.SHARD_FOLDERS and not finding.is_version(folder):
            folder = storage.parent(folder)
        # Another program's manifest.json, or a broken one, leaves the records to speak.
        with contextlib.suppress(DamageError):
            if folder not in self._folders and finding.is_version(folder):
                manifest = read_manifest(folder)
                for shard in (*manifest.shards, *manifest.augmented):
                    self._listings[f"{folder}/{shard.file}"] = Listed(manifest, shard)
        self._folders.add(folder)
        return self._listings.setdefault(path, None)

    def split_of(self, record: Record) -> str:
        """The split that a manifest, the record itself or its file's name gives, if any does."""
        if listed := self.listing(record.path):
            return listed.shard.split
        said = next(iter(texts(record.features, "split")), "")
        return (vocabulary.split_named(said) or said) if said else files.split_of_file(record.path)

    def check_keys(self, flags: Mapping[str, str | None]) -> None:
        """Refuse a flag that names a feature which no file has."""
        for flag, key in flags.items():
            if key and not any(self.roles(path) and key in self.keys for path in self.paths):
                raise InputError(
                    f"{flag}: the records have no feature {key}{suggestion(key, self.keys)}\n"
                    f"  they have {', '.join(sorted(self.keys)) or 'none'}"
                )

    def require_images(self) -> None:
        """Refuse files whose images can't be got at, saying which flag would help."""
        for path in self.paths:
            if (layout := self.roles(path).image) and layout.lacks_shape:
                raise InputError(self.shape_problem(path, layout))
            if layout and self.listing(path):  # which spares a look at each shard of a version
                return
        if any(self.roles(path).image for path in self.paths):
            return
        # Reading raises any damage, which is then the likelier cause.
        if not [path for path in self.paths if next(self.records(path), None)]:
            raise InputError(f"there are no records in {storage.shown(self.paths[0])}: it's empty")
        raise InputError(
            f"found no image in the records of {storage.shown(self.paths[0])}\n"
            f"  they have {', '.join(sorted(self.keys)) or 'no features'}\n"
            "  name the feature with --image-column, and give raw pixels a --shape"
        )

    def shape_problem(self, path: str, layout: ImageLayout) -> str:
        given = "x".join(map(str, self.hints.shape or ()))
        cause = f"--shape {given} doesn't fit" if given else "nothing gives a shape that fits"
        advice = layout.shape_advice(next(_first_records(path), {}))
        return f"{cause} the pixels in {layout.key} of {storage.shown(path)}\n  {advice}"

    def _find_roles(self, path: str) -> Roles:
        listed = self.listing(path)
        if listed and self.hints == Hints():
            self.keys.update(f.key_in(listed.shard.split) for f in listed.manifest.schema.features)
            return declared_roles(listed.manifest, listed.shard.split)
        records = _first_records(path)
        sample = list(itertools.islice(records, 1))
        keys = frozenset(sample[0] if sample else ())
        # Files with the same keys share their roles, so that all are read alike.
        if keys not in self._by_keys or not self._by_keys[keys].image:
            sample += records
            self.keys.update(*sample)
            self._by_keys[keys] = infer_roles(sample, self.hints)
        inferred, hints = self._by_keys[keys], self.hints
        if not listed:
            return inferred
        declared = declared_roles(listed.manifest, listed.shard.split)
        relabelled = hints.label not in (None, declared.label)
        return dataclasses.replace(
            inferred if relabelled else declared,
            image=inferred.image if hints.image or hints.shape else declared.image,
            name=hints.name or declared.name,
        )


def _first_records(path: str) -> Iterator[Features]:
    # Whoever reads the file meets the same damage, after the records that come before it.
    with contextlib.suppress(DamageError, FileNotFoundError):
        for offset, payload in itertools.islice(files.read_file(path), _SAMPLE_RECORDS):
            if offset > _SAMPLE_BYTES:
                return
            if features := features_of(payload):
                yield features


def verify_files(path: str, decode: bool) -> tuple[int, int, list[str]]:
    """Return the number of files, that of sound records, and the first damage in each file."""
    reader = Reader(find_files(storage.normalise(path)))
    records, problems = 0, []
    for file in reader.paths:
        try:
            found = reader.records(file)
            # Without a manifest's count to check, this spares parsing.
            framed = found if reader.listing(file) else files.read_file(file)
            for _ in map(_decode, found) if decode else framed:
                records += 1
        except DamageError as error:
            problems.append(str(error))
    return len(reader.paths), records, problems


def _decode(record: Record) -> None:
    if record.payload and not record.features:
        raise DamageError(f"{record.place} isn't a tf.train.Example")
    if record.roles.image and not record.roles.image.lacks_shape:
        try:
            images.to_array(record.image_file())
        except BadImage as error:
            raise DamageError(f"{record.place} has a bad image: {error}") from None
