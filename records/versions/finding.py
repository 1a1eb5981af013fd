"""Finding the versions in an output folder, by number or by tag.

A tag is a file in OUT/_tags/, which holds the name of a version's folder.
"""

import contextlib
import re

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format.manifest import Manifest, read_manifest

_TAG = re.compile(r"(?!v\d+$)[A-Za-z]([\w.-]{0,99}\w)?", re.ASCII)


def version_folder(output: str, version: int) -> str:
    return storage.join(output, names.version_name(version))


def is_version(folder: str) -> bool:
    """A version exists once its manifest does."""
    return storage.stat(storage.join(folder, names.MANIFEST)) is not None


def has_remains(folder: str) -> bool:
    """Whether a folder has any of a version's records or tables."""
    tables = (names.INDEX, *names.TABLES)
    return any(name in tables or ".tfrec" in name for name in storage.children(folder).files)


def numbered_folders(output: str) -> list[int]:
    """The numbers of the folders named like versions, whole or not, in rising order."""
    numbers = map(names.version_number, storage.children(output).folders)
    return sorted(number for number in numbers if number is not None)


def list_versions(output: str) -> list[int]:
    return [n for n in numbered_folders(output) if is_version(version_folder(output, n))]


def newest_version(output: str, up_to: float = float("inf")) -> int | None:
    numbers = (number for number in reversed(numbered_folders(output)) if number <= up_to)
    return next((number for number in numbers if is_version(version_folder(output, number))), None)


def manifest_of(folder: str) -> Manifest:
    try:
        return read_manifest(folder)
    except DamageError as error:
        cause = str(error).splitlines()[0]
        raise DamageError(f"{cause}\n{ways_past(folder)}") from None


def ways_past(folder: str) -> str:
    """What to do about a version that is too damaged to refresh from."""
    shown = storage.shown(folder)
    lines = [
        "restore the version from a copy",
        f"or move {shown} out of the output, to go on from the version before it, or afresh if "
        "there is none; images and classes that it added may then get other folds and ids",
    ]
    if storage.stat(storage.join(folder, names.FOLDS_CSV)):
        lines.append(
            f"or keep the folds: convert {shown}/{names.FOLDS_CSV} into a new --output, with "
            "--fold-column fold, and with --class-names to keep the classes' order"
        )
    return "\n".join(f"  {line}" for line in lines)


def find_version(path: str) -> str | None:
    """The folder of the version that `path` means: itself, the newest in it, or OUT/TAG's."""
    if is_version(path):
        return path
    if newest := newest_version(path):
        return version_folder(path, newest)
    output = storage.parent(path)
    tagged = not storage.is_folder(path) and tagged_version(output, storage.name(path))
    return folder if tagged and is_version(folder := version_folder(output, tagged)) else None


def named_version(output: str, name: str) -> int:
    """The version that 3, v0003 or a tag means."""
    number = re.fullmatch(r"v?([0-9]{1,9})", name)
    version = int(number[1]) if number else tagged_version(output, name)
    if not version or not is_version(version_folder(output, version)):
        raise InputError(
            f"there is no version or tag {name} in {storage.shown(output)}\n"
            f"  foldpack versions {storage.shown(output)} lists those that are kept"
        )
    return version


def require_version(path: str) -> str:
    if folder := find_version(path):
        return folder
    cause = "holds no published version" if storage.is_folder(path) else "isn't a folder"
    raise InputError(
        f"{storage.shown(path)} {cause}\n"
        "  give the --output of a finished conversion, or a version in it such as out/v0001"
    )


def tag_path(output: str, name: str) -> str:
    if not _TAG.fullmatch(name):
        raise InputError(
            f"a tag can't be named {name!r}\n"
            "  use letters, digits and - _ . with a letter first, and nothing like v0003"
        )
    return storage.join(output, "_tags", name)


def tagged_version(output: str, name: str) -> int | None:
    with contextlib.suppress(FileNotFoundError, InputError):
        return names.version_number(storage.read(tag_path(output, name)).decode().strip())
    return None


def read_tags(output: str) -> dict[str, int]:
    found = sorted(storage.children(storage.join(output, "_tags")).files)
    whole = (name for name in found if not name.endswith(storage.PARTIAL))
    return {name: version for name in whole if (version := tagged_version(output, name))}


def put_tag(output: str, name: str, version: int) -> None:
    storage.write(tag_path(output, name), f"{names.version_name(version)}\n".encode())
