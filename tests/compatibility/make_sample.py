"""Write the sample of today's format: python -m tests.compatibility.make_sample FOLDER

Do so once for each new format version, and commit it here as format-N. Never replace one.
"""

import sys
from pathlib import Path

import pandas as pd

import foldpack
from foldpack.records.format.manifest import FORMAT_VERSION
from tests.support import scenes
from tests.support.photos import photo

OPTIONS = {
    "group_column": "patient",
    "keep_columns": ["age"],
    "folds": 3,
    "one_hot": True,
    "balance": True,
    "max_bad": 1,
}
ADDED = {
    1: {"duplicates": "exact"},
    2: {"duplicates": "edited"},
}  # what makes a version of each format


def convert(folder, format_version=FORMAT_VERSION):
    images = {"images": folder / "images", "test_images": folder / "test"}
    options = OPTIONS | ADDED[format_version]
    return foldpack.convert(folder / "train.csv", folder / "out", **images, **options)


def main(folder):
    """Two versions, with a reject, a duplicate, a removed row, and a class that came late."""
    rows = [(f"{n:02d}.jpg", "dog" if n % 3 else "cat", f"p{n // 2}", 20 + n) for n in range(18)]
    table = pd.DataFrame(rows, columns=["image_id", "label", "patient", "age"])
    files = {f"images/{name}": photo(name, (16, 12)) for name in table["image_id"]}
    files |= {"images/04.jpg": files["images/01.jpg"], "images/07.jpg": b"<html>"}
    files |= {"images/02.jpg": scenes.saved(scenes.scene(2))}
    files |= {"images/15.jpg": scenes.saved(scenes.EDITS["mirror"](scenes.scene(2)))}
    files |= {f"test/{name}.jpg": photo(name, (16, 12)) for name in "ab"}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    table[:-1].to_csv(folder / "train.csv", index=False)
    convert(folder)
    table.loc[17, "label"] = "aardvark"
    table.drop(index=[10, 11]).to_csv(folder / "train.csv", index=False)
    convert(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
