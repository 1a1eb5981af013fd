"""The comparisons, each with its targets."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.cluster import cluster
from benchmarks.hosts import hosts
from benchmarks.measuring import Bench, Usage, report, run
from benchmarks.reading import reading
from benchmarks.scale import planning, scale
from benchmarks.workloads import (
    PHOTOS,
    as_parquet,
    distinct,
    labels_for,
    saved,
    write_coco,
    write_table,
    zipped,
)

EXACT = ("--duplicates", "exact")


def photos(bench: Bench, every_rival: bool = False) -> None:
    """800×600 photos, against the bare pool"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS))
    trials = {
        "foldpack": lambda: bench.convert(folder),
        "bare pool": lambda: bench.baseline("pool", folder),
        "--duplicates exact": lambda: bench.convert(folder, *EXACT),
    }
    if every_rival:
        trials |= {
            "--encoding keep": lambda: bench.convert(folder, "--encoding", "keep"),
            "TFDS, copying": lambda: bench.baseline("tfds_builder", folder, "copy"),
            "stock Beam": lambda: bench.baseline("stock_beam", folder, 0),
        }
        if bench.img2dataset:
            trials["img2dataset"] = lambda: run(
                "-m",
                "benchmarks.baselines.with_img2dataset",
                *(folder, bench.output()),
                python=bench.img2dataset,
            )
    found = bench.compare(trials)
    ours, pool, exact, *others = (usage.seconds for usage in found.values())
    report("time, against the bare pool's", ours / pool, most=1)
    report("exact: time, against the bare pool's", exact / pool, most=0.85)
    report("PSNR, less the bare pool's, dB", _psnr_gain(bench, folder), least=4.7)
    if others:
        kept, copied, *rivals = others
        report("keep: speed, against TFDS copying", copied / kept, least=0.9)
        for name, seconds in zip(("stock Beam", "img2dataset"), rivals, strict=False):
            report(f"speed, against {name}'s", seconds / ours, least=1.3)
            report(f"exact: speed, against {name}'s", seconds / exact, least=1.3)


def floor(bench: Bench) -> None:
    """a quarter of the photos: the calls that foldpack can't skip, against the bare pool"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS // 4))
    ways = {
        way: lambda way=way: bench.baseline("codec_floor", folder, way)
        for way in ("once", "twice", "spooled", "kept")
    }
    found = bench.compare({"bare pool": lambda: bench.baseline("pool", folder), **ways})
    for way in ways:
        print(f"  {way}: {found[way].seconds / found['bare pool'].seconds:.2f} of the pool's time")


def notebook(bench: Bench) -> None:
    """a quarter of the photos, against a notebook's loop"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS // 4))
    bench.compare(
        {
            "foldpack": lambda: bench.convert(folder),
            "notebook loop": lambda: bench.baseline("notebook", folder),
        }
    )


def _psnr_gain(bench: Bench, folder: Path) -> float:
    import foldpack

    write_table(folder / "few.csv", [0] * 20)
    bench.convert(folder, "--folds", 2, table="few.csv", output=(output := bench.output()))
    errors = []
    for record in foldpack.open(output).records():
        original = Image.open(folder / "images" / record["image_name"]).convert("RGB")
        pools = np.asarray(Image.open(io.BytesIO(saved(original, quality=95))))
        exact = np.asarray(original, float)
        errors.append([np.mean((exact - one) ** 2) for one in (pools, record["image"])])
    theirs, ours = np.mean(errors, axis=0)
    return float(10 * np.log10(theirs / ours))


def rivals(bench: Bench) -> None:
    """the same, and against TensorFlow Datasets, stock Beam and img2dataset"""
    photos(bench, every_rival=True)


def sink(bench: Bench) -> None:
    """a quarter of the photos, against stock Beam's sink with a fixed number of shards"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS // 4))
    bench.compare(
        {
            "foldpack": lambda: bench.convert(folder, "--shards-per-fold", 2),
            "stock Beam": lambda: bench.baseline("stock_beam", folder, 2),
        }
    )


def steps(bench: Bench) -> None:
    """the photos through a step that returns its input, against no step"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS))
    (folder / "identity.py").write_text("def identity(sample):\n    return sample\n")
    plain, stepped = bench.compare(
        {
            "no step": lambda: bench.convert(folder),
            "a step": lambda: bench.convert(folder, "--step", f"{folder}/identity.py:identity"),
        }
    ).values()
    report("time, against that with no step", stepped.seconds / plain.seconds, most=1.15)


