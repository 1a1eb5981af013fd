"""The graph's shape."""

import apache_beam as beam

from foldpack import graph
from foldpack.transforms import Job
from tests.support.photos import make_set


def steps_for(photos):
    pipeline = beam.Pipeline("FnApiRunner")
    graph.build(
        pipeline, Job.create(photos.table, photos.table.parent / "out", images=photos.images)
    )
    steps = pipeline.to_runner_api().components.transforms.values()
    return sorted((step.unique_name, step.spec.urn) for step in steps if not step.subtransforms)


def test_it_has_few_shuffles_and_is_the_same_for_any_table(tmp_path):
    small = steps_for(photos := make_set(tmp_path, {"cat": 3}))
    with photos.table.open("a") as table:
        table.writelines(f"{number}.png,dog\n" for number in range(1_000_000))
    assert steps_for(photos) == small
    assert 0 < sum(kind == "beam:transform:group_by_key:v1" for _, kind in small) <= 12
