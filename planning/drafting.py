"""The manifest as far as the plan can tell it: splits, classes, features and warnings."""

import dataclasses

import numpy as np

from foldpack.planning import classes, extra_rows, grey_scales
from foldpack.planning.coding import distinct
from foldpack.planning.folds import Assignment
from foldpack.planning.frames import locators
from foldpack.planning.record_schema import schema_for
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.shards import stepping
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import images, names
from foldpack.records.format.manifest import Manifest, Split
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.format.schema import Feature
from foldpack.records.images import revisions
from foldpack.records.images.scans.scan import Range
from foldpack.records.locator import LOCATOR_COLUMNS
from foldpack.records.options import Options
from foldpack.records.versions import tfds_metadata


def draft_manifest(
    rows: Sheet,
    facts: SourceFacts,
    assignment: Assignment,
    then: Manifest | None,
    lender: Lender | None,
    options: Options,
) -> Manifest:
    cells, origins = distinct(rows.coded("label")), rows.coded("origin")
    of_extras = assignment.place[extra_rows.are_extra(origins)]
    numbered = lender.classes_beside(then, cells, facts.annotation) if lender else then
    if not options.source.class_names:
        classes.check_spelling(rows.coded("label"), facts, numbered)
    found = classes.resolve(cells, facts, numbered)
    filled = (*assignment.splits, *distinct(of_extras))
    splits = [Split(name, facts.annotation.labelled, ordered=False) for name in filled]
    scales = _scales(rows, then, options)
    added = _added_by_steps(rows, facts, then, scales, options)
    if (origins == TEST_IMAGES).any():
        splits.append(Split("test", labelled=False, ordered=True))
    effective = dataclasses.replace(options.folds, folds=assignment.folds or None)
    draft = Manifest(
        version=0,
        schema=schema_for(options, facts, len(found.labels), added),
        step_columns=tuple(feature.name for feature in added),
        test_columns=facts.test_columns
        if facts.annotation.labelled
        else tuple(f.name for f in facts.kept),
        later_classes=found.reserved,
        options=dataclasses.replace(options, folds=effective),
        splits=tuple(sorted(splits, key=lambda split: names.split_order(split.name))),
        shards=(),
        label_kind=facts.annotation.name,
        classes=found.names,
        class_labels=found.labels,
        class_rule=found.rule,
        legend=facts.legend,
        source_description=facts.description,
        warnings=(
            *facts.warnings,
            *assignment.warnings,
            *extra_rows.warnings(of_extras, bool(options.folds.time_column)),
        ),
        unused={str(k): n for k, n in sorted(facts.unused["kind"].value_counts().items())},
        seen=facts.seen,
        ignored_moves=assignment.ignored_moves,
        libraries=images.libraries(),
        decoding=revisions.CURRENT,
        scales=scales,
    )
    if options.shards.tfds_metadata:
        tfds_metadata.check(draft)
    return draft


def _scales(rows: Sheet, then: Manifest | None, options: Options) -> dict[str, Range]:
    """From a sample of the rows that are to be converted, which follows from their ids."""
    is_alike = then and then.options.images == options.images
    wanted = rows.numbers("fresh") if is_alike else np.ones(len(rows), bool)
    order = np.argsort(rows.hashes(wanted, 0, "sample"))[: grey_scales.SAMPLE]
    at = np.flatnonzero(wanted)[order]
    sample = locators(rows.take(at, LOCATOR_COLUMNS).loc[at])
    return grey_scales.choose(sample, then, options.images, options.limits.max_pixels)


def _added_by_steps(
    rows: Sheet,
    facts: SourceFacts,
    then: Manifest | None,
    scales: dict[str, Range],
    options: Options,
) -> tuple[Feature, ...]:
    if not options.images.step:
        return ()
    if then and then.options.images.step == options.images.step:
        stored = (f for f in then.schema.features if f.name in then.step_columns)
        added = tuple(dataclasses.replace(feature, key=feature.name) for feature in stored)
    else:
        added = stepping.added_features(rows, facts.annotation, scales, options)
    return tuple(f for f in added if f.name not in {kept.name for kept in facts.kept})
