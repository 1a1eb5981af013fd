"""Reading a version as a stranger would: with TensorFlow and the standard library alone."""

import csv
import json
from collections import Counter
from pathlib import Path


def examples(file, compression=None):
    """Each record of a file, as {key: list of values}."""
    import tensorflow as tf

    found = []
    for raw in tf.compat.v1.io.tf_record_iterator(str(file), compression):
        features = tf.train.Example.FromString(raw).features.feature
        found.append({k: list(getattr(f, f.WhichOneof("kind")).value) for k, f in features.items()})
    return found


def records(folder, compression=None):
    """{id: features} of a version, with `split` and `file` added. No id may come twice."""
    found = {}
    for file in sorted(Path(folder).glob("*.tfrec")):
        for features in examples(file, compression):
            name = features["image_name"][0].decode()
            assert name not in found
            found[name] = features | {"split": file.name.split("-")[0], "file": file.name}
    return found


def splits(folder):
    return {name: record["split"] for name, record in records(folder).items()}


def contents(folder):
    """The records, without their places."""
    return {name: r | {"split": None, "file": None} for name, r in records(folder).items()}


def pixels(record):
    import tensorflow as tf

    return tf.io.decode_jpeg(record["image"][0], dct_method="INTEGER_ACCURATE").numpy()


def spreads(found):
    """For each label, its largest count in a split less its smallest."""
    cells = Counter((record["label"][0], record["split"]) for record in found.values())
    labels, used = ({key[side] for key in cells} for side in (0, 1))
    counts = {label: [cells[label, split] for split in used] for label in labels}
    return {label: max(row) - min(row) for label, row in counts.items()}


def manifest(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def table(file):
    with open(file, newline="", encoding="utf-8-sig") as lines:
        return list(csv.DictReader(lines))


def files(folder, pattern="**/*"):
    """{relative name: bytes}"""
    found = (path for path in sorted(Path(folder).glob(pattern)) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def shards(folder):
    found = files(folder, "**/*.tfrec")
    assert found
    return found
