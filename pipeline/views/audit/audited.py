"""What is audited: a source or a version, as one table of rows whose images can be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from foldpack.planning import file_hashes, labels, sources
from foldpack.planning.matching import ReadInput
from foldpack.planning.sources import relatives
from foldpack.planning.sources.rejects import CONFLICT, reject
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


@dataclass(frozen=True)
class Audited:
    title: str
    description: str
    # image_name, origin, label, group, split, sha256, fingerprint, reject_kind, reason and kept.
    rows: pd.DataFrame
    annotation: Annotation
    class_names: dict[str, str]  # by label as spelled
    read: Callable[[pd.DataFrame], Iterator[Shown]]
    descriptors: DescriptorFiles
    warnings: tuple[str, ...] = ()
    groups: relatives.InFiles | None = None  # for a source, whose groups aren't all known yet
    kept: dict[str, str] = field(default_factory=dict)  # a version's columns, by their features

    def caption(self, cell: str) -> str:
        names = {label: label for label in self.annotation.classes_in(cell)}
        return self.annotation.caption(cell, names | self.class_names) if cell else ""

    def kept_in(self, record: Shown) -> dict[str, object]:
        found = ((self.kept.get(key), one.values) for key, one in record.features.items())
        return {name: _plain(values[0]) for name, values in found if name and len(values) == 1}


@dataclass(frozen=True)
class Examined:
    rows: pd.DataFrame  # the usable ones, with the columns of `ImageMeasures`
    unusable: pd.DataFrame  # the others, each with its `reason`
    links: pd.DataFrame
    vectors: NDArray[np.float16] | None
    loose_frames: int = 0


def of_source(path: str, inputs: Sequence[ReadInput], listed: Sequence[WorkTable]) -> Audited:
    source, options = labels.as_one_table(inputs, listed), inputs[0].spec.options
    rows, limit = _with_clashes(source.rows), options.limits.max_file_size
    reject(rows, rows["size"] > limit, *file_hashes.too_large(limit))
    rows = rows[~rows["reject_kind"].isin(NOT_BAD)]
    split = rows["given_split"].mask(rows["origin"] == TEST_IMAGES, "test")
    if (split != "").any():
        split = split.mask(split == "", "train")
    facts = source.facts
    return Audited(
        storage.shown(path),
        facts.description,
        _in_name_order(rows.assign(split=split)),
        facts.annotation,
        facts.class_names,
        _read_files,
        DescriptorFiles({}),
        facts.warnings,
        relatives.InFiles(options, facts.group_columns),
    )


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


def _read_files(rows: pd.DataFrame) -> Iterator[Shown]:
    def read(locator: Locator) -> Shown:
        try:
            if (data := locator.read()) is None:
                raise BadImage("empty", locator.why_unread())
            return Shown(sources.image_in(data, locator))
        except BadImage as bad:
            return Shown(bad)

    wanted = locators(pa.table(rows[list(LOCATOR_COLUMNS)]))
    return storage.overlapped(read, wanted, wanted[0].path if wanted else "", lambda one: one.size)


def of_version(folder: str) -> Audited:
    if not (version := StoredVersion(folder)).has_images:
        raise InputError(f"{storage.shown(folder)} holds no images to audit")
    columns = (*COLUMNS, "origin", "group", "sha256", "fingerprint", "reject_kind", "reason")
    rows, features = index.read_index(folder, columns), version.manifest.schema.features
    return Audited(
        storage.shown(folder),
        "a converted version, whose images are judged as they are stored",
        _in_name_order(rows[rows["status"] == index.WRITTEN]),
        version.annotation,
        version.names,
        version.read,
        # With these, the audit sees the links that placed the rows, and needn't find them again.
        DescriptorFiles.of_version(folder),
        kept={f.key: KEPT + f.name for f in features if f.name not in BUILT_IN},
    )


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value[:200].decode(errors="replace")  # a long one, such as a mask, is no category
    return float(str(np.float32(value))) if isinstance(value, float) else value


def _in_name_order(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(["origin", "image_name"], ignore_index=True)
