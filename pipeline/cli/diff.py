"""List what changed between two versions: options, classes and records.

foldpack diff out                # the last two
foldpack diff out 1 approved     # by number or tag; give one to compare it with the newest
foldpack diff out/v0001 other
"""

import argparse
import json
import re
from typing import TYPE_CHECKING

from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.versions import finding

if TYPE_CHECKING:
    import pandas as pd

_SHOWN, _AT_ONCE = 10, 10_000
_DRAWING = re.compile(r"(?<=\}) #[0-9a-f]{16}$")  # the hash that follows an image's objects
_HEADINGS = {"columns": "with other values in their columns", "moved": "moved to another split"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="OUT", help="an output, or a version in it")
    parser.add_argument("others", nargs="*", metavar="VERSION", help="a number, a tag or a path")
    parser.add_argument("--json", action="store_true", help="print every change as one JSON object")


def _detail(kind: str, then: str, later: str) -> str:
    if kind in ("added", "removed"):  # a test image or an extra row may have a fold's row's name
        return f" ({then or later})"
    if kind == "renamed":
        return f" (was {then})"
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


def _folders(path: str, others: list[str]) -> list[str]:
    newest, versions = finding.require_version(path), finding.list_versions(path)
    if len(others) > 2 or (not others and len(versions) < 2):
        raise InputError(
            f"diff needs two versions, and has {len(others) or 1}\n"
            "  write foldpack diff OUT 1 2, or foldpack diff OUT/v0001 OTHER"
        )
    if len(others) == 1 and (other := finding.find_version(storage.normalise(others[0]))):
        return [newest, other]
    numbers = [finding.named_version(path, name) for name in others or [str(versions[-2])]]
    return [*(finding.version_folder(path, number) for number in numbers), newest][:2]


def run(arguments: argparse.Namespace) -> int:
    from foldpack.planning.refresh import changed_options, difference
    from foldpack.records.format.manifest import read_manifest
    from foldpack.records.wording import counted, printable

    folders = _folders(storage.normalise(arguments.path), arguments.others)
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