def boxes(bench: Bench) -> None:
    """5,000 photos with 7 boxes each, against a one-process script, and against class labels"""
    folder = bench.workloads.photos(count := bench.scaled(5000))
    write_coco(folder / "boxes.json", count)
    flags = ("--preset", "object-detection")
    ours, script, plain = bench.compare(
        {
            "foldpack": lambda: bench.convert(folder, *flags, table="boxes.json"),
            "one-process script": lambda: bench.baseline("box_script", folder),
            "foldpack, class labels": lambda: bench.convert(folder),
        }
    ).values()
    report("speed, against the script's", script.seconds / ours.seconds, least=3)
    report("time, against that with class labels", ours.seconds / plain.seconds, most=1.15)


def coco(bench: Bench) -> None:
    """a COCO file of 500 MB, with 118,000 images and their outlines: folds, and a dry run"""
    folder = bench.workloads.shrunk(count := bench.scaled(118_000), (32, 32))
    if not (file := folder / "outlines.json").exists():
        write_coco(file, count, corners=31)
    print(f"  a file of {file.stat().st_size / 1e6:,.0f} MB")
    folded, planned = bench.compare(
        {
            "folds": lambda: run("-m", "foldpack", "folds", file, "--output", folder / "folds.csv"),
            "convert --dry-run": lambda: bench.convert(folder, "--dry-run", table=file.name),
        }
    ).values()
    report("memory of all processes, GB", max(folded.memory, planned.memory), most=3)


def archive(bench: Bench) -> None:
    """the photos from a zip and from Parquet, against the same from a folder"""
    folder = bench.workloads.photos(count := bench.scaled(PHOTOS))
    small = bench.workloads.shrunk(count, (200, 150))
    zips, parquets = ([pack(one) for one in (folder, small)] for pack in (zipped, as_parquet))

    def whole(source: Path) -> Usage:
        return run("-m", "foldpack", "convert", source, "--output", bench.output(), "--workers", 2)

    plain, *others = bench.compare(
        {
            "from a folder": lambda: bench.convert(folder),
            "from a zip": lambda: bench.convert(zips[0]),
            "from a zip of small photos": lambda: bench.convert(zips[1]),
            "from Parquet": lambda: whole(parquets[0]),
            "from Parquet of small photos": lambda: whole(parquets[1]),
        }
    ).values()
    growth = f"{zips[0].stat().st_size / zips[1].stat().st_size:.0f} times the image bytes"
    for name, (ours, less), most in (("zip", others[:2], 1.1), ("Parquet", others[2:], 1.3)):
        report(f"{name}: time, against the folder's", ours.seconds / plain.seconds, most=most)
        report(f"{name}: memory, for {growth}", ours.memory / less.memory, most=1.2)


