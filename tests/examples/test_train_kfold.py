"""Real training through `load`, on the pictures of `foldpack demo`."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import pandas as pd
import pytest

import foldpack
from foldpack import demo
from tests.support.converting import convert
from tests.support.trainers import needs_trainers

SCRIPT = Path(__file__).parents[2] / "examples" / "train_kfold.py"
MAJORITY = max(demo.COUNTS.values()) / sum(demo.COUNTS.values())


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    """The demo with every tenth picture held back: the converted set, and those answers."""
    folder = tmp_path_factory.mktemp("demo")
    table, images = demo.generate(str(folder))
    rows = pd.read_csv(table)
    answers = rows[::10].reset_index(drop=True)
    rows.drop(rows.index[::10]).to_csv(table, index=False)
    (hidden := folder / "test_images").mkdir()
    for name in answers["image_id"]:
        Path(images, name).rename(hidden / name)
    result = convert(table, images=images, test_images=hidden, output=folder / "out", folds=2)
    return result.path, answers


def test_a_small_model_clearly_beats_the_majority_class(competition):
    keras.utils.set_random_seed(0)
    data = foldpack.open(competition[0])
    train, val = data.load(val_fold=0, size=32, one_hot=True, repeat=True)
    layers = keras.layers
    model = keras.Sequential(
        [layers.Conv2D(16, 3, activation="relu"), layers.GlobalMaxPooling2D(), layers.Dense(4)]
    )
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    steps = data.steps_per_epoch(0)
    history = model.fit(
        train, validation_data=val, epochs=12, steps_per_epoch=steps, shuffle=False, verbose=0
    )
    assert history.history["val_accuracy"][-1] > MAJORITY + 0.25
    # (image, image_name) pairs can go straight to predict.
    assert model.predict(data.load_split("test", size=32), verbose=0).shape == (60, 4)


def test_the_script_writes_a_good_submission(competition, tmp_path, monkeypatch, capsys):
    path, answers = competition
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(SCRIPT), path, "--epochs", "6", "--size", "32"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    submission = pd.read_csv("submission.csv")
    assert submission["image_id"].tolist() == answers["image_id"].tolist()
    assert (submission["label"] == answers["label"]).mean() > MAJORITY + 0.25
    printed = re.findall(r"fold0(\d) +(\S+) \[", capsys.readouterr().out)
    assert {fold: float(score) > MAJORITY + 0.2 for fold, score in printed} == {
        "0": True,
        "1": True,
    }


@needs_trainers
def test_the_pytorch_twin_ends_with_a_good_score(competition, tmp_path):
    script = SCRIPT.with_name("train_kfold_torch.py")
    words = [sys.executable, script, competition[0], "--epochs", "6", "--size", "32"]
    said = subprocess.check_output(words, cwd=tmp_path, text=True)  # apart from TensorFlow
    assert float(re.search(r"overall +(\S+) \[", said)[1]) > MAJORITY + 0.2
