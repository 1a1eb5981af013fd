"""Masks as images: one for each image, or a folder for each image with one for each object."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from foldpack.planning.sources import columns, table_formats, vocabulary, walking
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages
from foldpack.planning.sources.annotated.object_tables import ONE_CLASS
from foldpack.planning.sources.annotated.source import AnnotatedSource, in_partitions
from foldpack.planning.sources.cell_table import HEAD
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import UNUSABLE, Unused
from foldpack.records import annotations, images, storage
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, Drawing, Shape
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.annotations.spatial.objects import INSTANCES
from foldpack.records.annotations.spatial.pixel_classes import MASK
from foldpack.records.errors import InputError
from foldpack.records.images import formats, pillow

_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|gt|labels?|l)$", re.IGNORECASE)
_MOST_VALUES = 100  # in one mask of classes; blending two classes gives more
_PER_PARTITION = 250
_WHITE, _BLACK = "255", "#000000"


class _Pair(NamedTuple):
    name: str
    files: tuple[str, ...]  # none for a test image, or a mask with no image if `name` is blank
    of_objects: bool = False  # whether they lie in a folder of their own
    columns: dict[str, str] = {}  # noqa: RUF012


@dataclass(frozen=True)
class MaskSource(AnnotatedSource):
    name, title = "masks", "mask images"

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if masks := spec.options.source.masks:
            if not storage.is_folder(masks):
                raise InputError(f"there is no folder {storage.shown(masks)}, which --masks names")
            return cls(spec)
        if not spec.is_folder or spec.options.source.label_column:
            return None
        names = recognising.folders_in(spec, spec.path)
        near = [spec.path, *(storage.join(spec.path, name) for name in names[:3])]
        if not any({"images", "masks"} <= set(storage.children(f).folders) for f in near):
            return None
        # Class folders may each have images and masks: but not a folder for each image.
        each_its_own = len(near) > 1 and any(
            recognising.stem(file) == names[0]
            for file in storage.children(storage.join(near[1], "images")).files
        )
        return cls(spec) if each_its_own or not recognising.has_classes_of_its_own(spec) else None

    def column_names(self) -> list[str]:
        spec = self.spec
        return [] if spec.is_folder else table_formats.load(spec.path, spec.options, HEAD).names

    @property
    def _root(self) -> str:
        spec = self.spec
        own = spec.path if spec.is_folder else storage.parent(spec.path)
        return spec.options.source.images or own

    def _images(self) -> tuple[list[tuple[str, dict[str, str]]], list[str]]:
        """Each image's id and columns, and the masks in folders called `masks` among them."""
        spec, given = self.spec, self.spec.options.source
        if not spec.is_folder:
            table = table_formats.load(spec.path, spec.options)
            flagged = given.image_column and columns.find(
                table, given.image_column, "--image-column"
            )
            image = flagged or columns.image_column(table, ())
            rows: Any = table.cells.drop(columns=image).to_dict("records") or [{}] * len(
                table.cells
            )
            return list(zip(table.cells[image].tolist(), rows, strict=True)), []
        apart = (spec.output, given.test_images, given.masks)
        names = [n for n in walking.list_images(self._root, apart).images if "." in storage.name(n)]
        if given.masks == self._root:
            masks = {name for name in names if _SUFFIX.search(recognising.stem(name))}
        else:
            masks = {n for n in names if "masks" in n.split("/")[:-1] and not given.masks}
        return [(name, {}) for name in names if name not in masks], sorted(masks)

    def partitions(self) -> Sequence[Sequence[_Pair]]:
        given = self.spec.options.source.masks
        named, masks = self._images()
        folder = given or self._root
        if folder != self._root:
            masks = list(walking.list_images(folder, (self.spec.output,)).images)
        alone, together = defaultdict(list), defaultdict(list)
        for mask in masks:
            path, key = storage.join(folder, mask), _key(mask)
            for one in {key, _SUFFIX.sub("", key)}:
                alone[one].append(path)
            together[key.rpartition("/")[0]].append(path)
        homes = defaultdict(list)
        for name, _ in named:
            homes[_key(name).rpartition("/")[0]].append(name)
            homes["/" + storage.name(_key(name))].append(name)
        pairs = []
        for name, cells in named:
            key = _key(name)
            home, _, stem = key.rpartition("/")
            keys = [key, *[stem] * (len(homes[f"/{stem}"]) == 1)]
            if files := next((alone[k] for k in keys if k in alone), None):
                pairs.append(_Pair(name, tuple(files), False, cells))
            elif files := next((together[k] for k in keys if k in together), None):
                pairs.append(_Pair(name, tuple(files), True, cells))
            elif home and len(homes[home]) == 1 and storage.name(home) == stem and home in together:
                pairs.append(_Pair(name, tuple(together[home]), True, cells))
            elif not self.spec.is_folder or recognising.split_in(name) == "test":
                pairs.append(_Pair(name, (), False, cells))
        used = {file for pair in pairs for file in pair.files}
        if not used:
            raise InputError(
                f"no mask in {storage.shown(folder)} is named after an image of "
                f"{storage.shown(self.spec.path)}\n  for a.jpg, it's a.png, a_mask.png, or a "
                "folder a/ with a mask for each object; give their folder as --masks"
            )
        strays = [path for mask in masks if (path := storage.join(folder, mask)) not in used]
        return in_partitions([*pairs, *(_Pair("", (path,)) for path in strays)], _PER_PARTITION)

    def scan(self, partition: Sequence[_Pair]) -> AnnotatedImages:
        scanned = AnnotatedImages(
            self._root, mask_files=[f for pair in partition for f in pair.files]
        )
        why = "no image has this mask's name"
        strays = (pair.files[0] for pair in partition if not pair.name and pair.files)
        scanned.unused = [Unused(storage.shown(file), UNUSABLE, why) for file in strays]
        pairs = [pair for pair in partition if pair.name]
        found = list(storage.overlapped(self._entry, pairs, self.spec.path))
        scanned.entries = [entry for entry, _ in found]
        scanned.classes = tuple(sorted({name for _, names in found for name in names}))
        scanned.kind = INSTANCES.name if any(pair.of_objects for pair in pairs) else ""
        return scanned

    def joined(self, scans: Sequence[AnnotatedImages]) -> AnnotatedImages:
        """White is the object where it's the only value beside black, and else is to be ignored."""
        values = {name for scan in scans for name in scan.classes}
        colours = {name for name in values if name.startswith("#")}
        if colours and values - colours - {ONE_CLASS}:  # a colour mask may happen to be all grey
            values = {_as_colour(name) for name in values}
        if values == {_WHITE}:
            classes, notes = ["1"], ["255 is the class 1"]
        else:
            classes = sorted(values - {_WHITE}, key=lambda n: (n.isdigit() and int(n), n))
            notes = ["255 is ignored"] * (_WHITE in values)
        kind = INSTANCES if any(scan.kind for scan in scans) else MASK
        whole = super().joined(scans)
        return dataclasses.replace(
            whole,
            classes=tuple(classes),
            notes=tuple(notes),
            kind=kind.name,
            only_white=values == {_WHITE},
        )

    def settled(self, scanned: AnnotatedImages, drawing: Drawing) -> Drawing:
        in_colour = any(name.startswith("#") for name in scanned.classes)
        for shape in drawing.shapes:
            if in_colour:
                shape.name = _as_colour(shape.name)
            elif shape.name == _WHITE:
                shape.name = "1" if scanned.only_white else IGNORED
        return drawing

    def background(self, scanned: AnnotatedImages, kind: Spatial) -> str | None:
        if kind is MASK and any(name.startswith("#") for name in scanned.classes):
            return _BLACK
        return "0" if kind is MASK and not scanned.classes else super().background(scanned, kind)

    def _entry(self, pair: _Pair) -> tuple[AnnotatedImage, list[str]]:
        split, options = recognising.split_in(pair.name), self.spec.options
        if not pair.files:
            if split == "test":
                return AnnotatedImage(pair.name, split=split, columns=pair.columns), []
            entry = AnnotatedImage.of(pair.name, Drawing(), split, pair.columns)
            fault = "it has no mask: if it has no object, give --unannotated empty"
            return entry._replace(fault=fault * (options.source.unannotated != "empty")), []
        if len(pair.files) > 1 and not pair.of_objects:
            names = " or ".join(map(storage.shown, pair.files))
            return AnnotatedImage.faulty(pair.name, split, f"its mask could be {names}"), []
        each_an_object = annotations.stated(options.source) not in (None, MASK)
        read = functools.partial(_values, most=options.limits.max_pixels)
        shapes = []
        for file in pair.files:
            try:
                values, in_colour = read(storage.read(file))
                shapes += _shapes(values, in_colour, pair.of_objects, each_an_object)
            except images.BadImage as bad:
                fault = f"its mask {storage.shown(file)} can't be used: {bad.reason}"
                return AnnotatedImage.faulty(pair.name, split, fault), []
        drawing = Drawing(shapes, size=(values.shape[1], values.shape[0]))
        return AnnotatedImage.of(pair.name, drawing, split, pair.columns), [s.name for s in shapes]


