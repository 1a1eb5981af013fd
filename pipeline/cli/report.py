"""Write one HTML page on a dataset: its classes, folds, samples, rejects and duplicates."""

import argparse

from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.versions import finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="OUT", help="an output folder, or a version in it")
    parser.add_argument(
        "--output", "-o", default="report.html", metavar="FILE", help="(default: report.html)"
    )


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records.reading import foreign
    from foldpack.views.report import render

    output = storage.normalise(arguments.output)
    if not output.lower().endswith((".html", ".htm")):
        raise InputError(f"--output can't be {arguments.output}: end it in .html")
    path = storage.normalise(arguments.path)
    if not foreign.own_version(path) and foreign.holds_tfrecords(path):
        raise InputError(
            f"{storage.shown(path)} isn't the output of a conversion, which a report describes\n"
            "  see what it holds with foldpack inspect, or convert it first"
        )
    page = render(finding.require_version(path))
    storage.write(output, page.encode(errors="backslashreplace"))
    print(f"Wrote {storage.shown(output)}")
    return 0
