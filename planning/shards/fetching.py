"""Reading the bytes that rows point to, ahead of the decoder."""

from collections.abc import Iterable, Iterator, Mapping

from foldpack.planning.shards.elements import OldRecords, Placement
from foldpack.planning.shards.plan import COPY, RELABEL
from foldpack.records import storage
from foldpack.records.errors import DamageError
from foldpack.records.format import framing
from foldpack.records.reading.foreign import ImageLayout, image_file
from foldpack.records.storage.read_ahead import hinted

_LONGEST_READ = 4 << 20
_ROWS_PER_READ = 2000


def read_source_file(path: str, offset: int = -1, length: int = -1) -> bytes | None:
    """An image file, or the record that holds one. None if the file has gone."""
    try:
        return storage.read(path) if offset < 0 else storage.read(path, offset, length)
    except FileNotFoundError:
        return None


def image_in(data: bytes, path: str, layouts: Mapping[str, ImageLayout]) -> bytes:
    """The image in what `read_source_file` gave."""
    if path not in layouts:
        return data
    try:
        return image_file(framing.unframe(data), layouts[path])
    except DamageError:
        raise DamageError(f"{path} changed while it was being read\n  run again") from None


def fetch(
    placements: Iterable[Placement], old: OldRecords | None, near: str
) -> Iterator[tuple[Placement, bytes | None]]:
    """Pair each placement with its source's bytes, or with its old record's."""

    def read(run: list[Placement]) -> list[tuple[Placement, bytes | None]]:
        first = run[0]
        if old is None or first.action not in (COPY, RELABEL):
            return [(first, read_source_file(first.path, first.source_offset, first.source_length))]
        shard, start = storage.join(old.folder, first.old_shard), first.old_offset
        block = read_source_file(shard, start, _size(run)) or b""
        return [(p, block[p.old_offset - start : p.old_offset - start + p.old_length]) for p in run]

    def place(run: list[Placement]) -> tuple[str, int, int]:
        first = run[0]
        if old is None or first.action not in (COPY, RELABEL):
            return first.path, first.source_offset, first.size
        return storage.join(old.folder, first.old_shard), first.old_offset, _size(run)

    if old is None:
        runs: Iterable[list[Placement]] = ([placement] for placement in placements)
    else:
        runs = _runs(placements)
    for fetched in storage.overlapped(read, hinted(runs, place), near, _size):
        yield from fetched


def _size(run: list[Placement]) -> int:
    if run[0].action in (COPY, RELABEL):
        return run[-1].old_offset + run[-1].old_length - run[0].old_offset
    return run[0].size


def _runs(placements: Iterable[Placement]) -> Iterator[list[Placement]]:
    """Group records that were neighbours in an old shard, to read them with one request."""
    run: list[Placement] = []
    for placement in placements:
        if run and not _continues(run, placement):
            yield run
            run = []
        run.append(placement)
    if run:
        yield run


def _continues(run: list[Placement], placement: Placement) -> bool:
    last = run[-1]
    return (
        last.action in (COPY, RELABEL)
        and placement.action in (COPY, RELABEL)
        and placement.old_shard == last.old_shard
        and placement.old_offset == last.old_offset + last.old_length
        and placement.old_offset - run[0].old_offset < _LONGEST_READ
        and len(run) < _ROWS_PER_READ
    )
