"""The metrics and the mistakes of classes, of several labels and of numbers.

Each value is scikit-learn's. A thousand calls of it would take minutes, so the resamples use the
same formulas on sums over the rows.
"""

import abc
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from foldpack.records.annotations import label_lists
from foldpack.views.scoring.predictions import PREDICTION, Predictions
from foldpack.views.scoring.resampling import Measured, Resamples, mean_of_known, one_hot
from foldpack.views.stored import StoredVersion

Metered = Iterator[tuple[str, Any, np.ndarray]]
_MOST_ERRORS = 100  # nearly every number is wrong, so only the worst are mistakes


class Task(abc.ABC):
    """One file's predictions beside the labels of `rows`, which are the index's, in their order."""

    def __init__(self, version: StoredVersion, rows: pd.DataFrame, file: Predictions) -> None:
        self.version, self.rows, manifest = version, rows, version.manifest
        self.labels = np.array(manifest.class_labels)
        ids = [str(id_) for id_ in range(len(self.labels))]
        self.spellings = [manifest.class_labels, manifest.classes, ids]
        file.cells = file.cells.loc[rows.index]
        self.read(file, file.find(PREDICTION))

    @abc.abstractmethod
    def read(self, file: Predictions, column: str | None) -> None: ...

    @abc.abstractmethod
    def each_metric(self, at: np.ndarray, resamples: Resamples) -> Metered:
        """Of the rows `at`: each metric's name, its value, and its value in each resample."""

    def measure(self, at: np.ndarray, resamples: Resamples) -> dict[str, Measured]:
        return {name: (value, draws) for name, value, draws in self.each_metric(at, resamples)}

    @abc.abstractmethod
    def mistakes(self) -> pd.DataFrame: ...

    def _listed(self, at: np.ndarray, sureness: str, **columns: Any) -> pd.DataFrame:
        rows = self.rows.iloc[at].reset_index(drop=True)
        table = rows[["image_name"]].assign(**columns, split=rows["split"])
        return table.sort_values(sureness, ascending=False, kind="stable", ignore_index=True)

    def _read_scores(self, file: Predictions, column: str | None) -> Any:
        """None if there are none. A class with no record needs no column."""
        needed = {id_ for shard in self.version.manifest.shards for id_ in shard.class_counts}
        if not (given := file.scores(self.spellings, needed or {0})):
            if column:
                return None
            raise file.lacks(f"a column {PREDICTION}, or a column of scores named after each class")
        least = np.full(len(self.rows), 2 * min(0, *map(np.min, given.values())))
        return np.column_stack([given.get(id_, least) for id_ in range(len(self.labels))])


class ClassTask(Task):
    def read(self, file: Predictions, column: str | None) -> None:
        self.truth = pd.Index(self.labels).get_indexer(pd.Index(self.rows["label"]))
        self._scores = self._read_scores(file, column)
        is_binary = self.labels.tolist() == ["0", "1"]
        if column and is_binary and file.texts(column).str.match(r"-?\d*[.,]\d*[1-9]").any():
            chance = file.numbers(file.cells[column])
            file.check(file.cells[column], (chance >= 0) & (chance <= 1), "a probability")
            self._scores, column = np.column_stack([1 - chance, chance]), None
        said = file.class_ids(file.texts(column), self.spellings) if column else None
        self.predicted = self._scores.argmax(axis=1) if said is None else said

    def each_metric(self, at: np.ndarray, resamples: Resamples) -> Metered:
        pair, ids = (self.truth[at], self.predicted[at]), np.arange(len(self.labels))
        true, said = (one_hot(side, len(ids)) for side in pair)
        trues, saids, hits = map(resamples.sums, (true, said, true * said))
        recall, f1 = mean_of_known(hits / trues), mean_of_known(2 * hits / (trues + saids))
        yield "accuracy", metrics.accuracy_score(*pair), hits.sum(axis=1) / resamples.rows
        yield "balanced_accuracy", metrics.balanced_accuracy_score(*pair), recall
        yield "macro_f1", metrics.f1_score(*pair, average="macro"), f1
        if self._scores is not None and len(ids) > 1:
            scores, marks = self._scores[at], pair[0][:, None] == ids
            are_chances = scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() < 0.02
            first = int(are_chances and len(ids) == 2)  # one less a tiny chance loses its digits
            yield "roc_auc", *_roc_auc(marks[:, first:], scores[:, first:], resamples)
            if are_chances:
                losses = resamples.means(-np.log(scores[marks].clip(np.finfo(float).eps)))
                yield "log_loss", metrics.log_loss(pair[0], scores.clip(0, 1), labels=ids), losses

    def mistakes(self) -> pd.DataFrame:
        at = np.flatnonzero(self.truth != self.predicted)
        sure = np.nan if self._scores is None else self._scores[at, self.predicted[at]]
        new, old = self.labels[self.predicted[at]], self.labels[self.truth[at]]
        return self._listed(at, "confidence", label=new, old_label=old, confidence=sure)


