"""Running the graph on this machine, in processes apart from the caller's.

So the caller needs no `__main__` guard, and keeps its own logging, signals and memory.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import foldpack
from foldpack.planning.progress import Listener
from foldpack.records.errors import FoldpackError
from foldpack.records.temporary import temporary_folder
from foldpack.runners import driver, failure
from foldpack.transforms.job import Job

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from foldpack.runners import driver; driver.main(int(sys.argv[1]))"
)
_ENVIRONMENT = {
    # Each core has a process already, and a library's thread pool doesn't survive a fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "no_grpc_proxy": "127.0.0.1,localhost",
}


def _import_path() -> list[str]:
    """Our own, less the folders where a user's `random.py` would shadow Python's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    users = {os.getcwd(), os.path.dirname(os.path.realpath(script))}
    users.discard(os.path.dirname(os.path.dirname(os.path.realpath(foldpack.__file__))))
    return [entry for entry in sys.path if os.path.realpath(entry) not in users]


class LocalRun(contextlib.AbstractContextManager["LocalRun"]):
    """Starts the engine at once, so that Beam loads while the caller checks its input."""

    def __init__(self, workers: int) -> None:
        """With 0 workers, Beam's own `--runner` runs the graph."""
        self._workers = workers
        self._temporary = temporary_folder()  # its processes are killed, and clear nothing up
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(workers), *_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | _ENVIRONMENT | {"TMPDIR": self._temporary.name},
            start_new_session=True,
        )

    def run(self, job: Job, beam_args: Sequence[str], listener: Listener) -> None:
        job = replace(job, lanes=self._workers or job.lanes)
        orders, output = self._process.stdin, self._process.stdout
        assert orders is not None
        assert output is not None
        with contextlib.suppress(BrokenPipeError):  # its output says why
            orders.write(pickle.dumps((job, list(beam_args))))
            orders.flush()
        said: deque[str] = deque(maxlen=60)
        in_step: dict[int, list[str]] = {}  # by process: the step's name, and the image's id
        status, pid = None, self._process.pid
        for line in output:
            match driver.parse_event(line):
                case ["progress", phase, total, done]:
                    listener(phase, total, done)
                case ["failed", text]:
                    raise failure.explain(text)
                case ["step", process, details]:
                    in_step[process] = details
                case ["ended", process, code]:
                    if code or in_step.get(process):
                        status, pid = code, process
                        break
                case ["done"]:
                    return
                case _ if line.strip():
                    said.append(line.decode(errors="replace"))
        self.stop()
        raise _death(
            self._process.returncode if status is None else status, "".join(said), in_step.get(pid)
        )

    def stop(self) -> None:
        if self._process.returncode is None:
            # Before the wait: until then, no other process can be given this id.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                self._process.communicate()  # returns when every member has closed the pipe
            self._process.wait()
        self._temporary.cleanup()

    def __exit__(self, *_: object) -> None:
        self.stop()


def _death(status: int, said: str, in_step: list[str] | None) -> FoldpackError:
    if status >= 0 and not in_step:
        return failure.explain(said or f"it ended with status {status}")
    how = f"status {status}" if status >= 0 else signal.strsignal(-status)
    where = " in the step {}, on the image {}".format(*in_step) if in_step else ""
    cause = "if memory ran out, pass fewer --workers; " if status == -signal.SIGKILL else ""
    error = FoldpackError(
        f"a worker process died{where} ({how})\n  {cause}run again, and finished shards are reused"
    )
    error.__cause__ = failure.WorkerTraceback(said)
    return error
