"""How memory, time and serial work grow with the number of rows."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path
from unittest import mock

from benchmarks.measuring import Bench, Usage, report
from foldpack.transforms.wiring import TRACE

_FEW, _MANY, _AIM = 500_000, 5_000_000, 100_000_000


def scale(bench: Bench) -> None:
    """500,000 and 5,000,000 tiny images, once each: a first run, and a refresh that adds 1%"""
    counts = bench.scaled(_FEW), bench.scaled(_MANY)
    (first_few, later_few), (first, later) = (_convert_twice(bench, count) for count in counts)
    report("growth in time", first[0].seconds / first_few[0].seconds, most=11)
    for name, few, many in (("first run", first_few, first), ("refresh", later_few, later)):
        rows = counts[1] - counts[0]
        slope = (many[0].largest - few[0].largest) / rows
        report(f"{name}: bytes a row in the largest process", slope * 1e9, most=150)
        report(f"{name}: memory of all processes, GB", many[0].memory, most=3)
        serial = few[1] + (many[1] - few[1]) / rows * (_AIM - counts[0])
        report(f"{name}: estimate for {_AIM:,}, serial minutes", serial / 60, most=20)
        largest = few[0].largest + slope * (_AIM - counts[0])
        report(f"{name}: estimate for {_AIM:,}, GB in a process", largest, most=16)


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
