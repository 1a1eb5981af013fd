"""Engines that aren't our local one give its shards."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning.work_files import ROWS_PER_TASK
from foldpack.runners.dataflow import package
from foldpack.transforms import Job
from tests.support import annotated, converting, oracle
from tests.support.dataflow import Worker
from tests.support.photos import make_set

SERVICE = Path(__file__).parents[2] / "support" / "portable.py"
OPTIONS = {"folds": 3, "balance": True, "max_bad": 1, "max_changed": "50%"}


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    """The flags for a job server, whose workers are in a second environment, and do many tasks."""
    worker = Worker(tmp_path_factory.mktemp("worker"))
    wheel = package.build_wheel(folder := tmp_path_factory.mktemp("services"))
    worker.install(wheel.name, wheel.read_bytes())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    pipes["env"] = os.environ | {ROWS_PER_TASK: "11"}
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(subprocess.Popen([python, "-P", SERVICE, role], **pipes))
            for python, role in ((sys.executable, "jobs"), (worker.python, "workers"))
        ]
        (jobs, _), (workers, pandas) = (one.stdout.readline().split() for one in started)
        assert pandas.startswith("2.")
        yield [
            *("--runner=PortableRunner", f"--job_endpoint={jobs}"),
            *("--environment_type=EXTERNAL", f"--environment_config={workers}"),
        ]


def two_nights(folder):
    """A set with a duplicate and a reject, and then the same with every kind of change."""
    photos = make_set(folder, {"cat": 12, "dog": 6})
    photos.add("twin.jpg", "cat", (photos.images / "00000.jpg").read_bytes())
    photos.add("broken.jpg", "dog", b"<html>")
    photos.save()
    yield photos
    photos.add("new.jpg", "eel")
    photos.labels["00003.jpg"] = "dog"
    del photos.labels["00005.jpg"]
    photos.save()
    yield photos


def assert_same(version, expected):
    assert oracle.shards(version) == oracle.shards(expected)
    assert oracle.files(version, "*.csv") == oracle.files(expected, "*.csv")
    assert main(["verify", str(version)]) == 0


def test_a_conversion_and_a_refresh_on_the_portable_runner(portable, tmp_path):
    for photos in two_nights(tmp_path):
        local, paths = photos.convert("local", **OPTIONS), (photos.table, tmp_path / "out")
        with mock.patch.dict(os.environ, {ROWS_PER_TASK: "11"}):
            result = foldpack.convert(*paths, images=photos.images, beam_args=portable, **OPTIONS)
        assert (result.version, result.converted) == (local.version, local.converted)
        assert_same(result.path, local.path)
    assert (result.version, result.relabelled) == (2, 1)
    assert not photos.convert("out", **OPTIONS).changed  # so either pandas reads the other's index


def test_outlines_on_the_portable_runner(portable, tmp_path):
    source = annotated.coco(tmp_path / "in", annotated.marked_photos(), outlines=True)
    local = converting.convert(source, tmp_path / "local", folds=2, size=32)
    converting.run_graph(
        Job.create(source, tmp_path / "out", folds=2, size=32), portable, "PortableRunner"
    ).wait_until_finish()
    assert_same(tmp_path / "out" / "v0001", local.path)


def test_a_conversion_and_a_refresh_on_two_dask_workers(tmp_path):
    from dask.distributed import LocalCluster

    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    workers = {"n_workers": 2, "threads_per_worker": 1, "env": {ROWS_PER_TASK: "11"}}
    with LocalCluster(host="127.0.0.1", **workers, **loopback) as cluster:
        flags = [f"--dask_client_address={cluster.scheduler_address}"]
        for photos in two_nights(tmp_path):
            local = photos.convert("local", **OPTIONS)
            job = Job.create(photos.table, tmp_path / "out", images=photos.images, **OPTIONS)
            run = converting.run_graph(
                job, flags, "apache_beam.runners.dask.dask_runner.DaskRunner"
            )
            with run.client:
                assert run.wait_until_finish() == "DONE"
            assert_same(tmp_path / "out" / Path(local.path).name, local.path)
