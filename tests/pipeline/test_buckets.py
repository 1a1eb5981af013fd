"""Whole conversions in a bucket."""

import json

import pytest

import foldpack
from foldpack.cli import main
from foldpack.planning import sources
from foldpack.records.errors import FoldpackError, InputError, StorageError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.sources import check, refusal
from tests.support.uploads import ODD_NAMES, files, paths, shards, write_source


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    source = write_source(tmp_path_factory.mktemp("source"))
    output = tmp_path_factory.mktemp("out")
    convert(**paths(source) | {"output": output}, folds=3)
    return source, shards(files(output / "v0001"))


@pytest.fixture
def uploaded(disk, bucket, emulator):
    emulator.put_folder(disk[0], bucket)
    return paths(bucket) | {"folds": 3}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bucket_gives_the_same_shards_as_a_disk(disk, uploaded, emulator, workers):
    foldpack.convert(**uploaded, workers=workers)
    out = uploaded["output"]
    assert shards(emulator.files(f"{out}/v0001")) == disk[1]
    assert emulator.files(f"{out}/_work") == {}
    assert main(["verify", out]) == 0
    listed = emulator.files(f"{out}/v0001")["folds.csv"].decode()
    assert all(f"{name}," in listed for name in ODD_NAMES)
    assert foldpack.open(out).count() == 30


def test_disks_and_buckets_mix(disk, uploaded, emulator, tmp_path):
    convert(**uploaded | {"output": tmp_path})
    assert shards(files(tmp_path / "v0001")) == disk[1]
    convert(**paths(disk[0]) | {"output": uploaded["output"]}, folds=3)
    assert shards(emulator.files(f"{uploaded['output']}/v0001")) == disk[1]


def test_a_refresh_lists_the_images_and_fetches_none(uploaded, emulator):
    table = "image_id,label\n" + "".join(f"many/{n}.jpg,{n % 2}\n" for n in range(300))
    emulator.put(uploaded["source"], table.encode())
    for number in range(300):
        emulator.put(f"{uploaded['images']}/many/{number}.jpg", photo(number))
    convert(**uploaded)
    emulator.reset()
    assert not convert(**uploaded).changed
    assert emulator.count("download", "/images/") == 0
    assert emulator.count(name="/images/many/0.jpg") == 2  # for the first check, and for the run
    assert emulator.count(name="/images/") < 10
    assert emulator.count() < 250  # the others are for the table, the index and five work files


def test_the_first_check_samples_a_large_folder(bucket, emulator, monkeypatch):
    monkeypatch.setattr(sources, "_NAMES_SAMPLED", 20)
    for number in range(600):
        emulator.put(f"{bucket}/flat/cat.{number}.jpg", b"image")
    emulator.reset()
    emulator.page_size = 20
    check(f"{bucket}/flat", label_pattern="^(cat)")
    assert emulator.count("list") < 15  # a whole listing takes 30

    assert "aren't in class folders" in refusal(check, f"{bucket}/flat")
    emulator.put(f"{bucket}/flat/metadata.csv", b"file_name,label\ncat.1.jpg,cat\n")
    check(f"{bucket}/flat")  # which finds the table beyond the sample


def test_faults_leave_the_result_exact(disk, uploaded, emulator):
    emulator.page_size = 4
    periods = {503: 5, "drop": 7, "lose": 11, "cut": 13}
    faults = [emulator.inject(effect, every=period) for effect, period in periods.items()]
    result = foldpack.convert(**uploaded)
    assert (result.records, result.rejected) == (30, 0)
    assert shards(emulator.files(f"{uploaded['output']}/v0001")) == disk[1]
    assert all(fault.fired >= 5 for fault in faults)


@pytest.mark.parametrize("duplicates", ["exact", "off"])
@pytest.mark.parametrize("status", [503, 403])
def test_a_read_that_keeps_failing_is_no_bad_image(
    uploaded, emulator, monkeypatch, status, duplicates
):
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.1")
    emulator.inject(status, "download", "images/17.jpg")
    with pytest.raises(StorageError, match=r"can't read gs://.*/17\.jpg"):
        convert(**uploaded, max_bad="100%", duplicates=duplicates)
    assert emulator.files(f"{uploaded['output']}/v0001") == {}


