"""One self-contained HTML page on a version, from its manifest, its index and a few records."""

import base64
import bisect
import hashlib
from collections import Counter
from importlib import resources
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from foldpack.counting import ClassCounts
from foldpack.planning.queries import Query, query
from foldpack.planning.refresh import difference
from foldpack.records import names, storage
from foldpack.records.annotations.spatial.drawing import FATES
from foldpack.records.format import leaks
from foldpack.records.options import Options
from foldpack.records.versions import finding
from foldpack.views.report.parts import Thumbnail, template, thumbnails
from foldpack.views.stored import StoredVersion, shuffled

# What keeps the page quick to make and to open, however large the dataset is.
_MOST_CLASSES, _MOST_CELLS, _MOST_SAMPLES, _SAMPLES_PER_CLASS = 2000, 25_000, 2000, 5
_GALLERY, _MOST_SETS, _MOST_MEMBERS, _REJECTED_IDS, _CHANGED_IDS = 24, 24, 4, 3, 6
_BINS, _MOST_OBJECT_CLASSES, _MOST_SPLITS, _BOXED_RECORDS = 32, 300, 20, 500


def render(folder: str) -> str:
    version = StoredVersion(folder)
    manifest, kind = version.manifest, version.annotation
    # The page's policy lets this script run and no other, and lets nothing be fetched.
    script = resources.files(__name__).joinpath("page.js").read_text("utf-8")
    examples = f"arg_min([image_name, reason], seq, {_REJECTED_IDS})"
    rejects = f"SELECT reject_kind, {examples} FROM rows WHERE reject_kind <> '' GROUP BY ALL"
    return template(__name__).render(
        title="/".join(storage.parent(folder).split("/")[-2:]).lstrip("/"),  # many are called out
        name=storage.name(folder),
        manifest=manifest,
        annotation=kind,
        balancing=ClassCounts(manifest.augmented),
        classes=_classes(version) if manifest.classes else None,
        measures=_measures(version) if kind.continuous else None,
        objects=_objects(version) if kind.spatial else None,
        gallery=_gallery(version) if kind.spatial or not manifest.classes else [],
        sizes=_image_sizes(version),
        rejects=dict(query(rejects, rows=version.rows).lines()),
        duplicates=_duplicates(version),
        sought=manifest.options.folds.duplicates if manifest.is_converted() else "off",
        changes=_changes(version, names.version_name(manifest.parent)) if manifest.parent else None,
        copies_sought=leaks.SOUGHT,
        groups=list(leaks.about_groups(manifest)),
        options=difference.options_between(Options(), manifest.options),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _classes(version: StoredVersion) -> dict[str, Any]:
    """All that have records; of very many, the largest and the smallest."""
    labelled = {split.name for split in version.manifest.splits if split.labelled}
    counts = ClassCounts(shard for shard in version.manifest.shards if shard.split in labelled)
    ids = counts.largest()
    del ids[_MOST_CLASSES // 2 : -_MOST_CLASSES // 2]
    splits = list(counts.records)[: _MOST_CELLS // max(1, len(ids))]
    return {"counts": counts, "splits": splits, "samples": _samples(version, sorted(ids))}


def _samples(version: StoredVersion, ids: list[int]) -> dict[int, list[Thumbnail]]:
    each = max(1, min(_SAMPLES_PER_CLASS, _MOST_SAMPLES // max(1, len(ids))))
    best: dict[int, list[tuple[int, int, int]]] = {id_: [] for id_ in ids}
    text = "SELECT label, rank, seq FROM rows WHERE turn <= $each"
    for rows in query(text, rows=shuffled(version.records), each=each).frames():
        for label, rank, seq in rows.itertuples(index=False):
            for id_ in best.keys() & (classes := version.class_ids(label)):
                # An image with few labels shows each of them best.
                bisect.insort(best[id_], (len(classes), rank, seq))
                del best[id_][each:]
    wanted = [seq for found in best.values() for *_, seq in found]
    chosen = version.records.where("seq IN (SELECT unnest($wanted))", wanted=wanted).frame()
    made = thumbnails(version, chosen, 112 if len(ids) <= 100 else 56, "crop")
    by_seq = dict(zip(chosen["seq"], made, strict=False))
    return {id_: [by_seq[seq] for *_, seq in best[id_] if seq in by_seq] for id_ in ids}


def _sample(rows: Query, count: int) -> pd.DataFrame:
    """The same rows each time."""
    return query("FROM rows ORDER BY hash(seq) LIMIT $count", rows=rows, count=count).frame()


def _gallery(version: StoredVersion) -> list[Thumbnail]:
    """Random samples, from the lowest label to the highest if those are numbers."""
    chosen = _sample(version.records, _GALLERY)
    if version.annotation.continuous:
        chosen = chosen.sort_values("label", key=lambda c: pd.to_numeric(c, errors="coerce"))
    return thumbnails(version, chosen, 200, "crop")


def _duplicates(version: StoredVersion) -> dict[str, Any]:
    """The sets that matter most come first: those that leak, then those whose labels differ."""
    sets = query(
        """
        SELECT duplicate_set, count(DISTINCT split) AS splits, count(DISTINCT label) AS labels,
            count(*) AS size
        FROM records WHERE duplicate_set >= 0 GROUP BY ALL HAVING size > 1
        """,
        records=version.records,
    )
    worst = "FROM sets ORDER BY splits DESC, labels DESC, size DESC, duplicate_set LIMIT $most"
    shown = query(worst, sets=sets, most=_MOST_SETS).frame().to_dict("records")
    is_like_another = "seq > min(seq) OVER (PARTITION BY label, split)"
    unlike = f"FROM members ORDER BY {is_like_another}, seq LIMIT {_MOST_MEMBERS}"
    for one in shown:
        members = version.records.where("duplicate_set = $set", set=one["duplicate_set"])
        one["members"] = thumbnails(version, query(unlike, members=members).frame(), 200, "inside")
    totals = "SELECT count(*), sum(size), count(*) FILTER (labels > 1) FROM sets"
    count, records, conflicts = query(totals, sets=sets).lines()[0]
    return {"shown": shown, "sets": count, "records": records, "conflicts": conflicts}


def _changes(version: StoredVersion, name: str) -> dict[str, Any]:
    """If the parent was pruned or left behind, only the manifest's counts are known."""
    if not finding.is_version(folder := storage.join(storage.parent(version.folder), name)):
        return {"parent": name, "examples": {}, "classes": []}
    parent, found = StoredVersion(folder), difference.between(folder, version.folder, _CHANGED_IDS)
    examples = {kind: rows["image_name"].tolist() for kind, rows in found.rows.items()}
    examples["relabelled"] = [
        f"{id_} ({parent.caption(old)} → {version.caption(new)})"
        for id_, old, new in found.rows["relabelled"].itertuples(index=False)
    ]
    was, now = (
        Counter({m.class_labels[id_]: n for id_, n in ClassCounts(m.shards).totals.items()})
        for m in (parent.manifest, version.manifest)
    )
    counts = ((text, was[c], now[c]) for c, text in (parent.names | version.names).items())
    classes = sorted((c for c in counts if c[1] != c[2]), key=lambda c: -abs(c[2] - c[1]))
    return {"parent": name, "examples": examples, "classes": classes}


def histogram(values: npt.ArrayLike, weights: Any = None) -> list[tuple[float, float, int]]:
    """Each bin's first value, last value and count."""
    numbers = np.asarray(values, float)
    low, high = numbers.min(), numbers.max()
    are_whole = (numbers % 1 == 0).all() and max(-low, high) < 2**31
    # Bins that took in unequal numbers of whole values would show peaks that aren't there.
    step = (high - low) // _BINS + 1
    bins: Any = np.arange(low, high + step + 1, step) if are_whole else _BINS
    counts, edges = np.histogram(numbers, bins, weights=weights)
    ends = np.minimum(edges[1:] - 1, high) if are_whole else edges[1:]
    return list(zip(edges[:-1].tolist(), ends.tolist(), counts.tolist(), strict=True))


def _image_sizes(version: StoredVersion) -> dict[str, Any] | None:
    if not (sizes := version.image_sizes()):
        return None
    widths, heights = (histogram(sides, [*sizes.values()]) for sides in zip(*sizes, strict=True))
    return {"counts": sizes, "widths": widths, "heights": heights}


def _measures(version: StoredVersion) -> dict[str, Any] | None:
    text = "SELECT split, seq, try_cast(label AS DOUBLE) AS x FROM records WHERE isfinite(x)"
    numbers = query(text, records=version.records)
    figures = "split, count(*), avg(x), stddev_pop(x), min(x), max(x)"
    by_split = query(f"SELECT {figures} FROM rows GROUP BY ALL ORDER BY min(seq)", rows=numbers)
    values = query("SELECT x FROM rows", rows=numbers).frame()["x"]
    return {"bins": histogram(values), "by_split": by_split.lines()} if len(values) else None


def _objects(version: StoredVersion) -> dict[str, Any]:
    labelled, counts, empty = version.records.where("label <> ''"), ClassCounts(), Counter[str]()
    alike = query("SELECT split, label, count(*) FROM labelled GROUP BY ALL", labelled=labelled)
    for split, cell, records in (row for rows in alike.frames() for row in rows.to_numpy()):
        found = version.annotation.objects_in(cell)
        counts.add(split, records, {version.ids[label]: n * records for label, n in found.items()})
        empty[split] += 0 if found else records
    chosen, sides = _sample(labelled, _BOXED_RECORDS), []
    for shown, area in zip(version.read(chosen), chosen["width"] * chosen["height"], strict=True):
        if shown.shapes and (boxes := shown.shapes.boxes) is not None:
            sides += np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1) * area).tolist()
    return {
        "counts": counts,
        "ids": counts.largest()[:_MOST_OBJECT_CLASSES],
        "splits": sorted(empty, key=names.split_order)[:_MOST_SPLITS],
        "empty": empty,
        "fates": [
            (n, FATES[fate]) for fate, n in version.manifest.objects.items() if fate in FATES
        ],
        "sampled": len(chosen),
        "sides": sides,
        "bins": histogram(np.round(sides)) if sides else None,
    }
