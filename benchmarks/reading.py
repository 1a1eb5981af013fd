"""How much memory each reader takes for each further row of a version."""

import dataclasses
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.measuring import Bench, report, run
from foldpack.records.format import framing
from foldpack.records.format.manifest import Changes, Shard, SideFile, read_manifest

_PER_SHARD, _PER_PART, _FOLDS = 10_000, 100_000, 5
_NAME = "image-{:010}.jpg".format
_OPENED = "import foldpack, sys; data = foldpack.open(sys.argv[1]).random_access(); "
READERS = {  # run in the output's folder
    "verify": ("-m", "foldpack", "verify", "."),
    "random_access, by position": ("-c", _OPENED + "data[7]", "."),
    "random_access, by name": ("-c", _OPENED + f"data[{_NAME(7)!r}]", "."),
    "diff": ("-m", "foldpack", "diff", "v0001", "v0002"),
    "report": ("-m", "foldpack", "report", ".", "--output", "../report.html"),
    "inspect": ("-m", "foldpack", "inspect", "."),
    "preview": ("-m", "foldpack", "preview", ".", "--output", "../preview.png"),
    "rollback": ("-m", "foldpack", "rollback", ".", "1"),  # last, since it adds a version
}
# A child's peak starts at its parent's size, so a small process starts each reader.
_MEASURED = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime)
"""


def reading(bench: Bench) -> None:
    """the memory of verify, random_access, diff and the views, at 400,000 and 2 million rows"""
    sizes = bench.scaled(400_000), bench.scaled(2_000_000)
    seed = make_seed(bench.output("seed"))
    found = [measure(make_output(seed, bench.output(), rows)) for rows in sizes]
    for name in READERS:
        (small, _), (large, seconds) = (figures[name] for figures in found)
        print(
            f"  {name}: {small / 1e6:.0f} MB, then {large / 1e6:.0f} MB and {seconds:.1f} s of CPU"
        )
        report(f"{name}: bytes a row", (large - small) / (sizes[1] - sizes[0]), most=50)


def measure(output: Path) -> dict[str, list[float]]:
    """Each reader's peak resident bytes, and its seconds of CPU."""
    return {
        name: [
            *map(
                float,
                subprocess.check_output(
                    [sys.executable, "-c", _MEASURED, *words], cwd=output
                ).split(),
            )
        ]
        for name, words in READERS.items()
    }


def make_seed(folder: Path) -> Path:
    """A real conversion of ten tiny images, whose first record stands for any number."""
    folder.mkdir()
    for number in range(10):
        Image.new("RGB", (8, 8), (25 * number, 0, 0)).save(folder / _NAME(number))
    lines = (f"{_NAME(number)},cat\n" for number in range(10))
    (table := folder / "train.csv").write_text("image_id,label\n" + "".join(lines))
    run("-m", "foldpack", "convert", table, "--images", folder, "--output", folder / "out")
    return folder / "out" / "v0001"


def make_output(seed: Path, output: Path, rows: int) -> Path:
    """Two versions, with groups of 4 and 2% of duplicates. In the second, 1% are edited."""
    manifest, like = read_manifest(str(seed)), pq.read_table(seed / "index.parquet").slice(0, 1)
    row = like.to_pylist()[0]
    payload = framing.unframe((seed / row["shard"]).read_bytes()[: row["length"]])
    head, tail = payload.split(row["image_name"].encode())
    first, second = output / "v0001", output / "v0002"
    first.mkdir(parents=True)
    shards, tables = [], []
    per_shard = min(_PER_SHARD, rows // (4 * _FOLDS) * 4)
    for start in range(0, rows, per_shard):
        numbers = range(start, min(start + per_shard, rows))
        split, names = f"fold{start * _FOLDS // rows:02}", [*map(_NAME, numbers)]
        data = b"".join(framing.frame(head + name.encode() + tail) for name in names)
        (first / (file := f"{split}-{start}.tfrec")).write_bytes(data)
        shards.append(Shard(file, split, len(names), len(data), _sha256(data), {0: len(names)}))
        sets = [number // 2 if number % 100 < 2 else None for number in numbers]
        own = {
            "image_name": names,
            "split": [split] * len(names),
            "shard": [file] * len(names),
            "offset": np.arange(len(names)) * row["length"],
            "group": [f"patient-{number // 4}" for number in numbers],
            "sha256": [_sha256(name.encode()) for name in names],
            "duplicate_set": sets,
        }
        same = like.take(np.zeros(len(names), int))
        tables.append(pa.table({n: own.get(n, same[n]) for n in like.column_names}, like.schema))
    shutil.copytree(first, second, copy_function=os.link)
    index = pa.concat_tables(tables)
    hashes = [h[::-1] if n % 100 == 7 else h for n, h in enumerate(index["sha256"].to_pylist())]
    edited = index.drop_columns("sha256").append_column("sha256", [hashes])
    for number, folder, table in ((1, first, index), (2, second, edited)):
        table = table.select(like.column_names).cast(like.schema)
        pq.write_table(table, folder / "index.parquet", _PER_PART, compression="zstd")
        data = (folder / "index.parquet").read_bytes()
        made = dataclasses.replace(
            manifest,
            version=number,
            parent=number - 1 or None,
            shards=tuple(shards),
            side_files=(SideFile("index.parquet", len(data), _sha256(data)),),
            changes=Changes(),
        )
        (folder / "manifest.json").write_bytes(made.to_bytes())
    return output


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
