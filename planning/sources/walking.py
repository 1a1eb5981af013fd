"""The image files under a folder, without the clutter around them."""

import re
from collections import Counter
from dataclasses import dataclass

from foldpack.planning.sources import vocabulary
from foldpack.records import names, storage
from foldpack.records.storage import FileInfo
from foldpack.records.wording import listed

_OURS = ("_commits", "_work")
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini|icon\r"
    r"|~\$.*|(readme|licen[cs]e|copying|notice)(\.(?!jpe?g$|png$).*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FolderContents:
    images: dict[str, FileInfo]  # by path within the folder, in name order
    others: list[str]


def is_clutter(name: str) -> bool:
    return bool(_CLUTTER.fullmatch(name))


def is_image_file(name: str) -> bool:
    """A file with no extension may be an image too: decoding goes by content."""
    return (vocabulary.is_image_name(name) or "." not in name) and not is_clutter(name)


def list_images(folder: str, excluded: tuple[str | None, ...] = ()) -> FolderContents:
    """List a folder, apart from the excluded folders and any output of foldpack."""
    outputs = set()

    def enter(inner: str) -> bool:
        if storage.name(inner) in _OURS:
            outputs.add(storage.parent(inner))
            return False
        return inner not in excluded and not is_clutter(storage.name(inner))

    files = sorted(storage.walk(folder, enter))
    if folder in outputs or folder in excluded:  # the output shares the folder: skip its versions
        outputs.discard(folder)
        outputs |= {
            storage.join(folder, name)
            for name in storage.children(folder).folders
            if names.version_number(name) is not None
        }
    skipped = tuple(f"{output}/" for output in outputs)
    contents = FolderContents({}, [])
    for info in files:
        name = info.path.rpartition("/")[2]
        if not info.path.startswith(skipped) and not is_clutter(name):
            if is_image_file(name):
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
