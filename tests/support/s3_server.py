"""MinIO, a real S3 server, on loopback, and its fixtures. run_tests.sh installs it."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

KEYS = {"AWS_ACCESS_KEY_ID": "made-up-user", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}
_numbers = itertools.count()


def _address(path):
    return path.removeprefix("s3://").partition("/")[::2]


def minio():
    return shutil.which("minio", path=Path(sys.prefix, "minio", "bin")) or shutil.which("minio")


class S3Server:
    def __init__(self, program, folder, address=None):
        import boto3

        with socket.create_server(("127.0.0.1", 0)) as free:
            address = address or f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{address}"
        user, secret = KEYS.values()
        settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
        # With these off it makes no connection of its own.
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        command = [program, "server", "--quiet", "--address", address, folder / "objects"]
        self._process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL)
        self.client = boto3.Session(user, secret, region_name="us-east-1").client(
            "s3", endpoint_url=self.url
        )

    def wait(self):
        deadline = time.monotonic() + 120
        while True:
            try:
                return urllib.request.urlopen(f"{self.url}/minio/health/cluster").close()
            except OSError:
                assert self._process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)

    def close(self):
        self._process.kill()
        self._process.wait()

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket-{next(_numbers)}"))
        return f"s3://{name}"

    def publish(self, path):
        """Let anyone list and read a path's bucket."""
        name = _address(path)[0]
        rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
        rule["Resource"] = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        self.client.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))

    def put(self, path, data):
        bucket, key = _address(path)
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def put_folder(self, folder, path):
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                self.put(f"{path}/{file.relative_to(folder).as_posix()}", file.read_bytes())

    def files(self, path):
        """The objects under a folder, read without foldpack: relative name -> bytes."""
        bucket, prefix = _address(f"{path}/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            key[len(prefix) :]: self.client.get_object(Bucket=bucket, Key=key)["Body"].read()
            for key in sorted(found["Key"] for page in pages for found in page.get("Contents", ()))
        }

    def open_uploads(self, path):
        return self.client.list_multipart_uploads(Bucket=_address(path)[0]).get("Uploads", [])


@pytest.fixture(scope="session")
def running_s3(tmp_path_factory):
    if not (program := minio()):
        absent = pytest.fail if os.environ.get("FOLDPACK_TEST_NEEDS_S3") else pytest.skip
        absent("there is no MinIO: run_tests.sh installs it where it finds micromamba or conda")
    running = S3Server(program, tmp_path_factory.mktemp("minio"))
    try:
        running.wait()
        yield running
    finally:
        running.close()


@pytest.fixture
def s3(running_s3, monkeypatch):
    """The server, set as the S3 of this process and its children, whatever the user's settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        **KEYS,
        "AWS_ENDPOINT_URL": running_s3.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FOLDPACK_RETRY_SECONDS": "10",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return running_s3


@pytest.fixture
def s3_bucket(s3):
    """An empty folder in a new bucket."""
    return f"{s3.new_bucket()}/data"
