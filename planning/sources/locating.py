"""From an id to its file; and where a table's images are, if not where they are said to be."""

import contextlib
import functools
import itertools
import posixpath
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources.cell_table import BINARY, Table, Texts, texts
from foldpack.planning.sources.unused import AMBIGUOUS, MISSING, OUTSIDE, storable
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError, StorageError
from foldpack.records.format.rows import TEXT
from foldpack.records.storage import Listing
from foldpack.records.storage.archives import LEAVES
from foldpack.records.wording import listed

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+://")
_ODD = re.compile(r"^[/.]|[:\\]|/[./]")  # an id that isn't simply the rest of its path
_ENDINGS = r"(\.([a-z][a-z0-9]{0,4}|0))+$"  # extensions, and what a float adds to a number
SAMPLE = 50
_USUAL_EXTENSIONS = (".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".tif", ".dcm")
_FOLDERS_SEARCHED = 60


class Miss(NamedTuple):
    kind: str
    reason: str
    hint: str = ""  # the end of the reason, where a file has nearly that name


def _loose(name: str) -> str:
    plain = name if name.isascii() else unicodedata.normalize("NFC", name)
    folded = plain.casefold().strip()
    return name if folded == name else folded  # the same object, which saves memory


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def keys(paths: Texts) -> Texts:
    """A text that a path shares with every file that a `Finder` could take it for, or mention."""
    column = pa.array(paths, pa.large_string())
    if not (is_ascii := np.asarray(pc.string_is_ascii(column), bool)).all():
        folded = ["".join(_loose(path).split()) for path in paths[~is_ascii].tolist()]
        paths = paths.copy()
        paths[~is_ascii] = pd.array(folded, dtype=TEXT)
        column = pa.array(paths, pa.large_string())
    column = pc.replace_substring_regex(pc.ascii_lower(column), r"[\x00- ]", "")
    column = pc.replace_substring_regex(column, _ENDINGS, "")
    for mark in "./\\":
        column = pc.replace_substring(column, mark, "")
    return texts(column)


class _Folder:
    """The names in a folder, by their loose spellings."""

    def __init__(self, listing: Listing) -> None:
        faulty = (storage.name(one.path) for one in listing.unusable if one.reason != LEAVES)
        names = [*listing.files, *faulty]
        self.folders = _by_key(listing.folders, str)
        self._pictures = _by_key(filter(vocabulary.is_image_name, names), _stem)
        self._scans = _by_key(filter(vocabulary.is_dicom_name, names), _stem)
        self._others = _by_key(itertools.filterfalse(vocabulary.is_image_name, names), str)

    def namesakes(self, stem: str) -> Sequence[str]:
        """A picture goes before the DICOM file that it was probably made from."""
        return self._pictures.get(_loose(stem)) or self._scans.get(_loose(stem), ())

    def files(self, name: str) -> Sequence[str]:
        loose = _loose(name)
        near = (*self._others.get(loose, ()), *self._pictures.get(_loose(_stem(name)), ()))
        found = [one for one in near if _loose(one) == loose] or self.namesakes(name)
        if not found and re.fullmatch(r"\d+\.0", name):  # an id that was once a float
            return self.files(name[:-2])
        return [one for one in found if name in (one, _stem(one))] or found


def _by_key(names: Iterable[str], key: Callable[[str], str]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for name in names:
        loose = _loose(key(name))
        found[loose] = (*found.get(loose, ()), name)
    return found


@dataclass(frozen=True)
class Finder:
    """Finds ids under a folder, whatever their case, accents, slashes or lack of an extension."""

    root: str
    confined: bool = False  # whether absolute ids must lie inside the root too
    prefix: str = ""  # to strip, with forward slashes
    output: str | None = None
    children: Callable[[str], Listing] = storage.children
    _folders: dict[str, _Folder] = field(default_factory=dict, init=False)

    @functools.cached_property
    def _start(self) -> str:
        return storage.join(self.root, "")

    @functools.cached_property
    def _never_read(self) -> str:
        return f"{self.output}/" if self.output and self.output.startswith(self._start) else "\0"

    def paths(self, ids: Texts) -> Texts:
        """What `path` gives for each id, and a blank for a miss, a blank, or the output."""
        paths = (storable(self._start) + ids).mask(ids == "", "")
        odd = (ids != "" if self.prefix else ids.str.contains(_ODD.pattern)).to_numpy(bool)
        if odd.any():
            found = map(self.path, ids[odd].tolist())
            paths[odd] = pd.array([storable(p) if isinstance(p, str) else "" for p in found], TEXT)
        return paths.mask(paths.str.startswith(storable(self._never_read)), "")

    def path(self, name: str) -> str | Miss:
        """Where an id says that its file is."""
        if not self.prefix and not _ODD.search(name):
            return self._start + name
        name = name.replace("\\", "/")
        if self.prefix and name.startswith(self.prefix):
            name = name[len(self.prefix) :].lstrip("/")
        name = name.removeprefix("file://")
        absolute = _ABSOLUTE.match(name)
        if not absolute:
            scheme, mark, start = self._start.rpartition("://")
            path = scheme + mark + posixpath.normpath(start + name)
        elif absolute[0] == "/":
            path = posixpath.normpath(name)
        elif not absolute[0].endswith("://"):
            return Miss(OUTSIDE, "it's a path on a Windows drive: see --strip-prefix")
        else:
            try:
                path = storage.normalise(name)
            except InputError:
                return Miss(OUTSIDE, f"{absolute[0]} addresses aren't read: download the file")
        if (absolute and not self.confined) or path.startswith(self._start):
            return path
        return Miss(OUTSIDE, f"it lies outside {storage.shown(self.root)}: see --strip-prefix")

    def find(self, name: str) -> str | Miss:
        """The path of the entry that an id means."""
        if isinstance(path := self.path(name), Miss):
            return path
        parent, _, base = path.rpartition("/")
        folder = self.real_folder(parent or "/")
        if storage.join(folder, "").startswith(self._never_read):
            return Miss(OUTSIDE, "it lies in the output folder, which is never read")
        if len(names := self._folder(folder).files(base)) > 1:
            return Miss(AMBIGUOUS, f"it could be {listed(names, 5)}: give the file's full name")
        if names:
            return storage.join(folder, names[0])
        if "\\" in name and ".." not in name:  # on Linux, a name can have a backslash
            above, literal = posixpath.split(self._start + name)
            if literal in self._folder(above).files(literal):
                return self._start + name
        has_ending = re.search(_ENDINGS, _loose(base))
        other = self._folder(folder).namesakes(_stem(base)) if has_ending else ()
        hint = f", but there is {other[0]}" if other else ""
        return Miss(MISSING, f"there is no file {storage.shown(path)}{hint}", hint)

    def _folder(self, path: str) -> _Folder:
        if path not in self._folders:
            self._folders[path] = _Folder(self.children(path))
        return self._folders[path]

    def real_folder(self, path: str) -> str:
        """A folder's own spelling. Only the part below the root is matched loosely."""
        if not path.startswith(self._start) or path == self.root:
            return path
        folder = self.root
        for part in storage.relative(path, self.root).split("/"):
            names = self._folder(folder).folders.get(_loose(part), ())
            folder = storage.join(folder, names[0] if len(names) == 1 else part)
        return folder

    def may_hold(self, name: str) -> bool:
        """A test that costs no request: whether the root has anything that the id starts with."""
        path = self.path(name)
        if isinstance(path, Miss) or not storage.is_inside(path, self.root):
            return not isinstance(path, Miss)
        first, slash, _ = storage.relative(path, self.root).partition("/")
        top = self._folder(self.root)
        return _loose(first) in top.folders if slash else bool(top.files(first))


def _any_file(paths: Sequence[str]) -> bool:
    """Ask for each as it is, or with the usual extensions if it has none."""
    endings = {path: () if vocabulary.names_an_image(path) else _USUAL_EXTENSIONS for path in paths}
    spelled = [path + ending for path in paths for ending in ("", *endings[path])]
    # The first is nearly always there, which spares a bucket the requests for the others.
    groups = filter(None, (spelled[:1], spelled[1:]))
    return any(any(storage.overlapped(storage.stat, some, some[0])) for some in groups)


def _is_there(found: str | Miss) -> bool:
    return not isinstance(found, Miss) or found.kind == AMBIGUOUS


def finds_first(ids: Texts, finder: Finder) -> bool:
    """Look for the first images one by one; list their folders only if none turns up."""
    sample = list(itertools.islice(filter(None, ids), SAMPLE))
    paths = [path for path in map(finder.path, sample) if isinstance(path, str)]
    return _any_file(paths) or any(map(_is_there, map(finder.find, sample)))


def finds_any(ids: Texts, finder: Finder) -> bool:
    """Also look further down, since a table may list many more images than were fetched."""
    if finds_first(ids, finder):
        return True
    likely = list(filter(finder.may_hold, filter(None, ids)))
    return any(map(_is_there, map(finder.find, likely[:: len(likely) // (4 * SAMPLE) + 1])))


def not_found(table: Table, column: str, finder: Finder) -> InputError:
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
