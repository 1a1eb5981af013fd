"""Masks as images: one for each image, or a folder for each image with one for each object."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from foldpack.planning.sources import columns
from foldpack.planning.sources.annotated import layouts
from foldpack.planning.sources.annotated.figures import ONLY_CLASS, in_number_order
from foldpack.planning.sources.annotated.layouts import Drawn, ListedSplits, PairedSource
from foldpack.planning.sources.annotated.source import VOC_MASK_PATH, AnnotatedImage, Contents
from foldpack.planning.sources.cell_table import HEAD
from foldpack.planning.sources.folder_files import Folder
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.table_formats import load as load_table
from foldpack.planning.sources.unused import UNUSABLE, Unused
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import IGNORED, Drawing, Shape
from foldpack.records.annotations.spatial.kinds import INSTANCES, MASK
from foldpack.records.annotations.spelling import canonical
from foldpack.records.errors import InputError
from foldpack.records.images import BadImage, formats, pillow
from foldpack.records.wording import listed

_SUFFIX = re.compile(r"[_.-](masks?|seg|segmentation|gt|labels?|l)$", re.IGNORECASE)
_LABEL_MAPS = ("labelmap.txt", "label_colors.txt")  # in which CVAT's exports name each colour
IDS, COLOURS, BINARY = "ids", "colours", "binary"  # of --mask-values
BLACK = "#000000"
NOTES = {IDS: "255 is ignored", COLOURS: "each colour is a class", BINARY: "white is the class 1"}

_WHITE = "255"
_MOST_VALUES = 100  # in one mask of classes; blending two classes gives more
_GREY = 32  # ids start below this, and grey levels that were chosen to be seen don't
_IF_BINARY = "if it's black and white, give --mask-values binary"
_RGB = r"(?P<red>\d{1,3})[, ]+(?P<green>\d{1,3})[, ]+(?P<blue>\d{1,3})"
_LABEL_LINES = (
    re.compile(rf"(?P<name>[^#:]+):{_RGB}(:.*)?"),
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),
)


@dataclass(frozen=True)
class MaskSource(PairedSource):
    title = "mask images"
    flags = ("--masks", "--mask-values")
    per_partition = 250
    folder: str | None = None  # of the masks, unless they lie among the images

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if masks := spec.options.source.masks:
            if not storage.is_folder(masks):
                raise InputError(f"there is no folder {storage.shown(masks)}, which --masks names")
            return cls(spec, folder=masks)
        if not spec.is_folder or spec.options.source.label_column:
            return None
        names = spec.folders_in(spec.path)
        kind = spec.stated_shapes
        are_wanted = kind.has_background if kind else "Annotations" not in names
        if layouts.VOC_MASKS in names and are_wanted:
            return cls(spec, folder=storage.join(spec.path, layouts.VOC_MASKS))
        near = [spec.path, *(storage.join(spec.path, name) for name in names[:3])]
        if not any({"images", "masks"} <= set(storage.children(f).folders) for f in near):
            return None
        # Class folders may each have images and masks: but not a folder for each image.
        first = storage.children(storage.join(near[1], "images")).files if names else []
        each_its_own = any(layouts.stem(file) == names[0] for file in first)
        return cls(spec) if each_its_own or not layouts.has_classes_of_its_own(spec) else None

    def column_names(self) -> list[str]:
        spec = self.spec
        return [] if spec.is_folder else load_table(spec.path, spec.table_options, HEAD).names

    def _images(self) -> tuple[list[AnnotatedImage], list[str]]:
        """The images, and the masks by their paths within their own folder."""
        spec, root, masks = self.spec, self.spec.images_root, []
        if spec.is_folder:
            apart = self.folder if self.folder != root else None
            names = self.contents(root, apart).images.tolist()
            names = [n for n in names if "." in storage.name(n) and not re.search(VOC_MASK_PATH, n)]
            if self.folder == root:
                masks = [name for name in names if _SUFFIX.search(layouts.stem(name))]
            elif not self.folder:
                masks = [name for name in names if "masks" in name.split("/")[:-1]]
            found = list(map(AnnotatedImage, sorted(set(names).difference(masks))))
        else:
            table = load_table(spec.path, spec.table_options)
            image = columns.image_column(table, spec.options.source.image_column)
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

    def paired(self) -> Contents:
        """An entry's `hint` says whether each of its masks is an object."""
        spec, lists, (found, masks) = self.spec, self._listed_splits(), self._images()
        scanned = Contents(spec.images_root, files=[*lists.files, spec.path], kind=MASK)
        folder, claims = self.folder or scanned.root, defaultdict(list)
        found = [e._replace(split=lists.of(e.name) or vocabulary.split_in(e.name)) for e in found]
        found = list(_with_masks(found, masks, folder))
        for entry in found:
            for file in entry.files or ():
                claims[file].append(entry.name)
        if not claims:
            raise InputError(
                f"no mask in {storage.shown(folder)} is named after an image of "
                f"{spec.shown}\n  for a.jpg, it's a.png, a_mask.png, or a "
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
                fault = self._doubt(entry, claims)
                scanned.entries.append(entry._replace(split=split, fault=fault))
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
        read = _as_classes if of_classes else _as_objects
        drawing, inks = Drawing(), set[tuple[int, int]]()
        for file in entry.files or ():
            try:
                data = storage.read(file, 0, limits.max_file_size)
                mask = _decode(data, options.source.mask_values, limits.max_pixels)
                drawing.shapes += [_shape(mask.values != 0)] if entry.hint else read(mask)
            except BadImage as bad:
                why = f"its mask {storage.shown(file)} can't be used: {bad.reason}"
                raise BadImage("bad_mask", why) from None
            if drawing.size not in (None, size := (mask.values.shape[1], mask.values.shape[0])):
                raise BadImage("bad_mask", "its masks differ in size")
            drawing.size = size
            inks.update(mask.inks if of_classes and not entry.hint else ())
        return drawing, [(frozenset(shape.name for shape in drawing.shapes), frozenset(inks))]

    def joined(self, scans: Sequence[Contents]) -> Contents:
        whole, shown = super().joined(scans), self.spec.shown
        masks = Counter(values for values, _ in whole.tally.elements())
        inks = {ink for _, found in whole.tally for ink in found}
        if not (stated := self.spec.options.source.mask_values):
            _check_palettes(inks, shown)
        meant = _meaning(masks, stated, shown)
        whole.meanings = {v: _class_of(v, meant) for found in masks for v in found}
        whole.classes = in_number_order(set(whole.meanings.values()) - {IGNORED})
        if ONLY_CLASS in whole.classes:
            return whole
        whole.notes = (NOTES[meant],)
        whole.background = BLACK if meant == COLOURS else "0"
        folders = *self.folders(), storage.parent(self.folder or whole.root)
        paths = (storage.join(folder, name) for folder in folders for name in _LABEL_MAPS)
        if file := next(filter(storage.stat, paths), None):
            lines = layouts.read_lines(file, self.spec)
            whole.names = _named(lines, meant, dict(inks), storage.shown(file))
            whole.classes = tuple(dict.fromkeys([*whole.names, *whole.classes]))
            whole.files = [*whole.files, file]
        return whole

    def folders(self) -> list[str]:
        own = super().folders()
        if self.folder and not any(storage.is_inside(self.folder, one) for one in own):
            own.append(self.folder)
        return own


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
    return "/".join([*telling, layouts.stem(name) if vocabulary.names_an_image(name) else name])


class MaskImage(NamedTuple):
    values: npt.NDArray[Any]
    in_colour: bool = False
    inks: tuple[tuple[int, int], ...] = ()  # each index of its palette that it uses, and its colour


def _decode(data: bytes, stated: str | None, most: int) -> MaskImage:
    """The numbers that the file holds, with no colour management."""
    if (name := formats.identify(data)) == "jpeg" and stated != BINARY:
        raise BadImage("bad_mask", f"JPEG blurs the edges between classes: {_IF_BINARY}")
    with pillow.opened(data, name, most) as image:
        image.load()
        if image.mode in ("F", "CMYK"):
            raise BadImage("bad_mask", "save it with whole numbers, in grey or in RGB")
        if image.mode == "P" and stated is None:
            palette = np.reshape([*(image.getpalette() or ()), *[0] * 768][:768], (-1, 3))
            colours = (palette @ (1 << 16, 1 << 8, 1)).tolist()
            used = np.flatnonzero(image.histogram()).tolist()
            return MaskImage(np.asarray(image), inks=tuple((at, colours[at]) for at in used))
        if image.mode in ("RGB", "RGBA", "LA") or (image.mode == "P" and stated != IDS):
            pixels = np.asarray(image.convert("RGBA"), np.int32)
            if not pixels[..., :3].any() and np.ptp(pixels[..., 3]):
                why = "it's all black, and drawn in its transparency: save it as white on black"
                raise BadImage("bad_mask", why)
            red, green, blue = np.moveaxis(pixels[..., :3] * (pixels[..., 3:] > 0), -1, 0)
            if stated != BINARY and not ((red == green) & (red == blue)).all():
                return MaskImage(red << 16 | green << 8 | blue, in_colour=True)
            values = np.maximum(red, np.maximum(green, blue))
        else:
            values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if stated == BINARY:  # the greys of a blended edge go to the nearer side
        lightest = int(values.max())
        middle = lightest // 2 if lightest > 127 else 127 if name == "jpeg" else 0
        values = (values > middle) * np.uint8(255)
    return MaskImage(values)


def _shape(pixels: npt.NDArray[np.bool_], name: str = ONLY_CLASS) -> Shape:
    return Shape(name, region=regions.spell(regions.of_bitmap(pixels)))


def _as_objects(mask: MaskImage) -> list[Shape]:
    """An object for each value. Pascal VOC draws a line of 255 round each of its own."""
    values, present = _sorted_out(mask)
    if present != [255] and len(present) < 255 and max(present, default=0) == 255:
        present = [value for value in present if value != 255]
    return [_shape(values == value) for value in present]


def _as_classes(mask: MaskImage) -> list[Shape]:
    values, present = _sorted_out(mask)
    if len(present) > _MOST_VALUES:
        remedy = f"{_IF_BINARY}, and if each value is an object, --label-kind instances"
        why = f"it has {len(present):,} values, so it was blended"
        raise BadImage("bad_mask", f"{why}: {remedy}")
    spelling = "#{:06x}" if mask.in_colour else "{}"
    return [_shape(values == value, spelling.format(value)) for value in present]


def _sorted_out(mask: MaskImage) -> tuple[npt.NDArray[Any], list[int]]:
    """The values down the columns, as run lengths want them, and each one but 0."""
    values = np.asfortranarray(mask.values)
    flat = values.ravel("F")
    starts = np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])  # far fewer to sort
    return values, [value for value in np.unique(starts).tolist() if value]


