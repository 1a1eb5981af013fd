"""Writing one file of records."""

import hashlib
import struct
import zlib

from foldpack.records import storage
from foldpack.records.format import framing

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name and no time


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
        record = framing.frame(payload)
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
