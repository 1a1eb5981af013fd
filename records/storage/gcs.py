"""Cloud Storage, through Google's client, which does the uploading and the retrying.

obstore won't do: it speaks the XML API, which emulators don't serve, and its listings lack the
CRC32C that indexes hold.
"""

import contextlib
import http.client
import io
import json
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import urlencode

import google.auth
import requests
from google.api_core import exceptions as api
from google.api_core.retry import Retry
from google.auth import compute_engine
from google.auth import exceptions as auth
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from urllib3.exceptions import HTTPError

from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import bucket
from foldpack.records.storage.bucket import no_bucket, split, top, unreachable
from foldpack.records.storage.paths import PAYER
from foldpack.records.storage.store import FileInfo, NameSpan

_EMULATOR, _KEY_FILE = "STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"
_LOG_IN = f"run `gcloud auth application-default login`, or set {_KEY_FILE}"
_FIELDS = "items(name,size,generation,crc32c,updated),prefixes,nextPageToken"
_CHECK_SECONDS = 15
_MORE_WANTED = 308
_DAMAGED = "it was damaged on the way"
_CHARGES = "requester pays"


class _Adapter(requests.adapters.HTTPAdapter):
    """Mends what the client gets wrong on a slow or a bad line."""

    def send(self, request: Any, *args: Any, **settings: Any) -> requests.Response:
        if isinstance(request.body, bytes):
            # urllib3 takes bytes as one block, and gives a block only the time-out for connecting.
            # A stream goes in small blocks, so that a time-out means silence and not a slow line.
            request = request.copy()
            request.body, settings["timeout"] = io.BytesIO(request.body), bucket.SILENT_SECONDS
        response = super().send(request, *args, **settings)
        if not response.ok:
            _ = response.content  # or it's read after the retries, where a cut one is fatal
        sent = re.fullmatch(r"bytes \d+(-\d+)/.+", request.headers.get("Content-Range", ""))
        kept = response.headers.get("Range", "")
        if sent and response.status_code == _MORE_WANTED and not kept.endswith(sent[1]):
            # The client can't go on from the middle of a chunk, but it can send one again.
            response.close()
            raise requests.ConnectionError("the server kept only part of a chunk")
        return response


class _PayingAdapter(_Adapter):
    """Names a project to bill, to those buckets alone that say that their requester pays."""

    def __init__(self, payer: str | None) -> None:
        super().__init__(pool_maxsize=bucket.CONNECTIONS)
        self._payer = payer
        self._charging: set[tuple[str, ...]] = set()

    def send(self, request: Any, *args: Any, **settings: Any) -> requests.Response:
        buckets = tuple(re.findall(r"/b/([^/?]+)", request.url))
        if buckets not in self._charging:
            response = super().send(request, *args, **settings)
            if not (
                self._payer and response.status_code == 400 and _CHARGES in response.text.lower()
            ):
                return response
            self._charging.add(buckets)
        if "userProject=" not in request.url:
            request = request.copy()
            request.prepare_url(request.url, urlencode({"userProject": self._payer}))
        return super().send(request, *args, **settings)


def _may_pass(error: Exception) -> bool:
    """The client gives up when it's the service that hands out tokens that is busy."""
    if isinstance(error, auth.RefreshError):
        return bool(error.retryable) or isinstance(error.__cause__, auth.TransportError)
    return bool(DEFAULT_RETRY._predicate(error))


def _credentials() -> tuple[Any, str | None]:
    if not os.environ.get(_EMULATOR):
        try:
            with warnings.catch_warnings(action="ignore"):  # of quota projects, not needed here
                return google.auth.default(scopes=Client.SCOPE)
        except auth.DefaultCredentialsError as error:
            if named := os.environ.get(_KEY_FILE):
                cause = f"{named} holds no Google Cloud credentials"
                raise StorageError(f"{cause}\n  {_LOG_IN}") from error
    return AnonymousCredentials(), None  # type: ignore[no-untyped-call]


