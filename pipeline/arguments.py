"""What a caller asked for, in keywords, flags or a TOML file, parsed."""

import contextlib
import os
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, Options, values
from foldpack.records.versions import inheriting
from foldpack.runners import beam_options

_OURS = {*DECLARATIONS, "no_shuffle", "no_wait", "steps"}
_OF_PATHS = (values.path, values.paths, values.path_or_json)
_PATHS = ("source", "output", *(n for n, d in DECLARATIONS.items() if d.parse in _OF_PATHS))
_STEPS = ("step", "steps")
_NO_SOURCE = "give a source: a label table, a folder of images, or TFRecords"


@dataclass(frozen=True)
class Arguments:
    source: Any  # a normalised path, or a DataFrame
    output: str
    options: Options
    beam_args: list[str]


@contextlib.contextmanager
def parsed(given: dict[str, Any], config: Any, beam_args: Sequence[str]) -> Iterator[Arguments]:
    """The arguments of the run inside. What they leave out, the output may remember."""
    settings = _with_config(given, config)
    source, output = settings.pop("source", None), settings.pop("output", None)
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise InputError("give --output, the folder that versions go in")
    theirs = {name: settings.pop(name) for name in list(settings) if name not in _OURS}
    strays, flags = beam_options.separate(beam_args, ())
    if strays:
        raise InputError(f"beam_args has {strays[0]}, which belongs to no flag")
    flags = beam_options.as_flags(theirs, _OURS) + flags
    if (workers := beam_options.value_of("--direct_num_workers", flags)) not in (None, "0"):
        settings.setdefault("workers", workers)
    with storage.billed_to(beam_options.value_of("--project", flags)):
        before = inheriting.remembered(output := storage.normalise(output))
        source = _as_source(source, before.get("source"))
        if isinstance(source, str) and source == output:
            raise InputError(
                f"{storage.shown(output)} is both the source and the output\n"
                "  give another --output; a folder inside the source will do"
            )
        with inheriting.naming_the_remembered(before, settings):
            yield Arguments(source, output, inheriting.parse_options(before, **settings), flags)


def source_and_options(config: str | None, **flags: Any) -> tuple[str, dict[str, Any]]:
    """For a command with only some of convert's flags. A config file may have the others too."""
    settings = _with_config(flags, config)
    others = settings.keys() - {*_OURS, "source", "output"}
    beam_options.as_flags({name: settings[name] for name in others}, DECLARATIONS)  # for typos
    if not (source := settings.pop("source", None)):
        raise InputError(_NO_SOURCE)
    own = {name: value for name, value in settings.items() if name.removeprefix("no_") in flags}
    return storage.normalise(source), own


def _as_source(source: Any, last: str | None) -> Any:
    """A path or a DataFrame. `last` is the source that the output remembers."""
    if source is None and last in (names.SPILLED, names.GIVEN_ROWS, names.WRITTEN_ROWS):
        raise InputError(f"give the source: the output's rows came from no file ({last})")
    if source is None and not (source := last):
        raise InputError(_NO_SOURCE)
    if isinstance(source, str | os.PathLike):
        return storage.normalise(source)
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"the source is a {type(source).__name__}: give a path or a pandas DataFrame\n"
            "  for records that are already in memory, use foldpack.write"
        )
    return source


def _with_config(given: dict[str, Any], config: Any) -> dict[str, Any]:
    """`given` overrides the config file, and None in it means not given."""
    settings = _read_config(storage.normalise(config)) if config else {}
    return settings | {name: value for name, value in given.items() if value is not None}


def _read_config(path: str) -> dict[str, Any]:
    """The file's settings, named like `convert`'s keywords. Paths are relative to the file."""
    try:
        stored = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"there is no config file {storage.shown(path)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{storage.shown(path)} isn't valid TOML: {error}\n"
            '  write UTF-8 lines such as output = "out" and folds = 5'
        ) from None
    settings = {key.replace("-", "_"): value for key, value in stored.items()}

    def beside(value: Any, is_step: bool) -> Any:
        if isinstance(value, list):
            return [beside(item, is_step) for item in value]
        is_path = isinstance(value, str) and (not is_step or ".py:" in value)
        is_relative = is_path and "://" not in value and not value.startswith(("/", "~"))
        return storage.join(storage.parent(path), value) if is_relative else value

    for key in settings.keys() & {*_PATHS, *_STEPS}:
        if key != "class_names" or isinstance(settings[key], str):  # a list is the names themselves
            settings[key] = beside(settings[key], key in _STEPS)
    return settings


@contextlib.contextmanager
def as_path(source: Any) -> Iterator[str]:
    """A DataFrame goes to Parquet for as long as the block lasts, since the graph holds no rows."""
    if isinstance(source, str):
        yield source
        return
    from foldpack.planning.sources.table_formats.parquet import spill

    with tempfile.TemporaryDirectory(prefix="foldpack-") as folder:
        spill(source, path := storage.join(folder, names.SPILLED))
        yield path
