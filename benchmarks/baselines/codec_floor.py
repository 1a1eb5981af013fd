"""The least that foldpack's way can cost: the bare pool, with our codec calls and nothing else.

WHAT is `once` to decode and encode each photo, or `twice` to read it for a fingerprint first.
"""

import functools
import sys
from pathlib import Path

import simplejpeg

from benchmarks.baselines import pool
from foldpack.records.images import planar


def convert(paths: list[str], output: Path, twice: bool) -> None:
    with output.open("wb") as file:
        for data in (Path(path).read_bytes() for path in paths):
            if twice:
                simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
            file.write(planar.encode(planar.decode(data), 95))


if __name__ == "__main__":
    work = functools.partial(convert, twice=sys.argv[3] == "twice")
    pool.main(Path(sys.argv[1]), Path(sys.argv[2]), work)
