"""TFRecords as a source. Their features become a table, which is read like any other."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Self

import pandas as pd

from foldpack.planning.row_schemas import BULK
from foldpack.planning.sources import relatives, unused
from foldpack.planning.sources.cell_table import Table, Texts, free_name, in_batches, map_distinct
from foldpack.planning.sources.columns import Columns, check_kept, named_like
from foldpack.planning.sources.protocol import Source, SourceFacts, SourceRows, SourceSpec
from foldpack.planning.sources.rows.interpreting import interpret
from foldpack.planning.sources.rows.where import words_in
from foldpack.planning.sources.size_limits import check_rows
from foldpack.planning.sources.tfrecords.scan import FEATURE, OWN_EXTRA, RecordScan, Scanned
from foldpack.planning.sources.unused import reject
from foldpack.records import annotations, names, storage, vocabulary
from foldpack.records.annotations import MULTI_LABEL, Annotation
from foldpack.records.annotations.spatial.cells import Spatial
from foldpack.records.errors import InputError, undecided
from foldpack.records.format import rows
from foldpack.records.format.manifest import Legend, Manifest, read_manifest
from foldpack.records.format.rows import BAD_LABEL
from foldpack.records.reading import foreign
from foldpack.records.versions import finding
from foldpack.records.wording import listed

# Features that only restate the image, its label or its split.
_RESTATING = re.compile(
    r"(?i)(^|[/_])(height|width|depth|channels|shape|format|colorspace|hotencode|split"
    r"|source_name)$"
)
_MOST_PARTITIONS = 256  # each carries its manifests, so very many would weigh on the shuffle
_NAME = "image_name"
# What --fold-column, --split-column and --group-column can take from any version.
_OWN_COLUMNS = ("fold", "split", "group")


class TFRecordSource(Source):
    has_images_inside = True

    @classmethod
    def recognise(cls, spec: SourceSpec) -> Self | None:
        path = spec.path
        if spec.is_folder and (spec.options.source.images or path == spec.output):
            return None
        if spec.is_folder:  # looking for versions lists all of it, which may be millions of images
            may_be_ours = finding.is_version(path) or storage.folders_starting(path, "v")
            is_plain = bool(may_be_ours and foreign.own_version(path))
        else:
            is_plain = "*" in path and not storage.stat(path)
        return cls(spec) if is_plain or foreign.holds_tfrecords(path, spec.output) else None

    def check(self) -> None:
        _opened(self.spec)  # which reads only the first records of each file

    def column_names(self) -> list[str]:
        """Without those that would pass for a table's column of ids."""
        ids = vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS
        reader = foreign.Reader(_source_files(self.spec))
        reader.roles(reader.paths[0])
        return sorted(key for key in reader.keys if vocabulary.key(key) not in ids)

    def partitions(self) -> list[RecordScan]:
        # The features' roles are settled here, over all the files, so that all are read alike.
        whole = _opened(self.spec)
        step = math.ceil(len(whole.reader.paths) / _MOST_PARTITIONS)
        readers = map(whole.reader.narrowed, in_batches(whole.reader.paths, step))
        return [dataclasses.replace(whole, reader=reader) for reader in readers]

    def scan(self, partition: RecordScan) -> Scanned:
        return partition.run()

    def cells(self, scans: Sequence[Scanned]) -> pd.DataFrame:
        seen = sum(scans, Scanned())
        return _tabulate(self._tests_apart(seen)[0], _opened(self.spec), seen)[0].cells

    def rows(self, scans: Sequence[Scanned]) -> SourceRows:
        options, scan, seen = self.spec.table_options, _opened(self.spec), sum(scans, Scanned())
        records, tests = self._tests_apart(seen)
        table, columns = _tabulate(records, scan, seen)
        read = interpret(table, columns, options, scan.kind)
        frame, facts, bulk = read.rows.assign(place=records["place"]), read.facts, seen.bulk
        reject(frame, records["reject_kind"] != "", records["reject_kind"], records["reason"])
        if options.source.label_kind and facts.annotation.exclusive and len(columns.labels) == 1:
            several = _has_several(records["label"]) & (frame["label"] == "")
            why = "it has several classes; if that's meant, give --label-kind multi"
            frame.loc[several, ["reject_kind", "reason"]] = BAD_LABEL, why
        frame.loc[records["origin"] == OWN_EXTRA, ["origin", "given_split"]] = OWN_EXTRA, ""
        layouts = (scan.reader.roles(path).image for path in scan.reader.paths)
        keys = listed(sorted({layout.key for layout in layouts if layout}), 3)
        if span := seen.span:
            keys += f" (from {span[0]:g} for black to {span[1]:g} for white)"
            bulk = self.spec.work.write(BULK, (one.on_scale(span) for one in scans))
        others = self._other_files(scan.reader)
        facts = dataclasses.replace(
            _with_classes(facts, scan, seen).with_unused(others, len(others) + len(tests)),
            description=f"images from feature {keys}, {facts.description}",
            labels_in_columns=False,
            warnings=(*facts.warnings, *_left_out(scan)),
        )
        if len(tests):
            SourceRows(frame, facts, self.spec.path).check_one_test_split(options.source)
        both = [frame, tests[tests.columns.intersection(frame.columns)]]
        return SourceRows(pd.concat(both, ignore_index=True), facts, bulk=bulk)

    def _tests_apart(self, seen: Scanned) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The records to fold, and the unlabelled test records, each with an id."""
        shown = self.spec.shown
        if not seen.records:
            raise InputError(f"there are no records in {shown}\n  check the path")
        check_rows(shown, sum(map(len, seen.records)), self.spec.options.limits)
        found = pd.concat(seen.records, ignore_index=True)
        found["row"] = found["place"] = range(1, len(found) + 1)
        withheld = found["label"] == MULTI_LABEL.cell_of(["-1"])  # as TFDS marks its tests
        if withheld.equals(found["given_split"] == "test"):
            found.loc[withheld, "origin"] = rows.TEST_IMAGES
        if (is_test := found["origin"] == rows.TEST_IMAGES).all():  # alone, they are the dataset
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

    def _other_files(self, reader: foreign.Reader) -> pd.DataFrame:
        if not self.spec.is_folder:
            return unused.table()
        version, known = foreign.own_version(self.spec.path), list(reader.paths)
        if version:
            (manifest,) = _manifests(reader)
            own = [one.file for one in manifest.side_files] + [s.file for s in manifest.augmented]
            known += [storage.join(version, name) for name in (names.MANIFEST, *own)]
        paths = self.spec.folder(version or self.spec.path).paths()
        others = paths[~paths.isin(list(map(unused.storable, known)))]
        return unused.of_files(others, unused.OTHER_FILE, unused.NOT_READ)


def _left_out(scan: RecordScan) -> Iterator[str]:
    """Warn of the features that say something which the new records won't."""
    used: set[str | None] = {*scan.features}
    for manifest in _manifests(scan.reader) if scan.kind and scan.kind.spatial else ():
        stored = manifest.options.records
        own = annotations.named(manifest.label_kind)
        made = {f.name for f in (*own.features(1, stored), *own.image_features(stored))}
        used |= {feature.key for feature in manifest.schema.features if feature.name in made}
    for roles in map(scan.reader.roles, scan.reader.paths):
        used |= {roles.label, roles.label_text, roles.name}
        used.update((roles.image.key, *roles.image.shape_keys) if roles.image else ())
    if left := sorted(key for key in scan.reader.keys - used if not _RESTATING.search(key)):
        yield (
            f"these features are left out: {listed(left)}\n"
            "  --keep-columns stores them, and --group-column keeps equal values in one fold"
        )


