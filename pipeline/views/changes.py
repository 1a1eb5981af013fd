"""An output's versions, and the difference between two, as text or as JSON."""

import itertools
import json
import re
from typing import Any

from foldpack import counting, summary
from foldpack.records import names, storage
from foldpack.records.format.manifest import read_manifest
from foldpack.records.versions import finding, tags
from foldpack.records.wording import byte_size, counted, printable

_SHOWN, _AT_ONCE = 10, 10_000
_COUNTS = ("records", "rejected", "added", "removed", "relabelled", "edited", "renamed")
_DRAWING = re.compile(r"(?<=\}) #[0-9a-f]{16}$")  # the hash that follows an image's objects
_HEADINGS = {"columns": "with other values in their columns", "moved": "moved to another split"}


def print_versions(output: str, as_json: bool) -> None:
    newest, tagged = finding.require_version(output), tags.read(output)
    folders = [finding.version_folder(output, n) for n in finding.list_versions(output)] or [newest]
    entries, notes, seen = [], [""], set[tuple[str, str]]()
    rows = [["version", "created (UTC)", "size", "adds", *_COUNTS]]
    manifests = storage.overlapped(read_manifest, folders, output)
    for folder, manifest in zip(folders, manifests, strict=True):
        # Names for one file on a disk have one stamp, while a bucket holds each copy apart.
        hashes = {storage.join(folder, file.file): file.sha256 for file in manifest.files}
        files = {(hashes.get(f.path, f.path), f.stamp): f.size for f in storage.walk(folder)}
        adds = sum(size for file, size in files.items() if file not in seen)
        seen |= files.keys()
        own = [tag for tag, version in tagged.items() if version == manifest.version]
        about = {"tags": own, "adds_bytes": adds, "rolled_back_to": manifest.rolled_back_to}
        entry: dict[str, Any] = summary.figures(manifest, folder) | about
        entry |= {"created": manifest.created}
        entries.append(entry)
        when, sizes = manifest.created[:16].replace("T", " "), (entry["bytes"], adds)
        counts = (f"{entry[count]:,}" for count in _COUNTS)
        rows.append([names.version_name(manifest.version), when, *map(byte_size, sizes), *counts])
        lines = [*(f"Tagged {tag}" for tag in own), *summary.causes(manifest)]
        notes.append("".join(f"\n  {line}" for line in lines))
    text = "\n".join(map("".join, zip(counting.columns(rows), notes, strict=True)))
    print(json.dumps({"versions": entries}) if as_json else text)


def print_difference(older: str, newer: str, as_json: bool) -> None:
    from foldpack.planning.refresh import changed_options, difference

    was, now = read_manifest(older), read_manifest(newer)
    options = changed_options.between(was.options, now.options)
    records = difference.between(older, newer, None if as_json else _SHOWN)
    pairs = enumerate(itertools.zip_longest(was.classes, now.classes))
    classes = {id_: pair for id_, pair in pairs if pair[0] != pair[1]}
    if as_json:  # in pieces, since a row takes several times the memory as Python's objects
        head = {"versions": [older, newer], "options": options, "classes": classes}
        print(json.dumps(head).removesuffix("}"), end="")
        for kind, rows in records.rows.items():
            print(f', "{kind}": [', end="")
            for start in range(0, len(rows), _AT_ONCE):
                piece = json.dumps(rows.iloc[start : start + _AT_ONCE].to_dict("records"))[1:-1]
                print(f", {piece}" if start else piece, end="")
            print("]", end="")
        print("}")
        return
    lines = [f"{flag}: {then} -> {later}" for flag, (then, later) in options.items()]
    lines += [f"class {id_}: {a or 'none'} -> {b or 'none'}" for id_, (a, b) in classes.items()]
    for kind, rows in records.rows.items():
        if count := records.counts[kind]:
            lines.append(f"{counted(count, 'record')} {_HEADINGS.get(kind, kind)}")
            for name, then, later in rows.itertuples(index=False):
                lines.append(f"  {name}{_detail(kind, then, later)}")
        if count > _SHOWN:
            lines.append("  --json lists them all")
    print(f"{storage.shown(older)} -> {storage.shown(newer)}")
    for line in lines or ["No option, class or record differs."]:
        print(printable(line, 300))


def _detail(kind: str, then: str, later: str) -> str:
    if kind in ("added", "removed"):  # a test image or an extra row may have a fold's row's name
        return f" ({then or later})"
    if kind == "renamed":
        return f" (was {then})"
    if kind not in ("relabelled", "moved"):
        return ""
    then, later = (_DRAWING.sub("", cell) for cell in (then, later))
    return f": {then}, drawn differently" if then == later else f": {then} -> {later}"
