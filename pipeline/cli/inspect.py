"""Say what a dataset or any TFRecords hold, and print code that parses them."""

import argparse
import json
import sys

from foldpack.cli import declared
from foldpack.records.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    declared.add_path(parser)
    parser.add_argument("--limit", type=int, metavar="N", help="stop after this many records")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.views import inspection, inspection_text

    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit can't be {arguments.limit}: give a whole number of 1 or more")
    found = inspection.inspect(declared.subject(arguments), arguments.limit)
    print(json.dumps(found, indent=1) if arguments.json else inspection_text.as_text(found))
    for warning in found["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    for problem in found["problems"]:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if found["problems"] else 0
