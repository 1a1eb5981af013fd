"""Starting the engine that the options ask for. Dataflow has its own way: see `dataflow`."""

from collections.abc import Sequence

from foldpack.records import extras
from foldpack.records.cores import usable_cores
from foldpack.records.errors import InputError
from foldpack.records.options import RunOptions
from foldpack.runners import beam_options, local


def start(run: RunOptions, beam_args: Sequence[str]) -> local.LocalRun:
    kind = beam_options.runner_kind(beam_args, run.dask_scheduler)
    if not run.dask_scheduler:
        return local.LocalRun((run.workers or usable_cores()) if kind == beam_options.LOCAL else 0)
    if run.workers:
        raise InputError("--workers counts local processes, and all of Dask's are used\n  drop it")
    extras.require("dask", "--dask-scheduler", "distributed")
    from foldpack.runners.dask_cluster import DaskRun

    return DaskRun(run.dask_scheduler)
