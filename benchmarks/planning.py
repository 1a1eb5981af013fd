"""Planning alone, for a table too long to have images here: the graph's steps, in one process."""

import dataclasses
import resource
import sys
import time
from pathlib import Path

import numpy as np

from foldpack.planning import labels, planner, sources
from foldpack.planning.shards import cutting, ordering
from foldpack.transforms import Job


def write_table(path: Path, count: int) -> None:
    """Five uneven classes, and a patient for about every ten rows."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("image_id,label,patient_id\n")
        for start in range(0, count, 1_000_000):
            ids = range(start, min(start + 1_000_000, count))
            classes = random.choice(5, len(ids), p=(0.05, 0.10, 0.11, 0.62, 0.12)).tolist()
            patients = random.integers(0, count // 10, len(ids)).tolist()
            file.writelines(map("{}.jpg,{},p{}\n".format, ids, classes, patients))


def main(table: Path, output: Path) -> None:
    def step(function, *arguments):
        start, result = time.process_time(), function(*arguments)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"    {function.__name__:<16}{time.process_time() - start:6.0f} s of CPU", end="")
        print(f", {peak:.2f} GB so far", flush=True)
        return result

    def hash_files(tasks):
        return list(map(labels.hash_files, tasks))

    job = Job.create(table, output, records_per_shard=100_000)
    source = sources.recognise(dataclasses.replace(job.source_spec(), locate=False))
    read, tasks = step(labels.match_files, *step(labels.listed_here, source))
    read = labels.gather_hashes(read, step(hash_files, tasks))
    ordered = step(ordering.order, step(planner.plan, read, None, job.options, job.target), None)
    pieces = step(cutting.pieces, ordered, None, None)
    print(f"    {ordered.rows.rows:,} rows in {len(ordered.shards)} shards, {len(pieces)} pieces")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
