"""Score out-of-fold predictions, with 95% intervals. Give two files to compare them.

A file is a table with the column image_name, and either a column prediction or a column of scores
named after each class. For boxes, a row has image_name, prediction, score, xmin, ymin, xmax, ymax.
"""

import argparse
import json
import sys

from foldpack.records import storage
from foldpack.records.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="OUT", help="an output folder, or the version whose labels are to count")
    add("file", metavar="FILE", help="the predictions")
    add("other", nargs="?", metavar="OTHER", help="predictions to compare with them")
    add("--split", action="extend", nargs="+", metavar="NAME", help="only these folds or splits")
    add("--output", "-o", metavar="FILE.html", help="write a page, and the mistakes as a CSV")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.datasets import open_dataset
    from foldpack.records.format import spreadsheet

    output = arguments.output and storage.normalise(arguments.output)
    if output and not output.lower().endswith(".html"):
        raise InputError(f"--output can't be {arguments.output}: end it in .html")
    splits = arguments.split and [int(s) if s.isdecimal() else s for s in arguments.split]
    score = open_dataset(arguments.path).score(arguments.file, arguments.other, split=splits)
    print(json.dumps(score.to_json(), indent=1) if arguments.json else score)
    if output:
        # Not score.csv, which may well be the name of the predictions.
        table = output[: -len(".html")] + "-mistakes.csv"
        storage.write(output, score.to_html(storage.name(table)).encode())
        storage.write(table, spreadsheet.to_csv(score.mistakes.round(6)))
        print(f"Wrote {storage.shown(output)} and {storage.shown(table)}", file=sys.stderr)
    return 0
