"""A stand-in for the Dataflow service on loopback, and a worker for the jobs that it's sent.

The worker runs the staged graph in a second environment, whose only foldpack is the staged one.
"""

import json
import re
import subprocess
import sys
import sysconfig
import threading
import venv
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

from tests.support.installed_apart import folder_of

_NOT_ON_WORKERS = re.compile(r"foldpack|__editable__|tensorflow|keras|pandas|pip\b|.*\.pth$")
_IMPORTANCE = {"JOB_MESSAGE_WARNING": 3, "JOB_MESSAGE_ERROR": 4}


@dataclass
class SentJob:
    id: str
    request: dict
    state: str = "JOB_STATE_RUNNING"
    messages: list = field(default_factory=list)  # (importance, text)
    polled: threading.Event = field(default_factory=threading.Event)
    report: dict | None = None  # the worker's, once it has succeeded

    @property
    def options(self):
        return self.request["environment"]["sdkPipelineOptions"]["options"]

    def end(self, state, *errors):
        self.messages += [("JOB_MESSAGE_ERROR", text) for text in errors]
        self.state = f"JOB_STATE_{state}"


class StandIn:
    def __init__(self):
        self.jobs = []
        self.on_submit = lambda job: None  # called on a thread of its own
        self.too_busy = 0  # how many more polls get a 429
        self.refusal = None  # an HTTP status and a message
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.flags = [
            "--project=my-project",
            "--region=europe-west4",
            "--no_auth",
            f"--dataflow_endpoint=http://localhost:{self._server.server_port}",  # a number is gRPC
        ]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def start(self, job):
        try:
            self.on_submit(job)
        except Exception as error:  # or the launcher would wait for ever
            job.end("FAILED", f"the stand-in failed: {error!r}")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body, status=200):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        service = self.server.service
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if service.refusal:
            status, message = service.refusal
            return self.answer({"error": {"code": status, "message": message}}, status)
        service.jobs.append(job := SentJob(f"job-{len(service.jobs)}", request))
        threading.Thread(target=service.start, args=(job,), daemon=True).start()
        return self.answer({"id": job.id, "name": request["name"]})

    def do_GET(self):
        if self.server.service.too_busy:
            self.server.service.too_busy -= 1
            return self.answer({"error": {"code": 429, "message": "Quota exceeded"}}, 429)
        url = urlparse(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        job = self.server.service.jobs[int(re.search(r"/jobs/job-(\d+)", url.path)[1])]
        if not url.path.endswith("/messages"):
            self.answer({"id": job.id, "currentState": job.state})
            return job.polled.set()
        least = int(query["minimumImportance"])
        messages = [m for m in job.messages if _IMPORTANCE[m[0]] >= least]
        page = int(query.get("pageToken", 0))  # one message a page
        return self.answer(
            {
                "jobMessages": [
                    {"messageImportance": importance, "messageText": text}
                    for importance, text in messages[page : page + 1]
                ],
                "nextPageToken": str(page + 1) if page + 1 < len(messages) else "",
            }
        )


def staged_files(request, emulator):
    """What the launcher uploaded for a job: name -> bytes."""
    graph = request["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]
    return emulator.files(graph.rpartition("/")[0])


class Worker:
    """This environment's libraries, but as on Dataflow: pandas 2, no foldpack, no TensorFlow."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin" / "python")
        (self.packages,) = folder.glob("lib/python*/site-packages")
        ours = Path(sysconfig.get_path("purelib")).iterdir()
        entries = {entry.name: entry for entry in ours if not _NOT_ON_WORKERS.match(entry.name)}
        entries |= {entry.name: entry for entry in folder_of("pandas2").iterdir()}
        for name, entry in entries.items():
            (self.packages / name).symlink_to(entry)

    def install(self, name, data):
        wheel = self.folder / name
        if not wheel.exists() or wheel.read_bytes() != data:
            wheel.write_bytes(data)
            pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--quiet"]
            offline = ["--no-index", "--no-deps", "--disable-pip-version-check"]
            subprocess.run([*pip, *offline, "--force-reinstall", wheel], check=True)

    def run(self, job, emulator):
        """Do as Dataflow does: install the staged packages, run the graph, report the outcome."""
        staged = staged_files(job.request, emulator)
        for name in staged["extra_packages.txt"].decode().split():
            self.install(name, staged[name])
        done = subprocess.run(
            [self.python, "-P", Path(__file__).with_name("replay.py")],
            input=staged["pipeline.pb"],
            capture_output=True,
            cwd=self.folder,
        )
        if done.returncode:
            job.end("FAILED", done.stderr.decode(), "Workflow failed. A work item failed 4 times.")
        else:
            job.report = json.loads(done.stdout.splitlines()[-1])
            job.end("DONE")
