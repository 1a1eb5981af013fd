"""COCO: a JSON file, or a folder with one for each split."""

import codecs
import contextlib
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from foldpack.planning.sources.annotated import figures, layouts
from foldpack.planning.sources.annotated.figures import declared_size, mirrored_by_name, numbers
from foldpack.planning.sources.annotated.source import AnnotatedImage, AnnotatedSource, Contents
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import OTHER_ANNOTATIONS, UNUSABLE, Unused
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.cells import Spatial
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.annotations.spelling import canonical, told_apart
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Legend
from foldpack.records.options import box_formats
from foldpack.records.wording import listed

_BLOCK = 1 << 20
_TOP_KEY = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_SIGNS = (rb'"images"\s*:\s*\[', rb'"categories"\s*:\s*\[', rb'"(bbox|segmentation)"\s*:')
_NONE = msgspec.Raw(b"null")

Id = int | float | str  # pandas writes 7 as 7.0


class _Object(msgspec.Struct, gc=False):
    """Outlines stay as the file's bytes: as Python's numbers they would take ten times as much."""

    image_id: Id
    category_id: Id | None = None
    bbox: msgspec.Raw = _NONE
    segmentation: msgspec.Raw = _NONE
    keypoints: msgspec.Raw = _NONE
    attributes: msgspec.Raw = _NONE
    area: float | str | None = None
    iscrowd: Id | bool | None = None


class _Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: Id | None = None
    keypoints: list[Id] | None = None


