"""YOLO: a text file for each image, with boxes, polygons or poses, and perhaps a data.yaml."""

import dataclasses
import functools
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec
import yaml

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.annotated.entries import (
    AnnotatedImage,
    AnnotatedImages,
    mirrored_by_name,
    numbers,
)
from foldpack.planning.sources.annotated.source import AnnotatedSource, in_partitions
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.unused import NO_SPLIT, Unused
from foldpack.records import storage
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.drawing import REPEATED, Drawing, Shape
from foldpack.records.annotations.spelling import canonical
from foldpack.records.errors import InputError
from foldpack.records.format.legend import Legend
from foldpack.records.options import box_formats
from foldpack.records.wording import listed

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt")
_LARGEST_YAML = 1 << 20

Places = str | list[str] | None


class Pair(NamedTuple):
    name: str
    split: str
    text: str | None  # blank if the image has no text file, and None if it's unlabelled
    belongs: bool = True  # whether the settings name it


class _Settings(msgspec.Struct):
    """Of data.yaml, which is read with every value as text: a class may be called `no`."""

    names: list[str] | dict[int, str] = []
    path: str = ""
    train: Places = None
    val: Places = None
    valid: Places = None
    test: Places = None
    kpt_shape: tuple[int, int] = (0, 3)
    flip_idx: tuple[int, ...] = ()
    kpt_names: dict[str, list[str]] | list[str] = []


