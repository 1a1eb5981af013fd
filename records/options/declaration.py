"""How an option is declared: once, for the flag, the keyword, the config key and the manifest."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from foldpack.records.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Declaration:
    name: str
    default: Any
    help: str
    parse: Callable[[Any], Any]  # takes a flag's text, a Python value or a dumped one
    dump: Callable[[Any], Any]  # gives a JSON value
    metavar: str
    repeatable: bool
    bare: Any  # the value of the flag given alone, or None if it needs one
    once: bool  # whether it holds for one run only. The output remembers any other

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
        has_default = not self.is_switch and self.default not in (None, ())
        return (f"{self.help} (default: {default})" if has_default else self.help).replace(
            "%", "%%"
        )

    def read(self, value: Any) -> Any:
        try:
            return self.parse(value)
        except InputError as error:
            raise InputError(f"{self.flag}: {error}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.flag} can't be {value!r}: {error}") from None


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def option(
    default: T,
    parse: Callable[[Any], Any],
    help: str,
    metavar: str = "",
    *,
    dump: Callable[[Any], Any] = _plain,
    repeatable: bool = False,
    bare: Any = None,
    once: bool = False,
) -> T:
    """Declare a field of an option group."""
    declared = Declaration("", default, help, parse, dump, metavar, repeatable, bare, once)
    return dataclasses.field(default=default, metadata={"declared": declared})


@dataclass(frozen=True)
class Group:
    """Options on one topic. Building a group parses its values and checks them together."""

    title: ClassVar[str]

    def __post_init__(self) -> None:
        for declared in self.declarations():
            value = getattr(self, declared.name)
            parsed = declared.default if value is None else declared.read(value)
            object.__setattr__(self, declared.name, parsed)
        self.check()

    def check(self) -> None:
        """Refuse values that can't go together."""

    @classmethod
    def declarations(cls) -> list[Declaration]:
        return [
            dataclasses.replace(field.metadata["declared"], name=field.name)
            for field in dataclasses.fields(cls)
        ]

    def to_json(self) -> dict[str, Any]:
        values = ((d, getattr(self, d.name)) for d in self.declarations())
        return {d.name: None if value is None else d.dump(value) for d, value in values}
