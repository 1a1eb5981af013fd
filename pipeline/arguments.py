"""What a caller asked for, parsed."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from foldpack.config import with_config
from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, Options
from foldpack.records.versions import inheriting
from foldpack.runners import beam_options

_OURS = {*DECLARATIONS, "no_shuffle", "no_wait", "steps"}


@dataclass(frozen=True)
class Arguments:
    source: Any  # a normalised path, or a DataFrame
    output: str
    options: Options
    beam_args: list[str]


@contextlib.contextmanager
def parsed(given: dict[str, Any], config: Any, beam_args: Sequence[str]) -> Iterator[Arguments]:
    """The arguments of the run inside. What they leave out, the output may remember."""
    settings = with_config(given, config)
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
        source = as_source(_last_source(before) if source is None else source)
        if isinstance(source, str) and source == output:
            raise InputError(
                f"{storage.shown(output)} is both the source and the output\n"
                "  give another --output; a folder inside the source will do"
            )
        with inheriting.naming_the_remembered(before, settings):
            yield Arguments(source, output, inheriting.parse_options(before, **settings), flags)


def _last_source(before: dict[str, Any]) -> Any:
    source = before.get("source")
    if source in (names.SPILLED, names.GIVEN_ROWS, "foldpack.write"):
        raise InputError(f"give the source: the output's rows came from no file ({source})")
    if not source:
        raise InputError("give a source: a label table, a folder of images, or TFRecords")
    return source


def as_source(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return storage.normalise(source)
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"the source is a {type(source).__name__}: give a path or a pandas DataFrame\n"
            "  for records that are already in memory, use foldpack.write"
        )
    return source