def _with_classes(facts: SourceFacts, scan: RecordScan, seen: Scanned) -> SourceFacts:
    given, kind, own = scan.spec.options.source, facts.annotation, _manifests(scan.reader)
    if given.class_names or given.label_column[1:] or given.label_pattern or not kind.has_classes:
        return facts
    named: dict[str, str] = {}
    for (label, name), place in seen.named.items():
        if named.setdefault(label, name) != name and not given.label_column:
            raise InputError(
                f"the records disagree on their classes: class {label} is {name!r} in {place}, "
                f"and {named[label]!r} before\n"
                "  with --label-column, name the feature to go by: the classes' ids, or their names"
            )
    uses_ids = any(scan.reader.roles(path).classes for path in scan.reader.paths)
    pairs = (zip(one.class_labels, one.classes, strict=True) for one in own if uses_ids)
    declared = dict(itertools.chain.from_iterable(pairs))
    if isinstance(kind, Spatial):
        ids_only = Legend(category_ids=own[0].legend.category_ids)
        legend = own[0].legend if kind.has_points else ids_only
        facts = dataclasses.replace(facts, legend=legend, declared_as_names=True)
    agreed = named if len(named) == len(seen.named) else {}
    return facts.declaring(declared, agreed | declared)


def _ids(found: pd.DataFrame, repeats_stay: bool) -> Texts:
    """Names where they serve, and else ids from the images, which outlast any re-sharding."""
    given, mark = found[_NAME], found["mark"]
    shared = found.groupby(_NAME)["mark"].transform("nunique") > 1
    ids = given.mask(shared, mark + "-" + given).mask(given == "", mark)
    # Equal images under one name are a repeat. With no name, they are duplicates, and all count.
    again = found.assign(id=ids).sort_values("label", kind="stable").groupby("id").cumcount()
    again = again.sort_index().where(given == "", 0) if repeats_stay else again.sort_index()
    return ids.mask(again > 0, ids + "-" + (again + 1).astype(rows.TEXT)).astype(rows.TEXT)


