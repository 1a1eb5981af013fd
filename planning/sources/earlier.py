"""How the version that is being refreshed read the source, which settles what would be a doubt."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning.queries import query
from foldpack.planning.sources.cell_table import Texts
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index
from foldpack.records.format.manifest import read_manifest
from foldpack.records.format.rows import SOURCE
from foldpack.records.versions import finding


def folder(spec: SourceSpec) -> str | None:
    """The check before a run knows only the output, where a run knows its own previous version."""
    with contextlib.suppress(FoldpackError):  # which the refresh itself will report
        return spec.previous or (spec.output and finding.find_version(spec.output))
    return None


def forgotten(spec: SourceSpec) -> SourceSpec:
    """For a quick check that has no use for that version, whose index may be long."""
    return dataclasses.replace(spec, previous=None, output=None)


def parts(spec: SourceSpec, *columns: str) -> Iterator[pd.DataFrame]:
    """That version's ids and more columns of its index, a part at a time. None on a first run."""
    with contextlib.suppress(FoldpackError):
        if found := folder(spec):
            yield from map(index.filled, index.parts(found, ("image_name", *columns)))


def written(spec: SourceSpec) -> Iterator[pd.DataFrame]:
    """The source's ids that have a record, with their labels."""
    for rows in parts(spec, "origin", "status", "label"):
        yield rows[(rows["origin"] == SOURCE) & (rows["status"] == index.WRITTEN)]


def labels(spec: SourceSpec, ids: Texts) -> Iterator[Texts]:
    """The labels of the records that these ids have, indexed by the id's place."""
    if not folder(spec):
        return
    given = pa.table({"image_name": ids, "place": np.arange(len(ids))})
    for rows in written(spec):
        theirs = pa.table(rows[["image_name", "label"]])
        both = "SELECT place, label FROM given JOIN theirs USING (image_name)"
        yield query(both, given=given, theirs=theirs).frame().set_index("place")["label"]


def kept_types(spec: SourceSpec) -> dict[str, str]:
    """The type of each of that version's kept columns, which parsers may have come to rely on."""
    with contextlib.suppress(FoldpackError):
        if not spec.options.run.retype and spec.previous:
            return {f.name: f.dtype for f in read_manifest(spec.previous).schema.features}
    return {}
