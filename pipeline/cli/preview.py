"""Draw a labelled grid of a dataset's images, or of any TFRecords'."""

import argparse
import io
import os
import sys

from foldpack.cli import declared
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import values

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP"}
_LONGEST_SIDE = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    declared.add_path(parser)
    add = parser.add_argument
    add("--output", "-o", default="preview.png", metavar="FILE", help="(default: preview.png)")
    add("--grid", default="3x3", metavar="ROWSxCOLUMNS", help="how many images (default: 3x3)")
    add("--split", action="append", default=[], metavar="NAME", help="only this split or fold")
    add(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="NAME",
        help="only this class, by name or id",
    )
    add("--id", action="extend", nargs="+", default=[], metavar="ID", help="just these images")
    add("--augment", action="store_true", help="as load(augment=True) does; needs TensorFlow")
    add("--seed", type=int, default=0, metavar="N", help="another number draws other images")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records.wording import counted, printable
    from foldpack.views.preview import preview
    from foldpack.views.sampling import Choice

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # --augment needs no word about GPUs
    rows, columns = _grid(arguments.grid)
    output = storage.normalise(arguments.output)
    if not (kind := _FORMATS.get(output.rpartition(".")[2].lower())):
        raise InputError(f"--output can't be {arguments.output}: end it in .png, .jpg or .webp")
    subject = declared.subject(arguments)
    seed = abs(arguments.seed)
    choice = Choice(rows * columns, arguments.split, arguments.classes, seed, arguments.id)
    sheet, tiles = preview(subject, choice, columns, arguments.augment)
    sheet.save(file := io.BytesIO(), kind, quality=90)
    storage.write(output, file.getvalue())
    for tile in tiles:
        if isinstance(tile.image, str):
            print(f"warning: {printable(tile.name)}: {tile.image}", file=sys.stderr)
    print(f"Drew {counted(len(tiles), 'record')} in {storage.shown(output)}")
    return 0


def _grid(text: str) -> tuple[int, int]:
    try:
        sides = values.dimensions(text)
    except ValueError:
        sides = ()
    if len(sides) not in (1, 2) or max(sides) > _LONGEST_SIDE:
        raise InputError(
            f"--grid can't be {text!r}: give rows and columns up to {_LONGEST_SIDE}, such as 4x6"
        )
    return sides[0], sides[-1]
