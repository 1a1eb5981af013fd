"""All the checks together, and what they found: as counts, a few lines, a CSV file and a page."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldpack.records import storage
from foldpack.records.format import spreadsheet
from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.rows import KEPT, SOURCE
from foldpack.records.wording import counted
from foldpack.views import audit as kinds
from foldpack.views.audit import AuditJob, copies, flaws, shortcuts, suspects
from foldpack.views.audit.audited import Audited
from foldpack.views.report.parts import template, thumbnail
from foldpack.views.stored import Shown

COLUMNS = (
    *("image_name", "finding", "exclude", "detail", "split", "label", "suggested_label"),
    *("other_image", "other_split", "other_label"),
)
_MOST_CARDS, _MOST_FLAWS, _MOST_IN_A_ROW, _MOST_CROWDS = 30, 12, 7, 6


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


def page(audit: Audit) -> str:
    """Self-contained HTML, with the worst of each kind in pictures side by side."""
    leaks, crowds = audit.of_kind(kinds.LEAK), audit.copies.crowds
    chain = dict(audit.copies.chain[:_MOST_IN_A_ROW])
    heading = f"The first {len(chain)} of a chain of {len(audit.copies.chain):,} images"
    return template("foldpack.views.audit").render(
        audit=audit,
        title=storage.shown(audit.job.source),
        csv_name=(csv_name := storage.name(audit.job.table)),
        exclude_flag=shlex.join(["--exclude", csv_name]),
        extra_leaks=(audit.rows["origin"].iloc[leaks["at"]] != SOURCE).any(),
        sought=SOUGHT["edited"],
        kinds=kinds,
        counts=audit.counts,
        flawed=sum(audit.counts[kind] or 0 for kind in kinds.FLAWS),
        cards={kind: _cards(audit, kind) for kind in kinds.TITLES},
        shortcuts=audit.shortcuts[:_MOST_CARDS],
        kept=[name.removeprefix(KEPT) for name in audit.rows.columns if name.startswith(KEPT)],
        unusable=audit.unusable.head(_MOST_FLAWS)[["image_name", "reason"]].to_numpy(),
        chain=chain and _card(audit, heading, [*chain], [e or "start" for e in chain.values()]),
        crowds=[
            _card(audit, f"{size:,} images", np.flatnonzero(crowds == crowd)[:4])
            for crowd, size in pd.Series(crowds[crowds >= 0])
            .value_counts()
            .head(_MOST_CROWDS)
            .items()
        ],
    )


def _cards(audit: Audit, kind: str) -> list[dict[str, Any]]:
    found = audit.of_kind(kind)[["at", "other", "suggested_label", "detail"]]
    if kind in kinds.FLAWS:
        return [_card(audit, text, [at]) for at, *_, text in found.head(_MOST_FLAWS).to_numpy()]
    if kind == kinds.SUSPECT:
        return [
            _card(
                audit, f"Perhaps {audit.audited.caption(label)}", pair, ["in doubt", "most alike"]
            )
            for *pair, label, _ in found.head(_MOST_CARDS).to_numpy()
        ]
    # One card for each set or group, so that a large one can't fill them all.
    by = found["detail"] if kind == kinds.GROUP_LEAK else audit.copies.sets[found["at"]]
    firsts = found[~pd.Index(by).duplicated()].head(_MOST_CARDS)
    return [_card(audit, text, pair) for *pair, _, text in firsts.to_numpy()]


def _card(audit: Audit, heading: str, positions: Any, notes: Sequence[str] = ()) -> dict[str, Any]:
    """`notes` has a word to put above each picture."""
    rows, pictures = audit.rows.iloc[positions], []
    for read, row in zip(audit.audited.read(rows), rows.to_dict("records"), strict=True):
        label = audit.audited.caption(row["label"])
        shown = Shown(read.image, row["image_name"], label, row["split"])
        pictures.append(thumbnail(shown, 240, "inside"))
    return {"heading": heading, "pictures": pictures, "notes": notes}