@dataclass(frozen=True)
class YoloSource(AnnotatedSource):
    name, title = "yolo", "YOLO's format"
    lists_names = True
    folder: str
    file: str | None  # data.yaml

    @classmethod
    def is_own_file(cls, path: str) -> bool:
        return _is_yaml(path)

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder:
            folder = spec.options.source.images or storage.parent(spec.path)
            return cls(spec, folder, spec.path) if _is_yaml(spec.path) else None
        names = sorted(storage.children(spec.path).files)
        found = [n for n in names if _is_yaml(storage.join(spec.path, n)) and n[0] != "."]
        found = [name for name in found if recognising.stem(name) == "data"] or found
        beside = bool(found or set(names) & set(_NAME_FILES)) or recognising.is_asked(spec)
        if not _has_text(spec, spec.path, 2, beside):
            return None
        if recognising.has_classes_of_its_own(spec, not (found or "obj.names" in names)):
            return None
        if len(found) > 1:
            raise InputError(
                f"{storage.shown(spec.path)} holds {listed(found)}: give one as the source"
            )
        return cls(spec, spec.path, storage.join(spec.path, found[0]) if found else None)

    def without_annotation(self, scanned: AnnotatedImages) -> list[AnnotatedImage]:
        return []  # `partitions` has them, since YOLO calls them backgrounds

    def check(self) -> None:
        given = self.spec.options.source.images
        inside = dataclasses.replace(self.spec, path=self.folder)
        if given and (given != self.folder or not _has_text(inside, given, 2, beside=True)):
            raise InputError(
                "YOLO's images lie beside their labels\n"
                "  drop --images, or give it the folder of both, with data.yaml as the source"
            )
        self._legend(self._settings())
        super().check()

    def _settings(self) -> _Settings:
        if not self.file:
            paths = (storage.join(self.folder, name) for name in _NAME_FILES)
            file = next(filter(storage.stat, paths), None)
            names = recognising.read_lines(file, self.spec) if file else []
            lists = {  # Darknet's
                split: name
                for name in sorted(storage.children(self.folder).files)
                if name.endswith(".txt") and (split := vocabulary.usual_split(name[:-4]))
            }
            return _Settings(
                names, "", lists.get("train"), lists.get("val"), test=lists.get("test")
            )
        try:
            text = storage.read(self.file, 0, _LARGEST_YAML)
            given = yaml.load(text, yaml.BaseLoader)  # which builds only text, lists and maps
            given = {key: value for key, value in given.items() if value not in ("", "null", "~")}
            return msgspec.convert(given, _Settings, strict=False)
        except (yaml.YAMLError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{storage.shown(self.file)} can't be read as YOLO's settings\n"
                f"  {' '.join(str(error).split())}"
            ) from None

    def _legend(self, settings: _Settings) -> Legend:
        (count, each), given = settings.kpt_shape, settings.kpt_names
        if not 0 <= count <= 10_000 or each not in (2, 3):
            raise InputError(f"kpt_shape of {self.file} must be a count, and then 2 or 3")
        if settings.flip_idx and sorted(settings.flip_idx) != list(range(count)):
            raise InputError(
                f"flip_idx of {self.file} must list each of its {count} keypoints once"
            )
        names = next(iter(given.values()), []) if isinstance(given, dict) else given
        names = names if len(names) == count else list(map(str, range(count)))
        return Legend(tuple(names), settings.flip_idx or mirrored_by_name(names))

    def partitions(self) -> Sequence[Sequence[Pair]]:
        spec = self.spec
        contents = recognising.contents(spec, self.folder)
        texts = {recognising.stem(n): n for n in contents.others if n.lower().endswith(".txt")}
        images = [name for name in contents.images if "." in storage.name(name)]
        beside = not any("labels" in name.split("/") for name in texts)
        places, lists = self._places(images)
        named = {*places.values(), *lists.values()}
        homes = {*places, *(f"{storage.parent(name)}/" for name in lists)}
        patterns = tuple(map(_without_splits, homes))
        pairs: list[Pair] = []
        for name in images:
            said = lists.get(name) or places.get(max(filter(name.startswith, places), default=""))
            split = said or recognising.split_in(name)
            if text := _text_of(name, beside):
                # Exports often leave a split's folder out of their settings, or misspell it.
                is_sibling = split not in named and _without_splits(name).startswith(patterns)
                belongs = bool(said or not named or (split and is_sibling))
                pairs.append(Pair(name, split, texts.get(text, ""), belongs))
        if not pairs:
            raise InputError(
                f"{storage.shown(self.folder)} has no images with YOLO's text files\n"
                "  if data.yaml lies apart from them, give the folder of both as --images"
            )
        strays = {*texts.values()} - {pair.text for pair in pairs}
        apart, pairs = [p for p in pairs if not p.belongs], [p for p in pairs if p.belongs]
        labelled = {pair.split for pair in pairs if pair.text}
        bare = {pair.split for pair in pairs} - labelled - {"test"}
        if bare and not spec.options.source.unannotated:
            example = next(pair.name for pair in pairs if pair.split in bare)
            raise InputError(
                f"no image of {listed(sorted(bare - {''})) or storage.shown(self.folder)} has a "
                f"text file, such as {_text_of(example, beside)}.txt\n"
                "  add them, or say what that means with --unannotated empty or skip"
            )
        if "test" not in labelled:
            pairs = [pair._replace(text=None) if pair.split == "test" else pair for pair in pairs]
        if spec.options.source.unannotated == "skip":
            pairs = [pair for pair in pairs if pair.text != ""]
        # A text file whose image is missing is a row too, to be rejected.
        for text in sorted(strays):
            if "labels" in text.split("/")[:-1] and storage.name(text) != "classes.txt":
                name = recognising.stem(_swapped(text, "labels", "images"))
                if not named or _without_splits(name).startswith(patterns):
                    pairs.append(Pair(name, recognising.split_in(name), text))
        return in_partitions([*pairs, *apart])

    def joined(self, scans: Sequence[AnnotatedImages]) -> AnnotatedImages:
        whole, settings = super().joined(scans), self._settings()
        val = settings.val or settings.valid
        if val not in (None, settings.train) and all(e.split != "val" for e in whole.entries):
            whole.warnings += (f"the split val is left out, since {val} has no images of its own",)
        return whole

    def _places(self, images: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        """The split of each folder that data.yaml names, and of each image that it lists.

        Its paths are often another machine's, so the longest end of each that is here counts.
        """
        settings, known = self._settings(), set(images)
        folders = {name[: at + 1] for name in images for at, c in enumerate(name) if c == "/"}
        places: dict[str, str] = {}
        lists: dict[str, str] = {}
        given = {
            "train": settings.train,
            "val": settings.val or settings.valid,
            "test": settings.test,
        }
        for split, paths in given.items():
            for path in [paths] if isinstance(paths, str) else paths or []:
                ends = _ends(posixpath.join(settings.path, path))
                if not path.endswith(".txt"):
                    # The end `images` of ../test/images isn't the folder of all the images.
                    own = recognising.split_in("/".join([*_ends(path)[:1], ""]))
                    fits = (f"{e}/" for e in ends if own in ("", recognising.split_in(f"{e}/")))
                    if place := next((place for place in fits if place in folders), None):
                        places.setdefault(place, split)
                    continue
                files = (storage.join(self.folder, end) for end in ends)
                if not (file := next(filter(storage.stat, files), None)):
                    raise InputError(f"{self.file} names {path}, which isn't in its folder")
                lists = dict.fromkeys(self._listed(file, known), split) | lists
        return places, lists

    def _listed(self, file: str, images: set[str]) -> list[str]:
        """By the ends of their paths, or if the folders were renamed, by names that are unique."""
        lines = recognising.read_lines(file, self.spec)
        found = [next((end for end in _ends(line) if end in images), "") for line in lines]
        if lines and not any(found):
            counts = Counter(map(storage.name, images))
            alone = {storage.name(n): n for n in images if counts[storage.name(n)] == 1}
            found = [alone.get("".join(_ends(line)[-1:]), "") for line in lines]
        if lines and not any(found):
            raise InputError(
                f"none of the images in {storage.shown(file)} is there, such as {lines[0]}\n"
                "  correct its paths, or remove it"
            )
        return list(filter(None, found))

    def scan(self, partition: Sequence[Pair]) -> AnnotatedImages:
        settings = self._settings()
        given = (
            settings.names if isinstance(settings.names, dict) else dict(enumerate(settings.names))
        )
        names = {id_: canonical(given[id_]) or str(id_) for id_ in sorted(given)}
        if len(set(names.values())) < len(names):
            names = {id_: f"{name} ({id_})" for id_, name in names.items()}
        read = functools.partial(self._entry, names, settings.kpt_shape)
        apart = [storage.join(self.folder, pair.name) for pair in partition if not pair.belongs]
        return AnnotatedImages(
            self.folder,
            list(storage.overlapped(read, [p for p in partition if p.belongs], self.folder)),
            [Unused(storage.shown(path), NO_SPLIT, "no split names it") for path in apart],
            classes=tuple(names.values()),
            legend=self._legend(settings),
            accounted=apart,
        )

    def _entry(self, names: dict[int, str], points: tuple[int, int], pair: Pair) -> AnnotatedImage:
        name, split, text, _ = pair
        if text is None:
            return AnnotatedImage(name, split=split)
        most = self.spec.options.limits.max_file_size
        data = storage.read(storage.join(self.folder, text), 0, most) if text else b""
        try:
            lines = data.decode("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            return AnnotatedImage.faulty(name, split, f"{text} isn't text in UTF-8")
        shapes, seen = [], set()
        for words in filter(None, map(str.split, lines)):
            shapes.append(shape := _shape(words, names, points))
            if (key := (shape.name, shape.box, shape.region, shape.points)) in seen:
                shape.fate = shape.fate or REPEATED
            seen.add(key)
        return AnnotatedImage.of(name, Drawing(shapes, relative=True), split)


def _is_yaml(path: str) -> bool:
    if not path.lower().endswith((".yaml", ".yml")) or not storage.stat(path):
        return False
    return b"names" in (text := storage.read(path, 0, _LARGEST_YAML)) or b"nc:" in text


def _has_text(spec: SourceSpec, folder: str, depth: int, beside: bool) -> bool:
    """Whether there is a folder `labels` of text files, or with `beside`, one beside an image."""
    files = set(storage.children(folder).files)
    is_labels = "labels" in storage.relative(folder, spec.path).split("/") if depth < 2 else False
    if is_labels and any(name.lower().endswith(".txt") for name in files):
        return True
    if beside and any(
        f"{recognising.stem(n)}.txt" in files for n in files if vocabulary.names_an_image(n)
    ):
        return True
    inner = recognising.folders_in(spec, folder) if depth else []
    usual = [n for n in inner if n == "labels" or vocabulary.folder_split(n) or beside]
    return any(_has_text(spec, storage.join(folder, n), depth - 1, beside) for n in usual[:20])


def _ends(path: str) -> list[str]:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[at:]) for at in range(len(parts))]


