"""Where an image's bytes are."""

from typing import TYPE_CHECKING, NamedTuple

from foldpack.records import storage
from foldpack.records.errors import UnusableError

if TYPE_CHECKING:
    import pyarrow as pa

# The columns that hold a locator in a table of rows, in the order of its fields.
LOCATOR_COLUMNS = ("path", "source_offset", "source_length", "wrapping", "size", "stamp")


class Locator(NamedTuple):
    """A file, a range in one, or an image wrapped in either. A tuple, since millions are made."""

    path: str
    offset: int = -1  # with `length`, the range; -1 for the whole file
    length: int = -1
    # If the bytes hold more than the image: "SOURCE:DETAIL", where that kind of source knows
    # from the detail how to take the image out.
    wrapping: str = ""
    size: int = -1  # of the image
    stamp: str = ""  # changes whenever the image may have

    def read(self) -> bytes | None:
        """The file's or the range's bytes. None if the file has gone, or can't be used."""
        try:
            if self.offset < 0:
                return storage.read(self.path)
            return storage.read(self.path, self.offset, self.length)
        except FileNotFoundError:
            return None

    def why_unread(self) -> str:
        """The reason for which `read` gave None."""
        try:
            storage.read(self.path, 0, 1)
        except FileNotFoundError as error:
            if isinstance(error, UnusableError):
                return error.reason
        return "the file vanished during the run"

    @property
    def extent(self) -> tuple[str, int, int]:
        """The path, offset and length that `read` asks for."""
        return self.path, max(self.offset, 0), self.size if self.offset < 0 else self.length


def locators(rows: "pa.Table") -> list[Locator]:
    columns = (
        rows[name].fill_null(blank).to_pylist()
        for name, blank in zip(LOCATOR_COLUMNS, Locator(""), strict=True)
    )
    return list(map(Locator._make, zip(*columns, strict=True)))
