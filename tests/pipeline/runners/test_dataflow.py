import email
import json
import logging
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.images import libraries
from foldpack.records.options import Options
from foldpack.runners import dataflow, package
from tests.support import converting
from tests.support.dataflow import StandIn, Worker, staged_files
from tests.support.uploads import files, paths, shards, write_source

ROOT = Path(__file__).parents[3]
PLACE = ["--project=my-project", "--region=europe-west4"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source"), size=(400, 600))


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    return Worker(tmp_path_factory.mktemp("worker"))


@pytest.fixture
def service(source, bucket, emulator, monkeypatch):
    monkeypatch.setenv("FOLDPACK_VENV", sys.prefix)
    emulator.put_folder(source, bucket)
    stand_in = StandIn()
    yield stand_in
    stand_in.close()


@pytest.fixture
def script(service, bucket):
    places = [f"{bucket}/train.csv", "--images", f"{bucket}/images", "--output", f"{bucket}/out"]
    return [ROOT / "run_dataflow.sh", *places, *service.flags]


@pytest.fixture
def convert(service, bucket, quick_beam):
    def convert(*flags, **options):
        beam_args = ["--runner=DataflowRunner", *service.flags, *flags]
        return foldpack.convert(**paths(bucket) | options, beam_args=beam_args)

    return convert


def run(command, folder):
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=300)


