"""Find what would make a validation score lie, in a source with its own splits or in a version.

  foldpack audit data --output audit.html
  foldpack audit train.csv --images train_images --split-column set --fail-on leaks
  foldpack audit out --model facebook/dinov2-small

It converts nothing. Beside the page it writes the findings as a CSV file, for convert --exclude.
Beam's own options, such as --runner, pass through.
"""

import argparse
import json
import re
from typing import TYPE_CHECKING, Any

from foldpack.cli import convert, declared
from foldpack.records import extras, storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.options import DECLARATIONS, FoldOptions, Limits, Options, SourceOptions

if TYPE_CHECKING:
    from foldpack.views.audit.job import AuditJob

parse = convert.parse  # which lets Beam's options through

_OF_FOLDS = ("group_column", "fold_column", "split_column")
_OF_RUN = ("workers", "dask_scheduler")
# The kinds of finding that each value of --fail-on stands for. The first must have been checked.
_GATES = {
    "leaks": ("leak", "group_leak"),
    "conflicts": ("label_conflict",),
    "shortcuts": ("shortcut",),
    "unusable": ("unusable",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foldpack audit SOURCE [--output audit.html] [options]"
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="any source of convert, or its output"
    )
    parser.add_argument(
        "--output", "-o", default="audit.html", metavar="FILE", help="(default: audit.html)"
    )
    parser.add_argument("--json", action="store_true", help="print the counts as one JSON object")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=list(_GATES),
        help="exit with status 1 if any are found; may be repeated",
    )
    parser.add_argument(
        "--model",
        metavar="NAME|DIR",
        help="check the labels with this DINOv2 model: a folder, or a name to fetch from "
        "huggingface.co, such as facebook/dinov2-small (88 MB)",
    )
    declared.add_job_flags(parser)
    parser.add_argument(
        "--dask-scheduler", metavar="ADDRESS", help=DECLARATIONS["dask_scheduler"].help
    )
    declared.add_group(parser, SourceOptions, without=("folds_from",))
    others = [d.name for d in FoldOptions.declarations() if d.name not in _OF_FOLDS]
    declared.add_group(parser, FoldOptions, without=others)
    declared.add_group(parser, Limits)


def run(arguments: argparse.Namespace) -> int:
    extras.require_audit("foldpack audit", with_model=bool(arguments.model))
    from foldpack.auditing import audit
    from foldpack.progress_bar import say
    from foldpack.records.wording import printable

    output = storage.normalise(arguments.output)
    table, is_page = re.subn(r"(?i)\.html?$", ".csv", output)
    if not is_page:
        raise InputError(f"--output can't be {arguments.output}: end it in .html")
    path, given = declared.with_job(arguments)
    _check_replaceable(table, given)
    storage.check_writable(storage.parent(output))
    found, summary = audit(_job(arguments, path, given), output, table, arguments.beam_args)
    for warning in found["warnings"]:
        say(f"warning: {warning}")
    if arguments.json:
        print(json.dumps({"page": output, "csv": table, **found}))
    else:
        print("\n".join(printable(line, 1000) for line in summary))
        print(f"Wrote {storage.shown(output)} and {storage.shown(table)}")
    _apply_gates(found["findings"], found["not_checked"], arguments.fail_on)
    return 0


def _check_replaceable(table: str, given: dict[str, Any]) -> None:
    """The CSV file's name follows from the page's, so it could be the label table's."""
    from foldpack.views.audit.checks import COLUMNS

    header = ",".join(COLUMNS).encode()
    readers = [
        n for n in ("exclude", "relabel") if n in given and storage.normalise(given[n]) == table
    ]
    if readers or (storage.stat(table) and storage.read(table, 0, len(header)) != header):
        what = f"--{readers[0]} reads" if readers else "no audit wrote as it is"
        raise InputError(
            f"the findings would replace {storage.shown(table)}, which {what}\n"
            "  give --output another name"
        )


def _job(arguments: argparse.Namespace, path: str, given: dict[str, Any]) -> "AuditJob":
    from foldpack.records.reading import foreign
    from foldpack.views.audit.job import AuditJob

    if version := foreign.own_version(path):
        typed = {name for name in given if getattr(arguments, name) is not None}
        for name in sorted(typed - {*_OF_RUN, *(d.name for d in Limits.declarations())}):
            raise InputError(
                f"{DECLARATIONS[name].flag} is for a source, and {storage.shown(path)} is "
                "converted already\n  drop it, or audit the source"
            )
    options = Options.parse(**given)
    return AuditJob(version or path, options, is_version=bool(version), model=arguments.model)


def _apply_gates(counts: dict[str, int], unchecked: dict[str, str], gates: list[str]) -> None:
    for gate in gates:
        if why := unchecked.get(_GATES[gate][0]):
            hint = "; name them with --split-column or --fold-column" * (gate == "leaks")
            raise InputError(f"--fail-on {gate} can't be judged, since {why}{hint}")
    if failed := [gate for gate in gates if any(counts[kind] for kind in _GATES[gate])]:
        found = " and ".join(failed).replace("unusable", "unusable rows")
        raise FoldpackError(f"the audit found {found}")
