"""Faults on three hosts that share no folder, with MinIO as the source and the output.

The hosts are network namespaces, so this needs Linux and root. One has the scheduler, MinIO and
the command, and each of the others a worker with a /tmp of its own.
"""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import Bench
from benchmarks.workloads import PHOTOS

_ADDRESSES = {"head": "10.77.0.1", "one": "10.77.0.2", "two": "10.77.0.3"}
_WORKERS = ("one", "two")
_STEPS = (
    *("find_source", "read_rows", "list_files", "match_files", "hash_files", "gather_hashes"),
    *("solve_folds", "order_shards", "cut_into_pieces", "convert"),
    *("sort_by_shard", "join_shard", "publish"),
)
_OWN_FOLDERS = 'mount -t tmpfs none /tmp && cd /tmp && exec "$@"'


def hosts(bench: Bench) -> None:
    """a tenth of the photos on three hosts, as workers, storage and the scheduler fail"""
    if os.geteuid():
        print("  skipped: making network namespaces needs root")
        return
    folder, tag = bench.workloads.photos(bench.scaled(PHOTOS // 10)), f"foldpack-{os.getpid()}"
    bench.convert(folder, output=(local := bench.output()))
    with _network(tag):
        command = [sys.executable, "-m", __name__, tag, str(folder), str(local / "v0001")]
        subprocess.run(["ip", "netns", "exec", f"{tag}-head", *command], check=True)


def _ip(namespace: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


@contextlib.contextmanager
def _network(tag: str) -> Iterator[None]:
    """The bridge is in the head's namespace, so the machine's own network is untouched."""
    with contextlib.ExitStack() as stack:
        for name, address in _ADDRESSES.items():
            subprocess.run(["ip", "netns", "add", space := f"{tag}-{name}"], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", space])
            if name in _WORKERS:
                _ip(f"{tag}-head", f"link add {name} type veth peer name net netns {space}")
                _ip(f"{tag}-head", f"link set {name} master net up")
            else:
                _ip(space, "link add net type bridge")
            for command in ("link set lo up", f"addr add {address}/24 dev net", "link set net up"):
                _ip(space, command)
        yield


def _arm(step: str, nth: int, fate: str) -> None:
    """On each worker. The one that starts a step for the nth time says so, and meets its fate.

    It's killed after half a second, or at the step's end, with its files written but not reported.
    A deaf one doesn't hear that it has lost the scheduler, which would end it in mid-step.
    """
    import distributed

    from foldpack.transforms import wiring

    traced = vars(wiring).setdefault("unarmed", wiring.traced)

    def take_a_number() -> int:
        for number in itertools.count(1):
            with contextlib.suppress(KeyError):
                name = distributed.get_worker().name
                distributed.get_client().publish_dataset(name, name=f"fault {number}")
                return number
        raise AssertionError

    @contextlib.contextmanager
    def armed(name: str) -> Iterator[None]:
        mine = fate if name == step and take_a_number() == nth else ""
        killer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGKILL))
        if mine == "killed":
            killer.start()
        ended = threading.Event()
        if mine == "deaf":
            distributed.get_worker().loop.add_callback(ended.wait)
        try:
            with traced(name):
                yield
        finally:
            ended.set()
        if mine == "killed":
            killer.join()

    wiring.traced = armed


class _Trials(contextlib.ExitStack):
    def __init__(self, tag: str, photos: Path, local: Path) -> None:
        from tests.support import oracle, s3_server

        super().__init__()
        self.tag, self.expected = tag, oracle.shards(local)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.numbers = itertools.count()
        self.start_storage()
        self.callback(lambda: self.s3.close())
        os.environ.update(s3_server.KEYS, AWS_ENDPOINT_URL=self.s3.url)
        os.environ.update(AWS_EC2_METADATA_DISABLED="true")
        self.s3.put_folder(photos, source := self.s3.new_bucket())
        self.source = f"{source}/train.csv", "--images", f"{source}/images"
        self.outputs = self.s3.new_bucket()
        self.start_cluster()

    def start_storage(self) -> None:
        from tests.support.s3_server import S3Server, minio

        self.s3 = S3Server(minio(), self.folder, f"{_ADDRESSES['head']}:9000")
        self.s3.wait()

    def start_cluster(self) -> None:
        from distributed import Client

        from tests.support.cluster import Cluster

        folder = self.folder / f"cluster-{next(self.numbers)}"
        self.cluster = self.enter_context(Cluster(folder, _ADDRESSES["head"]))
        self.client = self.enter_context(Client(self.cluster.address, set_as_default=False))
        self.running: dict[str, str] = {}  # each host's worker
        for host in _WORKERS:
            self.start_worker(host)

    def start_worker(self, host: str) -> None:
        prefix = "ip", "netns", "exec", f"{self.tag}-{host}", "sh", "-c", _OWN_FOLDERS, "sh"
        self.running[host] = f"{host}-{next(self.numbers)}"
        self.cluster.add_worker(self.running[host], prefix, _ADDRESSES[host])

    def replace_worker(self, host: str) -> None:
        self.cluster.kill(self.running[host])
        self.start_worker(host)

    def start(self, output: str, *source: str) -> subprocess.Popen[str]:
        words = *(source or self.source), "-o", output, "--dask-scheduler", self.cluster.address
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [sys.executable, "-m", "foldpack", "convert", *words], text=True, **pipes
        )

    def start_until(self, step: str, nth: int = 1, fate: str = "") -> tuple[Any, str, str]:
        """A run, its output, and the host that has just come to the step."""
        from tests.support.cluster import until

        for name in self.client.list_datasets():
            self.client.unpublish_dataset(name)
        self.client.run(_arm, step, nth, fate)
        run = self.start(output := f"{self.outputs}/{next(self.numbers)}")
        worker = until(lambda: self.client.get_dataset(f"fault {nth}", default=run.poll()), 600)
        if not isinstance(worker, str):
            raise SystemExit(f"the run ended before {step}:\n{run.communicate()[0]}")
        return run, output, worker.partition("-")[0]

    def verdict(self, what: str, run: subprocess.Popen[str], output: str, also: bool = True) -> str:
        said = run.communicate()[0]
        files = self.s3.files(f"{output}/v0001")
        shards = {name: data for name, data in files.items() if name.endswith(".tfrec")}
        verify = [sys.executable, "-m", "foldpack", "verify", output]
        is_whole = not subprocess.run(verify, capture_output=True).returncode
        is_met = also and is_whole and not run.returncode and shards == self.expected
        print(f"  {what:<72}{'the same bytes' if is_met else 'MISSED'}", flush=True)
        if not is_met:
            print(said)
        return said

    def steps_of(self, host: str) -> str:
        pid = self.cluster.processes[self.running[host]].pid
        trace = Path(f"/proc/{pid}/root/tmp/trace")
        return trace.read_text() if trace.exists() else ""


def _killed(trials: _Trials) -> None:
    for step in _STEPS:
        run, output, host = trials.start_until(step, fate="killed")
        status = trials.cluster.processes[trials.running[host]].wait()
        trials.verdict(f"a worker is killed in {step}", run, output, status == -signal.SIGKILL)
        trials.replace_worker(host)


def _late(trials: _Trials) -> None:
    trials.cluster.kill(trials.running["two"])
    run, output, _ = trials.start_until("hash_files")
    trials.start_worker("two")
    run.wait()
    has_converted = '"convert"' in trials.steps_of("two")
    trials.verdict("a worker joins late, and converts", run, output, has_converted)


def _no_storage(trials: _Trials) -> None:
    for step in ("hash_files", "convert", "join_shard"):
        run, output, _ = trials.start_until(step)
        trials.s3.close()
        time.sleep(20)
        trials.start_storage()
        trials.verdict(f"MinIO is down for 20 seconds in {step}", run, output)


def _cut_off(trials: _Trials) -> None:
    for step in ("order_shards", "convert", "publish"):
        run, output, host = trials.start_until(step, fate="deaf")
        _ip(f"{trials.tag}-head", f"link set {host} down")
        before, process = trials.steps_of(host), trials.cluster.processes[trials.running[host]]
        time.sleep(60)
        is_replaced = len(trials.client.nthreads()) == 1
        with open(f"/proc/{process.pid}/root/tmp/trace") as trace:
            _ip(f"{trials.tag}-head", f"link set {host} up")
            run.wait()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(150)
            has_finished = f'"{step}"' in trace.read()[len(before) :]
        what = f"a worker is cut off for a minute in {step}"
        trials.verdict(what + ", and finishes it" * has_finished, run, output, is_replaced)
        trials.replace_worker(host)


def _unshared(trials: _Trials) -> None:
    run = trials.start(str(trials.folder / "out"))
    said = run.communicate()[0]
    is_named = run.returncode == 2 and re.search(r"worker one-.* doesn't see", said)
    print(f"  {'the output is on one host alone':<72}{'refused' if is_named else 'MISSED'}")


def _no_scheduler(trials: _Trials) -> None:
    run, output, _ = trials.start_until("convert", nth=6)
    trials.cluster.kill("scheduler")
    start, said = time.monotonic(), run.communicate()[0]
    seconds = time.monotonic() - start
    is_met = run.returncode and seconds < 120 and "scheduler" in said
    print(f"  {'the scheduler dies':<72}{f'fails in {seconds:.0f} s' if is_met else 'MISSED'}")
    print(said.rpartition("error: ")[2] * (not is_met), end="")
    trials.cluster.close()
    trials.start_cluster()
    said = trials.verdict("the next run", trials.start(output, *trials.source, "--json"), output)
    result = json.loads(said.splitlines()[-1])
    print(f"  it converted {result['converted']:,} images, and reused {result['reused']:,}")


def _main(tag: str, photos: str, local: str, *chosen: str) -> None:
    faults: list[Callable[[_Trials], None]]
    faults = [_unshared, _killed, _late, _no_storage, _cut_off, _no_scheduler]
    with _Trials(tag, Path(photos), Path(local)) as trials:
        for fault in faults:
            if not chosen or fault.__name__[1:] in chosen:
                fault(trials)


if __name__ == "__main__":
    _main(*sys.argv[1:])
