"""Real processes, in awkward surroundings, failing in real ways."""

import errno
import ipaddress
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from foldpack.cli import main
from tests.support import commands, faults, oracle
from tests.support.photos import make_set

WRITING_A_SHARD = r"\.piece\.\w+\.partial"


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path, {"cat": 24, "dog": 16})


@pytest.fixture
def job(photos, tmp_path):
    return commands.converting(photos, tmp_path / "out", "--workers", 2)


@pytest.fixture
def held(job, tmp_path):
    """Start the job, and hold it at an audit event. Deleting tmp_path/held lets it go on."""
    started = []

    def start(event="open", pattern=WRITING_A_SHARD):
        fault = faults.environment("hold", event, pattern, tmp_path / "held")
        started.append(process := commands.start(*job, env=fault))
        commands.wait_for(lambda: (tmp_path / "held").exists() or process.poll() is not None)
        assert process.poll() is None, process.communicate()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def failed(done, tmp_path, message):
    assert done.returncode == 1
    assert re.search(message, done.stderr), done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out" / "v0001").exists()
    assert not list(tmp_path.rglob("*.partial"))


def test_workers_listen_on_loopback_and_load_no_tensorflow(held, tmp_path):
    members = commands.descendants(process := held())
    assert len(members) == 3
    sockets = [c for m in members for c in m.net_connections() if c.status == psutil.CONN_LISTEN]
    assert sockets
    for socket in sockets:
        address = ipaddress.ip_address(socket.laddr.ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    for member in (psutil.Process(process.pid), *members):
        assert not any("/tensorflow/" in library.path for library in member.memory_maps())
    (tmp_path / "held").rmdir()
    done = commands.finish(process)
    assert done.returncode == 0
    assert done.stdout.startswith("Published")
    assert re.fullmatch(
        r"((checking|converting) \d+%, \d+/\d+ images, .*/s, .* left\n)+", done.stderr
    )
    assert commands.have_ended(members)


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL)],
)
def test_a_stopped_run_leaves_no_worker_and_its_shards_are_reused(
    held, photos, tmp_path, number, status
):
    members = commands.descendants(process := held())
    commands.wait_for(lambda: list(tmp_path.rglob("*-of-*.parquet")))  # from the other worker
    process.send_signal(number)
    done = commands.finish(process)
    assert done.returncode == status
    assert "Traceback" not in done.stderr
    commands.wait_for(lambda: commands.have_ended(members))
    result = photos.convert()
    assert result.reused > 0
    assert oracle.shards(result.path) == oracle.shards(photos.convert("clean").path)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["_commits", "v0001"]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_a_dead_worker_fails_the_run(job, tmp_path, name):
    fault = faults.environment(name, "open", WRITING_A_SHARD, tmp_path / "once")
    failed(commands.run(*job, "--max-bad=100%", env=fault), tmp_path, "a worker process died")


_QUIET_RUNNER = """
from apache_beam.runners import runner

class QuietRunner(runner.PipelineRunner):
    def run_pipeline(self, pipeline, options):
        return runner.PipelineResult("CANCELLED")

runner.PipelineResult.wait_until_finish = lambda self: self.state
"""


def test_a_failed_run_leaves_no_temporary_files(job, photos, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("TMPDIR", str(temporary))
    (photos.images / "00000.jpg").unlink()
    assert main([*map(str, job), "--max-bad", "0"]) == 1
    assert not list(temporary.iterdir())


def test_a_runner_that_fails_without_raising_fails_the_run(job, tmp_path):
    (tmp_path / "quiet.py").write_text(_QUIET_RUNNER)
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path)])
    done = commands.run(*job, "--runner=quiet.QuietRunner", env={"PYTHONPATH": path})
    failed(done, tmp_path, "the runner's job ended as CANCELLED")


def test_an_engine_that_cannot_start_fails_the_run(job, tmp_path):
    fault = faults.environment(errno.ENOMEM, "os.fork", "")
    failed(commands.run(*job, env=fault), tmp_path, "Cannot allocate memory")


