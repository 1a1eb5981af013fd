"""From a table of text cells to a source's rows, whatever the table came from."""

import dataclasses
import json
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from foldpack.planning.sources import cell_table, relatives, unused
from foldpack.planning.sources.cell_table import (
    BINARY,
    Table,
    TableOptions,
    Texts,
    map_distinct,
)
from foldpack.planning.sources.columns import Columns, about_unused, is_counter
from foldpack.planning.sources.protocol import SourceRows
from foldpack.planning.sources.rejects import BAD_PATH, BAD_ROW, BAD_TIME, BLANK_ID, reject, usable
from foldpack.planning.sources.rows import kept, where
from foldpack.planning.sources.rows.labelling import add_labels, add_splits
from foldpack.planning.sources.unused import FILTERED
from foldpack.records import annotations
from foldpack.records.annotations import Annotation, label_warnings, spelling
from foldpack.records.annotations.label_columns import BLANK_LABEL
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.format.schema import BYTES, FLOAT, Feature
from foldpack.records.options import SourceOptions
from foldpack.records.wording import quoted

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def interpret(
    table: Table, columns: Columns, options: TableOptions, implied: Annotation | None = None
) -> SourceRows:
    """Read ids, labels, groups, splits and kept columns: all that takes a whole column to decide.

    The rows have only those columns, and share the table's text, since one process holds them all.
    `implied` is the kind of label, where the format tells it.
    """
    _refuse_binary(table, columns)
    frame = _start(table, columns)
    if test := options.source.where:
        keeps = where.evaluate(test, table, options.source.decimal_mark)
        reject(frame, ~keeps, FILTERED, "it doesn't match --where")
    stated = annotations.stated(options.source, implied)
    facts = add_labels(frame, table, list(columns.labels), options.source, stated)
    free = (n for n in table.names if n not in (columns.image, columns.fold, *columns.labels))
    found = [] if columns.group else relatives.columns_among(free, options.folds)
    found = [name for name in found if table.sample(name) and BINARY not in table.sample(name)]
    grouped, guessed = bool(columns.group or found), facts.annotation.exclusive and not stated
    warnings = [*table.warnings, *facts.warnings, *about_unused(table, columns, grouped, guessed)]
    may_be_cut = table.unterminated and not options.source.class_names
    if may_be_cut and facts.annotation.exclusive and table.names[-1] in columns.labels:
        counts = {str(label): int(n) for label, n in frame["label"].value_counts().items()}
        label_warnings.check_last_line(frame["label"].iloc[-1], counts, table.name)
    if grouped:
        frame["group"] = relatives.from_columns(table, columns.group, found)
        groups = cell_table.texts(frame["group"].unique())
        is_alike = map_distinct(groups, spelling.likeness).duplicated(keep=False)
        alike = filter(None, groups[is_alike].tolist())
        warnings += label_warnings.about_spelling(alike, "groups")
    if columns.split or columns.fold:
        add_splits(frame, table, columns)
    is_test = _take_blank_test_rows(frame, table, columns)
    if columns.time:
        _add_times(frame, table, columns.time)
    kept.check_names(columns.kept, table.name)
    for name in columns.kept:  # as text: their types are settled once every table has been read
        frame[rows.KEPT + name] = table.column(name)
    if options.has_steps:
        frame[rows.CELLS] = _for_steps(table, (columns.image, *columns.labels), options.source)
    facts = dataclasses.replace(
        facts.with_unused(unused.table(table.skipped), len(frame) + len(table.skipped)),
        description=_description(table, columns, facts.description),
        kept=tuple(Feature(n, n, FLOAT if n in table.floats else BYTES) for n in columns.kept),
        test_columns=columns.kept if is_test else (),
        warnings=tuple(warnings),
        read_files=table.files,
        group_columns=tuple(found),
    )
    return SourceRows(frame, facts, table.test_folder, places=table.places)


def _refuse_binary(table: Table, columns: Columns) -> None:
    """All binary cells are spelled alike, so they would pass for one id, class or group."""
    roles = [("image", columns.image), ("group", columns.group)]
    for role, name in (*roles, *(("label", name) for name in columns.labels)):
        if name and name not in table.derived and (table.cells[name] == BINARY).any():
            raise InputError(
                f"column {name} of {table.name} holds binary data, which can't be read as the "
                f"{role}\n  name another with --{role}-column, or save that one as text or numbers"
            )


