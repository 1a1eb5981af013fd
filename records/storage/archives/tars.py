"""Tar archives, which have no directory: listing one means going through all of it."""

import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO, Self, cast

from foldpack.records.storage.archives.member import LINK, Member, MovedError
from foldpack.records.storage.store import Upload

FAULTS = (tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)
TAIL = b""
_BLOCK = 1 << 20


class _Entry(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end, which would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the mark that ends an archive
                raise
            raise tarfile.ReadError(error) from None


def members(
    stream: BinaryIO, stamp: str, stage: Callable[[], Upload], largest: float
) -> Iterator[Member]:
    """List a tar. A compressed one has no ranges to read, so its members go to `stage()`."""
    archive: Any = tarfile.open(fileobj=stream, tarinfo=_Entry, encoding="utf-8")  # noqa: SIM115
    staged, written = None if archive.fileobj is stream else stage(), 0
    while entry := archive.next():
        archive.members.clear()
        if entry.isdir():
            continue
        if fault := _fault(entry):
            yield Member(entry.name, fault=fault)
        elif not staged:
            # A member's own time won't do as its stamp: many tools give all of them the same one.
            length = entry.offset_data + entry.size - entry.offset
            yield Member(entry.name, entry.size, stamp, entry.offset, length, f"tar:{entry.name}")
        elif entry.size > largest:
            yield Member(entry.name, entry.size, stamp)
        else:
            content, crc = archive.extractfile(entry), 0
            while block := content.read(_BLOCK):
                crc = zlib.crc32(block, crc)
                staged.write(block)
            yield Member(entry.name, entry.size, f"{crc:08x}", written, entry.size)
            written += entry.size
    while block := archive.fileobj.read(_BLOCK):  # which also checks a compressed one's checksum
        if block.strip(b"\0"):
            raise tarfile.ReadError("there is more after the mark of its end")


def _fault(entry: tarfile.TarInfo) -> str:
    if entry.issym() or entry.islnk():
        return LINK
    if entry.issparse():
        return "it's stored as a sparse file: pack it again without --sparse"
    return "" if entry.isreg() else "it's a named pipe or a device, not a file"


def open_member(stream: BinaryIO, name: str, size: int) -> IO[bytes]:
    try:
        archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
    except FAULTS as error:
        raise MovedError from error
    if not (entry := archive.next()) or (entry.name, entry.size, _fault(entry)) != (name, size, ""):
        raise MovedError
    return cast(IO[bytes], archive.extractfile(entry))
