"""Names for versions. Each is a file in OUT/_tags/, which holds the name of a version's folder."""

import contextlib
import re

from foldpack.records import names, storage
from foldpack.records.errors import InputError

_NAME = re.compile(r"(?!v\d+$)[A-Za-z]([\w.-]{0,99}\w)?", re.ASCII)


def path(output: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"a tag can't be named {name!r}\n"
            "  use letters, digits and - _ . with a letter first, and nothing like v0003"
        )
    return storage.join(output, "_tags", name)


def version_of(output: str, name: str) -> int | None:
    with contextlib.suppress(FileNotFoundError, InputError):
        return names.version_number(storage.read(path(output, name)).decode().strip())
    return None


def read(output: str) -> dict[str, int]:
    found = sorted(storage.children(storage.join(output, "_tags")).files)
    whole = (name for name in found if not name.endswith(storage.PARTIAL))
    return {name: version for name in whole if (version := version_of(output, name))}


def put(output: str, name: str, version: int) -> None:
    storage.write(path(output, name), f"{names.version_name(version)}\n".encode())
