"""Running the graph on a Dask cluster, through Beam's own runner.

That runner is started in a process apart, as for a local run. This process checks the workers
first, listens for their progress, and tells them when to stop.
"""

import asyncio
import contextlib
import hashlib
import itertools
import math
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any, TypeVar

import distributed
from dask.tokenize import tokenize

import foldpack
from foldpack.planning import progress
from foldpack.records import images, storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.storage.paths import shown_from
from foldpack.runners import package
from foldpack.runners.local import LocalRun
from foldpack.transforms.job import Job

T = TypeVar("T")

_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
_CONNECTING, _FIRST_WORKER = 15, 600  # seconds; a batch system may take a while to start one
_RUN_AGAIN = "\n  run again, and finished shards are reused"
_FEWEST_PARTITIONS, _MOST_IN_ONE_ROUND = 4, 32  # Dask shuffles more than that in a square

_cancelled: set[str] = set()  # on a worker: the runs that were stopped


@dataclass(frozen=True)
class DaskCluster:
    """What the graph's steps need on Dask: see `transforms.job.Cluster`."""

    run: str
    keys: Sequence[str]
    software: dict[str, str]
    folder: str = field(default_factory=os.getcwd)  # which stored paths are relative to

    def once(self, name: str, work: Callable[[], T]) -> T:
        """The scheduler keeps the first result, which holds no images."""
        client, name = distributed.get_client(), f"{self.run} {name}"
        if (kept := client.get_dataset(name, default=None)) is None:
            kept = pickle.dumps(self._do(work))
            try:
                client.publish_dataset(kept, name=name)
            except KeyError:  # another attempt was quicker
                kept = client.get_dataset(name)
        result: T = pickle.loads(kept)
        return result

    def _do(self, work: Callable[[], T]) -> T:
        worker = distributed.get_worker()
        if difference := _difference(self.software):  # it may have joined late
            raise _refusal(worker.name, worker.address, difference)

        def report(*details: Any) -> None:
            self._end_if_stopped()
            worker.log_event(self.run, details)

        self._end_if_stopped()
        with progress.listening(report), shown_from(self.folder):
            result = work()
        self._end_if_stopped()
        return result

    def _end_if_stopped(self) -> None:
        """Dask can't interrupt a task."""
        if self.run in _cancelled:
            raise FoldpackError("the run was stopped")


@cache
def software() -> dict[str, str]:
    """All that decides the shards' bytes, or whether a task can be unpickled."""
    code = hashlib.sha256(b"".join(v for k, v in package.sources().items() if k.endswith(".py")))
    return {
        "foldpack": f"{foldpack.__version__} ({code.hexdigest()[:8]})",
        "Python": "{}.{}".format(*sys.version_info),
        **{name: metadata.version(name) for name in ("apache-beam", "duckdb", "pandas", "pyarrow")},
        **images.libraries(),
    }


def _difference(ours: dict[str, str]) -> str:
    """On a worker: how its software differs from that of the machine which began the run."""
    for name in ours | (theirs := software()):
        if ours.get(name) != theirs.get(name):
            there, here = (
                f"{name} {of[name]}" if name in of else f"no {name}" for of in (theirs, ours)
            )
            return f"has {there}, and this machine has {here}\n  install the same on every host"
    return ""


def _refusal(name: object, address: str, fault: str) -> InputError:
    return InputError(f"the worker {address if name == address else f'{name} ({address})'} {fault}")


def fault_here(ours: dict[str, str], paths: dict[str, str], output: str) -> str:
    """On a worker: why it can't take part, if it can't."""
    try:
        if difference := _difference(ours):
            return difference
        for what, path in paths.items():
            if not _exists(path):
                remedy = "put it on a disk that every host mounts at that path, or in a bucket"
                return f"doesn't see {what}, {path}\n  {remedy}"
        storage.check_writable(output)
    except FoldpackError as error:
        return f"can't use the storage: {error}"
    return ""


def _exists(path: str) -> bool:
    return bool(storage.stat(path) or storage.is_folder(path) or storage.glob(path))


def _cancel(run: str) -> None:
    _cancelled.add(run)


