"""All the checks together, and what they found as a CSV file, as counts and as a few lines."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldpack.records.format import spreadsheet
from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.rows import SOURCE
from foldpack.records.wording import counted
from foldpack.views.audit import copies, flaws, shortcuts, suspects
from foldpack.views.audit import findings as kinds
from foldpack.views.audit.audited import Audited
from foldpack.views.audit.examining import Examined

COLUMNS = (
    *("image_name", "finding", "exclude", "detail", "split", "label", "suggested_label"),
    *("other_image", "other_split", "other_label"),
)


@dataclass(frozen=True)
class Audit:
    audited: Audited
    examined: Examined
    model: str | None
    found: pd.DataFrame  # the findings that point at usable rows
    copies: copies.Copies
    shortcuts: list[shortcuts.Shortcut]
    suspects: suspects.Suspects | None
    unchecked: dict[str, str]  # why, by kind of finding

    @classmethod
    def of(cls, audited: Audited, examined: Examined, model: str | None) -> "Audit":
        rows, annotation = examined.rows, audited.annotation
        related = copies.check(rows, examined.links, annotation.spatial)
        doubted = None
        if examined.vectors is not None:
            doubted = suspects.check(rows["label"], related.sets, examined.vectors)
        unchecked = {}
        if rows["split"].nunique() < 2:
            unchecked[kinds.LEAK] = unchecked[kinds.GROUP_LEAK] = "it has no splits to leak across"
        elif (rows["group"] == "").all():
            unchecked[kinds.GROUP_LEAK] = "no groups were found, nor given by --group-column"
        if not annotation.labelled:
            unchecked[kinds.CONFLICT] = "there are no labels"
        if not annotation.has_classes:
            unchecked[kinds.SHORTCUT] = "there are no classes"
        if not annotation.exclusive:
            unchecked[kinds.SUSPECT] = "that needs one class for each image"
        elif not model:
            unchecked[kinds.SUSPECT] = "that needs a model: add --model facebook/dinov2-small"
        elif not doubted:
            unchecked[kinds.SUSPECT] = "the classes have too few images to vote"
        found = pd.concat([related.found, flaws.check(rows), *([doubted.found] if doubted else [])])
        clues = shortcuts.check(rows, annotation) if annotation.has_classes else []
        return cls(audited, examined, model, found, related, clues, doubted, unchecked)

    @property
    def warnings(self) -> list[str]:
        unseen = len(self.examined.unusable)
        warning = f"no check saw {counted(unseen, 'row')} that a conversion would reject"
        found = [*self.audited.warnings, *self.copies.warnings, *[warning] * (unseen > 0)]
        if frames := self.examined.loose_frames:
            found.append(
                f"{counted(frames, 'frame')} came from too few videos to keep each in one split, "
                "so they leak, and aren't counted here"
            )
        return found

    @property
    def sessions(self) -> str:
        return shortcuts.about_sessions(self.examined.rows, self.shortcuts)

    def of_kind(self, kind: str) -> pd.DataFrame:
        return self.found[self.found["finding"] == kind]

    def counts(self) -> dict[str, int | None]:
        """The lines of the CSV file, by kind; None for what wasn't checked."""
        counts = {kind: len(self.of_kind(kind)) for kind in kinds.KINDS}
        counts |= {kinds.SHORTCUT: len(self.shortcuts), kinds.UNUSABLE: len(self.examined.unusable)}
        return {kind: None if kind in self.unchecked else n for kind, n in counts.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "images": len(self.examined.rows),
            "copies_sought": SOUGHT["edited"],
            "findings": self.counts(),
            "not_checked": self.unchecked,
            "splits": [vars(touched) for touched in self.copies.touched],
            "sessions": self.sessions,
            "warnings": self.warnings,
        }

    def to_csv(self) -> bytes:
        rows = self.examined.rows[["image_name", "origin", "split", "label"]]
        ours, theirs = (
            rows.reindex(self.found[end]).reset_index(drop=True) for end in ("at", "other")
        )
        pointed = self.found.reset_index(drop=True).assign(
            **{str(name): column for name, column in ours.items()},
            suggested_label=self.found["suggested"].to_numpy(),
            other_image=theirs["image_name"],
            other_split=theirs["split"],
            other_label=theirs["label"],
        )
        unusable = self.examined.unusable[[*rows.columns, "reason"]]
        clues = [
            {"finding": kinds.SHORTCUT, "label": one.label, "detail": sentence(one)}
            for one in self.shortcuts
        ]
        parts = [
            pointed,
            unusable.rename(columns={"reason": "detail"}).assign(finding=kinds.UNUSABLE),
            pd.DataFrame(clues),
        ]
        table = pd.concat([part.astype(object) for part in parts]).fillna("")
        table = table.sort_values("finding", key=lambda k: k.map(kinds.KINDS.index), kind="stable")
        # A copy within one split does no harm, and a submission needs every test image.
        named = (table["origin"] == SOURCE) & (table["image_name"] != "")
        goes = named & (table["finding"] != kinds.COPY)
        table["exclude"] = goes.map({True: "yes", False: "no"})
        return spreadsheet.to_csv(table[list(COLUMNS)].reset_index(drop=True))

    def summary(self) -> list[str]:
        counts = self.counts()
        lines = [f"Audited {counted(len(self.examined.rows), 'image')}", ""]
        for kind, count in counts.items():
            said = f"not checked: {self.unchecked[kind]}" if count is None else f"{count:,}"
            lines.append(f"  {kinds.TITLES[kind]:<28}{said}")
        lines += ["", f"Copies sought: {SOUGHT['edited']}"]
        lines += (
            f"{one.by_copies:,} of the {one.rows:,} images in {one.split} "
            f"({one.by_copies / one.rows:.1%}) have a copy in another split"
            for one in self.copies.touched
            if one.by_copies
        )
        return [*lines, self.sessions] if self.sessions else lines


def sentence(found: shortcuts.Shortcut) -> str:
    return (
        f"the {found.clue} is {found.values} in {found.right:,} of the class's {found.members:,} "
        f"images, and in {found.matching - found.right:,} of the others"
    )
