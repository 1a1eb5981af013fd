"""Beam's options for a Dataflow job: the user's, checked, with defaults for the rest."""

import contextlib
import io
import re
import time
from collections.abc import Sequence

from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow import DataflowRunner

from foldpack.records import storage
from foldpack.records.errors import InputError

TEMP_FOLDER = "_dataflow"
# Dataflow's own default has under 4 GB, and one process solves all the folds. This has 16 GB.
MACHINE_TYPE = "n2-standard-4"


def _parse(beam_args: Sequence[str]) -> PipelineOptions:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(beam_args))
            options.get_all_options()
    except SystemExit:  # how argparse refuses a value
        raise InputError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    return options


def job_name(output: str, run: str) -> str:
    """Dataflow takes up to 63 of a-z, 0-9 and -, and refuses the name of a running job."""
    words = re.findall(r"[a-z0-9]+", storage.name(output).lower()[:28])
    return "-".join(["foldpack", *words, time.strftime("%Y%m%d-%H%M%S", time.gmtime()), run[:6]])


def beam_options(output: str, beam_args: Sequence[str], run: str = "0") -> PipelineOptions:
    options = _parse(beam_args)
    cloud = options.view_as(GoogleCloudOptions)
    if absent := [f"--{name}" for name in ("project", "region") if not getattr(cloud, name)]:
        raise InputError(
            f"a Dataflow job needs {' and '.join(absent)}\n"
            "  for example --project my-project --region us-central1, where the bucket is"
        )
    if options.view_as(StandardOptions).streaming:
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
    workers = options.view_as(WorkerOptions)
    if "enable_prime" not in (cloud.dataflow_service_options or ()):  # which sizes its own workers
        workers.machine_type = workers.machine_type or MACHINE_TYPE
    # Or Beam runs `pip freeze`, which takes seconds, and fails where there is no pip.
    options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")
    return options


def validate(output: str, beam_args: Sequence[str]) -> PipelineOptions:
    """Run Beam's own checks, which make no request on a dry run."""
    options = beam_options(output, beam_args)
    options.view_as(TestOptions).dry_run = True
    options.view_as(GoogleCloudOptions).dataflow_endpoint = None  # localhost turns them off
    if faults := PipelineOptionsValidator(options, DataflowRunner()).validate():
        raise InputError("\n  ".join(["Dataflow can't use these options", *faults]))
    return options
