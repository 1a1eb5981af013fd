"""Adding the rows of --balance's copies, each with its source's columns and its own history."""

import numpy as np
import pyarrow as pa

from foldpack.planning.file_hashes import with_id_hashes
from foldpack.planning.folds import balancing_copies
from foldpack.planning.queries import Query, query
from foldpack.planning.refresh import history
from foldpack.planning.row_schemas import ID_HASHES, SOURCE_ROWS
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import COPY, SOURCE
from foldpack.records.options import FoldOptions


def with_copies(
    rows: Query, known: Query, facts: SourceFacts, previous: Manifest | None, options: FoldOptions
) -> Query:
    """Each row gains `source_name`, which only a copy has."""
    if not options.balance:
        return query("SELECT *, NULL::VARCHAR AS source_name FROM rows", rows=rows)
    if not (kind := facts.annotation).exclusive:
        raise InputError(
            f"--balance needs one class per image, and the labels here are of the kind {kind.name}"
        )
    sources = query(
        "SELECT seq, image_name, label, split FROM rows WHERE origin = $source ORDER BY seq",
        rows=rows,
        source=SOURCE,
    ).frame(coded=["label", "split"])
    chosen = balancing_copies(sources, options)
    of = sources.take(chosen["source"].to_numpy())
    named = zip(of["image_name"].tolist(), chosen["copy"].tolist(), strict=True)
    wanted = {
        "seq": facts.seen + np.arange(len(chosen)),
        "source_seq": of["seq"].to_numpy(),
        "image_name": pa.array([f"{name}#{number}" for name, number in named], pa.string()),
    }
    shared = [name for name in SOURCE_ROWS.names if name not in ("seq", "image_name", "origin")]
    copies = query(
        f"""
        SELECT wanted.seq, wanted.image_name, $copy AS origin, rows.image_name AS source_name,
            {", ".join(f"wanted.{field.name}" for field in ID_HASHES)},
            {", ".join(f'rows."{name}"' for name in shared)}, kept_hash, outdated, split
        FROM rows JOIN wanted ON rows.seq = source_seq
        """,
        wanted=with_id_hashes(pa.table(wanted), options.seed),
        rows=rows,
        copy=COPY,
    )
    return query(
        "FROM rows UNION ALL BY NAME SELECT * REPLACE (edited OR $reseeded AS edited) FROM copies",
        rows=rows,
        copies=history.with_changes(history.with_history(copies, known)),
        reseeded=bool(previous and previous.options.folds.seed != options.seed),  # other pixels
    )
