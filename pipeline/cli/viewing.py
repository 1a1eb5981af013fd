"""The commands that show what is in a dataset, or in anyone's TFRecords, or take it out again."""

import contextlib
import io
import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

from foldpack.cli.command import JSON, command, flag, output_file, path, warn
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, values
from foldpack.records.wording import counted, printable

if TYPE_CHECKING:
    from foldpack.views.stored import Subject

_LONGEST_SIDE, _MOST_PROBLEMS = 32, 20
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_FORMS = ("yolo", "imagefolder", "coco")
_UNCLEAR = "Where the records don't make it plain"
_RECORDS = [
    flag("paths", "PATH", "a dataset, or TFRecord files, folders or globs", nargs="+"),
    *(
        flag(f"--{role}-column --{role}-key", "KEY", f"the {role}'s feature", _UNCLEAR, dest=role)
        for role in ("image", "label", "name")
    ),
    flag("--shape", "HxWxC", "the shape of raw pixels, such as 28x28x1", _UNCLEAR),
]


def _subject(paths: list[str], shape: str | None, **keys: str | None) -> "Subject":
    from foldpack.records.reading.foreign import Hints
    from foldpack.views.stored import Subject

    sides = DECLARATIONS["shape"].read(shape) if shape else None
    return Subject(*paths, hints=Hints(keys["image"], keys["label"], keys["name"], sides))


@command(
    flag("dataset", "OUT", "an output, or a version in it", type=path),
    output_file("the page", ".html", ".htm", default="report.html"),
)
def report(dataset: str, output: str) -> None:
    """Describe a dataset in one HTML page.

    The page has its classes, folds, samples, rejects and duplicates.
    """
    from foldpack.records.reading import foreign
    from foldpack.records.versions import finding
    from foldpack.views.report import render

    if not foreign.own_version(dataset) and foreign.holds_tfrecords(dataset):
        raise InputError(
            f"{storage.shown(dataset)} isn't the output of a conversion, which a report describes\n"
            "  see what it holds with foldpack inspect, or convert it first"
        )
    page = render(finding.require_version(dataset))
    storage.write(output, page.encode(errors="backslashreplace"))
    print(f"Wrote {storage.shown(output)}")


@command(*_RECORDS, flag("--limit", "N", "stop after this many records", type=int), JSON)
def inspect(limit: int | None, as_json: bool, **records: Any) -> int:
    """Say what TFRecords hold, and print code that parses them."""
    from foldpack.views import inspection, inspection_text

    if limit is not None and limit < 1:
        raise InputError(f"--limit can't be {limit}: give a whole number of 1 or more")
    found = inspection.inspect(_subject(**records), limit)
    print(json.dumps(found, indent=1) if as_json else inspection_text.as_text(found))
    warn(found["warnings"])
    for problem in found["problems"]:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if found["problems"] else 0


@command(
    *_RECORDS,
    output_file("the picture", *_FORMATS, default="preview.png"),
    flag("--grid", "ROWSxCOLUMNS", "how many images (default: 3x3)", default="3x3"),
    flag("--split", "NAME", "only this split or fold", action="append", dest="splits"),
    flag("--class", "NAME", "only this class, by name or id", action="append", dest="classes"),
    flag("--id", "ID", "just these images", action="extend", nargs="+", dest="ids"),
    flag("--augment", "", "as load(augment=True) does; needs TensorFlow"),
    flag("--seed", "N", "another number draws other images", type=int, default=0),
)
def preview(output: str, grid: str, augment: bool, seed: int, **rest: Any) -> None:
    """Draw a labelled grid of the images in TFRecords."""
    from foldpack.views.preview import Choice, preview

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # --augment needs no word about GPUs
    rows, columns = _grid(grid)
    only = {name: rest.pop(name) or () for name in ("splits", "classes", "ids")}
    choice = Choice(rows * columns, seed=abs(seed), **only)
    sheet, tiles = preview(_subject(**rest), choice, columns, augment)
    sheet.save(file := io.BytesIO(), _FORMATS[output[output.rindex(".") :].lower()], quality=90)
    storage.write(output, file.getvalue())
    warn(f"{printable(tile.name)}: {tile.image}" for tile in tiles if isinstance(tile.image, str))
    print(f"Drew {counted(len(tiles), 'record')} in {storage.shown(output)}")


def _grid(text: str) -> tuple[int, int]:
    with contextlib.suppress(ValueError):
        if max(sides := values.width_and_height(text)) <= _LONGEST_SIDE:
            return sides
    wanted = f"rows and columns up to {_LONGEST_SIDE}, such as 4x6"
    raise InputError(f"--grid can't be {text!r}: give {wanted}")


@command(
    *_RECORDS,
    flag("--output -o", "DIR", "a new folder", required=True, type=path),
    flag("--as", "|".join(_FORMS), "each fold, for that trainer", dest="form", choices=_FORMS),
    flag("--augmented", "", "include the balancing copies"),
)
def export(output: str, form: str | None, augmented: bool, **records: Any) -> int:
    """Write the images back to files, or the folds for another trainer.

    Images go in class folders, with a table of their labels. Boxes, masks and
    keypoints go in a COCO file.
    """
    from foldpack.views import exporting, trainers

    if form:
        code = trainers.export_folds(_subject(**records), output, form)
        print(f"Exported the folds to {storage.shown(output)}. To read the first:\n  {code}")
        return 0
    done = exporting.export(_subject(**records), output, augmented)
    print(f"Exported {counted(done.files, 'image')} to {storage.shown(output)}")
    if done.flags:
        words = ["foldpack", "convert", storage.shown(done.table), "--output", "NEW", *done.flags]
        print(f"To pack them again:\n  {shlex.join(words)}")
    if lines := done.problems[:_MOST_PROBLEMS]:
        if more := len(done.problems) - len(lines):
            lines.append(f"and {more:,} more")
        print("error: some records couldn't be exported", *lines, sep="\n  ", file=sys.stderr)
    return 1 if done.problems else 0
