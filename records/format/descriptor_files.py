"""The folder descriptors/ of a version: its images' descriptors, and the links among them.

All of it goes by SHA-256, so a renamed image isn't described again. A file of descriptors never
changes, and the next version links to it as it does to an untouched shard.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.records import storage
from foldpack.records.errors import DamageError
from foldpack.records.format import index
from foldpack.records.format.framing import ShardWriter
from foldpack.records.format.manifest import Manifest, SideFile, read_manifest
from foldpack.records.format.rows import TEXT

FOLDER = "descriptors"  # descriptors of another make would need another name
CATALOGUE, LINKS = f"{FOLDER}/catalogue.parquet", f"{FOLDER}/links.parquet"
_COLUMNS: dict[str, Mapping[str, Any]] = {
    CATALOGUE: {"sha256": TEXT, "file": TEXT},  # in the order of each file's descriptors
    LINKS: {"one": TEXT, "other": TEXT, "agreement": "float64", "whole": "bool", "edit": TEXT},
}

Scratch = Callable[[str], str]  # gives a new path for a work file, from a stem
Content = bytes | Iterator[bytes]


@dataclass(frozen=True)
class PlacedFile:
    listed: SideFile  # as the manifest has it
    path: str  # in the previous version, or among the work files

    @classmethod
    def write(cls, name: str, content: Content, scratch: Scratch) -> "PlacedFile":
        with ShardWriter(path := scratch(storage.name(name))) as writer:
            for block in [content] if isinstance(content, bytes) else content:
                writer.write(block)
        return cls(SideFile(name, writer.size, writer.sha256), path)

    @classmethod
    def of_version(cls, folder: str, manifest: Manifest, name: str) -> "PlacedFile | None":
        listed = manifest.side_file(name)
        return cls(listed, storage.join(folder, name)) if listed else None

    def read(self, otherwise: str = "delete it to have its images described again") -> bytes:
        try:
            content = storage.read(self.path)
        except FileNotFoundError:
            content = b""
        if hashlib.sha256(content).hexdigest() != self.listed.sha256:
            raise DamageError(
                f"{storage.shown(self.path)} is damaged\n  restore it from a copy, or {otherwise}"
            )
        return content


@dataclass(frozen=True)
class DescriptorFiles:
    """The files by their names in a version. It holds no table, so it can cross a shuffle."""

    files: Mapping[str, PlacedFile]

    @classmethod
    def of_version(cls, folder: str | None) -> "DescriptorFiles":
        """What a version has kept and still has."""
        if not folder:
            return cls({})
        there = {file.path for file in storage.walk(storage.join(folder, FOLDER))}
        listed = read_manifest(folder).side_files
        placed = (PlacedFile(file, storage.join(folder, file.file)) for file in listed)
        files = {file.listed.file: file for file in placed if file.path in there}
        return cls(files if files.keys() >= _COLUMNS.keys() else {})

    def catalogue(self) -> pd.DataFrame:
        table = self._table(CATALOGUE)
        return table[table["file"].isin(list(self.files))].reset_index(drop=True)

    def links(self) -> pd.DataFrame:
        """The confirmed pairs, with what `descriptors.Match` says of each."""
        return self._table(LINKS)

    def with_files(self, *files: PlacedFile) -> "DescriptorFiles":
        return DescriptorFiles({**self.files, **{file.listed.file: file for file in files}})

    def with_table(self, name: str, table: pd.DataFrame, scratch: Scratch) -> "DescriptorFiles":
        typed = pa.Table.from_pandas(table.astype(_COLUMNS[name]), preserve_index=False)
        buffer = pa.BufferOutputStream()
        pq.write_table(typed.replace_schema_metadata(), buffer, compression="zstd")
        return self.with_files(PlacedFile.write(name, bytes(buffer.getvalue()), scratch))

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self.files:
            return pd.DataFrame(columns=list(_COLUMNS[name])).astype(_COLUMNS[name])
        content = pa.BufferReader(self.files[name].read())
        return index.to_frame(pq.ParquetFile(content).read(use_threads=False))


@dataclass(frozen=True)
class EditedCopies:
    """What the search for edited copies gives the plan."""

    links: pd.DataFrame
    files: tuple[PlacedFile, ...] = ()  # for the version to keep
