"""A Cloud Storage emulator on loopback, with faults to inject, and its fixtures.

gcp-storage-emulator keeps the objects. This adds what the service does and it doesn't:
preconditions, paged listings, rewrites in steps, the edge cases of ranges and resumable
uploads, keep-alive, and requests in parallel.

    def test_something(bucket, emulator):      # bucket is a fresh "gs://NAME/data"
        emulator.inject(503, kind="download", every=3)
        ...
        assert emulator.count("list") == 1
"""

import itertools
import json
import re
import socket
import threading
import time
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from gcp_storage_emulator import server as stock
from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.storage import Storage

_numbers = itertools.count()


@dataclass
class Fault:
    effect: object
    kind: str | None
    name: str
    times: float
    every: int
    after: int
    seen: int = 0
    fired: int = 0

    def strikes(self, kind, name):
        if self.kind not in (None, kind) or not re.search(self.name, name):
            return False
        self.seen += 1
        due = self.seen > self.after and (self.seen - self.after - 1) % self.every == 0
        if due and self.fired < self.times:
            self.fired += 1
            return True
        return False


class _Memory(Storage):
    def _write_config_to_file(self):
        """The original writes out every object's description at each change."""

    def _bucket_soft_delete_retention_seconds(self, bucket_name):
        return 0

    def _object_path(self, bucket_name, file_name):
        return f"{bucket_name}/{file_name.encode().hex()}"  # the original tidies names as paths


class Emulator:
    def __init__(self):
        self.store = _Memory(use_memory_fs=True)
        self.lock = threading.RLock()
        self.sessions = {}
        self.reset()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.emulator = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        """Forget the faults, settings and counts. The objects stay."""
        self.faults = []
        self.requests = []  # (kind, object name or prefix)
        self.delay = 0.0  # seconds added to each request
        self.rate = None  # the bytes per second at which a request's body is read
        self.page_size = 1000
        self.rewrite_steps = 1
        self.payer = None  # the project that every request must name, as under Requester Pays

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def inject(self, effect, kind=None, name="", times=float("inf"), every=1, after=0):
        """Spoil the requests of a kind whose object's name matches a regular expression.

        Kinds: stat, download, list, upload, start, chunk, cancel, rewrite, delete, bucket.
        Effects: an HTTP status; "drop" (hang up at once), "lose" (do the work, then hang up),
        "cut" (send half the answer), "flip" (damage the payload), "part" (keep half a chunk);
        or a function, which is called before the request is served.
        """
        self.faults.append(fault := Fault(effect, kind, name, times, every, after))
        return fault

    def count(self, kind=None, name=""):
        return sum(kind in (None, k) and bool(re.search(name, n)) for k, n in self.requests)

    def new_bucket(self):
        name = f"bucket-{next(_numbers)}"
        with self.lock:
            buckets.create_bucket(name, self.store)
        return f"gs://{name}"

    def put(self, path, data, **metadata):
        """Store an object without a request."""
        bucket, _, name = path.removeprefix("gs://").partition("/")
        described = objects._make_object_resource(
            self.url, bucket, name, "application/octet-stream", str(len(data)), metadata
        )
        with self.lock:
            self.store.create_file(bucket, name, data, objects._checksums(data, described))
        return described

    def put_folder(self, folder, path):
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                self.put(f"{path}/{file.relative_to(folder).as_posix()}", file.read_bytes())

    def clear(self, path):
        """Delete the objects under a folder, without a request."""
        bucket, _, prefix = f"{path}/".removeprefix("gs://").partition("/")
        with self.lock:
            for name in self.files(path):
                self.store.delete_file(bucket, prefix + name)

    def files(self, path):
        """The objects under a folder, read without foldpack: relative name -> bytes."""
        bucket, _, prefix = f"{path}/".removeprefix("gs://").partition("/")
        with self.lock:
            names = sorted(n for n in self.store.objects.get(bucket, {}) if n.startswith(prefix))
            return {name[len(prefix) :]: self.store.get_file(bucket, name) for name in names}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def server_bind(self):
        # Or the system takes in megabytes of a body that the handler is reading slowly.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        super().server_bind()

    def handle_error(self, request, client_address):
        """Tests kill clients in mid-request."""