def test_the_script_submits_waits_and_gives_the_local_result(
    script, service, worker, source, bucket, emulator, tmp_path
):
    service.on_submit = lambda job: worker.run(job, emulator)
    done = run([*script, "--json"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert "dataflow/jobs/europe-west4/job-0?project=my-project" in done.stderr
    local = converting.convert(**paths(source) | {"output": tmp_path / "out"})
    result = json.loads(done.stdout)
    for key in ("version", "records", "rejected", "converted", "reused", "changed"):
        assert result[key] == getattr(local, key)
    published = shards(emulator.files(f"{bucket}/out/v0001"))
    assert published == shards(files(tmp_path / "out" / "v0001"))

    (job,) = service.jobs
    assert job.request["name"].startswith("foldpack-out-")
    assert job.options["temp_location"].startswith(f"{bucket}/out/_dataflow/")
    assert not job.report["tensorflow"]
    assert {Path(file).is_relative_to(worker.packages) for file in job.report["code"]} == {True}
    # No image bytes cross a shuffle: all that does comes to less than one image.
    smallest = min(file.stat().st_size for file in source.glob("images/*"))
    assert 0 < job.report["shuffled_bytes"] < 2 * smallest
    assert job.report["shuffled_jpegs"] == 0


def test_without_waiting_the_job_still_runs_a_step_and_publishes(
    script, service, worker, bucket, emulator, tmp_path
):
    (step := tmp_path / "mine.py").write_text("def top(sample):\n    return sample.image[:7]\n")
    done = run([*script, "--no-wait", "--step", "mine.py:top"], tmp_path)
    step.unlink()
    assert done.returncode == 0, done.stderr
    assert "job-0" in done.stderr + done.stdout
    (job,) = service.jobs
    assert not job.polled.is_set()
    assert emulator.files(f"{bucket}/out/v0001") == {}
    worker.run(job, emulator)
    assert job.state == "JOB_STATE_DONE", job.messages
    assert main(["verify", f"{bucket}/out"]) == 0
    assert [r["image"].shape for r in foldpack.open(f"{bucket}/out").records()] == [
        (7, 400, 3)
    ] * 30


def test_a_failed_job_exits_1_with_its_reason(script, service, worker, bucket, emulator, tmp_path):
    for number in range(5):
        emulator.put(f"{bucket}/images/{number}.jpg", b"<html>%d" % number)
    service.on_submit = lambda job: worker.run(job, emulator)
    done = run(script, tmp_path)
    assert done.returncode == 1
    assert "--max-bad" in done.stderr
    assert "Traceback" not in done.stderr
    assert service.jobs[0].state == "JOB_STATE_FAILED"
    assert emulator.files(f"{bucket}/out/v0001") == {}


def test_a_dataframe_outlives_its_launcher_and_a_refresh_follows(
    convert, service, worker, source, bucket, emulator
):
    convert(source=pd.read_csv(source / "train.csv")[:28], wait=False)
    worker.run(service.jobs[0], emulator)
    assert service.jobs[0].state == "JOB_STATE_DONE", service.jobs[0].messages
    service.on_submit = lambda job: worker.run(job, emulator)
    result = convert()
    assert (result.version, result.converted, result.reused) == (2, 2, 28)
    assert not convert().changed


def test_an_audit_gives_the_local_findings(service, worker, source, bucket, emulator, tmp_path):
    service.on_submit = lambda job: worker.run(job, emulator)
    for root, output, flags in (
        (source, tmp_path, ()),
        (bucket, f"{bucket}/found", ("--runner=DataflowRunner", *service.flags)),
    ):
        words = f"{root}/train.csv", "--images", f"{root}/images", "-o", f"{output}/audit.html"
        assert main(["audit", *words, *flags]) == 0
    found = emulator.files(f"{bucket}/found")
    assert sorted(found) == ["audit.csv", "audit.html"]
    assert found["audit.csv"] == (tmp_path / "audit.csv").read_bytes()
    assert b"<small>audit</small>" in found["audit.html"]
    assert service.jobs[0].report["shuffled_jpegs"] == 0


def test_ctrl_c_says_how_to_cancel(script, service, tmp_path):
    def interrupt(job):
        job.polled.wait(60)
        launcher.send_signal(signal.SIGINT)

    service.on_submit = interrupt
    launcher = subprocess.Popen(
        script,
        stderr=subprocess.PIPE,
        text=True,
        cwd=tmp_path,
    )
    said = launcher.communicate(timeout=300)[1]
    assert launcher.returncode == 130
    assert "gcloud dataflow jobs cancel job-0 --project my-project --region europe-west4" in said


@pytest.mark.parametrize(
    ("state", "errors", "message"),
    [
        ("FAILED", ["Workflow failed.", "Quota 'CPUS' exceeded."], "Quota 'CPUS' exceeded"),
        ("FAILED", ["Traceback:\n  x\nMemoryError: big", "Workflow failed."], "  MemoryError: big"),
        (
            "FAILED",
            ['Traceback:\n  File "a.py"\n    f()\nlib.Stop: why\n\npassed through:\n==>\n  a.cc:7'],
            "failed\n  lib.Stop: why\n",
        ),
        ("FAILED", [], "it gave no reason"),
        ("CANCELLED", [], "was cancelled"),
    ],
)
def test_other_endings(convert, service, monkeypatch, state, errors, message):
    monkeypatch.setattr(dataflow, "_REASON_SECONDS", 0)
    service.on_submit = lambda job: job.end(state, *errors)
    with pytest.raises(FoldpackError, match=f"(?s){message}.*job-0") as caught:
        convert()
    assert caught.value.exit_status == 1


def test_a_job_that_ends_without_a_word_is_a_failure(convert, service, bucket):
    service.on_submit = lambda job: job.end("DONE")
    with pytest.raises(FoldpackError, match="ended without publishing"):
        convert()
    converting.convert(**paths(bucket))
    with pytest.raises(FoldpackError, match="ended without publishing"):
        convert()


def test_a_template_is_no_conversion(convert, service, bucket, emulator):
    for version in (1, 2):
        result = convert(f"--template_location={bucket}/templates/{version}")
        assert str(result).startswith("Wrote a Dataflow template, and converted nothing")
        assert (result.version, result.changed, service.jobs) == (version, False, [])
        assert str(version) in emulator.files(f"{bucket}/templates")
        converting.convert(**paths(bucket))


def test_a_refusal_by_the_service_names_the_roles(convert, service):
    service.refusal = 403, "Dataflow API has not been used in this project"
    with pytest.raises(FoldpackError, match=r"(?s)has not been used.*roles/dataflow\.developer"):
        convert()


def test_a_bucket_that_beam_could_not_stage_in_fails_at_once(convert, emulator):
    emulator.inject(403, "bucket")
    with pytest.raises(InputError, match="legacyBucketReader"):
        convert()


def test_the_graph_is_the_same_size_for_any_table(convert, service, bucket, emulator):
    sizes = []
    for number in range(100):
        emulator.put(f"{bucket}/images/{number}.jpg", emulator.files(f"{bucket}/images")["0.jpg"])
    for rows in (100, 100_000):
        table = "".join(f"{number}.jpg,{number % 3}\n" for number in range(rows))
        emulator.put(f"{bucket}/train.csv", f"image_id,label\n{table}".encode())
        convert(wait=False)
        request = service.jobs[-1].request
        sizes.append(
            (len(json.dumps(request)), len(staged_files(request, emulator)["pipeline.pb"]))
        )
    # Pickles are compressed, so another run's id changes their size by a few bytes.
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert max(sizes[1]) < 200_000


def test_beams_options_pass_through_and_logging_is_left_alone(
    convert, service, emulator, monkeypatch
):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    level, temp = logging.getLogger().level, emulator.new_bucket()
    flags = ["--sdk_container_image=example.com/mine:1", "--max_num_workers=7", "--job_name=mine"]
    convert(*flags, f"--temp_location={temp}", wait=False)
    (job,) = service.jobs
    (pool,) = job.request["environment"]["workerPools"]
    assert pool["sdkHarnessContainerImages"][0]["containerImage"] == "example.com/mine:1"
    assert pool["autoscalingSettings"]["maxNumWorkers"] == 7
    assert job.options["pipelineUrl"].startswith(f"{temp}/mine.")
    assert (logging.getLogger().handlers, logging.getLogger().level) == ([], level)


def test_a_dry_run_writes_and_submits_nothing(convert, service, bucket, emulator):
    assert convert(dry_run=True).records == 30
    with pytest.raises(InputError, match="job_name"):
        convert("--job_name=Not_Valid", dry_run=True)
    assert (service.jobs, emulator.files(f"{bucket}/out")) == ([], {})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"images": "{}/pictures"}, "found"),
        ({"label_column": "kind"}, "kind"),
        ({"output": "gs://absent/x"}, "no bucket"),
    ],
)
def test_a_hopeless_job_is_not_submitted(convert, service, bucket, wrong, message):
    with pytest.raises(InputError, match=message):
        convert(**{key: value.format(bucket) for key, value in wrong.items()})
    assert service.jobs == []


