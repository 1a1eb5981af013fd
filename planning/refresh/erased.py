"""The list that keeps erased images out. It holds only salted hashes, which it calls marks."""

import dataclasses
import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from foldpack.planning.queries import Query, Rows, query
from foldpack.planning.sources import unused
from foldpack.records import names
from foldpack.records.format.descriptor_files import PlacedFile
from foldpack.records.versions import finding

# What a mark is of. The first three are columns, and a WORDS mark is of a name inside other text.
ID, GROUP, BYTES, WORDS = "image_name", "group", "sha256", "words"
HIDDEN = "(erased)"
ENTRY = unused.Unused(HIDDEN, "erased", "foldpack erase took it out")
_DIGITS, _MOST_WORDS = 20, 16


@dataclass(frozen=True)
class Erased:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    marks: frozenset[str] = frozenset()

    @classmethod
    def of_version(cls, folder: str | None) -> Self:
        file = folder and PlacedFile.of_version(folder, finding.manifest_of(folder), names.ERASED)
        if not file:
            return cls()
        salt, *marks = file.read("the erased images would come back").decode().split()
        return cls(salt, frozenset(marks))

    def to_bytes(self) -> bytes:
        return "\n".join([self.salt, *sorted(self.marks), ""]).encode()

    def _mark(self, kind: str, value: str) -> str:
        return hashlib.sha256(f"{self.salt}:{kind}:{value}".encode()).hexdigest()[:_DIGITS]

    def has(self, kind: str, value: str) -> bool:
        return self._mark(kind, value) in self.marks

    def adding(self, kind: str, values: Iterable[str]) -> Self:
        marks = {self._mark(kind, value) for value in values if value}
        return dataclasses.replace(self, marks=self.marks | marks)

    def marking(self, rows: Rows, columns: Iterable[str] = (ID, GROUP, BYTES)) -> Query:
        """The rows with the flag `is_erased`."""
        tests = (
            f"""left(sha256($salt || ':{name}:' || "{name}"), {_DIGITS}) IN (FROM marks)"""
            for name in columns
        )
        return query(
            f"SELECT *, coalesce({' OR '.join(tests)}, false) AS is_erased FROM rows",
            rows=rows,
            salt=self.salt,
            marks=pa.table({"mark": pa.array(self.marks, pa.string())}),
        )

    def hide(self, text: str) -> str:
        """A message or a path, without the erased names in it."""
        words = list(re.finditer(r"[^\W_]+", text)) if self.marks else []
        for at, first in enumerate(words):
            for last in reversed(words[at : at + _MOST_WORDS]):
                if self.has(WORDS, text[first.start() : last.end()]):
                    return text[: first.start()] + HIDDEN + self.hide(text[last.end() :])
        return text

    def hiding(self, ids: Iterable[str], groups: Iterable[str]) -> Self:
        """Have `hide` know these, and the stems that the images' other files are named after."""
        stems = {id_: re.sub(r"(?s)^.*[/\\]|\.\w+$", "", id_) for id_ in ids}
        found = (*stems, *groups, *(stem for stem in stems.values() if len(stem) > 4))
        words = (re.sub(r"^[\W_]+|[\W_]+$", "", name) for name in found)
        # A short number would be found in any count.
        return self.adding(WORDS, (name for name in words if not re.fullmatch(r"\d{1,3}", name)))
