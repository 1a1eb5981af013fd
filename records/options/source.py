"""Options that say how to read the source."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from foldpack.records.errors import InputError
from foldpack.records.options import values
from foldpack.records.options.box_formats import BOX_FORMATS
from foldpack.records.options.declaration import Group, choice, file, folder, option, several, text

_FIELDS = ("split", "fold", "label", "group")
_TOKEN = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\{[^{}]*\}|[{}]|[^*{}/]+|/")
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "/.+", "**": ".+", "*": "[^/]*"}
_MOST_WILDCARDS = 12  # matching backtracks, so very many could take for ever
# Each is a class in annotations/.
_OF_WHOLE_IMAGES = ("class", "multi", "regression", "vector", "none")
LABEL_KINDS = (*_OF_WHOLE_IMAGES, "boxes", "instances", "keypoints", "mask")


@functools.cache
def path_regex(pattern: str) -> re.Pattern[str]:
    """Of a --path-pattern. A field takes as little of a name as it can, and `**` any folders."""
    parts, fields = [], []
    for token in _TOKEN.findall(pattern.replace("\\", "/").removeprefix("./")):
        if token[0] not in "{}":
            parts.append(_WILDCARDS.get(token) or re.escape(token))
        elif (name := token[1:-1]) in _FIELDS:
            parts.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.append(name)
        else:
            raise ValueError(f"{token} isn't one of {', '.join(f'{{{f}}}' for f in _FIELDS)}")
    if pattern.count("*") + len(fields) > _MOST_WILDCARDS:
        raise ValueError(f"it has more than {_MOST_WILDCARDS} wildcards and fields")
    return re.compile("".join(parts), re.DOTALL)


def path_fields(patterns: Sequence[str]) -> list[str]:
    return [name for name in _FIELDS if any(name in path_regex(p).groupindex for p in patterns)]


def _path_patterns(value: Any) -> tuple[str, ...]:
    patterns = values.several(value)
    for pattern in patterns:
        path_regex(pattern)
    return patterns


def _pattern(value: Any) -> str:
    try:
        return str(re.compile(value).pattern)
    except re.error as error:
        raise ValueError(f"it isn't a regular expression ({error})") from None


def _encoding(value: Any) -> str:
    try:
        "a".encode(value).decode(value)
    except LookupError:
        raise ValueError("give a text encoding, such as utf-8, cp1252 or shift_jis") from None
    return str(value)


def _mark(help: str) -> Any:
    return option("0|1", values.one_of("0", "1"), help)


def _box_columns(value: Any) -> tuple[str, ...]:
    if len(names := values.comma_list(value)) not in (0, 1, 4):
        raise ValueError("give four columns, or one")
    return names


def _shape(value: Any) -> tuple[int, ...]:
    shape = values.dimensions(value)
    if len(shape) not in (2, 3):
        raise ValueError("give HEIGHTxWIDTHxCHANNELS, such as 28x28x1")
    return (*shape, 1)[:3]


@dataclass(frozen=True)
class SourceOptions(Group):
    title = "Source"

    images: str | None = folder("the folder that has the images which SOURCE names")
    strip_prefix: str | None = option("TEXT", values.text, "take this off the start of each id")
    image_column: str | None = text("the column that names the images (default: found by name)")
    label_column: tuple[str, ...] = several(
        "NAME", values.several, "the label's column, or each 0/1 column or target (default: found)"
    )
    label_kind: str | None = option(
        "KIND", values.one_of(*LABEL_KINDS), f"one of {', '.join(LABEL_KINDS)} (default: found)"
    )
    label_pattern: str | None = option(
        "REGEX", _pattern, "take the label from the file's name: the first group matched"
    )
    path_pattern: tuple[str, ...] = several(
        "PATTERN",
        _path_patterns,
        "what a path's parts mean, from {split}, {fold}, {label}, {group}, * and **",
    )
    masks: str | None = folder("mask images, named after the images; or a folder of them for each")
    mask_values: str | None = choice(
        "ids|colours|binary",
        "what a mask image holds: class ids with 255 to ignore, a colour for each class, or one "
        "light object (default: found)",
    )
    box_format: str | None = option(
        "FORMAT",
        values.one_of(*BOX_FORMATS),
        f"how a table writes a box: {', '.join(BOX_FORMATS[:4])}, or rel_ and one for 0 to 1",
    )
    box_columns: tuple[str, ...] = option(
        "A,B,C,D", _box_columns, "a box's four columns, or its one (default: found by name)", ()
    )
    run_order: str | None = choice("columns|rows", "which way run lengths go (default: columns)")
    annotation_frame: str | None = choice(
        "upright|stored|declared",
        "what coordinates refer to: the image after EXIF's turn (default), before it, or at the "
        "size that its annotation declares",
    )
    unannotated: str | None = choice(
        "empty|skip",
        "whether an image with no annotation has no object, or is left out (default: by format)",
    )
    class_names: str | None = option(
        "FILE", values.path_or_json, "names for the classes: a JSON map, or a list, one per line"
    )
    keep_columns: tuple[str, ...] = several("A,B", values.comma_list, "more columns to store")
    test_images: str | None = folder("unlabelled images, to add as the split 'test'")
    test_table: str | None = file("a table of the test images, for their order and columns")
    extra: tuple[str, ...] = several(
        "SOURCE", values.paths, "more labelled images, to train on and never to validate on"
    )
    extra_images: tuple[str, ...] = several(
        "DIR", values.paths, "the images of --extra's tables: once for all, or once for each"
    )
    where: str | None = option(
        "TEST", values.text, "keep the rows that match, such as \"age > 30 and site != 'B'\""
    )
    folds_from: str | None = option("OUT", values.path, "take folds and class ids from this output")
    exclude: str | None = file("leave out the rows that this table names, such as an audit's")
    relabel: str | None = file("a table of corrections, with image_name and label")
    label_separator: str | None = option(
        "TEXT", values.text, "what parts a row's labels (default: | ; , or a space, as found)"
    )
    blank_means: str | None = _mark("what a blank is in 0/1 columns (default: its row is rejected)")
    minus_one_means: str | None = _mark("what -1 is beside 0 and 1 (default: its row is rejected)")
    decimal_mark: str | None = choice("point|comma", "the table's, where 1,234 could mean either")
    table_encoding: str | None = option(
        "NAME", _encoding, "the table's text encoding, such as cp1252 (default: UTF-8)"
    )
    sheet: str | None = text("the workbook's sheet (default: the one that names images)")
    shape: tuple[int, ...] | None = option(
        "HxWxC", _shape, "the shape of raw pixels in source TFRecords that don't give it"
    )

    @property
    def shape_flags(self) -> list[str]:
        """Those given of the flags that say where boxes or masks are, and how they're written."""
        names = ("masks", "mask_values", "box_format", "box_columns", "run_order")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name)]

    @property
    def labels_from_paths(self) -> bool:
        return bool(self.label_pattern) or "label" in path_fields(self.path_pattern)

    def paths(self) -> dict[str, str]:
        """The files and folders that these name, by flag."""
        found: dict[str, str] = {}
        for declared in self.declarations():
            value = getattr(self, declared.name)
            if declared.parse is values.paths:
                found |= {f"{declared.flag} ({n})": path for n, path in enumerate(value, 1)}
            elif declared.parse in (values.path, values.path_or_json) and value:
                found |= {} if values.is_json(value) else {declared.flag: value}
        return found

    def check(self) -> None:
        if len(self.extra_images) not in (0, min(1, len(self.extra)), len(self.extra)):
            raise InputError("give --extra-images once for all of --extra, or once for each")
        self.refuse_together("give the label", "label_pattern", "label_column")
        other = "--label-pattern" if self.label_pattern else self.label_column and "--label-column"
        if other and "label" in path_fields(self.path_pattern):
            raise InputError(
                f"--path-pattern's {{label}} and {other} each give the label: drop one"
            )
