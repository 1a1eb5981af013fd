"""Records back to image files, with a table that converts again."""

import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import rows, spreadsheet
from foldpack.records.format.schema import FLOAT
from foldpack.records.images.formats import identify
from foldpack.records.reading import foreign
from foldpack.records.reading.access import index_rows
from foldpack.records.reading.foreign.roles import texts
from foldpack.views import filenames
from foldpack.views.coco_export import COCO_FILE, CocoFile
from foldpack.views.stored import Subject, shapes_of

TABLE, CLASS_NAMES = "labels.csv", "class_names.json"
_UNCLASSED, _UNLABELLED, _MASKS = "images", "test_images", "masks"
_OWN_COLUMNS = ("image", "label", "fold", "split", "group", "original_name", "copy_of")


@dataclass
class Exported:
    table: str  # the path to convert again
    files: int = 0
    flags: list[str] = field(default_factory=list)  # that convert the table again
    problems: list[str] = field(default_factory=list)


def export(subject: Subject, folder: str, augmented: bool = False) -> Exported:
    reader, manifest = subject.reader, subject.manifest
    reader.require_images()
    if augmented and not (manifest and manifest.augmented):
        raise InputError(
            f"{storage.shown(subject.path)} has no balancing copies\n"
            "  drop --augmented, or make some with convert --balance"
        )
    storage.check_writable(folder)
    if any(storage.children(folder)):
        raise InputError(f"{storage.shown(folder)} isn't empty\n  give a new folder as --output")
    at = functools.partial(storage.join, subject.path)
    shards = manifest.shards if manifest else ()
    copies = manifest.augmented if manifest and augmented else ()
    extra = [at(shard.file) for shard in shards if names.extra_ties(shard.split) is not None]
    paths = [path for path in reader.paths if path not in extra]
    done = _Export(subject, folder).run(paths + [at(shard.file) for shard in copies])
    if manifest and extra:  # a source of their own, so that they're never validated on
        more = _Export(subject, storage.join(folder, names.EXTRA)).run(extra)
        done.files += more.files
        done.problems += more.problems
        done.flags += ["--extra", storage.shown(more.table)]
        if (duplicates := manifest.options.folds.duplicates) != "off":  # which tie them to folds
            done.flags += ["--duplicates", duplicates]
    if done.flags and manifest and manifest.options.images.bit_depth == 16:
        done.flags += ["--bit-depth", "16", "--encoding", "png"]
    return done


def _write(file: tuple[str, bytes]) -> None:
    if not storage.write_new(*file):
        raise InputError(
            f"{storage.shown(file[0])} appeared during the export\n  give a new folder as --output"
        )


