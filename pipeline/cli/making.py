"""The commands that make a dataset, or only its folds."""

import json
import shlex
from typing import Any

from foldpack.arguments import source_and_options
from foldpack.cli.checking import JOB_FILE, verify
from foldpack.cli.command import JSON, command, flag, option, options_of, path, warn
from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import GROUPS, FoldOptions, Limits, SourceOptions

_SOURCES = """a label table, a folder of images or DICOM files with a subfolder for each class,
COCO's JSON, a Pascal VOC or YOLO folder, an archive, or TFRecords"""
_COMMON = """source --output --images --label-column --label-kind --folds
--group-column --test-images --size --channels --encoding --window --dry-run"""
_EPILOGUE = """\
To refresh, run `foldpack convert --output out`: the output remembers its source
and options. Each run ends by printing the Python that loads it.
--help-all shows every option, by topic."""
_OF_RECORDS = ("keep_columns", "test_images", "test_table", "extra", "extra_images", "shape")


@command(
    flag("source", "SOURCE", _SOURCES, nargs="?"),
    flag("--output -o", "OUT", "the folder that versions go in, or gs:// or s3://"),
    flag("--config", "FILE.toml", "settings from a file; flags override them"),
    JSON,
    *(one for group in GROUPS.values() for one in options_of(group)),
    takes_beam_args=True,
    common=_COMMON.split(),
    epilogue=_EPILOGUE,
)
def convert(as_json: bool, **arguments: Any) -> None:
    """Turn labelled images into TFRecords by fold, or refresh them.

      foldpack convert train.csv --images train_images --output out --folds 5
      foldpack convert instances.json --images photos --output out --size 640

    Beam's own options, such as --runner and --project, pass through.
    """
    from foldpack import conversion

    result = conversion.convert(**arguments)
    print(json.dumps(result.to_json()) if as_json else result)


@command(
    flag("source", "SOURCE", "a label table, or a folder of images", nargs="?"),
    flag("--output", "FILE", "the CSV file to write", required=True, type=path),
    JOB_FILE,
    JSON,
    option("workers"),
    *options_of(SourceOptions, without=_OF_RECORDS),
    *options_of(FoldOptions, without=["balance"]),
    *options_of(Limits),
)
def folds(output: str, as_json: bool, **arguments: Any) -> None:
    """Add a column to a table, with the folds that convert would give.

      foldpack folds train.csv --output folds.csv --folds 5 --group-column patient

    Duplicate images are seen only with --images.
    """
    from foldpack import counting, dry_run
    from foldpack.planning.sources import read_cells
    from foldpack.planning.sources.protocol import SourceSpec
    from foldpack.records.format import leaks, spreadsheet
    from foldpack.records.versions.inheriting import parse_options

    source, given = source_and_options(**arguments)
    options = parse_options({}, **given)
    if output == source or storage.is_folder(output):
        what = "the source itself" if output == source else "a folder"
        raise InputError(f"--output is {what}: name a new file, such as folds.csv")
    storage.check_writable(storage.parent(output))
    found = dry_run.fold(source, options)
    table = dry_run.with_folds(read_cells(SourceSpec(source, options)), found, options)
    storage.write(output, spreadsheet.to_csv(table))
    warn(found.manifest.warnings)
    if as_json:
        sizes = {shard.split: shard.records for shard in found.manifest.shards}
        counts = {"rows": len(table), "repeats": found.repeats, "splits": sizes}
        print(json.dumps({"path": output, **counts}))
        return
    repeats = f", of which {found.repeats:,} only repeat another and aren't counted below"
    print(f"Wrote {storage.shown(output)}: {len(table):,} rows{repeats if found.repeats else ''}")
    print(f"Read {found.manifest.source_description}\n")
    print(*counting.class_table(found.manifest), *leaks.about_groups(found.manifest), sep="\n")


@command(flag("--output", "DIR", "(default: %(default)s)", default="foldpack-demo", type=path))
def demo(output: str) -> int:
    """Generate a small set of pictures, convert it and verify it.

    The pictures go in DIR, and the dataset in DIR/out.
    """
    from foldpack.demo import generate

    storage.check_writable(output)
    table, images = map(storage.shown, generate(output))
    out = storage.shown(storage.join(output, "out"))
    for step, words in (
        (convert, [table, "--images", images, "--output", out, "--folds", "5"]),
        (verify, [out, "--decode"]),
    ):
        print(f"$ foldpack {step.name} {shlex.join(words)}", flush=True)
        if status := step(words):
            return status
        print()
    print(f"Next, look inside: foldpack report {shlex.quote(out)} --output report.html")
    return 0
