"""How memory, time and serial work grow with the number of rows."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path
from unittest import mock

from benchmarks.measuring import Bench, Usage, report, run
from benchmarks.planning import write_table
from foldpack.transforms.wiring import TRACE

_CONVERTED, _PLANNED = 5_000_000, 50_000_000


def scale(bench: Bench) -> None:
    """5,000,000 tiny images, once: a first run, and a refresh that adds 1%"""
    (first, serial), (later, _) = _convert_twice(bench, bench.scaled(_CONVERTED))
    report("seconds", first.seconds, most=811)
    report("share of that time in serial work", serial / first.seconds, most=0.07)
    report("GB in the largest process", max(first.largest, later.largest), most=1.5)


def planning(bench: Bench) -> None:
    """50,000,000 rows with no images, from the table to the pieces of the shards, once"""
    count = bench.scaled(_PLANNED)
    if not (table := bench.workloads.folder / f"rows-{count}.csv").exists():
        write_table(table, count)
    usage = run("-m", "benchmarks.planning", table, bench.output(), shown=True)
    print(f"  {count:,} rows: {usage.seconds:.0f} s")
    report("GB in the largest process", usage.largest, most=8)
    bench.output()


def _convert_twice(bench: Bench, count: int) -> list[tuple[Usage, float]]:
    folder, output = bench.workloads.linked(count + count // 100), bench.output()
    with (folder / "train.csv").open() as whole, (folder / "fewer.csv").open("w") as fewer:
        fewer.writelines(line for _, line in zip(range(count + 1), whole, strict=False))
    found = []
    for name, table in (("first run", "fewer.csv"), ("refresh", "train.csv")):
        (trace := output.with_name("trace.jsonl")).write_text("")
        with mock.patch.dict(os.environ, {TRACE: str(trace)}):
            usage = bench.convert(folder, table=table, output=output)
        steps = _longest_of_each(trace)
        found.append((usage, serial := sum(steps.values())))
        print(
            f"  {count:,} rows, {name}: {usage.seconds:.0f} s, {usage.memory:.2f} GB in all, "
            f"{usage.largest:.2f} GB in one; serial {serial:.1f} s ({serial / usage.seconds:.1%})\n"
            f"    {', '.join(f'{step}: {s:.1f}' for step, s in steps.items() if s > serial / 50)}",
            flush=True,
        )
    shutil.rmtree(output)
    return found


def _longest_of_each(trace: Path) -> dict[str, float]:
    """What each step would take with a worker for every task."""
    steps: dict[str, float] = defaultdict(float)
    for line in map(json.loads, trace.read_text().splitlines()):
        steps[line["step"]] = max(steps[line["step"]], line["seconds"])
    return steps