def _check_palettes(inks: set[tuple[int, int]], where: str) -> None:
    """Programs that shrink PNG files give each its own palette, so an index names no class."""
    if moved := sorted(at for at, n in Counter(at for at, _ in inks).items() if n > 1):
        colours = sorted(f"#{colour:06x}" for at, colour in inks if at == moved[0])
        raise InputError(
            f"the masks of {where} have different palettes: the index {moved[0]} is "
            f"{listed(colours, 3)}\n"
            "  give --mask-values colours if each colour is a class, ids if each index is, or "
            "binary if all that is light is the object"
        )


def _meaning(masks: Counter[frozenset[str]], stated: str | None, where: str) -> str:
    """Given how many masks have each set of values."""
    values = frozenset().union(*masks) - {ONLY_CLASS}
    in_colour = any(value.startswith("#") for value in values)
    if in_colour and stated == IDS:
        raise InputError(f"the masks of {where} are in colour, and not ids: drop --mask-values")
    if stated or in_colour:
        return stated or COLOURS
    if values == {_WHITE}:
        return BINARY
    if _WHITE not in values:
        return IDS
    others = sorted(map(int, values - {_WHITE}))
    beside_ids = sum(n for found, n in masks.items() if _WHITE in found and len(found) > 1)
    is_blended = sum(255 - _GREY < value < 255 for value in others) > 2
    if beside_ids > masks[frozenset([_WHITE])] and others[0] < _GREY and not is_blended:
        return IDS
    raise InputError(
        f"can't tell what 255 means in the masks of {where}, beside "
        f"{listed(list(map(str, others)), 6)}\n"
        "  give --mask-values ids if it marks pixels to ignore, colours if each value is a class, "
        "or binary if all that is light is the object"
    )


