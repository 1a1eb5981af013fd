"""`foldpack.convert`: check the input, run the graph, and read back what it did."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from foldpack import dataframe_source
from foldpack.arguments import Arguments, parsed
from foldpack.progress_bar import ProgressBar, say
from foldpack.records import extras, storage
from foldpack.records.errors import FoldpackError, NoBucketError, StorageError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.names import SPILLED
from foldpack.records.versions import commit, finding, inheriting, verdicts
from foldpack.result import Result, published, unchanged
from foldpack.runners import beam_options
from foldpack.runners.starting import start
from foldpack.transforms.job import Job

if TYPE_CHECKING:
    import pandas as pd


def convert(
    source: "str | os.PathLike[str] | pd.DataFrame | None" = None,
    output: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    beam_args: Sequence[str] = (),
    progress: bool = True,
    **options: Any,
) -> Result:
    """Convert labelled images to TFRecord shards by fold, or refresh an earlier conversion.

    A refresh keeps the source and the options of the last run, where they aren't given.

    Args:
        source: A label table, a folder of images, TFRecords, or a DataFrame.
        output: The folder that versions go in, on disk, or under gs:// or s3://.
        config: A TOML file of these settings, which the other arguments override.
        beam_args: Beam's options, as flags. They may also be given as keywords.
        progress: Whether to show progress on standard error.
        **options: The options of `foldpack convert --help-all`, with `_` for `-`.

    Raises:
        InputError: The call is wrong, or its input can't be used.
        FoldpackError: The run failed, and published nothing.
    """
    with parsed({"source": source, "output": output, **options}, config, beam_args) as arguments:
        scheduler = arguments.options.run.dask_scheduler
        if beam_options.runner_kind(arguments.beam_args, scheduler) == beam_options.DATAFLOW:
            result = _on_dataflow(arguments)
        else:
            result = _on_this_machine(arguments, progress)
        if not (result.changed or result.dry_run) and finding.is_version(result.path):
            shown = arguments.source if isinstance(arguments.source, str) else SPILLED
            inheriting.remember(arguments.output, result.version, shown, arguments.options)
    for warning in result.warnings:
        say(f"warning: {warning}")
    return result


def _on_this_machine(arguments: Arguments, progress: bool) -> Result:
    run = arguments.options.run
    with contextlib.ExitStack() as stack:
        engine = None if run.dry_run else stack.enter_context(start(run, arguments.beam_args))
        source = stack.enter_context(dataframe_source.as_path(arguments.source))
        target = _check(arguments, source)
        job = Job(source, arguments.options, target)
        if engine is None:
            return _dry_run(job, target)
        if run.dask_scheduler and not isinstance(arguments.source, str):
            job = _with_table_in_reach(job)
        is_new = not (target.parent or storage.is_folder(target.output))
        try:
            with ProgressBar(progress) as bar:
                engine.run(job, arguments.beam_args, bar.update)
        except BaseException as error:
            engine.stop()
            with contextlib.suppress(FoldpackError):
                commit.discard_partial_files(target)
                if is_new:
                    storage.delete_empty_folders(target.output)
            if not isinstance(error, FoldpackError):
                raise
            _explain(error, target)
    return outcome(target)


def _on_dataflow(arguments: Arguments) -> Result:
    from foldpack.runners import dataflow

    options, is_table = arguments.options, not isinstance(arguments.source, str)
    dataflow.check(
        arguments.output if is_table else arguments.source,
        arguments.output,
        options,
        arguments.beam_args,
    )
    with dataframe_source.as_path(arguments.source) as source:
        target = _check(arguments, source)
        job = Job(source, options, target)
        if options.run.dry_run:
            return _dry_run(job, target)
        if is_table:
            job = _with_table_in_reach(job)
    try:
        job_id = dataflow.run(job, target.output, arguments.beam_args, say)
    except FoldpackError as error:
        _explain(error, target)
    if not (job_id and options.run.wait):
        text = (
            f"Submitted. If anything has changed, the job will publish {target.folder}."
            if job_id
            else "Wrote a Dataflow template, and converted nothing. If anything has changed when "
            f"it's launched, the job will publish {target.folder}."
        )
        return Result(target.version, target.folder, changed=False, job_id=job_id, _summary=text)
    return dataclasses.replace(outcome(target), job_id=job_id)


def _with_table_in_reach(job: Job) -> Job:
    """A DataFrame's file goes where other machines see it."""
    storage.write(copy := storage.join(job.scratch("table"), SPILLED), storage.read(job.source))
    return dataclasses.replace(job, source=copy)


def _check(arguments: Arguments, source: str) -> commit.Target:
    """Fail in seconds on what would fail later. Return the version to write."""
    from foldpack.planning import sources
    from foldpack.planning.refresh import guards
    from foldpack.planning.sources.protocol import SourceSpec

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
        guards.check_fold_options(options, finding.manifest_of(target.parent_folder))
    return target


def _dry_run(job: Job, target: commit.Target) -> Result:
    from foldpack.dry_run import dry_run

    return dry_run(job, target)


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
    noticed = verdicts.take(target)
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
