"""Timing commands, with the memory of their whole process tree."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.workloads import Workloads

_CONVERTED = re.compile(r"converting 100%, ([\d,]+)/\S+ images, ([\d,.]+)/s")


@dataclass(frozen=True)
class Usage:
    seconds: float
    memory: float  # the peak sum of resident sizes in GB, so shared pages count in each process
    busy: float  # the cores' share in use while foldpack was converting
    largest: float  # the peak resident size of the largest process, in GB


def run(*words: object, python: object = sys.executable, shown: bool = False) -> Usage:
    """Run `python WORDS`."""
    os.sync()  # so that one command doesn't pay for the writes of the one before
    said: list[tuple[float, str]] = []
    samples = [(start := time.perf_counter(), 0, 0.0, 0)]
    process = psutil.Popen(
        list(map(str, (python, *words))),
        stdout=None if shown else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"NO_GCE_CHECK": "true"},
    )
    ended = threading.Event()
    sampler = threading.Thread(target=_sample, args=(process, samples, ended))
    sampler.start()
    said.extend((time.perf_counter(), line) for line in process.stderr)
    status, seconds = process.wait(), time.perf_counter() - start
    ended.set()
    sampler.join()
    if status:
        raise SystemExit(f"{words} failed:\n" + "".join(line for _, line in said[-20:]))
    times, memory, cpu, largest = zip(*samples, strict=True)
    busy = 0.0
    for end, line in said:
        if found := _CONVERTED.match(line):
            images, rate = (float(number.replace(",", "")) for number in found.groups())
            used = np.diff(np.interp([end - images / rate, end], times, cpu))[0]
            busy = float(used / (images / rate) / 2)
    return Usage(seconds, max(memory) / 1e9, busy, max(largest) / 1e9)


def _peak(process: psutil.Process) -> int:
    """Linux keeps the highest mark, which samples could miss."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) * 1024
    return process.memory_info().rss


def _sample(process: psutil.Process, samples: list, ended: threading.Event) -> None:
    cpu: dict[int, float] = {}
    while not ended.wait(0.2):
        with contextlib.suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
            memory = sum(member.memory_info().rss for member in tree)
            samples.append((time.perf_counter(), memory, sum(cpu.values()), max(map(_peak, tree))))


@dataclass
class Bench:
    """One run of the benchmarks."""

    workloads: Workloads
    scale: float
    runs: int
    img2dataset: Path | None = None  # a Python that has it

    def scaled(self, count: int) -> int:
        return max(20, round(count * self.scale))

    def output(self, name: str = "out") -> Path:
        """A path with nothing at it."""
        shutil.rmtree(path := self.workloads.folder / "outputs" / name, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def convert(
        self, folder: Path, *flags: object, table: str = "train.csv", output: Path | None = None
    ) -> Usage:
        paths = (folder / table, "--images", folder / "images", "--output", output or self.output())
        return run("-m", "foldpack", "convert", *paths, "--workers", 2, *flags)

    def baseline(self, name: str, folder: Path, *what: object) -> Usage:
        return run("-m", f"benchmarks.baselines.{name}", folder, self.output(), *what)

    def compare(self, trials: Mapping[str, Callable[[], Usage]]) -> dict[str, Usage]:
        """Run the trials in turn, so that a drifting machine slows them alike. Print medians."""
        rounds = [[trial() for trial in trials.values()] for _ in range(self.runs)]
        medians = {}
        for name, found in zip(trials, zip(*rounds, strict=True), strict=True):
            medians[name] = usage = Usage(
                *map(statistics.median, zip(*map(astuple, found), strict=True))
            )
            each = " ".join(f"{one.seconds:.2f}" for one in found)
            print(
                f"  {name:<34}{usage.seconds:8.2f} s {usage.memory:6.2f} GB   ({each})", flush=True
            )
        return medians


def report(what: str, value: float, least: float | None = None, most: float | None = None) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f"at least {least}" if most is None else f"at most {most}"
    print(f"  {what:<56}{value:8.3f}  {target}: {'met' if met else 'MISSED'}", flush=True)
