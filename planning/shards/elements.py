"""What travels from AssignFolds to the sink: pieces, then their images, then receipts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foldpack.planning.work_files import RowRange
from foldpack.records.annotations import Annotation
from foldpack.records.format.manifest import Feature, Manifest, Schema
from foldpack.records.images import Picture
from foldpack.records.locator import Locator


@dataclass(frozen=True)
class Span:
    """Consecutive positions in one shard."""

    shard: str  # a hash of all that decides the shard's bytes
    shard_length: int
    start: int
    stop: int


@dataclass(frozen=True)
class OldRecords:
    """How to read records of the previous version."""

    folder: str
    schema: Schema
    compression: str | None


@dataclass(frozen=True)
class Batch:
    """What the rows of a piece share."""

    span: Span
    split: str
    is_copies: bool
    schema: Schema
    class_ids: dict[str, int]  # of the labels in this piece, as spelled
    annotation: Annotation
    columns: tuple[Feature, ...]  # those of the schema that are kept, or that steps add
    absent: frozenset[str]  # the features that these records go without
    old: OldRecords | None = None
    class_names: dict[str, str] = field(default_factory=dict)  # of the same labels
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)  # the manifest's


@dataclass(frozen=True)
class Piece:
    """A unit of work. It only says where its rows are, so it can cross a shuffle."""

    span: Span
    rows: RowRange
    split: str
    is_copies: bool
    draft: Manifest
    kept: Sequence[str]  # the features that --keep-columns adds
    old: OldRecords | None


class Placement(NamedTuple):
    """One row of a piece. A tuple, since a million of them are made."""

    position: int
    action: int
    image_name: str
    label: str
    detail: str
    outcome: str  # the previous version's, until its label has been moved
    reads: str  # the previous version's, until the steps have run
    source_name: str
    path: str
    source_offset: int
    source_length: int
    wrapping: str
    size: int
    sha256: str
    crc32c: int  # of the bytes that this run hashed, which is a tenth of the work to check
    flawless: bool  # those bytes, as their fingerprint's decoding showed
    old_shard: str
    old_split: str
    old_offset: int
    old_length: int
    height: int
    width: int
    cells: str  # for steps
    kept: tuple[Any, ...]  # the values of its batch's `columns`

    @property
    def source(self) -> Locator:
        return Locator(self.path, self.source_offset, self.source_length, self.wrapping, self.size)


class EncodedImage(NamedTuple):
    """An image as it will be stored."""

    data: bytes
    height: int
    width: int


class SerialisedExample(NamedTuple):
    """A serialised tf.train.Example."""

    payload: bytes
    height: int
    width: int


class Rejection(NamedTuple):
    kind: str
    reason: str


@dataclass(frozen=True, slots=True)
class Item:
    """One image on its way."""

    batch: Batch
    placement: Placement
    content: Picture | EncodedImage | SerialisedExample | Rejection
    sha256: str  # of the source image
    decoded: bool  # in this run


@dataclass(frozen=True)
class Receipt:
    """Says that a span is written, to the work files whose names start with `stem`."""

    span: Span
    stem: str
