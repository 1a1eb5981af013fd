"""Whether a table's images are where they are said to be, and if not, where they are."""

import contextlib
import dataclasses
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence

from foldpack.planning.sources import folder_files
from foldpack.planning.sources.cell_table import BINARY, Table, Texts
from foldpack.planning.sources.locating import Finder, Miss
from foldpack.planning.sources.protocol import ImageSearch, SourceSpec
from foldpack.planning.sources.unused import AMBIGUOUS
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError, StorageError

SAMPLE = 50
_USUAL_EXTENSIONS = (".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".tif", ".dcm")
_FOLDERS_SEARCHED = 60


def finder(spec: SourceSpec, folder: str, sample: Sequence[str] = ()) -> Finder:
    """For ids that are relative to the folder, unless --images says otherwise."""
    given = spec.options.source
    prefix = (given.strip_prefix or "").replace("\\", "/")
    found = Finder(given.images or folder, bool(given.images), prefix, spec.output)
    # The ids may or may not start with the name of an archive's wrapping folder.
    inner = folder_files.unwrapped(found.root) if given.images else found.root
    is_wrapped = inner != found.root and not any(map(found.may_hold, filter(None, sample)))
    return dataclasses.replace(found, root=inner if is_wrapped else found.root)


def search(spec: SourceSpec, table: Table, column: str) -> ImageSearch | None:
    """How a column leads to its images, if they are wanted. It's refused if none is there."""
    if not spec.locate:
        return None
    found = finder(spec, table.folder, table.sample(column))
    if not finds_first(ids := table.column(column), found):
        # Look further down, since a table may list many more images than were fetched.
        likely = list(filter(found.may_hold, filter(None, ids)))
        if not any(map(_is_there, map(found.find, likely[:: len(likely) // (4 * SAMPLE) + 1]))):
            raise _not_found(table, column, found)
    is_whole = spec.options.source.images or spec.is_folder
    whole = spec.folder(found.root, table.test_folder) if is_whole else None
    return ImageSearch(dataclasses.replace(found), whole)  # without the listings that it holds


def _any_file(paths: Sequence[str]) -> bool:
    """Ask for each as it is, or with the usual extensions if it has none."""
    endings = {path: () if vocabulary.names_an_image(path) else _USUAL_EXTENSIONS for path in paths}
    spelled = [path + ending for path in paths for ending in ("", *endings[path])]
    return any(storage.overlapped(storage.stat, spelled, paths[0] if paths else ""))


def _is_there(found: str | Miss) -> bool:
    return not isinstance(found, Miss) or found.kind == AMBIGUOUS


def finds_first(ids: Texts, finder: Finder) -> bool:
    """Look for the first images one by one; list their folders only if none turns up."""
    sample = list(itertools.islice(filter(None, ids), SAMPLE))
    paths = [path for path in map(finder.path, sample) if isinstance(path, str)]
    return _any_file(paths) or any(map(_is_there, map(finder.find, sample)))


def _not_found(table: Table, column: str, finder: Finder) -> InputError:
    sample = table.sample(column)[:SAMPLE]
    if not sample:
        return InputError(f"column {column} of {table.name} is blank: give --image-column")
    if BINARY in sample[0]:
        return InputError(
            f"column {column} of {table.name} holds images in a form that isn't read\n"
            "  name their files, or save one to a row of Parquet as {bytes, path}, as a column of "
            "datasets.Image() is saved"
        )
    example = next(filter(vocabulary.is_image_name, sample), sample[0])
    path, miss = finder.path(example), finder.find(example)
    hint = miss.hint if isinstance(miss, Miss) else ""
    tried = f"{example}, but {path.reason}" if isinstance(path, Miss) else storage.shown(path)
    lines = [f"tried  {tried}{hint}"]
    if not storage.is_folder(finder.root):
        lines.append(f"there is no folder {storage.shown(finder.root)}")
    lines.append(
        _advice(example, sample, table, finder.root)
        or f"give the folder that holds them with --images, or if column {column} doesn't name "
        "them, the right one with --image-column"
    )
    count = f"first {SAMPLE}" if len(table.cells) > SAMPLE else str(len(sample))
    first = f"none of the {count} images" if len(sample) > 1 else "no image"
    return InputError("\n  ".join([f"{first} in {table.name} was found", *lines]))


def _nearby(root: str, beside: str) -> Iterator[str]:
    """The folders where the images may be, nearest first."""
    queue = [(root, 2), (beside, 2), (storage.parent(root), 1)]
    seen = set()
    for folder, depth in queue:
        if folder not in seen:
            seen.add(folder)
            yield folder
            with contextlib.suppress(StorageError):  # only advice is at stake
                inner = storage.children(folder).folders if depth else []
                inner = sorted((n for n in inner if n[0] not in "._"), key=_promise)
                queue += [(storage.join(folder, name), depth - 1) for name in inner[:12]]


def _promise(folder: str) -> tuple[bool, bool]:
    return vocabulary.folder_split(folder) != "train", not vocabulary.is_container(folder)


def _holds(folder: str, name: str) -> bool:
    try:
        return _any_file([storage.join(folder, name)])
    except StorageError:
        return False


def _advice(example: str, sample: list[str], table: Table, root: str) -> str | None:
    example = example.replace("\\", "/")
    parts = example.split("/")
    tails = ["/".join(parts[cut:]) for cut in range(len(parts))][-4:]
    tails = [tail for tail in tails if not re.search(r"^/|^$|(^|/)\.\./|:", tail)]
    ids = [name.replace("\\", "/") for name in sample]
    scattered = None
    for folder in itertools.islice(_nearby(root, table.folder), _FOLDERS_SEARCHED):
        for tail in (tail for tail in tails if _holds(folder, tail)):
            prefix, shown = example[: -len(tail)], storage.shown(folder)
            if 2 * sum(_holds(folder, n.removeprefix(prefix)) for n in ids[:10]) <= len(ids[:10]):
                scattered = scattered or shown
                continue
            flags = [f"--images {shlex.quote(shown)}"] if folder != root else []
            flags += [f"--strip-prefix {shlex.quote(prefix)}"] if prefix else []
            if flags:
                return f"there is a file of that name in {shown}/: did you mean {' '.join(flags)}?"
    if scattered:
        return (
            f"there is a file of that name in {scattered}/, but most of the others aren't there: "
            "if the images lie in several folders, each id must start with its folder"
        )
    for width in range(len(example) + 1, 13) if example.isdigit() else ():
        if _holds(root, example.zfill(width)):
            return (
                f"there is a file {example.zfill(width)}, so the ids lost their leading zeros: "
                "read and save that column as text"
            )
    return None
