import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from google.cloud import dataflow

import foldpack
from deploy import launch
from deploy.metadata import LEFT_OUT, metadata
from foldpack.records.options import DECLARATIONS
from tests.support.dataflow import SentJob, StandIn, Worker
from tests.support.uploads import paths, write_source

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
FAKE_GCLOUD = """#!{python}
import json, os, shutil, sys
with open("{folder}/calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if sys.argv[1] == "builds":
    shutil.copytree(sys.argv[3], "{folder}/context")
sys.exit(sys.argv[3] == "describe" and "EXISTS" not in os.environ)
"""


@pytest.fixture
def gcloud_calls(tmp_path, monkeypatch):
    """Puts a recorder in gcloud's place."""
    (fake := tmp_path / "gcloud").write_text(
        FAKE_GCLOUD.format(python=sys.executable, folder=tmp_path)
    )
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FOLDPACK_VENV", sys.prefix)
    return lambda: [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


def value(call, flag):
    return call[call.index(flag) + 1]


def test_the_metadata_fits_the_api_and_covers_the_options():
    parsed = dataflow.TemplateMetadata.from_json(json.dumps(metadata()))
    names = {parameter.name for parameter in parsed.parameters}
    assert names == {"source", "output", *DECLARATIONS} - LEFT_OUT
    assert [p.name for p in parsed.parameters if not p.is_optional] == ["source", "output"]
    assert not names & PipelineOptions([]).get_all_options().keys()


def test_the_sample_request_fits_the_api_and_the_metadata():
    request = dataflow.LaunchFlexTemplateRequest.from_json((DEPLOY / "request.json").read_text())
    patterns = {p["name"]: p.get("regexes", [".+"])[0] for p in metadata()["parameters"]}
    assert {"source", "output"} < set(request.launch_parameter.parameters)
    for name, given in request.launch_parameter.parameters.items():
        assert re.fullmatch(patterns[name], given)


def test_the_launcher_writes_a_job_that_publishes(bucket, emulator, tmp_path, monkeypatch):
    emulator.put_folder(write_source(tmp_path / "source"), bucket)
    monkeypatch.setenv("FOLDPACK_IMAGE", "example.com/foldpack:1")
    service = StandIn()
    given = paths(bucket) | {"folds": 3, "one_hot": "true", "shuffle": "false", "size": ""}
    given |= {"label_column": "label", "template_location": f"{bucket}/launches/job_object"}
    flags = [f"--{name}={setting}" for name, setting in given.items()]
    status = launch.main([*flags, *service.flags, "--runner=DataflowRunner", '--labels={"a":"b"}'])
    service.close()
    assert (status, service.jobs) == (0, [])
    job = SentJob("template", json.loads(emulator.files(f"{bucket}/launches")["job_object"]))
    assert job.options["sdk_container_image"] == "example.com/foldpack:1"
    Worker(tmp_path / "worker").run(job, emulator)
    assert job.state == "JOB_STATE_DONE", job.messages
    assert foldpack.open(f"{bucket}/out").count() == 30
    options = json.loads(emulator.files(f"{bucket}/out/v0001")["manifest.json"])["options"]
    assert [options[name] for name in ("folds", "one_hot", "shuffle")] == [3, True, False]


def test_the_launcher_reports_a_wrong_parameter(bucket, capsys):
    assert launch.main([f"--source={bucket}/a.csv", f"--output={bucket}/out", "--folds=1"]) == 2
    assert "--folds can't be '1'" in capsys.readouterr().err


def test_the_build_script_uploads_what_the_dockerfile_needs(gcloud_calls, tmp_path):
    command = [
        DEPLOY / "build_template.sh",
        "my-project",
        "example.com/r/foldpack",
        "gs://b/t.json",
    ]
    subprocess.run(command, check=True, cwd=tmp_path)
    image_build, template_build = gcloud_calls()
    image = value(image_build, "--tag")
    assert re.fullmatch(r"example\.com/r/foldpack:[\d-]+", image)
    assert value(template_build, "--image") == image
    context = tmp_path / "context"
    dockerfile = (context / "Dockerfile").read_text()
    assert dockerfile.endswith(f"ENV FOLDPACK_IMAGE={image}\n")
    copied = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE)).split()
    uploaded = {entry.name for entry in context.iterdir()}
    assert uploaded == {"Dockerfile", "metadata.json", *(name.split("/")[0] for name in copied)}
    assert json.loads((context / "metadata.json").read_text()) == metadata()


def test_the_schedule_script_creates_then_updates(gcloud_calls):
    command = [DEPLOY / "schedule.sh", "nightly", "p", "r", "a@example.com", "30 2 * * *", "x.json"]
    subprocess.run(command, check=True)
    subprocess.run(command, check=True, env=os.environ | {"EXISTS": "1"})
    calls = gcloud_calls()
    assert [call[2] for call in calls] == ["describe", "create", "describe", "update"]
    assert value(calls[1], "--schedule") == "30 2 * * *"
    assert value(calls[1], "--uri").endswith("/v1b3/projects/p/locations/r/flexTemplates:launch")


def test_the_cron_line_is_silent_unless_the_job_fails(tmp_path):
    def local(text):
        program = "/opt/foldpack/.venv/bin/foldpack"
        return text.replace(program, f"'{sys.executable}' -m foldpack").replace(
            "/srv/data", str(tmp_path)
        )

    (tmp_path / "job.toml").write_text(local((DEPLOY / "job.toml").read_text()))
    line = (DEPLOY / "crontab").read_text().splitlines()[-1]
    assert line in (ROOT / "docs" / "guides" / "nightly.md").read_text()
    command = local(line.split(maxsplit=5)[5])
    assert b"status 2" in subprocess.check_output(command, shell=True)
    (write_source(tmp_path) / "images").rename(tmp_path / "train_images")
    assert subprocess.check_output(command, shell=True) == b""
    assert foldpack.open(tmp_path / "records").count() == 30
