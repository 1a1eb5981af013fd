"""Each class's spread in objects over 5 folds: python -m benchmarks.object_folds FILE...

A file is COCO JSON, or a table with the columns filename, cell_type and a box's four edges.
Iterative stratification is installed by run_tests.sh.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from foldpack import dry_run
from foldpack.planning.sources import read_cells
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.options import Options
from tests.support.installed_apart import iterative_stratification

EDGES = ["xmin", "ymin", "xmax", "ymax"]
FOLDS = 5


def object_counts(path: Path) -> pd.DataFrame:
    """By image and class. A box with no area is no object."""
    if path.suffix != ".json":
        rows = pd.read_csv(path).drop_duplicates().query("xmin < xmax and ymin < ymax")
        return pd.crosstab(rows["filename"], rows["cell_type"])
    whole = json.loads(path.read_text())
    files = {image["id"]: image["file_name"] for image in whole["images"]}
    classes = {category["id"]: category["name"] for category in whole["categories"]}
    rows = pd.DataFrame(whole["annotations"])
    counts = pd.crosstab(rows["image_id"].map(files), rows["category_id"].map(classes))
    return counts.reindex(list(files.values()), fill_value=0)


def spreads(path: Path, seed: int = 0) -> pd.DataFrame:
    """By class and tool: the objects in the fullest fold, less those in the emptiest."""
    counts, options = object_counts(path), Options.parse(folds=FOLDS, seed=seed)
    table = read_cells(SourceSpec(str(path), options))
    table = dry_run.with_folds(table, dry_run.fold(str(path), options), options)
    folds = {"foldpack": table.groupby(table.columns[0])["fold"].first()[counts.index].to_numpy()}
    for name, tool in (("KFold", KFold), ("iterative", iterative_stratification())):
        folds[name] = np.empty(len(counts), int)
        splits = tool(FOLDS, shuffle=True, random_state=seed).split(counts, counts.to_numpy() > 0)
        for fold, (_, rows) in enumerate(splits):
            folds[name][rows] = fold
    totals = {name: counts.groupby(fold).sum() for name, fold in folds.items()}
    return pd.DataFrame({name: total.max() - total.min() for name, total in totals.items()})


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        found = spreads(file)
        worse = found["foldpack"] > found.drop(columns="foldpack").min(axis=1)
        print(f"{file.name}\n{found.to_string()}\n{found.agg(['mean', 'max']).round(2)}")
        print(f"classes that another tool spreads more evenly: {worse.sum()} of {len(found)}\n")
