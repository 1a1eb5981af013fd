"""The index as readers need it: through Arrow alone, since importing pandas takes longer."""

from collections.abc import Sequence

import pyarrow as pa

from foldpack.records import names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format.parquet import read_parquet

_HAS_RECORD = ("written", "augmented")  # format.index's statuses


def read_columns(folder: str, columns: Sequence[str]) -> pa.Table:
    path = storage.join(folder, names.INDEX)
    try:
        table = read_parquet(path, columns)
        table.validate(full=True)
        return table.select(list(columns))
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        what = "is missing" if isinstance(error, FileNotFoundError) else "is damaged"
        raise DamageError(f"{storage.shown(path)} {what}\n  restore it from a copy") from error


def by_shard(index: pa.Table) -> dict[str, pa.Table]:
    """The rows of each shard's records, in order. `index` has the columns shard and status."""
    runs: dict[str, list[list[int]]] = {}
    row = 0
    for batch in index.select(["shard", "status"]).to_batches(max_chunksize=100_000):
        for shard, status in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True):
            if status in _HAS_RECORD:
                found = runs.setdefault(shard, [])
                if found and found[-1][1] == row:
                    found[-1][1] += 1
                else:
                    found.append([row, row + 1])
            row += 1
    return {
        shard: pa.concat_tables([index.slice(start, stop - start) for start, stop in found])
        for shard, found in runs.items()
    }
