"""A command is a function and its flags. Its docstring is its help.

What a command needs of pandas, Pillow or Beam it imports when it runs, so that help is instant.
"""

import argparse
import functools
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from foldpack.records import storage
from foldpack.records.errors import InputError, suggestion
from foldpack.records.options import DECLARATIONS, Group
from foldpack.runners import beam_options

Run = Callable[..., int | None]  # takes each flag as a keyword, and may return an exit status
_BY_COUNT = {"?": "[{}]", "*": "[{}...]", "+": "{}..."}


@dataclass(frozen=True)
class Flag:
    names: list[str]
    topic: str
    settings: dict[str, Any]  # argparse's


def flag(names: str, value: str, help: str, topic: str = "", **settings: Any) -> Flag:
    """`value` stands for what follows the flag. A switch has none."""
    usual = {"metavar": value} if value else {"action": "store_true"}
    return Flag(names.split(), topic, {**usual, "help": help, **settings})


def option(name: str, topic: str = "") -> Flag:
    """A declared option. One that isn't given stays None, so a preset or a config can set it."""
    declared, settings = DECLARATIONS[name], dict[str, Any](dest=name)
    if declared.is_switch:
        settings |= {"action": "store_const", "const": not declared.default}
    elif declared.bare is not None:
        settings |= {"nargs": "?", "const": declared.bare}
    elif declared.repeatable:
        settings["action"] = "append"
    return flag(declared.flag, declared.metavar, declared.usage, topic, **settings)


def options_of(group: type[Group], without: Collection[str] = ()) -> list[Flag]:
    return [option(d.name, group.title) for d in group.declarations() if d.name not in without]


def path(text: str) -> str:
    try:
        return storage.normalise(text)
    except InputError as error:  # whose words argparse would replace with its own
        raise argparse.ArgumentTypeError(str(error)) from None


def output_file(help: str, *ends: str, default: str | None = None) -> Flag:
    def checked(text: str) -> str:
        if not text.lower().endswith(ends):
            raise argparse.ArgumentTypeError(f"it can't be {text}: end it in {' or '.join(ends)}")
        return path(text)

    help += f" (default: {default})" if default else ""
    return flag("--output -o", "FILE", help, type=checked, default=default)


JSON = flag("--json", "", "print the result as one JSON object", dest="as_json")
DEBUG = flag("--debug", "", "show a traceback with an error", default=argparse.SUPPRESS)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n  see {self.prog} --help")


@dataclass
class Command:
    run: Run
    flags: Sequence[Flag]
    takes_beam_args: bool = False
    # A command with many flags shows only these, and then `epilogue`, until asked for --help-all.
    common: Sequence[str] = ()
    epilogue: str | None = None

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.run) or ""

    @property
    def usage(self) -> str:
        words = [f"foldpack {self.name}"]
        for one in self.flags:
            value, count = one.settings.get("metavar"), one.settings.get("nargs", 1)
            if not one.names[0].startswith("-"):
                words.append(_BY_COUNT.get(count, "{}").format(value))
            elif one.settings.get("required"):
                words.append(f"{one.names[0]} {value}")
        return " ".join([*words, "[options]"])

    def __call__(self, words: list[str]) -> int:
        if {"-h", "--help", "--help-all"} & set(own := _before_dashes(words)):
            print(self._help(brief=bool(self.common) and "--help-all" not in own))
            return 0
        parser, known = self._parser(self.flags), [n for one in self.flags for n in one.names]
        given = argparse.Namespace()
        if self.takes_beam_args:
            words, given.beam_args = beam_options.separate(list(map(_with_hyphens, words)), known)
        for word in _before_dashes(words):
            if word.startswith("--") and (name := word.partition("=")[0]) not in known:
                raise InputError(f"there is no option {name}{suggestion(name, known)}")
        parse = parser.parse_known_args if "--" in words else parser.parse_known_intermixed_args
        if strays := parse(words, given)[1]:
            raise InputError(
                f"{strays[0]} belongs to no option of {self.usage}\n"
                "  put a pattern, or a path with spaces, in quotes: 'old/*.tfrecords'"
            )
        return self.run(**vars(given)) or 0

    def _help(self, brief: bool) -> str:
        by_name = {one.names[0]: Flag(one.names, "", one.settings) for one in self.flags}
        parser = self._parser([by_name[n] for n in self.common] if brief else [*self.flags, DEBUG])
        parser.epilog = self.epilogue if brief else None
        return parser.format_help().rstrip()

    def _parser(self, flags: Iterable[Flag]) -> _Parser:
        parser = _Parser(
            f"foldpack {self.name}",
            self.usage,
            self.description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            allow_abbrev=False,
        )
        # As from Python 3.14. Before it, the value in --window -160:240 is taken for a flag.
        parser._negative_number_matcher = re.compile(r"-\.?\d")
        section = functools.cache(parser.add_argument_group)
        for one in flags:
            section(one.topic or "Arguments").add_argument(*one.names, **one.settings)
        return parser


def command(*flags: Flag, **more: Any) -> Callable[[Run], Command]:
    return lambda run: Command(run, flags, **more)


def _before_dashes(words: list[str]) -> list[str]:
    return words[: words.index("--")] if "--" in words else words


def _with_hyphens(word: str) -> str:
    """Beam's flags have underscores, so ours may be typed that way too."""
    name, equals, value = word.partition("=")
    declared = DECLARATIONS.get(name.removeprefix("--")) if name.startswith("--") else None
    is_ours = declared and not (declared.is_switch and equals)
    return name.replace("_", "-") + equals + value if is_ours else word
