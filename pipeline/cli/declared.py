"""Flags from the options' declarations, and those that the commands for TFRecords share."""

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from foldpack.config import with_config
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, Declaration, Group
from foldpack.runners import beam_options

if TYPE_CHECKING:
    from foldpack.views.stored import Subject


def add_group(
    parser: argparse.ArgumentParser, group: type[Group], without: Collection[str] = ()
) -> Any:
    """Add a group's flags. One that isn't given stays None, so a preset or config can set it."""
    section = parser.add_argument_group(group.title)
    for declared in group.declarations():
        if declared.name not in without:
            section.add_argument(declared.flag, dest=declared.name, **_settings(declared))
    return section


def _settings(declared: Declaration) -> dict[str, Any]:
    if declared.is_switch:
        return {"action": "store_const", "const": not declared.default, "help": declared.help}
    default = f" (default: {_spelled(declared)})" if declared.default not in (None, ()) else ""
    settings = {"metavar": declared.metavar, "help": (declared.help + default).replace("%", "%%")}
    if declared.bare is not None:
        return {**settings, "nargs": "?", "const": declared.bare}
    return {**settings, "action": "append"} if declared.repeatable else settings


def _spelled(declared: Declaration) -> str:
    if declared.metavar == "SIZE":
        return f"{declared.default / 1e6:g}MB"
    return str(declared.default)


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in DECLARATIONS}


def add_path(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a dataset, or TFRecord files, folders or globs"
    )
    keys = parser.add_argument_group("Where the records don't make it plain")
    keys.add_argument("--image-column", "--image-key", metavar="KEY", help="the image's feature")
    keys.add_argument("--label-column", "--label-key", metavar="KEY", help="the label's feature")
    keys.add_argument("--name-column", "--name-key", metavar="KEY", help="the name's feature")
    keys.add_argument("--shape", metavar="HxWxC", help="the shape of raw pixels, such as 28x28x1")


def subject(arguments: argparse.Namespace) -> "Subject":
    from foldpack.records.reading.foreign import Hints
    from foldpack.views.stored import Subject

    shape = DECLARATIONS["shape"].read(arguments.shape) if arguments.shape else None
    hints = Hints(arguments.image_column, arguments.label_column, arguments.name_column, shape)
    return Subject.at(*arguments.paths, hints=hints)


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    """For a command that reads a source as `convert` does."""
    parser.add_argument("--workers", metavar="N", help="how many cores to use (default: all)")
    parser.add_argument(
        "--config", metavar="FILE.toml", help="a convert job, for its source and these options"
    )


def with_job(arguments: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """The source and the options that are given. A config file may have others too."""
    flags = given(arguments) | {"source": arguments.source}
    settings = with_config(flags, arguments.config)
    others = settings.keys() - {*DECLARATIONS, *flags, "output", "steps", "no_wait", "no_shuffle"}
    beam_options.as_flags({name: settings[name] for name in others}, DECLARATIONS)  # for typos
    if not (source := settings.pop("source", None)):
        raise InputError("give a source: a label table, a folder of images, or TFRecords")
    own = {name: value for name, value in settings.items() if name.removeprefix("no_") in flags}
    return storage.normalise(source), own
