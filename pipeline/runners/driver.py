"""The process that runs the graph on this machine, at the head of a process group of its own.

The launcher starts it, sends it a job, and kills the group when it reports. If the launcher
or any member dies first, the group kills itself: nothing hangs, and nothing is left running.
They report in marked lines on their output, since a pipe still works when the disk is full.
"""

import gc
import importlib
import json
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from foldpack.records.errors import FoldpackError

# Beam imports its connectors if their libraries are there, which is half of its start-up.
_UNUSED_BY_THE_GRAPH = (
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.pubsub",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.hadoopfilesystem",
    "google.cloud.dataflow",
    "pymongo",
    "bson",
)
_WHOLE_BEAM = "FOLDPACK_IMPORT_WHOLE_BEAM"
_MARK = b"@foldpack "


def main(workers: int) -> NoReturn:
    """`workers` is 0 if the user chose another runner, which then finds its own."""
    try:
        _run(workers)
        send_event("done")
    except EOFError:
        pass  # the launcher has gone
    except BaseException:
        send_event("failed", traceback.format_exc())
    finally:
        _end_group()


def _run(workers: int) -> None:
    gc.disable()  # importing makes no garbage, but many objects to look through
    if workers:
        _import_beam_without_connectors()
    import apache_beam as beam
    from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

    from foldpack import graph
    from foldpack.runners import engine

    gc.freeze()  # so that collections don't copy the pages that the forks share
    gc.enable()
    engine.listen_on_loopback_only()
    if workers:
        engine.remember_signatures()
    members = engine.start_workers(workers, _prepare_worker) if workers > 1 else []
    _report_to_launcher()
    job, beam_args = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_guard, args=(members,), daemon=True).start()
    options = PipelineOptions(beam_args, save_main_session=False)
    if members:
        options.view_as(DirectOptions).direct_num_workers = workers
        options.view_as(DirectOptions).direct_running_mode = "multi_processing"
    elif workers:
        options.view_as(DirectOptions).direct_num_workers = 1
        options.view_as(DirectOptions).direct_running_mode = "in_memory"
    # By this name, DirectRunner's own engine: "DirectRunner" would first download Prism.
    pipeline = beam.Pipeline("FnApiRunner" if workers else None, options)
    graph.build(pipeline, job)
    (result := pipeline.run()).wait_until_finish()
    if result.state != "DONE":  # not every runner raises
        raise FoldpackError(
            f"the runner's job ended as {result.state}\n"
            "  see the runner's logs, and run again; finished shards are reused"
        )


def _import_beam_without_connectors() -> None:
    if _WHOLE_BEAM in os.environ:
        return
    sys.modules.update(dict.fromkeys(_UNUSED_BY_THE_GRAPH))  # type: ignore[arg-type]
    try:
        importlib.import_module("apache_beam")
    except ImportError:  # this Beam insists on one of them
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {_WHOLE_BEAM: "1"}
        )
    for name in _UNUSED_BY_THE_GRAPH:  # which a user's step may want
        del sys.modules[name]


class _FailureHandler(logging.Handler):
    """Reports a step's exception at once. The engine would wait for the other workers."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            send_event("failed", "".join(traceback.format_exception(*record.exc_info)))


def _report_to_launcher() -> None:
    from foldpack.planning import progress
    from foldpack.records.steps import running

    progress.listen(lambda *details: send_event("progress", *details))
    running.listeners.append(lambda *details: send_event("step", os.getpid(), details))
    logging.getLogger("apache_beam.runners.common").addHandler(_FailureHandler(logging.ERROR))


def _prepare_worker() -> None:
    def outlive_nobody() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        _end_group()

    _report_to_launcher()
    threading.Thread(target=outlive_nobody, daemon=True).start()


def _guard(members: Sequence[BaseProcess]) -> None:
    launcher = sys.stdin.fileno()
    running = {member.sentinel: member for member in members}
    while launcher not in (ended := wait([launcher, *running])):
        for member in [running.pop(s) for s in list(running) if s in ended]:
            member.join()
            send_event("ended", member.pid, member.exitcode)
            if member.exitcode:
                _end_group()
    _end_group()


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def send_event(kind: str, *details: Any) -> None:
    line = b"\n" + _MARK + json.dumps([kind, *details]).encode() + b"\n"
    while line:
        line = line[os.write(1, line) :]


def parse_event(line: bytes) -> list[Any] | None:
    """The kind and details of an event; None for any other output."""
    try:
        return list(json.loads(line[len(_MARK) :])) if line.startswith(_MARK) else None
    except ValueError:
        return None
