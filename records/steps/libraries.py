"""Telling a user's own modules from libraries, which workers can import."""

import functools
import site
import sys
import sysconfig
from collections.abc import Iterable


@functools.cache
def _installed() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_installed(path: str) -> bool:
    return path.startswith(_installed()) or "-packages" in path


def is_users(module: str | None) -> bool:
    found = sys.modules.get(module or "__main__")
    if found is None or module == "__main__":
        return True
    held = getattr(found, "__dict__", {})
    return is_users_place(str(module), held.get("__file__"), held.get("__path__"))


def is_users_place(module: str, file: object, folders: Iterable[str] | None) -> bool:
    """A package with no `__init__.py` has only folders."""
    places = [file] if file else list(folders or ())
    if not places or module.partition(".")[0] == "foldpack":
        return False
    return all(isinstance(at, str) and not is_installed(at) for at in places)