def _class_of(value: str, meant: str) -> str:
    if meant == COLOURS and value.isdigit():  # a colour mask may happen to be all grey
        return "#" + f"{int(value):02x}" * 3
    if value == _WHITE:
        return "1" if meant == BINARY else IGNORED
    return value


def _named(lines: list[str], meant: str, palette: dict[int, int], where: str) -> dict[str, str]:
    """Each class's name, from lines such as `leaf:250,50,83::` or `250 50 83 leaf`."""
    found = (next(filter(None, (f.fullmatch(line) for f in _LABEL_LINES)), None) for line in lines)
    names: dict[str, str] = {}
    for one in filter(None, found):
        colour = "#" + "".join(f"{int(one[part]):02x}" for part in ("red", "green", "blue"))
        if names.setdefault(colour, name := canonical(one["name"])) != name:
            raise InputError(
                f"{where} gives {names[colour]} and {name} the same colour, so the masks can't "
                "tell them apart\n  give each its own colour, and export them again"
            )
    if meant == COLOURS:
        return names
    if meant == BINARY:
        palette = {0: 0, 1: 0xFFFFFF}
    by_colour = {str(at): names.get(f"#{colour:06x}") for at, colour in sorted(palette.items())}
    by_place = {str(at): name for at, name in enumerate(names.values()) if meant == IDS}
    by_colour.pop(_WHITE, None)
    if any(name and by_place.get(at, name) != name for at, name in by_colour.items()):
        by_place = {}
    return by_place | {at: name for at, name in by_colour.items() if name}
