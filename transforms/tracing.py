"""A line for each step that isn't work on an image, to see how much of a run is serial."""

import contextlib
import json
import os
import time
from collections.abc import Iterator

TRACE = "FOLDPACK_TRACE"  # names a file on the workers' disk


@contextlib.contextmanager
def traced(step: str) -> Iterator[None]:
    """Lines with the same `step` are tasks, which could have run side by side."""
    start = time.perf_counter()
    yield
    if path := os.environ.get(TRACE):
        with open(path, "a") as file:
            print(json.dumps({"step": step, "seconds": time.perf_counter() - start}), file=file)
