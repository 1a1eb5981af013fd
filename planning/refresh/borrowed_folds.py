"""--folds-from: another output's folds and class ids, taken as an earlier version's would be."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from foldpack.planning.queries import Query, numbered, query
from foldpack.planning.refresh import guards, previous
from foldpack.planning.refresh.history import home_of, lacking
from foldpack.records import annotations, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.options import FoldOptions
from foldpack.records.versions import finding
from foldpack.records.wording import counted


@dataclass(frozen=True)
class Lender:
    folder: str
    manifest: Manifest

    @classmethod
    def read(cls, path: str | None, options: FoldOptions) -> Self | None:
        if not path:
            return None
        manifest = finding.manifest_of(folder := finding.require_version(path))
        guards.check_borrowed_options(options, manifest, storage.shown(folder))
        return cls(folder, manifest)

    @property
    def shown(self) -> str:
        return storage.shown(self.folder)

    def lend(self, rows: Query, anchors: Query, reassign: bool) -> tuple[Query, Query]:
        """Give the lender's split to each row with no `previous_split`, and add its other ids."""
        placed = numbered(previous.index_of(self.folder, repair=False)).where(
            "split NOTNULL AND origin = $source", source=SOURCE
        )
        others, theirs = lacking(placed, rows), home_of("placed.split")
        lent = query(
            f"""
            SELECT rows.* REPLACE (coalesce(previous_split, {theirs}) AS previous_split),
                {theirs} AS lent_split
            FROM rows LEFT JOIN placed USING (origin, image_name)
            """,
            rows=rows,
            placed=placed,
        )
        if not lent.where("lent_split NOTNULL").count():
            own = rows.where("origin = $source", source=SOURCE)
            raise InputError(
                f"{self.shown} has none of the source's ids: it has {others.first_ids(2)[1]}, and "
                f"the source {own.first_ids(2)[1]}\n  spell them alike, or drop --folds-from"
            )
        apart = lent.where(f"lent_split <> {home_of('old_split')}")
        count, ids = apart.first_ids(3)
        if count and not reassign:
            raise InputError(
                f"this output and {self.shown} have {counted(count, 'image')} in "
                f"different folds: {ids}\n"
                "  pass --reassign to take that output's, and refresh it first in future"
            )
        return lent, query(
            """
            SELECT * REPLACE (row_number() OVER (ORDER BY is_lent, seq) AS seq)
            FROM (SELECT *, false AS is_lent FROM own
                  UNION ALL BY NAME SELECT *, true AS is_lent FROM others)
            """,
            own=lacking(anchors, placed),
            others=others,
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
