"""All the checks together, and what they found as a CSV file, as counts and as a few lines."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from foldpack.records.format import spreadsheet
from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.rows import SOURCE
from foldpack.records.wording import counted
from foldpack.views.audit import AuditJob, copies, flaws, shortcuts, suspects
from foldpack.views.audit import findings as kinds
from foldpack.views.audit.audited import Audited

COLUMNS = (
    *("image_name", "finding", "exclude", "detail", "split", "label", "suggested_label"),
    *("other_image", "other_split", "other_label"),
)


class Audit:
    """`audited` has the usable rows, with their measures. Each of the others has a `reason`."""

    def __init__(
        self, job: AuditJob, audited: Audited, unusable: pd.DataFrame, links: Any, vectors: Any
    ) -> None:
        self.job, self.audited, self.unusable, self.vectors = job, audited, unusable, vectors
        self.rows, kind = audited.rows, audited.annotation
        self.copies, self.suspects = copies.check(self.rows, links, kind.spatial), None
        if vectors is not None:
            self.suspects = suspects.check(self.rows["label"], self.copies.sets, vectors)
        self.shortcuts = shortcuts.check(self.rows, kind) if kind.has_classes else []
        self.sessions = shortcuts.about_sessions(self.rows, self.shortcuts)
        doubted = [self.suspects.found] if self.suspects else []
        # The findings that point at usable rows.
        self.found = pd.concat([self.copies.found, flaws.check(self.rows), *doubted])
        self.unchecked = dict(self._unchecked())
        counts = Counter(self.found["finding"])
        counts.update({kinds.SHORTCUT: len(self.shortcuts), kinds.UNUSABLE: len(self.unusable)})
        self.counts = {k: None if k in self.unchecked else counts[k] for k in kinds.TITLES}
        self.warnings = [*audited.warnings, *self.copies.warnings]
        if len(unusable):
            unseen = counted(len(unusable), "row")
            self.warnings.append(f"no check saw {unseen} that a conversion would reject")

    def _unchecked(self) -> Iterator[tuple[str, str]]:
        """Each kind of finding that wasn't sought, and why."""
        annotation = self.audited.annotation
        if self.rows["split"].nunique() < 2:
            for kind in (kinds.LEAK, kinds.GROUP_LEAK):
                yield kind, "it has no splits to leak across"
        elif (self.rows["group"] == "").all():
            yield kinds.GROUP_LEAK, "no groups were found, nor given by --group-column"
        if not annotation.labelled:
            yield kinds.CONFLICT, "there are no labels"
        if not annotation.has_classes:
            yield kinds.SHORTCUT, "there are no classes"
        if not annotation.exclusive:
            yield kinds.SUSPECT, "that needs one class for each image"
        elif not self.job.model:
            yield kinds.SUSPECT, "that needs a model: add --model facebook/dinov2-small"
        elif not self.suspects:
            yield kinds.SUSPECT, "the classes have too few images to vote"

    def of_kind(self, kind: str) -> pd.DataFrame:
        return self.found[self.found["finding"] == kind]

    def to_json(self) -> dict[str, Any]:
        return {
            "images": len(self.rows),
            "copies_sought": SOUGHT["edited"],
            "findings": self.counts,
            "not_checked": self.unchecked,
            "splits": self.copies.touched,
            "sessions": self.sessions,
            "warnings": self.warnings,
        }

    def to_csv(self) -> bytes:
        rows = self.rows[["image_name", "origin", "split", "label"]]
        others = rows.rename(columns={"image_name": "image"}).add_prefix("other_")
        clues = [{"label": one.label, "detail": one.sentence} for one in self.shortcuts]
        parts = [
            self.found.join(rows, on="at").join(others, on="other"),
            self.unusable[rows.columns].assign(
                finding=kinds.UNUSABLE, detail=self.unusable["reason"]
            ),
            pd.DataFrame(clues).assign(finding=kinds.SHORTCUT),
        ]
        table = pd.concat([part.astype(object) for part in parts], ignore_index=True).fillna("")
        order = list(kinds.TITLES).index
        table = table.sort_values("finding", key=lambda kind: kind.map(order), kind="stable")
        # A copy within one split does no harm, and a submission needs every test image.
        named = (table["origin"] == SOURCE) & (table["image_name"] != "")
        table["exclude"] = np.where(named & (table["finding"] != kinds.HARMLESS), "yes", "no")
        return spreadsheet.to_csv(table[list(COLUMNS)].reset_index(drop=True))

    def summary(self) -> Iterator[str]:
        yield from (f"Audited {counted(len(self.rows), 'image')}", "")
        for kind, count in self.counts.items():
            said = f"not checked: {self.unchecked[kind]}" if count is None else f"{count:,}"
            yield f"  {kinds.TITLES[kind]:<28}{said}"
        yield from ("", f"Copies sought: {SOUGHT['edited']}")
        for one in self.copies.touched:
            if leaking := one["by_copies"]:
                share = leaking / one["rows"]
                images = f"the {one['rows']:,} images in {one['split']}"
                yield f"{leaking:,} of {images} ({share:.1%}) have a copy in another split"
        if self.sessions:
            yield self.sessions
