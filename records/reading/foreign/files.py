"""Which files a path means, and the records of each, whether it's plain, gzip or zlib."""

import functools
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing
from foldpack.records.format.manifest import read_manifest
from foldpack.records.images import BadImage
from foldpack.records.images.formats import identify
from foldpack.records.versions import finding
from foldpack.records.vocabulary import folder_split, names_an_image, split_named

_RECORD_NAME = re.compile(
    r"(\.(tfrecords?|tfrec|tfr|records?)(-\d+(-of-\d+)?)?|-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib))?$",
    re.IGNORECASE,
)
_HIDDEN = re.compile(rf"\..*|beam-temp-.*|_work|_commits|__MACOSX|.*{re.escape(storage.PARTIAL)}")
MOST_PREVIEWS = 10  # images that may lie beside the files of records
_MOST_SNIFFED = 32  # when only asking whether a source is TFRecords
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_HEAD = 4096  # holds a gzip header with a file name, and the first block's code tables
_BLOCK = 32 << 10  # zlib copies what's left of a block at each read, so it's small


def _files_in(path: str, outside: str | None) -> Iterator[str]:
    """Of a folder or a glob, apart from hidden and unfinished ones."""

    def is_wanted(path: str) -> bool:
        return path != outside and not _HIDDEN.fullmatch(storage.name(path))

    found = storage.walk(path, is_wanted) if storage.is_folder(path) else storage.glob(path)
    return filter(is_wanted, (file.path for file in found))


def _among(paths: Iterable[str]) -> list[str]:
    """The TFRecords. A file whose start is damaged counts by its name, or it would be missed."""
    paths = sorted(path for path in paths if not names_an_image(path))
    unsure = [path for path in paths if not _RECORD_NAME.search(path)]
    sniffed = storage.overlapped(starts_with_record, unsure, unsure[0]) if unsure else ()
    families = {re.sub(r"\d+", "0", path) for path in itertools.compress(unsure, sniffed)}
    return [p for p in paths if _RECORD_NAME.search(p) or re.sub(r"\d+", "0", p) in families]


def own_version(path: str) -> str | None:
    """The folder of the foldpack version that a path means. Others write manifest.json too."""
    folder = None if storage.stat(path) else finding.find_version(path)
    if folder is None or storage.stat(storage.join(folder, names.INDEX)):
        return folder
    start = storage.read(storage.join(folder, names.MANIFEST), 0, 64)
    return folder if b'"format_version"' in start else None


def find_files(path: str, outside: str | None = None) -> list[str]:
    """The TFRecord files that a path means, sorted. A folder `outside` isn't entered."""
    shown = storage.shown(path)
    if storage.stat(path):
        start = storage.read(path, 0, 8)  # even damage leaves some of a length's zero bytes
        may_be = _among([path]) or not (names_an_image(path) or (start and all(start)))
        found, cause = [path] if may_be else [], f"{shown} isn't a TFRecord file"
    elif storage.is_folder(path):
        found, cause = _among(_files_in(path, outside)), f"there are no TFRecords in {shown}"
    elif matches := list(_files_in(path, outside)):
        found, cause = _among(matches), f"none of the files that match {shown} is a TFRecord"
    else:
        raise InputError(f"no file or folder matches {shown}\n  check the path")
    if not found:
        raise InputError(
            f"{cause}\n  give a TFRecord file, a folder of them, or a quoted glob: 'data/*.tfrec'"
        )
    return found


def find_all(paths: Sequence[str]) -> list[str]:
    """Like `find_files`, for what a shell makes of a glob: other files in it are passed over."""
    files = {path for path in paths if storage.stat(path)}
    found = _among(files)
    for path in paths:
        if folder := own_version(path):
            found += [storage.join(folder, shard.file) for shard in read_manifest(folder).shards]
        elif path not in files:
            found += find_files(path)
    if not found:
        raise InputError(f"none of these {len(paths):,} files is a TFRecord")
    return list(dict.fromkeys(found))


def holds_tfrecords(path: str, outside: str | None = None) -> bool:
    """Whether a source is TFRecords, rather than a table or images. Quick for those too."""
    if storage.stat(path):
        return bool(_among([path]))
    others, seen, is_folder = [], 0, storage.is_folder(path)
    for file in _files_in(path, outside):
        if not names_an_image(file):
            others.append(file)
        elif is_folder and (storage.parent(file) != path or (seen := seen + 1) > MOST_PREVIEWS):
            return False
    unknown = sorted(file for file in others if not _RECORD_NAME.search(file))
    if len(unknown) == len(others) and not _among(unknown[:_MOST_SNIFFED]):
        return False
    # Scanners name their files in any way, so beside TFRecords the others' content counts.
    sample = unknown[:: len(unknown) // _MOST_SNIFFED + 1] if is_folder else []
    found = list(filter(_is_image, sample))
    return len(found) <= MOST_PREVIEWS and all(storage.parent(f) == path for f in found)


def _is_image(path: str) -> bool:
    try:
        return bool(identify(storage.read(path, 0, 512)))
    except BadImage:
        return False


@functools.lru_cache(maxsize=64)  # it's asked for each record
def split_of_file(path: str) -> str:
    """The split that a file's name gives, or else its folder's."""
    folder = storage.name(storage.parent(path))
    return split_named(storage.name(path)) or folder_split(folder) or ""


def _compression(head: bytes) -> str | None:
    if framing.is_header(head):  # first, as a record's length can spell either signature
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = len(head) > 2 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib else None


def compression_of(path: str) -> str | None:
    """Return gzip, zlib or None, by content."""
    return _compression(storage.read(path, 0, framing.HEADER))


def starts_with_record(path: str) -> bool:
    head = storage.read(path, 0, _HEAD)
    if compression := _compression(head):
        try:
            head = zlib.decompressobj(_WINDOW_BITS[compression]).decompress(head, framing.HEADER)
        except zlib.error:
            return False
    return framing.is_header(head)


class _Inflated:
    """Inflates no further than it's read, so that damage shows at the record that has it.

    The standard library's reader works ahead, and has no counterpart for zlib.
    """

    def __init__(self, stream: BinaryIO, compression: str) -> None:
        self._stream = stream
        self._bits = _WINDOW_BITS[compression]
        self._inflater = zlib.decompressobj(self._bits)

    def read(self, size: int, /) -> bytes:
        parts = []
        while size:
            if not self._inflater.eof:
                data = self._inflater.unconsumed_tail or self._stream.read(_BLOCK)
            elif data := self._inflater.unused_data or self._stream.read(_BLOCK):
                self._inflater = zlib.decompressobj(self._bits)  # files joined with cat
            else:
                break
            parts.append(self._inflater.decompress(data, size))
            size -= len(parts[-1])
            if not (data or parts[-1] or self._inflater.eof):
                raise EOFError
        return b"".join(parts)


def read_file(path: str) -> Iterator[tuple[int, bytes]]:
    """Yield each record's offset (once decompressed) and payload. Damage raises DamageError."""
    name = storage.shown(path)
    number = end = 0
    with storage.open_read(path) as stream:
        compression = _compression(stream.read(framing.HEADER))
        stream.seek(0)
        try:
            source = _Inflated(stream, compression) if compression else stream
            for offset, payload in framing.read_records(source, name):
                yield offset, payload
                number += 1
                end = offset + framing.HEADER + len(payload) + framing.FOOTER
        except (EOFError, zlib.error) as error:
            what = "is cut short" if isinstance(error, EOFError) else "is damaged"
            raise DamageError(
                f"{name}: record {number} at offset {end}: the {compression} stream {what}"
            ) from None
