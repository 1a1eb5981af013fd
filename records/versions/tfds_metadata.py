"""The metadata that lets `tfds.builder_from_directory` read a version."""

import json
from collections.abc import Iterator
from typing import Any

from foldpack.records import annotations, names
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import BYTES, FLOAT, Feature, Manifest
from foldpack.records.options.records import PRESETS

_PACKAGE = "tensorflow_datasets.core.features"
_OBJECTS = "objects/"  # starts the key of each feature that has a value for each object
_INFO = "dataset_info.json"
_FILES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def check(draft: Manifest) -> None:
    """Refuse what TensorFlow Datasets couldn't read."""
    options, template = draft.options, PRESETS["tfds"]["name_template"]
    if options.shards.name_template != template:
        problem = f"finds shards by name: use --preset tfds, whose template is {template}"
    elif any("{split}" in feature.key for feature in draft.schema.features):
        problem = "reads every split with the same keys: take {split} out of --rename"
    elif options.images.encoding == "raw" and not options.images.fixed_size:
        problem = "needs raw images to be of one shape: pass --size, with a --fit other than inside"
    elif any(split.name == "all" for split in draft.splits):
        problem = "takes the split all to mean every split: give it another name"
    else:
        return
    raise InputError(f"TensorFlow Datasets {problem}")


def metadata(manifest: Manifest) -> Iterator[tuple[str, bytes]]:
    features = [f for f in manifest.schema.features if f.name != "source_name"]
    shapes = _shapes(manifest)
    described = {f.key: shapes.get(f.name) or _feature(f, manifest) for f in features}
    if objects := [key for key in described if key.startswith(_OBJECTS) and shapes]:
        inner = {key.removeprefix(_OBJECTS): described.pop(key) for key in objects}
        described[_OBJECTS[:-1]] = _sequence(_dictionary(inner))
    yield "features.json", _json(_dictionary(described))
    yield _INFO, _json(_dataset_info(manifest))
    if (label := manifest.schema.get("label")) and manifest.classes:
        lines = "".join(" ".join(name.splitlines()) + "\n" for name in manifest.classes)
        yield f"{label.key.replace('/', '-' if shapes else '.')}.labels.txt", lines.encode()


def lacks_extra_rows(manifest: Manifest) -> bool:
    """Whether a stored version's metadata leaves them out, as it once did."""
    if all(names.extra_ties(split.name) is None for split in manifest.splits):
        return False
    stored = manifest.side_file(_INFO)
    return bool(stored and stored.bytes != len(_json(_dataset_info(manifest))))


def _shapes(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """By name: the mask, or the features of one object. None for labels of whole images."""
    if not annotations.named(manifest.label_kind).spatial:
        return {}
    mask = _image([-1, -1, 1], "uint8", "png")
    if not any(feature.key.startswith(_OBJECTS) for feature in manifest.schema.features):
        return {"mask": mask}
    box = {"shape": {"dimensions": [4]}, "dtype": "float32"}
    return {
        "label": _typed("class_label_feature.ClassLabel", {"numClasses": len(manifest.classes)}),
        "boxes": _typed("bounding_boxes.BBoxFeature", box, "boundingBox"),
        "area": _tensor("float32"),
        "is_crowd": _tensor("bool"),
        "difficult": _tensor("bool"),
        "masks": mask,
        "keypoints": _tensor("float32", len(manifest.legend.keypoints), 3),
    }


def _dictionary(features: dict[str, Any]) -> dict[str, Any]:
    return _typed("features_dict.FeaturesDict", {"features": features})


def _image(shape: list[int], dtype: str, encoding: str | None) -> dict[str, Any]:
    described = {"shape": {"dimensions": shape}, "dtype": dtype, "encodingFormat": encoding}
    return _typed("image_feature.Image", described)


def _sequence(feature: dict[str, Any]) -> dict[str, Any]:
    return _typed("sequence_feature.Sequence", {"feature": feature, "length": -1})


def _json(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def _typed(name: str, described: dict[str, Any], field: str = "") -> dict[str, Any]:
    kind = name.split(".")[1]
    field = field or kind[0].lower() + kind[1:]
    return {"pythonClassName": f"{_PACKAGE}.{name}", field: described}


def _tensor(dtype: str, *shape: int | None, encoding: str = "none") -> dict[str, Any]:
    dimensions = [-1 if side is None else side for side in shape]
    described = {"shape": {"dimensions": dimensions}, "dtype": dtype, "encoding": encoding}
    return _typed("tensor_feature.Tensor", described)


def _feature(feature: Feature, manifest: Manifest) -> dict[str, Any]:
    if feature.name == "image":
        image = manifest.options.images
        width, height = image.fixed_size or (-1, -1)
        dtype = f"uint{image.bit_depth}"
        if feature.encoding == "raw":
            return _tensor(dtype, height, width, image.channels, encoding="bytes")
        return _image([height, width, image.channels], dtype, feature.encoding)
    if feature.dtype == BYTES:
        return _typed("text_feature.Text", {})
    if feature.dtype == FLOAT:
        return _tensor("float32", *feature.shape)
    if feature.name != "label":
        return _tensor("int64", *feature.shape)
    label = _typed("class_label_feature.ClassLabel", {"numClasses": len(manifest.classes)})
    return _sequence(label) if feature.shape else label


def _dataset_info(manifest: Manifest) -> dict[str, Any]:
    splits: dict[str, dict[str, Any]] = {}
    for shard in manifest.shards:
        empty = {"name": shard.split, "shardLengths": [], "numBytes": 0}
        split = splits.setdefault(shard.split, empty)
        if folder := names.folder_of(shard.split):
            split["filepathTemplate"] = folder + _FILES
        split["shardLengths"].append(shard.records)
        split["numBytes"] += shard.bytes
    info: dict[str, Any] = {
        "name": "foldpack",
        "version": f"{manifest.version}.0.0",
        "fileFormat": "tfrecord",
        "splits": list(splits.values()),
    }
    image, label = manifest.schema.get("image"), manifest.schema.get("label")
    if image and label:
        key = label.key
        if _shapes(manifest):
            mask = manifest.schema.get("mask")
            key = mask.key if mask else _OBJECTS[:-1]
        items = [{"featureKey": image.key}, {"featureKey": key}]
        info["supervisedKeys"] = {"tuple": {"items": items}}
    return info
