"""Time foldpack against other ways of doing its job, on two cores, and print the ratios."""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from benchmarks.measuring import Bench
from benchmarks.suites import SUITES
from benchmarks.workloads import Workloads


def main() -> None:
    listed = "\n".join(f"  {name:<9}{suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"suites:\n{listed}\n  all      every one",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: photos")
    parser.add_argument("--photos", type=Path, help="real JPEGs to make the workloads from")
    parser.add_argument("--scale", type=float, default=1, help="0.1 for a tenth of the images")
    parser.add_argument("--runs", type=int, default=3, help="to take the median of (default: 3)")
    parser.add_argument("--folder", type=Path, help="keep the workloads here, for the next time")
    parser.add_argument("--img2dataset", type=Path, metavar="PYTHON", help="one that has it")
    arguments = parser.parse_args()
    chosen = arguments.suites or ["photos"]
    if chosen == ["all"]:
        chosen = [name for name in SUITES if name != "photos"]  # rivals includes it
    for name in set(chosen) - set(SUITES):
        parser.error(f"there is no suite {name}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with contextlib.ExitStack() as stack:
        folder = arguments.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workloads = Workloads(folder.resolve(), arguments.photos)
        bench = Bench(workloads, arguments.scale, arguments.runs, arguments.img2dataset)
        for name in chosen:
            print(f"{name}: {SUITES[name].__doc__}", flush=True)
            SUITES[name](bench)


if __name__ == "__main__":
    main()
