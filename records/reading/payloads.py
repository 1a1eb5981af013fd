"""Streaming a shard's serialised records, with both checksums checked."""

import itertools
from collections.abc import Iterator

from foldpack.records import storage
from foldpack.records.errors import DamageError
from foldpack.records.format import framing
from foldpack.records.format.manifest import Shard
from foldpack.records.reading.selection import Run
from foldpack.records.versions import finding


def pruned(folder: str) -> str:
    return (
        f"{storage.shown(folder)} was pruned or deleted while it was being read\n"
        "  open the output again for its newest version; a higher --keep-versions leaves readers "
        "more time"
    )


def damaged(folder: str, what: str) -> DamageError:
    if not finding.is_version(folder):
        return DamageError(pruned(folder))
    return DamageError(f"{what}\n  foldpack verify {storage.shown(folder)} lists all the damage")


def read_run(folder: str, run: Run, compression: str | None) -> Iterator[bytes]:
    path = storage.join(folder, run.shard.file)
    shown = storage.shown(path)
    found = 0
    try:
        with storage.open_read(path) as file:
            records = framing.read_records(file, shown, compression=compression)
            for _, payload in itertools.islice(records, run.skip, run.skip + run.take):
                found += 1
                yield payload
    except FileNotFoundError:
        raise damaged(folder, f"{shown} is missing") from None
    except DamageError as error:
        raise damaged(folder, str(error)) from None
    if found < run.take:
        raise damaged(folder, f"{shown} holds fewer than its {run.shard.records:,} records")


def read_record(
    folder: str, shard: Shard, place: tuple[int, int], compression: str | None, where: str
) -> bytes:
    """The payload at the offset and length that the index gives. `where` names it in an error."""
    path, (offset, length) = storage.join(folder, shard.file), place
    try:
        if not 0 <= offset < offset + length <= shard.bytes:
            raise DamageError("the index places it outside the shard")
        return framing.unframe(storage.read(path, offset, length), compression)
    except FileNotFoundError:
        raise damaged(folder, f"{storage.shown(path)} is missing") from None
    except DamageError as error:
        raise damaged(folder, f"{where}: {error}") from None
