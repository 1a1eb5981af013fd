"""The manifest as far as the plan can tell it: splits, classes, features and warnings."""

import dataclasses
from collections.abc import Sequence

from foldpack.planning import classes, grey_scales, image_files
from foldpack.planning.placing import Placed
from foldpack.planning.queries import Query
from foldpack.planning.refresh.borrowed_folds import Lender
from foldpack.planning.shards import stepping
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import images, names
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import BYTES, INT64, Feature, Manifest, Schema, Split
from foldpack.records.images import revisions
from foldpack.records.images.scans.scan import Range
from foldpack.records.locator import locators
from foldpack.records.options import ImageOptions, Options
from foldpack.records.options.records import OBJECT_DETECTION, SEGMENTATION
from foldpack.records.versions import tfds_metadata

SIZES = ("height", "width", "channels")


def draft(
    rows: Query,
    placed: Placed,
    facts: SourceFacts,
    previous: Manifest | None,
    lender: Lender | None,
    options: Options,
) -> Manifest:
    """`rows` are the sound ones."""
    cells, assignment = classes.label_counts(rows, facts), placed.assignment
    numbered = lender.classes_beside(previous, cells, facts.annotation) if lender else previous
    if not options.source.class_names:
        classes.check_spelling(cells, facts, numbered)
    found = classes.resolve(cells, facts, numbered, bool(options.source.class_names) and not lender)
    splits = [Split(name, facts.annotation.labelled, ordered=False) for name in placed.splits]
    if placed.has_test_images:
        splits.append(Split("test", labelled=False, ordered=True))
    scales = _scales(rows, previous, options.images, limit := options.limits.max_pixels)
    decoder = stepping.Decoder(facts.annotation, scales, options.images, limit)
    added = _added_by_steps(rows, facts, previous, decoder)
    files = facts.edited_copies.files if facts.edited_copies else ()
    effective = dataclasses.replace(options.folds, folds=assignment.folds or None)
    manifest = Manifest(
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
        source_description=placed.description,
        warnings=(*facts.warnings, *placed.warnings),
        side_files=tuple(file.listed for file in files),
        unused={str(k): n for k, n in sorted(facts.unused["kind"].value_counts().items())},
        seen=facts.seen,
        relatives=placed.grouped.counts,
        loose_frames=placed.grouped.loose_frames,
        ignored_moves=assignment.ignored_moves,
        libraries=images.libraries(),
        decoding=revisions.CURRENT,
        scales=scales,
    )
    if options.shards.tfds_metadata:
        tfds_metadata.check(manifest)
    return manifest


def _scales(
    rows: Query, previous: Manifest | None, options: ImageOptions, max_pixels: int
) -> dict[str, Range]:
    """From a sample of the rows that are to be converted, which follows from their ids."""
    is_alike = previous and previous.options.images == options
    sample = locators(
        image_files.sample(rows.where("fresh") if is_alike else rows, grey_scales.SAMPLE)
    )
    return grey_scales.choose(sample, previous, options, max_pixels)


def _added_by_steps(
    rows: Query, facts: SourceFacts, previous: Manifest | None, decoder: stepping.Decoder
) -> tuple[Feature, ...]:
    if not decoder.options.step:
        return ()
    if previous and previous.options.images.step == decoder.options.step:
        stored = (f for f in previous.schema.features if f.name in previous.step_columns)
        added = tuple(dataclasses.replace(feature, key=feature.name) for feature in stored)
    else:
        added = stepping.added_features(rows, decoder)
    return tuple(f for f in added if f.name not in {kept.name for kept in facts.kept})


def schema_for(
    options: Options, facts: SourceFacts, classes: int, added: Sequence[Feature] = ()
) -> Schema:
    _check_preset(options.records.preset, options.images.encoding, facts.annotation)
    encoding = "jpeg" if options.images.encoding == "keep" else options.images.encoding
    features = [
        Feature("image", "image", BYTES, encoding=encoding),
        Feature("image_name", "image_name", BYTES, encoding="text"),
        *facts.annotation.features(classes or len(facts.declared_classes), options.records),
        *facts.annotation.image_features(options.records),
        *(Feature(name, name, INT64) for name in SIZES if name not in options.records.omit),
        *facts.kept,
        *added,
    ]
    unsized = {"height", "width"} & set(options.records.omit) and not options.images.fixed_size
    if encoding == "raw" and unsized:
        raise InputError(
            "raw pixels can't be read back without their height and width\n"
            "  pass --size, or keep those features: a preset's --omit is undone by --omit channels"
        )
    if options.folds.balance:
        features.append(Feature("source_name", "source_name", BYTES, encoding="text"))
    return Schema(_renamed(features, dict(options.records.rename)))


def _check_preset(preset: str | None, encoding: str, kind: Annotation) -> None:
    if preset in (OBJECT_DETECTION, SEGMENTATION) and encoding == "raw":
        raise InputError(f"the readers of --preset {preset} decode an image: drop --encoding raw")
    if preset in {OBJECT_DETECTION, SEGMENTATION} - {kind.preset} and kind.labelled:
        remedy = f"give --preset {kind.preset}" if kind.preset else "drop it"
        raise InputError(
            f"--preset {preset} isn't for labels of the kind {kind.name}\n"
            f"  {remedy}, or give another --label-kind"
        )


def _renamed(features: list[Feature], keys: dict[str, str]) -> tuple[Feature, ...]:
    known = [feature.name for feature in features]
    for name in sorted({name for name in known if known.count(name) > 1}):
        raise InputError(
            f"the column {name} can't be stored: these records have a feature of that name\n"
            "  leave it out, or rename it"
        )
    # A preset renames the label, which an unlabelled set lacks.
    for name in keys.keys() - {*known, "label"}:
        raise InputError(
            f"--rename: there is no feature {name}{suggestion(name, known)}\n"
            f"  the features are {', '.join(known)}"
        )
    renamed = tuple(dataclasses.replace(f, key=keys.get(f.name, f.key)) for f in features)
    taken: dict[str, str] = {}
    for feature in renamed:
        if (first := taken.setdefault(feature.key, feature.name)) != feature.name:
            raise InputError(
                f"{first} and {feature.name} would both be stored as {feature.key}\n"
                f"  give one another key: --rename {feature.name}=NEW"
            )
    return renamed