def _without_splits(path: str) -> str:
    *folders, name = path.split("/")
    return "/".join([*("*" if vocabulary.folder_split(f) else f for f in folders), name])


def _swapped(path: str, old: str, new: str) -> str:
    before, found, after = f"/{path}".rpartition(f"/{old}/")
    return f"{before}/{new}/{after}"[1:] if found else ""


def _text_of(image: str, beside: bool) -> str:
    """Without its extension."""
    return recognising.stem(image if beside else _swapped(image, "images", "labels"))


def _shape(words: list[str], names: dict[int, str], points: tuple[int, int]) -> Shape:
    name = "?"
    try:
        id_, *rest = numbers(words)
        if id_ != int(id_) or id_ < 0 or (names and id_ not in names):
            raise ValueError
        name, (count, each) = names.get(int(id_), str(int(id_))), points
        if len(rest) == 4 or (count and len(rest) == 4 + count * each):
            box = box_formats.to_corners("center_xywh", *rest[:4])
            return Shape(name, box, points=_points(rest[4:], each))
        if count or len(rest) < 6 or len(rest) % 2:
            raise ValueError
    except ValueError:
        return Shape.unreadable(name, " ".join(words))
    return Shape(name, regions.bounds([rest]), regions.spell([rest]))


def _points(values: list[float], each: int) -> tuple[Any, ...]:
    """Without a visibility, a point is unmarked if it's at the corner or before it."""
    pairs = list(zip(values[::each], values[1::each], strict=True))
    seen = values[2::3] if each == 3 else [2.0 * (min(p) >= 0 and max(p) > 0) for p in pairs]
    return tuple(v for point, one in zip(pairs, seen, strict=True) for v in (*point, one))
