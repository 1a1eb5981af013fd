"""How much of its throughput one worker keeps when every storage request takes longer.

It converts from a bucket to a bucket, both in an emulator on loopback.
"""

import os
import statistics
import subprocess
import sys
from typing import Any

from tests.support.emulator import Emulator
from tests.support.pictures import saved, scene

# The clock starts after the imports, whose time would hide the delay's share.
_CONVERT = """
import sys, time
import foldpack.launching, foldpack.graph, foldpack.records.storage.gcs
root, start = sys.argv[1], time.perf_counter()
foldpack.convert(f"{root}/train.csv", images=f"{root}/images", output=f"{root}/out", workers=1)
print(time.perf_counter() - start)
"""


def _convert(photos: list[bytes], images: int, delay: float) -> tuple[float, int]:
    """One conversion's seconds and requests."""
    emulator = Emulator()
    try:
        root = emulator.new_bucket()
        for number in range(images):
            # Bytes after a JPEG's end make each file distinct, so that none is a duplicate.
            emulator.put(
                f"{root}/images/{number}.jpg", photos[number % len(photos)] + b"%d" % number
            )
        rows = "".join(f"{number}.jpg,{number % 5}\n" for number in range(images))
        emulator.put(f"{root}/train.csv", f"image_id,label\n{rows}".encode())
        emulator.delay = delay
        environment = os.environ | {"STORAGE_EMULATOR_HOST": emulator.url, "NO_GCE_CHECK": "true"}
        printed = subprocess.check_output([sys.executable, "-c", _CONVERT, root], env=environment)
        return float(printed.split()[-1]), emulator.count()
    finally:
        emulator.close()
        emulator.store.wipe()


def measure(images: int = 3000, delay: float = 0.03, repeats: int = 3) -> dict[str, Any]:
    photos = [saved(scene(800, 600, seed), quality=90) for seed in range(min(images, 50))]
    # In turn, so that a machine that drifts does so for both.
    pairs = [[_convert(photos, images, added) for added in (0, delay)] for _ in range(repeats)]
    plain, delayed = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    return {
        "images": images,
        "delay_ms": round(delay * 1000),
        "requests": pairs[0][1][1],
        "images_per_second": round(images / plain, 1),
        "images_per_second_delayed": round(images / delayed, 1),
        "throughput_kept": round(plain / delayed, 3),
    }
