"""List what changed between two versions: options, classes and records.

foldpack diff out/v0001 out/v0002
"""

import argparse
import json
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_SHOWN, _AT_ONCE = 10, 10_000
_DRAWING = re.compile(r"(?<=\}) #[0-9a-f]{16}$")  # the hash that follows an image's objects
_HEADINGS = {"columns": "with other values in their columns", "moved": "moved to another split"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help="a version, or an output for its newest")
    parser.add_argument("after", metavar="B", help="another, of the same output or not")
    parser.add_argument("--json", action="store_true", help="print every change as one JSON object")


def _detail(kind: str, then: str, later: str) -> str:
    if kind in ("added", "removed"):  # a test image or an extra row may have a fold's row's name
        return f" ({then or later})"
    if kind not in ("relabelled", "moved"):
        return ""
    then, later = (_DRAWING.sub("", cell) for cell in (then, later))
    return f": {then}, drawn differently" if then == later else f": {then} -> {later}"


def _print_json(head: dict[str, object], changes: "dict[str, pd.DataFrame]") -> None:
    """In pieces, since a row takes several times the memory as Python's objects."""
    print(json.dumps(head).removesuffix("}"), end="")
    for kind, rows in changes.items():
        print(f', "{kind}": [', end="")
        for start in range(0, len(rows), _AT_ONCE):
            piece = json.dumps(rows.iloc[start : start + _AT_ONCE].to_dict("records"))[1:-1]
            print(f", {piece}" if start else piece, end="")
        print("]", end="")
    print("}")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.planning.refresh import changed_options, difference
    from foldpack.records import storage
    from foldpack.records.format.manifest import read_manifest
    from foldpack.records.versions import finding
    from foldpack.records.wording import counted, printable

    folders = [
        finding.require_version(storage.normalise(p)) for p in (arguments.before, arguments.after)
    ]
    was, now = map(read_manifest, folders)
    options = changed_options.between(was.options, now.options)
    records = difference.between(folders[0], folders[1], None if arguments.json else _SHOWN)
    names = (dict(enumerate(was.classes)), dict(enumerate(now.classes)))
    classes = {
        id_: pair
        for id_ in range(max(map(len, names)))
        if len(set(pair := [found.get(id_) for found in names])) > 1
    }
    if arguments.json:
        _print_json({"versions": folders, "options": options, "classes": classes}, records.rows)
        return 0
    lines = [f"{flag}: {then} -> {later}" for flag, (then, later) in options.items()]
    lines += [f"class {id_}: {a or 'none'} -> {b or 'none'}" for id_, (a, b) in classes.items()]
    for kind, rows in records.rows.items():
        if count := records.counts[kind]:
            lines.append(f"{counted(count, 'record')} {_HEADINGS.get(kind, kind)}")
            for name, then, later in rows.itertuples(index=False):
                lines.append(f"  {name}{_detail(kind, then, later)}")
            lines += ["  --json lists them all"] * (count > _SHOWN)
    print(" -> ".join(map(storage.shown, folders)))
    print(
        "\n".join(printable(line, 300) for line in lines) or "No option, class or record differs."
    )
    return 0
