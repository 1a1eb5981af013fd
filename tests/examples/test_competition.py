import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from foldpack.runners import local
from tests.support import converting

SCRIPT = Path(__file__).parents[2] / "examples" / "competition.py"
KINDS = [("red", 20), ("green", 20), ("green", 70)]  # only the age tells the last two apart


def make(folder, table, count, random):
    folder.mkdir()
    rows = []
    for number in random.permutation(count):
        colour, age = KINDS[number % 3]
        image = Image.new("RGB", (40, 40))
        image.paste(colour, (*random.integers(0, 10, 2), *random.integers(20, 40, 2)))
        image.save(folder / f"{number}.png")
        rows.append((f"{number}.png", f"kind {number % 3}", age + random.integers(10)))
    rows = pd.DataFrame(rows, columns=["image_id", "label", "age"])
    rows.drop(columns=["label"] * ("test" in table.name)).to_csv(table, index=False)
    return rows


def test_it_learns_from_images_and_metadata_and_submits_in_order(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    train = make(tmp_path / "train_images", tmp_path / "train.csv", 30, random)
    make(tmp_path / "last_year", tmp_path / "last_year" / "labels.csv", 48, random)
    test = make(tmp_path / "test_images", tmp_path / "test.csv", 12, random)
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)
    runpy.run_path(str(SCRIPT))["main"](
        [str(tmp_path), "--folds", "2", "--epochs", "25", "--size", "8"]
    )
    assert pd.read_csv(tmp_path / "submission.csv").equals(test[["image_id", "label"]])
    out_of_fold = pd.read_csv(tmp_path / "out_of_fold.csv")
    assert sorted(out_of_fold.image_name) == sorted(train.image_id)
    assert (out_of_fold.predicted == out_of_fold.label).mean() > 0.9
