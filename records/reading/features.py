"""What a version's features mean to a reader."""

from collections.abc import Iterable

from foldpack.records import annotations
from foldpack.records.errors import InputError, suggestion
from foldpack.records.format.manifest import Feature, Manifest

WRITE_SOURCE = "foldpack.write"  # the `source` of a manifest that `write` made
UINT8 = "uint8"  # the encoding of an array of `shape`, stored as one string of bytes

MOVING = ("label", "boxes", "masks", "keypoints", "mask")  # what follows a loaded image
_IN_EVERY_SPLIT = ("image", "image_name", "height", "width", "channels", "source_name")


def is_image(feature: Feature) -> bool:
    return feature.encoding in ("jpeg", "png", "raw", "image")


def main_image(manifest: Manifest) -> Feature | None:
    """The feature called image, or else the only one that holds images."""
    images = [feature for feature in manifest.schema.features if is_image(feature)]
    named = [feature for feature in images if feature.name == "image"]
    return (named or images)[0] if named or len(images) == 1 else None


def fixed_size(manifest: Manifest) -> tuple[int, int] | None:
    """The width and height of the main image, if they are the same in every record."""
    return manifest.image_size or manifest.options.images.fixed_size


def is_labelled(manifest: Manifest, split: str) -> bool:
    marked = any(found.name == split and found.labelled for found in manifest.splits)
    return marked and manifest.schema.get("label") is not None


def holds_class_ids(manifest: Manifest, feature: Feature) -> bool:
    return feature.name == "label" and annotations.named(manifest.label_kind).has_classes


def marks_copies(manifest: Manifest, feature: Feature) -> bool:
    return feature.name == "source_name" and manifest.source != WRITE_SOURCE


def may_lack(manifest: Manifest, feature: Feature, split: str) -> bool:
    """Whether a whole record of the split can be without the feature."""
    if any(found.name == split and found.labelled for found in manifest.splits):
        return False
    always = (*_IN_EVERY_SPLIT, *manifest.step_columns, *manifest.test_columns)
    return manifest.source == WRITE_SOURCE or feature.name not in always


def lacks(manifest: Manifest, feature: Feature, split: str) -> bool:
    """Whether the feature is known to be absent from the split, or a mere placeholder there."""
    if not may_lack(manifest, feature, split):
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
