"""What is particular to S3, against a real server."""

import gc
import random
import socket
import sys

import pytest
from botocore import exceptions as aws
from botocore.response import StreamingBody

from foldpack.records import storage
from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import s3 as service
from tests.records.storage.test_gcs import every_action
from tests.support.s3_server import KEYS

LARGE = random.Random(0).randbytes(17 << 20)  # three parts


@pytest.fixture
def without_credentials(s3, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)


def test_a_large_file_goes_in_parts(s3, s3_bucket):
    storage.write(f"{s3_bucket}/a", LARGE)
    assert storage.stat(f"{s3_bucket}/a").stamp.endswith("-3")
    storage.link_new(f"{s3_bucket}/a", f"{s3_bucket}/b")
    assert s3.files(s3_bucket) == {"a": LARGE, "b": LARGE}


def test_an_unfinished_upload_neither_shows_nor_keeps_its_parts(s3, s3_bucket):
    aborted, dropped = (storage.create(f"{s3_bucket}/{name}") for name in "ab")
    aborted.write(LARGE)
    assert len(s3.open_uploads(s3_bucket)) == 1
    aborted.abort()
    dropped.write(LARGE)
    sender = dropped._pipe.thread
    del dropped
    gc.collect()
    sender.join()
    assert (s3.files(s3_bucket), s3.open_uploads(s3_bucket)) == ({}, [])


def test_a_listing_has_pages(s3_bucket):
    def small_pages(params, **_):
        params["MaxKeys"] = 2

    paths = [f"{s3_bucket}/{number}/a" for number in range(7)]
    storage.each(lambda path: storage.write(path, b""), paths)
    events = service.S3.of_this_process()._client.meta.events
    events.register("provide-client-params.s3.ListObjectsV2", small_pages)
    try:
        assert [file.path for file in storage.walk(s3_bucket)] == paths
        assert storage.children(s3_bucket).folders == list("0123456")
    finally:
        events.unregister("provide-client-params.s3.ListObjectsV2", small_pages)


def test_write_new_knows_its_own_first_attempt(s3_bucket):
    store, path = service.S3.of_this_process(), f"{s3_bucket}/claim"
    assert [store._put_new(path, b"", writer) for writer in "aab"] == [True, True, False]


def test_an_answer_that_breaks_off_is_asked_for_again(s3, s3_bucket, monkeypatch):
    def cut_once(*_):
        monkeypatch.setattr(StreamingBody, "read", real)
        raise aws.IncompleteReadError(actual_bytes=1, expected_bytes=3)

    s3.put(f"{s3_bucket}/a", b"abc")
    real = StreamingBody.read
    monkeypatch.setattr(StreamingBody, "read", cut_once)
    assert storage.read(f"{s3_bucket}/a", 1, 2) == b"bc"
    assert StreamingBody.read is real


def test_a_stream_never_mixes_two_objects(s3, s3_bucket):
    s3.put(path := f"{s3_bucket}/a", LARGE[: 1 << 20])
    stream = storage.open_read(path)
    stream.read(10)
    s3.put(path, LARGE[-(1 << 20) :])
    with pytest.raises(StorageError, match="replaced or deleted"):
        stream.read()


@every_action
def test_a_missing_bucket_is_not_a_missing_file(s3, action):
    with pytest.raises(StorageError, match="there is no bucket s3://absent"):
        action("s3://absent/data")


@every_action
def test_a_private_bucket_asks_for_credentials(s3_bucket, without_credentials, action):
    with pytest.raises(StorageError, match=r"(?s)found no AWS credentials.*aws configure"):
        action(s3_bucket)


def test_a_public_bucket_needs_no_credentials(s3, s3_bucket, without_credentials):
    s3.put(f"{s3_bucket}/a", b"a")
    s3.publish(s3_bucket)
    assert [storage.read(file.path) for file in storage.walk(s3_bucket)] == [b"a"]
    assert storage.stat(f"{s3_bucket}/b") is None
    with pytest.raises(InputError, match="found no AWS credentials"):
        storage.check_writable(s3_bucket)


def test_only_a_public_bucket_is_open_to_all(s3, s3_bucket, monkeypatch, tmp_path):
    s3.publish(public := s3.new_bucket())
    assert not service.is_open_to_all(public)  # another machine wouldn't know the server
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {s3.url}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert [service.is_open_to_all(path) for path in (public, s3_bucket)] == [True, False]


def test_wrong_settings_are_named(s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone-else")
    with pytest.raises(StorageError, match=r"refused the credentials \(InvalidAccessKeyId"):
        storage.read(f"{s3_bucket}/a")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(StorageError, match=r"AWS settings.*absent"):
        storage.read(f"{s3_bucket}/a")


def test_a_server_that_is_down_is_a_storage_error(s3_bucket, monkeypatch):
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.03")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(StorageError, match="retries didn't help"):
            storage.read(f"{s3_bucket}/a")


def test_a_missing_bucket_is_created_only_on_request(s3):
    with pytest.raises(InputError, match=r"(?s)no bucket s3://to-be-made.*--create-bucket"):
        storage.check_writable("s3://to-be-made/out")
    storage.check_writable("s3://to-be-made/out", create_bucket=True)
    assert storage.is_folder("s3://to-be-made")
    assert s3.open_uploads("s3://to-be-made") == []


def test_without_the_extra_the_message_names_it(s3, monkeypatch):
    monkeypatch.delitem(sys.modules, service.__name__)
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match=r"foldpack\[s3\]"):
        storage.stat("s3://bucket/a")
