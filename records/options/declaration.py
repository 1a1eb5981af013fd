"""How an option is declared: once, for the flag, the keyword, the config key and the manifest."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from foldpack.records.errors import InputError
from foldpack.records.options import values


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True)
class Declaration:
    name: str
    default: Any
    once: bool  # whether it holds for one run only. The output remembers any other
    metavar: str
    parse: Callable[[Any], Any]  # takes a flag's text, a Python value or a dumped one
    help: str
    dump: Callable[[Any], Any] = _plain  # gives a JSON value
    repeatable: bool = False
    bare: Any = None  # the value of the flag given alone, or None if it needs one

    @property
    def is_switch(self) -> bool:
        return isinstance(self.default, bool)

    @property
    def flag(self) -> str:
        negation = "no-" if self.default is True else ""
        return f"--{negation}{self.name.replace('_', '-')}"

    @property
    def usage(self) -> str:
        """The help with the default, as argparse takes it."""
        default = f"{self.default / 1e6:g}MB" if self.metavar == "SIZE" else self.default
        text = f"{self.help}; repeatable" if self.repeatable else self.help
        if not self.is_switch and self.default not in (None, ()):
            text += f" (default: {default})"
        return text.replace("%", "%%")

    def read(self, value: Any) -> Any:
        try:
            return self.parse(value)
        except InputError as error:
            raise InputError(f"{self.flag}: {error}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.flag} can't be {value!r}: {error}") from None


def option(
    metavar: str, parse: Callable[[Any], Any], help: str, default: Any = None, **more: Any
) -> Any:
    """Declare a field of an option group. `more` has other fields of its `Declaration`."""
    declared = {"metavar": metavar, "parse": parse, "help": help, **more}
    return dataclasses.field(default=default, metadata=declared)


def choice(words: str, help: str, default: Any = None) -> Any:
    """One of some words, or of some numbers, which | parts."""
    known = (int(word) if word.isdecimal() else word for word in words.split("|"))
    return option(words, values.one_of(*known), help, default)


text = functools.partial(option, "NAME", values.text)
file = functools.partial(option, "FILE", values.path)
folder = functools.partial(option, "DIR", values.path)
count = functools.partial(option, "N", values.whole(1))
size = functools.partial(option, "SIZE", values.byte_count)
switch = functools.partial(option, "", values.switch, default=False)
several = functools.partial(option, default=(), repeatable=True)


@dataclass(frozen=True)
class Group:
    """Options on one topic. Building a group parses its values and checks them together."""

    title: ClassVar[str]
    once: ClassVar[bool] = False  # for the options that don't say

    def __post_init__(self) -> None:
        for declared in self.declarations():
            value = getattr(self, declared.name)
            parsed = declared.default if value is None else declared.read(value)
            object.__setattr__(self, declared.name, parsed)
        self.check()

    def check(self) -> None:
        """Refuse values that can't go together."""

    @classmethod
    @functools.cache
    def declarations(cls) -> list[Declaration]:
        fields = dataclasses.fields(cls)
        return [Declaration(f.name, f.default, **{"once": cls.once, **f.metadata}) for f in fields]

    def refuse_together(self, why: str, first: str, *others: str) -> None:
        for other in others:
            if getattr(self, first) and getattr(self, other):
                flags = f"--{first} and --{other}".replace("_", "-")
                raise InputError(f"{flags} each {why}: drop one of them")

    def to_json(self) -> dict[str, Any]:
        pairs = ((d, getattr(self, d.name)) for d in self.declarations())
        return {d.name: None if value is None else d.dump(value) for d, value in pairs}
