"""From scanned records to a table of text cells."""

import json

import pandas as pd

from foldpack.planning.sources.cell_table import Table, Texts, free_name, map_distinct
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.tfrecords.opening import manifests
from foldpack.planning.sources.tfrecords.scan import FEATURE, OWN_EXTRA, RecordScan
from foldpack.records import annotations, names, storage, usual_names
from foldpack.records.annotations import MULTI_LABEL
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.reading import foreign

_NAME, _SPLIT, _GROUP = "image_name", "split", "group"


def sorted_out(found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records to fold, and the unlabelled test records, each with an id."""
    is_test = found["origin"] == rows.TEST_IMAGES
    withheld = found["label"] == MULTI_LABEL.cell_of(["-1"])  # as TensorFlow Datasets marks tests
    if withheld.equals(found["given_split"] == "test"):
        is_test |= withheld
        found = found.assign(origin=found["origin"].mask(withheld, rows.TEST_IMAGES))
    if is_test.all():  # with nothing beside them, they are the dataset
        is_test = ~is_test
    records, tests = (part.reset_index(drop=True) for part in (found[~is_test], found[is_test]))
    if len(tests) and (records["given_split"] == "test").any():
        raise InputError(
            f"{len(tests):,} of the test records have no label, and the others have one\n"
            "  leave out one kind, by choosing the files with a glob"
        )
    # An extra row may have the id of one of the source's own, and is still a row to itself.
    is_extra = records["origin"] == OWN_EXTRA
    own = _ids(records[~is_extra], repeats_stay=True)
    extra = _ids(records[is_extra], repeats_stay=False)
    records[_NAME] = pd.concat([own, extra.mask(extra.isin(own), f"{names.EXTRA}/" + extra)])
    if (tests[_NAME] != "").all():
        tests = tests.sort_values(_NAME, kind="stable", ignore_index=True)
    tests = tests.assign(image_name=_ids(tests, False), label="", row=range(1, len(tests) + 1))
    return records, tests.drop(columns="group")


def _ids(found: pd.DataFrame, repeats_stay: bool) -> Texts:
    """Names where they serve, and else ids from the images, which outlast any re-sharding."""
    given, mark = found[_NAME], found["mark"]
    shared = found.groupby(_NAME)["mark"].transform("nunique") > 1
    ids = given.mask(shared, mark + "-" + given).mask(given == "", mark)
    # Equal images under one name are a repeat. With no name, they are duplicates, and all count.
    again = found.assign(id=ids).sort_values("label", kind="stable").groupby("id").cumcount()
    again = again.sort_index().where(given == "", 0) if repeats_stay else again.sort_index()
    return ids.mask(again > 0, ids + "-" + (again + 1).astype(rows.TEXT)).astype(rows.TEXT)


def tabulate(source: str, records: pd.DataFrame, scan: RecordScan) -> tuple[Table, Columns]:
    given, folds = scan.options.source, scan.options.folds
    cells = {key: records[FEATURE + key] for key in scan.features}
    cells |= {key: map_distinct(cells[key], _lone) for key in cells.keys() - scan.seen.lists}

    def add(name: str, column: Texts) -> str:
        cells[name := free_name(name, cells)] = column
        return name

    image, labels = add(_NAME, records[_NAME]), given.label_column
    if len(labels) < 2 and not given.label_pattern and (not scan.kind or scan.kind.labelled):
        key = next(filter(None, (scan.reader.roles(path).label for path in scan.reader.paths)), "")
        labels = (add(key or "label", _label_cells(records, scan)),)
    group, fold, split = (
        key if key in scan.features else None
        for key in (folds.named_group, folds.fold_column, folds.split_column)
    )
    if not group and (records[_GROUP] != "").any():
        group = add(_GROUP, records[_GROUP])
    if folds.fold_column and not fold:
        fold = add("fold", records["given_split"])
    elif folds.split_column and not split:
        split = add(_SPLIT, records["given_split"])
    elif not (fold or split):
        supplied = _named_splits(records, scan.reader)
        if supplied[records["origin"] != OWN_EXTRA].nunique() > 1:
            split = add(_SPLIT, supplied)
    table = Table(
        storage.shown(source),
        pd.DataFrame(cells).set_axis(pd.Index(records["row"], name="row")),
        floats=frozenset(scan.seen.floats - scan.seen.lists),
        derived=frozenset([image]),
        origins={key: f"feature {key}" for key in cells} | _made_up(group, fold, split, scan),
    )
    return table, Columns(image, labels, group, fold, split, given.keep_columns, folds.time_column)


def _made_up(
    group: str | None, fold: str | None, split: str | None, scan: RecordScan
) -> dict[str, str]:
    """Where the columns that are no features come from."""
    origins = {group: "the index", fold: "file names", split: "file names"}
    return {name: origin for name, origin in origins.items() if name and name not in scan.features}


def _lone(cell: str) -> str:
    return str(json.loads(cell)[0]) if cell.startswith('["') else cell[1:-1]


def _named_splits(records: pd.DataFrame, reader: foreign.Reader) -> Texts:
    """The splits that hold without being asked for. Folds are made anew."""
    own = {split.name for manifest in manifests(reader) for split in manifest.splits}
    named = {split for split in own if names.fold_number(split) is None}
    named |= set(usual_names.SPLITS.values())
    return records["given_split"].where(records["given_split"].isin(named), "")


def _label_cells(records: pd.DataFrame, scan: RecordScan) -> Texts:
    def only(cell: str) -> str:
        labels = MULTI_LABEL.classes_in(cell)
        return labels[0] if len(labels) == 1 else ""

    kind = scan.kind
    are_lists = (records["label_count"] > 1).any() or any(
        annotations.named(manifest.label_kind).accumulates for manifest in manifests(scan.reader)
    )
    if (kind and kind.spatial) or ((kind is None or kind.accumulates) and are_lists):
        return records["label"]
    # A lone text under --label-kind multi may be a list, such as "cat dog", as in a table.
    singles = map_distinct(records["label"], only)
    return singles.mask(records["label"] == "[]", "[]") if kind and kind.accumulates else singles
