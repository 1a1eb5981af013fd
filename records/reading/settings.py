"""The options of `load`, `load_split` and `cross_validation`."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from foldpack.records.errors import InputError, suggestion
from foldpack.records.options import ImageOptions
from foldpack.records.options.box_formats import BOX_FORMATS
from foldpack.records.options.images import DEFAULT_FIT, FITS
from foldpack.records.options.values import width_and_height
from foldpack.records.reading.selection import is_whole, worker_of

if TYPE_CHECKING:
    from foldpack.records.annotations import Annotation


_CHOICES: dict[str, Collection[object]] = {
    "fit": FITS,
    "box_format": BOX_FORMATS,
    "channels": (1, 3, None),
    "dtype": ("float32", "float16", "bfloat16", "uint8", "uint16"),
    "one_hot": (True, False, None),
    "drop_remainder": (True, False, "both"),
    **dict.fromkeys(("augment", "shuffle", "copies"), (True, False)),
}
_LEAST = {"batch_size": 1, "shuffle_buffer": 1, "seed": 0, "max_objects": 1}


class LoadOptions(TypedDict, total=False):
    """The keywords as callers give them. `Dataset.load` describes each."""

    batch_size: int | None
    size: int | str | Sequence[int] | None
    fit: str
    channels: int | None
    dtype: Any
    one_hot: bool | None
    box_format: str
    max_objects: int | None
    keys: Any
    augment: bool | Callable[..., Any]
    cache: bool | str | os.PathLike[str]
    shuffle: bool
    shuffle_buffer: int | None
    seed: int | None
    copies: bool
    repeat: bool | int
    drop_remainder: bool | Literal["both"]
    shard: tuple[int, int] | None


@dataclass(frozen=True)
class Settings:
    batch_size: int | None = 32
    size: tuple[int, int] | None = None
    fit: str = DEFAULT_FIT
    channels: int | None = None
    dtype: str = "float32"
    one_hot: bool | None = None
    box_format: str = "yxyx"  # KerasHub's default
    max_objects: int | None = None
    keys: Any = None
    augment: bool = False
    own_augment: Callable[..., Any] | None = None  # what `augment` was, if it was a function
    cache: bool | str = False
    shuffle: bool = False
    shuffle_buffer: int | None = None
    seed: int | None = 0
    copies: bool = False
    repeat: bool | int = False
    drop_remainder: bool | str = False
    shard: tuple[int, int] | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Settings":
        given = dict(options)
        known = list(LoadOptions.__annotations__)
        for name in given.keys() - known:
            raise InputError(
                f"loading has no option {name}{suggestion(name, known)}\n"
                f"  it has {', '.join(known)}"
            )
        if given.get("size") is not None:
            try:
                given["size"] = width_and_height(given["size"])
            except (TypeError, ValueError) as error:
                raise InputError(f"size can't be {given['size']!r}: {error}") from None
        if "dtype" in given:
            given["dtype"] = _dtype_name(given["dtype"])
        if callable(given.get("augment")):
            given |= {"own_augment": given["augment"], "augment": False}
        if isinstance(given.get("cache"), str | os.PathLike):
            given["cache"] = os.path.abspath(given["cache"])
        elif given.get("cache", False) not in (True, False):
            raise InputError(f"cache can't be {given['cache']!r}: give True, or a folder")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in list(choices):
                listed = ", ".join(map(repr, choices))
                raise InputError(f"{name} can't be {value!r}: choose from {listed}")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and not is_whole(value, least):
                raise InputError(f"{name} can't be {value!r}: give a whole number from {least} up")
        if not isinstance(self.repeat, bool) and not is_whole(self.repeat, 1):
            raise InputError(f"repeat can't be {self.repeat!r}: give True, or a number of epochs")
        worker_of(self.shard)

    def for_labels(self, kind: "Annotation") -> "Settings":
        if not kind.spatial and (self.max_objects or self.box_format != Settings.box_format):
            raise InputError("box_format and max_objects are for boxes, and there are none here")
        fitted = kind.fitting(ImageOptions(size=self.size, fit=self.fit))
        return dataclasses.replace(self, fit=fitted.fit)

    def for_validation(self) -> "Settings":
        """The same images and labels, once each, untouched and in order."""
        once = dataclasses.replace(self, shuffle=False, copies=False, repeat=False)
        drops = self.drop_remainder == "both"
        return dataclasses.replace(once, augment=False, own_augment=None, drop_remainder=drops)

    def batches(self, records: int) -> int:
        whole, rest = divmod(records, self.batch_size or 1)
        return int(whole + bool(rest and not self.drop_remainder))


def _dtype_name(dtype: Any) -> str:
    """Take text, a NumPy or TensorFlow type, or `float`."""
    name = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype))
    return "float32" if name == "float" else name
