"""`foldpack.convert`. It imports nothing slow until the engine has been started."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from foldpack.arguments import parsed
from foldpack.progress_bar import say
from foldpack.records.names import SPILLED
from foldpack.records.versions import finding, inheriting
from foldpack.runners import beam_options
from foldpack.runners.starting import start

if TYPE_CHECKING:
    import pandas as pd

    from foldpack.summary import Result


def convert(
    source: "str | os.PathLike[str] | pd.DataFrame | None" = None,
    output: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = True,
    **options: Any,
) -> "Result":
    """Convert labelled images to TFRecord shards by fold, or refresh an earlier conversion.

    A refresh keeps the source and the options of the last run, where they aren't given.

    Args:
        source: A label table, a folder of images, TFRecords, or a DataFrame.
        output: The folder that versions go in, on disk, or under gs:// or s3://.
        config: A TOML file of these settings, which the other arguments override.
        beam_args: Beam's options, as flags. They may also be given as keywords.
        progress: Whether to show progress on standard error.
        **options: The options of `foldpack convert --help-all`, with `_` for `-`.

    Raises:
        InputError: The call is wrong, or its input can't be used.
        FoldpackError: The run failed, and published nothing.
    """
    with parsed({"source": source, "output": output, **options}, config, beam_args) as arguments:
        run = arguments.options.run
        runner = beam_options.runner_kind(arguments.beam_args, run.dask_scheduler)
        has_engine = not run.dry_run and runner != beam_options.DATAFLOW
        with start(run, arguments.beam_args) if has_engine else contextlib.nullcontext() as engine:
            from foldpack.launching import launch  # while the engine loads Beam

            result = launch(arguments, engine, progress)
        if not (result.changed or result.dry_run) and finding.is_version(result.path):
            shown = arguments.source if isinstance(arguments.source, str) else SPILLED
            inheriting.remember(arguments.output, result.version, shown, arguments.options)
    for warning in result.warnings:
        say(f"warning: {warning}")
    return result
