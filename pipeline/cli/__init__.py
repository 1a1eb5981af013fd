"""The `foldpack` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import foldpack
from foldpack.records.errors import FoldpackError, InputError, suggestion

COMMANDS = {
    "convert": "turn labelled images into TFRecord shards by fold, or refresh them",
    "folds": "add a fold column to a label table",
    "audit": "find copies across splits, doubtful labels and flawed images",
    "verify": "check that a dataset, or any TFRecord file, is whole",
    "inspect": "show what TFRecords hold, and how to parse them",
    "preview": "draw a labelled grid of their images",
    "export": "write their images back to files, or the folds for another trainer",
    "score": "score out-of-fold predictions, with error bars",
    "report": "describe a dataset in one HTML page",
    "versions": "list an output's versions, and what changed in each",
    "diff": "list what changed between two versions",
    "rollback": "publish an older version's content as the newest",
    "tag": "name a version, and keep it from being pruned",
    "erase": "take images out of every version, for good",
    "copy": "copy an output to or from a bucket",
    "demo": "generate a small image set, convert it and verify it",
}
_OVERVIEW = """\
usage: foldpack COMMAND [options]

Labelled images to cross-validation-ready TFRecords.

  foldpack convert train.csv --images train_images --output out --folds 5

commands:
{commands}

`foldpack COMMAND --help` gives a command's options.
Exit status: 0 done; 1 the run or check failed; 2 wrong call or unusable input; 130 interrupted."""


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        # As from Python 3.14. Before it, the value in --window -160:240 is taken for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n  see {self.prog} --help")

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    debug = "--debug" in words
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on standard error: a name can't stop a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch([word for word in words if word != "--debug"])
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        return _report(error, debug)
    return status


def _report(error: Exception, debug: bool) -> int:
    if debug:
        import traceback

        traceback.print_exception(error)
    if isinstance(error, FoldpackError):
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    hint = "" if debug else "\n  run again with --debug to see where"
    print(f"error: {type(error).__name__}: {error}{hint}", file=sys.stderr)
    return 1


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["--version"]:
        print(f"foldpack {foldpack.__version__}")
        return 0
    if not words or words[0] in ("-h", "--help", "help"):
        listed = "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
        print(_OVERVIEW.format(commands=listed), file=sys.stdout if words else sys.stderr)
        return 0 if words else InputError.exit_status
    name, *words = words
    if name not in COMMANDS:
        raise InputError(
            f"there is no command {name}{suggestion(name, COMMANDS)}\n  see foldpack --help"
        )
    command = importlib.import_module(f"{__name__}.{name}")
    parser = Parser(
        f"foldpack {name}",
        description=command.__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    arguments = command.parse(parser, words) if hasattr(command, "parse") else _parse(parser, words)
    return int(command.run(arguments))


def _parse(parser: Parser, words: list[str]) -> argparse.Namespace:
    for word in words[: words.index("--")] if "--" in words else words:
        if word.startswith("--") and (flag := word.partition("=")[0]) not in parser.flags:
            raise InputError(f"there is no option {flag}{suggestion(flag, parser.flags)}")
    return parser.parse_args(words)
