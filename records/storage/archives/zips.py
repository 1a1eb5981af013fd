"""Zip archives, whose directory says where each member is."""

import io
import stat
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, BinaryIO

from foldpack.records.storage.archives.member import LINK, Member, MovedError, SplitError

FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)
# An empty directory. With it after one member's range, zipfile opens that range as an archive.
TAIL = bytes(20) + b"PK\x05\x06" + bytes(18)
_ENCRYPTED, _UTF8 = 0x1, 0x800
_SPLIT_MARK = 4  # bytes that some tools put before the first member
_LONGEST_HEADER = 30 + 2 * 0xFFFF


def members(stream: BinaryIO) -> Iterator[Member]:
    size = stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    if any(entry.volume for entry in entries):
        raise SplitError
    # In a cut archive, zipfile may find the directory of a zip that is only a member.
    if entries and not 0 <= entries[0].header_offset <= _SPLIT_MARK:
        raise zipfile.BadZipFile("its directory doesn't describe its start")
    ends = [*(entry.header_offset for entry in entries[1:]), size]
    for entry, end in zip(entries, ends, strict=False):
        if (name := _name(entry)).endswith("/"):
            continue
        start = entry.header_offset
        length = max(0, min(end - start, _LONGEST_HEADER + entry.compress_size))
        facts = entry.compress_type, entry.compress_size, entry.CRC, entry.orig_filename
        packing = "zip:{}:{}:{}:{}".format(*facts)
        yield Member(
            name, entry.file_size, f"{entry.CRC:08x}", start, length, packing, _fault(entry)
        )


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8 and name == entry.orig_filename:
        # Finder and `zip` write UTF-8 without saying so, which zipfile takes for code page 437.
        name = name.encode("cp437").decode(errors="surrogateescape")
    return name.replace("\\", "/")  # as PowerShell writes them


def _fault(entry: zipfile.ZipInfo) -> str:
    if stat.S_ISLNK(entry.external_attr >> 16):
        return LINK
    if entry.flag_bits & _ENCRYPTED:
        return "it's encrypted: pack it again without a password"
    # zipfile unpacks its other methods with no bound, so a false size could use up the memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return f"it's compressed by method {entry.compress_type}: pack it again with Deflate"
    return ""


def open_member(stream: BinaryIO, detail: str, size: int) -> IO[bytes]:
    *numbers, name = detail.split(":", 3)
    entry = zipfile.ZipInfo(name)
    entry.compress_type, entry.compress_size, entry.CRC = map(int, numbers)
    entry.header_offset, entry.file_size = 0, size
    try:
        return zipfile.ZipFile(stream).open(entry)
    except FAULTS as error:
        raise MovedError from error
