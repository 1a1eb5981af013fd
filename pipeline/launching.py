"""A conversion's course: check the input, run the graph, and read back what it did."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NoReturn

from foldpack.arguments import Arguments, as_path
from foldpack.dry_run import dry_run
from foldpack.first_look import finds_no_change
from foldpack.planning import sources
from foldpack.planning.refresh import guards
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.progress_bar import ProgressBar, say
from foldpack.records import extras, storage
from foldpack.records.errors import FoldpackError, NoBucketError, StorageError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.names import SPILLED
from foldpack.records.versions import commit, finding
from foldpack.runners import beam_options
from foldpack.runners.local import LocalRun
from foldpack.summary import Result, published, unchanged
from foldpack.transforms.job import Job


def launch(arguments: Arguments, engine: LocalRun | None, progress: bool) -> Result:
    """With no engine, it's a dry run, or one on Dataflow."""
    options, is_table = arguments.options, not isinstance(arguments.source, str)
    runner = beam_options.runner_kind(arguments.beam_args, options.run.dask_scheduler)
    if runner == beam_options.DATAFLOW:
        from foldpack.runners import dataflow  # which imports Beam

        source = arguments.output if is_table else arguments.source
        dataflow.check(source, arguments.output, options, arguments.beam_args)
    with as_path(arguments.source) as source:
        job = Job(source, options, target := _check(arguments, source))
        if options.run.dry_run:
            return dry_run(job, target)
        if is_table and runner in (beam_options.DATAFLOW, beam_options.DASK):
            storage.write(copy := storage.join(job.scratch("table"), SPILLED), storage.read(source))
            job = dataclasses.replace(job, source=copy)  # where other machines see it
        if engine is None:
            return _on_dataflow(job, target, arguments.beam_args)
        with _clearing_up(engine, target), ProgressBar(progress) as bar:
            if not (runner == beam_options.LOCAL and finds_no_change(job)):
                engine.run(job, arguments.beam_args, bar.update)
    return outcome(target)


@contextlib.contextmanager
def _clearing_up(engine: LocalRun, target: commit.Target) -> Iterator[None]:
    is_new = not (target.parent or storage.is_folder(target.output))
    try:
        yield
    except BaseException as error:
        engine.stop()
        with contextlib.suppress(FoldpackError):
            commit.discard_partial_files(target)
            if is_new:
                storage.delete_empty_folders(target.output)
        if not isinstance(error, FoldpackError):
            raise
        _explain(error, target)


def _on_dataflow(job: Job, target: commit.Target, beam_args: Sequence[str]) -> Result:
    from foldpack.runners import dataflow

    try:
        job_id = dataflow.run(job, target.output, beam_args, say)
    except FoldpackError as error:
        _explain(error, target)
    if not (job_id and job.options.run.wait):
        text = (
            f"Submitted. If anything has changed, the job will publish {target.folder}."
            if job_id
            else "Wrote a Dataflow template, and converted nothing. If anything has changed when "
            f"it's launched, the job will publish {target.folder}."
        )
        return Result(target.version, target.folder, changed=False, job_id=job_id, _summary=text)
    return dataclasses.replace(outcome(target), job_id=job_id)


def _check(arguments: Arguments, source: str) -> commit.Target:
    """Fail in seconds on what would fail later. Return the version to write."""
    options, run = arguments.options, arguments.options.run
    if options.folds.duplicates == "edited":
        extras.require_audit("--duplicates edited")
    sources.check(SourceSpec(source, options, arguments.output))
    project = beam_options.value_of("--project", arguments.beam_args)
    try:
        storage.check_writable(arguments.output, run.create_bucket and not run.dry_run, project)
    except NoBucketError:
        if not run.create_bucket:
            raise
        return commit.Target(arguments.output, version=1, parent=None, run="dry")
    target = commit.next_target(arguments.output, recover=not run.dry_run)
    if target.parent_folder:
        guards.check_fold_options(
            options.folds, run.reassign, finding.manifest_of(target.parent_folder)
        )
    return target


def _explain(error: FoldpackError, target: commit.Target) -> NoReturn:
    """Raise the truest error for a failed run: a rival's win pulls work files from under it."""
    with contextlib.suppress(StorageError):
        run, is_out = commit.committed_by(target), finding.is_version(target.folder)
        if run and is_out:
            commit.clear_work(target.output, target.version)
        if commit.is_committed(target):
            state = "published" if is_out else "committed, and the next run completes it"
            error.args = (f"{error}\n  {storage.shown(target.folder)} is nevertheless {state}",)
    raise error


def outcome(target: commit.Target) -> Result:
    """What a finished run did, by its own word: a commit, or the verdict that nothing changed."""
    noticed = commit.take_verdict(target)
    if noticed is None or target.parent_folder is None:
        if not commit.finish_own(target):
            raise FoldpackError(
                "the job ended without publishing, and without finding that nothing has changed\n"
                "  see the runner's logs, and run again; finished shards are reused"
            )
        return published(read_manifest(target.folder), target.folder)
    manifest = read_manifest(target.parent_folder)
    if not target.recovered:
        return unchanged(manifest, target.parent_folder, noticed)
    # A version that this run brought out is news to whoever waits for one.
    changes = dataclasses.replace(manifest.changes, converted=0, reused=manifest.records)
    return published(dataclasses.replace(manifest, changes=changes), target.parent_folder)
