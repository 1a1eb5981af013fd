"""A step: what it's given, what it may give back, and how options and manifests hold it."""

import copy
import dataclasses
import functools
import importlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from foldpack.records.errors import InputError, suggestion

if TYPE_CHECKING:
    import numpy.typing as npt
if TYPE_CHECKING:
    from foldpack.records.steps.watching import Watch

_FORM = "write file.py:function or module:function"


@dataclass(eq=False)
class Deferred:
    """A large array, which is made only if a step asks for it."""

    make: Callable[[], Any]
    made: Any = None


class _Masks:
    def __get__(self, sample: object, owner: type) -> Any:
        held = None if sample is None else vars(sample)["masks"]
        if not isinstance(held, Deferred):
            return held
        if held.made is None:
            held.made = held.make()
        return held.made

    def __set__(self, sample: object, value: Any) -> None:
        vars(sample)["masks"] = value


@dataclass(eq=False)
class Sample:
    """One image on its way to a record. A step may change it in place, or use `replace`."""

    id: str
    image: "npt.NDArray[Any]"  # height × width × channels, upright, at full size
    label: Any = None  # a class, a list of classes, a number or an array; None if it has none
    columns: dict[str, Any] = field(default_factory=dict)  # its other cells in the table
    # With objects, `label` lists their classes, and these have a row for each, in pixels.
    boxes: Any = None  # left, top, right, bottom
    masks: Any = _Masks()  # height × width, of booleans
    keypoints: Any = None  # x, y and visibility of each point
    mask: Any = None  # height × width: each pixel's class as a place in `label`, or 255 for none
    moved: bool | None = None  # False says that the step changed pixels, but moved none

    def replace(self, **changes: Any) -> Self:
        """A copy with other values in some fields."""
        if unknown := changes.keys() - {one.name for one in dataclasses.fields(self)}:
            raise TypeError(f"a Sample has no field {min(unknown)}")
        vars(changed := copy.copy(self)).update(changes)
        return changed


def held_by(sample: Sample, name: str) -> Any:
    """A field, or its `Deferred` if no step has asked for it."""
    held = vars(sample)[name]
    return held.made if isinstance(held, Deferred) and held.made is not None else held


@dataclass(frozen=True)
class Reject:
    """Return this from a step to set an image aside. The reason goes to rejected.csv."""

    reason: str


class Step:
    """A function from a `Sample` to an array, a `Sample` or a `Reject`.

    Its fingerprint decides whether stored images are still good. By default it covers the
    function's code and the values that it uses; give your own to decide that yourself. The files
    that it reads are watched either way.
    """

    def __init__(self, function: Callable[[Sample], Any], fingerprint: str | None = None) -> None:
        from foldpack.records.steps import fingerprints, shipping

        if not callable(function):
            raise InputError(f"a step must be a function, not {function!r}")
        inner = getattr(function, "func", function)  # of a partial
        self.name = str(getattr(inner, "__name__", type(inner).__name__))
        # Packed now, so that the code which runs is the code that the fingerprint describes.
        packed, held = shipping.pack(function, self.name)
        self._packed: tuple[bytes, tuple[str, ...]] | None = packed, tuple(held)
        self._run = uuid.uuid4().hex
        self.fingerprint = fingerprints.of(function) if fingerprint is None else str(fingerprint)

    @classmethod
    def described(cls, stored: "Step | Mapping[str, Any]") -> "Step":
        """A step as a manifest has it: a name and a fingerprint, and never any code."""
        if isinstance(stored, Step):
            return stored
        if not isinstance(stored, Mapping) or not {"name", "fingerprint"} <= stored.keys():
            raise ValueError("a stored step has a name and a fingerprint")
        step = object.__new__(cls)
        step.name, step.fingerprint = str(stored["name"]), str(stored["fingerprint"])
        step._packed, step._run = None, ""
        return step

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "fingerprint": self.fingerprint}

    def __call__(self, sample: Sample, reads: dict[str, Any] | None = None) -> Any:
        """Run it. The files on which the result depends are added to `reads`."""
        if self._packed is None:
            raise InputError(f"a version doesn't store the code of {self.name}: give the function")
        function, watch = _unpacked(*self._packed, self._run)
        if reads is None:
            return function(sample)
        with watch.call(sample.id, reads):
            return function(sample)

    def for_new_run(self) -> "Step":
        """The same step, without what it loaded in an earlier run of this process."""
        step = copy.copy(self)
        step._run = uuid.uuid4().hex
        return step

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Step({self.name}, fingerprint={self.fingerprint!r})"


@functools.lru_cache(maxsize=16)
def _unpacked(packed: bytes, held: tuple[str, ...], _run: str) -> tuple[Any, "Watch"]:
    """Once for each process and run, so that a model which a step loads stays loaded."""
    from foldpack.records.steps.watching import Watch

    return pickle.loads(packed), Watch(held)


def from_caller(given: Any) -> tuple[Step, ...]:
    """The steps that a caller names. This imports code, so it's never given a stored value."""
    several = given if isinstance(given, list | tuple) else [given]
    found = (_imported(one) if isinstance(one, str) else one for one in several)
    return tuple(one.for_new_run() if isinstance(one, Step) else Step(one) for one in found)


def _imported(reference: str) -> Step:
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(f"--step can't be {reference!r}: {_FORM}")
    is_file = where.endswith(".py")
    if is_file and not os.path.isfile(where := os.path.abspath(os.path.expanduser(where))):
        raise InputError(f"there is no file {where}, which --step names")
    # As for a script, its neighbours can be imported; but last, so that none shadows a library.
    folder = os.path.dirname(where) if is_file else os.getcwd()
    if is_added := folder not in sys.path:
        sys.path.append(folder)
    try:
        names = _run_file(where) if is_file else vars(importlib.import_module(where))
    except Exception as error:
        raise InputError(
            f"--step can't import {where}: {type(error).__name__}: {error}\n"
            "  run again with --debug to see where"
        ) from error
    finally:
        if is_added:
            sys.path.remove(folder)
    if name not in names:
        raise InputError(f"{where} has no {name}, which --step names{suggestion(name, names)}")
    return names[name] if isinstance(names[name], Step) else Step(names[name])


def _run_file(path: str) -> dict[str, Any]:
    """From its source, since cached bytecode can miss an edit within the same second."""
    module = sys.modules["foldpack_step"] = type(sys)("foldpack_step")
    module.__file__ = path
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), vars(module))
    return vars(module)
