"""Options that say how to read the source."""

import re
from dataclasses import dataclass
from typing import Any

from foldpack.records.errors import InputError
from foldpack.records.options import path_patterns, values
from foldpack.records.options.box_formats import BOX_FORMATS
from foldpack.records.options.declaration import Group, option

# Each is a module in annotations/.
_OF_WHOLE_IMAGES = ("class", "multi", "regression", "vector", "none")
LABEL_KINDS = (*_OF_WHOLE_IMAGES, "boxes", "instances", "keypoints", "mask")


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


def _mark(value: Any) -> str:
    return str(values.one_of("0", "1")(str(value)))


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

    images: str | None = option(
        None, values.path, "the folder that has the images which SOURCE names", "DIR"
    )
    strip_prefix: str | None = option(
        None, values.text, "text to take off the start of each id before looking for it", "TEXT"
    )
    image_column: str | None = option(
        None, values.text, "the column that names the images (default: found by name)", "NAME"
    )
    label_column: tuple[str, ...] = option(
        (),
        values.several,
        "the label's column; repeat it for 0/1 columns or several targets (default: found by name)",
        "NAME",
        repeatable=True,
    )
    label_kind: str | None = option(
        None,
        values.one_of(*LABEL_KINDS),
        f"one of {', '.join(LABEL_KINDS)} (default: as the source shows)",
        "KIND",
    )
    label_pattern: str | None = option(
        None, _pattern, "take the label from the file's name: the first group matched", "REGEX"
    )
    path_pattern: tuple[str, ...] = option(
        (),
        path_patterns.parse,
        "what a path's parts mean, from {split}, {fold}, {label}, {group}, * and **; repeatable",
        "PATTERN",
        repeatable=True,
    )
    masks: str | None = option(
        None,
        values.path,
        "mask images, named after the images; or a folder of them for each",
        "DIR",
    )
    mask_values: str | None = option(
        None,
        values.one_of("ids", "colours", "binary"),
        "what a mask image holds: class ids with 255 to ignore, a colour for each class, or one "
        "light object (default: found)",
        "ids|colours|binary",
    )
    box_format: str | None = option(
        None,
        values.one_of(*BOX_FORMATS),
        f"how a table writes a box: {', '.join(BOX_FORMATS[:4])}, or rel_ and one for 0 to 1",
        "FORMAT",
    )
    box_columns: tuple[str, ...] = option(
        (), _box_columns, "a box's four columns, or its one (default: found by name)", "A,B,C,D"
    )
    run_order: str | None = option(
        None,
        values.one_of("columns", "rows"),
        "which way a table's run lengths count pixels (default: columns)",
        "columns|rows",
    )
    annotation_frame: str | None = option(
        None,
        values.one_of("upright", "stored", "declared"),
        "what coordinates refer to: the image after EXIF's turn (default), before it, or at the "
        "size that its annotation declares",
        "upright|stored|declared",
    )
    unannotated: str | None = option(
        None,
        values.one_of("empty", "skip"),
        "whether an image with no annotation has no object, or is left out (default: by format)",
        "empty|skip",
    )
    class_names: str | None = option(
        None,
        values.path_or_json,
        "names for the classes: a JSON map, or a list, one per line",
        "FILE",
    )
    keep_columns: tuple[str, ...] = option(
        (), values.comma_list, "more columns to store as features", "A,B", repeatable=True
    )
    test_images: str | None = option(
        None, values.path, "unlabelled images, to add as the split 'test'", "DIR"
    )
    test_table: str | None = option(
        None, values.path, "a table of the test images, for their order and columns", "FILE"
    )
    extra: tuple[str, ...] = option(
        (),
        values.paths,
        "more labelled images, to train on and never to validate on; repeatable",
        "SOURCE",
        repeatable=True,
    )
    extra_images: tuple[str, ...] = option(
        (),
        values.paths,
        "the folder that an extra table's ids are relative to: once for all, or once for each",
        "DIR",
        repeatable=True,
    )
    where: str | None = option(
        None, values.text, "keep the rows that match, such as \"age > 30 and site != 'B'\"", "TEST"
    )
    folds_from: str | None = option(
        None, values.path, "take folds and class ids from this output", "OUT"
    )
    exclude: str | None = option(
        None, values.path, "leave out the rows that this table names, such as an audit's", "FILE"
    )
    relabel: str | None = option(
        None, values.path, "a table of corrections, with image_name and label", "FILE"
    )
    label_separator: str | None = option(
        None, values.text, "what parts a row's labels (default: | ; , or a space, as found)", "TEXT"
    )
    blank_means: str | None = option(
        None, _mark, "what a blank is in 0/1 columns (default: its row is rejected)", "0|1"
    )
    minus_one_means: str | None = option(
        None, _mark, "what -1 is beside 0 and 1 (default: its row is rejected)", "0|1"
    )
    decimal_mark: str | None = option(
        None,
        values.one_of("point", "comma"),
        "how the table writes fractions, where 1,234 could mean either",
        "point|comma",
    )
    table_encoding: str | None = option(
        None, _encoding, "the table's text encoding, such as cp1252 (default: UTF-8)", "NAME"
    )
    sheet: str | None = option(
        None, values.text, "the workbook's sheet (default: the one that names images)", "NAME"
    )
    shape: tuple[int, ...] | None = option(
        None, _shape, "the shape of raw pixels in source TFRecords that don't give it", "HxWxC"
    )

    @property
    def shape_flags(self) -> list[str]:
        """Those given of the flags that say where boxes or masks are, and how they're written."""
        names = ("masks", "mask_values", "box_format", "box_columns", "run_order")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name)]

    @property
    def labels_from_paths(self) -> bool:
        return bool(self.label_pattern) or "label" in path_patterns.fields_of(self.path_pattern)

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
        if "label" in path_patterns.fields_of(self.path_pattern):
            for flag in ("label_pattern", "label_column"):
                if getattr(self, flag):
                    raise InputError(
                        f"--path-pattern's {{label}} and --{flag.replace('_', '-')} each give the "
                        "label: drop one"
                    )
        if self.label_pattern and self.label_column:
            raise InputError("--label-pattern and --label-column each give the label: drop one")
