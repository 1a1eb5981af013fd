"""Masks as images: one for each image, or a folder for each image with one for each object."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from foldpack.planning.sources import columns, table_formats
from foldpack.planning.sources.annotated import mask_values, recognising
from foldpack.planning.sources.annotated.figures import ONLY_CLASS, in_number_order
from foldpack.planning.sources.annotated.paired import Drawn, ListedSplits, PairedSource
from foldpack.planning.sources.annotated.recognising import VOC_MASK_PATH
from foldpack.planning.sources.annotated.source import (
    AnnotatedImage,
    AnnotatedImages,
)
from foldpack.planning.sources.cell_table import HEAD, Table
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import UNUSABLE, Unused
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial.drawing import IGNORED, Drawing
from foldpack.records.annotations.spatial.objects import INSTANCES
from foldpack.records.annotations.spatial.pixel_classes import MASK
from foldpack.records.errors import InputError
from foldpack.records.images import BadImage

_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|gt|labels?|l)$", re.IGNORECASE)
_LABEL_MAPS = ("labelmap.txt", "label_colors.txt")  # in which CVAT's exports name each colour


@dataclass(frozen=True)
class MaskSource(PairedSource):
    name, title = "masks", "mask images"
    flags = ("--masks", "--mask-values")
    per_partition = 250
    folder: str | None = None  # of the masks, unless they lie among the images

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if masks := spec.options.source.masks:
            if not storage.is_folder(masks):
                raise InputError(f"there is no folder {storage.shown(masks)}, which --masks names")
            return cls(spec, masks)
        if not spec.is_folder or spec.options.source.label_column:
            return None
        names = spec.folders_in(spec.path)
        kind = spec.stated_shapes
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
        return [] if self.spec.is_folder else self._listed(HEAD).names

    def _listed(self, most: int | None) -> Table:
        return table_formats.load(self.spec.path, self.spec.table_options, most)

    def _images(self) -> tuple[list[AnnotatedImage], list[str]]:
        """The images, and the masks by their paths within their own folder."""
        spec, root, masks = self.spec, self.spec.images_root, []
        if spec.is_folder:
            names = self.contents(
                root, self.folder if self.folder != root else None
            ).images.tolist()
            names = [n for n in names if "." in storage.name(n) and not re.search(VOC_MASK_PATH, n)]
            if self.folder == root:
                masks = [name for name in names if _SUFFIX.search(recognising.stem(name))]
            elif not self.folder:
                masks = [name for name in names if "masks" in name.split("/")[:-1]]
            found = list(map(AnnotatedImage, sorted(set(names).difference(masks))))
        else:
            table, flagged = self._listed(None), spec.options.source.image_column
            image = columns.image_column(table, flagged)
            rows: Any = table.cells.to_dict("records")
            found = [AnnotatedImage(row.pop(image), columns=row) for row in rows]
        if self.folder and self.folder != root:
            masks = Folder(self.folder, (spec.output,)).by_name().images.tolist()
        return found, masks

    def _listed_splits(self) -> ListedSplits:
        spec, lists = self.spec, storage.join(self.spec.path, "ImageSets")
        files = list(storage.children(spec.path).files) if spec.is_folder else []
        if spec.is_folder and storage.is_folder(lists):
            files += (storage.relative(file.path, spec.path) for file in storage.walk(lists))
        return ListedSplits(spec, files, "segmentation")

    def paired(self) -> AnnotatedImages:
        """An entry's `hint` says whether each of its masks is an object."""
        spec, lists, (found, masks) = self.spec, self._listed_splits(), self._images()
        scanned = AnnotatedImages(spec.images_root, files=[*lists.files, spec.path], kind=MASK)
        folder, claims = self.folder or scanned.root, defaultdict(list)
        found = [
            entry._replace(split=lists.of(entry.name) or vocabulary.split_in(entry.name))
            for entry in _with_masks(found, masks, folder)
        ]
        for entry in found:
            for file in entry.files or ():
                claims[file].append(entry.name)
        if not claims:
            raise InputError(
                f"no mask in {storage.shown(folder)} is named after an image of "
                f"{storage.shown(spec.path)}\n  for a.jpg, it's a.png, a_mask.png, or a "
                "folder a/ with a mask for each object; give their folder as --masks"
            )
        strays = (path for mask in masks if (path := storage.join(folder, mask)) not in claims)
        why = "no image has this mask's name"
        scanned.unused = [Unused(storage.shown(path), UNUSABLE, why) for path in strays]
        is_competition = not any(entry.files for entry in found if entry.split == "test")
        for entry in found:
            if is_competition and entry.split == "test":
                scanned.entries.append(entry._replace(files=None))
            elif spec.is_folder and not entry.files:
                continue  # it's listed as unannotated
            elif not entry.split and lists.leave_out(entry.name):
                scanned.leave_out(storage.join(scanned.root, entry.name), entry.files or ())
            else:
                split = "" if entry.split == "test" and not entry.files else entry.split
                scanned.entries.append(
                    entry._replace(split=split, fault=self._doubt(entry, claims))
                )
                scanned.kind = INSTANCES if entry.hint else scanned.kind
        return scanned

    def _doubt(self, entry: AnnotatedImage, claims: dict[str, list[str]]) -> str:
        """Why it's unclear which masks an image has. `claims` are each mask's images."""
        files = list(entry.files or ())
        if not files and self.spec.options.source.unannotated != "empty":
            return "it has no mask: if it has no object, give --unannotated empty"
        if len(files) > 1 and not entry.hint:
            return f"its mask could be {' or '.join(map(storage.shown, files))}"
        rival = next((name for file in files for name in claims[file] if name != entry.name), "")
        if rival and self.spec.is_folder:
            why = f"{storage.shown(files[0])} could be its mask, or that of {rival}"
            return f"{why}: give only the masks' own images"
        return ""

    def drawing(self, entry: AnnotatedImage) -> Drawn:
        """It's tallied by its set of values, with its palettes' indices and colours."""
        options, kind, limits = self.spec.options, self.spec.stated_shapes, self.spec.options.limits
        of_classes = kind is None or kind.has_background
        read = mask_values.as_classes if of_classes else mask_values.as_objects
        drawing, inks = Drawing(), set[tuple[int, int]]()
        for file in entry.files or ():
            try:
                data = storage.read(file, 0, limits.max_file_size)
                mask = mask_values.decode(data, options.source.mask_values, limits.max_pixels)
                drawing.shapes += (mask_values.as_one_object if entry.hint else read)(mask)
            except BadImage as bad:
                why = f"its mask {storage.shown(file)} can't be used: {bad.reason}"
                raise BadImage("bad_mask", why) from None
            if drawing.size not in (None, size := (mask.values.shape[1], mask.values.shape[0])):
                raise BadImage("bad_mask", "its masks differ in size")
            drawing.size = size
            inks.update(mask.inks if of_classes and not entry.hint else ())
        return drawing, [(frozenset(shape.name for shape in drawing.shapes), frozenset(inks))]

    def joined(self, scans: Sequence[AnnotatedImages]) -> AnnotatedImages:
        whole, shown = super().joined(scans), storage.shown(self.spec.path)
        masks = Counter(values for values, _ in whole.tally.elements())
        inks = {ink for _, found in whole.tally for ink in found}
        if not (stated := self.spec.options.source.mask_values):
            mask_values.check_palettes(inks, shown)
        meant = mask_values.meaning(masks, stated, shown)
        whole.meanings = {v: mask_values.class_of(v, meant) for found in masks for v in found}
        whole.classes = in_number_order(set(whole.meanings.values()) - {IGNORED})
        if ONLY_CLASS in whole.classes:
            return whole
        whole.notes = (mask_values.NOTES[meant],)
        whole.background = mask_values.BLACK if meant == mask_values.COLOURS else "0"
        folders = *self.folders(), storage.parent(self.folder or whole.root)
        paths = (storage.join(folder, name) for folder in folders for name in _LABEL_MAPS)
        if file := next(filter(storage.stat, paths), None):
            lines = recognising.read_lines(file, self.spec)
            whole.names = mask_values.named(lines, meant, dict(inks), storage.shown(file))
            whole.classes = tuple(dict.fromkeys([*whole.names, *whole.classes]))
            whole.files = [*whole.files, file]
        return whole

    def folders(self) -> list[str]:
        own = super().folders()
        if not self.folder or any(storage.is_inside(self.folder, one) for one in own):
            return own
        return [*own, self.folder]


