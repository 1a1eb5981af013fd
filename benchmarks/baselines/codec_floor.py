"""The least that foldpack's ways can cost: the bare pool, with only the calls that they can't skip.

Those are the codec's, the SHA-256 of each source and of each shard, and an fsync. WHAT is one of:

    once     decode and encode each photo, as under --duplicates exact
    twice    read it for a fingerprint first, as by default
    spooled  decode it only once, and keep the result in a file until the folds are known
    kept     read it for a fingerprint, which checks it too, and copy it, as under --encoding keep
"""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import simplejpeg

from benchmarks.baselines import pool
from foldpack.records.images import planar


def hashed(path: str, fingerprints: bool) -> bytes:
    hashlib.sha256(data := Path(path).read_bytes())
    if fingerprints:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    return data


def encoded(data: bytes) -> bytes:
    return planar.encode(planar.decode(data), 95)


def write_shard(records: Iterable[bytes], output: Path) -> None:
    digest = hashlib.sha256()
    with output.open("wb") as file:
        for record in records:
            digest.update(record)
            file.write(record)
        file.flush()
        os.fsync(file.fileno())


def convert(paths: list[str], output: Path, way: str) -> None:
    if way == "once":
        write_shard((encoded(hashed(path, False)) for path in paths), output)
    elif way == "spooled":
        with output.with_suffix(".spool").open("w+b") as spool:
            lengths = [spool.write(encoded(hashed(path, False))) for path in paths]
            spool.seek(0)
            write_shard(map(spool.read, lengths), output)
    else:
        for path in paths:
            hashed(path, True)
        again = (Path(path).read_bytes() for path in paths)
        write_shard(again if way == "kept" else map(encoded, again), output)


if __name__ == "__main__":
    pool.main(Path(sys.argv[1]), Path(sys.argv[2]), functools.partial(convert, way=sys.argv[3]))
