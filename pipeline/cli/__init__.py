"""The `foldpack` command: which commands there are, and how each one ends."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import foldpack
from foldpack.cli import checking, history, making, viewing
from foldpack.records.errors import FoldpackError, InputError, suggestion

TOPICS = {
    "Make a dataset": (making.convert, making.folds, making.demo),
    "Check data and scores": (checking.audit, checking.verify, checking.score),
    "Look inside": (viewing.report, viewing.inspect, viewing.preview),
    "Take it elsewhere": (viewing.export, history.copy),
    "Manage versions": (
        history.versions,
        history.diff,
        history.rollback,
        history.tag,
        history.erase,
    ),
}
COMMANDS = {command.name: command for commands in TOPICS.values() for command in commands}
_OVERVIEW = """\
usage: foldpack COMMAND [options]

Labelled images to cross-validation-ready TFRecords.

  foldpack convert train.csv --images train_images --output out --folds 5
{commands}

`foldpack COMMAND --help` gives a command's options.
Exit status: 0 done; 1 failed; 2 wrong call or unusable input; 130 interrupted."""


def main(words: Sequence[str] | None = None) -> int:
    if words is None:  # the process is ours, and most of its objects come from imports, to stay
        gc.set_threshold(50_000)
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
        if debug:
            traceback.print_exception(error)
        if isinstance(error, FoldpackError):
            print(f"error: {error}", file=sys.stderr)
            return error.exit_status
        hint = "" if debug else "\n  run again with --debug to see where"
        print(f"error: {type(error).__name__}: {error}{hint}", file=sys.stderr)
        return 1
    return status


def _dispatch(words: list[str]) -> int:
    if not words:
        print(_overview(), file=sys.stderr)
        return InputError.exit_status
    if (name := words[0]) in COMMANDS:
        return COMMANDS[name](words[1:])
    if name not in ("-h", "--help", "help", "--version"):
        hint = suggestion(name, COMMANDS)
        raise InputError(f"there is no command {name}{hint}\n  see foldpack --help")
    print(f"foldpack {foldpack.__version__}" if name == "--version" else _overview())
    return 0


def _overview() -> str:
    lines = []
    for topic, commands in TOPICS.items():
        lines += ["", f"{topic}:"]
        lines += (f"  {one.name:<10}{one.description.splitlines()[0]}" for one in commands)
    return _OVERVIEW.format(commands="\n".join(lines))
