"""Publish an older version's content as the newest. Every version stays.

foldpack rollback out 3
"""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="the --output of a conversion")
    parser.add_argument("version", metavar="VERSION", help="such as 3, v0003 or a tag")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack import summary
    from foldpack.planning.refresh.rollback import roll_back
    from foldpack.records import names, storage
    from foldpack.records.format.manifest import read_manifest

    folder = roll_back(storage.normalise(arguments.output), arguments.version)
    manifest = read_manifest(folder)
    if arguments.json:
        described = {"version": manifest.version, "path": folder, "records": manifest.records}
        print(json.dumps({**described, **vars(manifest.changes)}))
    else:
        older, parent = map(
            names.version_name, (manifest.rolled_back_to or 0, manifest.parent or 0)
        )
        print(f"Published {storage.shown(folder)}, with the content of {older}")
        print(f"Since {parent}: {summary.changes_text(manifest.changes)}")
        print(
            "A refresh that would bring those changes back will stop, until the source is mended."
        )
    return 0
