"""The share of planted copies that join their original's set, and the links among the photos."""

import collections
import functools
import hashlib
import json
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.copies import photos
from benchmarks.copies.edits import EIGHT, FURTHER, PLAIN
from foldpack.planning.arrays import connect, shared
from foldpack.planning.duplicates import near
from foldpack.planning.duplicates.edited import steps
from foldpack.planning.duplicates.links import find_links
from foldpack.planning.work_files import Workspace
from foldpack.records.format.descriptor_files import DescriptorFiles
from foldpack.records.format.rows import TEXT
from foldpack.records.images import fingerprint
from foldpack.records.images.descriptors import describe

EDITS = EIGHT | PLAIN | FURTHER


def add_arguments(parser):
    parser.add_argument("--each", type=int, default=60, help="copies of each kind (default: 60)")
    parser.add_argument("--tiles", type=int, default=1, help="cut each photo into N×N photos")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peers", metavar="PYTHON", help="one that has imagededup and cleanvision")


def run(arguments):
    originals = photos.load(arguments.photos, arguments.tiles)
    found, planted = collections.defaultdict(collections.Counter), collections.Counter()
    for copies in _rounds(originals, arguments.each, random.Random(arguments.seed)):
        planted.update(kind for kind, _ in copies)
        for finder, sets in _sets(originals | copies, arguments.peers).items():
            found[finder].update(k for k, name in copies if sets[k, name] == sets[name] >= 0)
    table = pd.DataFrame(found).reindex(list(EDITS)).fillna(0).div(pd.Series(planted), axis=0)
    table.loc["the first eight"] = table.loc[list(EIGHT)].mean()
    print(f"{len(originals):,} photos, and {arguments.each} copies of each kind")
    print(table.loc[[*EIGHT, "the first eight", *PLAIN, *FURTHER]].map("{:.1%}".format).to_string())
    print("Among the photos alone:")
    for finder, sets in _sets(originals, arguments.peers).items():
        sizes = collections.Counter(code for code in sets.values() if code >= 0).values()
        print(f"  {finder}: {sum(sizes) - len(sizes)} links, largest set {max(sizes, default=1)}")


def _rounds(originals, each, rng):
    """A round has at most one copy of a photo, so that no copy is found by way of another."""
    kinds = iter(list(EDITS) * each)
    while copies := {
        (kind, name): photos.saved(EDITS[kind](photos.opened(originals[name]), rng))
        for name, kind in zip(rng.sample(list(originals), len(originals)), kinds, strict=False)
    }:
        yield copies


@functools.cache
def _examined(data):
    return hashlib.sha256(data).hexdigest(), fingerprint(data, 10**9), describe(data, 10**9)


def _sets(images, peers):
    """By finder, each image's set, or -1. foldpack's come from the steps of a conversion."""
    digests, fingerprints, descriptors = zip(*map(_examined, images.values()), strict=True)
    columns = {"image_name": map(str, images), "sha256": digests, "fingerprint": fingerprints}
    rows = pd.DataFrame({name: list(c) for name, c in columns.items()}).assign(group="")
    rows, scratch = rows.astype(TEXT).assign(active=True), Workspace().scratch
    described = steps.save(dict(zip(digests, descriptors, strict=True)), scratch)
    kept, batches = steps.propose(DescriptorFiles({}), [described], scratch)
    edited = steps.conclude(kept, map(steps.confirm, batches), scratch).links
    links, wider = (near.among(pa.table(rows), look_alikes) for look_alikes in (False, True))
    sets = {
        kind: find_links(rows, np.ones(len(rows), bool), kind, pairs).duplicate
        for kind, pairs in {"edited": pd.concat([wider, edited]), "near": links}.items()
    }
    sets |= _of_peers(list(images.values()), peers) if peers else {}
    return {finder: dict(zip(images, codes, strict=True)) for finder, codes in sets.items()}


def _of_peers(contents, python):
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(contents):
            Path(folder, f"{number}.jpg").write_bytes(data)
        script = Path(__file__).parent.parent / "baselines" / "copy_finders.py"
        ran = subprocess.run([python, "-P", script, folder], capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    everyone = np.arange(len(contents))
    return {
        finder: shared(connect(everyone, *np.array(pairs, np.int64).reshape(-1, 2).T))
        for finder, pairs in json.loads(ran.stdout.splitlines()[-1]).items()
    }
