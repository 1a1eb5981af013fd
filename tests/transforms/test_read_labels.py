"""ReadLabels on a PCollection."""

from typing import NamedTuple

import apache_beam as beam
import pytest

from foldpack import transforms as fp
from foldpack.records.errors import InputError
from tests.support import oracle
from tests.support.photos import make_set

pytestmark = pytest.mark.usefixtures("quick_beam")


class Labelled(NamedTuple):
    image_id: str
    label: str


def run(elements, output, **options):
    job = fp.Job.create(output=output, folds=3, **options)
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(range(len(elements))) | beam.Map(lambda at: elements[at])
        stages = fp.AssignFolds(job) | fp.DecodeImage(job) | fp.EncodeJpeg(job) | fp.ToExample(job)
        rows | fp.ReadLabels(job) | stages | fp.WriteToTFRecordByFold(job)


def test_rows_of_any_kind_and_order_give_their_tables_version(tmp_path):
    photos = make_set(tmp_path, {"cat": 6, "dog": 6}, size=(16, 12))
    kinds = (lambda **row: row, beam.Row, Labelled)
    rows = [
        kinds[at % 3](label=label, image_id=name)
        for at, (name, label) in enumerate(photos.labels.items())
    ]
    run(rows[::-1], tmp_path / "given", images=photos.images)
    (version,) = (tmp_path / "given").glob("v*")
    assert oracle.shards(version) == oracle.shards(photos.convert(folds=3).path)
    assert oracle.manifest(version)["source"] == "PCollection"
    run(rows, tmp_path / "given", images=photos.images)
    assert list((tmp_path / "given").glob("v*")) == [version]


@pytest.mark.parametrize(("rows", "cause"), [([], "has no rows"), ([("a.jpg", 1)], "a tuple")])
def test_rows_that_cant_be_read_stop_the_run(tmp_path, rows, cause):
    with pytest.raises((InputError, RuntimeError), match=cause):
        run(rows, tmp_path / "out")


def test_the_rows_come_from_one_place(tmp_path):
    pipeline = beam.Pipeline("FnApiRunner")
    for start, source in ((pipeline, None), (pipeline | beam.Create([{}]), "train.csv")):
        with pytest.raises(InputError, match="either the job's source or a PCollection"):
            start | str(source) >> fp.ReadLabels(fp.Job.create(source, tmp_path))
