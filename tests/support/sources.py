"""Small sources on disk. The source reader never opens an image, so any bytes will do."""

import functools
import os
import pickle
import uuid
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from foldpack.planning import sources
from foldpack.planning.sources.protocol import SourceRows, SourceSpec
from foldpack.planning.spreading import rounds, shelf
from foldpack.records import storage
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


def in_one_and_many_parts(spec, work, rows_per_part=3):
    """Hold a source to the same rows and facts in one part as in many. Return them."""
    scratch = functools.partial(_new_path, work)

    def spread(rows_per_part):
        with mock.patch.dict(os.environ, {shelf.ROWS_PER_PART: str(rows_per_part)}):
            pending, count = sources.in_parts(sources.recognise(spec), shelf.Shelf(scratch)), 0
            while isinstance(pending := rounds.advance(pending), rounds.Round):
                tasks, then = travelled(pending.tasks), travelled(pending.then)
                results = [travelled(travelled(task)()) for task in reversed(tasks)][::-1]
                pending, count = then(results), count + 1
        assert count <= sources.ROUNDS
        return travelled(pending), count

    one, count = spread(10**6)
    assert len(one.parts) == 1
    assert not work.exists()
    assert not count or len(sources.recognise(spec).partitions()) > 1
    many, _ = spread(rows_per_part)
    assert len(many.parts) > 1
    assert max(part.rows for part in many.parts) <= 2 * rows_per_part
    assert {part.table().schema for part in many.parts} == {one.parts[0].table().schema}
    pd.testing.assert_frame_equal(rows := shelf.read(many.parts), one.parts[0].read())
    pd.testing.assert_frame_equal(many.facts.unused, one.facts.unused)
    plain = [vars(found.facts) | {"unused": None, "annotation": None} for found in (one, many)]
    assert plain[0] == plain[1]
    assert one.facts.annotation.name == many.facts.annotation.name
    return SourceRows(rows, many.facts)


def rows_of(source):
    found = rounds.finish(sources.in_parts(source, shelf.Shelf()))
    return SourceRows(shelf.read(found.parts), found.facts)


def _new_path(folder, stem):
    return f"{folder}/{stem}-{uuid.uuid4().hex}{storage.PARTIAL}"


def travelled(value):
    return pickle.loads(pickle.dumps(value))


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