def test_a_failed_upload_leaves_no_visible_shard(disk, uploaded, emulator, monkeypatch, tmp_path):
    large = {"folds": 2, "encoding": "raw", "size": 512, "workers": 1}  # two chunks to a shard
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.1")
    emulator.inject(503, "chunk", after=1)
    with pytest.raises(StorageError, match="can't write"):
        convert(**uploaded | large)
    cut_short = {name for kind, name in emulator.requests if kind == "chunk"}
    visible = {f"data/out/{name}" for name in emulator.files(uploaded["output"])}
    assert cut_short
    assert not cut_short & visible
    assert all(name.startswith("data/out/_work/") for name in visible)

    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "10")
    emulator.reset()
    emulator.inject("lose", "chunk", every=2)
    convert(**uploaded | large)
    convert(**paths(disk[0]) | large | {"output": tmp_path})
    assert shards(emulator.files(f"{uploaded['output']}/v0001")) == shards(
        files(tmp_path / "v0001")
    )


def test_a_denied_write_stops_the_run_before_the_work(uploaded, emulator):
    for kind in ("start", "upload"):
        emulator.inject(403, kind)
    with pytest.raises(InputError, match=r"roles/storage\.objectAdmin"):
        convert(**uploaded)
    assert emulator.count("download", "/images/") == 0


def test_a_missing_bucket_is_created_only_on_request(uploaded, emulator):
    job = uploaded | {"output": "gs://made-by-convert/out"}
    with pytest.raises(InputError, match="--create-bucket"):
        convert(**job)
    convert(**job, create_bucket=True, dry_run=True)
    assert "made-by-convert" not in emulator.store.buckets
    convert(**job, create_bucket=True)
    assert json.loads(emulator.files(job["output"])["v0001/manifest.json"])["records"] == 30


def test_images_in_a_missing_bucket_are_not_rejects(uploaded):
    with pytest.raises(FoldpackError, match="there is no bucket gs://misspelt"):
        convert(**uploaded | {"images": "gs://misspelt/images"}, max_bad="100%")


def test_s3_gives_the_same_shards_and_folds_as_a_disk(disk, s3, s3_bucket, tmp_path):
    s3.put_folder(disk[0], s3_bucket)
    job = paths(s3_bucket) | {"folds": 3}
    foldpack.convert(**job, workers=2)
    published = s3.files(f"{job['output']}/v0001")
    assert shards(published) == disk[1]
    convert(**paths(disk[0]) | {"output": tmp_path}, folds=3)
    assert published["folds.csv"] == (tmp_path / "v0001" / "folds.csv").read_bytes()
    assert main(["verify", job["output"]]) == 0
    assert not convert(**job).changed
    s3.put(f"{job['images']}/17.jpg", photo(99))
    assert convert(**job).converted == 1
    assert main(["copy", job["output"], f"{s3_bucket}/copy"]) == 0
    assert foldpack.open(f"{s3_bucket}/copy").count() == 30


def put_pets(emulator, bucket, *more):
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(2)]
    for name in (*names, *more):
        emulator.put(f"{bucket}/{name}", photo(name))
    return names


def test_a_name_with_an_empty_part_is_converted_or_listed(bucket, emulator, tmp_path):
    odd = ["cat//a.jpg", "/dog/b.jpg", "dog//more//c.jpg"]
    names = put_pets(emulator, bucket, *odd)
    found = oracle.records(convert(bucket, tmp_path / "a", folds=2).path)
    assert [found[name]["label"] for name in odd] == [[0], [1], [1]]
    (tmp_path / "t.csv").write_text("image,label\n" + "".join(f"{n},{n[:3]}\n" for n in names))
    result = convert(tmp_path / "t.csv", tmp_path / "b", images=bucket, folds=2)
    listed = {row["entry"] for row in oracle.table(f"{result.path}/unused.csv")}
    assert listed == {f"{bucket}/{name}" for name in odd}


def test_a_requester_pays_bucket_is_billed_to_the_project(bucket, emulator):
    put_pets(emulator, f"{bucket}/in")
    emulator.payer = "mine"
    with pytest.raises(foldpack.FoldpackError, match=r"(?s)requester pays.*--project"):
        convert(f"{bucket}/in", f"{bucket}/out", folds=2)
    assert convert(f"{bucket}/in", f"{bucket}/out", folds=2, project="mine").records == 4


def test_only_the_folders_that_ids_lead_to_are_listed_however_they_are_spelled(
    bucket, emulator, tmp_path
):
    rows = [f"Images/{n}.jpg,{n % 2}" for n in range(5)] + [f"{bucket}/raw/5.jpg,1"]
    emulator.put(f"{bucket}/set/labels.csv", "\n".join(["id,label", *rows, ""]).encode())
    for n, folder in enumerate(["set/images"] * 5 + ["raw", "private"]):
        emulator.put(f"{bucket}/{folder}/{n}.jpg", photo(n))
    result = convert(f"{bucket}/set/labels.csv", tmp_path / "out", folds=2)
    assert (result.records, result.rejected) == (6, 0)
    assert "private" not in "".join(file.read_text() for file in tmp_path.rglob("*.csv"))
