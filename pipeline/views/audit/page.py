"""The audit as one self-contained HTML page: the worst of each kind, with pictures side by side."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.rows import KEPT, SOURCE
from foldpack.records.options import ImageOptions
from foldpack.views.audit import checks
from foldpack.views.audit import findings as kinds
from foldpack.views.report import parts
from foldpack.views.report.parts import Thumbnail, data_address

_MOST_CARDS, _MOST_FLAWS, _MOST_IN_A_ROW = 30, 12, 7
_THUMBNAIL = ImageOptions(size=(240, 240), fit="inside")


@dataclass(frozen=True)
class Card:
    heading: str
    pictures: list[Thumbnail]
    notes: Sequence[str] = ()  # one above each picture


def render(audit: checks.Audit, csv_name: str) -> str:
    rows, counts = audit.examined.rows, audit.counts()
    return parts.template("foldpack.views.audit").render(
        audit=audit,
        csv_name=csv_name,
        exclude_flag=shlex.join(["--exclude", csv_name]),
        extra_leaks=(rows["origin"].iloc[audit.of_kind(kinds.LEAK)["at"]] != SOURCE).any(),
        sought=SOUGHT["edited"],
        images=len(rows),
        kinds=kinds,
        counts=counts,
        flawed=sum(counts[kind] or 0 for kind in kinds.FLAWS),
        cards={kind: _cards(audit, kind) for kind in kinds.KINDS},
        shortcuts=[
            (audit.audited.class_names.get(found.label, found.label), checks.sentence(found))
            for found in audit.shortcuts[:_MOST_CARDS]
        ],
        kept=[name.removeprefix(KEPT) for name in rows.columns if name.startswith(KEPT)],
        unusable=audit.examined.unusable.head(_MOST_FLAWS)[["image_name", "reason"]].to_numpy(),
        chain=_chain(audit),
        crowds=_crowds(audit),
    )


def _cards(audit: checks.Audit, kind: str) -> list[Card]:
    found = audit.of_kind(kind)
    if kind in kinds.FLAWS:
        shown = found.head(_MOST_FLAWS)
        pictures = _pictures(audit, shown["at"].tolist())
        return [Card(text, [one]) for text, one in zip(shown["detail"], pictures, strict=True)]
    if kind != kinds.SUSPECT:  # one card for each set or group, so that a large one can't fill all
        by = found["detail"] if kind == kinds.GROUP_LEAK else audit.copies.sets[found["at"]]
        found = found[~pd.Series(np.asarray(by)).duplicated().to_numpy()]
    columns = found.head(_MOST_CARDS)[["at", "other", "suggested", "detail"]]
    return [
        Card(
            f"Perhaps {audit.audited.caption(suggested)}" if suggested else detail,
            _pictures(audit, [at, other]),
            ("in doubt", "most alike") if suggested else (),
        )
        for at, other, suggested, detail in columns.itertuples(index=False)
    ]


def _chain(audit: checks.Audit) -> Card | None:
    if not (chain := audit.copies.chain):
        return None
    shown = chain[:_MOST_IN_A_ROW]
    heading = f"The first {len(shown)} of a chain of {len(chain):,} images"
    return Card(
        heading, _pictures(audit, [at for at, _ in shown]), [e or "start" for _, e in shown]
    )


def _crowds(audit: checks.Audit) -> list[Card]:
    crowds = pd.Series(audit.copies.crowds)
    return [
        Card(f"{size:,} images", _pictures(audit, crowds.index[crowds == crowd][:4].tolist()))
        for crowd, size in crowds[crowds >= 0].value_counts().head(6).items()
    ]


def _pictures(audit: checks.Audit, positions: list[int]) -> list[Thumbnail]:
    chosen = audit.examined.rows.iloc[positions]
    details = zip(chosen["image_name"], chosen["label"], chosen["split"], strict=True)
    return [
        Thumbnail(data_address(image, _THUMBNAIL), name, audit.audited.caption(label), split)
        for (image, _), (name, label, split) in zip(
            audit.audited.read(chosen), details, strict=True
        )
    ]
