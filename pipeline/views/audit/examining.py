"""The audit's graph: one pass over the images, for hashes, descriptors, measures and vectors.

It reads a source, and confirms copies, with a conversion's steps. Only work files' names travel.
"""

import hashlib
import json
import pickle
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import progress
from foldpack.planning.duplicates import near
from foldpack.planning.duplicates.edited import steps
from foldpack.planning.queries import query, with_columns_of
from foldpack.planning.row_schemas import HASHED_ROWS
from foldpack.planning.sources import relatives
from foldpack.records import images, storage
from foldpack.records.errors import InputError
from foldpack.records.format.descriptor_files import DescriptorFiles
from foldpack.records.format.rows import TEXT
from foldpack.records.images import provenance
from foldpack.records.images.descriptors import describe
from foldpack.records.images.quality import measure
from foldpack.records.wording import counted
from foldpack.transforms.read_labels import ReadLabels
from foldpack.transforms.wiring import Stage
from foldpack.views.audit import AuditJob
from foldpack.views.audit.audited import Audited, AuditedSource, AuditedVersion
from foldpack.views.audit.checks import Audit, page

_BATCH = 10  # for the model
Done = tuple[str, steps.Described | None]  # where a part's measures are, and its descriptors
Searching = tuple[str, list[str], DescriptorFiles]  # where the Audited and all the measures are


class AuditImages(Stage):
    job: AuditJob

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        job = self.job
        if job.is_version:
            parts = start | self.start() | "ReadIndex" >> self.fork(partial(in_parts, job))
        else:
            listed = ReadLabels(job).listed(start)
            parts = listed | "MatchIdsToFiles" >> self.join_and_fork(partial(in_parts, job))
        return (
            parts
            | "ExamineImages" >> self.fan_out(partial(examine, job))
            | "ProposePairs" >> self.join_and_fork(partial(propose_pairs, job))
            | "ConfirmPairs" >> self.fan_out(steps.confirm)
            | "Report" >> self.join(partial(_report, job))
        )


def _put(job: AuditJob, value: object) -> str:
    storage.write(path := job.scratch("audit"), pickle.dumps(value))
    return path


def _take(path: str) -> Any:
    return pickle.loads(storage.read(path))


def in_parts(job: AuditJob, *listed: Any) -> tuple[str, list[str]]:
    """Each part is a work file of rows, and the first result one of all that is audited."""
    audited = AuditedVersion(job.source) if job.is_version else AuditedSource(*listed)
    rows = audited.rows.sort_values(["origin", "image_name"], ignore_index=True)
    sound, known = rows[rows["reject_kind"] == ""], audited.descriptors.catalogue()["sha256"]
    sound = sound.assign(described=sound["sha256"].isin(known))
    progress.announce(progress.EXAMINING, total=len(sound))
    size, parts = steps.part_size(len(sound)), []
    for start in range(0, len(sound), size):
        audited.rows = sound.iloc[start : start + size]
        parts.append(_put(job, audited))
    audited.rows = rows
    return _put(job, audited), parts


@cache
def _embedder(model: str) -> Any:
    from foldpack.records.images.embedding import Embedder  # which needs more of the extra

    return Embedder(model)


def examine(job: AuditJob, path: str) -> Done:
    audited: Audited = _take(path)
    embedder = _embedder(job.model) if job.model and audited.annotation.exclusive else None
    max_pixels, ticker = job.options.limits.max_pixels, progress.Ticker(progress.EXAMINING)
    measures, descriptors, pictures = list[dict[str, Any]](), {}, []
    for row, shown in zip(audited.rows.to_dict("records"), audited.read(audited.rows), strict=True):
        try:
            found = measure(data := shown.file(), max_pixels)._asdict()
            found["sha256"] = row["sha256"] or hashlib.sha256(data).hexdigest()
            found["fingerprint"] = row["fingerprint"] or images.fingerprint(data, max_pixels)
            found["day"] = provenance.day_taken(row["image_name"], data, max_pixels)
            if groups := audited.groups:
                found["group"] = groups.group_of(row["image_name"], row["group"], data) or ""
            if not row["described"]:
                descriptors[found["sha256"]] = describe(data, max_pixels)
            if embedder:
                pictures.append(embedder.pixels(data, max_pixels))
            measures.append({**found, **audited.kept_in(shown), "reason": ""})
        except images.BadImage as bad:
            measures.append({"reason": bad.reason})
        ticker.tick()
    batches = (pictures[at : at + _BATCH] for at in range(0, len(pictures), _BATCH))
    vectors = [embedder.embed(batch).astype(np.float16) for batch in batches if embedder]
    ticker.flush()
    return _put(job, (measures, vectors)), steps.save(descriptors, job.scratch)


