"""What a version's features mean to a reader."""

from collections.abc import Iterable

from foldpack.records import annotations
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import Feature, Manifest

UINT8 = "uint8"  # the encoding of an array of `shape`, stored as one string of bytes

MOVING = ("label", "boxes", "masks", "keypoints", "mask")  # what follows a loaded image


def holds_class_ids(manifest: Manifest, feature: Feature) -> bool:
    return feature.name == "label" and annotations.named(manifest.label_kind).has_classes


def lacks(manifest: Manifest, feature: Feature, split: str) -> bool:
    """Whether the feature is known to be absent from the split, or a mere placeholder there."""
    if not manifest.may_lack(feature, split):
        return False
    given = manifest.options.source
    from_test_images = split == "test" and bool(given.test_images or given.test_table)
    is_label = feature.name in ("label", "hotencode", *shape_features(manifest))
    return is_label or from_test_images


def shape_features(manifest: Manifest) -> list[str]:
    """The names of those that hold boxes, masks or keypoints, and what goes with them."""
    kind = annotations.named(manifest.label_kind)
    return [f.name for f in kind.features(0, manifest.options.records)] if kind.spatial else []


def refuse_unmoved(manifest: Manifest, chosen: Iterable[Feature]) -> None:
    """A preset repeats the coordinates for its readers, and those wouldn't follow the image."""
    for feature in chosen:
        is_copy = feature.name.startswith(("box_", "keypoint_"))
        if is_copy and feature.name in shape_features(manifest):
            raise InputError(
                f"{feature.key} wouldn't follow a resized or augmented image: ask for label"
            )


def find(manifest: Manifest, key: str, splits: Iterable[str]) -> Feature:
    """The feature of that name, or else the one stored under that key."""
    features = manifest.schema.features
    splits = list(splits)
    stored = (f for f in features if any(key in (f.key, f.key_in(split)) for split in splits))
    feature = manifest.schema.get(key) or next(stored, None)
    if feature is None:
        known = [feature.name for feature in features]
        raise InputError(
            f"records have no key {key}{suggestion(str(key), known)}\n"
            f"  they have {', '.join(known)}"
        )
    for split in splits:
        if lacks(manifest, feature, split):
            raise InputError(
                f"the split {split} is unlabelled and has no {key}: drop it from keys="
            )
    return feature
