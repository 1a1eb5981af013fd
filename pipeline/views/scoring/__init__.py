"""From out-of-fold predictions to their `Score`, as text, JSON or a page. It needs `score`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.reading.selection import Splits
from foldpack.records.wording import listed
from foldpack.views.report import parts
from foldpack.views.scoring import predictions, tasks
from foldpack.views.scoring.predictions import Given, Predictions
from foldpack.views.scoring.tasks import ClassTask, Estimate, Metrics, Resamples, Task
from foldpack.views.stored import StoredVersion

_MOST_PICTURES, _MOST_CLASSES, _SIDE = 48, 30, 200


@dataclass(repr=False)
class Score:
    """What `Dataset.score` returns. Print it for the tables that the command gives.

    `metrics` maps each metric's name to its value, low and high, and `folds` has the same by
    split. `other` is the score of a second file, and `difference` has its metrics less these.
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
        """A table, the surest first. `label` is the prediction, and `old_label` is as stored."""
        return self.task.mistakes()

    def to_json(self) -> dict[str, Any]:
        """What `foldpack score --json` prints."""
        found = {key: getattr(self, key) for key in ("file", "counts", "metrics", "folds")}
        more = {"other": self.other.to_json(), "difference": self.difference} if self.other else {}
        return found | more

    def to_html(self, csv_name: str) -> str:
        mistakes, version = self.mistakes, self.task.version
        shown = self.task.rows.loc[mistakes["image_name"].head(_MOST_PICTURES)]
        pictures = parts.thumbnails(version, shown, _SIDE, "inside")
        return parts.template(__package__).render(
            score=self,
            confusion=_confusion(self.task) if isinstance(self.task, ClassTask) else None,
            cards=zip(pictures, mistakes.head(len(shown)).to_dict("records"), strict=False),
            names=version.names,
            listing=f"{csv_name} lists all {len(mistakes):,}",
        )

    def heading(self) -> str:
        predicted, validated, scored, units = self.counts.values()
        drawn = f"{units:,} groups and sets of copies" if units < scored else "them"
        folder = storage.shown(self.task.version.folder)
        text = f"{scored:,} images of {folder}. The 95% intervals resample {drawn}."
        if self.other and {predicted, validated, self.other.counts["predicted"]} != {scored}:
            text += (
                f"\n{self.file} has {predicted:,} images, {self.other.file} has "
                f"{self.other.counts['predicted']:,}, and the version has {validated:,}. "
                "Those in all three are compared, with the version's labels."
            )
        return text

    def tables(self) -> Iterator[pd.DataFrame]:
        for one in filter(None, (self, self.other)):
            yield _table(one.file, {**one.folds, "overall": one.metrics})
        if self.other:
            yield _table(f"{self.other.file} - {self.file}", {"difference": self.difference})

    def __repr__(self) -> str:
        return "\n\n".join([self.heading(), *(table.to_string() for table in self.tables())])


def _table(title: str, rows: dict[str, Metrics]) -> pd.DataFrame:
    cells = {row: {name: _spelled(e) for name, e in found.items()} for row, found in rows.items()}
    return pd.DataFrame(cells).T.fillna("-").rename_axis(columns=title)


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


def score(version: StoredVersion, given: Sequence[Given], split: Splits) -> Score:
    if not (kind := version.annotation).labelled or kind.has_background:
        raise InputError(f"there are no metrics for labels of the kind {kind.name}")
    if len(set(labels := version.manifest.class_labels)) < len(labels):  # as `write` allows
        raise InputError("two classes have one name: write the records again with distinct classes")
    whole = tasks.LabelsTask if kind.has_classes else tasks.NumberTask
    make = tasks.BoxTask if kind.spatial else tasks.ClassTask if kind.exclusive else whole
    files = list(map(Predictions, given, ("predictions", "other")))
    for file in files:
        repeated = (file.cells.reset_index() if kind.spatial else file.cells.index).duplicated()
        if len(ids := file.cells.index[repeated].unique()):
            raise InputError(f"{file.name} repeats {listed(ids, 6)}\n  predict each image once")
    rows = validated = predictions.validated_rows(version, split, files)
    for file in files:
        rows = rows[file.ids.get_indexer(rows.index) >= 0]
    if rows.empty:
        raise InputError("the two files have no image of this version in common")
    counts = {"validated": len(validated), "scored": len(rows), "units": rows["unit"].nunique()}
    read = ((file, make(version, rows, file)) for file in files)
    scores = [Score(file.name, task, {"predicted": len(file.ids), **counts}) for file, task in read]
    # A fold or a resample may well lack a class, and the metrics then leave it out.
    with warnings.catch_warnings(action="ignore"):
        for name in sorted(rows["split"].unique(), key=names.split_order):
            at = np.flatnonzero(rows["split"] == name)
            resamples = Resamples(rows["unit"].to_numpy()[at])
            for one in scores:
                one.folds[name] = resamples.estimates(one.task.measure(at, resamples))
        resamples = Resamples(rows["unit"].to_numpy())
        measured = [one.task.measure(np.arange(len(rows)), resamples) for one in scores]
    for one, found in zip(scores, measured, strict=True):
        one.metrics = resamples.estimates(found)
    if len(scores) == 2:
        old, new = measured
        changes = {n: (new[n][0] - old[n][0], new[n][1] - old[n][1]) for n in old if n in new}
        scores[0].other, scores[0].difference = scores[1], resamples.estimates(changes, True)
    return scores[0]
