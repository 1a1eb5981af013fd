"""Telling Beam's options from ours, and from typing mistakes. Beam loads only if there are any."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from foldpack.records.errors import InputError, suggestion

LOCAL, DASK, DATAFLOW, OTHER = "local", "dask", "dataflow", "other"


def _known() -> dict[str, argparse.Action]:
    from foldpack.runners import engine

    return engine.known_flags()


def separate(words: Sequence[str], ours: Collection[str]) -> tuple[list[str], list[str]]:
    """Split a command line into our words and Beam's. `ours` has our flags."""
    mine: list[str] = []
    beams: list[str] = []
    known: dict[str, argparse.Action] = {}
    rest = iter(words)
    for word in rest:
        flag = word.partition("=")[0]
        if word == "--":
            mine += [word, *rest]
        elif not word.startswith("--") or flag in ours:
            mine.append(word)
        elif flag in (known := known or _known()):
            takes_next = flag == word and known[flag].nargs != 0
            if takes_next and (value := next(rest, None)) is None:
                raise InputError(f"{flag} needs a value")
            beams.append(f"{flag}={value}" if takes_next else word)
        else:
            raise InputError(f"there is no option {flag}{suggestion(flag, [*ours, *known])}")
    return mine, beams


def as_flags(keywords: Mapping[str, Any], ours: Collection[str]) -> list[str]:
    """Spell keywords that aren't ours as Beam's flags."""
    known = _known() if keywords else {}
    flags = []
    for name, value in keywords.items():
        if (flag := f"--{name}") not in known:
            hint = suggestion(name, [*ours, *(flag[2:] for flag in known)])
            raise InputError(f"there is no option {name}{hint}")
        if known[flag].nargs == 0:
            flags += [flag] if value else []
        elif value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            flags += [f"{flag}={one}" for one in values]
    return flags


def value_of(flag: str, beam_args: Sequence[str]) -> str | None:
    """The last value given for a flag, among words that `separate` has joined with =."""
    values = [word.partition("=")[2] for word in beam_args if word.startswith(f"{flag}=")]
    return values[-1] if values else None


def runner_kind(beam_args: Sequence[str], dask_scheduler: str | None = None) -> str:
    runner = value_of("--runner", beam_args) or (DASK if dask_scheduler else "direct")
    name = runner.rpartition(".")[2].lower().removesuffix("runner")
    kind = {"direct": LOCAL, "fnapi": LOCAL, DATAFLOW: DATAFLOW, DASK: DASK}.get(name, OTHER)
    if kind == DASK and not dask_scheduler:
        raise InputError(f"--runner {runner} needs --dask-scheduler, such as tcp://HOST:8786")
    if kind != DASK and dask_scheduler:
        raise InputError(f"--dask-scheduler is for DaskRunner\n  drop it, or --runner {runner}")
    return kind
