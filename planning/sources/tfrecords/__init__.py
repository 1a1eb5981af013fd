"""TFRecords as a source. Their features become a table, which is read like any other."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.sources import unused
from foldpack.planning.sources.protocol import (
    SlicedRows,
    Source,
    SourceFacts,
    SourceRows,
    SourceSpec,
)
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows import submission
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tfrecords.opening import manifests, open_source
from foldpack.planning.sources.tfrecords.scan import MEMBER, RecordScan, Scanned, layout_of
from foldpack.planning.sources.tfrecords.tabulating import sorted_out, tabulate
from foldpack.records import storage
from foldpack.records.annotations.label_columns import BAD_LABEL
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing
from foldpack.records.locator import LOCATOR_COLUMNS, Locator
from foldpack.records.reading import foreign
from foldpack.records.versions import finding
from foldpack.records.wording import listed

# Features that only restate the image, its label or its split.
_RESTATING = re.compile(
    r"(^|[/_])(height|width|depth|channels|shape|format|colorspace|hotencode|split|source_name)$",
    re.I,
)


_MOST_PARTITIONS = 256  # each carries its manifests, so very many would weigh on the shuffle


@dataclass(frozen=True)
class TFRecordSource(Source):
    name = MEMBER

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

    def partitions(self) -> list[RecordScan]:
        # The features' roles are settled here, over all the files, so that all are read alike.
        whole = open_source(self.spec)
        paths = whole.reader.paths
        step = math.ceil(len(paths) / _MOST_PARTITIONS)
        return [whole.of_files(paths[at : at + step]) for at in range(0, len(paths), step)]

    def scan(self, partition: RecordScan) -> Scanned:
        return partition.run()

    def cells(self, scans: Sequence[Scanned]) -> pd.DataFrame:
        scan = open_source(self.spec)
        return tabulate(self.spec.path, sorted_out(scan.joined(scans))[0], scan)[0].cells

    def rows(self, scans: Sequence[Scanned]) -> SourceRows:
        path, options, scan = self.spec.path, self.spec.options, open_source(self.spec)
        records, tests = sorted_out(scan.joined(scans))
        if records.empty:
            raise InputError(f"there are no records in {storage.shown(path)}\n  check the path")
        table, columns = tabulate(path, records, scan)

        def add_files(frame: pd.DataFrame) -> None:
            for column in (*LOCATOR_COLUMNS, "sha256", "phash"):
                frame[column] = records[column]
            reject(frame, records["reject_kind"] != "", records["reject_kind"], records["reason"])

        found = interpret(table, columns, scan.options, add_files)
        if (
            options.source.label_kind
            and found.facts.annotation.exclusive
            and len(columns.labels) == 1
        ):
            several = (records["label_count"] > 1) & (found.rows["label"] == "")
            why = "it has several classes; if that's meant, give --label-kind multi"
            found.rows.loc[several, ["reject_kind", "reason"]] = BAD_LABEL, why
        found = SourceRows(found.rows, _with_classes(_reworded(found.facts, scan), scan))
        if len(tests):
            submission.check_one_test_split(SlicedRows.like(found), path, options)
            found = SourceRows(
                submission.appended(found.rows, tests),
                found.facts.with_unused(unused.table(), len(tests)),
            )
        return found

    @classmethod
    def unwrap(cls, data: bytes, locator: Locator) -> bytes:
        try:
            return foreign.image_file(framing.unframe(data), layout_of(locator.member))
        except DamageError:
            raise DamageError(
                f"{locator.path} changed while it was being read\n  run again"
            ) from None


def _reworded(facts: SourceFacts, scan: RecordScan) -> SourceFacts:
    layouts = {scan.reader.roles(path).image for path in scan.reader.paths}
    keys = listed(sorted({layout.key for layout in layouts if layout}), 3)
    facts = dataclasses.replace(facts, labels_in_columns=False)
    rest = facts.description.replace("from column", "from feature")
    for key, origin in {"split": "file names", "fold": "file names", "group": "the index"}.items():
        if key not in scan.reader.keys:
            rest = rest.replace(f"{key}s from feature {key}", f"{key}s from {origin}")
    warnings = list(facts.warnings)
    if any(one and one.dtype != "uint8" and not (one.span or one.whole) for one in layouts):
        warnings.append(
            f"the pixels in {keys} have no usual range: each image is stretched to 0–255"
        )
    if left_out := _left_out(scan):
        warnings.append(
            f"these features are left out: {listed(left_out)}\n"
            "  --keep-columns stores them, and --group-column keeps equal values in one fold"
        )
    return dataclasses.replace(
        facts,
        description=f"images from feature {keys}, {rest}",
        warnings=tuple(warnings),
    )


def _left_out(scan: RecordScan) -> list[str]:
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
    return dataclasses.replace(
        facts,
        declared_classes=tuple(declared) or facts.declared_classes,
        declared_in_order=bool(declared),
        class_names={label: name for label, name in class_names.items() if label != name},
    )


def _is_our_own(spec: SourceSpec) -> bool:
    """Looking for versions lists a whole folder, which may be one of millions of images."""
    path = spec.path
    may_be = spec.is_folder and (finding.is_version(path) or storage.folders_starting(path, "v"))
    return bool(may_be and foreign.own_version(path))