@pytest.mark.parametrize(
    ("given", "flags", "message"),
    [
        ({"source": "/data/train.csv"}, PLACE, "SOURCE /data/train.csv"),
        ({"output": "/data/out"}, PLACE, "--output /data/out"),
        ({"images": "/data/x"}, PLACE, "--images /data/x"),
        ({"test_images": "/data/x"}, PLACE, "--test-images /data/x"),
        ({"class_names": "/data/x"}, PLACE, "--class-names /data/x"),
        ({}, [], "needs --project and --region"),
        ({}, PLACE[:1], "needs --region"),
        ({}, [*PLACE, "--project=123456"], "not project number"),
        ({}, [*PLACE, "--temp_location=/tmp"], "--temp_location /tmp isn't in a bucket"),
        ({}, [*PLACE, "--temp_location=gs://absent/tmp"], "no bucket gs://absent"),
        ({}, [*PLACE, "--num_workers=many"], "--num_workers.*'many'"),
        ({}, [*PLACE, "--num_workers=9", "--max_num_workers=2"], "cannot exceed"),
        ({}, [*PLACE, "--streaming"], "batch job"),
    ],
)
def test_check_refuses(bucket, given, flags, message):
    given = paths(bucket) | given
    source, output = given.pop("source"), given.pop("output")
    with pytest.raises(InputError, match=message):
        dataflow.check(source, output, Options.parse(**given), flags)