def _tabulate(records: pd.DataFrame, scan: RecordScan, seen: Scanned) -> tuple[Table, Columns]:
    given, folds, reader = scan.spec.options.source, scan.spec.options.folds, scan.reader
    cells, origins = {key: records[FEATURE + key] for key in scan.features}, {}
    cells |= {key: map_distinct(cells[key], _lone) for key in cells.keys() - seen.lists}

    def add(name: str, column: Texts, origin: str = "") -> str:
        cells[name := free_name(name, cells)] = column
        origins[name] = origin
        return name

    image, labels = add(_NAME, records[_NAME]), given.label_column
    if len(labels) < 2 and not given.label_pattern and (not scan.kind or scan.kind.labelled):
        key = next(filter(None, (reader.roles(path).label for path in reader.paths)), "label")
        labels = (add(key, _label_cells(records["label"], scan)),)
    flagged = folds.named_group, folds.fold_column, folds.split_column
    group, fold, split = (key if key in scan.features else None for key in flagged)
    if not group and (records["group"] != "").any():
        group = add("group", records["group"], "the index")
    supplied = records["given_split"]
    if folds.fold_column and not fold:
        fold = add("fold", supplied, "file names")
    elif folds.split_column and not split:
        split = add("split", supplied, "file names")
    elif not (fold or split):  # named splits hold without being asked for, and folds are made anew
        own = {split.name for manifest in _manifests(reader) for split in manifest.splits}
        named = {name for name in own if names.fold_number(name) is None}
        supplied = supplied.where(supplied.isin({*named, *vocabulary.SPLITS.values()}), "")
        if supplied[records["origin"] != OWN_EXTRA].nunique() > 1:
            split = add("split", supplied, "file names")
    table = Table(
        scan.spec.shown,
        pd.DataFrame(cells).set_axis(pd.Index(records["row"], name="row")),
        floats=frozenset(seen.floats - seen.lists),
        derived=frozenset([image]),
        origins={key: origins.get(key) or f"feature {key}" for key in cells},
    )
    return table, Columns(image, labels, group, fold, split, given.keep_columns, folds.time_column)


def _lone(cell: str) -> str:
    return str(json.loads(cell)[0]) if cell.startswith('["') else cell[1:-1]


def _has_several(cells: Texts) -> "pd.Series[bool]":
    return cells.isin([cell for cell in cells.unique() if len(MULTI_LABEL.classes_in(cell)) > 1])


def _label_cells(cells: Texts, scan: RecordScan) -> Texts:
    def only(cell: str) -> str:
        return labels[0] if len(labels := MULTI_LABEL.classes_in(cell)) == 1 else ""

    kind, own = scan.kind, (annotations.named(one.label_kind) for one in _manifests(scan.reader))
    if kind and kind.spatial:
        return cells
    may_be_lists = kind is None or kind.accumulates
    if may_be_lists and (_has_several(cells).any() or any(one.accumulates for one in own)):
        return cells
    # A lone text under --label-kind multi may be a list, such as "cat dog", as in a table.
    singles = map_distinct(cells, only)
    return singles.mask(cells == "[]", "[]") if kind and kind.accumulates else singles


def _opened(spec: SourceSpec) -> RecordScan:
    shown, given = spec.shown, spec.options.source
    flags = {"--images": given.images, "--strip-prefix": given.strip_prefix}
    for flag, value in (*flags.items(), ("--path-pattern", given.path_pattern)):
        if value:
            raise InputError(f"{shown} holds its own images: drop {flag}")
    label = given.label_column[0] if len(given.label_column) == 1 else None
    hints = foreign.Hints(given.image_column, label, shape=given.shape)
    reader = foreign.Reader(_source_files(spec), hints)
    reader.check_keys({"--image-column": given.image_column})
    reader.require_images()
    needs_label = not (given.label_column or given.label_pattern)
    own = _own_kind(reader) if needs_label and not given.label_kind else None
    kind = annotations.stated(given, own)
    needs_label = needs_label and (kind is None or kind.labelled)
    if isinstance(kind, Spatial):
        _check_shapes(reader, kind, shown)
    roles = list(map(reader.roles, reader.paths))
    for path, found in zip(reader.paths, roles, strict=True):
        images = (found.image.key, *found.other_images) if found.image else ()
        labels = (found.label, *found.other_labels) if needs_label else ()
        for role, keys in (("image", images), ("label", labels)):
            if len(keys) > 1:
                problem = f"can't tell which feature of {storage.shown(path)} is the {role}"
                raise undecided(f"{problem}\n  it could be {listed(keys)}", role)
    placing = spec.table_options.placing_columns
    if _manifests(reader):  # which know these without a feature
        known = {*_OWN_COLUMNS, *(m.options.folds.named_group for m in _manifests(reader))}
        placing = {flag: k for flag, k in placing.items() if k in reader.keys or k not in known}
    reader.check_keys(placing)
    for key in (*given.label_column, *given.keep_columns):
        flag = "--label-column" if key in given.label_column else "--keep-columns"
        reader.check_keys({flag: key})
    check_kept(given.keep_columns, shown)
    if needs_label and not any(found.label for found in roles):
        raise InputError(
            f"found no label in the records of {shown}\n"
            f"  they have {listed(sorted(reader.keys))}\n"
            "  name the feature with --label-column, or give --label-kind none"
        )
    marks = given.label_column if label is None else ()
    # --where may name any feature, apart from those that are columns anyway.
    taken = {"image_name", *(r.label for r in roles), *(r.image.key for r in roles if r.image)}
    free = sorted(reader.keys - taken)
    tested = (key for word in words_in(given.where) for key in named_like(word, free))
    groups = relatives.columns_among(reader.keys, spec.options.folds)
    wanted = (*placing.values(), *given.keep_columns, *marks, *tested, *groups)
    return RecordScan(spec, reader, kind, list(dict.fromkeys(wanted)))


def _manifests(reader: foreign.Reader) -> list[Manifest]:
    found = filter(None, map(reader.listing, reader.paths))
    return list({id(own.manifest): own.manifest for own in found}.values())


def _source_files(spec: SourceSpec) -> list[str]:
    if folder := foreign.own_version(spec.path):
        return [storage.join(folder, shard.file) for shard in read_manifest(folder).shards]
    reader = foreign.Reader(foreign.find_files(spec.path, spec.output))
    shards = {path: reader.listing(path) for path in reader.paths}
    paths = [p for p, own in shards.items() if not own or own.shard not in own.manifest.augmented]
    if all((own := shards[path]) and own.is_extra for path in paths):
        raise InputError(
            f"{spec.shown} has only balancing copies or extra rows: give their version"
        )
    return paths


def _check_shapes(reader: foreign.Reader, kind: Spatial, shown: str) -> None:
    if not all(map(reader.listing, reader.paths)):
        raise InputError(
            f"{kind.plural} aren't read from other programs' TFRecords, such as {shown}\n"
            "  run foldpack export and convert its result, or give --label-kind multi to keep "
            "the classes alone"
        )
    first, *_ = found = _manifests(reader)
    for manifest in found:
        stored = annotations.named(manifest.label_kind)
        has_boxes = stored.spatial and not stored.has_background
        if stored is not kind and not (has_boxes and kind is annotations.named("boxes")):
            raise InputError(
                f"{shown} has labels of the kind {manifest.label_kind}, which give no "
                f"{kind.plural}\n  drop --label-kind, or convert its source again"
            )
        if kind.has_points and manifest.legend.keypoints != first.legend.keypoints:
            raise InputError(f"the versions in {shown} have different keypoints: give one of them")


def _own_kind(reader: foreign.Reader) -> Annotation | None:
    """A version's kind of label needn't be guessed again."""
    kinds = {manifest.label_kind for manifest in _manifests(reader)}
    if len(kinds) > 1 and any(annotations.named(kind).spatial for kind in kinds):
        raise InputError(
            f"the records have labels of the kinds {listed(sorted(kinds))}\n"
            "  say which to read with --label-kind, or give one version"
        )
    return annotations.named(kinds.pop()) if len(kinds) == 1 else None
