"""How the version that is being refreshed read the source, which settles what would be a doubt."""

import contextlib
import dataclasses

import numpy as np
import pyarrow as pa

from foldpack.planning.queries import Query, index_table, query
from foldpack.planning.sources.cell_table import Texts, texts
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import FoldpackError
from foldpack.records.format.index import WRITTEN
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


def index_of(spec: SourceSpec) -> Query | None:
    """That version's index. None on a first run."""
    with contextlib.suppress(FoldpackError):
        return index_table(found) if (found := folder(spec)) else None
    return None


def labels(spec: SourceSpec, ids: Texts) -> tuple[Texts, int]:
    """The labels of these ids' records, by the id's place; and how many records the source has."""
    if not (known := index_of(spec)):
        return texts([]), 0
    own = known.where("origin = $source AND status = $written", source=SOURCE, written=WRITTEN)
    given = pa.table({"image_name": ids, "place": np.arange(len(ids))})
    both = query("SELECT place, label FROM given JOIN own USING (image_name)", given=given, own=own)
    return both.frame().set_index("place")["label"], own.count()


def kept_types(spec: SourceSpec) -> dict[str, str]:
    """The type of each of that version's kept columns, which parsers may have come to rely on."""
    with contextlib.suppress(FoldpackError):
        if not spec.options.run.retype and spec.previous:
            return {f.name: f.dtype for f in read_manifest(spec.previous).schema.features}
    return {}
