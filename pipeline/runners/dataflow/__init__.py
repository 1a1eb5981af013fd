"""Running the graph on Google Cloud Dataflow, after checking the job before it costs money."""

import contextlib
import logging
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.gcp.gcsio import create_storage_client
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)
from apache_beam.runners.dataflow import DataflowRunner
from google.api_core import exceptions as api

from foldpack import graph
from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.options import Options
from foldpack.runners import package
from foldpack.runners.dataflow import settings
from foldpack.runners.dataflow.watching import RemoteJob
from foldpack.transforms.job import Job
from foldpack.views.audit import AuditJob


@contextlib.contextmanager
def _leaving_the_process_alone() -> Iterator[None]:
    """Beam sets a default socket timeout, and configures a root logger that has no handler."""
    handler, timeout = logging.StreamHandler(), socket.getdefaulttimeout()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    # Of Beam's warnings, this one costs money. A caller's own handlers get all of them anyway.
    is_alone = not logging.getLogger().handlers
    handler.addFilter(lambda record: is_alone and "soft-delete" in record.getMessage())
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        socket.setdefaulttimeout(timeout)


def _bucket(path: str) -> str:
    return path.split("/")[2]


def check(source: str, output: str, options: Options, beam_args: Sequence[str]) -> None:
    """Raise InputError for a job that couldn't work. Nothing is written or submitted."""
    paths = {"SOURCE": source, **options.source.paths(), "--output": output}
    _refuse(
        "Dataflow's workers can't reach this machine's files",
        {flag: path for flag, path in paths.items() if not storage.is_remote(path)},
        "give gs:// paths; `gcloud storage cp --recursive` uploads a folder",
    )
    with _leaving_the_process_alone():
        cloud = settings.validate(output, beam_args).view_as(GoogleCloudOptions)
    in_s3 = {flag: path for flag, path in paths.items() if storage.scheme(path) == "s3"}
    if in_s3 and not cloud.view_as(WorkerOptions).sdk_container_image:
        from foldpack.records.storage.s3 import is_open_to_all  # which needs the extra

        # Keys aren't sent with a job, since anyone who may view the job could read them.
        _refuse(
            "Dataflow's workers don't get this machine's AWS credentials or endpoint",
            {f: path for f, path in in_s3.items() if f == "--output" or not is_open_to_all(path)},
            "give gs:// paths, or an --sdk_container_image that has its own",
        )
    creates = options.run.create_bucket and not options.run.dry_run
    for location in {cloud.temp_location, cloud.staging_location}:
        # The output's own bucket is checked, and perhaps created, with the output.
        if not storage.is_inside(output, f"gs://{_bucket(location)}"):
            storage.check_writable(storage.normalise(location), creates, cloud.project)


def _refuse(cause: str, paths: dict[str, str], remedy: str) -> None:
    if lines := [f"{flag} {storage.shown(path)}" for flag, path in paths.items()]:
        raise InputError("\n  ".join([cause, *lines, remedy]))


def run(job: Job, output: str, beam_args: Sequence[str], say: Callable[[str], None]) -> str:
    """Submit a job and, unless told not to, wait for it. Return its id; "" for a template."""
    if job.options.run.workers:
        say("warning: --workers counts local processes; Dataflow takes --max_num_workers")
    with _leaving_the_process_alone():
        options = settings.beam_options(output, beam_args, job.run)
        cloud = options.view_as(GoogleCloudOptions)
        runner = DataflowRunner()
        result = _submit(job, runner, options)
        if not getattr(result, "has_job", False):
            say(f"Dataflow template: {cloud.template_location}")
            return ""
        remote = RemoteJob(runner.dataflow_client, result.job_id(), cloud.project, cloud.region)
        say(f"Dataflow job {cloud.job_name}: {remote.link}")
        if job.options.run.wait:
            remote.wait(say)
        return remote.id


def _submit(job: Job, runner: DataflowRunner, options: PipelineOptions) -> Any:
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    with _refusals(), tempfile.TemporaryDirectory(prefix="foldpack-") as folder:
        bucket = _bucket(cloud.staging_location)
        try:  # Beam reads a bucket's description to stage a file, and retries a denial for minutes
            create_storage_client(options, not cloud.no_auth).get_bucket(bucket)
        except api.Forbidden as error:
            raise InputError(
                f"can't stage the job in gs://{bucket}: permission denied\n"
                "  the account also needs roles/storage.legacyBucketReader on it"
            ) from error
        finds_edited = isinstance(job, AuditJob) or job.options.folds.duplicates == "edited"
        wheel = package.build_wheel(Path(folder), finds_edited)
        setup.extra_packages = [*(setup.extra_packages or ()), str(wheel)]
        graph.build(pipeline := beam.Pipeline(runner, options), job)
        return pipeline.run()


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except FoldpackError:
        raise
    except Exception as error:  # Beam raises many kinds, and all mean this one thing
        text = f"the Dataflow job wasn't submitted: {getattr(error, 'message', None) or error}"
        if isinstance(error, api.Forbidden):
            text += (
                "\n  enable dataflow.googleapis.com in the project; the account needs "
                "roles/dataflow.developer, and roles/iam.serviceAccountUser on the workers' account"
            )
        raise FoldpackError(text) from error