class _Export:
    def __init__(self, subject: Subject, folder: str) -> None:
        self.result = Exported(storage.join(folder, TABLE))
        self._reader, self._folder = subject.reader, folder
        self._manifest = manifest = subject.indexed
        self._kind = annotations.named(manifest.label_kind) if manifest else annotations.ONE_CLASS
        self._has_labels = any(self._reader.roles(path).label for path in self._reader.paths)
        self._kept = manifest.options.source.keep_columns if manifest else ()
        self._names = filenames.Names()
        self._coco = CocoFile(subject.manifest if self._kind.spatial else None)
        self._has_masks = False
        for taken in (TABLE, CLASS_NAMES, _UNLABELLED, COCO_FILE, names.EXTRA):
            self._names.claim(taken)
        self._folders: dict[str | None, str] = {}
        self._class_names: dict[str, str] = {}
        self._labels: list[tuple[str, ...]] = []
        self._cells: dict[str, list[str]] = {}
        self._unlabelled = 0
        shards = (*manifest.shards, *manifest.augmented) if manifest else ()
        groups = iter(index_rows(subject.path, shards, ["group"])["group"] if shards else ())
        self._groups = {  # of each shard's records
            storage.join(subject.path, s.file): [
                g.as_py() or "" for g in itertools.islice(groups, s.records)
            ]
            for s in shards
        }

    def run(self, paths: list[str]) -> Exported:
        files = self._all_files(paths)
        for _ in storage.overlapped(_write, files, self._folder, lambda file: len(file[1])):
            pass
        self._write_table()
        return self.result

    def _all_files(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            try:
                for record in self._reader.records(path):
                    try:
                        yield from self._files(record)
                        self.result.files += 1
                    except (images.BadImage, ValueError) as error:
                        self.result.problems.append(f"{record.place}: {error}")
            except DamageError as error:
                self.result.problems.append(str(error))

    def _files(self, record: foreign.Record) -> Iterator[tuple[str, bytes]]:
        data = record.image_file()
        name = record.name or f"{storage.name(record.path).split('.')[0]}-{record.number:06d}"
        stem, extension = filenames.stem_and_extension(name, identify(data))
        if self._has_labels and record.roles.label not in record.features:
            self._unlabelled += 1
            file = self._names.claim(f"{_UNLABELLED}/{stem}", extension)
        else:
            file = self._names.claim(f"{self._class_folder(record)}/{stem}", extension)
            if shapes := shapes_of(record, self._reader):
                yield from self._add_shapes(record, file, data, shapes)
            self._add_row(record, file)
        yield storage.join(self._folder, file), data

    def _add_shapes(
        self, record: foreign.Record, file: str, data: bytes, shapes: StoredShapes
    ) -> Iterator[tuple[str, bytes]]:
        height, width = images.dimensions(data)[:2]
        keys = ("source_id", "image/source_id")
        number = next((found for key in keys for found in texts(record.features, key)), "")
        split = self._split(record)
        fold = names.fold_number(split)
        about = {"split": split} if fold is None else {"fold": str(fold)}
        about["group"] = self._group(record)
        self._coco.add(file, (width, height), number, shapes, original_name=record.name, **about)
        if shapes.mask:
            self._has_masks = True
            stem = file.removeprefix(f"{_UNCLASSED}/").rpartition(".")[0]
            yield storage.join(self._folder, f"{_MASKS}/{stem}.png"), shapes.mask

    def _split(self, record: foreign.Record) -> str:
        """Blank for an extra row, whose split follows from what it's tied to."""
        split = self._reader.split_of(record)
        return names.home(split) if names.extra_ties(split) is None or not self._manifest else ""

    def _group(self, record: foreign.Record) -> str:
        return "".join(self._groups.get(record.path, ())[record.number : record.number + 1])

    def _class_folder(self, record: foreign.Record) -> str:
        labels = record.labels
        stored = record.features.get(record.roles.label or "")
        measured = stored and stored.dtype == FLOAT and any("." in label for label in labels)
        if not self._manifest and self._kind.exclusive and stored:
            self._kind = annotations.of_foreign_record(len(labels), bool(measured))
        classed = len(labels) == 1 and not measured and (self._kind.exclusive or not self._manifest)
        label = next(iter(labels)) if classed else None
        if label not in self._folders:
            wanted = _UNCLASSED if label is None else filenames.safe(labels[label])
            self._folders[label] = self._names.claim(wanted)
        return self._folders[label]

    def _add_row(self, record: foreign.Record, file: str) -> None:
        def own(name: str) -> str:
            feature = self._manifest.schema.get(name) if self._manifest else None
            return "".join(texts(record.features, feature.key_in(split))) if feature else ""

        split, labels = self._reader.split_of(record), record.labels
        # Not `labels` where they are numbers, of which two may be equal.
        numbers = self._manifest and not self._kind.has_classes
        parts = texts(record.features, record.roles.label) if numbers else labels
        self._labels.append(tuple(parts))
        if not self._kind.continuous:
            self._class_names.update(labels)
        row = {name: own(name) for name in self._kept if name not in _OWN_COLUMNS}
        place = {"image": file, "split": self._split(record), "group": self._group(record)}
        row = {**place, "original_name": record.name, **row, "copy_of": own("source_name")}
        for column, cell in row.items():
            self._cells.setdefault(column, []).append(cell)

    def _write_table(self) -> None:
        if not self._cells:
            return
        if self._has_masks and not any(self._cells["split"]):
            self.result.table = self._folder  # --extra finds masks only beside the images
            return
        if self._coco:
            _write((storage.join(self._folder, COCO_FILE), self._coco.to_bytes()))
        if self._kind.spatial and not self._has_masks:
            self._advise_on_coco()
            return
        table, flags = pd.DataFrame(self._cells, dtype=rows.TEXT), self.result.flags
        if self._has_masks:
            assert self._manifest
            masks = storage.shown(storage.join(self._folder, _MASKS))
            flags += ["--masks", masks, "--mask-values", "ids"]
            self._write_class_names(dict(enumerate(self._manifest.classes)))
        elif self._has_labels:
            table.insert(1, "label", self._label_cells())
        table = table.loc[:, (table != "").any()]
        flags += ["--label-kind", (self._kind if self._has_labels else annotations.UNLABELLED).name]
        if "group" in table:
            flags += ["--group-column", "group"]
        if kept := [name for name in table.columns if name not in _OWN_COLUMNS]:
            flags += ["--image-column", "image"]
            flags += ["--label-column", "label"] if "label" in table else []
            flags += ["--keep-columns", ",".join(kept)]
        if "split" in table:
            table = self._with_folds(table)
        if self._unlabelled and "test" not in self._cells["split"]:
            flags += ["--test-images", storage.shown(storage.join(self._folder, _UNLABELLED))]
        _write((storage.join(self._folder, TABLE), spreadsheet.to_csv(table)))

    def _advise_on_coco(self) -> None:
        self.result.table, flags = storage.join(self._folder, COCO_FILE), self.result.flags
        flags += ["--label-kind", self._kind.name]
        if any(names.fold_number(split) is not None for split in set(self._cells["split"])):
            flags += ["--fold-column", "fold"]
        if any(self._cells["group"]):
            flags += ["--group-column", "group"]
        if self._unlabelled:
            flags += ["--test-images", storage.shown(storage.join(self._folder, _UNLABELLED))]

    def _with_folds(self, table: pd.DataFrame) -> pd.DataFrame:
        splits = table["split"].unique().tolist()
        folds = {s: str(fold) for s in splits if (fold := names.fold_number(s)) is not None}
        if len(splits) == 1 and not self._manifest:  # a file called train, say, has no folds
            return table.drop(columns="split")
        self.result.flags += ["--fold-column", "fold"] if folds else ["--split-column", "split"]
        renamed = table.replace({"split": folds}).rename(columns={"split": "fold"})
        return renamed if folds else table

    def _label_cells(self) -> list[str]:
        spelled = self._spellings() if self._kind.has_classes else {}
        return [self._kind.cell_of([spelled.get(x, x) for x in found]) for found in self._labels]

    def _spellings(self) -> dict[str, str]:
        """How the table spells each stored label. A side file keeps what that leaves out."""
        classes = self._manifest.classes if self._manifest else ()
        by_id = {str(id_): name for id_, name in enumerate(classes)} or self._class_names
        by_name = len(set(classes)) == len(by_id) and not all(map(str.isdecimal, classes))
        if any(label != name for label, name in by_id.items()):
            self._write_class_names(classes if by_name else by_id)
        return by_id if by_name else {label: label for label in by_id}

    def _write_class_names(self, classes: object) -> None:
        path = storage.join(self._folder, CLASS_NAMES)
        _write((path, json.dumps(classes, indent=1).encode()))
        self.result.flags += ["--class-names", storage.shown(path)]
