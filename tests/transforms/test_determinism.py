"""The same input gives the same shard bytes, however it is run."""

import random

import apache_beam as beam
import pytest

import foldpack
from foldpack.planning.shards import cutting
from foldpack.records.errors import FoldpackError
from foldpack.runners import failure
from foldpack.transforms import (
    AssignFolds,
    DecodeImage,
    EncodeJpeg,
    Job,
    ReadLabels,
    ToExample,
    WriteToTFRecordByFold,
)
from tests.support import oracle
from tests.support.converting import run_graph, walk_graph
from tests.support.photos import make_set, photo

pytestmark = pytest.mark.usefixtures("beams_engine", "quick_beam")


@pytest.fixture(scope="module", params=[None, "gzip"])
def case(request, tmp_path_factory):
    """A set with a reject, a duplicate and balancing copies; its options; and its shards."""
    photos = make_set(tmp_path_factory.mktemp("set"), {"cat": 24, "dog": 9})
    photos.add("cut.jpg", "dog", photo(0)[:700])
    photos.add("twin.jpg", "cat", photo("00003.jpg"))
    options = {"folds": 3, "max_bad": 1, "balance": True, "compression": request.param}
    return photos, options, oracle.shards(photos.convert(**options, workers=1).path)


def job_for(case, output, **more):
    photos, options, _ = case
    return Job.create(photos.table, output, images=photos.images, **options, **more)


@pytest.mark.parametrize("workers", [1, 2])
def test_with_any_number_of_worker_processes(case, tmp_path, workers):
    photos, options, expected = case
    foldpack.convert(photos.table, tmp_path, images=photos.images, workers=workers, **options)
    assert oracle.shards(tmp_path / "v0001") == expected


def test_with_shards_cut_into_pieces(case, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_ROWS", 4)
    run_graph(job_for(case, tmp_path, workers=2))
    assert oracle.shards(tmp_path / "v0001") == case[2]


def test_when_the_steps_are_walked_as_in_most_tests(case, tmp_path):
    walk_graph(job_for(case, tmp_path))
    assert oracle.shards(tmp_path / "v0001") == case[2]


def test_with_rows_in_another_order(case, tmp_path):
    photos, options, expected = case
    rows = list(photos.labels.items())
    random.Random(0).shuffle(rows)
    photos.labels = dict(rows)
    assert oracle.shards(photos.convert(tmp_path, **options).path) == expected


def test_but_not_with_another_seed(case, tmp_path):
    photos, options, expected = case
    assert oracle.shards(photos.convert(tmp_path, **options, seed=1).path) != expected


def test_with_every_bundle_run_twice(case, tmp_path):
    run_graph(job_for(case, tmp_path), ["--direct_runner_bundle_repeat=1"])
    assert oracle.shards(tmp_path / "v0001") == case[2]
    assert {path.name for path in tmp_path.iterdir()} == {"v0001", "_commits"}


def test_on_a_runner_that_fuses_nothing(case, tmp_path):
    run_graph(job_for(case, tmp_path), runner="BundleBasedDirectRunner").wait_until_finish()
    assert oracle.shards(tmp_path / "v0001") == case[2]


def through(job, disturb):
    """Run the graph with `disturb(list of elements)` before the sink."""
    with beam.Pipeline("FnApiRunner") as pipeline:
        items = pipeline | ReadLabels(job) | AssignFolds(job) | DecodeImage(job)
        items = items | EncodeJpeg(job) | ToExample(job) | beam.combiners.ToList()
        _ = items | beam.FlatMap(disturb) | WriteToTFRecordByFold(job)


@pytest.mark.parametrize(
    "disturb",
    [
        pytest.param(lambda items: items[7:] + items[:7], id="split"),
        pytest.param(lambda items: items[:17] + items[5:] + items, id="repeated"),
        pytest.param(lambda items: random.Random(0).sample(items, len(items)), id="reordered"),
        pytest.param(lambda items: random.Random(1).sample(items * 2, 2 * len(items)), id="all"),
    ],
)
def test_with_disturbed_input_to_the_sink(case, tmp_path, disturb):
    through(job_for(case, tmp_path), disturb)
    assert oracle.shards(tmp_path / "v0001") == case[2]


@pytest.mark.parametrize(
    "is_lost",
    [
        pytest.param(lambda e: e.placement.position == 2, id="a record"),
        pytest.param(lambda e: e.batch.split == "fold01", id="a shard"),
        pytest.param(lambda e: True, id="everything"),
    ],
)
def test_what_is_lost_on_the_way_stops_the_publishing(case, tmp_path, is_lost):
    with pytest.raises((RuntimeError, FoldpackError)) as raised:
        through(job_for(case, tmp_path), lambda items: [e for e in items if not is_lost(e)])
    assert "never reached the sink" in str(
        failure.from_traceback(str(raised.value)) or raised.value
    )
    assert not (tmp_path / "v0001").exists()
