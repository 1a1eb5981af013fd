"""TFRecords as a source. Their features become a table, which is read like any other."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import unused, vocabulary
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rejects import reject
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.tfrecords.opening import manifests, open_source, source_files
from foldpack.planning.sources.tfrecords.scan import (
    MEMBER,
    OWN_EXTRA,
    RecordScan,
    Scanned,
    layout_of,
    on_one_scale,
)
from foldpack.planning.sources.tfrecords.tabulating import sorted_out, tabulate
from foldpack.planning.work_files import WorkTable
from foldpack.records import annotations, names, storage
from foldpack.records.annotations.annotation import BAD_LABEL
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing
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
        return tabulate(self.spec.path, sorted_out(scan.joined(scans))[0], scan)[0].cells

    def rows(self, scans: Sequence[Scanned]) -> SourceRows:
        path, options, scan = self.spec.path, self.spec.table_options, open_source(self.spec)
        records, tests = sorted_out(scan.joined(scans))
        if records.empty:
            raise InputError(f"there are no records in {storage.shown(path)}\n  check the path")
        bulk = WorkTable.concat(BULK, (found for _, found, _ in scans))
        if span := scan.seen.span:
            bulk = self.spec.work.write(BULK, (on_one_scale(one[1].read(), span) for one in scans))
        table, columns = tabulate(path, records, scan)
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
            return foreign.image_file(framing.unframe(data), layout_of(locator.member))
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
