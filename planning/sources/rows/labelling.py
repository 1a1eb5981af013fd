"""Each row's label, as its `Annotation` reads it, and the split or fold that the source gives."""

import re

import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import query
from foldpack.planning.sources.cell_table import Table, Texts, map_distinct
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.rejects import BAD_SPLIT, reject, usable
from foldpack.records import annotations, names, vocabulary
from foldpack.records.annotations import Annotation, spelling
from foldpack.records.annotations.label_columns import BLANK_LABEL, CodedText, LabelColumns
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed, quoted

Stated = Annotation | None  # the kind of label, if a flag or the format tells it
_UNUSABLE = "?"
_NO_SPLIT = spelling.MISSING | {"", "unassigned"}


def add_labels(
    frame: pd.DataFrame, table: Table, names: list[str], options: SourceOptions, stated: Stated
) -> SourceFacts:
    """Fill in `label`, and reject the rows that have no usable one."""
    if stated and not stated.labelled:
        return SourceFacts(stated, "no labels")
    cells, ids = [table.column(name) for name in names], frame["image_name"]
    if options.label_pattern:
        cells = [from_names(ids, options.label_pattern)]
        origin, blank = "file names", "its name doesn't match --label-pattern"
    elif names[0] in table.derived:
        origin, blank = table.origin(names[0]), "it isn't in a class folder"
    else:
        origin = table.origin(names[0]) if len(names) == 1 else f"columns {listed(names, 6)}"
        blank = f"its label is blank{stated.blank_advice if stated else ''}"
    if len(cells) == 1:
        reject(frame, cells[0] == "", BLANK_LABEL, blank)
        _check_some_usable(frame, table.name, origin, options.label_pattern)
    repeats = query("SELECT count(*) > count(DISTINCT id) FROM ids", ids=pa.table({"id": ids}))
    given = LabelColumns(
        names,
        [CodedText(codes, distinct.tolist()) for codes, distinct in map(pd.factorize, cells)],
        usable(frame).to_numpy(),
        table.name,
        f"{origin} of {table.name}",
        options,
        ids_repeat=lambda: bool(repeats.value()),
        named_by_position=table.unnamed.issuperset(names),
        is_kind_known=bool(stated),
    )
    if len(cells) == 1:
        errors = given.columns[0].where(spelling.SPREADSHEET_ERROR.fullmatch)
        given.reject_values(errors, given.columns[0], "is a spreadsheet's error")
    annotation, parsed = annotations.parse(given, stated)
    frame["label"] = _by_row(parsed.cells)
    for where, kind, reason in given.rejects:
        reject(frame, where, kind, reason if isinstance(reason, str) else _by_row(reason))
    if len(cells) > 1:
        _check_some_usable(frame, table.name, origin, options.label_pattern)
    return SourceFacts(
        annotation,
        f"labels from {origin}{parsed.remark}",
        labels_in_columns=not options.label_pattern and names[0] not in table.derived,
        declared_classes=parsed.declared,
        warnings=parsed.warnings,
    )


def _by_row(coded: CodedText) -> Texts:
    return pd.Series(pd.array(coded.values, dtype=rows.TEXT).take(coded.codes))


def from_names(ids: Texts, pattern: str) -> Texts:
    """The first group that the pattern matches in each file's own name, or else the match."""
    search = re.compile(pattern).search

    def label(name: str) -> str:
        match = search(name)
        return next(filter(None, match.groups() or (match[0],)), "").strip() if match else ""

    return map_distinct(ids.str.replace(r"(?s)^.*[/\\]", "", regex=True), label)


def _check_some_usable(frame: pd.DataFrame, shown: str, origin: str, pattern: str | None) -> None:
    if usable(frame).any():
        return
    if pattern:
        raise InputError(
            f"--label-pattern {pattern} matches no file name in {shown}\n"
            f"  it's tried on the name without its folder, as of {frame['image_name'].iloc[0]}"
        )
    raise InputError(
        f"no row of {shown} is usable, with labels from {origin}\n"
        f"  row {frame['row'].iloc[0]}: {frame['reason'].iloc[0]}\n"
        "  name another column with --label-column, or give --label-kind none"
    )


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
    pair = vocabulary.SPLIT_SWITCHES.get(vocabulary.key(columns.split or ""))

    def split(cell: str) -> str:
        if columns.split in table.derived and (named := vocabulary.folder_split(cell)):
            return named
        mark = spelling.mark(cell)
        return pair[mark == 1] if pair and mark is not None else split_name(cell)

    def check(column: str, read: Texts, role: str, wanted: str) -> None:
        cells, what, flag = table.column(column), f"column {column}", f"--{role}-column"
        if column in table.derived:
            what, flag = f"the {column} in the paths", f"--path-pattern's {column}"
        if read.isin(["", _UNUSABLE]).all():
            raise InputError(
                f"{what} of {table.name} names no {role}: it holds {quoted(cells.iloc[0])}\n"
                f"  {flag} takes {wanted}"
            )
        if (bad := read == _UNUSABLE).any():
            why = map_distinct(cells, lambda cell: f"{quoted(cell)} under {column} isn't a {role}")
            reject(frame, bad, BAD_SPLIT, why)

    found = (
        map_distinct(table.column(columns.split), split) if columns.split else frame["given_split"]
    )
    if columns.fold:
        folds = map_distinct(table.column(columns.fold), _fold)
        check(columns.fold, folds, "fold", "whole numbers from 0")
        found = folds.where(folds != "", found)
    if columns.split:
        wanted = "names such as train, val and test; for numbered folds use --fold-column"
        check(columns.split, found, "split", wanted)
    frame["given_split"] = found.mask(found == _UNUSABLE, "")