def _with_masks(
    images: list[AnnotatedImage], masks: list[str], folder: str
) -> Iterator[AnnotatedImage]:
    """An image has the masks that are named after it, or else those in a folder that is."""
    alone, together = defaultdict(list), defaultdict(list)
    for mask in masks:
        path, key = storage.join(folder, mask), _key(mask)
        for one in {key, _SUFFIX.sub("", key)}:
            alone[one].append(path)
        together[storage.parent(key)].append(path)
    keys = [_key(image.name) for image in images]
    homes, stems = Counter(map(storage.parent, keys)), Counter(map(storage.name, keys))
    for image, key in zip(images, keys, strict=True):
        home, _, stem = key.rpartition("/")
        names = [key, stem] if stems[stem] == 1 else [key]
        is_at_home = home and homes[home] == 1 and storage.name(home) == stem
        own = next(filter(None, map(alone.get, names)), [])
        objects = next(filter(None, map(together.get, [*names, home] if is_at_home else names)), [])
        yield image._replace(files=own or objects, hint=bool(objects and not own))


def _key(path: str) -> str:
    """What an image's path and its mask's have in common."""
    *folders, name = path.replace("\\", "/").split("/")
    telling = (f for f in folders if not vocabulary.is_container(f) and f != "masks")
    return "/".join([*telling, recognising.stem(name) if vocabulary.names_an_image(name) else name])
