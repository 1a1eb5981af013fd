"""Stock Dask processes on loopback: speed, memory, and how evenly many workers share a run."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.measuring import Bench, Usage, report, run
from benchmarks.workloads import PHOTOS

_MANY = 16
_COUNTING_STEP = """
def count(sample):
    with open("converted", "a") as file:
        file.write(".")
    return sample
"""


def cluster(bench: Bench) -> None:
    """the photos on Dask: two one-core workers against one, and against the local runner"""
    _speed(bench)
    _memory(bench)
    _shares(bench)


@contextlib.contextmanager
def _workers(bench: Bench, name: str, count: int) -> Iterator:
    """Each is held to one core."""
    from tests.support.cluster import Cluster

    cores = sorted(os.sched_getaffinity(0))
    with Cluster(bench.output(name)) as started:
        for number in range(count):
            started.add_worker(str(number), ("taskset", "-c", str(cores[number % len(cores)])))
        yield started


def _convert(address: str, folder: object, output: object, *flags: object) -> Usage:
    paths = f"{folder}/train.csv", "--images", f"{folder}/images", "--output", output
    return run("-m", "foldpack", "convert", *paths, "--dask-scheduler", address, *flags)


def _speed(bench: Bench) -> None:
    folder = bench.workloads.photos(bench.scaled(PHOTOS))
    with _workers(bench, "one", 1) as one, _workers(bench, "two", 2) as two:
        trials = {
            "one worker": lambda: _convert(one.address, folder, bench.output()),
            "two workers": lambda: _convert(two.address, folder, bench.output()),
            "the local runner": lambda: bench.convert(folder),
        }
        alone, both, local = (usage.seconds for usage in bench.compare(trials).values())
    report("two workers' speed, against one's", alone / both, least=1.7)
    report("their time, against the local runner's", both / local, most=1.25)


def _memory(bench: Bench) -> None:
    count, peaks = bench.scaled(PHOTOS // 4), []
    for folder in (bench.workloads.shrunk(count, (152, 114)), bench.workloads.photos(count)):
        with _workers(bench, "one", 1) as one:
            _convert(one.address, folder, bench.output())
            status = Path(f"/proc/{one.processes['0'].pid}/status").read_text()
        size = sum(file.stat().st_size for file in (folder / "images").iterdir())
        peaks.append(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1e6)
        print(f"  {size / 1e6:,.0f} MB of images: the worker's peak is {peaks[-1]:.2f} GB")
    report("growth in a worker's memory", peaks[1] / peaks[0], most=1.2)


def _shares(bench: Bench) -> None:
    from tests.support.emulator import Emulator

    folder = bench.workloads.photos(count := bench.scaled(PHOTOS // 4))
    (step := bench.output("counting").with_suffix(".py")).write_text(_COUNTING_STEP)
    with contextlib.closing(Emulator()) as emulator:
        root = emulator.new_bucket()
        for file in (folder / "train.csv", *(folder / "images").iterdir()):
            emulator.put(f"{root}/{file.relative_to(folder)}", file.read_bytes())
        emulator.delay = 0.03
        settings = {"STORAGE_EMULATOR_HOST": emulator.url, "NO_GCE_CHECK": "true"}
        with mock.patch.dict(os.environ, settings), _workers(bench, "many", _MANY) as many:
            _convert(many.address, root, f"{root}/out", "--step", f"{step}:count")
        emulator.store.wipe()
    files = (many.folder / str(number) / "converted" for number in range(_MANY))
    shares = [file.stat().st_size * _MANY / count if file.exists() else 0 for file in files]
    report(f"the least that one of {_MANY} did, against an even share", min(shares), least=0.5)
    report("the most", max(shares), most=2)
