"""A job in many tasks gives every byte that a job in few gives."""

import json
import shutil
import unicodedata

import apache_beam as beam
import pandas as pd
import pytest

from foldpack import transforms
from foldpack.planning.work_files import ROWS_PER_TASK
from foldpack.records.errors import FoldpackError
from foldpack.transforms.wiring import TRACE
from tests.support import oracle
from tests.support.converting import convert, run_graph
from tests.support.mishaps import swapped_while_converting
from tests.support.photos import make_set, photo

pytestmark = pytest.mark.usefixtures("beams_engine", "quick_beam")

ACCENTED = "café.jpg"


class Messy:
    """A competition with every kind of link and reject, converted both ways after each change."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.photos = photos = make_set(folder, {"cat": 20, "dog": 9})
        photos.add("cut.jpg", "dog", photo(0)[:700])
        photos.add("cut twin.jpg", "dog", photo(0)[:700])
        photos.add("twin.jpg", "dog", photo("00003.jpg"))
        photos.add(ACCENTED, "cat")
        rows = [*photos.labels.items(), ("gone.jpg", "cat"), ("00001.jpg", "cat"), ("", "dog")]
        self.table = pd.DataFrame(rows, columns=["image_id", "label"])
        self.table["farm"] = [f"f{n // 2}" if 4 <= n < 16 else "" for n in range(len(rows))]
        self.table["age"] = self.table["image_id"].str.len()
        (folder / "test").mkdir()
        for name, seed in (("a.jpg", "a"), ("b.jpg", "00002.jpg"), ("c.jpg", "c")):
            (folder / "test" / name).write_bytes(photo(seed))
        (folder / "extra.csv").write_text("image_id,label,farm,age\ne.jpg,dog,f3,1\nf.jpg,cat,,2\n")
        (folder / "e.jpg").write_bytes(photo("e"))
        (folder / "f.jpg").write_bytes(photo("00020.jpg"))

    def convert(self, output, rows_per_task, **more):
        self.table.to_csv(self.photos.table, index=False)
        options = {"folds": 3, "group_column": "farm", "keep_columns": "age", "balance": True}
        options |= {"test_images": self.folder / "test", "extra": [self.folder / "extra.csv"]}
        options |= {"max_bad": "50%", "max_changed": "50%", "records_per_shard": 6, **more}
        self.monkeypatch.setenv(ROWS_PER_TASK, str(rows_per_task))
        paths = self.photos.table, self.folder / output
        return convert(*paths, images=self.photos.images, progress=False, **options)

    def both(self, **more):
        whole, parted = self.convert("whole", 1000, **more), self.convert("parted", 9, **more)
        assert contents(parted.path) == contents(whole.path)
        assert (parted.changed, parted.warnings) == (whole.changed, whole.warnings)
        assert not (self.folder / "parted" / "_work").exists()
        return parted


def contents(version):
    files = oracle.files(version, "**/*.*")
    manifest = json.loads(files.pop("manifest.json"))
    assert "index.parquet" in files
    return files, {key: manifest[key] for key in manifest.keys() - {"run", "created"}}


@pytest.fixture
def messy(tmp_path, monkeypatch):
    return Messy(tmp_path, monkeypatch)


def test_a_first_run_and_its_refreshes(messy, monkeypatch):
    monkeypatch.setenv(TRACE, str(trace := messy.folder / "trace"))
    first = contents(messy.both(dali_index=True).path)[1]
    assert first["rejects"].keys() >= {"missing", "repeat", "blank_id", "truncated"}
    steps = pd.read_json(trace, lines=True)["step"].value_counts()
    for work in ("list_files", "hash_files", "join_shard"):
        assert steps[work] > 2  # one for each of the two runs is no fanning out
    assert not messy.both(dali_index=True).changed

    table, images = messy.table, messy.photos.images
    (images / "00005.jpg").write_bytes(photo("edited"))
    (images / "00006.jpg").rename(images / "renamed.jpg")
    (images / "late twin.jpg").write_bytes(photo("00025.jpg"))
    table.loc[6, "image_id"], table.loc[7, "label"], table.loc[8, "age"] = "renamed.jpg", "dog", 99
    table.loc[len(table)] = ["late twin.jpg", "dog", "f2", 3]
    table.loc[[17, 18, 19, 21], "farm"] = "joined"
    table.loc[table["image_id"] == ACCENTED, "image_id"] = unicodedata.normalize("NFD", ACCENTED)
    messy.table = table.drop([10, 22])
    (messy.folder / "test" / "c.jpg").unlink()
    second = messy.both(leaks="keep")
    for said in ("splits leak", "another way now", "test split loses", "byte for byte"):
        assert said in "".join(second.warnings)
    changes = contents(second.path)[1]["changes"]
    assert [changes[kind] for kind in ("added", "removed", "relabelled", "edited")] == [1, 3, 2, 1]


def test_a_dry_run_and_borrowed_folds(messy):
    messy.convert("lender", 1000)
    messy.table = messy.table.drop([3, 4])
    dry = [str(messy.convert("lender", size, dry_run=True)) for size in (1000, 9)]
    assert dry[0] == dry[1]
    assert "removed: 00004.jpg, 00003.jpg" in dry[1]
    lent = messy.both(folds_from=messy.folder / "lender")
    theirs = set((messy.folder / "lender" / "v0001" / "folds.csv").read_bytes().splitlines())
    assert set(contents(lent.path)[0]["folds.csv"].splitlines()) < theirs


def test_a_swap_is_seen_across_parts(messy):
    with swapped_while_converting({messy.photos.images / "00018.jpg": photo("other", (64, 64))}):
        assert "1 image changed during the run" in "".join(messy.convert("out", 9).warnings)


def test_a_refusal_is_the_same_and_leaves_no_parts(messy):
    said = []
    for size in (1000, 9):
        with pytest.raises(FoldpackError, match="more than --max-bad") as raised:
            messy.convert("out", size, max_bad=1)
        (listed,) = (messy.folder / "out" / "_work").glob("*/*")
        said.append(
            (str(raised.value).replace(listed.name, "").split(" [while")[0], listed.read_bytes())
        )
        shutil.rmtree(messy.folder / "out")
    assert said[0] == said[1]


def test_every_task_may_run_twice(tmp_path, monkeypatch):
    photos = make_set(tmp_path, {"cat": 9, "dog": 6})
    whole = photos.convert("whole", folds=2).path
    monkeypatch.setenv(ROWS_PER_TASK, "6")
    job = transforms.Job.create(photos.table, tmp_path / "out", images=photos.images, folds=2)
    run_graph(job, ["--direct_runner_bundle_repeat=1"])
    assert contents(tmp_path / "out" / "v0001")[0] == contents(whole)[0]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"v0001", "_commits"}


@pytest.mark.parametrize("has_temp_location", [True, False])
def test_a_job_with_no_output_keeps_its_parts_in_the_temp_location(
    tmp_path, monkeypatch, has_temp_location
):
    photos = make_set(tmp_path, {"cat": 9, "dog": 6})
    whole = oracle.records(photos.convert(folds=2).path)
    monkeypatch.setenv(ROWS_PER_TASK, "6")
    job = transforms.Job.create(photos.table, images=photos.images, folds=2)
    flags = [f"--temp_location={tmp_path / 'temp'}"] * has_temp_location
    with beam.Pipeline("FnApiRunner", argv=flags) as pipeline:
        keyed = (
            pipeline
            | transforms.ReadLabels(job)
            | transforms.AssignFolds(job)
            | transforms.DecodeImage(job)
            | transforms.EncodeJpeg(job)
            | transforms.ToExample(job)
            | transforms.KeyByFold()
        )
        for number, fold in enumerate(keyed | beam.Partition(lambda record, _: record[0], 2)):
            sink = beam.io.WriteToTFRecord(
                f"{tmp_path}/own/fold0{number}", file_name_suffix=".tfrec"
            )
            fold | f"Records{number}" >> beam.Values() | f"Write{number}" >> sink
    theirs = oracle.records(tmp_path / "own")
    assert {name: record | {"file": ""} for name, record in theirs.items()} == {
        name: record | {"file": ""} for name, record in whole.items()
    }
    assert any(tmp_path.glob("temp/foldpack-*")) == has_temp_location


def test_a_copy_joins_its_twin_where_test_images_outnumber_the_labelled(tmp_path):
    photos = make_set(tmp_path, {"cat": 4})
    (tests := tmp_path / "test").mkdir()
    for number in range(40):
        (tests / f"{number}.jpg").write_bytes(photo(number))
    photos.convert(folds=2, test_images=tests)
    for name in list(photos.labels):
        photos.add(f"twin of {name}", "cat", photo(name))
    folds = pd.read_csv(f"{photos.convert(folds=2, test_images=tests).path}/folds.csv")["fold"]
    assert folds[:4].tolist() == folds[4:8].tolist()


def test_an_image_that_was_swapped_and_then_removed_is_forgotten(tmp_path):
    photos = make_set(tmp_path, {"cat": 6})
    with swapped_while_converting({photos.images / "00001.jpg": photo("other", (64, 64))}):
        photos.convert(folds=2)
    del photos.labels["00001.jpg"]
    assert [photos.convert(folds=2).changed for _ in range(2)] == [True, False]
