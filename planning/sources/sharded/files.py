"""Which files such a source has, and the splits that their names give."""

import contextlib
import itertools
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from foldpack.planning.sources import earlier, vocabulary, walking
from foldpack.planning.sources.cell_table import texts
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import HIDDEN, NOT_A_SHARD, UNUSABLE, Unused, storable
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.files import split_of_file
from foldpack.records.storage import FileInfo, Unusable, archives
from foldpack.records.usual_names import split_named
from foldpack.records.wording import listed

_MOST_STRAY_IMAGES = 10  # such as previews, beside the shards
_NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")  # as Hugging Face names them
_NAME = re.compile(r"^(?:[^\W\d_]+(?:[-_][^\W\d_]+)*)?")  # the words that start it, if any


class ShardFiles(NamedTuple):
    files: list[FileInfo]  # by path
    unused: list[Unused]


def find(spec: SourceSpec, is_shard: Callable[[str], object]) -> ShardFiles:
    """The file, the glob's matches, or a folder's shards. A folder of other data has none."""
    entries: Sequence[FileInfo | Unusable] = _in_folder(spec) if spec.is_folder else _named(spec)
    found = ShardFiles([], [])
    for entry in sorted(entries, key=lambda one: one.path):
        shown = storage.shown(entry.path)
        if entry.path != spec.path and walking.is_clutter(storage.name(entry.path)):
            found.unused.append(Unused(shown, HIDDEN, walking.IS_CLUTTER))
        elif isinstance(entry, Unusable):
            found.unused.append(Unused(shown, UNUSABLE, entry.reason))
        elif is_shard(entry.path):
            found.files.append(entry)
        else:
            found.unused.append(Unused(shown, NOT_A_SHARD, "it isn't one of the source's shards"))
    if found.files and spec.is_folder and _is_other_data(spec, entries):
        return ShardFiles([], [])
    return found


def _is_other_data(spec: SourceSpec, entries: Sequence[FileInfo | Unusable]) -> bool:
    """A few images may be previews, unless they are what the last version was made of."""
    pictures = [
        storable(storage.relative(e.path, spec.path))
        for e in entries
        if vocabulary.names_an_image(e.path)
    ]
    known, records = earlier.labels(spec, texts(pictures)) if pictures else (texts([]), 0)
    was_images = 2 * len(known) > records
    return was_images or foreign.holds_tfrecords(spec.path, spec.output)


def _named(spec: SourceSpec) -> list[FileInfo]:
    """A zip of one file stands for that file."""
    archive = archives.holding(spec.path)
    if archive and archive.path == spec.path and archive.is_one_packed_file():
        with contextlib.suppress(InputError):  # whoever reads it finds what it really is
            inner = (storage.stat(storage.join(spec.path, n)) for n in archive.directory.members)
            return [file for file in inner if file]
    return list(storage.glob(spec.path))


def _in_folder(spec: SourceSpec) -> list[FileInfo | Unusable]:
    apart = (spec.output, spec.options.source.test_images)

    def enter(inner: str) -> bool:
        if inner in apart or storage.name(inner) in walking.OURS:
            return False
        if is_hidden := walking.is_clutter(storage.name(inner)):
            entries.append(Unusable(inner, walking.IS_CLUTTER))
        return not is_hidden

    entries: list[FileInfo | Unusable] = []
    pictures = 0
    for file in storage.walk(spec.path, enter, entries.append):
        entries.append(file)
        if (pictures := pictures + vocabulary.names_an_image(file.path)) > _MOST_STRAY_IMAGES:
            return []
    return entries


def splits(paths: Sequence[str]) -> dict[str, str]:
    """Each file's split. None has one unless there are several."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    inner = {path: path.split("/")[shared:] for path in paths}
    found = {path: split_of_file(path) or _innermost_split(inner[path]) for path in paths}
    if any(found.values()):  # beside a usual split, `extra-00000-of-00001` names one too
        named = {path: _NUMBERED.match(storage.name(path)) for path in paths}
        usual = {path for path in paths if found[path] and not split_named(storage.name(path))}
        found |= {path: match[1] for path, match in named.items() if match and path not in usual}
    if "train" in found.values():  # and so do holdout/0.parquet and holdout.parquet
        found = {path: found[path] or _NAME.findall(inner[path][0])[0] for path in paths}
    return found if len(set(found.values())) > 1 else {}


def _innermost_split(parts: list[str]) -> str:
    return next(filter(None, map(split_named, reversed(parts[:-1]))), "")


def split_warnings(paths: Sequence[str]) -> tuple[str, ...]:
    """Names such as easy-00000-of-00002 may be splits, or only parts of one set."""
    matches = (_NUMBERED.match(storage.name(path)) for path in paths)
    if len(named := sorted({match[1] for match in matches if match})) < 2 or splits(paths):
        return ()
    return (
        f"the files named {listed(named, 4)} are pooled, since none is train, val or test\n"
        "  to keep one apart, choose the others with a quoted glob",
    )


def folder_columns(path: str, source: str) -> dict[str, str]:
    """The cells that Spark and Arrow keep in the names of folders, such as label=cat."""
    outside = source.split("/")
    folders = (part for part in path.split("/")[:-1] if "=" in part and part not in outside)
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders)
    return {name: "" if cell == "__HIVE_DEFAULT_PARTITION__" else cell for name, cell in pairs}


def check_one_dataset(spec: SourceSpec, paths: Sequence[str]) -> None:
    """A repository may have a folder for each variant of its data, with the same images in each."""
    folders = defaultdict(set)
    for path in paths if spec.is_folder else ():
        if folder_columns(path, spec.path):
            continue
        match = _NUMBERED.match(storage.name(path))
        if split := match[1] if match else split_of_file(path):
            folders[split].add(storage.shown(storage.parent(path)))
    for split, found in folders.items():
        if len(found) > 1:
            raise InputError(
                f"the split {split} is in several folders, which may be variants of one dataset: "
                f"{listed(sorted(found), 4)}\n"
                "  give one of them as the source, or a quoted glob to read them together"
            )
