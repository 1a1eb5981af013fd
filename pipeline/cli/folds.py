"""Write a label table's rows with a fold column: the folds that convert would give them.

  foldpack folds train.csv --output folds.csv --folds 5 --group-column patient_id

Duplicate images are seen only with --images.
"""

import argparse
import json

from foldpack.cli import declared
from foldpack.records.errors import InputError
from foldpack.records.options import FoldOptions, Limits, SourceOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foldpack folds SOURCE --output folds.csv [options]"
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="a label table, or a folder of images"
    )
    parser.add_argument("--output", required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    declared.add_job_flags(parser)
    of_records = ("keep_columns", "test_images", "test_table", "extra", "extra_images", "shape")
    declared.add_group(parser, SourceOptions, without=of_records)
    declared.add_group(parser, FoldOptions, without=("balance",))
    declared.add_group(parser, Limits)


def run(arguments: argparse.Namespace) -> int:
    from foldpack import fold_table, summary
    from foldpack.planning.sources import read_cells
    from foldpack.planning.sources.protocol import SourceSpec
    from foldpack.progress_bar import say
    from foldpack.records import storage
    from foldpack.records.format import spreadsheet
    from foldpack.records.format.leaks import about_groups
    from foldpack.records.versions.inheriting import parse_options

    source, given = declared.with_job(arguments)
    output, options = storage.normalise(arguments.output), parse_options({}, **given)
    if output == source or storage.is_folder(output):
        what = "the source itself" if output == source else "a folder"
        raise InputError(f"--output is {what}: name a new file, such as folds.csv")
    storage.check_writable(storage.parent(output))
    found = fold_table.fold(source, options)
    table = fold_table.with_folds(read_cells(SourceSpec(source, options)), found, options)
    storage.write(output, spreadsheet.to_csv(table))
    for warning in found.manifest.warnings:
        say(f"warning: {warning}")
    if arguments.json:
        sizes = {shard.split: shard.records for shard in found.manifest.shards}
        print(
            json.dumps(
                {"path": output, "rows": len(table), "repeats": found.repeats, "splits": sizes}
            )
        )
    else:
        repeats = f", of which {found.repeats:,} only repeat another and aren't counted below"
        print(
            f"Wrote {storage.shown(output)}: {len(table):,} rows{repeats if found.repeats else ''}"
        )
        print(f"Read {found.manifest.source_description}\n")
        print("\n".join([*summary.class_table(found.manifest), *about_groups(found.manifest)]))
    return 0