def propose_pairs(
    job: AuditJob, path: str, done: Sequence[Done]
) -> tuple[Searching, list[steps.Candidates]]:
    described = (found for _, found in done if found)
    kept, batches = steps.propose(_take(path).descriptors, described, job.scratch)
    return (path, [part for part, _ in done], kept), list(batches)


def conclude(job: AuditJob, state: Searching, confirmed: Iterable[list[steps.Link]]) -> Audit:
    audited: Audited = _take(state[0])
    rows, parts = audited.rows, list(storage.overlapped(_take, state[1], state[0]))
    is_sound = rows["reject_kind"] == ""
    found = pd.DataFrame([one for measures, _ in parts for one in measures])
    sound = rows[is_sound].reset_index(drop=True).assign(**{str(n): c for n, c in found.items()})
    unusable = pd.concat([rows[~is_sound], sound[sound["reason"] != ""]])
    if (usable := sound[sound["reason"] == ""].reset_index(drop=True)).empty:
        name, reason = unusable[["image_name", "reason"]].iloc[0] if len(unusable) else ("", "")
        raise InputError(
            f"none of the {len(rows):,} rows of {storage.shown(job.source)} has an image that can "
            f"be read\n  for example, {name}: {reason}"
        )
    texts = dict.fromkeys(["sha256", "fingerprint", "group"], TEXT)
    audited.rows = usable.astype({"width": "int64", "height": "int64", **texts})
    if audited.groups:
        _add_named_groups(audited, audited.groups)
    edited = steps.conclude(state[2], confirmed, job.scratch).links
    compared = pa.table(audited.rows[["sha256", "fingerprint"]].assign(active=True))
    links = pd.concat([near.among(compared, look_alikes=True), edited], ignore_index=True)
    vectors = [batch for _, batches in parts for batch in batches]
    return Audit(job, audited, unusable, links, np.concatenate(vectors) if vectors else None)


def _report(job: AuditJob, state: Searching, confirmed: Iterable[list[steps.Link]]) -> None:
    audit = conclude(job, state, confirmed)
    storage.write(job.page, page(audit).encode(errors="backslashreplace"))
    storage.write(job.table, audit.to_csv())
    storage.write(job.verdict, json.dumps([audit.to_json(), [*audit.summary()]]).encode())


def _add_named_groups(audited: Audited, groups: relatives.InFiles) -> None:
    """Those that a first conversion would find in the images' names."""
    rows, by_class = audited.rows, audited.annotation.exclusive
    known = pa.table(rows[["image_name", "origin", "group"]].assign(seq=range(len(rows))))
    columns = """* REPLACE (nullif("group", '') AS "group"), old_split AS previous_split"""
    unplaced = query(f"SELECT {columns} FROM rows", rows=with_columns_of(HASHED_ROWS, known))
    found = relatives.in_names(unplaced, groups.columns, by_class, groups.folds)
    rows["group"] = query('SELECT "group" FROM rows ORDER BY seq', rows=found.rows).frame()["group"]
    if found.loose_frames:
        frames = f"{counted(found.loose_frames, 'frame')} came from too few videos to keep each"
        audited.warnings += (f"{frames} in one split, so they leak, and aren't counted here",)
