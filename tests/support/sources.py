"""Small sources on disk. The source reader never opens an image, so any bytes will do."""

from pathlib import Path

import pytest

from foldpack.planning import sources
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import InputError
from foldpack.records.options import Options


def touch(folder, *names):
    for name in names:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"image")


def table(folder, content, name="train.csv"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, *, locate=True, output=None, **flags):
    """Read a source, and hold the quick check and the result to their promises."""
    options, output = Options.parse(**flags), output and str(output)
    source = sources.read(SourceSpec(str(path), options, output, locate))
    if locate:
        sources.check(SourceSpec(str(path), options, output))
    rows = source.rows
    assert not rows.drop(columns=rows.select_dtypes("float").columns).isna().any().any()
    assert not rows[rows.reject_kind == ""].duplicated(["origin", "image_name"]).any()
    assert ((rows.reject_kind == "") == (rows.reason == "")).all()
    return source


def parse(folder, content, name="train.csv", **flags):
    return read(table(folder, content, name), locate=False, **flags)


def good(source, column="label"):
    rows = source.rows[source.rows.reject_kind == ""]
    return dict(zip(rows.image_name, rows[column], strict=True))


def rejects(source):
    rows = source.rows[source.rows.reject_kind != ""]
    return dict(zip(rows.row, rows.reject_kind, strict=True))


def warnings(source):
    return "\n".join(source.facts.warnings)


def refusal(call, *args, **flags):
    with pytest.raises(InputError) as caught:
        call(*args, **flags)
    return str(caught.value)


def check(path, **flags):
    sources.check(SourceSpec(str(path), Options.parse(**flags)))


def cells(path, **flags):
    return sources.read_cells(SourceSpec(str(path), Options.parse(**flags)))
