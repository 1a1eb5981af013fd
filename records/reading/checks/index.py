"""What only the whole index can tell: repeated ids, misplaced copies and leaks."""

import glob
from collections import deque
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from foldpack.records import names, storage
from foldpack.records.format import index
from foldpack.records.format.index import AUGMENTED, WRITTEN
from foldpack.records.format.leaks import find_leaks
from foldpack.records.format.manifest import Leak, Manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.temporary import no_room, temporary_folder

_BYTES, _BYTES_PER_RECORD = 64 << 20, 24  # beyond which DuckDB spills to disk
_REPEATS = """
    SELECT shard, arg_min(("offset", image_name, earlier), place), count(*) FROM (
        SELECT *, first(shard) OVER same AS earlier FROM records
        WHERE hash(origin, image_name) IN (
            SELECT hash(origin, image_name) FROM records GROUP BY ALL HAVING count(*) > 1
        )
        WINDOW same AS (PARTITION BY origin, image_name ORDER BY place)
        QUALIFY row_number() OVER same > 1
    ) GROUP BY shard ORDER BY min(place)
"""
_MISPLACED = f"""
    SELECT copies.shard, arg_min([own.image_name, own.split, copies.split], copies.place)
    FROM records copies JOIN records own ON own.image_name = copies.source_name
    WHERE copies.status = '{AUGMENTED}' AND own.origin = '{SOURCE}' AND own.split <> copies.split
    GROUP BY ALL ORDER BY min(copies.place)
"""


def across_shards(folder: str, manifest: Manifest) -> tuple[list[str], tuple[Leak, ...]]:
    """The problems and the leaks. Raise DamageError if the index can't be read."""
    pa.default_memory_pool().release_unused()  # or DuckDB comes on top of the index's parts
    with temporary_folder() as spill:
        settings: dict[str, Any] = {
            "threads": 1,
            "memory_limit": f"{_BYTES + _BYTES_PER_RECORD * manifest.records}B",
            "temp_directory": f"{spill}/spilled",
            "autoload_known_extensions": False,  # so that it never reaches the network
        }
        try:
            storage.bring(storage.join(folder, names.INDEX), local := f"{spill}/index")
            with duckdb.connect(config=settings) as engine:
                # No parameter is bound, since that would import pandas.
                rows = engine.read_parquet(glob.escape(local), file_row_number=True)
                rows = rows.filter(f"status IN ('{WRITTEN}', '{AUGMENTED}')")
                rows.select("*, file_row_number AS place").to_view("records")
                duplicates = manifest.options.folds.duplicates
                leaks = find_leaks(lambda text: engine.execute(text).fetchall(), duplicates)
                return list(_problems(engine)), leaks
        except (OSError, duckdb.Error) as error:
            deque(index.parts(folder, index.ARROW_SCHEMA.names), 0)  # which raises if it's at fault
            raise no_room(str(error).splitlines()[0]) from error


def _problems(engine: duckdb.DuckDBPyConnection) -> Iterator[str]:
    for shard, (offset, id_, earlier), count in engine.execute(_REPEATS).fetchall():
        more = f", and {count - 1:,} more repeat an id" if count > 1 else ""
        yield f"{shard}: the record at offset {offset} repeats the id {id_}, from {earlier}{more}"
    for shard, (source, home, split) in engine.execute(_MISPLACED).fetchall():
        yield f"{shard} has a copy of {source}, which leaks from {home} into {split}"
