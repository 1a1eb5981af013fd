"""The image files under a folder, without the clutter around them."""

import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class FolderContents:
    """Each entry by its path within the folder, in name order."""

    folder: str
    images: dict[str, FileInfo | Unusable]
    unused: dict[str, Unused]
    seen: int  # as the listing counted them

    @property
    def others(self) -> list[str]:
        """The files that aren't named as images."""
        return [name for name, entry in self.unused.items() if entry.kind == NOT_AN_IMAGE]

    def without(self, inner: str | None) -> "FolderContents":
        """Leave out a folder inside, which will be listed by itself."""
        start = f"{inner}/" if inner else "/"
        images = {name: file for name, file in self.images.items() if not name.startswith(start)}
        unused = {name: one for name, one in self.unused.items() if not name.startswith(start)}
        gone = len(self.images) - len(images) + len(self.unused) - len(unused)
        return FolderContents(self.folder, images, unused, self.seen - gone)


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


def list_images(
    folder: str, excluded: tuple[str | None, ...] = (), with_dicom: bool = False
) -> FolderContents:
    """List a folder, apart from the excluded folders and any output of foldpack.

    Unless `with_dicom`, DICOM files count only where there are no other images.
    """
    outputs = set()
    entries: list[Unusable] = []

    def enter(inner: str) -> bool:
        if storage.name(inner) in OURS:
            outputs.add(storage.parent(inner))
        elif inner not in excluded and is_clutter(storage.name(inner)):
            entries.append(Unusable(inner, ""))
        else:
            return inner not in excluded
        return False

    files = list(storage.walk(folder, enter, entries.append))
    if folder in outputs or folder in excluded:  # the output shares the folder: skip its versions
        outputs.discard(folder)
        outputs |= {
            storage.join(folder, name)
            for name in storage.children(folder).folders
            if names.version_number(name) is not None
        }
    entries = [e for e in entries if e.reason != archives.LEAVES]  # those are in no folder
    ours = tuple(f"{output}/" for output in outputs)
    everything: list[FileInfo | Unusable] = [*files, *entries]
    found = {entry.path: entry for entry in everything if not entry.path.startswith(ours)}
    contents = FolderContents(folder, {}, {}, len(found))
    visible = (name for name in map(storage.name, found) if not is_clutter(name))
    with_dicom = with_dicom or not any(map(vocabulary.is_image_name, visible))
    for path in sorted(found):
        if unused := _unused(found[path], with_dicom):
            contents.unused[storage.relative(path, folder)] = unused
        else:
            contents.images[storage.relative(path, folder)] = found[path]
    return contents


def _unused(entry: FileInfo | Unusable, with_dicom: bool) -> Unused | None:
    """Why an entry gives no row. One that is named as an image gives a row, if only a reject."""
    name = entry.path.rpartition("/")[2]
    if is_clutter(name):
        kind, reason = HIDDEN, IS_CLUTTER
    elif vocabulary.is_dicom_name(name) or _FROM_A_SCANNER.fullmatch(name):
        if with_dicom:
            return None
        kind, reason = DICOM, "it's a DICOM file among other images"
    elif isinstance(entry, Unusable) and not vocabulary.is_image_name(name):
        kind, reason = UNUSABLE, entry.reason
    elif archives.SUFFIX.search(name):
        kind, reason = NOT_AN_IMAGE, "an archive is read only if it's the source: unpack it"
    elif not is_image_file(name):
        kind, reason = NOT_AN_IMAGE, "it isn't named as an image"
    else:
        return None
    return Unused(storage.shown(entry.path), kind, reason)
