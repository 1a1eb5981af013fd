"""Packing a function so that it runs on a worker which has none of the user's files."""

import contextlib
import functools
import io
import linecache
import marshal
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from foldpack.records.errors import InputError

_CACHED = type(functools.cache(int))


@functools.cache
def _installed() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_users(module: str | None) -> bool:
    """Whether a module is the user's own, rather than a library that workers can import."""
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
    return all(
        isinstance(at, str) and not at.startswith(_installed()) and "-packages" not in at
        for at in places
    )


def reduced_cache(value: Any) -> Any:
    """A user's `functools.cache`, the usual home of a model, would travel by name alone."""
    if isinstance(value, _CACHED) and is_users(value.__module__):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if type(value) is functools.cached_property:  # which holds a lock before Python 3.12
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    return None


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _code(dumped: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(dumped)
    linecache.cache.setdefault(code.co_filename, (0, None, lines, code.co_filename))
    return code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # with its file's name and text, for a traceback
            if (name := value.co_filename) not in self._sources:
                linecache.checkcache(name)
                self._sources[name] = linecache.getlines(name)
            return _code, (marshal.dumps(value), self._sources[name])
        return reduced_cache(value) or super().reducer_override(value)


def pack(function: Callable[..., Any], name: str) -> bytes:
    """The user's own modules go whole, and libraries by name."""
    file, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for key, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and vars(module).get("__name__") == key
            if is_plain and key not in registered and is_users(key):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file).dump(function)
        except Exception as error:  # each kind of object refuses in its own way
            raise InputError(
                f"the step {name} can't be sent to the workers: {error}\n"
                "  make that object inside the step, or in a function under @functools.cache"
            ) from error
    return file.getvalue()