def test_check_lets_s3_through_only_where_workers_can_reach_it(bucket, s3_bucket):
    table, temp = f"{bucket}/train.csv", f"--temp_location={bucket}/temp"
    with pytest.raises(InputError, match="give --temp_location gs://"):
        dataflow.check(table, s3_bucket, Options(), PLACE)
    for source, output in ((table, s3_bucket), (s3_bucket, bucket)):
        with pytest.raises(
            InputError, match=f"(?s)AWS credentials.* {s3_bucket}\n.*--sdk_container"
        ):
            dataflow.check(source, output, Options(), [*PLACE, temp])
        dataflow.check(source, output, Options(), [*PLACE, temp, "--sdk_container_image=my/image"])


@pytest.mark.parametrize("name", ["out", "猫", "My_Records.v2-", "9" * 200, "a-" * 50])
def test_any_output_gives_a_valid_job_name(bucket, name):
    dataflow.check(f"{bucket}/train.csv", f"{bucket}/{name}", Options(), PLACE)
    assert len(dataflow.job_name(f"{bucket}/{name}", "0123456789ab")) <= 63


def test_the_wheel_pins_image_libraries_and_is_the_same_once_installed(worker, tmp_path):
    wheel = package.build_wheel(tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("METADATA"))
        needs = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    assert {f"{name}=={version}" for name, version in libraries().items()} < set(needs)
    assert any(line.startswith("apache-beam[gcp]") for line in needs)
    assert not any("tensorflow" in line or "pytest" in line for line in needs)

    worker.install(wheel.name, wheel.read_bytes())
    (again := tmp_path / "again").mkdir()
    build = "import pathlib, foldpack.runners.package as p; p.build_wheel(pathlib.Path())"
    subprocess.run([worker.python, "-c", build], cwd=again, check=True)
    assert (again / wheel.name).read_bytes() == wheel.read_bytes()


def test_the_script_explains_itself_before_any_set_up(tmp_path):
    unusable = os.environ | {"FOLDPACK_VENV": str(tmp_path / "absent")}
    for arguments, status in (([], 2), (["--help"], 0)):
        done = subprocess.run(
            [ROOT / "run_dataflow.sh", *arguments], capture_output=True, text=True, env=unusable
        )
        assert done.returncode == status
        assert "--project PROJECT --region REGION" in done.stdout + done.stderr


def test_a_429_does_not_end_the_wait_and_a_lost_worker_gets_a_hint(convert, service):
    service.too_busy = 2
    service.on_submit = lambda job: job.end("FAILED", "The worker lost contact with the service.")
    with pytest.raises(FoldpackError, match=r"(?s)job failed.*lost contact.*n2-highmem-4"):
        convert()
    assert service.too_busy == 0
    assert (
        service.jobs[0].request["environment"]["workerPools"][0]["machineType"] == "n2-standard-4"
    )


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--machine_type=c3-highcpu-8", "c3-highcpu-8"),
        ("--dataflow_service_options=enable_prime", None),
    ],
)
def test_the_default_machine_type_gives_way(flag, expected):
    assert (
        dataflow.beam_options("gs://b/out", [*PLACE, flag]).get_all_options()["machine_type"]
        == expected
    )


def test_beams_warning_of_soft_delete_is_shown(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    with dataflow._leaving_the_process_alone():
        logging.getLogger("apache_beam").warning("Bucket %s has soft-delete policy enabled.", "b")
        logging.getLogger("apache_beam").warning("Some other remark")
    assert capsys.readouterr().err == "warning: Bucket b has soft-delete policy enabled.\n"
