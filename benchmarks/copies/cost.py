"""CPU time for each image, at one size and at ten times that, on collages of the photos."""

import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.copies import photos

SIZE = 800, 600


def add_arguments(parser):
    parser.add_argument("--images", type=int, default=1000, help="the smaller size (default: 1000)")
    parser.add_argument("--model", help="also time an audit with this model")


def run(arguments):
    sources = [photos.opened(data) for data in photos.load(arguments.photos).values()]
    rng, few = random.Random(0), arguments.images
    with tempfile.TemporaryDirectory() as folder:
        images, made, took = Path(folder, "images"), 0, {}
        for count in (few, 10 * few):
            for number in range(made, made := count):
                (file := images / str(number % 4) / f"{number}.jpg").parent.mkdir(0o777, True, True)
                file.write_bytes(photos.saved(_collage(sources, rng), 90))
            convert = ["convert", images, "--encoding", "keep", "--output"]
            commands = {
                "convert": [*convert, f"{folder}/exact{count}"],
                "convert edited": [*convert, f"{folder}/edited{count}", "--duplicates", "edited"],
            }
            if count == few:
                commands["audit"] = audit = ["audit", images, "--output", f"{folder}/audit.html"]
                if arguments.model:
                    commands["audit with a model"] = [*audit, "--model", arguments.model]
            for name, words in commands.items():
                took[name, count] = seconds = _cpu_seconds(words)
                print(f"{name}, {count:,} images: {1000 * seconds / count:.1f} ms each", flush=True)
    added = [took["convert edited", n] - took["convert", n] for n in (few, 10 * few)]
    print(
        f"edited adds {1000 * added[0] / few:.1f} ms an image, and {100 * added[1] / few:.1f} ms "
        f"for ten times as many, which take {added[1] / added[0]:.1f} times as long"
    )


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


def _cpu_seconds(words):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run([sys.executable, "-m", "foldpack", *words], capture_output=True, check=True)
    return used() - before