class LabelsTask(Task):
    def read(self, file: Predictions, column: str | None) -> None:
        codes, cells = self.rows["label"].factorize()
        marks = [np.isin(range(len(self.labels)), self.version.class_ids(cell)) for cell in cells]
        self._truth, self._scores = np.array(marks)[codes], self._read_scores(file, column)
        if self._scores is not None:
            if self._scores.min() < 0 or self._scores.max() > 1:  # logits
                self._scores = 1 / (1 + np.exp(-self._scores))
            self._predicted = self._scores >= 0.5
        if column:
            texts, whole = file.texts(column), {n: [n] for names in self.spellings for n in names}
            lists = [text for text in texts.unique() if text not in whole]
            split = label_lists.splitter(lists, None, False, file.name)
            named = texts.map(whole | {text: split(text) for text in lists}).explode().dropna()
            places, self._predicted = self.rows.index.get_indexer(named.index), self._truth & False
            self._predicted[places, file.class_ids(named, self.spellings)] = True

    def each_metric(self, at: np.ndarray, resamples: Resamples) -> Metered:
        # One more class that nothing has, as scikit-learn takes a lone column for two classes.
        true, said = (np.pad(m[at], ((0, 0), (0, 1))) for m in (self._truth, self._predicted))
        hits, both = resamples.sums(true & said), resamples.sums(true) + resamples.sums(said)
        f1 = functools.partial(metrics.f1_score, true, said, zero_division=np.nan)
        yield "accuracy", metrics.accuracy_score(true, said), resamples.means((true == said).all(1))
        yield "micro_f1", f1(average="micro"), 2 * hits.sum(axis=1) / both.sum(axis=1)
        yield "macro_f1", f1(average="macro"), mean_of_known(2 * hits / both)
        if self._scores is not None:
            yield "roc_auc", *_roc_auc(self._truth[at], self._scores[at], resamples)

    def mistakes(self) -> pd.DataFrame:
        wrong, kind = self._truth != self._predicted, self.version.annotation
        at, sure = np.flatnonzero(wrong.any(axis=1)), np.nan
        if self._scores is not None:
            sure = (np.maximum(self._scores, 1 - self._scores) * wrong)[at].max(axis=1)
        new, old = (
            kind.for_table([kind.cell_of(self.labels[m]) for m in marks[at]], self.spellings[0])
            for marks in (self._predicted, self._truth)
        )
        return self._listed(at, "confidence", label=new, old_label=old, confidence=sure)


class NumberTask(Task):
    """One target or several, whose metrics are then the means over the targets."""

    def read(self, file: Predictions, column: str | None) -> None:
        labels = [self.version.annotation.label_of(cell) for cell in self.rows["label"].tolist()]
        self._truth = np.reshape(labels, (len(labels), -1))
        width, targets = self._truth.shape[1], self.version.manifest.options.source.label_column
        if column:
            cells = file.cells[column]
            if width > 1:
                lists = file.texts(column).map(label_lists.bracketed_items)
                file.check(cells, lists.map(len) == width, f"a list of {width} numbers")
                cells = lists.explode()
            self._predicted = file.numbers(cells).reshape(-1, width)
        elif len(targets) == width > 1 and (given := file.scores([targets], range(width))):
            self._predicted = np.column_stack(list(given.values()))
        else:
            raise file.lacks(f"a column {PREDICTION}, with a number or a list of them in each row")

    def each_metric(self, at: np.ndarray, resamples: Resamples) -> Metered:
        true, said = pair = self._truth[at], self._predicted[at]
        squared, centred = resamples.means((true - said) ** 2), true - true.mean(axis=0)
        variance = resamples.means(centred**2) - resamples.means(centred) ** 2
        varies = variance > 1e-12 * centred.var(0)
        explained = np.where(varies, 1 - squared / variance, squared == 0)
        yield "rmse", metrics.root_mean_squared_error(*pair), np.sqrt(squared).mean(axis=1)
        yield "mae", metrics.mean_absolute_error(*pair), resamples.means(abs(true - said).mean(1))
        yield "r2", metrics.r2_score(*pair), explained.mean(axis=1)

    def mistakes(self) -> pd.DataFrame:
        errors, kind = np.abs(self._truth - self._predicted).mean(axis=1), self.version.annotation
        at = np.argsort(-errors, kind="stable")[: min(_MOST_ERRORS, np.count_nonzero(errors))]
        new = [kind.cell_of([f"{number:.7g}" for number in row]) for row in self._predicted[at]]
        old = self.rows["label"].iloc[at].tolist()
        return self._listed(at, "error", label=new, old_label=old, error=errors[at])


def _roc_auc(marks: np.ndarray, scores: np.ndarray, resamples: Resamples) -> Measured:
    """The mean over the classes that some rows have and some lack, each against the rest.

    No sum gives it, so a resample moves it by its rows' first-order influences, as DeLong's does.
    """
    values, influence = [], np.zeros(len(marks))
    for id_ in np.flatnonzero(marks.any(axis=0) & ~marks.all(axis=0)):
        marked, tie = marks[:, id_], np.unique(scores[:, id_], return_inverse=True)[1]
        values.append(value := metrics.roc_auc_score(marked, scores[:, id_]))
        true, false = (np.bincount(tie, side) / side.sum() for side in (marked, ~marked))
        beats, is_beaten = false.cumsum() - false / 2, 1 - true.cumsum() + true / 2
        influence[marked] += (beats[tie[marked]] - value) / marked.mean()
        influence[~marked] += (is_beaten[tie[~marked]] - value) / (1 - marked.mean())
    return np.mean(values), (np.mean(values) + resamples.means(influence) / len(values)).clip(0, 1)
