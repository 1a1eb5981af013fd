"""YOLO: a text file for each image, with boxes, polygons or poses, and perhaps a data.yaml."""

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import PurePosixPath
from typing import Self

import msgspec
import yaml

from foldpack.planning.sources.annotated import layouts, yolo_lines
from foldpack.planning.sources.annotated.figures import mirrored_by_name
from foldpack.planning.sources.annotated.layouts import Drawn, PairedSource
from foldpack.planning.sources.annotated.source import AnnotatedImage, Contents
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage, vocabulary
from foldpack.records.annotations.spatial.drawing import Drawing
from foldpack.records.annotations.spelling import canonical
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Legend
from foldpack.records.images import BadImage
from foldpack.records.wording import listed

_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")
_LARGEST_YAML = 1 << 20

_Pair = tuple[str, str, str]  # an image, its split, and its text file or a blank
Places = str | list[str] | None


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


class YoloSource(PairedSource):
    title = "YOLO's format"
    lists_names = True

    @classmethod
    def is_own_file(cls, path: str) -> bool:
        text = layouts.start_of(path, (".yaml", ".yml"), _LARGEST_YAML)
        return b"names" in text or b"nc:" in text

    @classmethod
    def find(cls, spec: SourceSpec) -> Self | None:
        if not spec.is_folder:
            return None
        names = storage.children(spec.path).files
        found = [n for n in names if cls.is_own_file(storage.join(spec.path, n)) and n[0] != "."]
        found = [name for name in found if layouts.stem(name) == "data"] or found
        beside = bool(found or set(names) & set(_CLASS_LISTS)) or spec.asks_for_shapes
        if not _has_text(spec, spec.path, 3 if found else 2, beside):
            return None
        if layouts.has_classes_of_its_own(spec, not (found or "obj.names" in names)):
            return None
        if len(found) > 1:
            raise InputError(f"{spec.shown} holds {listed(found)}: give one as the source")
        return cls(spec, tuple(storage.join(spec.path, name) for name in found))

    @property
    def folder(self) -> str:
        return self.spec.path if self.spec.is_folder else self.spec.images_root

    @property
    def file(self) -> str:
        """The settings, such as data.yaml, if there are any."""
        return "".join(self.files)

    def without_annotation(self, scanned: Contents) -> list[AnnotatedImage]:
        return []  # `paired` has them, since YOLO calls them backgrounds

    def check(self) -> None:
        given = self.spec.options.source.images
        if given and (given != self.folder or not _has_text(self.spec, given, 2, beside=True)):
            raise InputError(
                "YOLO's images lie beside their labels\n"
                "  drop --images, or give it the folder of both, with data.yaml as the source"
            )
        self._legend()
        super().check()

    @cached_property
    def _settings(self) -> _Settings:
        if not self.file:
            texts = (name for name in storage.children(self.folder).files if name.endswith(".txt"))
            lists = {vocabulary.usual_split(name[:-4]): name for name in texts}  # Darknet's
            return _Settings([], "", lists.get("train"), lists.get("val"), test=lists.get("test"))
        try:
            text = storage.read(self.file, 0, _LARGEST_YAML)
            given = yaml.load(text, yaml.BaseLoader)  # which builds only text, lists and maps
            given = {key: value for key, value in given.items() if value not in ("", "null", "~")}
            return msgspec.convert(given, _Settings, strict=False)
        except (yaml.YAMLError, ValueError, AttributeError, RecursionError) as error:
            problem = f"{storage.shown(self.file)} can't be read as YOLO's settings"
            raise InputError(f"{problem}\n  {' '.join(str(error).split())}") from None

    def _legend(self) -> Legend:
        settings = self._settings
        (count, each), given = settings.kpt_shape, settings.kpt_names
        if not 0 <= count <= 10_000 or each not in (2, 3):
            raise InputError(f"kpt_shape of {self.file} must be a count, and then 2 or 3")
        if settings.flip_idx and sorted(settings.flip_idx) != list(range(count)):
            raise InputError(f"flip_idx of {self.file} must list each of {count} keypoints once")
        names = next(iter(given.values()), []) if isinstance(given, dict) else given
        names = names if len(names) == count else list(map(str, range(count)))
        return Legend(tuple(names), settings.flip_idx or mirrored_by_name(names))

    def folders(self) -> list[str]:
        return [self.folder]

    def paired(self) -> Contents:
        """An entry's `hint` has the names of the classes, by the ids in its text file."""
        flag, full = self.spec.options.source.unannotated, partial(storage.join, self.folder)
        contents = self.contents(self.folder)
        images = [name for name in contents.images.tolist() if "." in storage.name(name)]
        places, lists, files = self._places(images)
        class_lists = [name for name in contents.others if storage.name(name) in _CLASS_LISTS]
        files += map(full, class_lists)
        scanned = Contents(self.folder, files=files, legend=self._legend())
        others = (name for name in contents.others if name.lower().endswith(".txt"))
        texts = {_key(name): name for name in others if full(name) not in files}
        beside = not any("labels" in key.split("/") for key in texts)
        named, strays = {*places.values(), *lists.values()}, set(texts.values())
        homes = tuple(map(_without_splits, {*places, *(f"{storage.parent(n)}/" for n in lists)}))
        pairs = []
        for name in images:
            said = lists.get(name) or places.get(max(filter(name.startswith, places), default=""))
            split, keys = said or vocabulary.split_in(name), _text_keys(name)
            strays.discard(text := next(filter(None, map(texts.get, keys)), ""))
            if not (text or said or beside or len(keys) > 1):
                continue
            # Exports often leave a split's folder out of their settings, or misspell it.
            is_sibling = split and split not in named and _without_splits(name).startswith(homes)
            if said or not named or is_sibling:
                pairs.append((name, split, text))
            else:
                scanned.leave_out(full(name), [full(text)] if text else [])
        if not pairs and not scanned.unused:
            raise InputError(
                f"{storage.shown(self.folder)} has no images with YOLO's text files\n"
                "  if data.yaml lies apart from them, give the folder of both as --images"
            )
        if not flag:
            self._check_texts(pairs, sorted(strays), beside)
        is_competition = not any(text and split == "test" for _, split, text in pairs)
        # A text file whose image is missing is a row too, to be rejected.
        for text in sorted(text for text in strays if "labels" in text.split("/")[:-1]):
            name = layouts.stem("/images/".join(f"/{text}".rsplit("/labels/", 1))[1:])
            if not named or _without_splits(name).startswith(homes):
                pairs.append((name, vocabulary.split_in(name), text))
        names_in = self._class_lists(class_lists)
        for name, split, text in pairs:
            if text:
                names = names_in(PurePosixPath(text).parent, PurePosixPath(name).parent)
                scanned.entries.append(AnnotatedImage(name, split, [full(text)], names))
            elif (is_test := is_competition and split == "test") or flag != "skip":
                scanned.entries.append(AnnotatedImage(name, split, None if is_test else ()))
        used = {id(entry.hint): entry.hint for entry in scanned.entries if entry.hint}.values()
        classes = (name for one in (_by_id(self._settings.names), *used) for name in one.values())
        scanned.classes = tuple(dict.fromkeys(classes))
        val, splits = self._settings.val or self._settings.valid, {p.split for p in scanned.entries}
        if val not in (None, self._settings.train) and "val" not in splits:
            scanned.warnings = (f"the split val is left out, since {val} has no images of its own",)
        return scanned

    def _check_texts(self, pairs: list[_Pair], strays: list[str], beside: bool) -> None:
        """Refuse to take images for backgrounds when their text files seem only to be elsewhere."""
        lacking = {layouts.stem(storage.name(n)): n for n, _, text in pairs if not text}
        if lost := [text for text in strays if layouts.stem(storage.name(text)) in lacking]:
            image = lacking[layouts.stem(storage.name(lost[0]))]
            folder = storage.shown(storage.parent(storage.join(self.folder, lost[0])))
            raise InputError(
                f"{folder} has text files for images that have none where YOLO looks, such as "
                f"{image}\n  move {lost[0]} to {_text_keys(image)[-beside]}.txt, and the others "
                "likewise; or if those images show no object, give --unannotated empty"
            )
        covered = {"test", *(split for _, split, text in pairs if text)}
        if bare := {split for _, split, _ in pairs} - covered:
            example = next(name for name, split, _ in pairs if split in bare)
            raise InputError(
                f"no image of {listed(sorted(bare - {''})) or storage.shown(self.folder)} has a "
                f"text file, such as {_text_keys(example)[-beside]}.txt\n"
                "  add them, or say what that means with --unannotated empty or skip"
            )

    def _class_lists(self, files: list[str]) -> Callable[..., dict[int, str]]:
        """A tool such as LabelImg numbers each folder's classes by a list that it leaves there."""
        stated, lists = _by_id(self._settings.names), {}
        for file in sorted(files, key=lambda name: (-_CLASS_LISTS.index(storage.name(name)), name)):
            lines = layouts.read_lines(storage.join(self.folder, file), self.spec)
            lists[PurePosixPath(file).parent] = file, _by_id(lines)
        variants = {tuple(names.values()) for _, names in lists.values()}

        @cache
        def names_in(*folders: PurePosixPath) -> dict[int, str]:
            near = [*folders, *(above for folder in folders for above in folder.parents)]
            file, own = next(filter(None, map(lists.get, near)), ("", {}))
            if not file and not stated and len(variants) > 1:
                raise InputError(
                    f"the lists of classes in {storage.shown(self.folder)} differ, and "
                    f"{folders[0]} has none\n  give it its own classes.txt"
                )
            if any(stated.get(n) != name and name in stated.values() for n, name in own.items()):
                raise InputError(
                    f"{file} and {storage.shown(self.file)} number the classes differently\n"
                    "  delete whichever the lines don't follow: that list, or the settings' names"
                )
            return stated or own or next((names for _, names in lists.values()), {})

        return names_in

    def drawing(self, entry: AnnotatedImage) -> Drawn:
        """It's tallied by the forms of its lines."""
        if not entry.files:
            return Drawing(relative=True), ()
        data = storage.read(path := entry.files[0], 0, self.spec.options.limits.max_file_size)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            why = f"{storage.relative(path, self.folder)} isn't text in UTF-8"
            raise BadImage("corrupt", why) from None
        shapes, forms = yolo_lines.read(text, entry.hint, self._settings.kpt_shape)
        if shapes and not forms:
            layouts.refuse_other_tool(path, data)
        return Drawing(shapes, relative=True), forms

    def joined(self, scans: Sequence[Contents]) -> Contents:
        whole, kind = super().joined(scans), self.spec.stated_shapes
        shown = storage.shown(self.file or self.folder)
        of_polygons = bool(kind and kind.has_regions)
        yolo_lines.check(whole.tally, self._settings.kpt_shape, shown, of_polygons)
        return whole

    def _places(self, images: list[str]) -> tuple[dict[str, str], dict[str, str], list[str]]:
        """The split of each folder that data.yaml names and of each image that it lists; the lists.

        Its paths are often another machine's, so the longest end of each that is here counts.
        """
        settings, known = self._settings, set(images)
        folders = {name[: at + 1] for name in images for at, c in enumerate(name) if c == "/"}
        places: dict[str, str] = {}
        lists: dict[str, str] = {}
        read: list[str] = []
        given = settings.train, settings.val or settings.valid, settings.test
        for split, paths in zip(("train", "val", "test"), given, strict=True):
            for path in [paths] if isinstance(paths, str) else paths or []:
                ends = _ends(posixpath.join(settings.path, path))
                if not path.endswith(".txt"):
                    # The end `images` of ../test/images isn't the folder of all the images.
                    own = vocabulary.split_in("/".join([*_ends(path)[:1], ""]))
                    fits = (f"{e}/" for e in ends if own in ("", vocabulary.split_in(f"{e}/")))
                    if place := next((place for place in fits if place in folders), None):
                        places.setdefault(place, split)
                    continue
                files = (storage.join(self.folder, end) for end in ends)
                if not (file := next(filter(storage.stat, files), None)):
                    raise InputError(f"{self.file} names {path}, which isn't in its folder")
                lists = dict.fromkeys(self._listed(file, known), split) | lists
                read.append(file)
        return places, lists, read

    def _listed(self, file: str, images: set[str]) -> list[str]:
        """By the ends of their paths, or if the folders were renamed, by names that are unique."""
        lines = layouts.read_lines(file, self.spec)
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


