"""What is audited: a source or a version, as one table of rows whose images can be read."""

import abc
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import file_hashes, labels, sources
from foldpack.planning.matching import ReadInput
from foldpack.planning.sources import relatives
from foldpack.planning.sources.unused import CONFLICT, reject
from foldpack.planning.work_files import WorkTable
from foldpack.records import storage
from foldpack.records.annotations import Annotation
from foldpack.records.errors import InputError
from foldpack.records.format import index
from foldpack.records.format.descriptor_files import DescriptorFiles
from foldpack.records.format.rows import BUILT_IN, KEPT, NOT_BAD, TEST_IMAGES
from foldpack.records.images import BadImage
from foldpack.records.locator import LOCATOR_COLUMNS, Locator, locators
from foldpack.views.stored import COLUMNS, Shown, StoredVersion


class Audited(abc.ABC):
    description: str
    # image_name, origin, label, group, split, sha256, fingerprint, reject_kind, reason and kept.
    rows: pd.DataFrame
    annotation: Annotation
    class_names: dict[str, str]  # by label as spelled
    descriptors = DescriptorFiles({})
    warnings: tuple[str, ...] = ()
    groups: relatives.InFiles | None = None  # for a source, whose groups aren't all known yet

    @abc.abstractmethod
    def read(self, rows: pd.DataFrame) -> Iterator[Shown]: ...

    def kept_in(self, record: Shown) -> dict[str, object]:
        """The kept columns that are stored with an image, and aren't in `rows`."""
        return {}

    def caption(self, cell: str) -> str:
        names = {label: label for label in self.annotation.classes_in(cell)}
        return self.annotation.caption(cell, names | self.class_names) if cell else ""


class AuditedSource(Audited):
    def __init__(self, inputs: Sequence[ReadInput], listed: Sequence[WorkTable]) -> None:
        source, options = labels.as_one_table(inputs, listed), inputs[0].spec.options
        rows, limit = _with_clashes(source.rows), options.limits.max_file_size
        reject(rows, rows["size"] > limit, *file_hashes.too_large(limit))
        rows, facts = rows[~rows["reject_kind"].isin(NOT_BAD)], source.facts
        split = rows["given_split"].mask(rows["origin"] == TEST_IMAGES, "test")
        self.rows = rows.assign(split=split.replace("", "train") if (split != "").any() else split)
        self.description, self.warnings = facts.description, facts.warnings
        self.annotation, self.class_names = facts.annotation, facts.class_names
        self.groups = relatives.InFiles(
            options.folds, options.limits.max_pixels, facts.group_columns
        )

    def read(self, rows: pd.DataFrame) -> Iterator[Shown]:
        wanted = locators(pa.table(rows[list(LOCATOR_COLUMNS)]))
        near = wanted[0].path if wanted else ""
        return storage.overlapped(_read_file, wanted, near, lambda one: one.size)


class AuditedVersion(Audited):
    description = "a converted version, whose images are judged as they are stored"

    def __init__(self, folder: str) -> None:
        self._version = version = StoredVersion(folder)
        if not version.has_images:
            raise InputError(f"{storage.shown(folder)} holds no images to audit")
        columns = (*COLUMNS, "origin", "group", "sha256", "fingerprint", "reject_kind", "reason")
        rows = index.read_index(folder, columns)
        self.rows = rows[rows["status"] == index.WRITTEN]
        self.annotation, self.class_names = version.annotation, version.names
        # With these, the audit sees the links that placed the rows, and needn't find them again.
        self.descriptors = DescriptorFiles.of_version(folder)

    def read(self, rows: pd.DataFrame) -> Iterator[Shown]:
        return self._version.read(rows)

    def kept_in(self, record: Shown) -> dict[str, object]:
        kept = (f for f in self._version.manifest.schema.features if f.name not in BUILT_IN)
        held = {f.name: record.features[f.key].values for f in kept if f.key in record.features}
        return {KEPT + name: _plain(values[0]) for name, values in held.items() if len(values) == 1}


def _with_clashes(rows: pd.DataFrame) -> pd.DataFrame:
    """Take back the rows that give one image two splits or two labels.

    A conversion rejects them, but they are the plainest leaks and conflicts of all.
    """
    clashing = rows[rows["reject_kind"] == CONFLICT]
    place = clashing.groupby(list(LOCATOR_COLUMNS)).ngroup().astype(str)
    image = clashing["sha256"].mask(clashing["sha256"] == "", place)
    differ = clashing.groupby(image)[["given_split", "label"]].transform("nunique").gt(1)
    back = rows.index.isin(clashing.index[differ.any(axis=1)])
    return rows.assign(**{name: rows[name].mask(back, "") for name in ("reject_kind", "reason")})


def _read_file(locator: Locator) -> Shown:
    try:
        if (data := locator.read()) is None:
            raise BadImage("empty", locator.why_unread())
        return Shown(sources.image_in(data, locator))
    except BadImage as bad:
        return Shown(bad)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value[:200].decode(errors="replace")  # a long one, such as a mask, is no category
    return float(str(np.float32(value))) if isinstance(value, float) else value
