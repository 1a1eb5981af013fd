"""Running an audit's graph, on any runner that a conversion may use."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from foldpack.planning import sources
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.progress_bar import ProgressBar, say
from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.options import SourceOptions
from foldpack.records.temporary import temporary_folder
from foldpack.runners import beam_options
from foldpack.runners.starting import start
from foldpack.views.audit import AuditJob
from foldpack.views.audit.checks import COLUMNS


def audit(job: AuditJob, beam_args: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Write the page and the table. Return the counts, and the lines of the summary."""
    _check_replaceable(job.table, job.options.source)
    storage.check_writable(folder := storage.parent(job.page))
    kind = beam_options.runner_kind(beam_args, job.options.run.dask_scheduler)
    with contextlib.ExitStack() as stack:
        if kind == beam_options.LOCAL:
            work = stack.enter_context(temporary_folder())
        else:
            stack.callback(_clear, work := storage.join(folder, f".foldpack-audit-{job.run}"))
        job = replace(job, spare_folder=work)
        if kind == beam_options.DATAFLOW:
            _on_dataflow(_checked(job), work, beam_args)
        else:
            with start(job.options.run, beam_args) as engine, ProgressBar(True) as bar:
                engine.run(_checked(job), beam_args, bar.update)
        found, summary = json.loads(storage.read(job.verdict))
    return found, summary


def _check_replaceable(table: str, source: SourceOptions) -> None:
    """The CSV file's name follows from the page's, so it could be the label table's."""
    header = ",".join(COLUMNS).encode()
    reader = next((flag for flag, path in source.paths().items() if path == table), None)
    if reader or (storage.stat(table) and storage.read(table, 0, len(header)) != header):
        what = f"{reader} reads" if reader else "no audit wrote as it is"
        raise InputError(
            f"the findings would replace {storage.shown(table)}, which {what}\n"
            "  give --output another name"
        )


def _clear(folder: str) -> None:
    with contextlib.suppress(FoldpackError):
        storage.delete_all((file.path for file in storage.walk(folder)), folder)


def _checked(job: AuditJob) -> AuditJob:
    """Fail in seconds on what would fail later, and fetch any model once."""
    if not job.is_version:
        sources.check(SourceSpec(job.source, job.options))
    if not job.model:
        return job
    from foldpack.records.images.embedding import Embedder

    Embedder(job.model, say)
    return replace(job, model=os.path.abspath(job.model)) if os.path.isdir(job.model) else job


def _on_dataflow(job: AuditJob, work: str, beam_args: Sequence[str]) -> None:
    from foldpack.runners import dataflow

    if job.model and os.path.isdir(job.model):
        raise InputError("Dataflow's workers can't reach the folder of --model: give its name")
    output = work if storage.is_remote(work) else job.page  # which the refusal names
    dataflow.check(job.source, output, job.options, beam_args)
    if not dataflow.run(job, work, beam_args, say):
        raise InputError("an audit waits for its job: drop --template_location")
