"""Reading and writing TFRecord files: each length, its checksum, a payload, its checksum."""

import gzip
import hashlib
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol, cast

import google_crc32c

from foldpack.records import storage
from foldpack.records.errors import DamageError

HEADER, FOOTER = 12, 4
LARGEST = 2**31  # protobuf's limit on a message

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_STEP = 16 << 20
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name and no time


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    length = _LENGTH.pack(len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def is_header(data: bytes) -> bool:
    """Whether data starts with a record's length and that length's checksum."""
    return len(data) >= HEADER and _checksum(data[:8]) == data[8:HEADER]


def unframe(record: bytes, compression: str | None = None) -> bytes:
    """Return the payload of the bytes that an index's offset and length give."""
    if compression:
        try:
            record = zlib.decompressobj(-zlib.MAX_WBITS).decompress(record, LARGEST)
        except zlib.error:
            raise DamageError("the record doesn't decompress") from None
    payload = record[HEADER:-FOOTER]
    if not is_header(record) or _LENGTH.unpack_from(record)[0] != len(payload):
        raise DamageError("the record's length is damaged")
    if _checksum(payload) != record[-FOOTER:]:
        raise DamageError("the record fails its checksum")
    return payload


def read_records(
    stream: Readable,
    name: str,
    on_damage: Callable[[DamageError], object] | None = None,
    compression: str | None = None,
) -> Iterator[tuple[int, bytes]]:
    """Yield each record's offset and payload from a buffered stream, checking both checksums.

    A damaged payload doesn't hide the records after it. With `on_damage` it is reported there,
    and then yielded as it is.
    """
    offset = number = 0
    if compression:
        stream = gzip.GzipFile(fileobj=cast(BinaryIO, stream), mode="rb")

    def damage(what: str) -> DamageError:
        return DamageError(f"{name}: record {number} at offset {offset} {what}")

    try:
        while header := stream.read(HEADER):
            if len(header) < HEADER:
                raise damage("is cut short")
            if not is_header(header):
                raise damage("has a length that fails its checksum")
            (length,) = _LENGTH.unpack_from(header)
            if length > LARGEST:
                raise damage(f"claims an impossible {length:,} bytes")
            payload = stream.read(length) if length <= _STEP else _read_in_steps(stream, length)
            footer = stream.read(FOOTER)
            if len(payload) < length or len(footer) < FOOTER:
                raise damage("is cut short")
            if _checksum(payload) != footer:
                if on_damage is None:
                    raise damage("fails its checksum")
                on_damage(damage("fails its checksum"))
            yield offset, payload
            offset += HEADER + length + FOOTER
            number += 1
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        if not compression:
            raise
        raise damage(f"doesn't decompress: {error}") from None


def _read_in_steps(stream: Readable, length: int) -> bytes:
    """A length that lies costs no more memory than the file really holds."""
    blocks = []
    while length and (block := stream.read(min(length, _STEP))):
        blocks.append(block)
        length -= len(block)
    return b"".join(blocks)


class ShardWriter(storage.Upload):
    """Streams records to a file that appears on `commit`, counting and hashing as it goes.

    Under gzip the file is one ordinary stream, but the compressor is reset after each record,
    so a refresh can copy a record without reading those before it.
    """

    def __init__(self, path: str, compression: str | None = None) -> None:
        self.size = self.records = 0
        self._upload = storage.create(path)
        self._digest = hashlib.sha256()
        self.crc32c = storage.Crc32c()
        self._deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS) if compression else None
        self._plain_crc = self._plain_size = 0
        if compression:
            self.write(_GZIP_HEADER)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def add(self, payload: bytes) -> tuple[int, int]:
        """Append a record. Return its offset and length in the file."""
        record = frame(payload)
        if self._deflate:
            self._plain_crc = zlib.crc32(record, self._plain_crc)
            self._plain_size += len(record)
            record = self._deflate.compress(record) + self._deflate.flush(zlib.Z_FULL_FLUSH)
        self.write(record)
        self.records += 1
        return self.size - len(record), len(record)

    def write(self, data: bytes) -> None:
        self._upload.write(data)
        self._digest.update(data)
        self.crc32c.update(data)
        self.size += len(data)

    def commit(self) -> None:
        if self._deflate:
            trailer = struct.pack("<II", self._plain_crc, self._plain_size & 0xFFFFFFFF)
            self.write(self._deflate.flush() + trailer)
        self._upload.commit()

    def abort(self) -> None:
        self._upload.abort()
