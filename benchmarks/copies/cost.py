"""CPU time for each image, at one size and at ten times that, on collages of the photos."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.copies import photos

SIZE = 800, 600


def add_arguments(parser):
    parser.add_argument("--images", type=int, default=1000, help="the smaller size (default: 1000)")
    parser.add_argument("--model", help="also time an audit with this model")


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        few, many = (Path(folder, name) for name in ("few", "many"))
        _write_collages(arguments.photos, few, many, arguments.images)

        def convert(images, duplicates, encoding="keep"):
            with tempfile.TemporaryDirectory(dir=folder) as output:
                flags = ["--encoding", encoding, "--workers", "1", "--duplicates", duplicates]
                return _cpu_seconds("convert", images, "--output", output, *flags)

        near, exact = (convert(many, kind, "jpeg") for kind in ("near", "exact"))
        print(f"the default search adds {near / exact - 1:.0%} to a conversion", flush=True)

        # A core is slower while its sibling is busy, so both sizes run at the same time.
        with ThreadPoolExecutor(1) as pool:
            large, small = pool.submit(convert, many, "edited"), [convert(few, "edited")]
            while not large.done():
                small.append(convert(few, "edited"))
        less = statistics.mean(small) - convert(few, "exact")
        more = large.result() - convert(many, "exact")
        each = 1000 / arguments.images
        print(f"edited adds {less * each:.1f} ms an image to {arguments.images:,} images,")
        print(f"  and {more * each / 10:.1f} ms to ten times as many: {more / less:.1f}× in all")
        audit = ["audit", few, "--output", f"{folder}/audit.html"]
        print(f"an audit takes {_cpu_seconds(*audit) * each:.1f} ms an image", flush=True)
        if arguments.model:
            print(
                f"  and {_cpu_seconds(*audit, '--model', arguments.model) * each:.1f} with a model"
            )


def _write_collages(folder, few, many, count):
    sources, rng = [photos.opened(data) for data in photos.load(folder).values()], random.Random(0)
    for number in range(10 * count):
        data = photos.saved(_collage(sources, rng), 90)
        for images in (few, many) if number < count else (many,):
            (images / str(number % 4)).mkdir(parents=True, exist_ok=True)
            (images / str(number % 4) / f"{number}.jpg").write_bytes(data)


def _collage(sources, rng):
    """Twelve turned parts of photos. Collages share parts, so many pairs have to be refused."""
    collage = Image.new("RGB", SIZE)
    for cell in range(12):
        source = rng.choice(sources)
        side = min(source.size) * rng.uniform(0.2, 0.6)
        left, top = (rng.uniform(0, length - side) for length in source.size)
        part = source.resize(
            (200, 200), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
        collage.paste(part.rotate(90 * rng.randrange(4)), (cell % 4 * 200, cell // 4 * 200))
    return collage


def _cpu_seconds(*words):
    command = [sys.executable, "-m", "foldpack", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime
