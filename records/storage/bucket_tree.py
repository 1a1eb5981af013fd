"""One listing of a bucket's folder, packed to answer look-ups without requests."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterable

from foldpack.records.storage.store import FileInfo, Listing, Tree

_FACTS = struct.Struct("<qdH")  # size, time, and the length of the name


def is_placeholder(path: str) -> bool:
    """Whether an object only stands for a folder, as the console and Hadoop make them."""
    return path.endswith(("/", "_$folder$"))


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


class BucketTree:
    """Takes 27 bytes for each object, besides its name, stamp and checksum."""

    def __init__(self, folder: str, objects: Iterable[FileInfo], outside: Tree) -> None:
        self._prefix = folder.rstrip("/") + "/"
        self._outside = outside
        self._packed, self._starts = bytearray(), array("Q")
        last, in_order = b"", True
        for file in objects:
            name = _encoded(file.path[len(self._prefix) :])
            last, in_order = name, in_order and name >= last
            self._starts.append(len(self._packed))
            self._packed += _FACTS.pack(file.size, file.modified, len(name)) + name
            self._packed += f"{file.checksum} {file.stamp}\n".encode()
        self._count = len(self._starts)
        if not in_order:  # Google and Amazon list in the names' byte order, but not all others do
            order = sorted(range(self._count), key=self._name)
            self._starts = array("Q", (self._starts[number] for number in order))

    def _name(self, number: int) -> bytearray:
        start = self._starts[number] + _FACTS.size
        return self._packed[
            start : start + _FACTS.unpack_from(self._packed, start - _FACTS.size)[2]
        ]

    def _first_from(self, name: bytes | bytearray) -> int:
        return bisect_left(range(self._count), bytearray(name), key=self._name)

    def stat(self, path: str) -> FileInfo | None:
        if not path.startswith(self._prefix):
            return self._outside.stat(path)
        name = _encoded(path[len(self._prefix) :])
        number = self._first_from(name)
        if number == self._count or self._name(number) != name or is_placeholder(path):
            return None
        size, modified, _ = _FACTS.unpack_from(self._packed, self._starts[number])
        start = self._starts[number] + _FACTS.size + len(name)
        marks = self._packed[start : self._packed.index(b"\n", start)].decode()
        checksum, _, stamp = marks.partition(" ")
        return FileInfo(path, size, stamp, checksum, modified)

    def children(self, folder: str) -> Listing:
        inside = folder.rstrip("/") + "/"
        if not inside.startswith(self._prefix):
            return self._outside.children(folder)
        prefix = _encoded(inside[len(self._prefix) :])
        folders, files = [], []
        number = self._first_from(prefix)
        while number < self._count and (name := self._name(number)).startswith(prefix):
            child, slash, _ = name[len(prefix) :].partition(b"/")
            if slash:
                folders.append(child.decode())
                number = self._first_from(prefix + child + b"0")  # the character after "/"
            else:
                files.append(child.decode())
                number += 1
        return listing(folders, files)


def listing(folders: Iterable[str], files: Iterable[str]) -> Listing:
    real = (name for name in files if name and not is_placeholder(name))
    return Listing(sorted(filter(None, folders)), sorted(real))
