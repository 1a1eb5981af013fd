"""Hands the cells that hold a source's labels to their `Annotation`, and takes its verdicts."""

import re

import pandas as pd

from foldpack.planning.sources.cell_table import Table, Texts, batches, has_repeats, texts
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.rejects import reject, usable
from foldpack.records import annotations
from foldpack.records.annotations import Annotation, spelling
from foldpack.records.annotations.annotation import BLANK_LABEL, CodedText, LabelColumns
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed


def add_labels(
    frame: pd.DataFrame,
    table: Table,
    columns: Columns,
    options: SourceOptions,
    implied: Annotation | None,
) -> SourceFacts:
    """Fill in `label`, and reject the rows that have no usable one."""
    stated, names = annotations.stated(options, implied), list(columns.labels)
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
        _check_some_usable(frame, table, origin, options)
    given = LabelColumns(
        names,
        [_coded(column) for column in cells],
        usable(frame).to_numpy(),
        table.name,
        f"{origin} of {table.name}",
        options,
        ids_repeat=lambda: has_repeats(ids),
        named_by_position=table.unnamed.issuperset(names),
        implied=implied,
    )
    if len(cells) == 1:
        errors = given.columns[0].where(spelling.SPREADSHEET_ERROR.fullmatch)
        given.reject_values(errors, given.columns[0], "is a spreadsheet's error")
    annotation, parsed = annotations.parse(given)
    frame["label"] = _by_row(parsed.cells)
    for where, kind, reason in given.rejects:
        reject(frame, where, kind, reason if isinstance(reason, str) else _by_row(reason))
    if len(cells) > 1:
        _check_some_usable(frame, table, origin, options)
    description = f"labels from {origin}{parsed.remark}"
    return SourceFacts(
        annotation,
        description,
        labels_in_columns=not options.label_pattern and names[0] not in table.derived,
        declared_classes=parsed.declared,
        warnings=parsed.warnings,
    )


def _coded(cells: Texts) -> CodedText:
    codes, distinct = pd.factorize(cells)
    return CodedText(codes, distinct.tolist())


def _by_row(coded: CodedText) -> Texts:
    return pd.Series(pd.array(coded.values, dtype=rows.TEXT).take(coded.codes))


def from_names(ids: Texts, pattern: str) -> Texts:
    """The first group that the pattern matches in each file's own name, or else the match."""
    search = re.compile(pattern).search

    def label(name: str) -> str:
        if not (match := search(name)):
            return ""
        return next(filter(None, match.groups() or (match[0],)), "").strip()

    names = (batch.str.replace(r"(?s)^.*[/\\]", "", regex=True) for batch in batches(ids))
    found = (texts(list(map(label, batch.tolist()))) for batch in names)
    return pd.concat(found, ignore_index=True)


def _check_some_usable(
    frame: pd.DataFrame, table: Table, origin: str, options: SourceOptions
) -> None:
    if usable(frame).any():
        return
    if options.label_pattern:
        raise InputError(
            f"--label-pattern {options.label_pattern} matches no file name in {table.name}\n"
            f"  it's tried on the name without its folder, as of {frame['image_name'].iloc[0]}"
        )
    raise InputError(
        f"no row of {table.name} is usable, with labels from {origin}\n"
        f"  row {frame['row'].iloc[0]}: {frame['reason'].iloc[0]}\n"
        "  name another column with --label-column, or give --label-kind none"
    )
