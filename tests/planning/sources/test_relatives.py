"""Relatives that the input names share a fold, with no flag."""

import pandas as pd
import pytest
from PIL import ExifTags, Image

import foldpack
from foldpack.records.errors import InputError
from foldpack.records.images.provenance import day_taken
from tests.support import oracle, scans
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.pictures import LIMIT, saved, scene

FAMILY = pd.Series([n // 4 for n in range(40)])


def parted(names=None, **columns):
    """How many of the ten families are in more than one fold."""
    options = columns.pop("options", {})
    ids = names or [f"{n}.jpg" for n in range(40)]
    table = pd.DataFrame({"image": ids, "label": ["a", "b"] * 20, **columns})
    return int(
        (foldpack.assign_folds(table, **options)["fold"].groupby(FAMILY).nunique() > 1).sum()
    )


@pytest.mark.parametrize(
    "name", ["Patient ID", "subject", "lesion_id", "StudyInstanceUID", "video"]
)
def test_a_column_that_names_them(name):
    assert parted(**{name: FAMILY}) == 0


@pytest.mark.filterwarnings("ignore:column patient_id repeats")
def test_other_columns_placeholders_and_none_make_no_groups():
    assert parted(patient_age=FAMILY) > 5
    assert parted(patient_id=["unknown", "-1"] * 20) > 5
    assert parted(patient_id=FAMILY, options={"group_column": "none"}) > 5


def test_the_widest_column_comes_first_and_another_fills_its_blanks():
    patients = [str(n) if n < 5 else "" for n in FAMILY]
    assert parted(lesion_id=[n if n < 20 else n // 4 for n in range(40)], patient=patients) == 0


@pytest.mark.parametrize("patients", [[1, 2] * 20, [0] * 190 + [*range(1, 5)]])
def test_groups_that_cannot_make_the_folds_stop_the_run(patients):
    table = pd.DataFrame({"patient_id": patients, "label": "a"})
    with pytest.raises(InputError, match="--group-column none"):
        foldpack.assign_folds(table.assign(image=[f"{n}.jpg" for n in table.index]))


@pytest.mark.parametrize(
    "pattern",
    [
        "p{}_jpg.rf.{:x}.jpg",
        "p{}.rf.{:032x}.jpg",
        "p{}_png.rf.{:x}_jpg.rf.5e.jpg",
        "clip{}_mp4-{}.jpg",
        "clip{}_MOV-{:04}_jpg.rf.1f.jpg",
        "clip{}.avi_frame{}.png",
    ],
)
def test_file_names_that_name_them(pattern):
    assert parted([pattern.format(family, n) for n, family in FAMILY.items()]) == 0


def test_photos_of_two_classes_may_have_one_name():
    assert parted([f"c{n % 4}/{n // 4}_jpg.rf.{n}.jpg" for n in range(40)]) > 5


def test_too_few_videos_are_said_to_leak_and_a_refresh_goes_on_so(tmp_path):
    photos = make_set(tmp_path, {"cat": 0})
    for n in range(10):
        photos.add(f"one_mp4-{n}.jpg", "cat")
    first = photos.convert(folds=2)
    assert "10 frames came from too few videos" in str(first)
    assert "none found" not in str(first)
    photos.add("two_mp4-0.jpg", "cat")
    assert oracle.splits(first.path).items() < oracle.splits(photos.convert().path).items()


@pytest.mark.parametrize("duplicates", ["near", "off"])
def test_a_scans_patient_is_a_group_and_is_never_stored(tmp_path, duplicates):
    photos = make_set(tmp_path, {"cat": 0})

    def add(numbers):
        for n in numbers:
            photos.add(f"{n}.dcm", "cat", scans.dicom(scans.values(n), PatientID=f"MRN-{n % 3}"))
        return photos.convert(folds=3, duplicates=duplicates)

    assert "Groups: 3 by DICOM patient" in str(add(range(6)))
    folds = oracle.splits((result := add(range(6, 9))).path)
    assert all(folds[f"{n}.dcm"] == folds[f"{n % 3}.dcm"] for n in range(9))
    groups = pd.read_parquet(f"{result.path}/index.parquet")["group"]
    assert groups.str.fullmatch("patient:[0-9a-f]{16}").all()
    assert not any(b"MRN-" in content for content in oracle.files(tmp_path / "out").values())


def taken(moment, seed=0):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = moment
    return saved(scene(48, 32, seed), exif=exif)


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("a/IMG_20220805_234944_jpg.rf.a0e1.jpg", "2022-08-05"),
        ("PXL_20230102_101112345.jpg", "2023-01-02"),
        ("Screenshot 2021-03-04 at 9.15.02.png", "2021-03-04"),
        ("IMG-20200229-WA0001.jpg", "2020-02-29"),
        ("20221340_101112.jpg", None),
        ("20220805.jpg", None),
        ("ab20220805101112cdef0123456789ab.jpg", None),
    ],
)
def test_the_day_in_a_name(name, day):
    assert day_taken(name, photo(0), LIMIT) == day


def test_each_shooting_day_stays_in_one_fold_on_request(tmp_path):
    for n in range(12):
        name = f"{n}.jpg" if n < 6 else f"IMG_2024030{n % 3 + 1}_1200{n:02}.jpg"
        (file := tmp_path / "in" / "ab"[n % 2] / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(taken(f"2024:03:0{n % 3 + 1} 09:00:00", n) if n < 6 else photo(n))
    result = convert(tmp_path / "in", tmp_path / "out", folds=3, group_column="shooting-day")
    index = pd.read_parquet(f"{result.path}/index.parquet")
    assert index.value_counts(["group", "split"]).tolist() == [4, 4, 4]
    assert not convert(tmp_path / "in", tmp_path / "out").changed
