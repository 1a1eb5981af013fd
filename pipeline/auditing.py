"""Running an audit's graph, on any runner that a conversion may use."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from foldpack.planning.temporary import temporary_folder
from foldpack.progress_bar import ProgressBar, say
from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.runners import beam_options
from foldpack.runners.starting import start
from foldpack.views.audit.job import AuditJob

__all__ = ["AuditJob", "audit", "check_replaceable"]


def check_replaceable(table: str, given: dict[str, Any]) -> None:
    """The CSV file's name follows from the page's, so it could be the label table's."""
    from foldpack.views.audit.checks import COLUMNS

    header = ",".join(COLUMNS).encode()
    read = (
        n for n in ("exclude", "relabel") if n in given and storage.normalise(given[n]) == table
    )
    reader = next(read, None)
    if reader or (storage.stat(table) and storage.read(table, 0, len(header)) != header):
        what = f"--{reader} reads" if reader else "no audit wrote as it is"
        raise InputError(
            f"the findings would replace {storage.shown(table)}, which {what}\n"
            "  give --output another name"
        )


def audit(
    job: AuditJob, page: str, table: str, beam_args: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Write the page and the table. Return the counts, and the lines of the summary."""
    kind = beam_options.runner_kind(beam_args, job.options.run.dask_scheduler)
    with contextlib.ExitStack() as stack:
        if kind == beam_options.LOCAL:
            work = stack.enter_context(temporary_folder())
        else:
            work = storage.join(storage.parent(page), f".foldpack-audit-{job.run}")
            stack.enter_context(_cleared_after(work))
        job = replace(job, spare_folder=work, table_name=storage.name(table))
        if kind == beam_options.DATAFLOW:
            _on_dataflow(_checked(job), page, work, beam_args)
        else:
            with start(job.options.run, beam_args) as engine, ProgressBar(True) as bar:
                engine.run(_checked(job), beam_args, bar.update)
        storage.write(page, storage.read(job.result("html")))
        storage.write(table, storage.read(job.result("csv")))
        found, summary = json.loads(storage.read(job.result("json")))
    return found, summary


@contextlib.contextmanager
def _cleared_after(folder: str) -> Iterator[None]:
    try:
        yield
    finally:
        with contextlib.suppress(FoldpackError):
            storage.each(storage.delete, [file.path for file in storage.walk(folder)])
            storage.delete_empty_folders(folder)


def _checked(job: AuditJob) -> AuditJob:
    """Fail in seconds on what would fail later, and fetch any model once."""
    from foldpack.planning import sources
    from foldpack.planning.sources.protocol import SourceSpec

    if not job.is_version:
        sources.check(SourceSpec(job.source, job.options))
    if not job.model:
        return job
    from foldpack.records.images.embedding import Embedder

    Embedder(job.model, say)
    return replace(job, model=os.path.abspath(job.model)) if os.path.isdir(job.model) else job


def _on_dataflow(job: AuditJob, page: str, work: str, beam_args: Sequence[str]) -> None:
    from foldpack.runners import dataflow

    if job.model and os.path.isdir(job.model):
        raise InputError("Dataflow's workers can't reach the folder of --model: give its name")
    dataflow.check(job.source, work if storage.is_remote(page) else page, job.options, beam_args)
    folds = replace(job.options.folds, duplicates="edited")  # so that the workers get the extra
    job = replace(job, options=replace(job.options, folds=folds))
    if not dataflow.run(job, work, beam_args, say):
        raise InputError("an audit waits for its job: drop --template_location")
