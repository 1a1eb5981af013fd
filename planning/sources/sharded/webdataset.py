"""WebDataset shards: tars in which `a.jpg` has its label in `a.cls` or `a.json`."""

import contextlib
import itertools
import json
import posixpath
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import pandas as pd

from foldpack.planning.sources import archived, cell_table, folder_files, unused
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.planning.sources.folder_files import IS_CLUTTER, is_clutter
from foldpack.planning.sources.protocol import SourceRows, SourceSpec
from foldpack.planning.sources.rows import where
from foldpack.planning.sources.sharded import shard_set
from foldpack.planning.sources.sharded.shard_set import ShardedSource, ShardScan
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.storage import FileInfo, archives
from foldpack.records.storage.archives import tars, unpack
from foldpack.records.storage.archives.member import Member
from foldpack.records.wording import listed

_CLASS, _JSON = "cls", "json"
_HEAD = 60  # members, which show what kind of tar it is
_LARGEST_LABELS = 1 << 20  # bytes of one member
_OTHER_IMAGE = unused.FILTERED, "--image-column names another member of its sample"
_NOT_USED = unused.NOT_AN_IMAGE, "it's neither its sample's image nor its labels"
_RANGE = re.compile(r"\{\d+\.\.\d+\}")  # as WebDataset's own reader names shards

_Sample = dict[str, Member]  # by field: the rest of a member's name, after its sample's key
_Read = Callable[[Member], bytes]


def _is_tar(path: str) -> bool:
    found = archives.SUFFIX.search(storage.name(path))
    return bool(found and found[0].lower() != ".zip")


def _has_labels(field: str) -> bool:
    return field.rpartition(".")[2] in (_CLASS, _JSON)


def _class_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.rpartition(".")[2] == _CLASS]


