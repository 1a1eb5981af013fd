"""Publish an older version's content as the newest. Every version stays.

foldpack rollback out 3
"""

import argparse
import json
import re

from foldpack.records.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="the --output of a conversion")
    parser.add_argument("version", metavar="VERSION", help="such as 3 or v0003")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack import summary
    from foldpack.planning.refresh.rollback import roll_back
    from foldpack.records import names, storage
    from foldpack.records.format.manifest import read_manifest

    if not (number := re.fullmatch(r"v?([0-9]{1,9})", arguments.version)):
        raise InputError(f"VERSION can't be {arguments.version!r}: give one such as 3 or v0003")
    folder = roll_back(storage.normalise(arguments.output), int(number[1]))
    manifest = read_manifest(folder)
    if arguments.json:
        described = {"version": manifest.version, "path": folder, "records": manifest.records}
        print(json.dumps({**described, **vars(manifest.changes)}))
    else:
        older, parent = map(names.version_name, (int(number[1]), manifest.parent or 0))
        print(f"Published {storage.shown(folder)}, with the content of {older}")
        print(f"Since {parent}: {summary.changes_text(manifest.changes)}")
        print("The next refresh follows the source again, so mend that first.")
    return 0
