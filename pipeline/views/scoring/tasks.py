"""The metrics and the mistakes of classes, of several labels, of numbers and of boxes.

Each value is scikit-learn's or pycocotools'. A thousand calls would take minutes, so the resamples
use the same formulas on sums over the rows.
"""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import sparse, special
from sklearn import metrics

from foldpack.records.annotations import label_lists
from foldpack.records.errors import InputError
from foldpack.views import exporting
from foldpack.views.scoring.predictions import PREDICTION, Predictions
from foldpack.views.stored import StoredVersion

Measured = tuple[Any, np.ndarray]  # a metric's value, and its value in each resample
Estimate = dict[str, float | None]  # value, low and high; too few units give no interval
Metrics = dict[str, Estimate]

DRAWS = 1000
_FEWEST_UNITS, _MOST_BLOCKS = 5, 2000
Metered = Iterator[tuple[str, Any, np.ndarray]]
_MOST_ERRORS = 100  # nearly every number is wrong, so only the worst are mistakes
_COLUMNS = (PREDICTION, "score", "xmin", "ymin", "xmax", "ymax")
_OVERLAPS = {"map": slice(None), "map50": slice(0, 1), "map75": slice(5, 6)}  # of COCO's ten
_CELLS_AT_ONCE = 1 << 20


class Resamples:
    """A bootstrap of whole units: groups and sets of copies, whose errors go together.

    Many units are first dealt at random into fewer blocks. Those are as independent as the units,
    so the interval is the same, and its cost doesn't grow with the rows.
    """

    def __init__(self, units: np.ndarray) -> None:
        chance = np.random.default_rng(0)
        distinct, codes = np.unique(units, return_inverse=True)
        self._several, count = len(distinct) >= _FEWEST_UNITS, min(len(distinct), _MOST_BLOCKS)
        self.blocks = chance.permutation(len(distinct))[codes] % count  # of each row
        drawn = chance.integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
        self.weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(DRAWS, -1) * 1.0
        self._members = one_hot(self.blocks, count).T.tocsr()
        self.rows = self.sums(np.ones(len(units)))
        # A few large units tell less than their number says. This is Kish's effective number.
        self._effective = len(units) ** 2 / np.square(np.bincount(self.blocks)).sum()

    def sums(self, values: Any) -> np.ndarray:
        """Each resample's total of the rows' values, which may be a matrix, dense or sparse."""
        return np.asarray(self.weights @ (self._members @ values))

    def means(self, values: Any) -> np.ndarray:
        return np.asarray((self.sums(values).T / self.rows).T)

    def estimates(self, measured: dict[str, Measured], are_differences: bool = False) -> Metrics:
        """Efron's BCa intervals, with Hesterberg's expansion for few units."""
        count, found = max(2, self._effective), Metrics()
        normal = np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, [0.025, 0.975])
        for name, (value, draws) in ((n, m) for n, m in measured.items() if np.isfinite(m[0])):
            off = draws - np.nanmean(draws)
            bend = np.nanmean(off**3) / (np.nanmean(off**2) ** 1.5 + 1e-300) / 6  # skewness / 6
            tails = special.ndtr(bend + (bend + normal) / (1 - bend * (bend + normal)).clip(0.01))
            low, high = np.nanquantile(draws, tails, method="weibull")
            if name == "accuracy" and value in (0, 1) and not are_differences:
                # No resample differs, so this is Clopper and Pearson's bound.
                low, high = sorted([value, abs(1 - value - 0.025 ** (1 / count))])
            ends = {"low": float(min(low, value)), "high": float(max(high, value))}
            interval = ends if self._several else dict.fromkeys(ends)
            found[name] = {"value": float(value), **interval}
        return found


def one_hot(ids: np.ndarray, count: int) -> Any:
    return sparse.csr_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)), (len(ids), count))


def mean_of_known(values: np.ndarray) -> np.ndarray:
    """Over the last axis. A class that a resample lacks is NaN there, and doesn't count."""
    return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1))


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