def refresh(bench: Bench) -> None:
    """refreshing the photos, against their first conversion"""
    folder = bench.workloads.photos(count := bench.scaled(PHOTOS))
    labels, output, more = labels_for(count), bench.output("refresh"), max(1, count // 100)
    for number in range(count, count + more):
        original = (folder / "images" / f"{number - count}.jpg").read_bytes()
        (folder / "images" / f"{number}.jpg").write_bytes(distinct(original, number))
    added = labels[:more]
    write_table(folder / "longer.csv", labels + added)
    labels[:more] = [(label + 1) % 5 for label in labels[:more]]
    write_table(folder / "changed.csv", labels + added)

    def from_the_first(table: str) -> Usage:
        copy = shutil.copytree(output, bench.output(), copy_function=os.link)
        return bench.convert(folder, table=table, output=copy)

    first, same, longer, changed = bench.compare(
        {
            "first run": lambda: bench.convert(folder, output=bench.output("refresh")),
            "no change": lambda: bench.convert(folder, output=output),
            "1% added": lambda: from_the_first("longer.csv"),
            "1% added, 1% relabelled": lambda: from_the_first("changed.csv"),
        }
    ).values()
    report("no change: share of the first run's time", same.seconds / first.seconds, most=0.02)
    report("added: share of the first run's time", longer.seconds / first.seconds, most=0.08)
    report("both: share of the first run's time", changed.seconds / first.seconds, most=0.18)
    shutil.rmtree(output)


def large(bench: Bench) -> None:
    """4000×3000 photos to --size 512, against OpenCV"""
    for tiles in (1, 5):
        _shrink(bench, bench.workloads.large(bench.scaled(500), tiles))


def _shrink(bench: Bench, folder: Path) -> None:
    sizes = [file.stat().st_size for file in (folder / "images").iterdir()]
    print(f"  files of {np.mean(sizes) / 1e6:.1f} MB")
    ours, _, theirs = bench.compare(
        {
            "foldpack": lambda: bench.convert(folder, "--size", 512, *EXACT),
            "foldpack, seeking near copies": lambda: bench.convert(folder, "--size", 512),
            "OpenCV loop": lambda: bench.baseline("opencv_resize", folder, 512),
        }
    ).values()
    report("speed, against the OpenCV loop's", theirs.seconds / ours.seconds, least=5)
    report("worst PSNR against a full decode and Lanczos, dB", _worst_psnr(bench, folder), least=35)


def _worst_psnr(bench: Bench, folder: Path) -> float:
    import foldpack

    write_table(folder / "few.csv", [0] * 8)
    flags = ("--size", 512, "--encoding", "raw", "--folds", 2)
    bench.convert(folder, *flags, table="few.csv", output=(output := bench.output()))
    errors = []
    for record in foldpack.open(output).records():
        original = Image.open(io.BytesIO((folder / "images" / record["image_name"]).read_bytes()))
        exact = np.asarray(ImageOps.fit(original, (512, 512), Image.Resampling.LANCZOS), float)
        errors.append(np.mean((exact - record["image"]) ** 2))
    return float(10 * np.log10(255**2 / max(errors)))


_COUNT_FAULTS = """
import pathlib, resource, sys
from foldpack.records import images
from foldpack.records.options.images import ImageOptions

data, options = pathlib.Path(sys.argv[1]).read_bytes(), ImageOptions(size=(512, 512))
for _ in range(2):  # the first round takes the memory
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        images.encode(images.decode(data, options, 10**8), options)
print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / 50)
"""


def faults(bench: Bench) -> None:
    """resizing photo after photo: does each reuse the memory of the last?"""
    photo = bench.workloads.photos(200) / "images" / "0.jpg"
    found = subprocess.check_output([sys.executable, "-c", _COUNT_FAULTS, photo])
    report("page faults for each photo", float(found), most=300)


def cores(bench: Bench) -> None:
    """a quarter of the photos in 5 shards and in 1: are both cores busy?"""
    folder = bench.workloads.photos(bench.scaled(PHOTOS // 4))
    layouts = {"5 shards": ("--folds", 5), "1 shard": ("--split", "train=1")}
    hashes: dict[str, set[str]] = {name: set() for name in layouts}

    def trial(name: str, workers: int = 2) -> Usage:
        flags = (*layouts[name], "--shards-per-fold", 1, "--workers", workers)
        usage = bench.convert(folder, *flags, output=(output := bench.output()))
        digest = hashlib.sha256()
        for shard in sorted(output.glob("*/*.tfrec")):
            digest.update(shard.read_bytes())
        hashes[name].add(digest.hexdigest())
        return usage

    found = bench.compare({name: lambda name=name: trial(name) for name in layouts})
    for name, usage in found.items():
        trial(name, workers=1)
        report(f"{name}: share of both cores in use", usage.busy, least=0.85)
        report(f"{name}: distinct outputs, with 1 worker or 2", len(hashes[name]), most=1)


def tiny(bench: Bench) -> None:
    """100,000 images of 32×32, against the bare pool"""
    folder = bench.workloads.shrunk(bench.scaled(100_000), (32, 32))
    exact, pool, _ = bench.compare(
        {
            "--duplicates exact": lambda: bench.convert(folder, *EXACT),
            "bare pool": lambda: bench.baseline("pool", folder),
            "foldpack": lambda: bench.convert(folder),
        }
    ).values()
    report("exact: time, against the pool's", exact.seconds / pool.seconds, most=1.8)


def memory(bench: Bench) -> None:
    """the same rows with ten times the image bytes"""
    count = bench.scaled(PHOTOS // 4)
    folders = bench.workloads.shrunk(count, (152, 114)), bench.workloads.photos(count)
    sizes = [sum(file.stat().st_size for file in (f / "images").iterdir()) for f in folders]
    small, big = bench.compare(
        {
            f"{size / 1e6:,.0f} MB of images": lambda folder=folder: bench.convert(folder)
            for size, folder in zip(sizes, folders, strict=True)
        }
    ).values()
    report("growth in bytes", sizes[1] / sizes[0], least=10)
    report("growth in memory", big.memory / small.memory, most=1.2)


def huge(bench: Bench) -> None:
    """six 8000×8000 RGBA PNGs to --size 256, against six small ones"""
    flags, folders = (
        ("--size", 256, "--folds", 2),
        {n: bench.workloads.huge(6, n) for n in (300, 8000)},
    )
    small, big = bench.compare(
        {f"{n}×{n}": lambda n=n: bench.convert(folders[n], *flags) for n in folders}
    ).values()
    copies = (big.memory - small.memory) / 2 / (8000 * 8000 * 4 / 1e9)
    report("memory for each worker, in copies of one decoded image", copies, most=2.2)


def classes(bench: Bench) -> None:
    """100,000 images of 32×32 in 1,000 classes and 100 folds, against 5 and 5"""
    folder = bench.workloads.shrunk(count := bench.scaled(100_000), (32, 32))
    write_table(folder / "classes.csv", [number % 1000 for number in range(count)])
    few, many = bench.compare(
        {
            "5 classes, 5 folds": lambda: bench.convert(folder),
            "1,000 classes, 100 folds": lambda: bench.convert(
                folder, "--folds", min(count, 100), "--label-kind", "class", table="classes.csv"
            ),
        }
    ).values()
    report("growth in time", many.seconds / few.seconds, most=1.2)


def fixed(bench: Bench) -> None:
    """fixed costs: --help, verify, and 200 photos"""
    few, output = bench.workloads.photos(200), bench.output("verified")
    bench.convert(bench.workloads.photos(bench.scaled(PHOTOS)), "--encoding", "keep", output=output)
    helped, verified, hashed, converted, imported = bench.compare(
        {
            "convert --help": lambda: run("-m", "foldpack", "convert", "--help"),
            "verify": lambda: run("-m", "foldpack", "verify", output),
            "hashlib": lambda: run("-m", "benchmarks.baselines.hashing", output / "v0001"),
            "200 photos": lambda: bench.convert(few),
            "import apache_beam": lambda: run("-c", "import apache_beam"),
        }
    ).values()
    report("--help, seconds", helped.seconds, most=0.3)
    report("verify: time, against hashlib's", verified.seconds / hashed.seconds, most=1.5)
    report("200 photos: time, against the import's", converted.seconds / imported.seconds, most=3)
    shutil.rmtree(output)


def folds(bench: Bench) -> None:
    """the fold assignment alone, on a million rows in 100,000 groups"""
    from benchmarks import assignment

    found = assignment.measure((bench.scaled(100_000), bench.scaled(1_000_000)), bench.runs)
    for name, figures in found.items():
        print(f"  {name}: {json.dumps(figures)}")
    report("seconds of CPU", found["grouped_large"]["cpu_seconds"], most=30)
    report("growth, for ten times the rows", found["growth"], most=12)
    report("growth of the search for copies", found["search_growth"], most=12)


def latency(bench: Bench) -> None:
    """one worker, bucket to bucket, with 30 ms added to each request"""
    from benchmarks.latency import measure

    found = measure(bench.scaled(3000), repeats=bench.runs)
    print(f"  {json.dumps(found)}")
    report("share of the throughput kept", found["throughput_kept"], least=0.7)


def listing(bench: Bench) -> None:
    """a flat folder in a bucket, with 30 ms added to each request: what is serial"""
    from benchmarks.listing import measure

    for name, found in measure(bench.scaled(500_000)).items():
        print(f"  {name}: {json.dumps(found)}")


def loading(bench: Bench) -> None:
    """load(), against a hand-tuned tf.data pipeline"""
    from benchmarks.loading import WORKLOADS, measure

    bench.convert(bench.workloads.photos(bench.scaled(2500)), output=(output := bench.output()))
    found = measure(str(output), bench.runs)
    for name in WORKLOADS:
        print(f"  {name}: {json.dumps(found[name])}")
        report(f"{name}: speed, against the hand-tuned one's", found[name]["ratio"], least=0.95)


SUITES = {
    suite.__name__: suite
    for suite in (
        *(photos, rivals, floor, notebook, sink, archive, refresh, large, cores, tiny, memory),
        *(huge, classes, fixed, steps, boxes, coco, faults, cluster, hosts),
        *(folds, latency, listing, loading, reading, scale, planning),
    )
}
