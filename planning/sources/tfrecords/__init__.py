"""TFRecords as a source. Their features become a table, which is read like any other."""

import dataclasses
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import unused
from foldpack.planning.sources.cell_table import Table, Texts, free_name, map_distinct
from foldpack.planning.sources.columns import Columns
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tfrecords.opening import manifests, open_source, source_files
from foldpack.planning.sources.tfrecords.scan import (
    FEATURE,
    OWN_EXTRA,
    WRAPPER,
    RecordScan,
    Scanned,
    layout_of,
    on_one_scale,
)
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, names, storage, vocabulary
from foldpack.records.annotations import MULTI_LABEL
from foldpack.records.annotations.label_columns import BAD_LABEL
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing, rows
from foldpack.records.format.manifest import Legend
from foldpack.records.locator import Locator
from foldpack.records.reading import foreign
from foldpack.records.versions import finding
from foldpack.records.wording import listed

# Features that only restate the image, its label or its split.
_RESTATING = re.compile(
    r"(^|[/_])(height|width|depth|channels|shape|format|colorspace|hotencode|split|source_name)$",
    re.I,
)


_MOST_PARTITIONS = 256  # each carries its manifests, so very many would weigh on the shuffle
_NAME, _SPLIT, _GROUP = "image_name", "split", "group"


@dataclass(frozen=True)
class TFRecordSource(Source):
    name = WRAPPER
    has_images_inside = True

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        path = spec.path
        if spec.is_folder and (spec.options.source.images or path == spec.output):
            return None
        if not spec.is_folder and storage.stat(path) is None:
            found = "*" in path or foreign.holds_tfrecords(path)
        else:
            found = _is_our_own(spec) or foreign.holds_tfrecords(path, spec.output)
        return cls(spec) if found else None

    def check(self) -> None:
        open_source(self.spec)  # which reads only the first records of each file

    def column_names(self) -> list[str]:
        """Without those that would pass for a table's column of ids."""
        ids = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
        reader = foreign.Reader(source_files(self.spec.path, self.spec.output))
        reader.roles(reader.paths[0])
        return sorted(key for key in reader.keys if vocabulary.key(key) not in ids)

    def partitions(self) -> list[RecordScan]:
        # The features' roles are settled here, over all the files, so that all are read alike.
        whole = open_source(self.spec)
        paths = whole.reader.paths
        step = math.ceil(len(paths) / _MOST_PARTITIONS)
        return [whole.of_files(paths[at : at + step]) for at in range(0, len(paths), step)]

    def scan(self, partition: RecordScan) -> Scanned:
        return partition.run(self.spec.work)

    def cells(self, scans: Sequence[Scanned]) -> pd.DataFrame:
        scan = open_source(self.spec)
        return _tabulate(self.spec.path, _with_tests_apart(scan.joined(scans))[0], scan)[0].cells

    def rows(self, scans: Sequence[Scanned]) -> SourceRows:
        path, options, scan = self.spec.path, self.spec.table_options, open_source(self.spec)
        records, tests = _with_tests_apart(scan.joined(scans))
        if records.empty:
            raise InputError(f"there are no records in {storage.shown(path)}\n  check the path")
        bulk = WorkTable.concat(BULK, (found for _, found, _ in scans))
        if span := scan.seen.span:
            bulk = self.spec.work.write(BULK, (on_one_scale(one[1].read(), span) for one in scans))
        table, columns = _tabulate(path, records, scan)
        found = interpret(table, columns, options, scan.kind)
        found.rows["place"] = records["place"]
        reject(found.rows, records["reject_kind"] != "", records["reject_kind"], records["reason"])
        is_one_class = found.facts.annotation.exclusive and len(columns.labels) == 1
        if options.source.label_kind and is_one_class:
            several = (records["label_count"] > 1) & (found.rows["label"] == "")
            why = "it has several classes; if that's meant, give --label-kind multi"
            found.rows.loc[several, ["reject_kind", "reason"]] = BAD_LABEL, why
        found.rows.loc[records["origin"] == OWN_EXTRA, ["origin", "given_split"]] = OWN_EXTRA, ""
        others = self._other_files(scan)
        facts = _with_classes(_described(found.facts, scan), scan)
        facts = facts.with_unused(others, len(others) + len(tests))
        if len(tests):
            dataclasses.replace(found, test_folder=path).check_one_test_split(options.source)
        both = [found.rows, tests[tests.columns.intersection(found.rows.columns)]]
        return SourceRows(pd.concat(both, ignore_index=True), facts, bulk=bulk)

    def _other_files(self, scan: RecordScan) -> pd.DataFrame:
        if not self.spec.is_folder:
            return unused.table()
        version, known = foreign.own_version(self.spec.path), list(scan.reader.paths)
        if version:
            (manifest,) = manifests(scan.reader)
            own = [names.MANIFEST, *(one.file for one in manifest.side_files)]
            own += [shard.file for shard in manifest.augmented]
            known += [storage.join(version, name) for name in own]
        paths = self.spec.folder(version or self.spec.path).by_name().paths
        others = paths[~paths.isin(list(map(unused.storable, known)))]
        return unused.of_files(others, unused.OTHER_FILE, unused.NOT_READ)

    @classmethod
    def unwrap(cls, data: bytes, locator: Locator) -> bytes:
        try:
            return foreign.image_file(framing.unframe(data), layout_of(locator.wrapping))
        except DamageError:
            raise DamageError(
                f"{locator.path} changed while it was being read\n  run again"
            ) from None


