"""The audit as one self-contained HTML page: the worst of each kind, with pictures side by side."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldpack.records import storage
from foldpack.records.format.leaks import SOUGHT
from foldpack.records.format.rows import KEPT, SOURCE
from foldpack.views.audit import findings as kinds
from foldpack.views.audit.checks import Audit
from foldpack.views.report.parts import template, thumbnail
from foldpack.views.stored import Shown

_MOST_CARDS, _MOST_FLAWS, _MOST_IN_A_ROW, _MOST_CROWDS = 30, 12, 7, 6


def render(audit: Audit) -> str:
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
