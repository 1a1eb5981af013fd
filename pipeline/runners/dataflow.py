"""Running the graph on Google Cloud Dataflow, after checking the job before it costs money."""

import contextlib
import functools
import io
import logging
import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.gcp.gcsio import create_storage_client
from apache_beam.options import pipeline_options as kinds
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow import DataflowRunner
from google.api_core import exceptions as api
from google.api_core import retry

from foldpack import graph
from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.options import Options
from foldpack.records.storage.bucket import split, top
from foldpack.runners import failure, package
from foldpack.transforms.job import Job
from foldpack.views.audit import AuditJob

TEMP_FOLDER = "_dataflow"
# Dataflow's own default has under 4 GB, and one process solves all the folds. This has 16 GB.
MACHINE_TYPE = "n2-standard-4"
_ENDED = {"DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_REASON_SECONDS = 30  # messages can lag behind the job's state
# Beam retries the service's own faults, but not an answer that says to ask less often.
_patiently = retry.Retry(
    retry.if_exception_type(api.TooManyRequests), _FIRST_PAUSE, maximum=60, timeout=3600
)
_LOST_WORKER = re.compile(
    r"lost contact|out of memory|\boom\b|harness.*disconnected|MemoryError", re.I
)
_MORE_MEMORY = "a lost worker has usually run out of memory: try --machine_type n2-highmem-4"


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


def check(source: str, output: str, options: Options, beam_args: Sequence[str]) -> None:
    """Raise InputError for a job that couldn't work. Nothing is written or submitted."""
    paths = {"SOURCE": source, **options.source.paths(), "--output": output}
    _refuse(
        "Dataflow's workers can't reach this machine's files",
        {flag: path for flag, path in paths.items() if not storage.is_remote(path)},
        "give gs:// paths; `gcloud storage cp --recursive` uploads a folder",
    )
    with _leaving_the_process_alone():
        cloud = beam_options(output, beam_args).view_as(GoogleCloudOptions)
        # Beam's own checks make no request on a dry run, and an endpoint on localhost skips them.
        cloud.view_as(kinds.TestOptions).dry_run, cloud.dataflow_endpoint = True, None
        if faults := PipelineOptionsValidator(cloud, DataflowRunner()).validate():
            raise InputError("\n  ".join(["Dataflow can't use these options", *faults]))
    in_s3 = {flag: path for flag, path in paths.items() if storage.scheme(path) == "s3"}
    if in_s3 and not cloud.view_as(kinds.WorkerOptions).sdk_container_image:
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
        if not storage.is_inside(output, top(location)):
            storage.check_writable(storage.normalise(location), creates, cloud.project)


def _refuse(cause: str, paths: dict[str, str], remedy: str) -> None:
    if lines := [f"{flag} {storage.shown(path)}" for flag, path in paths.items()]:
        raise InputError("\n  ".join([cause, *lines, remedy]))


def run(job: Job, output: str, beam_args: Sequence[str], say: Callable[[str], None]) -> str:
    """Submit a job and, unless told not to, wait for it. Return its id; "" for a template."""
    if job.options.run.workers:
        say("warning: --workers counts local processes; Dataflow takes --max_num_workers")
    with _leaving_the_process_alone():
        options = beam_options(output, beam_args, job.run)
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
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(kinds.SetupOptions)
    with _refusals(), tempfile.TemporaryDirectory(prefix="foldpack-") as folder:
        bucket = split(cloud.staging_location)[0]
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


def job_name(output: str, run: str) -> str:
    """Dataflow takes up to 63 of a-z, 0-9 and -, and refuses the name of a running job."""
    words = re.findall(r"[a-z0-9]+", storage.name(output).lower()[:28])
    return "-".join(["foldpack", *words, time.strftime("%Y%m%d-%H%M%S", time.gmtime()), run[:6]])


def beam_options(output: str, beam_args: Sequence[str], run: str = "0") -> PipelineOptions:
    """The user's, checked, with defaults for the rest."""
    try:
        with contextlib.redirect_stderr(complaint := io.StringIO()):
            (options := PipelineOptions(list(beam_args))).get_all_options()
    except SystemExit:  # how argparse refuses a value
        raise InputError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    cloud = options.view_as(GoogleCloudOptions)
    if absent := [f"--{name}" for name in ("project", "region") if not getattr(cloud, name)]:
        raise InputError(
            f"a Dataflow job needs {' and '.join(absent)}\n"
            "  for example --project my-project --region us-central1, where the bucket is"
        )
    if options.view_as(kinds.StandardOptions).streaming:
        raise InputError("a conversion is a batch job: drop --streaming")
    for name in ("temp_location", "staging_location"):
        given = getattr(cloud, name) or cloud.temp_location or storage.join(output, TEMP_FOLDER)
        if storage.scheme(path := storage.normalise(given)) != "gs":
            raise InputError(
                f"--{name} {given} isn't in a bucket of Cloud Storage, where Dataflow keeps a "
                f"job's files\n  give --{name} gs://BUCKET/FOLDER"
            )
        setattr(cloud, name, f"{path}/")  # Beam refuses a bucket's bare name
    cloud.job_name = cloud.job_name or job_name(output, run)
    workers = options.view_as(kinds.WorkerOptions)
    if "enable_prime" not in (cloud.dataflow_service_options or ()):  # which sizes its own workers
        workers.machine_type = workers.machine_type or MACHINE_TYPE
    # Or Beam runs `pip freeze`, which takes seconds, and fails where there is no pip.
    options.view_as(kinds.DebugOptions).add_experiment("disable_logging_submission_environment")
    return options


class RemoteJob:
    """Beam's `wait_until_finish` keeps polling after Ctrl-C, and gives only the last error."""

    def __init__(self, client: Any, id_: str, project: str, region: str) -> None:
        self.client, self.id = client, id_  # Beam's DataflowApplicationClient, which retries
        jobs = "https://console.cloud.google.com/dataflow/jobs"
        self.link = f"{jobs}/{region}/{id_}?project={project}"
        self._still_running = (
            "the job carries on, and publishes if it succeeds; to stop it, run\n"
            f"  gcloud dataflow jobs cancel {id_} --project {project} --region {region}"
        )

    def wait(self, say: Callable[[str], None]) -> None:
        """Return once the job has succeeded, or raise the reason that it didn't."""
        try:
            state = self._follow(say)
            errors = self._errors() if state == "FAILED" else []
        except KeyboardInterrupt:
            say(self._still_running)
            raise
        except Exception as error:
            cause = f"lost touch with Dataflow: {error}"
            raise FoldpackError(f"{cause}\n  {self._still_running}") from error
        if state == "FAILED":
            raise self._reason(errors)
        if state != "DONE":
            raise FoldpackError(
                f"the Dataflow job was {state.lower()}\n  {self.link}\n"
                "  run again; finished shards are reused"
            )

    def _follow(self, say: Callable[[str], None]) -> str:
        say_once, pause = functools.cache(say), _FIRST_PAUSE
        while True:
            job = _patiently(self.client.get_job)(self.id)
            if (state := str(job.current_state.name).removeprefix("JOB_STATE_")) in _ENDED:
                return state
            # A job that lacks quota waits without failing, and only its messages say so.
            notes = (text for text in self._messages("WARNING") if "Traceback" not in text)
            for line in (f"the job is {state.lower()}", *(f"Dataflow: {text}" for text in notes)):
                say_once(line)
            time.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_PAUSE)

    def _messages(self, importance: str) -> list[str]:
        texts: list[str] = []
        token = None
        while True:
            messages, token = _patiently(self.client.list_messages)(
                self.id, page_token=token, minimum_importance=f"JOB_MESSAGE_{importance}"
            )
            texts += (message.message_text.strip() for message in messages)
            if not token:
                return texts

    def _errors(self) -> list[str]:
        deadline = time.monotonic() + _REASON_SECONDS
        while not (errors := self._messages("ERROR")) and time.monotonic() < deadline:
            time.sleep(1)
        return errors

    def _reason(self, errors: list[str]) -> FoldpackError:
        """The latest error of ours, or else of Python's, or else of the service's."""
        for text in reversed(errors):
            if ours := failure.from_traceback(text):
                return ours
        raised = [failure.exception_line(text) for text in errors if "Traceback" in text]
        causes = raised[-1:] or list(dict.fromkeys(errors))[-3:] or ["it gave no reason"]
        advice = [_MORE_MEMORY] if any(map(_LOST_WORKER.search, errors)) else []
        lines = ["the Dataflow job failed", *causes, *advice, f"logs: {self.link}"]
        return FoldpackError("\n  ".join(lines))
