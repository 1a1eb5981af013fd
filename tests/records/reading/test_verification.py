"""`foldpack verify` on our own versions."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import foldpack
from foldpack.cli import main
from tests.support import annotated
from tests.support.converting import convert
from tests.support.photos import make_set, photo

SHARD = "fold01-001-6.tfrec"


@pytest.fixture
def verify(capsys):
    def run(*words):
        capsys.readouterr()
        status = main(["verify", *map(str, words)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def failure(verify):
    def run(*words):
        status, out, _ = verify(*words)
        assert (status, "isn't whole" in out) == (1, True), out
        return out

    return run


@pytest.fixture
def version(folded, copy_of):
    return copy_of(folded)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def reseal(folder):
    """Make the manifest's sizes and hashes true again, so that only a deeper check can fail."""

    def change(manifest):
        for listed in manifest["shards"] + manifest["augmented"] + manifest["side_files"]:
            content = (folder / listed["file"]).read_bytes()
            listed.update(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())

    edit_manifest(folder, change)


def edit_index(folder, change):
    table = pq.read_table(folder / "index.parquet")
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), folder / "index.parquet")
    reseal(folder)


def payloads(path):
    return list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())


def edit_last_record(folder, change, shard=SHARD):
    """Rewrite a record with TensorFlow, as a faulty writer would have: every checksum holds."""
    *rest, last = payloads(folder / shard)
    example = tf.train.Example.FromString(last)
    changed = change(example.features.feature)
    last = changed if type(changed) is bytes else example.SerializeToString()
    with tf.io.TFRecordWriter(str(folder / shard)) as writer:
        for payload in (*rest, last):
            writer.write(payload)

    def new_length(rows):
        [row for row in rows if row["shard"] == shard][-1]["length"] = len(last) + 16

    edit_index(folder, new_length)


def put(key, kind, *values):
    return lambda features: features[key].CopyFrom(tf.train.Feature(**{kind: {"value": values}}))


def test_a_whole_version_passes_by_any_of_its_paths(folded, zipped, verify):
    said = f"{folded.path} is whole: 55 records in 11 shards\n"
    said += "Copies sought in the check for leaks: byte-identical, resized, recompressed, "
    said += "brightened, grey, mirrored and turned\n"
    for path in (folded.path, Path(folded.path).parent, Path(folded.path, "manifest.json")):
        assert verify(path) == (0, said, "")
    assert verify(folded.files(1)[0])[1].endswith("is whole: 6 records in 1 shard\n")
    assert "in 6 shards, every image decoded\n" in verify(zipped.path, "--decode")[1]


def test_the_tampering_here_is_harmless_by_itself(version, verify):
    edit_last_record(version, lambda features: None)
    assert verify(version, "--decode")[0] == 0


@pytest.mark.parametrize(
    ("offset", "problem"),
    [
        (0, "record 0 at offset 0 has a length that fails its checksum"),
        (9, "record 0 at offset 0 has a length that fails its checksum"),
        (300, "record 0 at offset 0 fails its checksum"),
        (-1, "record 5 at offset"),
    ],
)
def test_a_flipped_byte(version, failure, offset, problem):
    content = bytearray((version / SHARD).read_bytes())
    content[offset] ^= 1
    (version / SHARD).write_bytes(content)
    out = failure(version)
    assert f"{SHARD}: {problem}" in out
    assert f"{SHARD} doesn't have the SHA-256" in out
    assert "fold00" not in out


@pytest.mark.parametrize("into", [5, 200])
def test_a_cut_inside_a_record(version, failure, into):
    start = len(payloads(version / SHARD)[0]) + 16
    (version / SHARD).write_bytes((version / SHARD).read_bytes()[: start + into])
    assert f"{SHARD}: record 1 at offset {start} is cut short" in failure(version)


@pytest.mark.parametrize("kept", [0, 5])
def test_a_cut_between_records(version, failure, kept):
    end = sum(len(payload) + 16 for payload in payloads(version / SHARD)[:kept])
    (version / SHARD).write_bytes((version / SHARD).read_bytes()[:end])
    assert f"{SHARD} has {kept} records, and the manifest says 6" in failure(version)


