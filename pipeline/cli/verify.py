"""Check that a dataset is whole: every checksum, hash and count. Exit 0 only if it is."""

import argparse
import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator

from foldpack.records.wording import counted, printable

_LONGEST_LINE = 1000  # ids and file names come from data, and may be of any length


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        help="an output folder, a version or a shard in it, or any other TFRecord files",
    )
    parser.add_argument("--decode", action="store_true", help="also decode every image")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records import storage
    from foldpack.records.reading.verification import Verdict, locate, verify

    path = storage.normalise(arguments.path)
    if locate(path):
        with _progress_bar() as progress:
            verdict = verify(path, arguments.decode, progress)
    else:
        from foldpack.records.reading.foreign import verify_files

        files, records, problems = verify_files(path, arguments.decode)
        unchecked = "there is no foldpack manifest, so a missing file or record can't be noticed"
        verdict = Verdict(path, files, records, tuple(problems), (unchecked,))

    for warning in verdict.warnings:
        print(f"warning: {printable(warning, _LONGEST_LINE)}", file=sys.stderr)
    shown = storage.shown(verdict.path)
    if arguments.json:
        print(json.dumps({"whole": verdict.whole, **dataclasses.asdict(verdict)}))
    elif verdict.whole:
        decoded = ", every image decoded" if arguments.decode else ""
        contents = f"{counted(verdict.records, 'record')} in {counted(verdict.files, 'shard')}"
        print(f"{shown} is whole: {contents}{decoded}")
        if verdict.copies_sought:
            print(f"Copies sought in the check for leaks: {verdict.copies_sought}")
    else:
        print(f"{shown} isn't whole: {counted(len(verdict.problems), 'problem')}")
        for problem in verdict.problems:
            print(f"  {printable(problem, _LONGEST_LINE)}")
        if verdict.remedy:
            print(verdict.remedy)
    return 0 if verdict.whole else 1


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], object]]:
    from tqdm import tqdm

    with tqdm(
        desc="verifying", unit="B", unit_scale=True, leave=False, delay=1, disable=None
    ) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
