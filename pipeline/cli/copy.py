"""Copy an output, or one version, to another folder or a bucket."""

import argparse
import dataclasses
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="OUT", help="an output folder, or one version in it")
    parser.add_argument("destination", metavar="DEST", help="the folder that the versions go in")
    parser.add_argument(
        "--create-bucket", action="store_true", help="create DEST's bucket if it's missing"
    )
    parser.add_argument("--project", help="the Google Cloud project of a new bucket")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from foldpack.records import storage
    from foldpack.records.versions.copying import Copy

    destination = storage.normalise(arguments.destination)
    copy = Copy(storage.normalise(arguments.source), destination)
    storage.check_writable(destination, arguments.create_bucket, arguments.project)
    results = []
    with tqdm(total=copy.size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for copied in copy.run(bar.update):
            results.append(dataclasses.asdict(copied))
            if not arguments.json:
                bar.write(
                    f"{storage.shown(copied.path)}: {copied.sent:,} copied "
                    f"({copied.sent_bytes / 1e6:,.1f} MB), {copied.linked:,} taken from an "
                    f"earlier version, {copied.skipped:,} already there"
                )
    if arguments.json:
        print(json.dumps({"versions": results}))
    return 0
