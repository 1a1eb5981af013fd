"""A user's table of predictions, and the check that it's for just a version's validated images."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.arrays import components
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.cell_table import TableOptions
from foldpack.records import names, storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format import index, rows, spreadsheet
from foldpack.records.format.rows import TEXT
from foldpack.records.reading import selection
from foldpack.records.versions import finding
from foldpack.records.wording import counted, listed, quoted
from foldpack.views import stored

Given: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]
Spellings = Sequence[Sequence[str]]  # each has a text for every class or target, by id
PREDICTION = "prediction"
_LINKS = ("group", "duplicate_set", "sha256")


class Predictions:
    """`cells` is indexed by the ids."""

    def __init__(self, given: Given, name: str) -> None:
        if isinstance(given, str | os.PathLike):
            name, cells = _read(storage.normalise(given))
        elif "image_name" in given or isinstance(given, pd.DataFrame):
            cells = pd.DataFrame(given).rename(columns=str)
        else:
            cells = pd.DataFrame(list(given.items()), columns=["image_name", PREDICTION])
        self.name, self.cells = name, cells
        if len(twice := cells.columns[cells.columns.duplicated()]):
            raise InputError(f"{name} has more than one column named {listed(twice)}: keep one")
        if not (column := self.find("image_name", "image_id")):
            raise self.lacks("a column image_name")
        ids = spreadsheet.unescaped(self.texts(column).to_frame())[column]  # as our files have them
        self.cells, self.ids = cells.drop(columns=column).set_index(ids), pd.Index(ids.unique())

    def find(self, *wanted: str) -> str | None:
        found = {name.lower().replace(" ", "_"): name for name in self.cells.columns[::-1]}
        return next((found[name] for name in wanted if name in found), None)

    def lacks(self, what: str) -> InputError:
        return InputError(f"{self.name} needs {what}\n  it has {listed(self.cells.columns)}")

    def check(self, cells: "pd.Series[Any]", are_good: Any, what: str) -> None:
        if len(bad := cells[~np.asarray(are_good, bool)]):
            raise InputError(
                f"column {cells.name} of {self.name} has {quoted(str(bad.iloc[0]))}, which isn't "
                f"{what}\n  look at the rows of {listed(bad.index.unique(), 6)}"
            )

    def texts(self, column: str) -> "pd.Series[str]":
        if (cells := self.cells[column]).dtype == object:
            cells = cells.map(lambda c: json.dumps(np.asarray(c).tolist()) if np.ndim(c) else c)
        return cells.astype(TEXT).fillna("")

    def numbers(self, cells: "pd.Series[Any]") -> np.ndarray:
        try:
            found = pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowException:  # decimal commas, or cells that aren't numbers
            texts = [str(cell) for cell in cells.tolist()]
            found = list(map(spelling.number_reader(texts, None, self.name), texts))
        self.check(cells, np.isfinite(found), "a finite number")
        return np.asarray(found)

    def scores(self, spellings: Spellings, needed: Collection[int]) -> dict[int, np.ndarray]:
        """The column of each class, by id. Their names may share a start, such as prob_."""
        columns, found = set(self.cells.columns), list[dict[int, str]]()
        for spelled in spellings:
            last = spelled[max(needed)]
            for start in sorted(c.removesuffix(last) for c in columns if c.endswith(last)):
                named = {id_: start + n for id_, n in enumerate(spelled) if start + n in columns}
                is_new = not any(set(named.values()) <= set(one.values()) for one in found)
                if is_new and named.keys() >= set(needed):
                    found.append(named)
        if len(found) > 1:
            one, other = (listed(named.values(), 3) for named in found[:2])
            raise InputError(f"{self.name} has scores under {one}, and under {other}: keep one set")
        return {id_: self.numbers(self.cells[name]) for one in found for id_, name in one.items()}

    def class_ids(self, cells: "pd.Series[str]", spellings: Spellings) -> np.ndarray:
        """A column spells all its classes in one way. Of those that fit, the first is taken."""
        codes, distinct = cells.factorize()
        ids = ({spelling.canonical(n): id_ for id_, n in enumerate(names)} for names in spellings)
        readings = ([known.get(spelling.canonical(t), -1) for t in distinct] for known in ids)
        best = np.array(min(readings, key=lambda reading: reading.count(-1)), np.int64)[codes]
        self.check(cells, best >= 0, f"one of {listed(spellings[0], 6)}")
        return np.asarray(best)


def _read(path: str) -> tuple[str, pd.DataFrame]:
    table = table_formats.load(path, TableOptions())
    if table.overfull:
        raise InputError(f"row {table.overfull[0]} of {table.name} has too many cells: mend it")
    # A column without a name, as pandas' index is, gets "1". A class of that name is then "1 (2)".
    cells = table.cells.drop(columns=list(table.unnamed))
    bases = {name: name.removesuffix(" (2)") for name in cells.columns}
    return table.name, cells.rename(columns={n: b for n, b in bases.items() if b in table.cells})


def validated_rows(
    version: stored.StoredVersion, asked: selection.Splits, files: Sequence[Predictions]
) -> pd.DataFrame:
    """Their rows of the index, by id, each with its `unit`.

    A file must predict just those. Of two files, each may do so for another version of the output.
    """
    folder, manifest = version.folder, version.manifest
    folds = [s.name for s in manifest.splits if names.fold_number(s.name) is not None]
    splits = selection.choose(manifest, (folds or "val") if asked is None else asked)
    has_extra = any(names.extra_ties(split) is not None for split in splits)
    if has_extra or not all(manifest.is_labelled(split) for split in splits):
        raise InputError("unlabelled images and extra rows can't be scored: choose another --split")

    def compare(folder: str, file: Predictions) -> tuple["pd.Index[str]", "pd.Index[str]"]:
        """The missing ids and the unknown. Where splits were asked for, others may be there too."""
        table = known if folder == version.folder else _source_rows(folder)
        written = table.loc[table["status"] == index.WRITTEN, "split"]
        due = written.index[written.isin(splits)]
        allowed = due if asked is None else written.index
        return due.difference(file.ids), file.ids.difference(allowed)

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
    table["split"] = table["split"].str.removeprefix(names.VAL_ONLY)
    return table[table["origin"] == rows.SOURCE].set_index("image_name", drop=False)


def _misfit(name: str, missing: pd.Index, unknown: pd.Index, fitting: list[str]) -> InputError:
    faults = {"missing": missing, "unknown, or not validated on": unknown}
    found = ((how, ids) for how, ids in faults.items() if len(ids))
    lines = [f"{counted(len(ids), 'id')} {how}: {listed(ids, 6)}" for how, ids in found]
    remedy = "give each image_name in folds.csv a row, or score only some folds with --split"
    if fitting:
        remedy = f"its ids are those of {storage.shown(fitting[-1])}: score that version"
    return InputError("\n  ".join([f"{name} doesn't predict each validated image", *lines, remedy]))


def _units(table: pd.DataFrame) -> np.ndarray:
    """Number the sets of rows that groups and copies join, directly or through others."""
    links = (table[link].mask(table[link] == rows.blank(index.COLUMNS[link])) for link in _LINKS)
    return components(*(link.factorize()[0] for link in links))
