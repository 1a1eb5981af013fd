"""Reading the bytes that rows point to, ahead of the decoder."""

from collections.abc import Iterable, Iterator

from foldpack.planning.shards.elements import OldRecords, Placement
from foldpack.planning.shards.plan import CONVERT
from foldpack.records import storage
from foldpack.records.locator import Locator
from foldpack.records.storage.read_ahead import hinted

_LONGEST_READ = 4 << 20
_ROWS_PER_READ = 2000


def fetch(
    placements: Iterable[Placement], old: OldRecords | None, near: str
) -> Iterator[tuple[Placement, bytes | None]]:
    """Pair each placement with its source's bytes, or with its old record's."""

    def locate(run: list[Placement]) -> Locator:
        first, last = run[0], run[-1]
        if old is None or first.action == CONVERT:
            return first.source
        length = last.old_offset + last.old_length - first.old_offset
        return Locator(storage.join(old.folder, first.old_shard), first.old_offset, length)

    def read(located: tuple[list[Placement], Locator]) -> list[tuple[Placement, bytes | None]]:
        run, locator = located
        data = locator.read()
        if run[0].action == CONVERT:
            return [(run[0], data)]
        starts = ((p, p.old_offset - locator.offset) for p in run)
        return [(p, (data or b"")[start : start + p.old_length]) for p, start in starts]

    located = hinted(((run, locate(run)) for run in _runs(placements)), lambda one: one[1].extent)
    for fetched in storage.overlapped(read, located, near, lambda one: one[1].extent[2]):
        yield from fetched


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
        last.action != CONVERT
        and placement.action != CONVERT
        and placement.old_shard == last.old_shard
        and placement.old_offset == last.old_offset + last.old_length
        and placement.old_offset - run[0].old_offset < _LONGEST_READ
        and len(run) < _ROWS_PER_READ
    )
