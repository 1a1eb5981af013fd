"""Which features a conversion's records have."""

import dataclasses
from collections.abc import Sequence

from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import BYTES, INT64, Feature, Schema
from foldpack.records.options import Options
from foldpack.records.options.records import OBJECT_DETECTION, SEGMENTATION

SIZES = ("height", "width", "channels")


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