def _key(path: str) -> str:
    """What an image's path and its mask's have in common."""
    *folders, name = path.replace("\\", "/").split("/")
    telling = (f for f in folders if not vocabulary.is_container(f) and f != "masks")
    return "/".join([*telling, recognising.stem(name) if vocabulary.is_image_name(name) else name])


def _as_colour(name: str) -> str:
    return "#" + f"{int(name):02x}" * 3 if name.isdigit() else name


def _values(data: bytes, most: int) -> tuple[npt.NDArray[Any], bool]:
    """The numbers that the file holds, with no colour management; and whether they're colours."""
    if (name := formats.identify(data)) == "jpeg":
        raise images.BadImage("bad_mask", "JPEG blurs the edges between classes, so save it as PNG")
    with pillow.opened(data, name, most) as image:
        image.load()
        if image.mode in ("RGB", "RGBA", "LA"):
            pixels = np.asarray(image.convert("RGBA"), np.int32)
            red, green, blue = np.moveaxis(pixels[..., :3] * (pixels[..., 3:] > 0), -1, 0)
            is_grey = bool(((red == green) & (red == blue)).all())
            return (red, False) if is_grey else (red << 16 | green << 8 | blue, True)
        if image.mode in ("F", "CMYK"):
            raise images.BadImage("bad_mask", "save it with whole numbers, in grey or in RGB")
        return np.asarray(image.convert("L") if image.mode == "1" else image), False


def _shapes(
    values: npt.NDArray[Any], in_colour: bool, is_one_object: bool, each_an_object: bool
) -> list[Shape]:
    def region(found: npt.NDArray[np.bool_]) -> str:
        return regions.spell(regions.of_bitmap(found))

    values = np.asfortranarray(values)
    if is_one_object:
        return [Shape(ONE_CLASS, region=region(values != 0))]
    present = [value for value in np.unique(values).tolist() if value]
    if each_an_object:  # VOC's have an outline of 255 round their objects
        present = (
            present if present == [255] or len(present) > 254 else [v for v in present if v != 255]
        )
        return [Shape(ONE_CLASS, region=region(values == value)) for value in present]
    if len(present) > _MOST_VALUES:
        raise images.BadImage(
            "bad_mask",
            f"it has {len(present):,} values, so it was blended; if each is an object, give "
            "--label-kind instances",
        )
    return [
        Shape(f"#{value:06x}" if in_colour else str(value), region=region(values == value))
        for value in present
    ]
