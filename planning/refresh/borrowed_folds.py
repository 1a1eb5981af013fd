"""--folds-from: another output's folds and class ids, taken as an earlier version's would be."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.frames import flags, look_up, positions, select
from foldpack.planning.refresh import comparing, guards, previous
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.options import Options
from foldpack.records.versions import finding
from foldpack.records.wording import counted, listed


def folder_of(options: Options) -> str | None:
    path = options.source.folds_from
    return finding.require_version(path) if path else None


@dataclass(frozen=True)
class Lender:
    shown: str
    manifest: Manifest
    placed: pd.DataFrame  # its index's rows that have ever had a fold

    @classmethod
    def read(cls, options: Options) -> Self | None:
        if not (folder := folder_of(options)):
            return None
        manifest = previous.manifest_of(folder)
        guards.check_borrowed_options(options, manifest, storage.shown(folder))
        return cls(
            storage.shown(folder), manifest, comparing.anchors(previous.index_of(folder, False))
        )

    def splits_for(self, rows: pd.DataFrame, own: "pd.Series[str]") -> "pd.Series[str]":
        """Each row's earlier split: its `own` from this output, or else the lender's."""
        theirs = look_up(rows, self.placed, ["split"])["split"]
        if not (theirs != "").any():
            raise InputError(
                f"{self.shown} has none of the source's ids: it has "
                f"{listed(self.placed['image_name'], 2)}, and the source "
                f"{listed(rows['image_name'], 2)}\n  spell them alike, or drop --folds-from"
            )
        if (apart := (own != "") & (theirs != "") & (own != theirs)).any():
            raise InputError(
                f"this output and {self.shown} have {counted(int(apart.sum()), 'image')} in "
                f"different folds, such as {rows['image_name'][apart].iloc[0]}\n"
                "  pass --reassign to take that output's, and refresh it first in future"
            )
        return own.mask(own == "", theirs)

    def anchors(self, rows: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
        """Its ids that get no record here, which still draw their group and duplicates."""
        own = select(own, positions(own, self.placed) < 0)
        present = select(rows, flags(rows["origin"] == SOURCE))
        theirs = select(self.placed, positions(self.placed, present) < 0)
        return pd.concat([own, theirs], ignore_index=True)

    def classes_beside(
        self, own: Manifest | None, cells: Iterable[str], kind: annotations.Annotation
    ) -> Manifest | None:
        """The manifest whose class ids hold for both outputs, unless their tasks differ."""
        theirs = set(self.manifest.class_labels)
        is_shared = any(theirs.intersection(kind.classes_in(cell)) for cell in cells)
        lent = annotations.named(self.manifest.label_kind)
        if not is_shared or kind.has_background != lent.has_background:  # whose id must be 0
            return own
        short, long = sorted(
            (own or self.manifest, self.manifest), key=lambda m: len(m.class_labels)
        )
        if long.class_labels[: len(short.class_labels)] != short.class_labels:
            raise InputError(
                f"this output and {self.shown} give their classes different ids, and a class keeps "
                "its id\n  convert into a new --output"
            )
        return long
