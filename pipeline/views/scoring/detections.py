"""COCO's mean average precision of boxes."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from foldpack.records.errors import InputError
from foldpack.views import coco_export
from foldpack.views.scoring.predictions import PREDICTION, Predictions
from foldpack.views.scoring.resampling import DRAWS, Resamples, mean_of_known
from foldpack.views.scoring.tasks import Metered, Task

_COLUMNS = (PREDICTION, "score", "xmin", "ymin", "xmax", "ymax")
_OVERLAPS = {"map": slice(None), "map50": slice(0, 1), "map75": slice(5, 6)}  # of COCO's ten
_CELLS_AT_ONCE = 1 << 20


class BoxTask(Task):
    """A row of the file is one box. For pycocotools, an image's id is its position in `rows`."""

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
            truth += [one | {"image_id": at} for one in coco_export.objects(plain, sizes[at])]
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
