"""Packing a function so that it runs on a worker which has none of the user's files."""

import contextlib
import functools
import io
import linecache
import marshal
import os
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from foldpack.records.errors import InputError
from foldpack.records.steps import watching
from foldpack.records.steps.libraries import is_installed, is_users

_CACHED = type(functools.cache(int))


def reduced_cache(value: Any) -> Any:
    """A user's `functools.cache`, the usual home of a model, would travel by name alone."""
    if isinstance(value, _CACHED) and is_users(value.__module__):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if type(value) is functools.cached_property:  # which holds a lock before Python 3.12
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    return None


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _code(dumped: bytes, lines: list[str], is_tapped: bool) -> CodeType:
    code: CodeType = marshal.loads(dumped)
    linecache.cache.setdefault(code.co_filename, (0, None, lines, code.co_filename))
    return watching.tapped(code) if is_tapped else code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sources: dict[str, list[str]] = {}
        self._compiled: set[CodeType] = set()  # by Numba, which reads their instructions
        self.texts: set[str] = set()

    def persistent_id(self, value: Any) -> None:
        """The one hook that is shown every object."""
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            self._compiled.add(value.__wrapped__.__code__)
        if isinstance(value, CodeType):  # with its file's name and text, for a traceback
            if (name := value.co_filename) not in self._sources:
                linecache.checkcache(name)
                self._sources[name] = linecache.getlines(name)
            is_tapped = value not in self._compiled and not is_installed(name)
            return _code, (marshal.dumps(value), self._sources[name], is_tapped)
        return reduced_cache(value) or super().reducer_override(value)


def pack(function: Callable[..., Any], name: str) -> tuple[bytes, list[str]]:
    """The user's own modules go whole, and libraries by name. Also give the files that it names."""
    file, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for key, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and vars(module).get("__name__") == key
            if is_plain and key not in registered and is_users(key):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            (pickler := _Pickler(file)).dump(function)
        except Exception as error:  # each kind of object refuses in its own way
            raise InputError(
                f"the step {name} can't be sent to the workers: {error}\n"
                "  make that object inside the step, or in a function under @functools.cache"
            ) from error
    return file.getvalue(), sorted(filter(os.path.isfile, pickler.texts))
