"""Take images out of an output for good, as for a licence or a withdrawn consent.

  foldpack erase out 1000015157.jpg 1000201771.jpg
  foldpack erase out --group patient-17

It publishes a version without them, deletes every version and work file that holds them, and
keeps later refreshes from bringing them back. If it's interrupted, run it again.
"""

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.wording import counted

if TYPE_CHECKING:
    from foldpack.planning.erasing import Erasure

_SHOWN = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="the --output of a conversion")
    parser.add_argument("ids", nargs="*", metavar="ID", help="an image_name, as in folds.csv")
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="VALUE",
        help="every image of this group, now and in future; repeatable",
    )
    parser.add_argument(
        "--from",
        dest="file",
        metavar="FILE",
        help="ids: one a line, or a table's column image_name",
    )
    parser.add_argument("--yes", action="store_true", help="don't ask before deleting")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    return parser.parse_args(words) if "--" in words else parser.parse_intermixed_args(words)


def run(arguments: argparse.Namespace) -> int:
    from foldpack.planning import erasing

    ids = [*arguments.ids, *(_ids_in(storage.normalise(arguments.file)) if arguments.file else ())]
    if not (ids or arguments.group):
        raise InputError("give the ids to erase, or --group VALUE, or --from a file that has some")
    erasure = erasing.plan(storage.normalise(arguments.output), ids, arguments.group)
    print("\n".join(_listing(erasure)))
    if not (arguments.yes or _is_confirmed()):
        raise InputError("nothing was erased\n  answer yes, or pass --yes")
    erasing.carry_out(erasure)
    newest = erasure.target.folder if erasure.publishes else erasure.target.parent_folder
    print(f"Erased. The newest version is {storage.shown(newest or '')}")
    return 0


def _ids_in(path: str) -> list[str]:
    from foldpack.planning.sources import table_formats
    from foldpack.planning.sources.cell_table import TableOptions
    from foldpack.records.format import spreadsheet

    if not storage.stat(path):
        raise InputError(f"there is no file {storage.shown(path)}, which --from names")
    with contextlib.suppress(UnicodeDecodeError):
        text = storage.read(path).decode("utf-8-sig")
        if "image_name" not in text.lower().replace(" ", "_"):
            return list(filter(None, map(str.strip, text.splitlines())))
    cells = spreadsheet.unescaped(table_formats.load(path, TableOptions(), may_be_empty=True).cells)
    cells = cells.rename(columns=lambda name: name.lower().replace(" ", "_"))
    return list(filter(None, cells.get("image_name", ())))


def _listing(erasure: "Erasure") -> Iterator[str]:
    count, ids = erasure.images.first_ids(_SHOWN)
    if erasure.publishes:
        yield f"To erase: {counted(count, 'image')}, with any balancing copies\n  {ids}".rstrip()
        yield f"To publish: {storage.shown(erasure.target.folder)}"
    else:
        yield "The newest version is without these already"
    count, ids = erasure.relatives.first_ids(_SHOWN)
    if count:
        yield f"Near copies, or of the same group, but staying unless you name them too: {ids}"
    yield "To delete:"
    for version, tags in erasure.versions.items():
        folder = storage.join(erasure.target.output, names.version_name(version))
        yield f"  {storage.shown(folder)}" + f", tagged {', '.join(tags)}" * bool(tags)
    yield "  any work files, and so the work of a refresh that is running now"


def _is_confirmed() -> bool:
    try:
        return input("This can't be undone. Erase? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
