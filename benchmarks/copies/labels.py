"""With 5% of a labelled source's labels swapped, how many of the top suggestions are those."""

import numpy as np

from foldpack.planning import sources
from foldpack.planning.duplicates.edited import steps
from foldpack.planning.labels import listed_here
from foldpack.records.options import Options
from foldpack.records.temporary import temporary_folder
from foldpack.views.audit import AuditJob, examining, suspects


def add_arguments(parser):
    parser.add_argument("--model", required=True, help="as for foldpack audit")
    parser.add_argument("--draws", type=int, default=10, help="of the swaps (default: 10)")


def _examined(path, model):
    with temporary_folder() as work:
        job = AuditJob(path, Options(), spare_folder=work, model=model)
        state, parts = examining.in_parts(job, *listed_here(sources.recognise(job.source_spec())))
        done = [examining.examine(job, part) for part in parts]
        state, batches = examining.propose_pairs(job, state, done)
        return examining.conclude(job, state, map(steps.confirm, batches))


def run(arguments):
    examined = _examined(str(arguments.photos.resolve()), arguments.model)
    labels, sets = examined.rows["label"], examined.copies.sets
    classes, count = sorted(labels.unique()), round(0.05 * len(labels))
    before = suspects.check(labels, sets, examined.vectors)
    print(f"{len(labels):,} images of {len(classes)} classes, {count} swaps")
    print(f"as published: {len(before.found)} suggestions; {before.agreement:.0%} are borne out")
    results = []
    for draw in range(arguments.draws):
        rng, wrong = np.random.default_rng(draw), labels.copy()
        swapped = rng.choice(len(labels), count, replace=False)
        for at in swapped:
            wrong.iloc[at] = rng.choice([name for name in classes if name != labels.iloc[at]])
        found = suspects.check(wrong, sets, examined.vectors).found
        hit = found["at"].isin(swapped).to_numpy()
        restored = found["suggested_label"].to_numpy()[hit] == labels.to_numpy()[found["at"][hit]]
        results.append((hit[:count].mean(), hit.mean(), hit.sum() / count, restored.mean()))
    names = (
        f"swaps among the top {count} or fewer",
        "among all",
        "swaps found",
        "of those, restored",
    )
    for name, shares in zip(names, np.transpose(results), strict=True):
        print(f"{name}: {shares.mean():.0%} ({shares.min():.0%} to {shares.max():.0%})")
