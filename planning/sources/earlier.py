"""How the version that is being refreshed read the source, which settles what would be a doubt."""

import contextlib

from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import FoldpackError
from foldpack.records.format import index
from foldpack.records.format.rows import SOURCE
from foldpack.records.versions import finding


def labels(spec: SourceSpec) -> dict[str, str]:
    """The label of each of the source's ids that has a record. Empty on a first run."""
    with contextlib.suppress(FoldpackError):  # which the refresh itself will report
        if folder := spec.previous or (spec.output and finding.find_version(spec.output)):
            rows = index.read_index(folder, ("image_name", "origin", "status", "label"))
            rows = rows[(rows["origin"] == SOURCE) & (rows["status"] == index.WRITTEN)]
            return dict(zip(rows["image_name"].tolist(), rows["label"].tolist(), strict=True))
    return {}
