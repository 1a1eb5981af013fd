"""The time of `score`, and the memory of `export --as`: python -m benchmarks.trainers [CLASSES]"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import foldpack

ROWS = 100_000
BY_HAND = """
import sys
import pandas as pd
from sklearn import metrics
rows = pd.read_csv(sys.argv[1]).merge(pd.read_csv(sys.argv[2]), on="image_name")
truth, chances = rows["label"], rows.filter(like="prob_").to_numpy()
said = chances.argmax(axis=1)
metrics.accuracy_score(truth, said), metrics.balanced_accuracy_score(truth, said)
metrics.f1_score(truth, said, average="macro"), metrics.log_loss(truth, chances)
metrics.roc_auc_score(truth, chances, multi_class="ovr")
"""
# A child's peak memory starts at its parent's, unless it's read from the child's own status.
EXPORT = """
import sys
from foldpack.cli import main
main(sys.argv[1:])
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def run(*words: object) -> tuple[float, float, str]:
    """The wall and CPU seconds of `python WORDS`, and what it printed."""
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    said = subprocess.check_output([sys.executable, *map(str, words)], text=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu, said


def version(folder: Path, labels: np.ndarray) -> str:
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "JPEG")
    rows = [
        {"image": image.getvalue(), "image_name": f"{n}.jpg", "label": label}
        for n, label in enumerate(labels.tolist())
    ]
    return foldpack.write({f"fold{n:02d}": rows[n::5] for n in range(5)}, folder).path


def main(folder: Path, classes: int) -> None:
    chance = np.random.default_rng(0)
    labels, names = chance.integers(classes, size=ROWS), [f"{n}.jpg" for n in range(ROWS)]
    out = version(folder / "out", labels)
    odds = np.exp(chance.normal(size=(ROWS, classes)) + 2 * np.eye(classes)[labels])
    table = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), names).add_prefix("prob_")
    table.to_csv(oof := folder / "oof.csv", index_label="image_name")
    pd.DataFrame({"image_name": names, "label": labels}).to_csv(truth := folder / "truth.csv")
    theirs, ours = run("-c", BY_HAND, oof, truth), run("-m", "foldpack", "score", out, oof)
    for at, clock in enumerate(("wall", "CPU")):
        print(
            f"{ROWS:,} predictions, {clock}: {ours[at]:.1f} s against {theirs[at]:.1f} s by hand, "
            f"{ours[at] / theirs[at]:.1f} times (target: under 10)"
        )
    for count in (2000, 20_000):
        path = version(folder / f"out{count}", labels[:count])
        words = "export", path, "--output", folder / f"files{count}", "--as", "imagefolder"
        seconds, _, said = run("-c", EXPORT, *words)
        print(f"export of {count:,} images: {int(said.split()[-1]) / 1e3:.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 5)
