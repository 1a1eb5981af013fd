"""Amazon S3 and the servers that speak its API, through boto3."""

import contextlib
import os
import random
import time
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from google.api_core.exceptions import RetryError
from google.api_core.retry import Retry

from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import bucket
from foldpack.records.storage.bucket import no_bucket, split, top, unreachable
from foldpack.records.storage.store import FileInfo, NameSpan, Unusable

try:
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import UNSIGNED
    from botocore import exceptions as aws
    from botocore.config import Config
except ModuleNotFoundError as error:
    raise InputError("s3:// paths need boto3\n  pip install 'foldpack[s3]'") from error

_LOG_IN = "run `aws configure`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_LONGEST_PAUSE = 16
_PASSING = (408, 429, 500, 502, 503, 504)
_ARCHIVED = "it's archived in S3 Glacier: restore it, and run again"
_LARGEST_COPY = 5 << 30  # that S3 makes in one request
_BAD_CREDENTIALS = {"ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"}
_RIGHTS = {
    "read": "s3:GetObject and s3:ListBucket",
    "list": "s3:ListBucket",
    "create": "s3:CreateBucket",
}
_WRITING_RIGHTS = "s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload"
_CUT = (aws.IncompleteReadError, aws.ResponseStreamingError, aws.FlexibleChecksumError)


def _status(error: BaseException | None) -> int:
    answer = getattr(error, "response", None) or {}
    return int(answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _code(error: Exception) -> str:
    return str(error.response["Error"].get("Code")) if isinstance(error, aws.ClientError) else ""


def _is_left_to_us(error: Exception) -> bool:
    """boto3 retries neither a body that breaks off, nor a write that met a rival's in flight."""
    return isinstance(error, (*_CUT, aws.ReadTimeoutError)) or _status(error) == 409


def _pause(
    attempts: int, response: Any, caught_exception: Any, request_dict: Any, **_: Any
) -> float | None:
    """How long until the next try, if any. boto3's own counts tries, from a quota that runs out."""
    if response:
        code = response[1].get("Error", {}).get("Code")
        may_pass = response[0].status_code in _PASSING or code == "RequestTimeout"
    else:
        may_pass = isinstance(caught_exception, aws.ConnectionError | aws.HTTPClientError)
    now, seconds = time.monotonic(), bucket.patience()
    left: float = request_dict["context"].setdefault("give_up_at", now + seconds) - now
    if not may_pass or left <= 0 or isinstance(caught_exception, aws.SSLError):
        return None
    pause = min(seconds / 1000 * 2.0 ** min(attempts, 20), _LONGEST_PAUSE)
    return min(left, random.uniform(pause / 2, pause))


def _address(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), split(path), strict=True))


def _info(path: str, size: int, facts: dict[str, Any]) -> FileInfo:
    # An ETag is no checksum: equal files differ in it if they were sent in parts, or encrypted.
    modified = int(facts["LastModified"].timestamp())  # only a listing has fractions of a second
    return FileInfo(path, size, facts["ETag"].strip('"'), "", modified)


