"""A kill at each step of writing and publishing, and rival runs, on a disk and in a bucket."""

import itertools
import shutil
import uuid
from pathlib import Path

import pytest

from foldpack.cli import main
from foldpack.records.errors import ConflictError, FoldpackError
from foldpack.transforms import Job
from tests.support import oracle
from tests.support.converting import walk_graph
from tests.support.crashing import at_each_step, before_writes, crashes
from tests.support.photos import make_set


class Place:
    def __init__(self, root, emulator=None):
        self.root, self.emulator = root, emulator

    def new(self, files=None):
        """A new output, holding `files`."""
        return self.fill(f"{self.root}/{uuid.uuid4().hex}", files or {})

    def fill(self, output, files):
        for name, content in files.items():
            if self.emulator:
                self.emulator.put(f"{output}/{name}", content)
            elif content is None:
                Path(output, name).mkdir(parents=True, exist_ok=True)
            else:
                Path(output, name).parent.mkdir(parents=True, exist_ok=True)
                Path(output, name).write_bytes(content)
        return output

    def state(self, output):
        """All that a kill would leave now: the files, and on a disk the folders, as None."""
        folders = () if self.emulator else Path(output).glob("*/**")
        names = (str(folder.relative_to(output)) for folder in folders if folder.is_dir())
        return tuple((dict.fromkeys(sorted(names)) | self.files(output)).items())

    def restore(self, output, state):
        self.emulator.clear(output) if self.emulator else shutil.rmtree(output)
        self.fill(output, dict(state))

    def files(self, folder):
        return self.emulator.files(folder) if self.emulator else oracle.files(folder)

    def shards(self, folder):
        return {name: data for name, data in self.files(folder).items() if name.endswith(".tfrec")}

    def versions(self, output):
        return [name[:5] for name in self.files(output) if name[5:] == "/manifest.json"]


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    if request.param == "disk":
        return Place(tmp_path)
    if request.param == "s3":
        return Place(request.getfixturevalue("s3_bucket"), request.getfixturevalue("s3"))
    return Place(request.getfixturevalue("bucket"), request.getfixturevalue("emulator"))


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path, {"cat": 4, "dog": 4})


@pytest.fixture
def last_night(place, photos):
    """The files of an output that the source has since moved on from."""
    photos.convert(output := place.new(), folds=2)
    photos.add("new.jpg", "dog")
    photos.save()
    return place.files(output)


also_in_s3 = pytest.mark.parametrize("place", ["disk", "bucket", "s3"], indirect=True)


def test_a_refresh_survives_a_kill_at_each_step(place, photos, last_night):
    job = {"folds": 2, "keep_versions": 1}
    expected = place.shards(photos.convert(place.new(last_night), **job).path)
    output, outcomes, verified = place.new(last_night), set(), []
    states = at_each_step(lambda: photos.convert(output, **job), lambda: place.state(output))
    for state in dict.fromkeys(states):
        place.restore(output, state)
        visible = place.versions(output)
        assert visible
        for folder in (f"{output}/{version}" for version in visible):
            if (files := place.files(folder)) not in verified:
                assert main(["verify", folder]) == 0
                verified.append(files)
        result = photos.convert(output, **job)
        assert result.changed == ("v0002" not in visible)
        assert place.shards(result.path) == expected
        assert main(["verify", output]) == 0
        assert {name.split("/")[0] for name in place.files(output)} == {"_commits", "v0002"}
        outcomes.add((*visible, result.converted))
    assert outcomes == {("v0001", 1), ("v0001", 0), ("v0001", "v0002", 0), ("v0002", 0)}


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_the_next_run_finishes_a_commit_that_was_cut_short(place, photos, last_night):
    output, links = place.new(last_night), itertools.count()

    def die(name, path):
        if name == "link_new" and next(links) >= 2:
            raise FoldpackError("killed")

    with before_writes(die), pytest.raises(FoldpackError, match="killed"):
        photos.convert(output, folds=2)
    assert place.files(f"{output}/v0002")
    assert place.versions(output) == ["v0001"]
    assert photos.convert(output, folds=2).converted == 0
    assert place.versions(output) == ["v0001", "v0002"]
    assert main(["verify", output]) == 0


@also_in_s3
def test_a_first_run_reuses_what_the_dead_one_finished(place, photos):
    job = {"folds": 4}
    expected = place.shards(photos.convert(place.new(), **job).path)
    output = place.new()
    assert crashes(lambda: photos.convert(output, **job), at=2, counting="-of-2.parquet")
    assert place.versions(output) == []
    result = photos.convert(output, **job)
    assert (result.reused, result.converted) == (4, 4)
    assert place.shards(result.path) == expected


def test_leftovers_of_other_input_are_not_reused(place, photos):
    output = place.new()
    assert crashes(lambda: photos.convert(output, folds=2), at=2, counting="-of-4.parquet")
    assert sum(name.endswith("-of-4.parquet") for name in place.files(output)) == 2
    for name in photos.labels:
        photos.add(name, photos.labels[name], (photos.images / name).read_bytes() + b"edited")
    result = photos.convert(output, folds=2)
    assert result.reused == 0
    assert not place.files(f"{output}/_work")


@also_in_s3
def test_of_two_runs_from_one_parent_one_publishes(place, photos, last_night):
    winners = set()
    for step in itertools.count(step=3):
        output = place.new(last_night)
        ours, rival = (
            Job.create(photos.table, output, images=photos.images, folds=2, label_dtype=dtype)
            for dtype in ("int", "float")
        )
        steps, errors = itertools.count(), {}

        def run(job, errors=errors):
            try:
                walk_graph(job)
            except (RuntimeError, ConflictError) as error:
                errors[job.target.run] = str(error)

        def overtake(*_, steps=steps, step=step, rival=rival):
            if next(steps) == step:
                run(rival)

        with before_writes(overtake):
            run(ours)
        if next(steps) <= step:
            break
        assert len(errors) == 1
        assert "another run published" in next(iter(errors.values()))
        assert place.versions(output) == ["v0001", "v0002"]
        assert main(["verify", output]) == 0
        winners.add("ours" if rival.target.run in errors else "rival")
    assert winners == {"ours", "rival"}
