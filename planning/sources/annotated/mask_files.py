"""Masks as images: one for each image, or a folder for each image with one for each object."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.annotated import mask_values, recognising
from foldpack.planning.sources.annotated.entries import AnnotatedImage, AnnotatedImages
from foldpack.planning.sources.annotated.figures import ONLY_CLASS
from foldpack.planning.sources.annotated.source import AnnotatedSource, Partition, in_partitions
from foldpack.planning.sources.cell_table import HEAD
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import UNUSABLE, Unused
from foldpack.records import images, storage, vocabulary
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.annotations.spatial.objects import INSTANCES
from foldpack.records.annotations.spatial.pixel_classes import MASK
from foldpack.records.errors import InputError

_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|gt|labels?|l)$", re.IGNORECASE)
_PER_PARTITION = 250
_LABEL_MAPS = ("labelmap.txt", "label_colors.txt")


class _Pair(NamedTuple):
    name: str
    files: tuple[str, ...]  # none for a test image, or a mask with no image if `name` is blank
    of_objects: bool = False  # whether they lie in a folder of their own
    columns: dict[str, str] = {}  # noqa: RUF012
    split: str = ""
    rival: str = ""  # another image that the same masks are named after
    is_left_out: bool = False  # by the lists of the splits


@dataclass
class _MaskedImages(AnnotatedImages):
    masks: Counter[frozenset[str]] = field(default_factory=Counter)  # by their sets of values
    inks: set[tuple[int, int]] = field(default_factory=set)  # palettes' indices and colours
    meaning: str = ""  # of those values, once all are known


@dataclass(frozen=True)
class MaskSource(AnnotatedSource):
    name, title = "masks", "mask images"
    flags = ("--masks", "--mask-values")
    folder: str | None = None  # of the masks, unless they lie among the images

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if masks := spec.options.source.masks:
            if not storage.is_folder(masks):
                raise InputError(f"there is no folder {storage.shown(masks)}, which --masks names")
            return cls(spec, masks)
        if not spec.is_folder or spec.options.source.label_column:
            return None
        names = recognising.folders_in(spec, spec.path)
        kind = recognising.stated_kind(spec)
        if recognising.VOC_MASKS in names and (
            kind.has_background if kind else "Annotations" not in names
        ):
            return cls(spec, storage.join(spec.path, recognising.VOC_MASKS))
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
        return (
            [] if spec.is_folder else table_formats.load(spec.path, spec.table_options, HEAD).names
        )

    @property
    def _root(self) -> str:
        spec = self.spec
        own = spec.path if spec.is_folder else storage.parent(spec.path)
        return spec.options.source.images or own

    def _images(self) -> tuple[list[tuple[str, dict[str, str]]], list[str]]:
        """Each image's id and columns, and the masks that lie among them."""
        spec, given = self.spec, self.spec.options.source
        if not spec.is_folder:
            table = table_formats.load(spec.path, spec.table_options)
            flagged = given.image_column and columns.find(
                table, given.image_column, "--image-column"
            )
            image = flagged or columns.image_column(table, ())
            rows: Any = table.cells.drop(columns=image).to_dict("records") or [{}] * len(
                table.cells
            )
            return list(zip(table.cells[image].tolist(), rows, strict=True)), []
        apart = self.folder if self.folder != self._root else None
        names = recognising.contents(spec, self._root, apart).images.tolist()
        named = [n for n in names if "." in storage.name(n) and not recognising.is_voc_mask(n)]
        if self.folder == self._root:
            masks = {name for name in named if _SUFFIX.search(recognising.stem(name))}
        else:
            masks = {n for n in named if "masks" in n.split("/")[:-1] and not self.folder}
        return [(name, {}) for name in named if name not in masks], sorted(masks)

    def _listed_splits(self) -> recognising.ListedSplits:
        spec, lists = self.spec, storage.join(self.spec.path, "ImageSets")
        files = list(storage.children(spec.path).files) if spec.is_folder else []
        if spec.is_folder and storage.is_folder(lists):
            files += (storage.relative(file.path, spec.path) for file in storage.walk(lists))
        return recognising.ListedSplits(spec, files, "segmentation")

    def partitions(self) -> list[Partition[_Pair]]:
        named, masks = self._images()
        folder, lists = self.folder or self._root, self._listed_splits()
        if folder != self._root:
            masks = Folder(folder, (self.spec.output,)).by_name().images.tolist()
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
            keys = [key, stem] if len(homes[f"/{stem}"]) == 1 else [key]
            pair = _Pair(name, (), False, cells, lists.of(name) or vocabulary.split_in(name))
            pair = pair._replace(is_left_out=not pair.split and lists.leave_out(name))
            if files := next((alone[k] for k in keys if k in alone), None):
                pairs.append(pair._replace(files=tuple(files)))
            elif files := next((together[k] for k in keys if k in together), None):
                pairs.append(pair._replace(files=tuple(files), of_objects=True))
            elif home and len(homes[home]) == 1 and storage.name(home) == stem and home in together:
                pairs.append(pair._replace(files=tuple(together[home]), of_objects=True))
            elif not self.spec.is_folder or pair.split == "test":
                pairs.append(pair)
        if any(pair.files for pair in pairs if pair.split == "test"):  # so it's no competition's
            pairs = [
                pair._replace(split="test" if pair.files else "") if pair.split == "test" else pair
                for pair in pairs
                if pair.files or not self.spec.is_folder
            ]
        used = {file for pair in pairs for file in pair.files}
        if not used:
            raise InputError(
                f"no mask in {storage.shown(folder)} is named after an image of "
                f"{storage.shown(self.spec.path)}\n  for a.jpg, it's a.png, a_mask.png, or a "
                "folder a/ with a mask for each object; give their folder as --masks"
            )
        strays = [path for mask in masks if (path := storage.join(folder, mask)) not in used]
        pairs = _with_rivals(pairs) if self.spec.is_folder else pairs
        pairs += [_Pair("", (path,)) for path in strays]
        return in_partitions(pairs, [*lists.files, self.spec.path], _PER_PARTITION)

    def read(self, partition: Partition[_Pair]) -> AnnotatedImages:
        items, files = partition
        scanned = _MaskedImages(
            self._root, accounted=[f for p in items for f in p.files], files=files
        )
        why = "no image has this mask's name"
        strays = (pair.files[0] for pair in items if not pair.name and pair.files)
        scanned.unused = [Unused(storage.shown(file), UNUSABLE, why) for file in strays]
        for pair in (pair for pair in items if pair.is_left_out):
            scanned.leave_out(storage.join(self._root, pair.name), pair.files)
        pairs = [pair for pair in items if (pair.name or not pair.files) and not pair.is_left_out]
        read = functools.partial(self._entry, scanned.inks)
        for entry, values in storage.overlapped(read, pairs, self.spec.path):
            scanned.entries.append(entry)
            scanned.masks[values] += 1
        scanned.kind = INSTANCES if any(pair.of_objects for pair in pairs) else None
        return scanned

    def joined(self, scans: Sequence[Any]) -> AnnotatedImages:
        whole = super().joined(scans)
        assert isinstance(whole, _MaskedImages)
        whole.masks = sum((scan.masks for scan in scans), Counter())
        stated, shown = self.spec.options.source.mask_values, storage.shown(self.spec.path)
        inks = {ink for scan in scans for ink in scan.inks}
        if not stated:
            mask_values.check_palettes(inks, shown)
        whole.meaning = mask_values.meaning(whole.masks, stated, shown)
        whole.classes = mask_values.classes(whole.masks, whole.meaning)
        whole.kind = next((scan.kind for scan in scans if scan.kind), MASK)
        whole.notes = () if ONLY_CLASS in whole.classes else (mask_values.NOTES[whole.meaning],)
        if ONLY_CLASS not in whole.classes and (file := self._label_map()):
            lines = recognising.read_lines(file, self.spec)
            whole.names = mask_values.named(lines, whole.meaning, dict(inks), storage.shown(file))
            whole.classes = tuple(dict.fromkeys([*whole.names, *whole.classes]))
            whole.files = [*whole.files, file]
        return whole

    def _label_map(self) -> str | None:
        """The file in which CVAT's exports name each colour."""
        folders = *self.folders(), storage.parent(self.folder or self._root)
        paths = (storage.join(folder, name) for folder in folders for name in _LABEL_MAPS)
        return next(filter(storage.stat, paths), None)

    def folders(self) -> list[str]:
        own = super().folders()
        is_apart = self.folder and not any(storage.is_inside(self.folder, one) for one in own)
        return list(dict.fromkeys([*own, self.folder])) if self.folder and is_apart else own

    def with_classes(self, scanned: Any, drawing: Drawing) -> Drawing:
        for shape in drawing.shapes:
            shape.name = mask_values.class_of(shape.name, scanned.meaning)
        return drawing

    def background(self, scanned: Any, kind: Spatial) -> str | None:
        if not kind.has_background or ONLY_CLASS in scanned.classes:
            return super().background(scanned, kind)
        return mask_values.BLACK if scanned.meaning == mask_values.COLOURS else "0"

    def _entry(
        self, inks: set[tuple[int, int]], pair: _Pair
    ) -> tuple[AnnotatedImage, frozenset[str]]:
        """Also return the values in its masks, and add their palettes to `inks`."""
        entry = AnnotatedImage.of(pair.name, Drawing(), pair.split, pair.columns)
        if not pair.files and pair.split == "test":
            return entry._replace(drawing=b""), frozenset()
        try:
            drawing = self._drawing(pair, inks)
        except images.BadImage as bad:
            return entry._replace(fault=bad.reason), frozenset()
        entry = AnnotatedImage.of(pair.name, drawing, pair.split, pair.columns)
        return entry, frozenset(shape.name for shape in drawing.shapes)

    def _drawing(self, pair: _Pair, inks: set[tuple[int, int]]) -> Drawing:
        options, kind = self.spec.options, recognising.stated_kind(self.spec)
        if not pair.files and options.source.unannotated != "empty":
            why = "it has no mask: if it has no object, give --unannotated empty"
            raise images.BadImage("bad_mask", why)
        if len(pair.files) > 1 and not pair.of_objects:
            names = " or ".join(map(storage.shown, pair.files))
            raise images.BadImage("bad_mask", f"its mask could be {names}")
        if pair.rival:
            why = f"{storage.shown(pair.files[0])} could be its mask, or that of {pair.rival}"
            raise images.BadImage("bad_mask", f"{why}: give only the masks' own images")
        of_classes, limits = kind is None or kind.has_background, options.limits
        read = mask_values.as_classes if of_classes else mask_values.as_objects
        drawing = Drawing()
        for file in pair.files:
            try:
                data = storage.read(file, 0, limits.max_file_size)
                mask = mask_values.decode(data, options.source.mask_values, limits.max_pixels)
                drawing.shapes += (mask_values.as_one_object if pair.of_objects else read)(mask)
            except images.BadImage as bad:
                why = f"its mask {storage.shown(file)} can't be used: {bad.reason}"
                raise images.BadImage("bad_mask", why) from None
            size = mask.values.shape[1], mask.values.shape[0]
            if drawing.size not in (None, size):
                raise images.BadImage("bad_mask", "its masks differ in size")
            drawing.size = size
            if of_classes and not pair.of_objects:
                inks.update(mask.inks)
        return drawing


def _with_rivals(pairs: list[_Pair]) -> list[_Pair]:
    claims = defaultdict(list)
    for pair in pairs:
        for file in pair.files:
            claims[file].append(pair.name)
    others = ((n for file in p.files for n in claims[file] if n != p.name) for p in pairs)
    return [pair._replace(rival=next(o, "")) for pair, o in zip(pairs, others, strict=True)]


def _key(path: str) -> str:
    """What an image's path and its mask's have in common."""
    *folders, name = path.replace("\\", "/").split("/")
    telling = (f for f in folders if not vocabulary.is_container(f) and f != "masks")
    return "/".join([*telling, recognising.stem(name) if vocabulary.names_an_image(name) else name])
