"""What AWS and other servers answer and MinIO doesn't, from a stand-in on loopback."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from foldpack.records import storage
from foldpack.records.errors import InputError, StorageError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.s3_server import KEYS

FACTS = '<LastModified>2024-01-01T00:00:00Z</LastModified><ETag>"1"</ETag>'


class Handler(BaseHTTPRequestHandler):
    """`server.fault` may give a request's status, code and message, or "drop"."""

    def log_message(self, *_):
        pass

    def serve(self):
        url, objects = urlsplit(self.path), self.server.objects
        self.key = unquote(url.path[1:].partition("/")[2])
        self.query = {k: v[0] for k, v in parse_qs(url.query, keep_blank_values=True).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (fault := self.server.fault(self)) == "drop":
            return None
        if fault:
            text = "<Error><Code>{1}</Code><Message>{2}</Message></Error>".format(*fault)
            return self.answer(fault[0], text.encode())
        if "list-type" in self.query:
            return self.answer(200, self.listing(self.query["prefix"]).encode())
        if self.command == "POST":
            return self.answer(200, b"<Result><UploadId>1</UploadId></Result>")
        if self.command == "PUT":
            objects[self.key] = body
        elif self.command == "DELETE":
            objects.pop(self.key, None)
        else:
            return self.answer(200 if self.key in objects else 404, objects.get(self.key, b""))
        return self.answer(200, b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def listing(self, prefix):
        entries = set()
        for key, data in self.server.objects.items():
            inner, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash and "delimiter" in self.query:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{inner}/</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                entries.add(f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>{FACTS}</Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>"

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.objects, running.fault = {"a": b"a"}, lambda request: None
        settings = KEYS | dict.fromkeys(
            ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull
        )
        settings["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{running.server_port}"
        settings |= {"AWS_S3_DISABLE_EXPRESS_SESSION_AUTH": "true", "FOLDPACK_RETRY_SECONDS": "20"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("fault", ["drop", (500, "InternalError", "")])
def test_many_requests_outlast_a_fault(server, fault):
    end = time.monotonic() + 1
    server.fault = lambda _: time.monotonic() < end and fault
    paths = ["s3://bucket/a"] * 64
    assert list(storage.overlapped(storage.read, paths, paths[0])) == [b"a"] * 64


@pytest.mark.parametrize("action", [storage.stat, storage.read])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((400, "ExpiredToken", "The provided token has expired."), "token has expired.*configure"),
        ((403, "AccessDenied", "may not do kms:Decrypt on key/7"), "on key/7.*its KMS key"),
        ((403, "AccessDenied", "an explicit deny in a policy"), "explicit deny.*s3:GetObject"),
    ],
)
def test_a_refusal_has_the_servers_own_reason(server, action, fault, said):
    server.fault = lambda _: fault
    with pytest.raises(StorageError, match=f"(?s){said}"):
        action("s3://bucket/a")


@pytest.mark.parametrize("duplicates", ["off", "near"])
def test_an_archived_object_is_one_reject(server, tmp_path, duplicates):
    server.objects = {f"in/{'ab'[n % 2]}/{n}.jpg": photo(n) for n in range(5)}
    server.fault = lambda r: (
        (r.command, r.key) == ("GET", "in/a/0.jpg") and (403, "InvalidObjectState", "")
    )
    options = {"folds": 2, "max_bad": 1, "duplicates": duplicates}
    (row,) = oracle.table(f"{convert('s3://bucket/in', tmp_path, **options).path}/rejected.csv")
    assert (row["image_name"], row["reason"][:13]) == ("a/0.jpg", "it's archived")
    server.fault = lambda _: None
    assert convert("s3://bucket/in", tmp_path, **options).records == 5


@pytest.mark.parametrize("fault", [None, (501, "NotImplemented", "")])
def test_a_server_that_cant_settle_a_race_is_refused_before_the_work(server, fault):
    server.fault = lambda request: "If-None-Match" in request.headers and fault
    with pytest.raises(InputError, match="doesn't heed If-None-Match"):
        storage.check_writable("s3://bucket/out")
    assert list(server.objects) == ["a"]


def test_a_directory_bucket_is_asked_only_for_whole_folders(server):
    server.objects = dict.fromkeys(("out/v0001/a", "out/_work/b", "out/visits"), b"")
    server.fault = lambda r: r.query["prefix"][-1] != "/" and (400, "InvalidRequest", "")
    assert storage.folders_starting("s3://mine--use1-az4--x-s3/out", "v") == ["v0001"]
