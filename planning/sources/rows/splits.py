"""The splits and folds that a source supplies. What becomes of them is the plan's business."""

import re

import pandas as pd

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.cell_table import Table, Texts, map_distinct
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.rejects import BAD_SPLIT, reject
from foldpack.records import names
from foldpack.records.annotations import spelling
from foldpack.records.errors import InputError
from foldpack.records.wording import quoted

_UNUSABLE = "?"
_NO_SPLIT = spelling.MISSING | {"", "unassigned"}


def split_name(cell: str) -> str:
    """A split as it's spelled in file names."""
    text = spelling.canonical(cell).lower()
    if text in _NO_SPLIT:
        return ""
    if fold := re.fullmatch(r"fold[ _-]?([0-9]{1,4})", text):
        return names.fold_name(int(fold[1]))
    safe = re.sub(r"\W+", "_", text).strip("_")
    if not safe[:1].isalpha() or len(safe.encode()) > 64 or re.fullmatch(r"fold\d+", safe):
        return _UNUSABLE
    return vocabulary.usual_split(safe) or safe


def _fold(cell: str) -> str:
    text = spelling.canonical(cell)
    if text == "-1":
        return ""
    if re.fullmatch(r"[0-9]{1,4}", text):
        return names.fold_name(int(text))
    split = split_name(text)
    usual = not split or vocabulary.usual_split(split) or names.fold_number(split) is not None
    return split if usual else _UNUSABLE


def add_splits(frame: pd.DataFrame, table: Table, columns: Columns) -> None:
    """Fill in `given_split`. A fold that is blank or -1 is no fold."""
    if columns.split:
        pair = vocabulary.SPLIT_SWITCHES.get(vocabulary.key(columns.split))

        def split(cell: str) -> str:
            if columns.split in table.derived and (named := vocabulary.folder_split(cell)):
                return named
            mark = spelling.mark(cell)
            return pair[mark == 1] if pair and mark is not None else split_name(cell)

        frame["given_split"] = map_distinct(table.column(columns.split), split)
    if columns.fold:
        folds = map_distinct(table.column(columns.fold), _fold)
        _check(frame, table, columns.fold, folds, "fold", "whole numbers from 0")
        frame["given_split"] = folds.where(folds != "", frame["given_split"])
    if columns.split:
        wanted = "names such as train, val and test; for numbered folds use --fold-column"
        _check(frame, table, columns.split, frame["given_split"], "split", wanted)
    if columns.split or columns.fold:
        frame["given_split"] = frame["given_split"].replace(_UNUSABLE, "")


def _check(
    frame: pd.DataFrame, table: Table, column: str, read: Texts, role: str, wanted: str
) -> None:
    cells = table.column(column)
    if read.isin(["", _UNUSABLE]).all():
        what, flag = f"column {column}", f"--{role}-column"
        if column in table.derived:
            what, flag = f"the {column} in the paths", f"--path-pattern's {column}"
        raise InputError(
            f"{what} of {table.name} names no {role}: it holds {quoted(cells.iloc[0])}\n"
            f"  {flag} takes {wanted}"
        )
    if (bad := read == _UNUSABLE).any():
        reasons = map_distinct(cells, lambda cell: f"{quoted(cell)} under {column} isn't a {role}")
        reject(frame, bad, BAD_SPLIT, reasons)
