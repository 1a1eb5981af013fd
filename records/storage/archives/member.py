"""One entry of an archive, whatever its format."""

from typing import NamedTuple

LINK = "it's a link, and links in an archive aren't followed"


class Member(NamedTuple):
    name: str
    size: int = 0
    stamp: str = ""
    offset: int = -1  # with `length`, the range that holds it; -1 if it was too large to stage
    length: int = -1
    packing: str = ""  # "FORMAT:DETAIL", for taking it out of that range; "" if it is the range
    fault: str = ""  # why it can't be used


class MovedError(Exception):
    """A range doesn't hold the member that it should."""


class SplitError(Exception):
    """The file is only the last part of an archive."""
