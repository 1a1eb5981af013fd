"""From an id to its file."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.arrays import Mask
from foldpack.planning.sources.cell_table import Texts, batches, texts
from foldpack.planning.sources.rejects import AMBIGUOUS, MISSING, OUTSIDE
from foldpack.planning.sources.unused import UNUSABLE, storable
from foldpack.records import storage, vocabulary
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.storage import FileInfo, Tree
from foldpack.records.storage.archives import LEAVES
from foldpack.records.wording import listed

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+://")
_ODD = r"^[/.]|[:\\]|/[./]"  # an id that isn't simply the rest of its path
_ENDINGS = r"(\.([a-z][a-z0-9]{0,4}|0))+$"  # extensions, and what a float adds to a number


class Miss(NamedTuple):
    kind: str
    reason: str
    path: str = ""  # of an entry that is there, but can't be used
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


class _OneByOne:
    """A tree that makes a request for each look-up."""

    stat = staticmethod(storage.stat)
    children = staticmethod(storage.children)


ONE_BY_ONE = _OneByOne()


class _Index:
    """Names by a loose key. Most keys have one name, so a list for each would be wasteful."""

    def __init__(self, names: Iterable[str], key: Callable[[str], str]) -> None:
        self._first: dict[str, str] = {}
        self._more: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if self._first.setdefault(loose := _loose(key(name)), name) is not name:
                self._more[loose].append(name)

    def get(self, name: str) -> list[str]:
        first = self._first.get(loose := _loose(name)) if self._first else None
        return [] if first is None else [first, *self._more.get(loose, ())]


class _Folder:
    def __init__(self, listing: storage.Listing) -> None:
        self.listing = listing
        self.folders = _Index(listing.folders, str)
        images: list[str] = []
        others: list[str] = []
        self.faults = {
            storage.name(path): reason for path, reason in listing.unusable if reason != LEAVES
        }
        for name in (*listing.files, *self.faults):
            (images if vocabulary.is_image_name(name) else others).append(name)
        self.stems, self._others = _Index(images, _stem), _Index(others, str)
        self._scans = _Index(filter(vocabulary.is_dicom_name, others), _stem)

    def namesakes(self, stem: str) -> list[str]:
        """A picture goes before the DICOM file that it was probably made from."""
        return self.stems.get(stem) or self._scans.get(stem)

    def files(self, name: str) -> list[str]:
        if "." in name and vocabulary.is_image_name(name):
            found = [n for n in self.stems.get(_stem(name)) if _loose(n) == _loose(name)]
        else:
            found = self._others.get(name)
        found = found or self.namesakes(name)
        if len(found) > 1:
            return [n for n in found if name in (n, _stem(n))] or found
        return found


class Finder:
    """Finds ids under a folder, whatever their case, accents, slashes or lack of an extension."""

    def __init__(
        self,
        root: str,
        confined: bool,
        prefix: str | None,
        output: str | None,
        in_bulk: bool,
        tree: Tree = ONE_BY_ONE,
    ) -> None:
        """`confined` keeps absolute ids inside the root; `in_bulk` lists a bucket up front."""
        self.root = root
        self._start = root.rstrip("/") + "/"
        self._confined = confined
        self._prefix = (prefix or "").replace("\\", "/")
        inside = output and output != root and storage.is_inside(output, root)
        self._output = f"{output}/" if inside else None
        self._in_bulk = in_bulk
        self._outside = tree
        self._roots = [root]
        self._trees: dict[str, Tree] = {}
        self._folders: dict[str, _Folder] = {}

    def expect(self, ids: Texts) -> None:
        self._roots += self.other_roots(self.parents(ids))

    def other_roots(self, parents: Iterable[str]) -> list[str]:
        """The folder that those of each bucket share, to list it only once."""
        found = defaultdict(list)
        for parent in parents:
            if storage.is_remote(parent) and not storage.is_inside(parent, self.root):
                scheme, _, bucket, *inner = parent.split("/")
                found[f"{scheme}//{bucket}"].append("/".join(inner).lstrip("/"))
        return [f"{top}/{posixpath.commonpath(inner)}".rstrip("/") for top, inner in found.items()]

    def through(self, tree: Tree) -> "Finder":
        """The same, asking another tree."""
        output = self._output and self._output[:-1]
        return Finder(self.root, self._confined, self._prefix, output, False, tree)

    def paths(self, ids: Texts) -> Texts:
        """What `path` gives for each id, and a blank for a miss or a blank."""
        paths = (storable(self._start) + ids).mask(ids == "", "")
        odd = (ids != "" if self._prefix else ids.str.contains(_ODD)).to_numpy(bool)
        if odd.any():
            found = map(self.path, ids[odd].tolist())
            paths[odd] = pd.array([storable(p) if isinstance(p, str) else "" for p in found], TEXT)
        return paths

    def parents(self, ids: Texts) -> list[str]:
        """The folders that the ids say their files are in."""
        found = set()
        for batch in batches(ids):
            named = batch[batch != ""]
            spelled = named.str.replace("\\", "/", regex=False).str.removeprefix(self._prefix)
            firsts = named.iloc[:1]
            if spelled.str.contains("/", regex=False).any():
                firsts = named[~spelled.str.replace(r"[^/]+$", "", regex=True).duplicated()]
            paths = map(self.path, firsts.tolist())
            found |= {path.rpartition("/")[0] or "/" for path in paths if isinstance(path, str)}
        return sorted(found)

    def in_output(self, paths: Texts) -> Mask:
        if not self._output:
            return np.zeros(len(paths), bool)
        return paths.str.startswith(storable(self._output)).to_numpy(bool)

    def path(self, name: str) -> str | Miss:
        """Where an id says that its file is."""
        odd = name[0] in "/." or ":" in name or "\\" in name or "/." in name or "//" in name
        if not odd and not self._prefix:
            return self._start + name
        name = name.replace("\\", "/")
        if self._prefix and name.startswith(self._prefix):
            name = name[len(self._prefix) :].lstrip("/")
        name = name.removeprefix("file://")
        absolute = _ABSOLUTE.match(name)
        if absolute and absolute[0].endswith("://"):
            try:
                path = storage.normalise(name)
            except InputError:
                return Miss(OUTSIDE, f"{absolute[0]} addresses aren't read: download the file")
        elif absolute and absolute[0] != "/":
            return Miss(OUTSIDE, "it's a path on a Windows drive: see --strip-prefix")
        else:
            scheme, mark, rest = (name if absolute else self._start + name).rpartition("://")
            if absolute or "://" in name:
                scheme, mark, rest = "", "", scheme + mark + rest
            path = scheme + mark + posixpath.normpath(rest)
        if (absolute and not self._confined) or storage.is_inside(path, self.root):
            return path
        return Miss(OUTSIDE, f"it lies outside {storage.shown(self.root)}: see --strip-prefix")

    def find(self, name: str) -> FileInfo | Miss:
        path = self.path(name)
        if isinstance(path, Miss):
            return path
        parent, _, base = path.rpartition("/")
        known = self._folders.get(parent)
        if known and len(names := known.files(base)) == 1:  # spares asking for a name that fails
            path = f"{parent}/{names[0]}"
        found = self._tree(parent).stat(path) or self._search(path, name)
        if self._output and isinstance(found, FileInfo) and found.path.startswith(self._output):
            return Miss(OUTSIDE, "it lies in the output folder, which is never read")
        return found

    def _tree(self, folder: str) -> Tree:
        if folder not in self._trees:
            root = next((root for root in self._roots if storage.is_inside(folder, root)), None)
            if not (self._in_bulk and root):
                self._trees[folder] = self._outside
            else:
                self._trees[folder] = storage.tree(root) if root == folder else self._tree(root)
        return self._trees[folder]

    def _folder(self, path: str) -> _Folder:
        if path not in self._folders:
            self._folders[path] = _Folder(self._tree(path).children(path))
        return self._folders[path]

    def real_folder(self, path: str) -> str | None:
        """A folder's own spelling. Only the part below the root is matched loosely."""
        if path == self.root or not storage.is_inside(path, self.root):
            return path
        folder = self.root
        for part in storage.relative(path, self.root).split("/"):
            names = self._folder(folder).folders.get(part)
            if part not in names and len(names) != 1:
                return None
            folder = storage.join(folder, part if part in names else names[0])
        return folder

    def _search(self, path: str, name: str) -> FileInfo | Miss:
        parent, _, base = path.rpartition("/")
        folder = self.real_folder(parent or "/") if path != self.root else None
        names = self._folder(folder).files(base) if folder else []
        if folder and not names and re.fullmatch(r"\d+\.0", base):  # an id that was once a float
            names = self._folder(folder).files(base[:-2])
        if len(names) > 1:
            return Miss(AMBIGUOUS, f"it could be {listed(names, 5)}: give the file's full name")
        if folder and names and (info := self._tree(folder).stat(storage.join(folder, names[0]))):
            return info
        if folder and names and (fault := self._folder(folder).faults.get(names[0])):
            return Miss(UNUSABLE, fault, storage.join(folder, names[0]))
        is_whole = not (self._prefix and name.replace("\\", "/").startswith(self._prefix))
        if "\\" in name and ".." not in name and is_whole:  # on Linux, a name can have a backslash
            literal = self._start + name
            if info := self._tree(self.root).stat(literal):
                return info
        has_ending = re.search(_ENDINGS, _loose(base))
        other = self._folder(folder).namesakes(_stem(base)) if folder and has_ending else []
        hint = f", but there is {other[0]}" if other else ""
        return Miss(MISSING, f"there is no file {storage.shown(path)}{hint}", hint=hint)

    def listing(self, folder: str) -> storage.Listing:
        known = self._folders.get(folder)
        return known.listing if known else self._tree(folder).children(folder)

    def may_hold(self, name: str) -> bool:
        """A test that costs no request: whether the root has anything that the id starts with."""
        path = self.path(name)
        if isinstance(path, Miss) or not storage.is_inside(path, self.root):
            return not isinstance(path, Miss)
        first, slash, _ = storage.relative(path, self.root).partition("/")
        top = self._folder(self.root)
        return bool(top.folders.get(first) if slash else top.files(first.removesuffix(".0")))
