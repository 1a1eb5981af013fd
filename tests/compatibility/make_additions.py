"""Write samples of what format 2 adds: python -m tests.compatibility.make_additions FOLDER

Each new addition gets a sample, which is committed here under additions/. Never replace one.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import foldpack
from foldpack.cli import main
from tests.support import annotated, scans

SPATIAL = ("boxes", "instances", "keypoints", "mask")
NAMES = (*SPATIAL, "scans", "scale", "doubted")
ROWS = 6


def upside_down(sample):
    return sample.image[::-1]


def scan(number):
    return scans.values(number, size=(8, 6))


def write_source(folder, name, rows=ROWS):
    """More rows extend a smaller source."""
    if name in SPATIAL:
        images = annotated.marked_photos(rows)
        annotated.coco(folder / "marked", images, outlines=True, keypoints=True)
        return
    for table, numbers in (("train", range(rows)), ("extra", (100, 101))):
        for number in numbers:
            annotated.save(folder / "scanned" / f"{number}.png", scans.png(scan(number)))
        cells = [(f"{number}.png", number / 2, -number / 4) for number in numbers]
        frame = pd.DataFrame(cells, columns=["image", "width", "depth"])
        frame.to_csv(folder / "scanned" / f"{table}.csv", index=False)


def job(folder, name):
    common = {"output": folder / name, "folds": 2}
    if name in SPATIAL:
        return common | {"source": folder / "marked" / "annotations.json", "label_kind": name}
    if name == "doubted":
        (findings := folder / "scanned" / "audit.csv").write_text(
            "image_name,finding\n1.png,dark\n"
        )
        labels = {"label_column": "width", "label_kind": "regression", "exclude": findings}
        return common | labels | {"source": folder / "scanned" / "train.csv"}
    if name == "scale":
        labels = {"label_column": "width", "label_kind": "regression"}
        return common | labels | {"source": folder / "scanned" / "train.csv", "frame": "middle"}
    return common | {
        "source": folder / "scanned" / "train.csv",
        "extra": [folder / "scanned" / "extra.csv"],
        "label_column": ["width", "depth"],
        "label_kind": "vector",
        "encoding": "png",
        "channels": 1,
        "bit_depth": 16,
        "window": "0:4095",
        # A fingerprint from the code would depend on Python's version.
        "steps": [foldpack.Step(upside_down, fingerprint="1")],
    }


if __name__ == "__main__":
    for one in NAMES:
        if not Path(sys.argv[1], one).exists():
            write_source(Path(sys.argv[1]), one)
            foldpack.convert(**job(Path(sys.argv[1]), one))
    if not (erased := Path(sys.argv[1], "erased")).exists():
        shutil.copytree(erased.with_name("scale"), erased)
        main(["erase", str(erased), "0.png", "--yes"])
