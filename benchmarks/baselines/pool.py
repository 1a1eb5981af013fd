"""The floor: a bare pool that re-encodes with Pillow and appends the bytes to files.

It makes no folds, Examples, checksums or hashes.
"""

import csv
import io
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path

from PIL import Image

WORKERS, PARTS = 2, 20


def convert(paths: list[str], output: Path) -> None:
    with output.open("wb") as file:
        for path in paths:
            with Image.open(path) as image:
                image.save(encoded := io.BytesIO(), "JPEG", quality=95)
            file.write(encoded.getvalue())


def main(folder: Path, output: Path, work: Callable[[list[str], Path], None] = convert) -> None:
    output.mkdir()
    with (folder / "train.csv").open() as table:
        paths = [f"{folder}/images/{row['image_id']}" for row in csv.DictReader(table)]
    with multiprocessing.Pool(WORKERS) as pool:
        parts = [(paths[part::PARTS], output / f"{part}.bin") for part in range(PARTS)]
        pool.starmap(work, parts, chunksize=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