class _File(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[_Category] = []
    annotations: list[_Object] = []


_floats = msgspec.json.Decoder(list[float] | None, strict=False).decode


@dataclass(frozen=True)
class CocoSource(AnnotatedSource):
    title = "COCO JSON"
    lists_names = True
    others: tuple[str, ...] = ()  # which aren't read

    @classmethod
    def is_own_file(cls, path: str, signs: tuple[bytes, ...] = _SIGNS) -> bool:
        """Look for its keys, without parsing. Their order is free, so that may take it all."""
        if not path.lower().endswith(".json") or not storage.stat(path):
            return False
        with storage.open_read(path) as stream:
            block = stream.read(_BLOCK).removeprefix(codecs.BOM_UTF8)
            if not block.lstrip().startswith(b"{") or not _TOP_KEY.search(block):
                return False
            while signs := tuple(sign for sign in signs if not re.search(sign, block)):
                if not (more := stream.read(_BLOCK)):
                    return False
                block = block[-100:] + more
        return True

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        paths = list(layouts.files_near(spec, ".json"))
        found = list(filter(cls.is_own_file, paths))
        if not found or layouts.has_classes_of_its_own(spec):
            return None
        by_split = defaultdict(list)
        for path in found:
            by_split[_split_of(path, spec)].append(path)
        if "test" not in by_split:  # a competition's has no objects
            tests = (path for path in paths if _split_of(path, spec) == "test")
            by_split["test"] = [path for path in tests if cls.is_own_file(path, _SIGNS[:2])][:1]
        wants_points = bool(spec.stated_shapes and spec.stated_shapes.has_points)
        chosen = [_likeliest(by_split[split], wants_points) for split in sorted(by_split)]
        files = tuple(itertools.chain(*chosen))
        for rivals in (files,) if "" in by_split else chosen:
            if len(rivals) > 1:
                raise InputError(
                    f"several COCO files could be meant: {listed(map(storage.shown, rivals))}\n"
                    "  give one as the source, with --images, or name each after its split"
                )
        return cls(spec, files, tuple(sorted(set(found).difference(files))))

    def read(self, partition: str) -> Contents:
        spec, scanned = self.spec, Contents(self.spec.images_root)
        why = "another file of that split was read: see --label-kind, or give this as the source"
        scanned.unused += [Unused(storage.shown(p), OTHER_ANNOTATIONS, why) for p in self.others]
        categories: dict[str, _Category] = {}
        for path in self.files:
            self._add_file(path, scanned, categories)
        scanned.classes = tuple(categories)
        points = {tuple(map(str, c.keypoints)) for c in categories.values() if c.keypoints}
        kind = spec.stated_shapes
        if len(points) > 1 and (kind is None or kind.has_points):
            raise InputError(
                f"the classes of {spec.shown} have different keypoints, and a "
                "dataset has one list of them\n  convert each apart, or give --label-kind boxes"
            )
        names = min(points, default=())
        ids = {n: int(_id(one.id)) for n, one in categories.items() if _id(one.id).isdecimal()}
        scanned.legend = Legend(names, mirrored_by_name(names), ids)
        # Ids that restart in each split name nothing.
        if len({entry.columns["id"] for entry in scanned.entries}) < len(scanned.entries):
            scanned.entries = [entry._replace(number="") for entry in scanned.entries]
        return scanned

    def _add_file(self, path: str, scanned: Contents, categories: dict[str, _Category]) -> None:
        shown, split = storage.shown(path), _split_of(path, self.spec)
        file = _parse(path, self.spec)
        by_image = defaultdict(list)
        for one in file.annotations:
            by_image[_id(one.image_id)].append(one)
        own, kind = _categories(file, shown), self.spec.stated_shapes
        if kind is None or kind.has_points:
            _number_unnamed_points(file, own)
        for category in own.values():
            first = categories.setdefault(str(category.name), category)
            first.keypoints = first.keypoints or category.keypoints
        ids = Counter(_id(image.get("id")) for image in file.images)
        names = [str(image.get("file_name") or "").replace("\\", "/") for image in file.images]
        if not any(names):
            layouts.refuse_other_tool(path, msgspec.json.encode(file.images[:1]))
        folder = self._image_folder(path, split, names)
        if not self.spec.is_folder:
            scanned.root = folder
        start = "" if folder == scanned.root else storage.relative(folder, scanned.root) + "/"
        unlabelled = split == "test" and not file.annotations
        for image, name in zip(file.images, names, strict=True):
            id_, name = _id(image.get("id")), name and start + name
            fields = image | {"id": id_, "file_name": None}
            columns = {k: str(v) for k, v in fields.items() if isinstance(v, int | float | str)}
            size = declared_size(image.get("width"), image.get("height"))
            drawing = Drawing([_shape(one, own, kind) for one in by_image.pop(id_, ())], size=size)
            number = id_ if re.fullmatch(r"[0-9]{1,18}", id_) else ""
            fault = f"another image of {shown} has its id, {id_}" if ids[id_] > 1 else ""
            entry = AnnotatedImage(name, split, columns=columns, number=number, fault=fault)
            scanned.entries.append(entry if unlabelled else entry.drawn(drawing))
        lost = [id_ for id_, objects in by_image.items() for _ in objects]
        entries = (f"an object of the image {id_} in {shown}" for id_ in lost)
        scanned.unused += [Unused(entry, UNUSABLE, "no image has that id") for entry in entries]
        allowance, count = self.spec.options.run.max_lost, len(lost)
        if self.spec.locate and not allowance.allows(count, len(file.annotations)):
            raise InputError(
                f"{count:,} of the {len(file.annotations):,} objects in {shown} are of images that "
                f"it doesn't list, such as {lost[0]}\n"
                f"  make each image_id an image's id, or pass --max-lost {count} to go on"
            )

    def _image_folder(self, path: str, split: str, names: list[str]) -> str:
        """The first of the usual places that has one of the file's images."""
        spec, beside = self.spec, storage.parent(path)
        given = spec.options.source.images
        word = re.split(r"[_.]", layouts.stem(storage.name(path)))[-1]
        above = storage.parent(beside) if vocabulary.is_companion(storage.name(beside)) else beside
        near = (top for top in (beside, above) if storage.is_inside(top, spec.path))
        tops = [given] if given else list(near) if spec.is_folder else [beside, above]
        words = [word, f"images/{word}", *([split, f"images/{split}"] if split else [])]
        inner = [*filter(vocabulary.folder_split, words), *words[1:2], "", "images", "data"]
        folders = [storage.join(top, name) if name else top for name in inner for top in tops]
        if spec.is_folder and beside != spec.path and vocabulary.folder_split(storage.name(beside)):
            own = storage.join(given or spec.path, storage.name(beside))
            folders = [own, storage.join(own, "images"), storage.join(own, "data"), *folders]
        usual = folders[0] if spec.is_folder and split else tops[0]
        return layouts.first_holding(folders, names) or usual


def _id(value: Any) -> str:
    return str(value).removesuffix(".0")


def _split_of(path: str, spec: SourceSpec) -> str:
    inner = storage.relative(path, spec.path)  # which is blank for the source itself
    return vocabulary.split_in(inner) or vocabulary.split_named(storage.name(inner))


def _likeliest(paths: list[str], wants_points: bool) -> list[str]:
    fitting = [p for p in paths if ("keypoints" in storage.name(p).lower()) == wants_points]
    paths = fitting or paths
    return [path for path in paths if storage.name(path).startswith("instances")] or paths


def _parse(path: str, spec: SourceSpec) -> _File:
    data = layouts.read_whole(path, spec)
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_File)
    except (ValueError, RecursionError) as error:
        problem = f"{storage.shown(path)} can't be read as COCO JSON: {error}"
        remedy = "it must be whole, in UTF-8, and without NaN: mend it, or export it again"
        raise InputError(f"{problem}\n  {remedy}") from None


