"""The columns of each step's work files. What a row lacks is null.

`seq` is a row's place among all that were read. It ties a result to its row, and gives the order.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from foldpack.records.format import index
from foldpack.records.format.rows import SOURCE_COLUMNS, TEXT
from foldpack.records.locator import LOCATOR_COLUMNS

_TEXT, _NUMBER, _FLAG = pa.large_string(), pa.int64(), pa.bool_()


def _of(kind: pa.DataType, *names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names]


def _from(schema: pa.Schema, *names: str) -> list[pa.Field]:
    return [schema.field(name) for name in names]


# What a source says of each row. `kept` has its cells of --keep-columns, in the features' order.
SOURCE_ROWS = pa.schema(
    [
        ("seq", _NUMBER),
        *(
            (name, _TEXT if kind == TEXT else pa.type_for_alias(kind))
            for name, kind in SOURCE_COLUMNS.items()
        ),
        ("kept", pa.list_(_TEXT)),
        ("place", _NUMBER),  # of its line in `SourceRows.bulk`
        ("cells", _TEXT),  # all its other cells as JSON, for steps
        ("presumed_empty", _FLAG),  # if only --unannotated says that the image has no object
    ]
)

# What a scan leaves in a work file, rather than have one process hold it.
BULK = pa.schema(_from(SOURCE_ROWS, *LOCATOR_COLUMNS, "checksum", "sha256", "detail"))

# The entries of some folders. One that can't be read has a `reject_kind`, and no size.
FILES = pa.schema(_from(SOURCE_ROWS, "path", "size", "stamp", "checksum", "reject_kind", "reason"))

# What the previous version's index says of the same id.
HISTORY = [
    field.with_name(f"old_{field.name}")
    for field in index.ARROW_SCHEMA
    if field.name not in ("image_name", "origin", "duplicate_set", "source_name", "phash")
]

# `unread` marks the files that have to be hashed.
MATCHED_ROWS = pa.schema([*SOURCE_ROWS, *HISTORY, ("unread", _FLAG)])

# Each is `hashing.stable_hashes` of the id, for the purpose that it's named after.
ID_HASHES = _of(pa.uint64(), "fold_hash", "order_hash", "position_hash", "sample_hash")
# If this run hashed the file: its bytes' checksum, and that the fingerprint found no fault in them.
AS_HASHED = [pa.field("crc32c", _NUMBER), pa.field("flawless", _FLAG)]
HASHED_ROWS = pa.schema(
    [
        *SOURCE_ROWS,
        *HISTORY,
        *ID_HASHES,
        ("kept_hash", _TEXT),
        ("outdated", _FLAG),
        ("renamed_from", _TEXT),
        *AS_HASHED,
    ]
)

# The rows that get a record, shard by shard, and each in its position.
_CHANGES = _of(_FLAG, "had_record", "edited", "relabelled", "fresh")
_OF_THE_RECORD = ("split", "shard", "offset", "length", "height", "width", "outcome", "reads")
_ONLY_FOR_READING = ("own_number", "presumed_empty", "place", "reject_kind", "reason")
_ONLY_FOR_PLACING = ("seq", "given_split", "time")
_SPENT = _ONLY_FOR_READING + _ONLY_FOR_PLACING
PLANNED_ROWS = pa.schema(
    [
        *(field for field in SOURCE_ROWS if field.name not in _SPENT),
        *(field for field in HISTORY if field.name.removeprefix("old_") in _OF_THE_RECORD),
        *_CHANGES,
        *_from(index.ARROW_SCHEMA, "split", "duplicate_set", "kept_hash", "source_name"),
        *_of(_NUMBER, "action", "shard_number"),
        *AS_HASHED,
        ("rank", pa.uint64()),  # which orders a shard's rows
    ]
)

# What became of each row of a piece. One that turned out bad has no offset.
OUTCOMES = pa.schema(
    [
        *_of(_NUMBER, "offset", "length", "height", "width", "size"),
        *_of(_TEXT, "sha256", "reject_kind", "reason", "decoded_by", index.OUTCOME, index.READS),
    ]
)

# The index's rows, before the shards have their names. `position` counts through all the shards.
STORED_ROWS = pa.schema(
    [
        *(field for field in index.ARROW_SCHEMA if field.name not in ("shard", "status", "phash")),
        *_CHANGES,
        *_of(_NUMBER, "position", "shard_number", "row"),
        *_of(_TEXT, "old_split", "decoded_by"),
    ]
)

# The tables that a version has beside its records.
REJECTED = pa.schema(
    [
        *_from(SOURCE_ROWS, "seq", "image_name", "origin", "row", "reject_kind", "reason"),
        _CHANGES[3],
    ]
)
ABSENT = pa.schema([("seq", _NUMBER), *index.ARROW_SCHEMA])
UNUSED = pa.schema([("seq", _NUMBER), *_of(_TEXT, "entry", "kind", "reason")])
DUPLICATES = pa.schema(
    [
        *_of(_NUMBER, "seq", "set"),
        *_of(_TEXT, "image_name", "label", "split", "kind"),
        ("conflict", _FLAG),
    ]
)


def as_lists(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Some columns as the one column `kept`."""
    cells = pa.concat_arrays(
        [pa.chunked_array(column).cast(_TEXT).combine_chunks() for column in columns]
    )
    by_row = np.arange(len(cells)).reshape(len(columns), -1).T.ravel()
    return pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, len(columns)), cells.take(by_row))