class _RefusalError(Exception):
    """An HTTP status and its message."""


def _flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1]) if data else data


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.emulator = emulator = self.server.emulator
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.receive(size)
        if len(self.body) < size:
            return self.hang_up()
        self.call = stock.Request(self, self.command)
        self.query = {key: values[0] for key, values in self.call.query.items()}
        kind = self.classify()
        with emulator.lock:
            emulator.requests.append((kind, self.name))
            self.effect = next((f.effect for f in emulator.faults if f.strikes(kind, self.name)), 0)
        time.sleep(emulator.delay)
        if callable(self.effect):
            self.effect()
        if self.effect == "drop":
            return self.hang_up()
        response = stock.Response(self)
        try:
            if self.effect and isinstance(self.effect, int):
                raise _RefusalError(self.effect, "injected by the test")
            if self.query.get("userProject") != emulator.payer:
                raise _RefusalError(400, "Bucket is a requester pays bucket but no user project.")
            with emulator.lock:
                if self.bucket and self.bucket not in emulator.store.buckets:
                    raise _RefusalError(404, "Not Found")
                getattr(self, f"on_{kind}")(response)
        except _RefusalError as refusal:
            response.status, message = refusal.args
            response.json({"error": {"code": response.status, "message": message}})
        return self.answer(response)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def receive(self, size):
        if not (rate := self.emulator.rate):
            return self.rfile.read(size)
        body, start = bytearray(), time.monotonic()
        while len(body) < size and (block := self.rfile.read(min(1 << 16, size - len(body)))):
            body += block
            time.sleep(max(0, start + len(body) / rate - time.monotonic()))
        return bytes(body)

    def classify(self):
        route = re.search(
            r"/b(?:/([^/]+)(/o)?(?:/([^/]+))?)?(?:/rewriteTo/b/(.+)/o/(.+))?$", self.call.path
        )
        self.bucket, self.name = route[1], unquote(route[5] or route[3] or "")
        self.target_bucket = route[4] or self.bucket
        if "upload_id" in self.query:
            self.session = self.emulator.sessions.get(self.query["upload_id"], {})
            self.name = self.session.get("name", "")
            return "cancel" if self.command == "DELETE" else "chunk"
        if self.query.get("uploadType") == "multipart":
            boundary = self.headers.get_param("boundary").encode()
            parts = self.body.split(b"--" + boundary)[1:3]
            head, self.body = (part.partition(b"\r\n\r\n")[2][:-2] for part in parts)
            self.metadata = json.loads(head)
        elif "uploadType" in self.query:
            self.metadata = json.loads(self.body)
        if "uploadType" in self.query:
            self.name = self.metadata["name"]
            return "upload" if self.query["uploadType"] == "multipart" else "start"
        if not route[2]:
            return "bucket"
        if not route[3]:
            self.name = self.query.get("prefix", "")
            return "list"
        if route[4]:
            return "rewrite"
        if self.command == "DELETE":
            return "delete"
        return "download" if self.query.get("alt") == "media" else "stat"

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def answer(self, response):
        if self.effect == "lose":
            return self.hang_up()
        content = response._content
        content = content.encode() if isinstance(content, str) else content
        self.send_response(int(response.status))
        for key, value in {**response._headers, "Content-Length": len(content)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if self.effect == "cut" else content)
        return self.hang_up() if self.effect == "cut" else None

    def stock(self, response):
        for pattern, handlers in stock.HANDLERS:
            if match := re.fullmatch(pattern, self.call.path):
                self.call.set_match(match)
                self.call._data = json.loads(self.body or "{}")
                return handlers[self.command](self.call, response, self.emulator.store)
        raise _RefusalError(501, "not emulated")

    def existing(self):
        return self.emulator.store.objects.get(self.target_bucket, {}).get(self.name)

    def check_precondition(self, query):
        generation = (self.existing() or {"generation": "0"})["generation"]
        if query.get("ifGenerationMatch", generation) != generation:
            raise _RefusalError(412, "At least one of the pre-conditions did not hold.")

    def store(self, data, metadata):
        if metadata.get("crc32c", objects._crc32c(data)) != objects._crc32c(data):
            raise _RefusalError(400, "Provided CRC32C doesn't match calculated CRC32C.")
        fields = {key: value for key, value in metadata.items() if key != "name"}
        return self.emulator.put(f"gs://{self.bucket}/{self.name}", data, **fields)

    on_bucket = on_delete = on_stat = stock

    def on_download(self, response):
        found = self.existing()
        if not found or self.query.get("generation", found["generation"]) != found["generation"]:
            raise _RefusalError(404, f"No such object: {self.bucket}/{self.name}")
        span = re.match(r"bytes=(\d+)", self.headers.get("Range", ""))
        if span and int(span[1]) >= int(found["size"]):
            raise _RefusalError(416, "The requested range cannot be satisfied.")
        self.stock(response)
        response["X-Goog-Generation"] = found["generation"]
        if "contentEncoding" in found:
            response["Content-Encoding"] = found["contentEncoding"]
        if self.effect == "flip":
            response._content = _flipped(response._content)

    def on_list(self, response):
        files, prefixes = self.emulator.store.get_file_list(
            self.bucket, self.name, self.query.get("delimiter")
        )
        entries = {**dict.fromkeys(prefixes), **{file["name"]: file for file in files}}
        start, end = self.query.get("startOffset", ""), self.query.get("endOffset", "\U0010ffff")
        after = self.query.get("pageToken", "")
        names = sorted(name for name in entries if name > after and start <= name < end)
        page = names[: min(self.emulator.page_size, int(self.query.get("maxResults", 1000)))]
        answer = {
            "items": [entries[name] for name in page if entries[name]],
            "prefixes": [name for name in page if not entries[name]],
        }
        response.json(answer | ({"nextPageToken": page[-1]} if len(page) < len(names) else {}))

    def on_rewrite(self, response):
        self.check_precondition(self.query)
        step = int(self.query.get("rewriteToken", 1))
        if step >= self.emulator.rewrite_steps:
            return self.stock(response)
        progress = {"totalBytesRewritten": "0", "objectSize": "1", "rewriteToken": str(step + 1)}
        return response.json({"done": False, **progress})

    def on_upload(self, response):
        self.check_precondition(self.query)
        data = _flipped(self.body) if self.effect == "flip" else self.body
        response.json(self.store(data, self.metadata))

    def on_start(self, response):
        number = str(next(_numbers))
        self.emulator.sessions[number] = {
            "name": self.name,
            "metadata": self.metadata,
            "data": bytearray(),
        }
        response["Location"] = f"{self.call.full_url}&upload_id={number}"

    def on_cancel(self, response):
        self.emulator.sessions.pop(self.query["upload_id"], None)
        response.status = 499

    def on_chunk(self, response):
        if not self.session:
            raise _RefusalError(404, "No such upload.")
        if "done" not in self.session:
            span = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", self.headers["Content-Range"])
            data = self.session["data"]
            start = int(span[1] or len(data))
            if start > len(data) or (span[2] == "*" and len(self.body) % (256 << 10)):
                raise _RefusalError(400, "The chunk leaves a gap, or has the wrong size.")
            body = _flipped(self.body) if self.effect == "flip" else self.body
            kept = len(body) // (512 << 10) * (256 << 10) if self.effect == "part" else len(body)
            data += body[len(data) - start : kept]
            if span[2] != str(len(data)):
                response.status = HTTPStatus.PERMANENT_REDIRECT  # "resume incomplete"
                if data:
                    response["Range"] = f"bytes=0-{len(data) - 1}"
                return
            self.check_precondition(self.query)
            hashes = dict(re.findall(r"(crc32c)=([^,]+)", self.headers.get("X-Goog-Hash", "")))
            self.session["done"] = self.store(bytes(data), self.session["metadata"] | hashes)
            del self.session["data"]
        response.json(self.session["done"])


@pytest.fixture(scope="session")
def running_emulator():
    running = Emulator()
    yield running
    running.close()


@pytest.fixture
def emulator(running_emulator, monkeypatch):
    """The emulator, without faults, set as the storage of this process and its children."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", running_emulator.url)
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "10")
    running_emulator.reset()
    yield running_emulator
    running_emulator.reset()


@pytest.fixture
def bucket(emulator):
    """An empty folder in a new bucket."""
    return f"{emulator.new_bucket()}/data"
