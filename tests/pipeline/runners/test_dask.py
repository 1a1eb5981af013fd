"""A stock Dask cluster on loopback. `python -m benchmarks hosts` has the faults of a network."""

import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning.work_files import ROWS_PER_TASK
from foldpack.runners import dask_cluster
from tests.support import oracle
from tests.support.cluster import Cluster, until
from tests.support.engines import OPTIONS, assert_same, two_nights
from tests.support.photos import make_set

WAITING_STEP = """
import os, pathlib, time

def wait(sample):
    with open(os.environ.get("STARTED", os.devnull), "a") as file:
        print(sample.id, file=file)
    while os.path.isdir(os.environ.get("GATE", "")):
        time.sleep(0.05)
    time.sleep(float(os.environ.get("SECONDS", 0)))
    return sample
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(folder := tmp_path_factory.mktemp("dask")) as running:
        for name in "ab":
            started = str(folder / "started")
            running.add_worker(name, STARTED=started, SECONDS="0.3", **{ROWS_PER_TASK: "11"})
        yield running


@pytest.fixture
def waiting(tmp_path):
    (file := tmp_path / "waiting.py").write_text(WAITING_STEP)
    return f"{file}:wait"


def on(cluster, photos, output, source=None, **options):
    source = photos.table if source is None else source
    where = {"runner": "DaskRunner", "dask_scheduler": cluster.address}
    return foldpack.convert(source, output, images=photos.images, **where, **options)


def test_a_conversion_and_a_refresh_give_the_local_bytes_and_both_workers_convert(
    cluster, tmp_path, capfd, waiting, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # which unused.csv's paths are relative to, and no worker is in
    options = OPTIONS | {"duplicates": "edited", "step": waiting}
    before = {name: cluster.steps(name).count("convert") for name in "ab"}
    for photos in two_nights(tmp_path):
        (photos.images / "notes.txt").touch()
        local = photos.convert("local", **options)
        capfd.readouterr()
        result = on(cluster, photos, tmp_path / "out", **options)
        assert (result.version, result.converted) == (local.version, local.converted)
        assert_same(result.path, local.path)
        assert "converting 100%" in capfd.readouterr().err
    assert (result.version, result.relabelled) == (2, 1)
    assert all(cluster.steps(name).count("convert") > before[name] for name in "ab")
    assert not on(cluster, photos, tmp_path / "out", pd.read_csv(photos.table), **options).changed
    assert not cluster.datasets()


def test_an_audit_gives_the_local_findings(cluster, tmp_path):
    photos = next(two_nights(tmp_path))
    words = ["audit", str(photos.table), "--images", str(photos.images), "-o"]
    assert main([*words, f"{tmp_path}/here/audit.html"]) == 0
    assert main([*words, f"{tmp_path}/there/audit.html", "--dask-scheduler", cluster.address]) == 0
    assert "examine" in cluster.steps("a") + cluster.steps("b")
    assert sorted(file.name for file in (tmp_path / "there").iterdir()) == [
        "audit.csv",
        "audit.html",
    ]
    assert oracle.files(tmp_path / "there", "*") == oracle.files(tmp_path / "here", "*")
    assert "twin.jpg" in (tmp_path / "there" / "audit.csv").read_text()


def test_a_workers_error_is_ours(cluster, tmp_path):
    photos = make_set(tmp_path, {"cat": 6, "dog": 6})
    (photos.images / "00000.jpg").unlink()
    with pytest.raises(foldpack.FoldpackError) as here:
        photos.convert("local", folds=2, max_bad=0)
    with pytest.raises(type(here.value)) as there:
        on(cluster, photos, tmp_path / "out", folds=2, max_bad=0)
    assert str(there.value).splitlines()[0] == str(here.value).splitlines()[0]


def test_ctrl_c_stops_the_workers(cluster, tmp_path, waiting):
    photos, started = make_set(tmp_path, {"cat": 60, "dog": 60}), cluster.folder / "started"
    started.write_text("")
    words = [photos.table, "--images", photos.images, "-o", tmp_path / "out", "--step", waiting]
    command = [sys.executable, "-m", "foldpack", "convert", *words, "--dask-scheduler"]
    with subprocess.Popen([*command, cluster.address], stderr=subprocess.PIPE, text=True) as run:
        until(started.read_text)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130
    by_then = len(started.read_text().split())
    time.sleep(3)  # enough for twenty more
    assert len(started.read_text().split()) <= by_then + 4
    assert not list(tmp_path.glob("out/v*"))


def test_a_killed_workers_images_go_to_another_and_nothing_else_is_done_again(
    cluster, tmp_path, waiting
):
    photos, started = make_set(tmp_path, {"cat": 9, "dog": 9}), tmp_path / "started"
    local = photos.convert("local", folds=6, step=waiting)
    cluster.add_worker("doomed", STARTED=str(started), GATE=str(tmp_path))
    before = Counter(cluster.steps("a") + cluster.steps("b"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(on, cluster, photos, tmp_path / "out", folds=6, step=waiting)
        until(started.exists)
        cluster.kill("doomed")
        assert oracle.shards(run.result().path) == oracle.shards(local.path)
    done = Counter(cluster.steps("a") + cluster.steps("b") + cluster.steps("doomed")) - before
    assert (done["find_source"], done["match_files"], done["solve_folds"]) == (1, 1, 1)


def test_a_run_fails_when_the_scheduler_dies(tmp_path, waiting):
    photos, started = make_set(tmp_path, {"cat": 5}), tmp_path / "started"
    with Cluster(tmp_path / "dask") as doomed, ThreadPoolExecutor() as pool:
        doomed.add_worker("a", STARTED=str(started), GATE=str(tmp_path))
        run = pool.submit(on, doomed, photos, tmp_path / "out", step=waiting)
        until(started.exists)
        doomed.kill("scheduler")
        with pytest.raises(foldpack.FoldpackError, match=r"scheduler at tcp\S+ has gone"):
            run.result()


def test_a_worker_with_other_software_is_named_before_any_work(cluster, tmp_path):
    (other := tmp_path / "site" / "apache_beam-2.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: apache-beam\nVersion: 2.1\n")
    cluster.add_worker("stale", PYTHONPATH=str(other.parent))
    try:
        with pytest.raises(foldpack.InputError, match=r"worker stale \(tcp.* has apache-beam 2.1,"):
            on(cluster, make_set(tmp_path, {"cat": 5}), tmp_path / "out")
    finally:
        cluster.kill("stale")
    assert not cluster.steps("stale")


def test_a_worker_says_what_it_does_not_see(tmp_path):
    paths = {"the source": str(tmp_path), "--images": str(tmp_path / "elsewhere")}
    fault = dask_cluster.fault_here(dask_cluster.software(), paths, str(tmp_path))
    assert fault.startswith(f"doesn't see --images, {tmp_path}/elsewhere\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runner": "DaskRunner"}, "needs --dask-scheduler"),
        ({"runner": "DirectRunner", "dask_scheduler": "tcp://127.0.0.1:1"}, "is for DaskRunner"),
        ({"workers": 2, "dask_scheduler": "tcp://127.0.0.1:1"}, "--workers counts local"),
    ],
)
def test_flags_that_do_not_combine(tmp_path, options, message):
    with pytest.raises(foldpack.InputError, match=message):
        foldpack.convert(tmp_path, tmp_path / "out", **options)


def test_no_scheduler_at_the_address(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECTING", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*deaf.getsockname())
        with pytest.raises(foldpack.InputError, match=f"can't reach a Dask scheduler at {address}"):
            foldpack.convert(tmp_path, tmp_path / "out", dask_scheduler=address)