def _key(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _flagged(options: TableOptions) -> set[str]:
    """The endings that flags may name as columns."""
    given, roles = options.source, options.placing_columns.values()
    names = *given.label_column, *given.keep_columns, *roles, *where.words_in(given.where)
    return {name.lower() for name in names}


def _is_text(name: str, flagged: set[str]) -> bool:
    """Whether a member, or its field, gives columns."""
    name = name.lower()
    return _has_labels(name) or any(f".{name}".endswith(f".{ending}") for ending in flagged)


def _samples(members: Iterable[Member]) -> list[_Sample]:
    """A key ends at a name's first dot, unless only a longer one finds an image its labels."""
    named = [(posixpath.normpath(member.name), member) for member in members]
    labelled = {name.rpartition(".")[0] for name, _ in named if _has_labels(name.lower())}
    pictured = {name.rpartition(".")[0] for name, _ in named if vocabulary.names_an_image(name)}
    # As in a.input.jpg with a.output.cls.
    labelled |= set(map(_key, labelled - pictured))
    samples: dict[tuple[str, int], _Sample] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()  # a key may recur, for another sample
    for name, member in named:
        key, stem = _key(name), name.rpartition(".")[0]
        if stem in pictured and (stem in labelled or key not in labelled):
            key = stem
        field = name[len(key) + 1 :].lower()
        samples[key, seen[key, field]][field] = member._replace(name=name)
        seen[key, field] += 1
    return list(samples.values())


def _head(path: str, flagged: set[str]) -> dict[Member, bytes]:
    """The first members, each with its content if that is labels. The scan reports any damage."""
    found = {}
    with (
        contextlib.suppress(*tars.FAULTS, OSError, ValueError),
        storage.open_read(path) as stream,
        tarfile.open(fileobj=stream, encoding="utf-8") as archive,
    ):
        wanted = (entry for entry in archive if entry.isreg() and not _is_hidden(entry.name))
        for entry in itertools.islice(wanted, _HEAD):
            content = archive.extractfile(entry) if _is_text(entry.name, flagged) else None
            member = Member(posixpath.normpath(entry.name), entry.size, offset=entry.offset)
            found[member] = content.read(_LARGEST_LABELS) if content else b""
    return found


def _staged_head(archive: archives.Archive, flagged: set[str]) -> dict[Member, bytes]:
    """The same, of an archive that has been gone through already."""
    found, members = {}, archive.directory.members
    for name in itertools.islice(itertools.filterfalse(_is_hidden, members), _HEAD):
        member, path = members[name]._replace(name=name), storage.join(archive.path, name)
        is_read = _is_text(name, flagged) and member.offset >= 0 and not member.fault
        found[member] = storage.read(path, 0, _LARGEST_LABELS) if is_read else b""
    # Only the images' names show where a key with dots in it ends.
    pictures = filter(vocabulary.names_an_image, members)
    return {members[name]._replace(name=name): b"" for name in pictures} | found


def _mark(shard: str, source: str) -> str:
    """A shard's name, after any of its folders that the source's path doesn't spell out."""
    pairs = itertools.zip_longest(shard.split("/")[:-1], source.split("/"))
    folders = [own for own, given in itertools.dropwhile(lambda p: p[0] == p[1], pairs) if own]
    return "-".join([*folders, archives.SUFFIX.sub("", storage.name(shard))])


def _is_hidden(name: str) -> bool:
    return any(map(is_clutter, set(name.split("/")) - {".", ".."}))


class WebDatasetSource(ShardedSource):
    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        files, beside = (source := cls(spec, "image")).shards()
        if not files and _RANGE.search(spec.path) and _is_tar(spec.path):
            pattern = _RANGE.sub("*", spec.shown)
            raise InputError(f"a range in braces isn't read\n  give a quoted glob: '{pattern}'")
        if spec.options.source.images or not files:
            return None
        is_one = files[0].path == spec.path or archives.holding(spec.path)
        if is_one or any(vocabulary.names_an_image(other.entry) for other in beside):
            return source if source._is_plainly_one() else None
        shard_set.check_one_dataset(spec, [file.path for file in files])
        return source

    def shards(self) -> shard_set.ShardFiles:
        if not (archive := archives.holding(self.spec.path)):
            return shard_set.find_shards(self.spec, _is_tar)
        # A whole archive may have been narrowed to its wrapping folder.
        is_whole = self.spec.path in (archive.path, folder_files.unwrapped(archive.path))
        return shard_set.ShardFiles([archive.file] if is_whole and not archive.is_zip else [], [])

    def _is_plainly_one(self) -> bool:
        """It may as well be a packed folder, with JSON about boxes beside each image."""
        given = self.spec.options.source
        if given.labels_from_paths or not (heads := self.heads()):
            return False
        is_filled, flagged = heads[0].cells != "", (*given.label_column, *given.keep_columns)
        return is_filled[_class_columns(is_filled.columns)].any(axis=1).mean() >= 0.5 or any(
            name in flagged or vocabulary.key(name) in vocabulary.LABEL_COLUMNS
            for name in is_filled.columns[is_filled.mean() >= 0.5]
        )

    def heads(self) -> list[ShardScan]:
        path, flagged = self.shards().files[0].path, _flagged(self.spec.table_options)
        archive = archives.holding(self.spec.path)
        head = _staged_head(archive, flagged) if archive else _head(path, flagged)
        # Unsorted, a packed folder has an image's labels anywhere, so its head shows them apart.
        labels = ({f: m for f, m in one.items() if _is_text(f, flagged)} for one in _samples(head))
        scan = self._scan(path, "", list(labels), head.__getitem__)
        return [scan] if len(scan.cells) else []

    def own_label(self, names: list[str], scans: Sequence[ShardScan]) -> str | None:
        found = [_CLASS] if _CLASS in names else _class_columns(names)
        return found[0] if len(found) == 1 else None

    def check(self) -> None:
        try:
            super().check()
        except InputError:  # other shards may clear the doubt, and only this run pays for that
            self.rows([self.scan(file) for file in self.partitions()])

    def partitions(self) -> list[FileInfo]:
        return self.shards().files

    def scan(self, partition: FileInfo) -> ShardScan:
        spec = self.spec
        # A process keeps what `holding` gives, which for many shards would add up. But without
        # a scratch folder, a stage lasts only as long as its archive is kept.
        kept = archives.holding(spec.path if spec.scratch else partition.path)
        archive = kept or archives.Archive(partition)
        directory = archive.stage(spec.scratch, spec.options.limits.max_file_size)
        with storage.open_read(directory.container) as stream:

            def read(member: Member) -> bytes:
                stream.seek(member.offset)
                data, packing = stream.read(member.length), member.packing
                return unpack(data, packing, member.size, archive.path) if packing else data

            samples = _samples(directory.entries)
            scan = self._scan(partition.path, directory.container, samples, read)
        return scan.in_work_file(spec.work)

    def _scan(self, path: str, container: str, samples: list[_Sample], read: _Read) -> ShardScan:
        shown, flagged = storage.shown(path), _flagged(self.spec.table_options)
        mark, lines, located, left = unused.storable(_mark(path, self.spec.path)), [], [], []
        for sample in samples:
            seen = {field: one for field, one in sample.items() if not _is_hidden(one.name)}
            image = self._image_field(seen, shown)
            texts = [f for f in seen if f != image and (_has_labels(f) or f in flagged)]
            for field, member in sample.items():
                if field != image and field not in texts:
                    why = _OTHER_IMAGE if vocabulary.names_an_image(member.name) else _NOT_USED
                    why = why if field in seen else (unused.HIDDEN, IS_CLUTTER)
                    left.append(unused.Unused(f"{shown}/{member.name}", *why))
            if image or texts:
                cells, fault = _cells({field: sample[field] for field in texts}, read)
                lines.append(cells)
                located.append(_located(sample[image or texts[0]], bool(image), fault))
        table, floats = cell_table.spelled(lines)
        images = pd.DataFrame(located).assign(path=container, mark=mark)
        return ShardScan(path, table, images, floats, unused=left)

    def _image_field(self, sample: _Sample, shard: str) -> str | None:
        found = [field for field in sample if vocabulary.names_an_image(sample[field].name)]
        if flagged := self.spec.options.source.image_column:
            return flagged.lower() if flagged.lower() in sample else None
        if len(found) > 1:
            raise InputError(
                f"can't tell which member of {shard} is the image: it could be "
                f"{listed(sample[field].name for field in found)}\n"
                f"  give the end of its name, as in --image-column {min(found, key=len)}"
            )
        return found[0] if found else None

    def rows(self, scans: Sequence[ShardScan]) -> SourceRows:
        images, shown = pd.concat(scan.images for scan in scans), self.spec.shown
        fates = set(images["reject_kind"].unique())
        if (flagged := self.spec.options.source.image_column) and fates == {unused.MISSING}:
            raise InputError(
                f"no member of {shown} ends in .{flagged}, which --image-column names\n"
                "  give the end of the images' names, as in --image-column jpg"
            )
        if fates == {unused.BAD_ROW}:  # which leaves no column to choose
            raise InputError(f"no labels in {shown} can be read\n  {images['reason'].iloc[0]}")
        return super().rows(scans)


def _cells(members: _Sample, read: _Read) -> tuple[dict[str, Any], str]:
    """A sample's columns, and why they can't all be read. A JSON object gives one for each key."""
    cells: dict[str, Any] = {}
    for field, member in sorted(members.items(), key=lambda one: not one[0].endswith(_JSON)):
        if member.fault or member.offset < 0 or member.size > _LARGEST_LABELS:
            too_large = f"it's over the limit of {_LARGEST_LABELS:,} bytes for labels"
            return cells, f"{member.name} can't be read: {member.fault or too_large}"
        try:
            text = read(member).decode("utf-8-sig")
            value = json.loads(text) if field.endswith(_JSON) else text.strip()
        except (ValueError, RecursionError) as error:
            return cells, f"{member.name} can't be read: {error}"
        cells |= value if isinstance(value, dict) else {field: value}
    return cells, ""


def _located(member: Member, is_image: bool, fault: str) -> dict[str, Any]:
    kind, reason = (unused.BAD_ROW, fault) if fault else ("", "")
    if not is_image:
        kind, reason = unused.MISSING, "its shard has no image of that name"
    elif member.fault:
        kind, reason = unused.UNUSABLE, member.fault
    return {
        "image_name": unused.storable(member.name),
        "source_offset": max(member.offset, 0),  # without one it's too large, and never read
        "source_length": member.length,
        "wrapping": member.packing and f"{archived.WRAPPER}:{member.packing}",
        "size": member.size if is_image else -1,
        "stamp": member.stamp,
        "reject_kind": kind,
        "reason": unused.storable(reason),
    }
