"""The validated images of a version, and the check that predictions are for just those."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows
from foldpack.records.reading import features, selection
from foldpack.records.versions import finding
from foldpack.records.wording import counted, listed
from foldpack.views import stored
from foldpack.views.scoring.predictions import Predictions

_LINKS = ("group", "duplicate_set", "sha256")


def validated_rows(
    version: stored.StoredVersion, asked: selection.Splits, files: Sequence[Predictions]
) -> pd.DataFrame:
    """Their rows of the index, by id, each with its `unit`.

    A file must predict just those. Of two files, each may do so for another version of the output.
    """
    folder, manifest = version.folder, version.manifest
    folds = [s.name for s in manifest.splits if names.fold_number(s.name) is not None]
    splits = selection.choose(manifest, (folds or "val") if asked is None else asked)
    if any(
        names.extra_ties(s) is not None or not features.is_labelled(manifest, s) for s in splits
    ):
        raise InputError("unlabelled images and extra rows can't be scored: choose another --split")

    def compare(folder: str, file: Predictions) -> tuple["pd.Index[str]", "pd.Index[str]"]:
        """The missing ids and the unknown. Where splits were asked for, others may be there too."""
        table = known if folder == version.folder else _source_rows(folder)
        written = table.loc[table["status"] == index.WRITTEN, "split"]
        due = written.index[written.isin(splits)]
        return due.difference(file.ids), file.ids.difference(
            due if asked is None else written.index
        )

    known, output = _source_rows(folder), storage.parent(folder)
    for file in (file for file in files if any(map(len, compare(folder, file)))):
        kept = {n: finding.version_folder(output, n) for n in finding.list_versions(output)}
        fitting = [one for one in kept.values() if not any(map(len, compare(one, file)))]
        # A pruned version can't be checked, but the index still knows every id that it had.
        is_pruned = not kept.keys() >= set(range(1, manifest.version))
        if len(files) == 1 or not (fitting or (is_pruned and file.ids.isin(known.index).all())):
            raise _misfit(file.name, *compare(folder, file), fitting)
    table = known[(known["status"] == index.WRITTEN) & known["split"].isin(splits)]
    return table.assign(unit=_units(table))


def _source_rows(folder: str) -> pd.DataFrame:
    columns = (*stored.COLUMNS, "origin", "height", "width", *_LINKS)
    table = index.read_index(folder, columns, as_stored=True)
    return table[table["origin"] == rows.SOURCE].set_index("image_name", drop=False)


def _misfit(name: str, missing: pd.Index, unknown: pd.Index, fitting: list[str]) -> InputError:
    faults = {"missing": missing, "unknown, or not validated on": unknown}
    lines = [
        f"{counted(len(i), 'id')} {how}: {listed(i, 6)}" for how, i in faults.items() if len(i)
    ]
    remedy = "give each image_name in folds.csv a row, or score only some folds with --split"
    if fitting:
        remedy = f"its ids are those of {storage.shown(fitting[-1])}: score that version"
    return InputError("\n  ".join([f"{name} doesn't predict each validated image", *lines, remedy]))


def _units(table: pd.DataFrame) -> np.ndarray:
    """Number the sets of rows that groups and copies join, directly or through others."""
    graph, places = sparse.eye_array(len(table)), np.arange(len(table))
    for link in _LINKS:
        codes = table[link].factorize()[0]
        firsts = np.unique(codes, return_index=True)[1][codes]
        ends = np.where(table[link] == rows.blank(index.COLUMNS[link]), places, firsts)
        graph += sparse.coo_array((np.ones(len(table)), (places, ends)), graph.shape)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])
