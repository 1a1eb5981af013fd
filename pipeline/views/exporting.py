"""Records back to image files, with a table or a COCO file that converts again."""

import functools
import itertools
import json
import re
import sqlite3
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations.spatial import regions
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import rows, spreadsheet
from foldpack.records.format.manifest import FLOAT, Manifest
from foldpack.records.images.formats import identify
from foldpack.records.images.geometry import Size
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.roles import texts
from foldpack.records.reading.unpacking import index_rows
from foldpack.views.stored import Subject

TABLE, CLASS_NAMES, COCO_FILE = "labels.csv", "class_names.json", "annotations.json"
_UNCLASSED, _UNLABELLED, _MASKS = "images", "test_images", "masks"
_SOURCE_IDS = ("source_id", "image/source_id")
_NEW_FOLDER = "  give a new folder as --output"
_OWN_COLUMNS = ("image", "label", "fold", "split", "group", "original_name", "copy_of")
Entry = dict[str, Any]
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
# These starts would hide the file, pass for a flag, or run as a formula in the labels table.
_UNSAFE_START = re.compile(r"^[.\s=+\-@'~]+")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|__MACOSX)(\.|$)", re.IGNORECASE)
_LONGEST = 180  # bytes, which leaves room for a number, an extension and a temporary suffix
_EXTENSIONS = {
    "jpeg": (".jpg", ".jpeg", ".jfif"),
    "tiff": (".tif", ".tiff"),
    "dicom": (".dcm", ".dicom"),
    "heic": (".heic", ".heif"),
    "ppm": (".ppm", ".pgm", ".pbm"),
    **{name: (f".{name}",) for name in ("png", "webp", "gif", "bmp", "avif")},
}
_decomposed = functools.partial(unicodedata.normalize, "NFKD")


def export(subject: Subject, folder: str, augmented: bool = False) -> "Export":
    reader, manifest = subject.reader, subject.manifest
    reader.require_images()
    if augmented and not (manifest and manifest.augmented):
        raise InputError(
            f"{storage.shown(subject.path)} has no balancing copies\n"
            "  drop --augmented, or make some with convert --balance"
        )
    storage.check_writable(folder)
    if any(storage.children(folder)):
        raise InputError(f"{storage.shown(folder)} isn't empty\n{_NEW_FOLDER}")
    at = functools.partial(storage.join, subject.path)
    shards = manifest.shards if manifest else ()
    copies = manifest.augmented if manifest and augmented else ()
    extra = [at(shard.file) for shard in shards if names.extra_ties(shard.split) is not None]
    paths = [path for path in reader.paths if path not in extra]
    done = Export(subject, folder, paths + [at(shard.file) for shard in copies])
    if manifest and extra:  # a source of their own, so that they're never validated on
        more = Export(subject, storage.join(folder, names.EXTRA), extra)
        done.files += more.files
        done.problems += more.problems
        done.flags += ["--extra", storage.shown(more.table)]
        if (duplicates := manifest.options.folds.duplicates) != "off":  # which tie them to folds
            done.flags += ["--duplicates", duplicates]
    if done.flags and manifest and manifest.options.images.bit_depth == 16:
        done.flags += ["--bit-depth", "16", "--encoding", "png"]
    return done


