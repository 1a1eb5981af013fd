"""Write the images of a dataset, or of any TFRecords, back to class folders with a labels CSV.

Boxes, masks and keypoints go to a COCO file. With --as, write all the folds for another trainer.
"""

import argparse
import shlex
import sys

from foldpack.cli import declared
from foldpack.records import storage

_MOST_PROBLEMS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    declared.add_path(parser)
    parser.add_argument("--output", "-o", required=True, metavar="DIR", help="a new folder")
    forms = ("yolo", "imagefolder", "coco")
    parser.add_argument("--as", dest="form", choices=forms, help="each fold, for that trainer")
    parser.add_argument("--augmented", action="store_true", help="include the balancing copies")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records.wording import counted
    from foldpack.views.exporting import export
    from foldpack.views.trainers import export_folds

    folder = storage.normalise(arguments.output)
    if arguments.form:
        code = export_folds(declared.subject(arguments), folder, arguments.form)
        print(f"Exported the folds to {storage.shown(folder)}. To read the first:\n  {code}")
        return 0
    done = export(declared.subject(arguments), folder, arguments.augmented)
    print(f"Exported {counted(done.files, 'image')} to {storage.shown(folder)}")
    if done.flags:
        command = ["foldpack", "convert", storage.shown(done.table), "--output", "NEW", *done.flags]
        print(f"To pack them again:\n  {shlex.join(command)}")
    if done.problems:
        lines = done.problems[:_MOST_PROBLEMS]
        if more := len(done.problems) - len(lines):
            lines.append(f"and {more:,} more")
        print("error: some records couldn't be exported", *lines, sep="\n  ", file=sys.stderr)
    return 1 if done.problems else 0
