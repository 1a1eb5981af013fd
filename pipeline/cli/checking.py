"""The commands that check a source, a dataset's files, or a model's predictions."""

import dataclasses
import json
import sys
from typing import Any

from foldpack.arguments import source_and_options
from foldpack.cli.command import JSON, command, flag, option, options_of, output_file, path, warn
from foldpack.records import extras, storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.options import DECLARATIONS, FoldOptions, Limits, Options, SourceOptions
from foldpack.records.wording import counted, printable

JOB_FILE = flag("--config", "FILE.toml", "a convert job, for its source and these options")
_LONGEST_LINE = 1000  # ids and file names come from data, and may be of any length
_OF_RUN = [option("workers"), option("dask_scheduler"), *options_of(Limits)]
_MODEL = """check the labels with this DINOv2 model: a folder, or a name to fetch from
huggingface.co, such as facebook/dinov2-small (88 MB)"""
# The kinds of finding that each value of --fail-on stands for. The first must have been checked.
_GATES = {
    "leaks": ("leak", "group_leak"),
    "conflicts": ("label_conflict",),
    "shortcuts": ("shortcut",),
    "unusable": ("unusable",),
}
_FAIL_ON = f"exit with status 1 on finding any of: {', '.join(_GATES)}; repeatable"


@command(
    flag("source", "SOURCE", "any source of convert, or its output", nargs="?"),
    output_file("the page", ".html", ".htm", default="audit.html"),
    flag("--fail-on", "KIND", _FAIL_ON, action="append", default=[], choices=_GATES),
    flag("--model", "NAME|DIR", _MODEL),
    JOB_FILE,
    JSON,
    *options_of(SourceOptions, without=["folds_from"]),
    *(option(f"{role}_column", FoldOptions.title) for role in ("group", "fold", "split")),
    *_OF_RUN,
    takes_beam_args=True,
)
def audit(output: str, fail_on: list[str], model: str | None, as_json: bool, **flags: Any) -> None:
    """Find the leaks, doubtful labels and flaws that make a score lie.

      foldpack audit data --output audit.html
      foldpack audit train.csv --images photos --split-column set --fail-on leaks
      foldpack audit out --model facebook/dinov2-small

    It converts nothing. Beside the page it writes the findings as a CSV file, for
    convert --exclude. Beam's own options, such as --runner, pass through.
    """
    extras.require_audit("foldpack audit", with_model=bool(model))
    from foldpack import auditing
    from foldpack.records.reading import foreign
    from foldpack.views.audit import AuditJob

    beam_args, table = flags.pop("beam_args"), output.rpartition(".")[0] + ".csv"
    source, given = source_and_options(**flags)
    version, of_run = foreign.own_version(source), [one.settings["dest"] for one in _OF_RUN]
    for name in sorted(given) if version else ():
        if name not in of_run and flags.get(name) is not None:
            raise InputError(
                f"{DECLARATIONS[name].flag} is for a source, and {storage.shown(source)} is "
                "converted already\n  drop it, or audit the source"
            )
    asked: dict[str, Any] = {"model": model, "page": output, "table": table}
    job = AuditJob(version or source, Options.parse(**given), is_version=bool(version), **asked)
    found, summary = auditing.audit(job, beam_args)
    warn(found["warnings"])
    if as_json:
        print(json.dumps({"page": output, "csv": table, **found}))
    else:
        print("\n".join(printable(line, _LONGEST_LINE) for line in summary))
        print(f"Wrote {storage.shown(output)} and {storage.shown(table)}")
    _apply_gates(found["findings"], found["not_checked"], fail_on)


def _apply_gates(counts: dict[str, int], unchecked: dict[str, str], gates: list[str]) -> None:
    for gate in gates:
        if why := unchecked.get(_GATES[gate][0]):
            hint = "; name them with --split-column or --fold-column" if gate == "leaks" else ""
            raise InputError(f"--fail-on {gate} can't be judged, since {why}{hint}")
    if failed := [gate for gate in gates if any(counts[kind] for kind in _GATES[gate])]:
        found = " and ".join(failed).replace("unusable", "unusable rows")
        raise FoldpackError(f"the audit found {found}")


@command(
    flag("place", "PATH", "an output, a version or a shard, or any other TFRecords", type=path),
    flag("--decode", "", "also decode every image"),
    JSON,
)
def verify(place: str, decode: bool, as_json: bool) -> int:
    """Check that a dataset, or any TFRecord file, is whole.

    It checks every checksum, hash and count, and exits with 0 only if all hold.
    """
    from tqdm import tqdm

    from foldpack.records.reading import verification

    def show(done: int, total: int) -> None:
        bar.total = total
        bar.update(done - bar.n)

    if verification.locate(place):
        bar = tqdm(desc="verifying", unit="B", unit_scale=True, leave=False, delay=1, disable=None)
        with bar:
            verdict = verification.verify(place, decode, show)
    else:
        from foldpack.records.reading.foreign import verify_files

        files, records, problems = verify_files(place, decode)
        unchecked = "there is no foldpack manifest, so a missing file or record can't be noticed"
        verdict = verification.Verdict(place, files, records, tuple(problems), (unchecked,))
    warn(printable(warning, _LONGEST_LINE) for warning in verdict.warnings)
    shown = storage.shown(verdict.path)
    if as_json:
        print(json.dumps({"whole": verdict.whole, **dataclasses.asdict(verdict)}))
    elif verdict.whole:
        contents = f"{counted(verdict.records, 'record')} in {counted(verdict.files, 'shard')}"
        print(f"{shown} is whole: {contents}{', every image decoded' if decode else ''}")
        if verdict.copies_sought:
            print(f"Copies sought in the check for leaks: {verdict.copies_sought}")
    else:
        print(f"{shown} isn't whole: {counted(len(verdict.problems), 'problem')}")
        for problem in verdict.problems:
            print(f"  {printable(problem, _LONGEST_LINE)}")
        if verdict.remedy:
            print(verdict.remedy)
    return 0 if verdict.whole else 1


@command(
    flag("dataset", "OUT", "an output, or the version whose labels are to count"),
    flag("predictions", "FILE", "the predictions"),
    flag("other", "OTHER", "predictions to compare with them", nargs="?"),
    flag("--split", "NAME", "only these folds or splits", action="extend", nargs="+"),
    output_file("write a page, and beside it the mistakes as a CSV file", ".html"),
    JSON,
)
def score(dataset: str, split: list[str], output: str | None, as_json: bool, **files: Any) -> None:
    """Score out-of-fold predictions, with 95% intervals.

    A file is a table with the column image_name, and either a column prediction or
    a column of scores named after each class. For boxes, a row has image_name,
    prediction, score, xmin, ymin, xmax and ymax. Give two files to compare them.
    """
    from foldpack.datasets import open_dataset
    from foldpack.records.format import spreadsheet

    splits = [int(name) if name.isdecimal() else name for name in split] if split else None
    found = open_dataset(dataset).score(**files, split=splits)
    print(json.dumps(found.to_json(), indent=1) if as_json else found)
    if output:
        # Not score.csv, which may well be the name of the predictions.
        table = output.rpartition(".")[0] + "-mistakes.csv"
        storage.write(output, found.to_html(storage.name(table)).encode())
        storage.write(table, spreadsheet.to_csv(found.mistakes.round(6)))
        print(f"Wrote {storage.shown(output)} and {storage.shown(table)}", file=sys.stderr)
