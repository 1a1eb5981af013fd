"""From one or two sets of out-of-fold predictions to their `Score`. It needs the extra `score`."""

import warnings
from collections.abc import Sequence

import numpy as np

from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.reading.selection import Splits
from foldpack.records.wording import listed
from foldpack.views.scoring import detections, tasks, truth
from foldpack.views.scoring.predictions import Given, Predictions
from foldpack.views.scoring.resampling import Resamples
from foldpack.views.scoring.result import Score
from foldpack.views.stored import StoredVersion


def score(version: StoredVersion, given: Sequence[Given], split: Splits) -> Score:
    if not (kind := version.annotation).labelled or kind.has_background:
        raise InputError(f"there are no metrics for labels of the kind {kind.name}")
    if len(set(labels := version.manifest.class_labels)) < len(labels):  # as `write` allows
        raise InputError("two classes have one name: write the records again with distinct classes")
    whole = tasks.LabelsTask if kind.has_classes else tasks.NumberTask
    make = detections.BoxTask if kind.spatial else tasks.ClassTask if kind.exclusive else whole
    files = list(map(Predictions, given, ("predictions", "other")))
    for file in files:
        repeated = (file.cells.reset_index() if kind.spatial else file.cells.index).duplicated()
        if len(ids := file.cells.index[repeated].unique()):
            raise InputError(f"{file.name} repeats {listed(ids, 6)}\n  predict each image once")
    rows = validated = truth.validated_rows(version, split, files)
    for file in files:
        rows = rows[file.ids.get_indexer(rows.index) >= 0]
    if rows.empty:
        raise InputError("the two files have no image of this version in common")
    scores = []
    for file in files:
        file.cells = file.cells.loc[rows.index]
        task = make(version, rows, file)
        counts = {"predicted": len(file.ids), "validated": len(validated), "scored": len(rows)}
        scores.append(Score(file.name, task, counts | {"units": rows["unit"].nunique()}))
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