@pytest.mark.parametrize("file", [WRITING_A_SHARD, r"manifest\.json.*partial"])
def test_a_full_disk_fails_the_run(job, tmp_path, file):
    done = commands.run(*job, "--max-bad=100%", env=faults.environment(errno.ENOSPC, "open", file))
    failed(done, tmp_path, "No space left on device\n  free some space")


def test_a_write_that_stops_half_way_fails_the_run(job, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = commands.run(*job, "--encoding=raw", "--size=128", "--max-bad=100%", preexec_fn=limit)
    failed(done, tmp_path, "can't write .*File too large")


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO])
def test_an_unreadable_image_is_no_bad_image(job, tmp_path, number):
    done = commands.run(*job, "--max-bad=100%", env=faults.environment(number, "open", "00017.jpg"))
    failed(done, tmp_path, rf"can't read .*00017\.jpg: {os.strerror(number)}")


def test_a_kill_after_the_commit_is_finished_by_the_next_run(job, photos, tmp_path):
    fault = faults.environment("SIGKILL", "os.link", r"out/v0001/folds\.csv")
    done = commands.run(*job, env=fault)
    assert done.returncode == 1
    assert "the next run completes it" in done.stderr
    result = photos.convert()
    assert (result.version, result.changed, result.converted) == (1, True, 0)
    assert main(["verify", result.path]) == 0


def test_a_run_that_is_overtaken_says_so(held, photos, tmp_path):
    process = held()
    winner = oracle.files(photos.convert(quality=50).path)
    (tmp_path / "held").rmdir()
    done = commands.finish(process)
    assert done.returncode == 1
    assert "error: another run published" in done.stderr
    assert oracle.files(tmp_path / "out" / "v0001") == winner
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["_commits", "v0001"]


def test_a_read_only_source_converts(photos, tmp_path_factory, tmp_path):
    output = tmp_path_factory.mktemp("out")
    fault = faults.environment(errno.EROFS, "open", rf"{tmp_path}/\S+ [wxa]")
    before = oracle.files(tmp_path)
    assert commands.run(*commands.converting(photos, output), env=fault).returncode == 0
    assert oracle.files(tmp_path) == before


_SCRIPT = """
import json, logging, signal, sys
import foldpack

def state():
    return repr((logging.root.handlers, logging.root.level, signal.getsignal(signal.SIGINT)))

print("started")
before = state()
results = [foldpack.convert("train.csv", images="train_images", output=out) for out in "ab"]
print(json.dumps([[r.records for r in results], state() == before, "tensorflow" in sys.modules]))
"""


def test_a_script_with_no_guard_among_files_that_shadow_modules(photos, tmp_path):
    (tmp_path / "script.py").write_text(_SCRIPT)
    for name in ("pipeline", "transforms", "planning", "records"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.splitlines()[:-1] == ["started"]
    assert json.loads(printed.splitlines()[-1]) == [[40, 40], True, False]


def test_the_command_beside_a_random_py_from_a_path_with_a_space(job, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('shadowed')")
    (environment := tmp_path / "my environment").symlink_to(sys.prefix)
    command = [environment / "bin" / "python", Path(sys.executable).with_name("foldpack")]
    subprocess.run([*command, *map(str, job)], cwd=tmp_path, check=True, capture_output=True)
    assert len(oracle.records(tmp_path / "out" / "v0001")) == 40


def test_a_refresh_that_finds_no_change_needs_no_beam(photos, job, tmp_path):
    photos.convert()
    (shadow := tmp_path / "shadow").mkdir()
    (shadow / "apache_beam.py").write_text("raise RuntimeError('Beam was imported')")
    without_beam = {"PYTHONPATH": os.pathsep.join([str(shadow), os.environ.get("PYTHONPATH", "")])}
    assert "Nothing has changed" in commands.run(*job, env=without_beam).stdout
    photos.add("new.jpg", "cat")
    photos.save()
    assert "Beam was imported" in commands.run(*job, env=without_beam).stderr