@pytest.mark.parametrize(
    "file", [SHARD, "augmented/fold00-000-4.tfrec", "index.parquet", "folds.csv", "manifest.json"]
)
def test_a_missing_or_emptied_file(version, failure, file):
    (version / file).write_bytes(b"")
    assert file in failure(version.parent)
    (version / file).unlink()
    assert f"{file} is missing" in failure(version.parent)


@pytest.mark.parametrize("name", ["fold01-002-6.tfrec", "augmented/old.tfrecords", "no suffix"])
def test_a_stray_shard(version, failure, name):
    (version / name).write_bytes((version / SHARD).read_bytes())
    assert f"1 problem\n  {name} is a stray shard" in failure(version)
    assert f"{name} is a stray" in failure(version / name)


def test_other_files_are_no_strays(version, verify):
    for name in ("notes.md", f"._{SHARD}", f"{SHARD}.md5", "dataset-metadata.json"):
        (version / name).write_text("mine")
    assert verify(version)[0] == 0


def test_two_shards_swapped(version, failure):
    one, other = version / SHARD, version / "fold00-000-6.tfrec"
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    out = failure(version)
    assert (SHARD in out, other.name in out) == (True, True)


@pytest.mark.parametrize("damage", ["flip", "cut", "plain"])
def test_a_damaged_gzip_shard(zipped, copy_of, failure, damage):
    shard = copy_of(zipped) / SHARD
    content = shard.read_bytes()
    flipped = content[:900] + bytes([content[900] ^ 1]) + content[901:]
    shard.write_bytes({"flip": flipped, "cut": content[:-4]}.get(damage, gzip.decompress(content)))
    assert f"{SHARD}: record" in failure(shard.parent)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda features: features.pop("label"), "lacks label"),
        (put("label", "float_list", 1), "has label as float, not int64"),
        (put("label", "int64_list", 0, 1), "has 2 values in label, not 1"),
        (put("label", "int64_list", 2), "has the label 2, which is no class's id"),
        (put("extra", "int64_list", 1), "has the key extra, which isn't listed"),
        (lambda features: b"\xff\xff", "isn't a tf.train.Example"),
    ],
)
def test_a_record_that_does_not_fit_the_schema(version, failure, change, problem):
    edit_last_record(version, change)
    out = failure(version)
    assert (f"1 problem\n  {SHARD}: record 5 at offset" in out, problem in out) == (True, True)


def test_a_label_that_the_manifest_does_not_count(version, failure):
    edit_last_record(
        version, lambda f: put("label", "int64_list", 1 - f["label"].int64_list.value[0])(f)
    )
    out = failure(version)
    assert "records of class cat, and the manifest says 4" in out
    assert "but index.parquet says" in out


def test_an_id_twice(folded, version, failure):
    name = next(folded.records(0))["image_name"]
    edit_last_record(version, put("image_name", "bytes_list", name.encode()))
    assert f"has the image_name {name}, but index.parquet says" in failure(version)
    edit_index(
        version, lambda rows: [r for r in rows if r["shard"] == SHARD][-1].update(image_name=name)
    )
    out = failure(version)
    assert f"{SHARD}: the record at offset" in out
    assert f"repeats the id {name}, from fold00-000-6.tfrec" in out


def test_an_id_cannot_steer_the_terminal(version, failure):
    edit_last_record(version, put("image_name", "bytes_list", b"\x1b[2J"))
    assert r"has the image_name \x1b[2J" in failure(version)


def test_an_index_that_points_elsewhere(version, failure):
    edit_index(version, lambda rows: rows[1].update(offset=7))
    assert "but index.parquet says 7" in failure(version)


@pytest.mark.parametrize(
    ("image", "problem"),
    [
        (photo(0)[:-300], "has an image in image that doesn't decode"),
        (photo(0, (8, 6)), "has an image of 6×8×3 in image, not 32×48×3"),
    ],
    ids=["half", "small"],
)
def test_only_decode_sees_a_bad_image(version, verify, failure, image, problem):
    edit_last_record(version, put("image", "bytes_list", image))
    assert verify(version)[0] == 0
    out = failure(version, "--decode")
    assert (f"{SHARD}: record 5" in out, problem in out) == (True, True)


