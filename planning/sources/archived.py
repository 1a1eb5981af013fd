"""What changes for any kind of source when its files lie in archives.

A source sees an archive as a folder. Afterwards each row is pointed at its member's range, so that
no worker has to read the archive's directory.
"""

import dataclasses

import pyarrow as pa

from foldpack.planning.queries import Query, patched, query
from foldpack.planning.sources import folder_files, size_limits
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import OUTSIDE, storable
from foldpack.records import images, storage
from foldpack.records.errors import InputError, UnusableError
from foldpack.records.format import rows
from foldpack.records.locator import Locator
from foldpack.records.storage import archives

WRAPPER = "archive"  # starts the `wrapping` of the locators that `unwrap` reads
_TEXTS = (".xml", ".json", ".jsonl", ".txt", ".csv", ".tsv")


def without_wrapping(spec: SourceSpec) -> SourceSpec:
    """Where the source or its test images are a whole archive, go into its wrapping folder."""
    given, path = spec.options.source, folder_files.unwrapped(spec.path)
    for inside in filter(None, (spec.path, given.images, given.test_images)):
        _check_wrapping(inside)
    _check_expansion(path)
    folder = path if given.images == spec.path else given.images
    tests = given.test_images and folder_files.unwrapped(given.test_images)
    inner = dataclasses.replace(given, images=folder, test_images=tests)
    return dataclasses.replace(spec, path=path).with_options(source=inner)


def _check_wrapping(path: str) -> None:
    """A longer path must spell out the wrapping folder, which is easy to miss."""
    if (archive := archives.holding(path)) and archive.path != path:
        meant = folder_files.unwrapped(archive.path) + path.removeprefix(archive.path)
        is_there, is_meant = (storage.stat(p) or storage.is_folder(p) for p in (path, meant))
        if is_meant and not is_there:
            shown = storage.shown(path)
            raise InputError(f"there is no {shown}\n  did you mean {storage.shown(meant)}?")


def _check_expansion(path: str) -> None:
    """Labels are parsed in memory, so an archive of them has the limit of a compressed table."""
    if not (archive := archives.holding(path)) or (path == archive.path and storage.stat(path)):
        return
    members = archive.directory.members.items()
    texts = {name: member for name, member in members if name.lower().endswith(_TEXTS)}
    shown, whole = storage.shown(archive.path), archive.file.size
    for name, member in texts.items():
        packed = member.length if archive.is_zip else whole
        size_limits.check_expansion(f"{shown}/{name}", packed, member.size)
    packed = sum(member.length for member in texts.values()) if archive.is_zip else whole
    size_limits.check_expansion(shown, packed, sum(member.size for member in texts.values()))


def with_ranges(given: Query, spec: SourceSpec, first_seq: int) -> tuple[Query, int]:
    """Point the rows at their ranges. Add, and count, a reject for each member that leads out."""
    directories: dict[str, archives.Directory] = {}

    def locate(path: str) -> tuple[str, int | None, int | None, str | None]:
        top = archives.SUFFIX.finditer(path)
        name = next((path[: m.end()] for m in top if path[: m.end()] in directories), None)
        if name is None:
            if not (archive := archives.holding(path)):
                return path, None, None, None
            name = archive.path
            directories[name] = archive.stage(spec.scratch, spec.options.limits.max_file_size)
        if not (member := directories[name].members.get(storage.relative(path, name))):
            raise archives.changed(name)
        packing = member.packing and f"{WRAPPER}:{member.packing}"
        return directories[name].container, member.offset, member.length, packing or None

    inside = query(
        "SELECT seq, path FROM given WHERE regexp_matches(path, $member) AND source_offset IS NULL",
        given=given,
        member=archives.MAY_BE_A_MEMBER,
    )
    ranges = [(seq, *locate(path)) for seq, path in inside.lines()]
    located = patched(given, ranges, ["path", "source_offset", "source_length", "wrapping"])
    found = (stray for name in sorted(directories) for stray in directories[name].strays)
    strays = [
        {"seq": seq, "image_name": storable(stray.name), "reason": stray.fault}
        | {"origin": rows.SOURCE, "reject_kind": OUTSIDE}
        for seq, stray in enumerate(found, first_seq)
    ]
    both = query("FROM a UNION ALL BY NAME FROM b", a=located, b=pa.Table.from_pylist(strays))
    return both if strays else located, len(strays)


def unwrap(data: bytes, locator: Locator) -> bytes:
    try:
        return archives.unpack(data, locator.wrapping.partition(":")[2], locator.size, locator.path)
    except UnusableError as error:
        raise images.BadImage("corrupt", error.reason) from None
