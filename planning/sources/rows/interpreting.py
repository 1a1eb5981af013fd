"""From a table of text cells to a source's rows, whatever the table came from."""

import dataclasses
import json
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import query
from foldpack.planning.sources import cell_table, relatives, unused
from foldpack.planning.sources.cell_table import Table, TableOptions, Texts, map_distinct
from foldpack.planning.sources.columns import Columns, about_unused, is_counter
from foldpack.planning.sources.protocol import SourceFacts, SourceRows
from foldpack.planning.sources.rows import kept, where
from foldpack.planning.sources.unused import BAD_ROW, BLANK_ID, FILTERED, reject, usable
from foldpack.records import annotations, vocabulary
from foldpack.records.annotations import Annotation, label_warnings, spelling
from foldpack.records.annotations.annotation import CodedText, LabelColumns
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.format.manifest import BYTES, FLOAT, Feature
from foldpack.records.format.rows import BLANK_LABEL, TEST_IMAGES
from foldpack.records.names import fold_name, fold_number
from foldpack.records.options import SourceOptions
from foldpack.records.wording import listed, quoted

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
Stated = Annotation | None  # the kind of label, if a flag or the format tells it
_UNUSABLE = "?"
_NO_SPLIT = spelling.MISSING | {"", "unassigned"}


def interpret(
    table: Table, columns: Columns, options: TableOptions, implied: Stated = None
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
    facts = _add_labels(frame, table, list(columns.labels), options.source, stated)
    free = (n for n in table.names if n not in (columns.image, columns.fold, *columns.labels))
    found = [] if columns.group else relatives.columns_among(free, options.folds)
    found = [n for n in found if (head := table.sample(n)) and cell_table.BINARY not in head]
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
        _add_splits(frame, table, columns)
    is_test = _take_blank_test_rows(frame, table, columns)
    if columns.time:
        _add_times(frame, table, columns.time)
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
        if name and name not in table.derived and (table.cells[name] == cell_table.BINARY).any():
            raise InputError(
                f"column {name} of {table.name} holds binary data, which can't be read as the "
                f"{role}\n  name another with --{role}-column, or save that one as text or numbers"
            )


def _start(table: Table, columns: Columns) -> pd.DataFrame:
    count, unset = len(table.cells), ("label", "group", "given_split", "reject_kind", "reason")
    frame = pd.DataFrame({name: cell_table.repeated("", count) for name in unset}, copy=False)
    frame["image_name"] = table.column(columns.image)
    frame["origin"] = cell_table.repeated(rows.SOURCE, count)
    frame["row"] = table.cells.index.to_numpy("int64")
    crowded = "it has more cells than the table has columns: put quotes around a cell's separator"
    reject(frame, frame["row"].isin(table.overfull), BAD_ROW, crowded)
    reject(frame, frame["image_name"] == "", BLANK_ID, "it names no image")
    is_odd = frame["row"].isin(table.unmatched)
    reject(frame, is_odd, unused.BAD_PATH, "its id fits no --path-pattern")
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
    reject(frame, (cells == "") & is_placed, unused.BAD_TIME, f"its cell under {name} is blank")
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


def _add_labels(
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
    for chosen, kind, reason in given.rejects:
        reject(frame, chosen, kind, reason if isinstance(reason, str) else _by_row(reason))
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

    names = (some.str.replace(r"(?s)^.*[/\\]", "", regex=True) for some in cell_table.batches(ids))
    found = (cell_table.texts(list(map(label, some.tolist()))) for some in names)
    return pd.concat(found, ignore_index=True)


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
        return fold_name(int(fold[1]))
    safe = re.sub(r"\W+", "_", text).strip("_")
    if not safe[:1].isalpha() or len(safe.encode()) > 64 or re.fullmatch(r"fold\d+", safe):
        return _UNUSABLE
    return vocabulary.usual_split(safe) or safe


def _fold(cell: str) -> str:
    text = spelling.canonical(cell)
    if text == "-1":
        return ""
    if re.fullmatch(r"[0-9]{1,4}", text):
        return fold_name(int(text))
    split = split_name(text)
    usual = not split or vocabulary.usual_split(split) or fold_number(split) is not None
    return split if usual else _UNUSABLE


def _add_splits(frame: pd.DataFrame, table: Table, columns: Columns) -> None:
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
            reject(frame, bad, unused.BAD_SPLIT, why)

    found = frame["given_split"]
    if columns.split:
        found = map_distinct(table.column(columns.split), split)
    if columns.fold:
        folds = map_distinct(table.column(columns.fold), _fold)
        check(columns.fold, folds, "fold", "whole numbers from 0")
        found = folds.where(folds != "", found)
    if columns.split:
        wanted = "names such as train, val and test; for numbered folds use --fold-column"
        check(columns.split, found, "split", wanted)
    frame["given_split"] = found.mask(found == _UNUSABLE, "")
