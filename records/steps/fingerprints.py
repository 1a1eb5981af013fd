"""A hash of a function's code and of the values that it uses, the same in every process.

A pickle won't do: it holds file names and line numbers, and depends on the order of sets and on
which equal objects happen to be one object.
"""

import contextlib
import dis
import hashlib
import importlib.util
import itertools
import os
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from foldpack.records.errors import InputError
from foldpack.records.steps.libraries import is_users, is_users_place
from foldpack.records.steps.shipping import reduced_cache

_SCHEME = 2  # under the first, no version recorded which files a step had read
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
# What a module or a class holds about where it came from, and not about what it does.
_INCIDENTAL = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__doc__"),
    *("__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__warningregistry__"),
}


def of(function: Any) -> str:
    try:
        return _digest((_SCHEME, function), {}).hex()[:16]
    except (RecursionError, TypeError) as error:
        raise InputError(
            f"can't take a step's fingerprint: {error}\n"
            '  give one yourself: foldpack.Step(function, fingerprint="v1")'
        ) from error


def _digest(value: Any, depths: dict[int, int]) -> bytes:
    """`depths` has the objects that are being hashed, by their ids, to notice a circle."""
    if id(value) in depths:
        value = f"up {len(depths) - depths[id(value)]}"
    if value is None or type(value) in (bool, int, float, complex, str):
        return hashlib.sha256(ascii(value).encode()).digest()
    if type(value) in (bytes, bytearray):
        return hashlib.sha256(b"bytes" + value).digest()
    depths[id(value)] = len(depths)
    parts = [_digest(part, depths) for part in _parts(value)]
    del depths[id(value)]
    ordered = sorted(parts) if isinstance(value, set | frozenset) else parts
    return hashlib.sha256(b"".join([type(value).__name__.encode(), *ordered])).digest()


def _parts(value: Any) -> Any:
    if type(value) in (tuple, list, set, frozenset):
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, CodeType):
        counts = value.co_argcount, value.co_kwonlyargcount
        code = value.co_code, value.co_exceptiontable, value.co_consts
        return *code, *counts, value.co_names, value.co_varnames
    if isinstance(value, ModuleType):
        return _own(value) if is_users(value.__name__) else _library(value.__name__, "")
    if isinstance(value, type):
        if is_users(value.__module__):
            return value.__name__, value.__bases__, _own(value)
        return _library(value.__module__, value.__qualname__)
    if isinstance(value, FunctionType):
        return _of_function(value)
    if (steady := _steady(value)) is not None:
        return steady
    reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reduced_cache(value) or (reduce(value) if reduce else value.__reduce_ex__(4))
    if isinstance(reduced, str):  # known by its name, as a NumPy ufunc is
        return _library(getattr(value, "__module__", None) or "builtins", reduced)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _steady(value: Any) -> Any:
    """What stands for an object whose pickle differs from run to run, though it doesn't."""
    if isinstance(value, set | frozenset):
        return value
    if value is os.environ or isinstance(value, random.Random):
        return ()
    if value is vars(np.random.mtrand)["_rand"]:  # which any library may seed, or draw from
        return ()
    if isinstance(value, np.random.Generator | np.random.RandomState):
        bits = value.bit_generator if hasattr(value, "bit_generator") else value._bit_generator
        seed = getattr(bits.seed_seq, "entropy", None)
        return () if isinstance(seed, int) and seed >= 2**64 else None  # the system chose it
    if isinstance(value, np.ndarray) and value.dtype.names:  # whose padding is stray memory
        return [(name, value[name]) for name in value.dtype.names]
    home = type(value).__module__
    if home.startswith("torch") and hasattr(value, "detach"):  # pickled with its address
        return value.shape, str(value.dtype), value.detach().cpu().double().numpy()
    if home.startswith("keras") and hasattr(value, "get_weights"):  # with the time, and counters
        return type(value), _unnamed(value.get_config()), value.get_weights()
    return None


def _unnamed(config: Any) -> Any:
    if isinstance(config, dict):
        return {k: _unnamed(v) for k, v in config.items() if k != "shared_object_id"}
    if isinstance(config, list | tuple):
        return list(map(_unnamed, config))
    return re.sub(r"_\d+$", "", config) if isinstance(config, str) else config


def _of_function(function: FunctionType) -> Any:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it's still empty
            cells.append(cell.cell_contents)
    # By where its code lives: a library's decorator takes on the name of what it wraps.
    home = function.__globals__.get("__name__")
    if not is_users(home):
        made_here = "<locals>" in function.__code__.co_qualname
        return _library(str(home), function.__qualname__), cells if made_here else ()
    loaded = {i.argval for i in _instructions(function.__code__) if i.opname in _LOADS}
    names = sorted(loaded & function.__globals__.keys())
    used = {name: function.__globals__[name] for name in names}
    defaults = function.__defaults__, function.__kwdefaults__
    own = function.__code__, defaults, cells, used, vars(function)
    return itertools.chain(own, _imported_by(function))


def _imported_by(function: FunctionType) -> Iterator[ModuleType | CodeType]:
    """The user's own modules that a function imports in its body, as Beam's users often do."""
    steps = [i for i in _instructions(function.__code__) if i.opname != "EXTENDED_ARG"]
    for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (level.argval or _is_users_package(step.argval)):
            with contextlib.suppress(ImportError):  # the step will say so, if it gets there
                held = function.__globals__
                yield (module := __import__(step.argval, held, {}, wanted.argval, level.argval))
                yield from _on_disk(module.__name__, set())


def _on_disk(module: str, seen: set[str]) -> Iterator[CodeType]:
    """What a worker will import. A notebook still holds the module as it was before an edit."""
    if (top := module.partition(".")[0]) in seen or top not in sys.modules or not is_users(top):
        return
    seen.add(top)
    for name in sorted(name for name in sys.modules if name.partition(".")[0] == top):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            text = Path(getattr(sys.modules[name], "__file__", None) or "").read_bytes()
            yield (code := compile(text, name, "exec"))
            for step in _instructions(code):
                if step.opname == "IMPORT_NAME":
                    yield from _on_disk(step.argval, seen)


def _is_users_package(name: str) -> bool:
    """Without importing it, which for a library could take seconds."""
    if (top := name.partition(".")[0]) in sys.modules:
        return is_users(top)
    if not (found := importlib.util.find_spec(top)):
        return False
    file = found.origin if found.has_location else None
    return is_users_place(top, file, found.submodule_search_locations)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _own(holder: Any) -> list[tuple[str, Any]]:
    return [pair for pair in sorted(vars(holder).items()) if pair[0] not in _INCIDENTAL]


def _library(module: str, name: str) -> tuple[str, ...]:
    """By its public name. As with the codecs, an upgrade isn't a reason to convert again."""
    return module.partition("._")[0], name or module
