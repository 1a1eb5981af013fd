"""Stock `dask scheduler` and `dask worker` processes on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from distributed import Client

DASK = [sys.executable, "-P", "-m", "dask"]
QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


class Cluster(contextlib.ExitStack):
    """Each worker has a folder of its own, where it traces its steps."""

    def __init__(self, folder, host="127.0.0.1"):
        super().__init__()
        self.folder, self.processes = Path(folder), {}
        flags = "--host", host, "--port", "0", "--scheduler-file", "address.json"
        self._start("scheduler", [*DASK, "scheduler", *flags], {})
        file = self.folder / "scheduler" / "address.json"
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, name, prefix=(), host="127.0.0.1", **environment):
        """`prefix` is a command to run it under."""
        flags = "--name", name, "--nthreads", "1", "--no-nanny", "--local-directory", "."
        command = [*prefix, *DASK, "worker", self.address, "--host", host, *flags]
        self._start(name, command, {"FOLDPACK_TRACE": "trace", **environment})
        with Client(self.address, set_as_default=False) as client:
            workers = partial(client.scheduler_info, n_workers=-1)
            until(lambda: name in {str(one["name"]) for one in workers()["workers"].values()})

    def datasets(self):
        with Client(self.address, set_as_default=False) as client:
            return client.list_datasets()

    def steps(self, name):
        trace = self.folder / name / "trace"
        lines = trace.read_text().splitlines() if trace.exists() else []
        return [json.loads(line)["step"] for line in lines]

    def kill(self, name):
        process = self.processes.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()

    def _start(self, name, command, environment):
        (home := self.folder / name).mkdir(parents=True)
        log = self.enter_context((home / "log").open("w"))
        self.processes[name] = subprocess.Popen(
            [*command, *QUIET], cwd=home, env=os.environ | environment, stderr=log
        )
        self.callback(lambda: name in self.processes and self.kill(name))