class Export:
    """Writes some files' records. `flags` convert its `table` again."""

    def __init__(self, subject: Subject, folder: str, paths: list[str]) -> None:
        self.table, self.files = storage.join(folder, TABLE), 0
        self.flags, self.problems = list[str](), list[str]()
        self._subject, self._reader, self._folder = subject, subject.reader, folder
        self._manifest = manifest = subject.manifest if subject.version else None
        self._kind = subject.version.annotation if subject.version else annotations.ONE_CLASS
        self._has_labels = any(self._reader.roles(path).label for path in self._reader.paths)
        self._names = FileNames()
        for taken in (TABLE, CLASS_NAMES, _UNLABELLED, COCO_FILE, names.EXTRA):
            self._names.claim(taken)
        self._coco = CocoFiles(manifest if self._kind.spatial else None)
        self._has_masks = self._has_tests = False
        self._folders: dict[str | None, str] = {}
        self._class_names: dict[str, str] = {}
        self._labels: list[tuple[str, ...]] = []
        self._cells: dict[str, list[str]] = defaultdict(list)
        shards = (*manifest.shards, *manifest.augmented) if manifest else ()
        column = index_rows(subject.path, shards, ["group"])["group"].to_pylist() if shards else ()
        groups, at = iter(column), functools.partial(storage.join, subject.path)
        self._groups = {at(s.file): list(itertools.islice(groups, s.records)) for s in shards}
        files = self._all_files(paths)
        for _ in storage.overlapped(self._write, files, folder, lambda file: len(file[1])):
            pass
        if self._cells:
            self._write_table()

    def _write(self, file: tuple[str, bytes]) -> str:
        if not storage.write_new(path := storage.join(self._folder, file[0]), file[1]):
            raise InputError(f"{storage.shown(path)} appeared during the export\n{_NEW_FOLDER}")
        return storage.shown(path)

    def _all_files(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            try:
                for record in self._reader.records(path):
                    try:
                        yield from self._files(record)
                        self.files += 1
                    except (images.BadImage, ValueError) as error:
                        self.problems.append(f"{record.place}: {error}")
            except DamageError as error:
                self.problems.append(str(error))

    def _files(self, record: foreign.Record) -> Iterator[tuple[str, bytes]]:
        data = record.image_file()
        name = record.name or f"{storage.name(record.path).split('.')[0]}-{record.number:06d}"
        stem, extension = stem_and_extension(name, identify(data))
        if self._has_labels and record.roles.label not in record.features:
            self._has_tests = True
            yield self._names.claim(f"{_UNLABELLED}/{stem}", extension), data
            return
        file = self._names.claim(f"{self._class_folder(record)}/{stem}", extension)
        row = self._row(record)
        if shapes := self._subject.shapes(record):
            fold = names.fold_number(row["split"])
            entry = {"split": row["split"]} if fold is None else {"fold": str(fold)}
            entry |= {"file_name": file, "group": row["group"], "original_name": record.name}
            own_id = [id_ for key in _SOURCE_IDS for id_ in texts(record.features, key)]
            self._coco.add("", entry, data, shapes, *own_id[:1])
        if shapes and shapes.mask:
            self._has_masks = True
            stem = file.removeprefix(f"{_UNCLASSED}/").rpartition(".")[0]
            yield f"{_MASKS}/{stem}.png", shapes.mask
        # Not `labels` where they are numbers, of which two may be equal.
        are_numbers = self._manifest and not self._kind.has_classes
        parts = texts(record.features, record.roles.label) if are_numbers else record.labels
        self._labels.append(tuple(parts))
        if not self._kind.continuous:
            self._class_names.update(record.labels)
        for column, cell in {"image": file, **row}.items():
            self._cells[column].append(cell)
        yield file, data

    def _row(self, record: foreign.Record) -> dict[str, str]:
        split, manifest = self._reader.split_of(record), self._manifest

        def own(name: str) -> str:
            feature = manifest.schema.get(name) if manifest else None
            return "".join(texts(record.features, feature.key_in(split))) if feature else ""

        # An extra row's split follows from what it's tied to.
        home = "" if manifest and names.extra_ties(split) is not None else names.home(split)
        groups = self._groups.get(record.path, [])[record.number : record.number + 1]
        row = {"split": home, "group": "".join(filter(None, groups)), "original_name": record.name}
        kept = manifest.options.source.keep_columns if manifest else ()
        row |= {name: own(name) for name in kept if name not in _OWN_COLUMNS}
        return row | {"copy_of": own("source_name")}

    def _class_folder(self, record: foreign.Record) -> str:
        labels = record.labels
        stored = record.features.get(record.roles.label or "")
        measured = stored and stored.dtype == FLOAT and any("." in label for label in labels)
        if not self._manifest and self._kind.exclusive and stored:
            of_classes = annotations.ONE_CLASS if len(labels) == 1 else annotations.MULTI_LABEL
            self._kind = annotations.REGRESSION if measured else of_classes
        classed = len(labels) == 1 and not measured and (self._kind.exclusive or not self._manifest)
        label = next(iter(labels)) if classed else None
        if label not in self._folders:
            wanted = _UNCLASSED if label is None else safe_name(labels[label])
            self._folders[label] = self._names.claim(wanted)
        return self._folders[label]

    def _write_table(self) -> None:
        inside = functools.partial(storage.join, self._folder)
        table, flags = pd.DataFrame(self._cells, dtype=rows.TEXT), self.flags
        if self._has_masks and not any(self._cells["split"]):
            self.table = self._folder  # --extra finds masks only beside the images
            return
        if self._coco.images:
            self._write((COCO_FILE, "".join(self._coco.text([""], self._category_ids())).encode()))
        is_coco = self._kind.spatial and not self._has_masks
        if self._manifest and self._has_masks:
            flags += ["--masks", storage.shown(inside(_MASKS)), "--mask-values", "ids"]
            self._write_class_names(dict(enumerate(self._manifest.classes)))
        elif self._has_labels and not is_coco:
            spelled = self._spellings() if self._kind.has_classes else {}
            cells = [self._kind.cell_of([spelled.get(x, x) for x in one]) for one in self._labels]
            table.insert(1, "label", cells)
        table, splits = table.loc[:, (table != "").any()], set(self._cells["split"])
        flags += ["--label-kind", (self._kind if self._has_labels else annotations.UNLABELLED).name]
        if "group" in table:
            flags += ["--group-column", "group"]
        if len(splits) == 1 and not self._manifest:  # a file called train, say, has no folds
            table = table.drop(columns="split", errors="ignore")
        elif folds := {s: str(fold) for s in splits if (fold := names.fold_number(s)) is not None}:
            table = table.replace({"split": folds}).rename(columns={"split": "fold"})
            flags += ["--fold-column", "fold"]
        if self._has_tests and "test" not in splits:
            flags += ["--test-images", storage.shown(inside(_UNLABELLED))]
        if is_coco:
            self.table = inside(COCO_FILE)
            return
        if "split" in table:
            flags += ["--split-column", "split"]
        if kept := [name for name in table.columns if name not in _OWN_COLUMNS]:
            flags += ["--image-column", "image", "--keep-columns", ",".join(kept)]
            flags += ["--label-column", "label"] if "label" in table else []
        self._write((TABLE, spreadsheet.to_csv(table)))

    def _category_ids(self) -> dict[int, int]:
        """Those that a COCO source gave its classes, if they are unique."""
        if not (self._manifest and self._kind.spatial):
            return {}
        labels, own = self._manifest.class_labels, self._manifest.legend.category_ids
        keeps = len({own[label] for label in labels if label in own}) == len(labels)
        return {id_: own[label] if keeps else id_ + 1 for id_, label in enumerate(labels)}

    def _spellings(self) -> dict[str, str]:
        """How the table spells each stored label. A side file keeps what that leaves out."""
        classes = self._manifest.classes if self._manifest else ()
        by_id = {str(id_): name for id_, name in enumerate(classes)} or self._class_names
        by_name = len(set(classes)) == len(by_id) and not all(map(str.isdecimal, classes))
        if any(label != name for label, name in by_id.items()):
            self._write_class_names(classes if by_name else by_id)
        return by_id if by_name else {}

    def _write_class_names(self, classes: object) -> None:
        path = self._write((CLASS_NAMES, json.dumps(classes, indent=1).encode()))
        self.flags += ["--class-names", path]


class CocoFiles:
    """Takes images one by one, each into a part, and then gives a file of any of those parts."""

    def __init__(self, manifest: Manifest | None) -> None:
        self.images, self._names = 0, dict(enumerate(manifest.classes if manifest else ()))
        self._keypoints = manifest.legend.keypoints if manifest else ()
        self._held = temporary_table(self, "images (part, own_id, image, objects)")
        self._held.execute("CREATE INDEX parts ON images (part)")

    def add(
        self, part: str, entry: Entry, image: bytes, shapes: StoredShapes | None, own_id: str = ""
    ) -> None:
        self.images += 1
        height, width = images.dimensions(image)[:2]
        if shapes:
            self._names.update(zip(shapes.labels.tolist(), shapes.names, strict=True))
        about = {key: v for key, v in (entry | {"width": width, "height": height}).items() if v}
        texts = map(json.dumps, (about, coco_objects(shapes, (width, height)) if shapes else []))
        number = int(own_id) if re.fullmatch(r"[0-9]{1,18}", own_id) else None
        self._held.execute("INSERT INTO images VALUES (?, ?, ?, ?)", (part, number, *texts))

    def text(self, parts: Sequence[str], category_ids: Mapping[int, int]) -> Iterator[str]:
        """In pieces. Images keep the ids that their source gave them, if those are unique."""
        points = {"keypoints": self._keypoints} if self._keypoints else {}
        ids = {id_: category_ids.get(id_, id_) for id_ in sorted(self._names)}
        classes = [{"id": ids[id_], "name": self._names[id_], **points} for id_ in ids]
        unique = self._held.execute("SELECT count(DISTINCT own_id) = count(*) FROM images")
        key = "own_id" if unique.fetchone()[0] else "rowid"

        def read(column: str) -> Iterator[tuple[int, Any]]:
            text = f"SELECT {key}, {column} FROM images WHERE part = ? ORDER BY rowid"
            for part in parts:
                yield from ((id_, json.loads(one)) for id_, one in self._held.execute(text, [part]))

        yield f'{{"info": {{}}, "categories": {json.dumps(classes)}, "images": ['
        for at, (id_, image) in enumerate(read("image")):
            yield f"{',' if at else ''}\n{json.dumps({'id': id_, **image})}"
        yield '], "annotations": ['
        found = ((id_, one) for id_, some in read("objects") for one in some)
        for at, (id_, one) in enumerate(found):
            one |= {"id": at + 1, "image_id": id_, "category_id": ids[one["category_id"]]}
            yield f"{',' if at else ''}\n{json.dumps(one)}"
        yield "]}\n"


def coco_objects(shapes: StoredShapes, size: Size) -> list[Entry]:
    """COCO's annotations of one image, without their ids."""
    labels = shapes.labels.tolist()
    if shapes.boxes is None:  # as in COCO-Stuff: all the pixels of a class are one object
        mask = regions.from_png(shapes.mask or b"")
        runs = [regions.of_bitmap(mask == label) for label in labels]
        corners = np.reshape([regions.bounds(one) for one in runs], (-1, 4))
    else:
        runs = [regions.of_bitmap(regions.from_png(png) > 0) for png in shapes.masks or ()]
        corners = shapes.boxes.astype(float) * (*size, *size)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3).tolist()
    found = []
    for at, (label, box) in enumerate(zip(labels, boxes, strict=True)):
        area = regions.area(runs[at]) if runs else box[2] * box[3]
        one = {
            "category_id": label,
            "bbox": box,
            "area": round(shapes.area[at] if shapes.area else area, 3),
            "iscrowd": shapes.is_crowd[at] if shapes.is_crowd else 0,
        }
        if runs:
            one["segmentation"] = {"size": runs[at].size, "counts": runs[at].counts}
        if shapes.keypoints is not None:
            points = (shapes.keypoints[at].astype(float) * (*size, 1)).round(3).tolist()
            one["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
            one["num_keypoints"] = sum(seen > 0 for *_, seen in points)
        found.append(one)
    return found


def safe_name(text: str) -> str:
    """Text from a record as one part of a path, on any disk."""
    text = _UNSAFE_START.sub("_", _UNSAFE.sub("_", unicodedata.normalize("NFC", text)))
    text = text.encode(errors="replace")[:_LONGEST].decode(errors="ignore")
    text = re.sub(r"[.\s]+$", "", text)
    return f"_{text}" if not text or _RESERVED.match(text) else text


def stem_and_extension(name: str, format_name: str) -> tuple[str, str]:
    """Split an id's last part, so that the extension tells the truth about the bytes."""
    base = re.split(r"[/\\]", name)[-1]
    stem, dot, end = base.rpartition(".")
    extension, fitting = (dot + end).lower(), _EXTENSIONS[format_name]
    if not any(extension in known for known in _EXTENSIONS.values()):
        stem = base
    return safe_name(stem), dot + end if extension in fitting else fitting[0]


def temporary_table(owner: object, declaration: str) -> sqlite3.Connection:
    """With no path, SQLite spills to a temporary file, so memory doesn't grow with the rows."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.execute(f"CREATE TABLE {declaration}")
    return database


class FileNames:
    """Hands out names that differ even where case and accents' spelling don't count."""

    def __init__(self) -> None:
        self._taken = temporary_table(self, "names (name TEXT PRIMARY KEY, n) WITHOUT ROWID")

    def claim(self, stem: str, extension: str = "") -> str:
        name = wanted = stem + extension
        number = self._count(wanted)
        while number > 1 and self._count(name := f"{stem}-{number}{extension}") > 1:
            number = self._count(wanted)
        return name

    def _count(self, name: str) -> int:
        """Note a claim to the name, and return how many there have been."""
        # Upper case first, as Windows compares: there a dotless i equals a dotted one.
        key = [_decomposed(_decomposed(name).upper().casefold())]
        claim = "INSERT INTO names VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET n = n + 1"
        self._taken.execute(claim, key)
        (claims,) = self._taken.execute("SELECT n FROM names WHERE name = ?", key).fetchone()
        return int(claims)
