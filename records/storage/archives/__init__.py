"""Zip and tar archives as folders: data.zip/cat/1.jpg is a member of data.zip, wherever that is."""

from foldpack.records.storage.registry import store_of

MAY_BE_A_MEMBER = rf"(?i)\.(?:{EXTENSIONS})/"  # a pattern for Arrow, to try on many paths
_opened: dict[str, "Archive"] = {}  # so that a process reads each directory once


def holding(path: str) -> Archive | None:
    """The archive that a path is, or goes on through. A folder may have such a name too."""
    for suffix in SUFFIX.finditer(path):
        if file := store_of(path).stat(name := path[: suffix.end()]):
            if name not in _opened or not _opened[name].is_current(file):
                _opened[name] = Archive(file)
            return _opened[name]
    return None