def _described(facts: SourceFacts, scan: RecordScan) -> SourceFacts:
    layouts = {scan.reader.roles(path).image for path in scan.reader.paths}
    keys = listed(sorted({layout.key for layout in layouts if layout}), 3)
    warnings = list(facts.warnings)
    if span := scan.seen.span:
        keys += f" (from {span[0]:g} for black to {span[1]:g} for white)"
    if left_out := _left_out(scan):
        warnings.append(
            f"these features are left out: {listed(left_out)}\n"
            "  --keep-columns stores them, and --group-column keeps equal values in one fold"
        )
    return dataclasses.replace(
        facts,
        description=f"images from feature {keys}, {facts.description}",
        labels_in_columns=False,
        warnings=tuple(warnings),
    )


def _left_out(scan: RecordScan) -> list[str]:
    """The features that say something which the new records won't."""
    used: set[str | None] = {*scan.features}
    for manifest in manifests(scan.reader) if scan.kind and scan.kind.spatial else ():
        stored = manifest.options.records
        own = annotations.named(manifest.label_kind)
        made = {f.name for f in (*own.features(1, stored), *own.image_features(stored))}
        used |= {feature.key for feature in manifest.schema.features if feature.name in made}
    for roles in map(scan.reader.roles, scan.reader.paths):
        used |= {roles.label, roles.label_text, roles.name}
        used.update((roles.image.key, *roles.image.shape_keys) if roles.image else ())
    return sorted(key for key in scan.reader.keys - used if not _RESTATING.search(key))


def _with_classes(facts: SourceFacts, scan: RecordScan) -> SourceFacts:
    given = scan.options.source
    own_labels = len(given.label_column) < 2 and not given.label_pattern
    if given.class_names or not own_labels or not facts.annotation.has_classes:
        return facts
    if scan.seen.clash and not given.label_column:
        raise InputError(
            f"the records disagree on their classes: {scan.seen.clash}\n"
            "  with --label-column, name the feature to go by: the classes' ids, or their names"
        )
    uses_ids = any(scan.reader.roles(path).classes for path in scan.reader.paths)
    declared = {
        label: name
        for manifest in (manifests(scan.reader) if uses_ids else ())
        for label, name in zip(manifest.class_labels, manifest.classes, strict=True)
    }
    class_names = {**({} if scan.seen.clash else scan.seen.class_names), **declared}
    legend = facts.legend
    if isinstance(kind := facts.annotation, Spatial):
        legend = manifests(scan.reader)[0].legend
        legend = legend if kind.has_points else Legend(category_ids=legend.category_ids)
    return dataclasses.replace(
        facts,
        legend=legend,
        declared_as_names=facts.annotation.spatial,
        declared_classes=tuple(declared) or facts.declared_classes,
        declared_in_order=bool(declared),
        class_names={label: name for label, name in class_names.items() if label != name},
    )


def _is_our_own(spec: SourceSpec) -> bool:
    """Looking for versions lists a whole folder, which may be one of millions of images."""
    path = spec.path
    may_be = spec.is_folder and (finding.is_version(path) or storage.folders_starting(path, "v"))
    return bool(may_be and foreign.own_version(path))


def _with_tests_apart(found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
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


def _tabulate(source: str, records: pd.DataFrame, scan: RecordScan) -> tuple[Table, Columns]:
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
    named |= set(vocabulary.SPLITS.values())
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
