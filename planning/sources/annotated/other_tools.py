"""Exports that aren't read, but are known by sight, so that a refusal can say what to do."""

import re
from collections.abc import Iterable

from foldpack.planning.sources.table_formats import label_studio
from foldpack.records import storage
from foldpack.records.errors import InputError

_LOOK = 1 << 16  # bytes
_SIGNS = (
    (
        rb'"shape_attributes"|"_via_|,region_shape_attributes,',
        "an export of the VGG Image Annotator (VIA)",
        'open it in VIA 2, and choose "Export Annotations (COCO format)"',
    ),
    (
        rb'(?s)"annotations?"\s*:\s*\[\s*\{[^\]]*"coordinates"\s*:\s*\{',
        "in CreateML's format",
        "export it as COCO JSON or Pascal VOC; or save a row for each object, and give "
        "--box-format center_xywh",
    ),
    (
        rb'"(not_exhaustive|neg)_category_ids"',
        "in LVIS's format, which leaves some objects unmarked",
        "to read it as COCO JSON all the same, give each image a file_name: the last two parts of "
        "its coco_url",
    ),
    (
        rb'"(rectangle|polygon|brush|keypoint|ellipse)labels"|"original_width"',
        "an export of Label Studio's regions",
        label_studio.ADVICE,
    ),
    (
        rb"(?m)\A(imagesource:|gsd:|(-?[\d.]+[ \t]+){8}[A-Za-z]\S*([ \t]+\d)?\s*$)",
        "in DOTA's format",
        "convert it to COCO JSON, or to YOLO's oriented boxes as Ultralytics' "
        "convert_dota_to_yolo_obb does",
    ),
    (
        rb'(?s)\A(?=.*"shapes"\s*:\s*\[).*"imagePath"\s*:',
        "one of LabelMe's files",
        "give the folder of all of them as the source",
    ),
)


def refuse(path: str, start: bytes) -> None:
    """Given a file's first bytes."""
    for sign, what, remedy in _SIGNS:
        if re.search(sign, start[:_LOOK]):
            raise InputError(f"{storage.shown(path)} is {what}\n  {remedy}")


def refuse_any(paths: Iterable[str]) -> None:
    for path in paths:
        if path.lower().endswith((".json", ".csv", ".txt")) and storage.stat(path):
            refuse(path, storage.read(path, 0, _LOOK))
