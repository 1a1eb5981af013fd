"""TFRecords as a source. Their features become a table, which is read like any other."""

import dataclasses
import re

import pandas as pd

from foldpack.planning.sources.protocol import SourceFacts, SourceRows
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows import test_images
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tfrecords.opening import manifests, open_source
from foldpack.planning.sources.tfrecords.scan import FILE_COLUMNS, RecordScan
from foldpack.planning.sources.tfrecords.tabulating import sorted_out, tabulate
from foldpack.records import storage
from foldpack.records.annotations.label_columns import BAD_LABEL
from foldpack.records.errors import InputError
from foldpack.records.format import rows
from foldpack.records.options import Options
from foldpack.records.reading import foreign
from foldpack.records.wording import listed

# Features that only restate the image, its label or its split.
_RESTATING = re.compile(
    r"(^|[/_])(height|width|depth|channels|shape|format|colorspace|hotencode|split|source_name)$",
    re.I,
)


def recognises(source: str, options: Options, output: str | None) -> bool:
    """Whether a source is TFRecords, rather than a table or a folder of images."""
    if storage.stat(source) is None:
        if not storage.is_folder(source):
            return "*" in source or foreign.holds_tfrecords(source)
        if options.source.images or source == output:
            return False
    return bool(foreign.own_version(source)) or foreign.holds_tfrecords(source, output)


def check(source: str, options: Options, output: str | None) -> None:
    """Raise the InputError of a wrong flag, having read only the first records of each file."""
    open_source(source, options, output)


def read_table(source: str, options: Options) -> pd.DataFrame:
    scan = open_source(source, options, None)
    return tabulate(source, sorted_out(scan.run())[0], scan)[0].cells


def read(
    source: str, options: Options, output: str | None, locate: bool, scratch: str | None
) -> SourceRows:
    scan = dataclasses.replace(
        open_source(source, options, output), scratch=scratch if locate else None
    )
    records, tests = sorted_out(scan.run())
    if records.empty:
        raise InputError(f"there are no records in {storage.shown(source)}\n  check the path")
    table, columns = tabulate(source, records, scan)

    def add_files(frame: pd.DataFrame) -> None:
        for column in FILE_COLUMNS:
            frame[column] = records[column]
        reject(frame, records["reject_kind"] != "", records["reject_kind"], records["reason"])

    found = interpret(table, columns, scan.options, add_files)
    if options.source.label_kind and found.facts.annotation.exclusive and len(columns.labels) == 1:
        several = (records["label_count"] > 1) & (found.rows["label"] == "")
        why = "it has several classes; if that's meant, give --label-kind multi"
        found.rows.loc[several, ["reject_kind", "reason"]] = BAD_LABEL, why
    found = SourceRows(found.rows, _with_classes(_reworded(found.facts, scan), scan))
    if len(tests):
        test_images.check_one_test_split(found, source, options)
        found = SourceRows(_appended(found.rows, tests), found.facts)
    return test_images.add_test_images(found, None, options, output, locate)


def _reworded(facts: SourceFacts, scan: RecordScan) -> SourceFacts:
    layouts = {scan.reader.roles(path).image for path in scan.reader.paths}
    keys = listed(sorted({layout.key for layout in layouts if layout}), 3)
    rest = facts.description.replace("from column", "from feature")
    for key, origin in {"split": "file names", "fold": "file names", "group": "the index"}.items():
        if key not in scan.reader.keys:
            rest = rest.replace(f"{key}s from feature {key}", f"{key}s from {origin}")
    warnings = list(facts.warnings)
    if any(found and found.dtype != "uint8" and not found.span for found in layouts):
        warnings.append(
            f"the pixels in {keys} have no usual range: each image is stretched to 0–255"
        )
    if unused := _unused(scan):
        warnings.append(
            f"these features are left out: {listed(unused)}\n"
            "  --keep-columns stores them, and --group-column keeps equal values in one fold"
        )
    return dataclasses.replace(
        facts,
        description=f"images from feature {keys}, {rest}",
        warnings=tuple(warnings),
        layouts=scan.layouts,
    )


def _unused(scan: RecordScan) -> list[str]:
    """The features that say something which the new records won't."""
    used: set[str | None] = {*scan.features}
    for roles in map(scan.reader.roles, scan.reader.paths):
        used |= {roles.label, roles.label_text, roles.name}
        used.update((roles.image.key, *roles.image.shape_keys) if roles.image else ())
    return sorted(key for key in scan.reader.keys - used if not _RESTATING.search(key))


def _with_classes(facts: SourceFacts, scan: RecordScan) -> SourceFacts:
    given = scan.options.source
    own_labels = len(given.label_column) < 2 and not given.label_pattern
    if given.class_names or not own_labels or not facts.annotation.has_classes:
        return facts
    if scan.clash and not given.label_column:
        raise InputError(
            f"the records disagree on their classes: {scan.clash}\n"
            "  with --label-column, name the feature to go by: the classes' ids, or their names"
        )
    uses_ids = any(scan.reader.roles(path).classes for path in scan.reader.paths)
    declared = {
        label: name
        for manifest in (manifests(scan.reader) if uses_ids else ())
        for label, name in zip(manifest.class_labels, manifest.classes, strict=True)
    }
    class_names = {**({} if scan.clash else scan.class_names), **declared}
    return dataclasses.replace(
        facts,
        declared_classes=tuple(declared) or facts.declared_classes,
        declared_in_order=bool(declared),
        class_names={label: name for label, name in class_names.items() if label != name},
    )


def _appended(frame: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    for column in frame.columns[len(rows.SOURCE_COLUMNS) :]:  # test records store no kept column
        blank = {"i": 0, "f": float("nan")}.get(frame[column].dtype.kind, "")
        tests[column] = pd.Series(blank, index=tests.index, dtype=frame[column].dtype)
    return rows.conform(pd.concat([frame, tests]), rows.SOURCE_COLUMNS)
