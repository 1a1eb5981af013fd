"""The one pass over the images: hashes, descriptors, measures and, with a model, vectors."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from foldpack.planning.duplicates import near
from foldpack.planning.duplicates.edited import steps
from foldpack.planning.queries import query, with_columns_of
from foldpack.planning.row_schemas import HASHED_ROWS
from foldpack.planning.sources import relatives
from foldpack.records import images
from foldpack.records.cores import threads
from foldpack.records.errors import InputError
from foldpack.records.format.descriptor_files import Scratch
from foldpack.records.format.rows import TEXT
from foldpack.records.images import provenance
from foldpack.records.images.descriptors import describe
from foldpack.records.images.picture import Pixels
from foldpack.records.images.quality import measure
from foldpack.views.audit.audited import Audited

if TYPE_CHECKING:
    from foldpack.records.images.embedding import Embedder

_PART = 100  # images, whose descriptors and small pictures a thread holds at once
_BATCH = 10  # for the model


@dataclass(frozen=True)
class Examined:
    rows: pd.DataFrame  # the usable ones, with the columns of `ImageMeasures`
    unusable: pd.DataFrame  # the others, each with its `reason`
    links: pd.DataFrame
    vectors: NDArray[np.float16] | None
    loose_frames: int = 0


@dataclass
class _Part:
    found: list[dict[str, Any]] = field(default_factory=list)
    vectors: list[NDArray[np.float16]] = field(default_factory=list)
    described: steps.Described | None = None


@dataclass(frozen=True)
class Examiner:
    audited: Audited
    embedder: "Embedder | None"
    max_pixels: int
    scratch: Scratch

    def examine(self, workers: int, progress: Callable[[int, int], None]) -> Examined:
        """`progress` is told how many images there are, and then how many more are done."""
        rows, kept = self.audited.rows, self.audited.descriptors
        rows = rows.assign(described=rows["sha256"].isin(kept.catalogue()["sha256"]))
        sound = rows[rows["reject_kind"] == ""].reset_index(drop=True)
        progress(len(sound), 0)
        parts = []
        with contextlib.ExitStack() as stack:
            if self.embedder:
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(1))
            pool = stack.enter_context(threads(workers))
            slices = (sound.iloc[start : start + _PART] for start in range(0, len(sound), _PART))
            for part in pool.map(self._part, slices):
                parts.append(part)
                progress(0, len(part.found))
        found = pd.DataFrame([one for part in parts for one in part.found])
        sound = sound.assign(**{str(name): column for name, column in found.items()})
        unusable = pd.concat([rows[rows["reject_kind"] != ""], sound[sound["reason"] != ""]])
        usable = sound[sound["reason"] == ""].reset_index(drop=True)
        if usable.empty:
            name, reason = unusable[["image_name", "reason"]].iloc[0] if len(unusable) else ("", "")
            raise InputError(
                f"none of the {len(rows):,} rows of {self.audited.title} has an image that can be "
                f"read\n  for example, {name}: {reason}"
            )
        types = {"width": "int64", "height": "int64", "sha256": TEXT, "fingerprint": TEXT}
        usable, loose_frames = usable.astype(types | {"group": TEXT}), 0
        if groups := self.audited.groups:
            usable["group"], loose_frames = _with_named(
                usable, groups, self.audited.annotation.exclusive
            )
        edited = steps.links_among(kept, (part.described for part in parts), self.scratch, workers)
        compared = pa.table(usable[["sha256", "fingerprint"]].assign(active=True))
        links = pd.concat([near.among(compared), edited], ignore_index=True)
        vectors = [batch for part in parts for batch in part.vectors]
        return Examined(
            usable, unusable, links, np.concatenate(vectors) if vectors else None, loose_frames
        )

    def _part(self, rows: pd.DataFrame) -> _Part:
        part, descriptors = _Part(), {}
        pictures: list[Pixels] = []
        known = rows[["image_name", "group", "sha256", "fingerprint", "described"]]
        for (name, group, digest, fingerprint, described), (data, columns) in zip(
            known.itertuples(index=False), self.audited.read(rows), strict=True
        ):
            try:
                if isinstance(data, images.BadImage):
                    raise data
                found = measure(data, self.max_pixels)._asdict()
                found["sha256"] = digest = digest or hashlib.sha256(data).hexdigest()
                found["fingerprint"] = fingerprint or images.fingerprint(data, self.max_pixels)
                found["day"] = provenance.day_taken(name, data, self.max_pixels)
                if groups := self.audited.groups:
                    found["group"] = groups.group_of(name, group, data) or ""
                if not described:
                    descriptors[digest] = describe(data, self.max_pixels)
                if self.embedder:
                    pictures.append(self.embedder.pixels(data, self.max_pixels))
                part.found.append({**found, **columns, "reason": ""})
            except images.BadImage as bad:
                part.found.append({"reason": bad.reason})
        part.described = steps.save(descriptors, self.scratch)
        if self.embedder:
            batches = (pictures[at : at + _BATCH] for at in range(0, len(pictures), _BATCH))
            part.vectors = [self.embedder.embed(batch).astype(np.float16) for batch in batches]
        return part


def _with_named(rows: pd.DataFrame, groups: relatives.InFiles, by_class: bool) -> tuple[Any, int]:
    """The groups that a first conversion would find, and how many frames it would leave loose."""
    known = pa.table(rows[["image_name", "origin", "group"]].assign(seq=range(len(rows))))
    unplaced = query(
        """
        SELECT * REPLACE (nullif("group", '') AS "group"), old_split AS previous_split FROM rows
        """,
        rows=with_columns_of(HASHED_ROWS, known),
    )
    found = relatives.in_names(unplaced, groups.columns, by_class, groups.options.folds)
    ordered = query('SELECT "group" FROM rows ORDER BY seq', rows=found.rows)
    return ordered.frame()["group"], found.loose_frames
