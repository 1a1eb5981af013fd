"""Finding the files on which a step's result for one image depends.

Python reports the files that it opens, but not those that OpenCV, HDF5 or ONNX Runtime open.
Their paths pass through the step's own code, however it builds them, so that code is tapped.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from bytecode import Bytecode, Instr

from foldpack.records import storage, vocabulary
from foldpack.records.steps import files, libraries

_Site = tuple[tuple[int, int], ...]  # where a path first showed: each frame's code and place
_MOST_FOR_A_SITE, _MOST_IN_A_FOLDER, _MOST_PICTURES = 32, 1000, 3
_LONGEST_PATH = 1024
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/")
_CODE = (".py", ".pyc", ".so")
# The instructions that may leave a path on top of the stack.
_GIVE_A_VALUE = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"),
    *("CALL", "CALL_KW", "CALL_FUNCTION_EX", "BINARY_OP", "BINARY_SUBSCR", "BUILD_STRING"),
}
_PLACEHOLDER = "\0listener"


@dataclass
class _Call:
    """What one call of a step did."""

    sites: dict[str, _Site] = field(default_factory=dict)  # of what may be paths
    handled: set[str] = field(default_factory=set)  # the texts in the user's own code
    lines: dict[str, set[tuple[int, int]]] = field(default_factory=dict)  # where those paths were
    listed: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)

    def note(self, path: str) -> None:
        if path not in self.sites and _may_matter(path):
            frame: FrameType | None = sys._getframe(2)
            site = []
            while frame and frame.f_globals.get("__name__") != "foldpack.records.steps.step":
                site.append((id(frame.f_code), frame.f_lasti))
                frame = frame.f_back
            self.sites[path] = tuple(site)

    def used(self) -> Iterator[str]:
        for path in self.sites:
            is_folder = os.path.isdir(path)
            if os.path.normpath(path) in self.written or (is_folder and not _is_one_thing(path)):
                continue
            if not ((is_folder or storage.is_remote(path)) and self._only_starts_paths(path)):
                yield path

    def _only_starts_paths(self, folder: str) -> bool:
        """Whether each line that has the folder also has a longer path, which is what is read."""
        start = os.path.normpath(folder)
        longer = (path for path in self.lines if os.path.normpath(path) != start)
        inside = (self.lines[path] for path in longer if os.path.normpath(path).startswith(start))
        return start not in self.listed and self.lines.get(folder, set()) <= set().union(*inside)


_calls: dict[int, _Call] = {}  # those that are under way, by thread


class _Listener:
    def __contains__(self, value: object) -> bool:
        if type(value) in _PATH_TYPES and _calls:
            own = _calls.get(threading.get_ident())
            for call in [own] if own else list(_calls.values()):  # it's a thread of the step's
                if (text := str(value)) not in call.handled:
                    call.handled.add(text)
                    call.note(text)
                if text in call.sites:
                    frame = sys._getframe(1)
                    call.lines.setdefault(text, set()).add((id(frame.f_code), frame.f_lineno))
        return False


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))


_LISTENER = _Listener()
_PATH_TYPES = _subclasses(PurePath) | _subclasses(str)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir"):
        return
    if (call := _calls.get(threading.get_ident())) and isinstance(details[0], str | PurePath):
        if event != "open":
            call.listed.add(os.path.normpath(details[0]))
        elif details[2] & (os.O_WRONLY | os.O_CREAT):
            call.written.add(os.path.normpath(details[0]))
        else:
            call.note(str(details[0]))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _may_matter(path: str) -> bool:
    """Whether it's there, or looks like a file that would be used if it were."""
    if len(path) > _LONGEST_PATH or path.endswith(_CODE) or not path.isprintable():
        return False
    if path.startswith(_SYSTEM) or libraries.is_installed(path):
        return False
    if storage.is_remote(path) or os.path.isfile(path):
        return True
    folder, name = os.path.split(path.rstrip("/"))
    if os.path.isdir(path):
        return bool(name.strip("."))
    return os.path.splitext(name)[1][1:2].isalpha() and os.path.isdir(folder or ".")


@functools.lru_cache(maxsize=256)
def _is_one_thing(folder: str) -> bool:
    """Whether a folder is like a saved model, rather than a home of images or of the output."""
    count = pictures = 0
    for _, folders, found in os.walk(folder):
        count += len(found) + 1
        pictures += sum(map(vocabulary.names_an_image, found))
        is_output = "_work" in folders or "_commits" in folders
        if count > _MOST_IN_A_FOLDER or pictures > _MOST_PICTURES or is_output:
            return False
    return True


def _fewer(paths: set[str]) -> set[str]:
    """Many files are watched as their folders."""
    if len(paths) > _MOST_FOR_A_SITE:
        paths = {path for path in paths if storage.is_remote(path) or os.path.exists(path)}
    while len(paths) > _MOST_FOR_A_SITE:
        paths = {os.path.dirname(path) or "." for path in paths}
    return paths


class Watch:
    """Of one step in one process, where what a call has read may be kept for later ones.

    So an image depends on the files of its own call, and on those that earlier calls met at
    places in the code which its own call didn't reach, such as inside a cached function.
    """

    def __init__(self, held: Iterable[str]) -> None:
        """`held` are the files that the step's objects name, which a library may open."""
        _listen()
        own = set(filter(_may_matter, held))
        self._earlier: dict[_Site, set[str]] = {}
        self._held = own if len(own) <= _MOST_FOR_A_SITE else set()  # else one for each image
        self._state_of = functools.lru_cache(maxsize=4096)(files.state_of)  # as it was when read

    @contextlib.contextmanager
    def call(self, id_: str, reads: dict[str, files.State]) -> Iterator[None]:
        """Add to `reads` what the call in the block depends on."""
        thread, call = threading.get_ident(), _Call(handled={id_})
        _calls[thread] = call
        try:
            yield
        finally:
            del _calls[thread]
        now: dict[_Site, set[str]] = {}
        for path in call.used():
            now.setdefault(call.sites[path], set()).add(path)
        self._held = {path for path in self._held if os.path.normpath(path) not in call.written}
        for paths in (self._earlier | now).values():
            reads |= {path: self._state_of(path) for path in _fewer(paths)}
        reads |= {path: self._state_of(path) for path in self._held}
        for site, paths in now.items():
            self._earlier[site] = _fewer(self._earlier.get(site, set()) | paths)


def tapped(code: CodeType) -> CodeType:
    """The same code, which also asks `value in _LISTENER` of each value, and drops the answer.

    Unlike a call, that is spelled alike in every version of Python.
    """
    instructions = Bytecode.from_code(code)
    before = instructions.copy()
    instructions.clear()
    for one in before:
        instructions.append(one)
        if isinstance(one, Instr) and _may_give_a_path(one):
            tap: Any = ("COPY", 1), ("LOAD_CONST", _PLACEHOLDER), ("CONTAINS_OP", 0), ("POP_TOP",)
            instructions.extend(Instr(*parts, location=one.location) for parts in tap)
    made = instructions.to_code()

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return tapped(value)
        return _LISTENER if isinstance(value, str) and value == _PLACEHOLDER else value

    return made.replace(co_consts=tuple(map(constant, made.co_consts)))


def _may_give_a_path(one: Instr) -> bool:
    if one.name == "LOAD_CONST":
        return isinstance(one.arg, str)
    is_for_a_call = isinstance(one.arg, tuple) and one.arg[0]  # and the top may be no object
    return one.name in _GIVE_A_VALUE and not is_for_a_call
