"""The image files under a folder, without the clutter around them."""

import re
from dataclasses import dataclass, field

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.unused import DICOM, HIDDEN, NOT_AN_IMAGE, UNUSABLE, Unused
from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.storage import FileInfo, Unusable, archives

OURS = ("_commits", "_work")
IS_CLUTTER = "its name is that of a hidden or a system file"
# DICOM as it's exported: named by its UID, perhaps after the modality, or with Siemens' ending.
_FROM_A_SCANNER = re.compile(r"([A-Z]+\.?)?[012](\.\d+){4,}|.+\.ima", re.IGNORECASE)
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini|icon\r"
    r"|~\$.*|(readme|licen[cs]e|copying|notice)(\.(?!jpe?g$|png$).*)?",
    re.IGNORECASE,
)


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


@dataclass
class Entrance:
    """Says which folders a walk enters, and notes what it passes."""

    excluded: tuple[str | None, ...]
    outputs: set[str] = field(default_factory=set)
    others: list[Unusable] = field(default_factory=list)

    def enter(self, inner: str) -> bool:
        if storage.name(inner) in OURS:
            self.outputs.add(storage.parent(inner))
        elif inner not in self.excluded and is_clutter(storage.name(inner)):
            self.others.append(Unusable(inner, ""))
        else:
            return inner not in self.excluded
        return False


def outputs_in(folder: str, noted: set[str], excluded: tuple[str | None, ...]) -> tuple[str, ...]:
    """How the paths of foldpack's own files start, given the outputs that a walk noted."""
    if folder in noted or folder in excluded:  # the output shares the folder: skip its versions
        noted = noted - {folder} | {
            storage.join(folder, name)
            for name in storage.children(folder).folders
            if names.version_number(name) is not None
        }
    return tuple(f"{output}/" for output in noted)


def is_in_a_folder(entry: FileInfo | Unusable) -> bool:
    return isinstance(entry, FileInfo) or entry.reason != archives.LEAVES


def why_unused(entry: FileInfo | Unusable) -> Unused | None:
    """Why an entry gives no row. One that is named as an image gives a row, if only a reject."""
    name = entry.path.rpartition("/")[2]
    if _CLUTTER.fullmatch(name):
        kind, reason = HIDDEN, IS_CLUTTER
    elif vocabulary.is_image_name(name):
        return None
    elif vocabulary.is_dicom_name(name) or _FROM_A_SCANNER.fullmatch(name):
        kind, reason = DICOM, "it's a DICOM file among other images"
    elif isinstance(entry, Unusable):
        kind, reason = UNUSABLE, entry.reason
    elif archives.SUFFIX.search(name):
        kind, reason = NOT_AN_IMAGE, "an archive is read only if it's the source: unpack it"
    elif not is_image_file(name):
        kind, reason = NOT_AN_IMAGE, "it isn't named as an image"
    else:
        return None
    return Unused(storage.shown(entry.path), kind, reason)
