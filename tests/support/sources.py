"""Small sources on disk. The source reader never opens an image, so any bytes will do."""

import dataclasses
import functools
import os
import pickle
import uuid
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow as pa
import pytest

from foldpack.planning import labels, sources
from foldpack.planning.matching.files import list_files
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.work_files import ROWS_PER_TASK, Workspace
from foldpack.records import locator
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
    source = read_spec(SourceSpec(str(path), options, output, locate))
    if locate:
        sources.check(SourceSpec(str(path), options, output))
    rows = source.rows
    assert not rows.drop(columns=rows.select_dtypes("float").columns).isna().any().any()
    assert not rows[rows.reject_kind == ""].duplicated(["origin", "image_name"]).any()
    assert ((rows.reject_kind == "") == (rows.reason == "")).all()
    return source


def read_spec(spec):
    return rows_of(sources.recognise(spec))


def rows_of(source):
    return labels.as_one_table(*labels.listed_here(source))


def in_one_and_many_tasks(spec, work, rows_per_task=3):
    """Hold a source to the same rows and facts however its work is cut, and wherever it's done."""
    spec = dataclasses.replace(spec, work=Workspace(functools.partial(new_path, work)))

    def fanned_out(function, state, tasks):
        results = [travelled(function(travelled(task))) for task in reversed(tasks)]
        return travelled(state), results[::-1]

    whole = read_spec(spec)
    with mock.patch.dict(os.environ, {ROWS_PER_TASK: str(rows_per_task)}):
        scanned = fanned_out(labels.scan, *labels.find_source(sources.recognise(spec)))
        inputs, listed = fanned_out(list_files, *labels.read_rows(*scanned))
        many = labels.as_one_table(inputs, listed)
    pd.testing.assert_frame_equal(many.rows, whole.rows)
    pd.testing.assert_frame_equal(many.facts.unused, whole.facts.unused)
    plain = [vars(found.facts) | {"unused": None, "annotation": None} for found in (whole, many)]
    assert plain[0] == plain[1]
    assert whole.facts.annotation.name == many.facts.annotation.name
    return many


def locators(rows):
    return locator.locators(pa.table(rows))


def new_path(folder, stem):
    return f"{folder}/{stem}-{uuid.uuid4().hex}"


def travelled(value):
    return pickle.loads(pickle.dumps(value))


def parse(folder, content, name="train.csv", **flags):
    return read(table(folder, content, name), locate=False, **flags)


def scanned(path, **flags):
    """As `read`, without images or the settling of repeats, which takes most of the time."""
    spec = SourceSpec(str(path), Options.parse(**flags), locate=False)
    return sources.rows_of(sources.recognise(spec))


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