def _start(table: Table, columns: Columns) -> pd.DataFrame:
    count, unset = len(table.cells), ("label", "group", "given_split", "reject_kind", "reason")
    given = {
        "image_name": table.column(columns.image),
        "origin": cell_table.repeated(rows.SOURCE, count),
        "row": table.cells.index.to_numpy("int64"),
    }
    frame = pd.DataFrame(
        given | {name: cell_table.repeated("", count) for name in unset}, copy=False
    )
    crowded = "it has more cells than the table has columns: put quotes around a cell's separator"
    reject(frame, frame["row"].isin(table.overfull), BAD_ROW, crowded)
    reject(frame, frame["image_name"] == "", BLANK_ID, "it names no image")
    reject(frame, frame["row"].isin(table.unmatched), BAD_PATH, "its id fits no --path-pattern")
    if {"original_name", "copy_of"} <= set(table.names):  # the table of `export --augmented`
        why = "it's a balancing copy, which would leak into validation; --balance makes new ones"
        reject(frame, table.column("copy_of") != "", rows.REPEAT, why)
    if len(frame) > 1 and _TOTAL.fullmatch(frame["image_name"].iloc[-1]):
        reject(frame, frame.index == len(frame) - 1, BAD_ROW, "it's a line of totals")
    return frame


def _take_blank_test_rows(frame: pd.DataFrame, table: Table, columns: Columns) -> bool:
    """Where no row of the split test has a label, they are a competition's test images."""
    is_test = frame["given_split"] == "test"
    if not columns.labels or table.derived.intersection(columns.labels) or not is_test.any():
        return False
    if any((table.column(name)[is_test] != "").any() for name in columns.labels):
        return False
    frame.loc[is_test & (frame["reject_kind"] == BLANK_LABEL), ["reject_kind", "reason"]] = ""
    frame.loc[is_test, ["origin", "label"]] = rows.TEST_IMAGES, ""
    return True


def _description(table: Table, columns: Columns, labels: str) -> str:
    roles = {"groups": columns.group, "folds": columns.fold, "splits": columns.split}
    images = [] if columns.image in table.derived else [f"images from column {columns.image}"]
    others = (f"{role} from {table.origin(name)}" for role, name in roles.items() if name)
    text = ", ".join([*images, labels, *others])
    return f"{text} ({'; '.join(table.notes)})" if table.notes else text


def _add_times(frame: pd.DataFrame, table: Table, name: str) -> None:
    """Only numbers, and dates that start with the year, can be read in just one way."""
    cells = table.column(name)
    is_placed = frame["origin"] != TEST_IMAGES  # which are the split test, whatever their time
    reject(frame, (cells == "") & is_placed, BAD_TIME, f"its cell under {name} is blank")
    needed = usable(frame) & is_placed
    times = pd.to_numeric(cells.astype(object), errors="coerce").astype(float)
    if not (is_read := np.isfinite(times))[needed].all():
        dates = pd.to_datetime(cells.astype(object), errors="coerce", format="ISO8601", utc=True)
        if dates.notna().sum() >= is_read.sum():
            times = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if (odd := ~np.isfinite(times) & needed).any():
        raise InputError(
            f"row {frame['row'][odd].iloc[0]} of {table.name} has {quoted(cells[odd].iloc[0])} "
            f"under {name}, which --time-column can't put in order\n"
            "  write numbers throughout, or dates such as 2024-03-01 or 2024-03-01T14:30"
        )
    frame["time"] = times.fillna(-1)


def _for_steps(table: Table, left_out: Iterable[str], options: SourceOptions) -> Texts:
    """Each row's other cells, as a JSON object."""
    values = {}
    for name in sorted(set(table.names).difference(left_out)):
        if not is_counter(table, name):  # which would change in every row below a new one
            try:
                column = kept.typed_column(table, name, options.decimal_mark)
            except InputError:  # a step that needs it can read it either way
                column = table.column(name)
            values[name.strip("{}") if name in table.derived else name] = column.tolist()
    lines = zip(*values.values(), strict=True) if values else [()] * len(table.cells)
    return cell_table.texts([json.dumps(dict(zip(values, line, strict=True))) for line in lines])
