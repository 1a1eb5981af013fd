"""--folds-from: another output's folds and class ids, taken as an earlier version's would be."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.coding import differ
from foldpack.planning.frames import flags, look_up, positions, select
from foldpack.planning.refresh import comparing, guards, previous
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import Options
from foldpack.records.versions import finding
from foldpack.records.wording import counted, listed

LENT = "lent_split"


def folder_of(options: Options) -> str | None:
    path = options.source.folds_from
    return finding.require_version(path) if path else None


def lend(
    rows: pd.DataFrame, own: pd.DataFrame, lent: pd.DataFrame
) -> tuple["pd.Series[str]", pd.DataFrame, pd.DataFrame]:
    """For some ids: each row's split in the lender's index; and the anchors, ours and its."""
    placed = comparing.anchors(lent)
    return (
        look_up(rows, placed, ["split"])["split"],
        select(own, positions(own, placed) < 0),
        select(placed, positions(placed, rows) < 0),
    )


@dataclass(frozen=True)
class Lender:
    shown: str
    manifest: Manifest

    @classmethod
    def read(cls, options: Options) -> Self | None:
        if not (folder := folder_of(options)):
            return None
        manifest = previous.manifest_of(folder)
        guards.check_borrowed_options(options, manifest, storage.shown(folder))
        return cls(storage.shown(folder), manifest)

    def check(self, rows: Sheet, folded: Mask, absent: pd.DataFrame, reassign: bool) -> None:
        """`rows` have what `lend` gave them, and `absent` is its other result."""
        theirs = rows.coded(LENT)
        is_lent = folded & flags(theirs != "")
        if not is_lent.any():
            raise InputError(
                f"{self.shown} has none of the source's ids: it has "
                f"{listed(absent['image_name'], 2)}, and the source "
                f"{listed(rows.first(folded, 2), 2, int(folded.sum()))}\n"
                "  spell them alike, or drop --folds-from"
            )
        own = rows.coded("old_split")
        if not reassign and (apart := is_lent & flags(own != "") & differ(own, theirs)).any():
            raise InputError(
                f"this output and {self.shown} have {counted(int(apart.sum()), 'image')} in "
                f"different folds, such as {rows.first(apart, 1)[0]}\n"
                "  pass --reassign to take that output's, and refresh it first in future"
            )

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
