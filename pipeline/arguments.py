"""What a caller asked for, parsed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from foldpack.config import read_config
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, Options
from foldpack.records.versions.inheriting import parse_options
from foldpack.runners import beam_options

_OURS = {*DECLARATIONS, "no_shuffle", "no_wait", "steps"}


@dataclass(frozen=True)
class Arguments:
    source: Any  # a normalised path, or a DataFrame
    output: str
    options: Options
    beam_args: list[str]

    @classmethod
    def parse(cls, given: dict[str, Any], config: Any, beam_args: Sequence[str]) -> "Arguments":
        """`given` overrides the config file, and None in it means not given."""
        settings = read_config(storage.normalise(config)) if config else {}
        settings |= {name: value for name, value in given.items() if value is not None}
        source, output = settings.pop("source", None), settings.pop("output", None)
        if source is None:
            raise InputError("give a source: a label table, a folder of images, or TFRecords")
        if not isinstance(output, str | os.PathLike) or not os.fspath(output):
            raise InputError("give --output, the folder that versions go in")
        theirs = {name: settings.pop(name) for name in list(settings) if name not in _OURS}
        strays, flags = beam_options.separate(beam_args, ())
        if strays:
            raise InputError(f"beam_args has {strays[0]}, which belongs to no flag")
        flags = beam_options.as_flags(theirs, _OURS) + flags
        if (workers := beam_options.value_of("--direct_num_workers", flags)) not in (None, "0"):
            settings.setdefault("workers", workers)
        source, output = as_source(source), storage.normalise(output)
        if isinstance(source, str) and source == output:
            raise InputError(
                f"{storage.shown(output)} is both the source and the output\n"
                "  give another --output; a folder inside the source will do"
            )
        return cls(source, output, parse_options(**settings), flags)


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
