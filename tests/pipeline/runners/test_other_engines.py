"""Engines that aren't our local one give its shards."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import foldpack
from foldpack.planning.work_files import ROWS_PER_TASK
from foldpack.runners import package
from foldpack.transforms import Job
from tests.support import annotated, converting
from tests.support.dataflow import Worker
from tests.support.engines import OPTIONS, assert_same, two_nights

SERVICE = Path(__file__).parents[2] / "support" / "portable.py"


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
