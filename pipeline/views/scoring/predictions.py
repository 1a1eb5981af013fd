"""A user's table of predictions: its ids, and its cells as numbers or classes."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.sources import table_formats
from foldpack.records import storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.format.rows import TEXT
from foldpack.records.options import Options
from foldpack.records.wording import listed, quoted

Given: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]
Spellings = Sequence[Sequence[str]]  # each has a text for every class or target, by id
PREDICTION = "prediction"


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
        # Our own CSV files put an apostrophe before what a spreadsheet would run.
        ids = self.texts(column).str.replace(r"^'([=+\-@])", r"\1", regex=True)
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
        for names in spellings:
            last = names[max(needed)]
            for start in sorted(c.removesuffix(last) for c in columns if c.endswith(last)):
                named = {id_: start + n for id_, n in enumerate(names) if start + n in columns}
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
    table = table_formats.load(path, Options())
    if table.overfull:
        raise InputError(f"row {table.overfull[0]} of {table.name} has too many cells: mend it")
    # A column without a name, as pandas' index is, gets "1". A class of that name is then "1 (2)".
    cells = table.cells.drop(columns=list(table.unnamed))
    bases = {name: name.removesuffix(" (2)") for name in cells.columns}
    return table.name, cells.rename(columns={n: b for n, b in bases.items() if b in table.cells})