@pytest.mark.parametrize(("link", "named"), [("group", "the group a"), ("sha256", "the image")])
def test_an_unrecorded_leak_fails(version, failure, link, named):
    edit_index(version, lambda rows: [rows[n].update({link: "a"}) for n in (0, 12)])
    out = failure(version)
    assert f"1 problem\n  unrecorded leak: {named}" in out
    assert "2 records across fold00, fold01" in out


def test_a_copy_outside_its_sources_fold_fails(version, failure):
    def change(rows):
        last_copy = [row for row in rows if row["status"] == "augmented"][-1]
        last_copy["source_name"] = rows[0]["image_name"]

    edit_index(version, change)
    assert "which leaks from fold00 into fold02" in failure(version)


def test_a_recorded_leak_warns(converted, tmp_path, verify, failure):
    photos = make_set(tmp_path, {"cat": 3, "dog": 3})
    (photos.images / "00005.jpg").write_bytes((photos.images / "00004.jpg").read_bytes())
    table = pd.read_csv(photos.table).assign(fold=[0, 1] * 3, patient=list("aabcde"))
    table.to_csv(photos.table, index=False)
    folder = Path(converted(photos, fold_column="fold", leaks="keep").path)
    status, out, err = verify(folder)
    assert (status, "is whole" in out) == (0, True)
    assert err.splitlines() == [
        "warning: recorded leak: the image 00004.jpg has 2 records across fold00, fold01",
        "warning: recorded leak: the group a has 2 records across fold00, fold01",
    ]
    edit_manifest(folder, lambda manifest: manifest["leaks"].pop())
    assert "1 problem\n  unrecorded leak: the group a" in failure(folder)


def test_json_gives_every_problem(version, verify):
    (version / SHARD).rename(version / "other.tfrec")
    status, out, _ = verify(version, "--json")
    result = json.loads(out)
    assert (status, result["whole"], result["path"]) == (1, False, str(version))
    assert [problem.split()[0] for problem in result["problems"]] == [SHARD, "other.tfrec"]


def test_an_unfinished_later_version_is_a_warning(tmp_path, verify):
    for _ in range(2):
        foldpack.write([{"x": 1}], tmp_path)
    (tmp_path / "v0002" / "manifest.json").unlink()
    status, out, err = verify(tmp_path)
    assert (status, "v0001 is whole" in out, "v0002 wasn't checked" in err) == (0, True, True)


def test_a_path_with_nothing_to_check_is_a_wrong_call(tmp_path, verify):
    for path in (tmp_path, tmp_path / "nowhere"):
        status, out, err = verify(path)
        assert (status, out, str(path) in err) == (2, "", True)


def test_a_bucket_is_verified(version, bucket, emulator, verify, failure):
    emulator.put_folder(version, f"{bucket}/v0001")
    assert verify(bucket)[0] == 0
    emulator.put(f"{bucket}/v0001/{SHARD}", (version / SHARD).read_bytes()[:-1])
    assert f"{SHARD}: record 5" in failure(bucket)


@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        (
            "instances",
            {
                "a box is reversed": put("objects/bbox", "float_list", 0.5, 0.5, 0.2, 0.2),
                "objects/area doesn't match": put("objects/area", "float_list"),
                "isn't 0 and 1": put(
                    "objects/mask", "bytes_list", annotated.png([[255] * 48] * 32)
                ),
                "grey PNG of 48×32": put("objects/mask", "bytes_list", annotated.png([[1]])),
            },
        ),
        ("keypoints", {"keypoint lies outside": put("objects/keypoints", "float_list", *[2] * 6)}),
        (
            "mask",
            {
                "other classes": put(
                    "segmentation_mask", "bytes_list", annotated.png([[9] * 48] * 32)
                )
            },
        ),
    ],
)
def test_annotations_are_checked(tmp_path, verify, failure, kind, faults):
    source = annotated.coco(tmp_path, annotated.marked_photos()[1:2], outlines=True, keypoints=True)
    whole = convert(source, tmp_path / "out", label_kind=kind, split="train=1").path
    assert verify(whole, "--decode")[0] == 0
    for number, (said, change) in enumerate(faults.items()):
        folder = shutil.copytree(whole, tmp_path / str(number) / "v0001")
        edit_last_record(folder, change, next(folder.glob("*.tfrec")).name)
        assert said in failure(folder, "--decode")
