"""List an output's versions, and what changed in each.

foldpack versions out
"""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="the --output of a conversion")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records import names, storage
    from foldpack.records.format.manifest import read_manifest
    from foldpack.records.versions import finding, tags
    from foldpack.records.wording import byte_size
    from foldpack.summary import causes, columns

    output = storage.normalise(arguments.output)
    newest = finding.require_version(output)
    folders = [finding.version_folder(output, n) for n in finding.list_versions(output)]
    folders = folders or [newest]
    manifests = list(storage.overlapped(read_manifest, folders, output))
    # Names for one file on a disk have one stamp, while a bucket holds each copy apart.
    counted: set[tuple[str, str]] = set()
    adds = []
    for folder, manifest in zip(folders, manifests, strict=True):
        hashes = {storage.join(folder, file.file): file.sha256 for file in manifest.files}
        files = {(hashes.get(f.path, f.path), f.stamp): f.size for f in storage.walk(folder)}
        adds.append(sum(size for file, size in files.items() if file not in counted))
        counted |= files.keys()
    tagged = tags.read(output)
    listed = [
        {
            "version": manifest.version,
            "path": folder,
            "tags": [tag for tag in tagged if tagged[tag] == manifest.version],
            "created": manifest.created,
            "records": manifest.records,
            "bytes": sum(shard.bytes for shard in manifest.shards),
            "adds_bytes": added,
            "rejected": manifest.rejected,
            **vars(manifest.changes),
            "changed_options": manifest.changed_options,
            "ignored_moves": manifest.ignored_moves,
            "repaired": manifest.repaired,
            "rolled_back_to": manifest.rolled_back_to,
        }
        for folder, manifest, added in zip(folders, manifests, adds, strict=True)
    ]
    if arguments.json:
        print(json.dumps({"versions": listed}))
        return 0
    counts = ["records", "rejected", "added", "removed", "relabelled", "edited", "renamed"]
    rows = [
        [
            names.version_name(entry["version"]),
            entry["created"][:16].replace("T", " "),
            byte_size(entry["bytes"]),
            byte_size(entry["adds_bytes"]),
            *(f"{entry[count]:,}" for count in counts),
        ]
        for entry in listed
    ]
    header, *lines = columns([["version", "created (UTC)", "size", "adds", *counts], *rows])
    print(header)
    for line, entry, manifest in zip(lines, listed, manifests, strict=True):
        print("\n  ".join([line, *(f"Tagged {tag}" for tag in entry["tags"]), *causes(manifest)]))
    return 0