def _reason(error: BaseException) -> str:
    """The server's own words, without the URL, which can hold an upload's secret."""
    response = getattr(error, "response", None)
    if isinstance(error, DataCorruption):
        return _DAMAGED
    if isinstance(error, auth.RefreshError):
        return "Google's sign-in service gave no token"
    if response is None:
        return f"the connection failed ({type(error).__name__})"
    text = response.text
    with contextlib.suppress(LookupError, TypeError, ValueError):
        text = json.loads(text)["error"]["message"]
    if response.status_code == 400 and "CRC32C" in text:
        return _DAMAGED
    return f"HTTP {response.status_code} {' '.join(text.split())[:400]}".strip()


def _info(blob: Any) -> FileInfo:
    path, stamp = f"gs://{blob.bucket.name}/{blob.name}", str(blob.generation)
    return FileInfo(path, blob.size, stamp, blob.crc32c or "", blob.updated.timestamp())


class CloudStorage(bucket.Buckets):
    SETTINGS = (_EMULATOR, _KEY_FILE, PAYER)
    FAILURES = (
        *(ConnectionError, http.client.HTTPException, requests.RequestException, HTTPError),
        *(DataCorruption, InvalidResponse, api.GoogleAPIError, auth.GoogleAuthError),
    )

    def __init__(self) -> None:
        super().__init__()
        credentials, self._project = _credentials()
        self._anonymous = isinstance(credentials, AnonymousCredentials)
        self._session: requests.Session = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
        # A Dataflow worker has a machine's account, whose project is the job's.
        is_machine = isinstance(credentials, compute_engine.Credentials)
        payer = os.environ.get(PAYER) or (self._project if is_machine else None)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, _PayingAdapter(payer))
        self._client = Client(project=None, credentials=credentials, _http=self._session)
        # Only for tracing, the client fetches each bucket's description on a thread of its own,
        # which needs a further permission and isn't safe to fork.
        self._client._bucket_metadata_cache = None
        self._packed: set[str] = set()  # as `gcloud storage cp -z` stores them: no seeking
        seconds = bucket.patience()
        retry = Retry(_may_pass, min(0.25, seconds / 500), maximum=16, timeout=seconds)
        timeout = bucket.CONNECT_SECONDS, bucket.SILENT_SECONDS
        self._patiently: dict[str, Any] = {"retry": retry, "timeout": timeout}
        self._until_sound = Retry(lambda e: _reason(e) == _DAMAGED, initial=0.1, timeout=seconds)

    def _bucket(self, path: str) -> Any:
        name = split(path)[0]
        if not (name[:1].isalnum() and name[-1].isalnum()):
            raise no_bucket(path)
        return self._client.bucket(name)

    def _blob(self, path: str, **settings: Any) -> Any:
        return self._bucket(path).blob(split(path)[1], **settings)

    def _failure(self, action: str, path: str, error: Exception) -> Exception:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, api.RetryError):
            return unreachable(action, path, _reason(error.cause))
        cause, remedy = _reason(error), "run again; finished shards are reused"
        if status == 404:
            if action == "list" or "bucket does not exist" in cause:
                return no_bucket(path)
            absent = self._missing(path)
            if action != "write":
                return absent
            cause = "its upload expired"
        elif isinstance(error, auth.TransportError):
            return unreachable(action, path, cause)
        elif status == 401 or isinstance(error, auth.GoogleAuthError):
            cause, remedy = "Google Cloud refused the credentials", _LOG_IN
            if self._anonymous:
                cause = "found no Google Cloud credentials, and it isn't open to the public"
        elif status == 400 and _CHARGES in cause.lower():
            remedy = f"name the project to bill, with convert's --project or with {PAYER}"
        elif status == 403:
            role = "objectViewer" if action in ("read", "list") else "objectAdmin"
            cause = f"permission denied\n  {cause}"
            remedy = f"the account needs roles/storage.{role} on {top(path)}"
            if action == "create":
                remedy = "the account needs roles/storage.admin on the project"
        return StorageError(f"can't {action} {path}: {cause}\n  {remedy}")

    def _describe(self, path: str) -> FileInfo:
        with self._explained("read", path):
            (blob := self._blob(path)).reload(**self._patiently)
        if blob.content_encoding == "gzip":
            self._packed.add(path)
        return _info(blob)

    def _list(
        self, folder: str, deep: bool, most: int | None, span: NameSpan
    ) -> Iterator[FileInfo | str]:
        query = {"prefix": split(folder)[1], "delimiter": None if deep else "/", "fields": _FIELDS}
        query["start_offset"] = split(span.after)[1] or None
        query["end_offset"] = f"{split(span.until)[1]}!" if span.until else None
        with self._explained("list", folder.rstrip("/")):
            found = self._bucket(folder).list_blobs(most, **query, **self._patiently)
            for page in found.pages:
                yield from (f"{top(folder)}/{prefix}" for prefix in page.prefixes)
                yield from map(_info, page)

    def _get(self, path: str, offset: int, length: int | None, stamp: str | None) -> bytes:
        blob = self._blob(path, generation=stamp and int(stamp))
        end = None if length is None else offset + length
        span = {"start": offset, "end": end and end - 1} if offset or length else {}
        with self._explained("read", path):
            try:
                data: bytes = self._until_sound(blob.download_as_bytes)(
                    raw_download=bool(span), single_shot_download=True, **span, **self._patiently
                )
            except api.RequestRangeNotSatisfiable:
                return b""
        if span and blob.content_encoding == "gzip":  # the range was of the packed bytes
            return self._get(path, 0, None, stamp)[offset:end]
        return data

    def open_read(self, path: str) -> BinaryIO:
        stream = super().open_read(path)
        return io.BytesIO(self.read(path, 0, None)) if path in self._packed else stream

    def _put(self, path: str, content: bytes | BinaryIO) -> None:
        blob = self._blob(path, chunk_size=bucket.CHUNK)
        whole = isinstance(content, bytes)
        send = self._until_sound(blob.upload_from_string) if whole else blob.upload_from_file
        kind = bucket.content_type(path)
        with self._explained("write", path):
            send(content, content_type=kind, checksum="crc32c", **self._patiently)

    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        blob = self._blob(path)
        blob.metadata = {bucket.WRITER: writer}
        settings = {"checksum": "crc32c", "if_generation_match": 0, **self._patiently}
        with self._explained("write", path):
            try:
                blob.upload_from_string(data, bucket.content_type(path), **settings)
            except api.PreconditionFailed:  # perhaps by a first attempt whose answer was lost
                blob = blob.bucket.get_blob(blob.name, **self._patiently)
        return blob is not None and (blob.metadata or {}).get(bucket.WRITER) == writer

    def _copy_new(self, source: str, target: str) -> None:
        original, settings = self._blob(source), {"if_generation_match": 0, **self._patiently}
        with self._explained("copy to", target), contextlib.suppress(api.PreconditionFailed):
            token = None
            # Between regions or storage classes the server copies a part for each request.
            while token := self._blob(target).rewrite(original, token, **settings)[0]:
                pass

    def _delete(self, path: str) -> None:
        with self._explained("delete", path):
            self._blob(path).delete(**self._patiently)

    def _start_and_cancel_upload(self, path: str) -> None:
        retry = self._patiently["retry"].with_timeout(min(bucket.patience(), _CHECK_SECONDS))
        with self._explained("write", path):
            url = self._blob(path).create_resumable_upload_session(checksum=None, retry=retry)
        with contextlib.suppress(*self.FAILURES):  # a session left open expires, and shows nothing
            self._session.delete(url, timeout=5)

    def _create_bucket(self, path: str, project: str | None) -> None:
        if not (project := project or self._project) and not os.environ.get(_EMULATOR):
            raise InputError(f"can't create {top(path)} without a project: give --project")
        made = self._bucket(path)
        made.iam_configuration.uniform_bucket_level_access_enabled = True
        # A conflict is an earlier attempt's bucket, or someone else's, which the next write shows.
        with self._explained("create", top(path)), contextlib.suppress(api.Conflict):
            self._client.create_bucket(made, project=project, **self._patiently)
