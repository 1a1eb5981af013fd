"""The stores that hold files of their own, and which of them a path belongs to."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from foldpack.records.storage.disk import Disk

if TYPE_CHECKING:
    from foldpack.records.storage.bucket import Buckets

# A scheme's module is imported on first use, since client libraries are slow to import.
SERVICES = {"gs": "gcs:CloudStorage", "s3": "s3:S3"}
REMOTE = tuple(f"{scheme}://" for scheme in SERVICES)
PAYER = "FOLDPACK_BILLING_PROJECT"
_DISK = Disk()


@contextlib.contextmanager
def billed_to(project: str | None) -> Iterator[None]:
    """Name who pays for a Requester Pays bucket, here and in the processes started meanwhile."""
    is_set = project and PAYER not in os.environ and os.environ.setdefault(PAYER, project)
    try:
        yield
    finally:
        if is_set:
            os.environ.pop(PAYER, None)


def is_remote(path: str) -> bool:
    return path.startswith(REMOTE)


def scheme(path: str) -> str:
    """Such as "gs"; "" for a path on a disk."""
    return path.partition("://")[0] if is_remote(path) else ""


def buckets_of(path: str) -> "Buckets":
    module, _, name = SERVICES[scheme(path)].partition(":")
    service: type[Buckets] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return service.of_this_process()


def store_of(path: str) -> "Disk | Buckets":
    return buckets_of(path) if path.startswith(REMOTE) else _DISK
