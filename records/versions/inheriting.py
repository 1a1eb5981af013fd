"""The fold options that --folds-from takes along, where the caller leaves them out."""

from typing import Any

from foldpack.records.format.manifest import read_manifest
from foldpack.records.options import DECLARATIONS, FoldOptions, Options
from foldpack.records.versions import finding


def parse_options(**given: Any) -> Options:
    """As `Options.parse`, which reads no file."""
    if path := given.get("folds_from"):
        folds = read_manifest(
            finding.require_version(DECLARATIONS["folds_from"].read(path))
        ).options.folds
        theirs = {d.name: getattr(folds, d.name) for d in FoldOptions.declarations()}
        del theirs["balance"]  # which moves no row
        if folds.fold_column:
            del theirs["folds"]  # which the column decides
        given = theirs | {name: value for name, value in given.items() if value is not None}
    return Options.parse(**given)