class S3(bucket.Buckets):
    SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
    FAILURES = (aws.BotoCoreError, aws.ClientError, RetryError)

    def __init__(self, anonymous: bool = False) -> None:
        super().__init__()
        seconds = bucket.patience()
        self._again = Retry(_is_left_to_us, initial=0.1, timeout=seconds)
        try:
            session = boto3.Session()
            self._anonymous = anonymous or session.get_credentials() is None
            config = Config(
                signature_version=UNSIGNED if self._anonymous else None,
                retries={"mode": "standard", "total_max_attempts": 1},
                max_pool_connections=bucket.CONNECTIONS,
                # urllib3 gives each block of a body the time-out for connecting.
                connect_timeout=bucket.SILENT_SECONDS,
                read_timeout=bucket.SILENT_SECONDS,
            )
            self._client = session.client("s3", config=config)
            self._client.meta.events.register("needs-retry.s3", _pause)
        except (aws.BotoCoreError, ValueError) as error:
            raise StorageError(f"can't use the AWS settings: {error}\n  {_LOG_IN}") from error

    def _failure(self, action: str, path: str, error: Exception) -> Exception:
        status, code = _status(error), _code(error)
        said = error.response["Error"].get("Message") if isinstance(error, aws.ClientError) else ""
        answer = " ".join(f"HTTP {status} {code}: {said or ''}".split())[:600].rstrip(":")
        cause, remedy = answer if status else str(error), "check it and run again"
        if code == "InvalidObjectState":
            return Unusable(path, _ARCHIVED).error()
        if code in ("NoSuchBucket", "InvalidBucketName") or "Invalid bucket name" in cause:
            return no_bucket(path)
        if status in (404, 412) and action != "write":
            return self._missing(path)
        if status in _PASSING:
            return unreachable(action, path, cause)
        if isinstance(error, RetryError | aws.ConnectionError | aws.HTTPClientError):
            return unreachable(action, path, f"the connection failed ({cause})")
        if status == 403 and self._anonymous:
            cause, remedy = "found no AWS credentials, and it isn't open to the public", _LOG_IN
        elif code in _BAD_CREDENTIALS:
            cause, remedy = f"the server refused the credentials ({code})\n  {answer}", _LOG_IN
        elif "kms" in answer.lower():
            remedy = "its KMS key must be enabled, and allow kms:Decrypt and kms:GenerateDataKey"
        elif status == 403:
            cause = f"permission denied\n  {answer}"
            remedy = f"check the credentials: they need {_RIGHTS.get(action, _WRITING_RIGHTS)}"
        return StorageError(f"can't {action} {path}: {cause}\n  {remedy}")

    def _describe(self, path: str) -> FileInfo:
        with self._explained("read", path):
            try:
                facts = self._client.head_object(**_address(path))
            except aws.ClientError as error:
                if _status(error) in (400, 403):  # the answer to a HEAD has no room for a reason
                    self._get(path, 0, 1, None)
                raise
        return _info(path, facts["ContentLength"], facts)

    def _list(
        self, folder: str, deep: bool, most: int | None, span: NameSpan
    ) -> Iterator[FileInfo | str]:
        name, prefix = split(folder)
        query = {"Bucket": name, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        in_order = not name.endswith("--x-s3")
        if not in_order:  # a directory bucket lists only whole folders, and in no order
            query["Prefix"] = prefix[: prefix.rfind("/") + 1]
        if span.after and in_order:
            query["StartAfter"] = split(span.after)[1]
        keys: list[str] = []
        paging = {"MaxItems": most, "PageSize": most}
        with self._explained("list", folder.rstrip("/")):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(**query, PaginationConfig=paging):
                for inner in page.get("CommonPrefixes") or ():
                    if inner["Prefix"].startswith(prefix):
                        yield f"s3://{name}/{inner['Prefix']}"
                for facts in page.get("Contents") or ():
                    if facts["Key"].startswith(prefix):
                        yield _info(f"s3://{name}/{facts['Key']}", facts["Size"], facts)
                # S3 has no end to ask for. Another service may not list in the names' order.
                keys = [*keys[-1:], *(facts["Key"] for facts in page.get("Contents") or ())]
                in_order = in_order and keys == sorted(keys)
                if span.until and in_order and keys and keys[-1] > split(span.until)[1]:
                    return

    def _get(self, path: str, offset: int, length: int | None, stamp: str | None) -> bytes:
        request = _address(path) | ({"IfMatch": f'"{stamp}"'} if stamp else {})
        if offset or length:
            request["Range"] = f"bytes={offset}-{offset + length - 1 if length else ''}"
        get = self._again(lambda: self._client.get_object(**request)["Body"].read())
        with self._explained("read", path):
            try:
                return bytes(get())
            except aws.ClientError as error:
                if _code(error) != "InvalidRange":
                    raise
                return b""

    def _put(self, path: str, content: bytes | BinaryIO) -> None:
        kind, size = {"ContentType": bucket.content_type(path)}, bucket.CHUNK
        with self._explained("write", path):
            if isinstance(content, bytes):
                self._client.put_object(Body=content, **_address(path), **kind)
            else:
                parts = TransferConfig(size, multipart_chunksize=size, use_threads=False)
                self._client.upload_fileobj(content, *split(path), kind, Config=parts)

    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        settings = {"ContentType": bucket.content_type(path), "Metadata": {bucket.WRITER: writer}}
        with self._explained("write", path):
            try:
                put = self._again(self._client.put_object)
                put(Body=data, IfNoneMatch="*", **_address(path), **settings)
            except aws.ClientError as error:
                if _status(error) != 412:  # perhaps by a first attempt whose answer was lost
                    raise
                found = self._client.head_object(**_address(path))["Metadata"]
                return writer in found.values()
        return True

    def _copy_new(self, source: str, target: str) -> None:
        # Not every server heeds If-None-Match on a copy. Those who race here copy the same bytes.
        if not self.stat(target):
            parts = TransferConfig(_LARGEST_COPY, multipart_chunksize=1 << 30, use_threads=False)
            with self._explained("copy to", target):
                self._client.copy(_address(source), *split(target), Config=parts)

    def _delete(self, path: str) -> None:
        with self._explained("delete", path):
            self._client.delete_object(**_address(path))

    def _start_and_cancel_upload(self, path: str) -> None:
        with self._explained("write", path):
            started = self._client.create_multipart_upload(**_address(path))
            self._client.abort_multipart_upload(UploadId=started["UploadId"], **_address(path))

    def check_writable(self, folder: str, create_bucket: bool, project: str | None) -> None:
        super().check_writable(folder, create_bucket, project)
        if self._client.meta.endpoint_url.endswith(".amazonaws.com"):
            return
        probe = f"{folder.rstrip('/')}/_work/probe-{uuid.uuid4().hex}"
        try:
            won = [self.write_new(probe, b"probe") for _ in range(2)]
        except StorageError as error:
            if _status(error.__cause__) not in (400, 501):
                raise
            won = []
        self.delete(probe)
        if won != [True, False]:
            raise InputError(
                f"can't publish in {folder}: its server doesn't heed If-None-Match, which keeps "
                "two runs from writing one version\n  upgrade it, or choose another --output"
            )

    def _create_bucket(self, path: str, project: str | None) -> None:
        region = self._client.meta.region_name
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        unnamed = region in (None, "us-east-1", "aws-global")  # S3 refuses its default by name
        owned = self._client.exceptions.BucketAlreadyOwnedByYou
        with self._explained("create", top(path)), contextlib.suppress(owned):
            self._client.create_bucket(Bucket=split(path)[0], **({} if unnamed else place))


def is_open_to_all(path: str) -> bool:
    """Whether a machine with no AWS settings at all can read what is at a path."""
    if any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ):
        return False
    try:
        S3(anonymous=True).is_folder(path)
    except StorageError:
        return False
    return True
