"""From an id to its file."""

import functools
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.unused import AMBIGUOUS, MISSING, OUTSIDE, storable
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.storage import Listing
from foldpack.records.storage.archives import LEAVES
from foldpack.records.wording import listed

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+://")
_ODD = re.compile(r"^[/.]|[:\\]|/[./]")  # an id that isn't simply the rest of its path
_ENDINGS = r"(\.([a-z][a-z0-9]{0,4}|0))+$"  # extensions, and what a float adds to a number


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
