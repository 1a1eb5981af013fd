"""`foldpack.open`, and the dataset that it returns. Opening reads only the manifest."""

import html
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from foldpack.records import extras, names, storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Shard, read_manifest
from foldpack.records.options.images import DEFAULT_FIT
from foldpack.records.reading import selection
from foldpack.records.reading.selection import LoadOptions, Run, Settings, Splits
from foldpack.records.versions import finding
from foldpack.records.wording import counted

if TYPE_CHECKING:
    import pandas as pd
    import tensorflow as tf
    from PIL.Image import Image

    from foldpack.records.reading.pytorch import TorchDataset
    from foldpack.records.reading.unpacking import RandomAccess
    from foldpack.views.scoring import Score
    from foldpack.views.scoring.predictions import Given

_MOST_SHOWN = 1024


def open_dataset(path: str | os.PathLike[str], *, tag: str | None = None) -> "Dataset":
    """Open an output's newest version, the one with a `tag`, or one such as "out/v0003"."""
    folder = storage.normalise(path)
    if tag is not None:
        folder = finding.version_folder(folder, finding.named_version(folder, str(tag)))
    return Dataset(finding.require_version(folder))


class Dataset:
    """One version of a dataset.

    Wherever a method takes `split` or `val_fold`, give a split's name, a fold's number or a list
    of them. No `split` means all of them. `copies=True` adds the copies that --balance made.
    """

    def __init__(self, folder: str) -> None:
        self.path = folder
        self.manifest = read_manifest(folder)

    @property
    def version(self) -> int:
        """The version's number, from 1."""
        return self.manifest.version

    @property
    def classes(self) -> list[str]:
        """The classes' names. The position is the id."""
        return list(self.manifest.classes)

    @property
    def class_labels(self) -> list[str]:
        """The classes as the source spells them, which a submission needs. Ids as in `classes`."""
        return list(self.manifest.class_labels)

    @property
    def splits(self) -> list[str]:
        """The splits' names, such as fold00, train or test."""
        return selection.choose(self.manifest, None)

    @property
    def folds(self) -> list[int]:
        """The folds' numbers. There are none if all the splits have names."""
        return [fold for fold in map(names.fold_number, self.splits) if fold is not None]

    def partition(self, val_fold: Splits = None) -> tuple[list[str], list[str]]:
        """The names of the splits that `load` trains on, and of those it validates on."""
        return selection.partition(self.manifest, val_fold)

    def files(self, split: Splits = None, *, copies: bool = False) -> list[str]:
        """The shards' full paths, in order."""
        return [storage.join(self.path, shard.file) for shard in self._shards(split, copies)]

    def count(self, split: Splits = None, *, copies: bool = False) -> int:
        """The number of records."""
        return sum(shard.records for shard in self._shards(split, copies))

    def class_counts(self, split: Splits = None, *, copies: bool = False) -> list[int]:
        """The number of records of each class, by id."""
        counts: Counter[int] = Counter()
        for shard in self._shards(split, copies):
            counts.update(shard.class_counts)
        return [counts[id_] for id_ in range(len(self.manifest.classes))]

    def class_weights(self, val_fold: Splits = None, *, copies: bool = True) -> dict[int, float]:
        """Weights that even out the classes `load` trains on, for Keras's `class_weight`.

        They are scikit-learn's "balanced" weights. A class that isn't trained on gets 1.
        """
        if not self.manifest.classes:
            raise InputError(f"{storage.shown(self.path)} has no classes to weigh")
        counts = self.class_counts(self.partition(val_fold)[0], copies=copies)
        mean = sum(counts) / max(1, sum(map(bool, counts)))
        return {id_: mean / count if count else 1.0 for id_, count in enumerate(counts)}

    def steps_per_epoch(self, val_fold: Splits = None, **options: Unpack[LoadOptions]) -> int:
        """The training batches in an epoch of `load` with the same arguments.

        With `shard` it's the smallest worker's number, so that all workers take the same steps.
        """
        settings = _for_training(options)
        records = self.count(self.partition(val_fold)[0], copies=settings.copies)
        return settings.batches(records // selection.worker_of(settings.shard)[1])

    def load(
        self, val_fold: Splits = None, **options: Unpack[LoadOptions]
    ) -> "tuple[tf.data.Dataset, tf.data.Dataset]":
        """Return training and validation `tf.data` datasets of (image, label).

        Validation is `val_fold`: by default the split val, or else the first fold. It always
        comes once, in stored order, with no augmentation and no copies. Training is the other
        folds, or the split train, with any extra rows that aren't tied to `val_fold`. The split
        test is in neither.

        Options for both:
            batch_size=32: None for single records.
            size=None: 456, "640x480" or (width, height). Mixed sizes are padded in each batch.
            fit="crop": or "pad", "stretch" or "inside", as in `convert`. Boxes and masks pad.
            box_format="yxyx": or "xyxy", "xywh" or "center_xywh"; with rel_ before it, 0 to 1.
            max_objects=None: pad every record's objects to this many, not to the batch's most.
            channels=None: 1 or 3; by default, as stored.
            dtype="float32": from 0 to 1, as are "float16" and "bfloat16"; or "uint8" or "uint16".
            one_hot=None: class ids, but 0/1 floats for multi-label data. True or False decides.
            keys=None: a name gives a tensor, a list a dict, and a tuple a tuple of those.
            cache=False: True keeps what was decoded in memory, and a folder keeps it there.
            shard=None: (index, count) gives one worker its part.
        Options for training:
            augment=False: True for a random crop, flips, and colour and JPEG-quality jitter;
                or your own function from one image tensor to another. With boxes or masks,
                it takes and returns the whole element: the image and its label.
            shuffle=True, seed=0, shuffle_buffer=None: a new order in each epoch.
            copies=True: include the copies that --balance made.
            repeat=False: True for ever, or a number of epochs.
            drop_remainder=False: True drops a short last batch; "both" does for validation too.
        """
        training, validation = self.partition(val_fold)
        settings = _for_training(options)
        return self._load(training, settings), self._load(validation, settings.for_validation())

    def load_split(self, split: Splits, **options: Unpack[LoadOptions]) -> "tf.data.Dataset":
        """Return splits as one `tf.data` dataset: of (image, image_name) if they're unlabelled.

        It takes the options of `load`, but `shuffle` and `copies` are off unless asked for.
        """
        return self._load(selection.choose(self.manifest, split), Settings.parse(options))

    def cross_validation(
        self, **options: Unpack[LoadOptions]
    ) -> "Iterator[tuple[tf.data.Dataset, tf.data.Dataset]]":
        """Yield `load(fold, **options)` for each of `folds`."""
        if not self.folds:
            raise InputError(
                f"{storage.shown(self.path)} has no folds, only {', '.join(self.splits)}\n"
                "  use load(), or convert with --folds"
            )
        Settings.parse(options)  # a wrong option fails at the call, not in the loop
        return (self.load(fold, **options) for fold in self.folds)

    def torch(
        self,
        val_fold: Splits = None,
        *,
        transform: Callable[..., Any] | None = None,
        val_transform: Callable[..., Any] | None = None,
        copies: bool = True,
        **options: Any,
    ) -> "tuple[TorchDataset, TorchDataset]":
        """Return PyTorch's training and validation datasets of (image, label), split as in `load`.

        `transform` is for training and `val_transform` for validation. With boxes or masks, they
        take and return the image and its target. Give a DataLoader the dataset's `collate_fn`.

        `size` and `fit` resize before any transform. `background=True` adds 1 to objects' ids,
        for models in which class 0 is no object.
        """
        training, validation = self.partition(val_fold)
        return (
            self.torch_split(training, transform=transform, copies=copies, **options),
            self.torch_split(validation, transform=val_transform, **options),
        )

    def torch_split(self, split: Splits, *, copies: bool = False, **options: Any) -> "TorchDataset":
        """Return splits as one PyTorch dataset: of (image, image_name) if they're unlabelled."""
        from foldpack.records.reading.pytorch import TorchDataset

        return TorchDataset(self.path, self.manifest, self._shards(split, copies), **options)

    def records(
        self,
        split: Splits = None,
        *,
        keys: Iterable[str] | None = None,
        decode: bool = True,
        copies: bool = False,
        shard: tuple[int, int] | None = None,
        box_format: str = Settings.box_format,
        max_objects: int | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield each record as a dict, in stored order, without TensorFlow.

        An image is a height × width × channels array of uint8 (uint16 under --bit-depth 16), or
        its bytes if not `decode`. Boxes, masks and keypoints are under `label`, as in `load`.
        """
        from foldpack.records.reading.unpacking import Unpacker

        splits = selection.choose(self.manifest, split)
        settings = Settings(box_format=box_format, max_objects=max_objects, copies=copies)
        unpacker = Unpacker(self.path, self.manifest, splits, keys, decode, settings)
        runs = [run for part in self._parts(splits, copies, shard) for run in part]
        return (record for run in runs for record in unpacker.read(run))

    def random_access(
        self,
        split: Splits = None,
        *,
        keys: Iterable[str] | None = None,
        decode: bool = True,
        copies: bool = False,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        size: int | str | Sequence[int] | None = None,
        fit: str = DEFAULT_FIT,
        box_format: str = Settings.box_format,
        max_objects: int | None = None,
    ) -> "RandomAccess":
        """Return what `records` yields, to index by position or name: for PyTorch or Grain.

        `size` and `fit` are those of `convert`.
        """
        if size and not decode:
            raise InputError("size needs pixels: drop it, or decode=False")
        if self.manifest.options.records.compression:
            raise InputError(
                f"{storage.shown(self.path)} is compressed, and gzip has no random access\n"
                "  read it in order with records(), or convert it without --compression"
            )
        from foldpack.records.reading.unpacking import RandomAccess, Unpacker

        splits = selection.choose(self.manifest, split)
        given = {"size": size, "fit": fit, "box_format": box_format, "max_objects": max_objects}
        settings = Settings.parse(given | {"copies": copies})
        unpacker = Unpacker(self.path, self.manifest, splits, keys, decode, settings)
        return RandomAccess(unpacker, self._shards(splits, copies), transform)

    def table(self, split: Splits = None, *, copies: bool = False) -> "pd.DataFrame":
        """The records without their images, in the order of `load_split` and `random_access`."""
        from foldpack.records.reading.unpacking import record_table

        return record_table(self.path, self.manifest, self._shards(split, copies))

    def show(
        self,
        split: Splits = None,
        *,
        classes: str | int | Iterable[str | int] = (),
        ids: str | Iterable[str] = (),
        count: int = 9,
        augment: bool = False,
        seed: int = 0,
    ) -> "Image":
        """Return a labelled grid as a Pillow image, which a notebook displays.

        `classes` are names or ids. `ids` are the names of the very images to show.
        `augment=True` shows what `load(augment=True)` trains on, and needs TensorFlow.
        """
        from foldpack.views.preview import Choice, preview
        from foldpack.views.stored import Subject

        names = [ids] if isinstance(ids, str) else list(map(str, ids))
        count = len(names) or count
        if not selection.is_whole(count, 1) or count > _MOST_SHOWN:
            raise InputError(f"count can't be {count!r}: give 1 to {_MOST_SHOWN}")
        splits = () if split is None else selection.choose(self.manifest, split)
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            classes = [classes]
        by_id: dict[object, str] = dict(enumerate(self.classes))
        asked = [by_id.get(one, str(one)) for one in classes]
        choice = Choice(count, splits, asked, abs(seed), names)
        return preview(Subject(self.path), choice, math.ceil(math.sqrt(count)), augment)[0]

    def score(
        self, predictions: "Given", other: "Given | None" = None, *, split: Splits = None
    ) -> "Score":
        """Score out-of-fold predictions, for each fold and overall, with 95% intervals.

        Give a table's path, a DataFrame, or a dict from ids to predictions. A table has the column
        image_name, and either a column prediction or a column of scores named after each class.
        `other` is compared with them. `split` chooses some folds, or another labelled split.
        """
        extras.require("score", "scoring", "sklearn")
        from foldpack.views.scoring import score
        from foldpack.views.stored import StoredVersion

        given = [predictions] if other is None else [predictions, other]
        return score(StoredVersion(self.path), given, split)

    def _repr_html_(self) -> str:
        from foldpack.views.report.parts import data_address

        heading = f"<pre>{html.escape(repr(self))}</pre>"
        try:
            source = data_address(self.show(), quality=85)
        except InputError:  # the records hold no image
            return heading
        except FoldpackError as error:
            return f"{heading}<pre>{html.escape(str(error))}</pre>"
        style = "width:680px;max-width:100%"
        return f'{heading}<img alt="A sample of the records" style="{style}" src="{source}">'

    def __repr__(self) -> str:
        parts = [counted(self.count(), "record")]
        if self.manifest.classes:
            parts.append(counted(len(self.classes), "class", "classes"))
        if self.folds:
            parts.append(counted(len(self.folds), "fold"))
        named = (split for split in self.splits if names.fold_number(split) is None)
        parts += [f"{self.count(split):,} in {split}" for split in named]
        if copies := self.count(copies=True) - self.count():
            parts.append(counted(copies, "balancing copy", "balancing copies"))
        return f"<foldpack dataset {storage.shown(self.path)}: {', '.join(parts)}>"

    def _groups(self, split: Splits, copies: bool) -> list[list[Shard]]:
        splits = selection.choose(self.manifest, split)
        kinds = [self.manifest.shards, self.manifest.augmented if copies else ()]
        return [[s for split in splits for s in shards if s.split == split] for shards in kinds]

    def _shards(self, split: Splits, copies: bool) -> list[Shard]:
        return [shard for group in self._groups(split, copies) for shard in group]

    def _parts(self, split: Splits, copies: bool, shard: tuple[int, int] | None) -> list[list[Run]]:
        return selection.parts_for(self._groups(split, copies), *selection.worker_of(shard))

    def _load(self, splits: list[str], settings: Settings) -> "tf.data.Dataset":
        without = "\n  records() and random_access() work without TensorFlow"
        extras.require("tensorflow", "load()", "tensorflow", otherwise=without)
        from foldpack.records.reading.loading.assembly import build

        parts = self._parts(splits, settings.copies, settings.shard)
        return build(self.path, self.manifest, splits, parts, settings)


def _for_training(options: LoadOptions) -> Settings:
    return Settings.parse({"shuffle": True, "copies": True, **options})