class BoxTask(Task):
    """COCO's mean average precision. A row of the file is a box, and an image's id its position."""

    def read(self, file: Predictions, column: str | None) -> None:
        if len(columns := list(filter(None, map(file.find, _COLUMNS)))) < len(_COLUMNS):
            raise file.lacks(f"the columns {', '.join(_COLUMNS)}")
        file.cells = file.cells[np.any([file.texts(name) != "" for name in columns], axis=0)]
        scores, *edges = (file.numbers(file.cells[name]) for name in columns[1:])
        boxes = np.column_stack([*edges[:2], edges[2] - edges[0], edges[3] - edges[1]])
        if len(boxes) and (boxes[:, 2:].min() < 0 or np.max(edges) < 1.5):
            raise InputError(f"{file.name} must give boxes by their corners, in the images' pixels")
        ids = file.class_ids(file.texts(columns[0]), self.spellings)
        found = {"image_id": self.rows.index.get_indexer(file.cells.index), "category_id": ids}
        found |= {"score": scores, "area": boxes[:, 2] * boxes[:, 3], "bbox": boxes.tolist()}
        self._found = pd.DataFrame(found | dict(zip(_COLUMNS[2:], edges, strict=True)))
        truth, sizes = [], self.rows[["width", "height"]].to_numpy()
        for at, shown in enumerate(self.version.read(self.rows)):
            assert shown.shapes
            plain = dataclasses.replace(shown.shapes, masks=None, keypoints=None)
            truth += [one | {"image_id": at} for one in exporting.coco_objects(plain, sizes[at])]
        self._both = self._coco(truth), self._coco(self._found.to_dict("records"))

    def _coco(self, objects: list[Any]) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": at} for at in range(len(self.rows))],
            "categories": [{"id": id_} for id_ in range(len(self.labels))],
            "annotations": [one | {"id": number} for number, one in enumerate(objects, 1)],
        }
        with contextlib.redirect_stdout(None):
            coco.createIndex()
        return coco

    def each_metric(self, at: np.ndarray, resamples: Resamples) -> Metered:
        asked = (judge := COCOeval(*self._both, "bbox")).params
        asked.imgIds, asked.areaRng, asked.maxDets = at.tolist(), asked.areaRng[:1], [100]
        with contextlib.redirect_stdout(None):
            judge.evaluate()
            judge.accumulate()
        if len(at) == len(self.rows):
            self._matches = list(filter(None, judge.evalImgs))
        precision = judge.eval["precision"]  # by overlap, recall and class; -1 with no object
        if not len(present := np.flatnonzero(precision[0, 0, :, 0, 0] >= 0)):
            return
        by_class = (judge.evalImgs[id_ * len(at) : (id_ + 1) * len(at)] for id_ in present)
        draws = np.stack([_resampled(one, resamples, asked.recThrs) for one in by_class], axis=-1)
        for name, some in _OVERLAPS.items():
            yield name, precision[some][:, :, present].mean(), mean_of_known(draws[some]).mean(0)

    def mistakes(self) -> pd.DataFrame:
        """The boxes that match no object, at an overlap of a half."""
        unmatched = (np.extract(one["dtMatches"][0] == 0, one["dtIds"]) for one in self._matches)
        wrong = [id_ - 1 for ids in unmatched for id_ in ids]
        boxes = self._found.iloc[wrong].reset_index(drop=True)
        said, places = self.labels[boxes["category_id"]], boxes["image_id"].to_numpy()
        return self._listed(places, "score", prediction=said, **{n: boxes[n] for n in _COLUMNS[1:]})


def _resampled(images: list[Any], resamples: Resamples, recalls: np.ndarray) -> np.ndarray:
    """One class's average precision by overlap and resample, from pycocotools' matches."""
    objects = resamples.sums(np.array([sum(i["gtIgnore"] == 0) if i else 0 for i in images]))
    blocks = np.repeat(resamples.blocks, [len(i["dtIds"]) if i else 0 for i in images])
    scores, matched, ignored = (
        np.hstack([i[key] for i in images if i]) for key in ("dtScores", "dtMatches", "dtIgnore")
    )
    order = np.argsort(-scores, kind="stable")
    found, step = np.zeros((len(matched), DRAWS)), 1 + _CELLS_AT_ONCE // (len(order) + 1)
    for some in (slice(start, start + step) for start in range(0, DRAWS, step)):
        weights = resamples.weights[some].take(blocks[order], axis=1)
        so_far = weights.cumsum(axis=1)
        for overlap, ignore in enumerate(ignored[:, order] > 0):
            hits = np.flatnonzero((matched[overlap, order] > 0) & ~ignore)
            true = weights.take(hits, axis=1).cumsum(axis=1)
            judged = (weights * ~ignore).cumsum(axis=1) if ignore.any() else so_far
            precision = true / judged.take(hits, axis=1).clip(1)
            best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            reached = np.searchsorted(recalls, true / objects[some, None], "right")
            found[overlap, some] = (best * np.diff(reached, prepend=0)).sum(axis=1) / len(recalls)
    return np.where(objects > 0, found, np.nan)
