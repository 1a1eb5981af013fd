"""Conversions from zip and tar archives."""

import zipfile

import pytest

import foldpack
from foldpack.planning import sources
from foldpack.records.errors import InputError
from foldpack.records.storage import archives
from tests.support import oracle, tfrecords
from tests.support.archives import KINDS, encrypted, link, packed
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.sources import good, locators, read, refusal
from tests.support.uploads import files, shards

CLASSES = {f"{'cat' if n % 2 else 'dög'}/{n}.jpg": photo(n) for n in range(12)}
TABLE = ("image_id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(12))).encode()
IMAGES = {f"{n}.jpg": photo(n) for n in range(12)}
every_kind = pytest.mark.parametrize("kind", KINDS)


def inside(folder, members):
    return {f"{folder}/{name}": data for name, data in members.items()}


@pytest.fixture
def save(tmp_path):
    def save(name, members, **settings):
        (tmp_path / name).write_bytes(packed(name.partition(".")[2], members, **settings))
        return tmp_path / name

    return save


def outcome(found):
    return shards(found), found["folds.csv"]


def rejects(result):
    return {row["image_name"]: row["reason"] for row in oracle.table(f"{result.path}/rejected.csv")}


@pytest.fixture(scope="module")
def from_the_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    for name, data in inside("pets", CLASSES).items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(data)
    convert(folder / "pets", folder / "out", folds=2)
    return outcome(files(folder / "out" / "v0001"))


@every_kind
def test_an_archive_gives_the_folders_result_and_refreshes_by_member(
    from_the_folder, save, tmp_path, kind
):
    def run(members):
        return convert(save(f"data.{kind}", members), tmp_path / "out", folds=2)

    run(inside("pets", CLASSES) | {"__MACOSX/pets/cat/._1.jpg": b"x", ".DS_Store": b"x"})
    assert outcome(files(tmp_path / "out" / "v0001")) == from_the_folder
    assert not run(dict(reversed(CLASSES.items()))).changed
    assert not (tmp_path / "out" / "_work").exists()
    same_size = CLASSES["cat/1.jpg"].replace(b"JFIF\0\1\1", b"JFIF\0\1\2")
    assert run(CLASSES | {"cat/1.jpg": same_size}).converted == 1


def test_workers_share_one_pass_over_a_compressed_tar(from_the_folder, bucket, emulator):
    emulator.put(f"{bucket}/pets.tar.gz", packed("tar.gz", CLASSES))
    foldpack.convert(f"{bucket}/pets.tar.gz", f"{bucket}/out", folds=2, workers=2)
    assert outcome(emulator.files(f"{bucket}/out/v0001")) == from_the_folder
    assert emulator.count("download", "pets.tar.gz") == 1
    assert emulator.count("upload", r"_work/.*\.members") == 1
    assert emulator.files(f"{bucket}/out/_work") == {}


def test_a_zip_in_s3(from_the_folder, s3, s3_bucket, tmp_path):
    s3.put(f"{s3_bucket}/pets.zip", packed("zip", CLASSES, zipfile.ZIP_STORED))
    convert(f"{s3_bucket}/pets.zip", tmp_path, folds=2)
    assert outcome(files(tmp_path / "v0001")) == from_the_folder


@every_kind
def test_a_path_goes_on_through_an_archive(save, kind, monkeypatch):
    tests = {"b.jpg": photo("b"), "a.jpg": photo("a")}
    members = {"train.csv.zip": packed("zip", {"train.csv": TABLE}), "names.txt": b"even\nodd\n"}
    data = save(f"data.{kind}", members | inside("train_images", IMAGES) | inside("test", tests))
    flags = {"test_images": data / "test", "class_names": data / "names.txt"}
    found = read(data / "train.csv.zip", images=data / "train_images", **flags)
    assert found.facts.class_names == {"0": "even", "1": "odd"}
    monkeypatch.setattr(archives, "Archive", None)  # a worker opens no archive
    assert images_of(found) == [*IMAGES.values(), tests["a.jpg"], tests["b.jpg"]]


def images_of(found):
    return [sources.image_in(one.read(), one) for one in locators(found.rows)]


@pytest.mark.parametrize("prefix", ["", "train/"])
def test_kaggles_zips_of_images_have_a_wrapping_folder(save, tmp_path, prefix):
    (tmp_path / "train.csv").write_text(f"image_id,label\n{prefix}0.jpg,a\n{prefix}1.jpg,b\n")
    images, tests = (save(f"{name}.zip", inside(name, IMAGES)) for name in ("train", "test"))
    found = read(tmp_path / "train.csv", images=images, test_images=tests)
    assert images_of(found)[:2] == [IMAGES["0.jpg"], IMAGES["1.jpg"]]
    assert found.rows["image_name"].tolist() == [
        f"{prefix}0.jpg",
        f"{prefix}1.jpg",
        *sorted(IMAGES),
    ]


def test_ids_may_go_through_archives(save, tmp_path):
    save("a.zip", IMAGES)
    save("b.tar.gz", IMAGES)
    (tmp_path / "train.csv").write_text("image_id,label\na.zip/3.jpg,a\nb.tar.gz/4.jpg,b\n")
    assert images_of(read(tmp_path / "train.csv")) == [IMAGES["3.jpg"], IMAGES["4.jpg"]]


def test_tfrecords_in_an_archive(save, tmp_path):
    records = tfrecords.write(tmp_path / "a.tfrec", tfrecords.kaggle_records(6))
    expected = images_of(read(records))
    members = {"a.tfrec": (tmp_path / "a.tfrec").read_bytes(), "notes.txt": b"hello"}
    result = convert(save("old.zip", members), tmp_path / "out", folds=2, encoding="keep")
    assert {record["image"][0] for record in oracle.records(result.path).values()} == set(expected)


@every_kind
def test_members_that_cannot_be_used_are_rejects(save, tmp_path, kind):
    odd = {"../up.jpg": photo("up"), "pets/cat/big.jpg": bytes(100_000)}
    odd |= link(kind, "pets/cat/link.jpg", "1.jpg") | link(kind, "pets/birds", "/birds")
    data = save(f"data.{kind}", inside("pets", CLASSES) | odd)
    expected = {
        "../up.jpg": "leads out of the archive",
        "cat/big.jpg": "--max-file-size",
        "cat/link.jpg": "it's a link",
    }
    if kind == "zip":
        save(data.name, inside("pets", CLASSES) | odd, method=zipfile.ZIP_STORED)
        spoilt = data.read_bytes().replace(photo(3), photo(3)[:-9] + bytes(9))
        data.write_bytes(encrypted(spoilt, "pets/cat/1.jpg"))
        expected |= {"cat/1.jpg": "encrypted", "cat/3.jpg": "size and checksum"}
    job = {"folds": 2, "max_bad": "50%", "max_file_size": 50_000}
    result = convert(data, tmp_path / "out", **job)
    found = rejects(result)
    assert found.keys() == expected.keys()
    assert all(words in found[name] for name, words in expected.items())
    assert any("birds" in warning and "a link" in warning for warning in result.warnings)
    assert not convert(data, tmp_path / "out", **job).changed


def test_a_table_is_told_why_its_member_cannot_be_used(save):
    data = save("data.zip", {"train.csv": TABLE} | IMAGES)
    data.write_bytes(encrypted(data.read_bytes(), "7.jpg"))
    assert "encrypted" in read(data).rows["reason"][7]
    data.write_bytes(encrypted(data.read_bytes(), "train.csv"))
    for path in (data, data / "train.csv"):
        with pytest.raises(InputError, match=r"train\.csv: it's encrypted"):
            read(path)


@every_kind
def test_a_failed_run_names_the_cause_and_leaves_no_stage(save, tmp_path, kind):
    data = save(f"data.{kind}", {"train.csv": TABLE} | IMAGES)
    with pytest.raises(InputError, match="nope"):
        convert(data, tmp_path / "out", keep_columns="nope")
    data.write_bytes(data.read_bytes()[:3000])
    with pytest.raises(InputError, match=f"data.{kind} is cut short or damaged"):
        convert(data, tmp_path / "out")
    assert files(tmp_path / "out") == {}


def test_an_archive_of_absolute_names_says_so(save):
    with pytest.raises(InputError, match=r"every name in .* leads out of it, such as '/home/"):
        read(save("data.tar", inside("/home/me", CLASSES)))


def test_a_dry_run_writes_nothing(save, tmp_path):
    assert convert(save("a.tar.gz", CLASSES), tmp_path / "out", folds=2, dry_run=True).records == 12
    assert not (tmp_path / "out").exists()


def test_a_path_that_skips_the_wrapping_folder_is_given_it(save):
    path = save("a.zip", inside("data", {"train.csv": TABLE, **IMAGES}))
    assert f"did you mean {path}/data/train.csv?" in refusal(read, path / "train.csv")


@pytest.mark.parametrize("others", [{}, {"test.zip": b"", "sample_submission.csv": TABLE}])
def test_an_archive_of_archives_says_so(save, others):
    path = save("a.zip", {"train.zip": packed("zip", CLASSES), **others})
    assert "an archive is read only if it's the source" in refusal(read, path)


def test_the_last_part_of_a_split_zip_says_so(tmp_path):
    data = bytearray(packed("zip", CLASSES))
    data[data.rindex(b"PK\x01\x02") + 34] = 1  # the part in which its last member starts
    (tmp_path / "a.zip").write_bytes(data)
    assert "part of a split zip" in refusal(read, tmp_path / "a.zip")


@pytest.mark.parametrize("kind", ["tar", "tar.gz"])
@pytest.mark.parametrize("name", ["a.zip", "download"])
def test_a_misnamed_tar_says_so(kind, name, tmp_path):
    (tmp_path / name).write_bytes(packed(kind, CLASSES))
    assert "a tar archive under another name" in refusal(read, tmp_path / name)


def test_dicom_files_may_be_named_as_scanners_export_them(save):
    names = ["a/1.2.840.113619.2.55", "a/CT.1.3.12.2.1107.5", "b/L067.0001.IMA"]
    found = read(save("a.zip", dict.fromkeys([*names, "b/notes.1.2"], b"scan")))
    assert list(good(found)) == names
