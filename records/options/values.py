"""Parsers of option values. Each takes a flag's text or the natural Python value."""

import contextlib
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from foldpack.records import storage
from foldpack.records.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def text(value: Any) -> str:
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        raise ValueError("give a name")
    return str(value)


def path(value: Any) -> str:
    if hasattr(value, "columns"):
        raise InputError("only the source may be a DataFrame, so save this one and give its path")
    return storage.normalise(text(os.fspath(value)))


def paths(value: Any) -> tuple[str, ...]:
    is_one = isinstance(value, str | os.PathLike) or hasattr(value, "columns")
    return tuple(map(path, [value] if is_one else value))


def is_json(value: str) -> bool:
    return value[:1] + value[-1:] in ("[]", "{}")


def path_or_json(value: Any) -> str:
    """A file, or in its place a list or a map, which is kept as JSON."""
    if isinstance(value, str | os.PathLike):
        return value if isinstance(value, str) and is_json(value) else path(value)
    if isinstance(value, Mapping):
        return json.dumps({str(key): str(item) for key, item in value.items()})
    return json.dumps([str(item) for item in value])


def switch(value: Any) -> bool:
    spelled = str(value).lower()
    if spelled not in ("true", "false", "1", "0"):
        raise ValueError("give true or false")
    return spelled in ("true", "1")


def whole(least: int, most: float = math.inf) -> Callable[[Any], int]:
    wanted = f"of {least} or more" if most == math.inf else f"from {least} to {most}"

    def parse(value: Any) -> int:
        if not (re.fullmatch(r"[+-]?\d[\d_]*", str(value).strip()) and least <= int(value) <= most):
            raise ValueError(f"give a whole number {wanted}")
        return int(value)

    return parse


def one_of(*choices: Any) -> Callable[[Any], Any]:
    by_text = {str(choice): choice for choice in choices}

    def parse(value: Any) -> Any:
        if str(value).lower() not in by_text:
            raise ValueError(f"choose from {', '.join(by_text)}")
        return by_text[str(value).lower()]

    return parse


def several(value: Any) -> tuple[str, ...]:
    """The values of a repeatable flag."""
    return tuple(map(text, [value] if isinstance(value, str | int) else value))


def comma_list(value: Any) -> tuple[str, ...]:
    parts = (part.strip() for item in several(value) for part in item.split(","))
    return tuple(dict.fromkeys(part for part in parts if part))


def pairs(value: Any) -> tuple[tuple[str, Any], ...]:
    """`a=1,b=2`, a list of such, or a mapping."""
    if isinstance(value, Mapping):
        value = value.items()
    elif isinstance(value, str):
        value = [value]
    found: list[tuple[str, Any]] = []
    for item in value:
        for part in item.split(",") if isinstance(item, str) else [item]:
            pair = [side.strip() for side in part.split("=", 1)] if isinstance(part, str) else part
            if len(pair) != 2 or "" in pair:
                raise ValueError("write each part as NAME=VALUE")
            found.append((str(pair[0]), pair[1]))
    if len(dict(found)) < len(found):
        raise ValueError("a name appears twice")
    return tuple(found)


def share(value: Any) -> float:
    spelled = str(value).strip()
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d+)?%?", spelled):
        raise ValueError("give a share, such as 0.1 or 10%")
    return float(spelled[:-1]) / 100 if spelled.endswith("%") else float(spelled)


def byte_count(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]i?)?b?", str(value).strip().lower())
    count = round(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if count < 1:
        raise ValueError("give a size, such as 128MB or 1GB")
    return count


def dimensions(value: Any) -> tuple[int, ...]:
    """`512`, `640x480`, or a sequence of numbers."""
    parts = re.split("[xX×]", str(value)) if isinstance(value, str | numbers.Real) else value
    try:
        return tuple(map(whole(1, 65_500), parts))  # JPEG's largest side
    except ValueError:
        raise ValueError("give sides from 1 to 65500, such as 512 or 640x480") from None


def width_and_height(value: Any) -> tuple[int, int]:
    sides = dimensions(value)
    if len(sides) not in (1, 2):
        raise ValueError("give one side, such as 512, or WIDTHxHEIGHT")
    return sides[0], sides[-1]


@dataclass(frozen=True)
class Allowance:
    """How many of something may be: a count, or a share of the total."""

    amount: float
    is_share: bool

    @classmethod
    def parse(cls, value: Any) -> "Allowance":
        if isinstance(value, Allowance):
            return value
        if str(value).strip().isdigit():
            return cls(int(value), is_share=False)
        with contextlib.suppress(ValueError):
            if (amount := share(value)) <= 1:
                return cls(amount, is_share=True)
        raise ValueError("give a count, such as 20, or a share up to 100%, such as 1% or 0.01")

    def allows(self, count: int, total: int) -> bool:
        return count <= (self.amount * total + 1e-9 if self.is_share else self.amount)

    def __str__(self) -> str:
        return f"{self.amount * 100:g}%" if self.is_share else str(int(self.amount))