def _keys(threads: int) -> list[str]:
    """One for each partition. Dask sends a key to the partition that its token's remainder is."""
    count = min(max(2 * threads, _FEWEST_PARTITIONS), _MOST_IN_ONE_ROUND)
    if threads > count:
        count = math.ceil(math.sqrt(threads)) ** 2
    found: dict[int, str] = {}
    for key in itertools.takewhile(lambda _: len(found) < count, map(str, itertools.count())):
        found.setdefault(int(tokenize(key), 16) % count, key)
    return list(found.values())


class DaskRun(LocalRun):
    def __init__(self, address: str) -> None:
        self._address, self._run = address, ""
        super().__init__(workers=0)  # first, so that Beam loads meanwhile
        try:
            self._client = distributed.Client(address, timeout=_CONNECTING, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:  # the last two for an odd address
            super().stop()
            raise InputError(
                f"can't reach a Dask scheduler at {address}: {str(error).splitlines()[0]}\n"
                "  give the address that `dask scheduler` prints; for tls://, Dask's "
                "configuration must name the certificates"
            ) from error

    def run(self, job: Job, beam_args: Sequence[str], listener: progress.Listener) -> None:
        self._run = job.run
        self._check_hosts(job)
        keys = _keys(sum(self._client.nthreads().values()))
        job = replace(job, lanes=len(keys), cluster=DaskCluster(self._run, keys, software()))
        self._client.subscribe_topic(self._run, lambda event: listener(*event[1]))
        flags = [f"--dask_client_address={self._address}", f"--dask_npartitions={len(keys)}"]
        try:
            super().run(job, [*beam_args, f"--runner={_RUNNER}", *flags], listener)
        except FoldpackError as error:
            if "KilledWorker" in str(error.__cause__):
                cause = "one task has killed several workers; their logs say why, such as memory"
                raise FoldpackError(cause + _RUN_AGAIN) from error.__cause__
            if self._is_answered():
                raise
        if not self._is_answered():  # Beam takes the cancelled tasks for a success
            raise FoldpackError(f"the Dask scheduler at {self._address} has gone{_RUN_AGAIN}")

    def _is_answered(self) -> bool:
        """The client's status alone may be a moment behind the runner's."""
        with contextlib.suppress(OSError):
            scheduler = self._client.scheduler
            if scheduler and self._client.status == "running":
                return bool(self._client.sync(scheduler.identity, callback_timeout=_CONNECTING))
        return False

    def _check_hosts(self, job: Job) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER)
        except TimeoutError:
            raise FoldpackError(
                f"the Dask scheduler has had no worker for {_FIRST_WORKER // 60} minutes\n"
                f"  start some with: dask worker {self._address} --nworkers auto --nthreads 1"
            ) from None

        async def check(*given: Any) -> str:  # nested, so that it travels to a host without us
            try:
                from foldpack.runners.dask_cluster import fault_here
            except ImportError as error:
                return f"can't load foldpack ({error})\n  install 'foldpack[dask]' on every host"
            return await asyncio.to_thread(fault_here, *given)

        # A folder of the same name may be another disk, so a new file shows that it's shared.
        storage.write(probe := job.scratch("probe") + storage.PARTIAL, b"")
        named = {"the source": job.source, **job.options.source.paths()}
        paths = {what: path for what, path in named.items() if _exists(path)}
        given = software(), paths | {"a new file in the output": probe}, storage.parent(probe)
        faults = self._client.run(check, *given)
        storage.delete(probe)
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        for address, fault in sorted(faults.items()):
            if fault:
                raise _refusal(workers.get(address, {}).get("name", address), address, fault)
        # The scheduler unpickles the graph.
        if self._client.run_on_scheduler(lambda: not find_spec("foldpack")):
            raise InputError("the Dask scheduler lacks foldpack\n  install 'foldpack[dask]' there")

    def stop(self) -> None:
        super().stop()  # whose tasks the scheduler then forgets
        run, self._run = self._run, ""
        if self._client.status == "running" and run:
            with contextlib.suppress(OSError):
                self._client.run(_cancel, run, on_error="ignore", callback_timeout=5)
            with contextlib.suppress(OSError):
                for name in self._client.list_datasets():
                    if str(name).startswith(run):
                        self._client.unpublish_dataset(name)
        self._client.close(timeout=5)