def _categories(file: _File, shown: str) -> dict[str, _Category]:
    """By id. Roboflow adds an unused parent of all the classes, which is left out."""
    used = set(map(_id, {one.category_id for one in file.annotations}))
    parents = {c.supercategory for c in file.categories if c.supercategory != c.name}
    found: dict[str, _Category] = {}
    for category in sorted(file.categories, key=lambda c: (isinstance(c.id, str), c.id)):
        is_dummy = category.name in parents or category.supercategory == "none"
        if category.id == 0 and "0" not in used and is_dummy and len(parents) > 1:
            continue
        category.name = canonical(str(category.name)) or str(category.id)
        if found.setdefault(_id(category.id), category).name != category.name:
            raise InputError(f"{shown} gives two categories the id {category.id}: correct it")
    for id_, name in told_apart({id_: str(one.name) for id_, one in found.items()}).items():
        found[id_].name = name
    return found


def _number_unnamed_points(file: _File, categories: dict[str, _Category]) -> None:
    """Give names to the keypoints of the classes that have some, and list none."""
    for one in file.annotations:
        category = categories.get(_id(one.category_id)) if len(one.keypoints) > 4 else None
        if category and not category.keypoints:
            with contextlib.suppress(ValueError):
                if any(points := _floats(one.keypoints) or ()):
                    category.keypoints = list(range(len(points) // 3))


def _shape(one: _Object, categories: dict[str, _Category], kind: Spatial | None) -> Shape:
    """What a stated kind doesn't store isn't read, so a fault in that costs no object."""
    if not (category := categories.get(_id(one.category_id))):
        return Shape.unreadable("?", f"the category {one.category_id} isn't listed")
    crowd = bool(one.iscrowd) and _id(one.iscrowd).lower() in ("1", "true")
    shape = Shape(str(category.name), crowd=crowd)
    try:
        if box := _floats(one.bbox):
            shape.box = box_formats.to_corners("xywh", *numbers(box))
        has_box = any(box or ())  # four zeros may stand in for one
        if one.segmentation is not _NONE and (kind is None or kind.has_regions or not has_box):
            shape.region = _region(one.segmentation)
            shape.box = shape.box if has_box or not shape.region else None
        if shape.box and (degrees := _rotation(one.attributes)) and not _region(one.segmentation):
            if kind and kind.has_regions:
                shape.region = regions.spell([figures.corners(shape.box, degrees)])
            shape.box = figures.around(shape.box, degrees)
        if category.keypoints and (kind is None or kind.has_points):
            shape.points = tuple(numbers(_floats(one.keypoints) or ()))
            if len(shape.points) not in (0, 3 * len(category.keypoints)):
                raise ValueError(f"it has {len(shape.points)} numbers for its keypoints")
        if not shape.box and not shape.region:
            raise ValueError("it has neither a box nor an outline")
    except (TypeError, ValueError) as error:
        return Shape.unreadable(shape.name, f"{bytes(one.bbox).decode(errors='replace')}: {error}")
    shape.area = one.area if isinstance(one.area, float) and one.area > 0 else None
    return shape


def _rotation(attributes: msgspec.Raw) -> float:
    """CVAT writes a turned box as it lay before the turn, with the degrees beside it."""
    found = msgspec.json.decode(attributes) if b'"rotation"' in bytes(attributes) else None
    return numbers([found.get("rotation") or 0])[0] % 360 if isinstance(found, dict) else 0


def _region(raw: msgspec.Raw) -> str:
    """Told by its shape, since `iscrowd` doesn't tell. Fewer than three corners are no outline."""
    text = msgspec.json.format(raw, indent=-1).decode()
    if text.startswith("{"):
        runs = regions.read(text, (0, 0))
        assert isinstance(runs, regions.RunLengths)
        regions.check(runs)
        return regions.spell(runs)
    if not text.startswith("[") or not any(part.count(",") >= 5 for part in text.split("],")):
        return ""
    return text if text.startswith("[[") else f"[{text}]"
