"""A score, and how it's shown: as text, as JSON and as a page."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from foldpack.records import storage
from foldpack.views.report import templates, thumbnails
from foldpack.views.scoring.resampling import Estimate, Metrics
from foldpack.views.scoring.tasks import ClassTask, Task

_MOST_PICTURES, _MOST_CLASSES, _SIDE = 48, 30, 200


@dataclass(repr=False)
class Score:
    """`metrics` maps each name to its value, low and high, and `folds` has the same by split.

    `other` is a second file's score, and `difference` its metrics less these.
    """

    file: str
    task: Task
    counts: dict[str, int]
    metrics: Metrics = field(default_factory=dict)
    folds: dict[str, Metrics] = field(default_factory=dict)
    other: "Score | None" = None
    difference: Metrics = field(default_factory=dict)

    @property
    def mistakes(self) -> pd.DataFrame:
        """The surest first. `label` is the prediction, and `old_label` the stored label."""
        return self.task.mistakes()

    def to_json(self) -> dict[str, Any]:
        found = {key: getattr(self, key) for key in ("file", "counts", "metrics", "folds")}
        return found | (
            {"other": self.other.to_json(), "difference": self.difference} if self.other else {}
        )

    def to_html(self, csv_name: str) -> str:
        mistakes, version = self.mistakes, self.task.version
        shown = self.task.rows.loc[mistakes["image_name"].head(_MOST_PICTURES)]
        pictures = thumbnails.thumbnails(version, shown, _SIDE, "inside")
        return templates.load(__package__).render(
            score=self,
            confusion=_confusion(self.task) if isinstance(self.task, ClassTask) else None,
            cards=zip(pictures, mistakes.head(len(shown)).to_dict("records"), strict=False),
            names=dict(zip(*self.task.spellings[:2], strict=True)),
            listing=f"{csv_name} lists all {len(mistakes):,}",
        )

    def heading(self) -> str:
        predicted, validated, scored, units = self.counts.values()
        text = f"{scored:,} images of {storage.shown(self.task.version.folder)}. The 95% intervals "
        text += (
            f"resample {units:,} groups and sets of copies." if units < scored else "resample them."
        )
        if self.other and {predicted, validated, self.other.counts["predicted"]} != {scored}:
            text += (
                f"\n{self.file} has {predicted:,} images, {self.other.file} has "
                f"{self.other.counts['predicted']:,}, and the version has {validated:,}. "
                "Those in all three are compared, with the version's labels."
            )
        return text

    def tables(self) -> list[pd.DataFrame]:
        found = [
            (one.file, {**one.folds, "overall": one.metrics}) for one in (self, self.other) if one
        ]
        if self.other:
            found.append((f"{self.other.file} - {self.file}", {"difference": self.difference}))
        return [
            pd.DataFrame(
                {row: {n: _spelled(e) for n, e in metrics.items()} for row, metrics in rows.items()}
            )
            .T.fillna("-")
            .rename_axis(columns=title)
            for title, rows in found
        ]

    def __repr__(self) -> str:
        return "\n\n".join([self.heading(), *(table.to_string() for table in self.tables())])


def _spelled(estimate: Estimate) -> str:
    size = max(abs(number or 0) for number in estimate.values())
    digits = ".2e" if 0 < size < 0.001 else ".4f" if size < 0.1 else ".3f"
    value, *ends = (f"{number:{digits}}" for number in estimate.values() if number is not None)
    return f"{value} [{', '.join(ends)}]" if ends else value


def _confusion(task: ClassTask) -> pd.DataFrame:
    """Of many classes, those that are in the most mistakes."""
    ids, wrong = np.union1d(task.truth, task.predicted), task.truth != task.predicted
    errors = np.bincount([*task.truth[wrong], *task.predicted[wrong], ids[-1]])[ids]
    shown = np.sort(ids[np.argsort(-errors, kind="stable")[:_MOST_CLASSES]])
    names = [task.version.manifest.classes[id_] for id_ in shown]
    return pd.DataFrame(confusion_matrix(task.truth, task.predicted, labels=shown), names, names)
