"""The image files under a folder, without the clutter around them."""

import re
from collections import Counter
from dataclasses import dataclass

from foldpack.planning.sources import vocabulary
from foldpack.records import names, storage
from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import FileInfo, Unusable, archives
from foldpack.records.wording import listed

_OURS = ("_commits", "_work")
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini|icon\r"
    r"|~\$.*|(readme|licen[cs]e|copying|notice)(\.(?!jpe?g$|png$).*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FolderContents:
    images: dict[str, FileInfo | Unusable]  # by path within the folder, in name order
    others: list[str]
    unusable: list[Unusable]  # those that aren't named as images


def is_clutter(name: str) -> bool:
    return bool(_CLUTTER.fullmatch(name))


def is_image_file(name: str) -> bool:
    """A file with no extension may be an image too: decoding goes by content."""
    return (vocabulary.is_image_name(name) or "." not in name) and not is_clutter(name)


def unwrapped(path: str) -> str:
    """The one folder that an archive holds, as packing a folder leaves it. Else the path itself."""
    if not (archive := archives.holding(path)) or archive.path != path or storage.stat(path):
        return path
    listing = storage.children(path)
    if archive.directory.strays and not archive.directory.members:
        raise InputError(
            f"every name in {storage.shown(path)} leads out of it, such as "
            f"{archive.directory.strays[0].name!r}\n  pack it again from inside the folder"
        )
    found = [name for name in (*listing.folders, *listing.files) if not is_clutter(name)]
    return storage.join(path, *found) if len(found) == 1 and found[0] in listing.folders else path


def list_images(folder: str, excluded: tuple[str | None, ...] = ()) -> FolderContents:
    """List a folder, apart from the excluded folders and any output of foldpack."""
    outputs = set()

    def enter(inner: str) -> bool:
        if storage.name(inner) in _OURS:
            outputs.add(storage.parent(inner))
            return False
        return inner not in excluded and not is_clutter(storage.name(inner))

    files: list[FileInfo | Unusable] = []

    def note(entry: Unusable) -> None:
        if entry.reason == storage.CLOSED:  # it may hide a whole class
            raise StorageError(f"can't list {entry.path}: {entry.reason}\n  check its permissions")
        if entry.reason != archives.LEAVES:  # those are in no folder
            files.append(entry)

    files += list(storage.walk(folder, enter, note))
    files.sort()
    if folder in outputs or folder in excluded:  # the output shares the folder: skip its versions
        outputs.discard(folder)
        outputs |= {
            storage.join(folder, name)
            for name in storage.children(folder).folders
            if names.version_number(name) is not None
        }
    skipped = tuple(f"{output}/" for output in outputs)
    contents = FolderContents({}, [], [])
    for info in files:
        name = info.path.rpartition("/")[2]
        if not info.path.startswith(skipped) and not is_clutter(name):
            if isinstance(info, Unusable) and not vocabulary.is_image_name(name):
                contents.unusable.append(info)
            elif is_image_file(name):
                contents.images[storage.relative(info.path, folder)] = info
            else:
                contents.others.append(storage.relative(info.path, folder))
    return contents


def about_others(others: list[str], folder: str) -> list[str]:
    if not others:
        return []
    kinds = Counter(name.rpartition(".")[2].lower() for name in others).most_common()
    return [
        f"files in {storage.shown(folder)} that aren't named as images were left out: "
        f"{listed((f'{count:,} .{kind}' for kind, count in kinds), 5)}, such as {others[0]!r}"
    ]


def about_unusable(unusable: list[Unusable], folder: str) -> list[str]:
    told = [f"{storage.relative(path, folder)!r} ({reason})" for path, reason in unusable]
    start = f"entries of {storage.shown(folder)} that can't be read were left out"
    return [f"{start}: {listed(told, 3)}"] if told else []