def _by_id(names: list[str] | dict[int, str]) -> dict[int, str]:
    given = names if isinstance(names, dict) else dict(enumerate(names))
    found = {id_: canonical(given[id_]) or str(id_) for id_ in sorted(given)}
    are_distinct = len(set(found.values())) == len(found)
    return found if are_distinct else {id_: f"{name} ({id_})" for id_, name in found.items()}


def _has_text(spec: SourceSpec, folder: str, depth: int, beside: bool) -> bool:
    """Whether there is a folder `labels` of text files, or with `beside`, one beside an image."""
    files = set(storage.children(folder).files)
    top = spec.path if spec.is_folder else spec.images_root
    is_labels = "labels" in storage.relative(folder, top).lower().split("/")
    stems = (layouts.stem(name) for name in files if vocabulary.names_an_image(name))
    if is_labels and any(name.lower().endswith(".txt") for name in files):
        return True
    if beside and any(f"{stem}.txt" in files for stem in stems):
        return True
    inner = spec.folders_in(folder) if depth > (-3 if is_labels else 0) else []
    usual = [n for n in inner if n.lower() == "labels" or vocabulary.folder_split(n)]
    usual = inner if beside or is_labels else usual
    return any(_has_text(spec, storage.join(folder, n), depth - 1, beside) for n in usual[:20])


def _ends(path: str) -> list[str]:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[at:]) for at in range(len(parts))]


def _without_splits(path: str) -> str:
    *folders, name = path.split("/")
    return "/".join([*("*" if vocabulary.folder_split(f) else f for f in folders), name])


def _key(text: str) -> str:
    """A text file's path without its extension, however its folder of labels is capitalised."""
    *folders, name = layouts.stem(text).split("/")
    return "/".join([*("labels" if f.lower() == "labels" else f for f in folders), name])


def _text_keys(image: str) -> list[str]:
    """Where its text file may be: under labels in place of any one images, or else beside it."""
    parts = _key(image).split("/")
    places = [at for at, folder in enumerate(parts[:-1]) if folder.lower() == "images"]
    swapped = ([*parts[:at], "labels", *parts[at + 1 :]] for at in reversed(places))
    return list(map("/".join, [*swapped, parts]))
