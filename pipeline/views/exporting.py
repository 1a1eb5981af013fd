"""Records back to image files, with a table that converts again."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from foldpack.records import annotations, images, names, storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import index, rows, spreadsheet
from foldpack.records.format.schema import FLOAT
from foldpack.records.images.formats import identify
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.roles import texts
from foldpack.views import filenames
from foldpack.views.coco_export import COCO_FILE, CocoFile
from foldpack.views.stored import shapes_of
from foldpack.views.subject import Subject

TABLE, CLASS_NAMES = "labels.csv", "class_names.json"
_UNCLASSED, _UNLABELLED, _MASKS = "images", "test_images", "masks"
_OWN_COLUMNS = ("image", "label", "fold", "split", "group", "original_name", "copy_of")


@dataclass
class Exported:
    files: int = 0
    extra_rows: int = 0  # which are left out
    table: str = TABLE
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
    copies = manifest.augmented if manifest and augmented else ()
    own = [
        p for p in reader.paths if not manifest or storage.parent(p) == subject.path
    ]  # no extra row
    paths = [*own, *(storage.join(subject.path, shard.file) for shard in copies)]
    job = _Export(subject, folder)
    for _ in storage.overlapped(_write, job.files(paths), folder, lambda file: len(file[1])):
        pass
    job.write_table()
    shards = manifest.shards if manifest else ()
    job.result.extra_rows = sum(s.records for s in shards if names.extra_ties(s.split) is not None)
    if job.result.flags and manifest and manifest.options.images.bit_depth == 16:
        job.result.flags += ["--bit-depth", "16", "--encoding", "png"]
    return job.result


def _write(file: tuple[str, bytes]) -> None:
    if not storage.write_new(*file):
        raise InputError(
            f"{storage.shown(file[0])} appeared during the export\n  give a new folder as --output"
        )


class _Export:
    def __init__(self, subject: Subject, folder: str) -> None:
        self.result = Exported()
        self._subject, self._reader, self._folder = subject, subject.reader, folder
        self._manifest = manifest = subject.indexed
        self._kind = annotations.named(manifest.label_kind) if manifest else annotations.ONE_CLASS
        self._has_labels = any(self._reader.roles(path).label for path in self._reader.paths)
        self._kept = manifest.options.source.keep_columns if manifest else ()
        self._names = filenames.Names()
        self._coco = CocoFile(subject.manifest if self._kind.spatial else None)
        self._has_masks = False
        for taken in (TABLE, CLASS_NAMES, _UNLABELLED, COCO_FILE):
            self._names.claim(taken)
        self._folders: dict[str | None, str] = {}
        self._class_names: dict[str, str] = {}
        self._labels: list[tuple[str, ...]] = []
        self._cells: dict[str, list[str]] = {}
        self._unlabelled = 0

    def files(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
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
        split = self._reader.split_of(record)
        fold = names.fold_number(split)
        about = {"split": split} if fold is None else {"fold": str(fold)}
        self._coco.add(file, (width, height), number, shapes, original_name=record.name, **about)
        if shapes.mask:
            self._has_masks = True
            stem = file.removeprefix(f"{_UNCLASSED}/").rpartition(".")[0]
            yield storage.join(self._folder, f"{_MASKS}/{stem}.png"), shapes.mask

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
        self._labels.append(
            tuple(texts(record.features, record.roles.label) if numbers else labels)
        )
        if not self._kind.continuous:
            self._class_names.update(labels)
        row = {name: own(name) for name in self._kept if name not in _OWN_COLUMNS}
        row = {"image": file, "split": split, "original_name": record.name, **row}
        for column, cell in {**row, "copy_of": own("source_name")}.items():
            self._cells.setdefault(column, []).append(cell)

    def write_table(self) -> None:
        if not self._cells:
            return
        if self._coco:
            _write((storage.join(self._folder, COCO_FILE), self._coco.to_bytes()))
        if self._kind.spatial and not self._has_masks:
            self._advise_on_coco()
            return
        table, flags = pd.DataFrame(self._cells, dtype=rows.TEXT), self.result.flags
        if self._manifest:
            table.insert(2, "group", self._groups(table))
        if self._has_masks:
            assert self._manifest
            path, named = (
                storage.join(self._folder, CLASS_NAMES),
                dict(enumerate(self._manifest.classes)),
            )
            _write((path, json.dumps(named, indent=1).encode()))
            masks = storage.shown(storage.join(self._folder, _MASKS))
            flags += [
                "--masks",
                masks,
                "--mask-values",
                "ids",
                "--class-names",
                storage.shown(path),
            ]
        elif self._has_labels:
            table.insert(1, "label", self._label_cells())
        table = table.loc[:, (table != "").any()]
        flags += ["--label-kind", (self._kind if self._has_labels else annotations.UNLABELLED).name]
        if "group" in table:
            flags += ["--group-column", "group"]
        if kept := [name for name in table.columns if name not in _OWN_COLUMNS]:
            flags += ["--image-column", "image", *["--label-column", "label"] * ("label" in table)]
            flags += ["--keep-columns", ",".join(kept)]
        if "split" in table:
            table = self._with_folds(table)
        if self._unlabelled and "test" not in self._cells["split"]:
            flags += ["--test-images", storage.shown(storage.join(self._folder, _UNLABELLED))]
        _write((storage.join(self._folder, TABLE), spreadsheet.to_csv(table)))

    def _advise_on_coco(self) -> None:
        self.result.table, flags = COCO_FILE, self.result.flags
        flags += ["--label-kind", self._kind.name]
        if any(names.fold_number(split) is not None for split in set(self._cells["split"])):
            flags += ["--fold-column", "fold"]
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

    def _groups(self, table: pd.DataFrame) -> list[str]:
        sources = table["copy_of"].where(table["copy_of"] != "", table["original_name"]).tolist()
        groups = dict.fromkeys(sources, "")
        for part in index.parts(self._subject.path, ("image_name", "origin", "group")):
            known = index.filled(part)
            known = known[(known["group"] != "") & (known["origin"] == rows.SOURCE)]
            pairs = zip(known["image_name"].tolist(), known["group"].tolist(), strict=True)
            groups.update(pair for pair in pairs if pair[0] in groups)
        return [groups[name] for name in sources]

    def _label_cells(self) -> list[str]:
        spelled = self._spellings() if self._kind.has_classes else {}
        return [self._kind.cell_of([spelled.get(x, x) for x in found]) for found in self._labels]

    def _spellings(self) -> dict[str, str]:
        """How the table spells each stored label. A side file keeps what that leaves out."""
        classes = self._manifest.classes if self._manifest else ()
        by_id = {str(id_): name for id_, name in enumerate(classes)} or self._class_names
        by_name = len(set(classes)) == len(by_id) and not all(map(str.isdecimal, classes))
        if any(label != name for label, name in by_id.items()):
            path = storage.join(self._folder, CLASS_NAMES)
            _write((path, json.dumps(classes if by_name else by_id, indent=1).encode()))
            self.result.flags += ["--class-names", storage.shown(path)]
        return by_id if by_name else {label: label for label in by_id}
