"""Groups, duplicates and balancing copies, through conversions and refreshes."""

import io
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageOps
from sklearn.model_selection import StratifiedKFold

import foldpack
from foldpack.cli import main
from foldpack.records.errors import InputError
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo
from tests.support.pictures import saved, scene


@pytest.fixture
def photos(tmp_path):
    return make_set(tmp_path, {"cat": 21, "dog": 9})


@pytest.fixture
def rows(photos):
    return pd.read_csv(photos.table).assign(patient=[f"p{n // 3}" for n in range(30)])


def rejected(result):
    return {r["image_name"]: r["reason"] for r in oracle.table(Path(result.path) / "rejected.csv")}


def folds_by_patient(rows, result):
    folds, found = oracle.splits(result.path), defaultdict(set)
    for row in rows.itertuples():
        found[row.patient].add(folds[row.image_id])
    return found


def test_a_patient_stays_in_one_fold_before_and_after(photos, rows, tmp_path):
    job = {"output": tmp_path / "out", "images": photos.images}
    before = folds_by_patient(rows, convert(rows, **job))
    assert {len(folds) for folds in before.values()} == {1}
    for patient in before:
        photos.add(f"{patient}.jpg", "dog")
        rows.loc[len(rows)] = [f"{patient}.jpg", "dog", patient]
    assert folds_by_patient(rows, convert(rows, **job)) == before


def test_a_row_that_links_two_folds_is_left_out_unless_leaks_are_kept(
    photos, rows, tmp_path, capsys
):
    job = {"output": tmp_path / "out", "images": photos.images}
    before = oracle.splits(convert(rows, **job).path)
    elsewhere = next(name for name in before if before[name] != before["00000.jpg"])
    photos.add("link.jpg", "cat", photo(elsewhere))
    rows.loc[len(rows)] = ["link.jpg", "cat", "p0"]
    result = convert(rows, **job, max_bad=0)
    assert oracle.splits(result.path) == before
    assert rejected(result) == {
        "link.jpg": f"it's a copy of {elsewhere}, which is in {before[elsewhere]}"
    }
    assert "Leaks: 1 row left out of training" in str(result)
    assert not convert(rows, **job).changed

    result = convert(rows, **job, leaks="keep")
    assert oracle.splits(result.path) == before | {"link.jpg": before["00000.jpg"]}
    assert len(oracle.manifest(result.path)["leaks"]) == 1
    capsys.readouterr()
    assert main(["verify", result.path]) == 0
    assert "leak" in "".join(capsys.readouterr())


def test_equal_files_share_a_fold_now_or_later(photos):
    originals = list(photos.labels)[:10]
    for name in originals[:5]:
        photos.add(f"twin-{name}", "dog" if name == originals[0] else "cat", photo(name))
    photos.convert()
    for name in originals[5:]:
        photos.add(f"twin-{name}", "cat", photo(name))
    result = photos.convert()
    folds = oracle.splits(result.path)
    assert all(folds[f"twin-{name}"] == folds[name] for name in originals)
    listed = pd.read_csv(Path(result.path) / "duplicates.csv")
    assert listed["set"].value_counts().tolist() == [2] * 10
    marked = listed.loc[listed.filter(like="conflict").iloc[:, 0].astype(bool), "image_name"]
    assert set(marked) == {"00000.jpg", "twin-00000.jpg"}


def test_resized_copies_share_a_fold(tmp_path):
    photos = make_set(tmp_path, {"cat": 20})
    for number, name in enumerate(list(photos.labels)):
        photos.add(name, "cat", saved(scene(320, 240, number), quality=90))
        Image.open(photos.images / name).reduce(2).save(small := io.BytesIO(), "JPEG", quality=70)
        photos.add(f"small-{name}", "cat", small.getvalue())

    def parted(**options):
        folds = oracle.splits(photos.convert(str(options), **options).path)
        return sum(folds[name] != folds[f"small-{name}"] for name in folds if name[0] == "0")

    assert parted(duplicates="exact") > 10
    assert parted() == 0


@pytest.mark.filterwarnings("ignore:column patient", "ignore:copies of one image")
@pytest.mark.parametrize("options", [{}, {"group_column": "patient", "holdout": 0.2, "folds": 3}])
def test_the_assignment_alone_is_that_of_a_conversion(photos, rows, tmp_path, options):
    photos.add("twin.jpg", "dog", photo("00000.jpg"))
    rows.loc[len(rows)] = ["twin.jpg", "dog", "p9"]
    result = convert(rows, tmp_path / "out", images=photos.images, **options)
    expected = [row["fold"] for row in oracle.table(Path(result.path) / "folds.csv")]
    assigned = foldpack.assign_folds(rows, images=photos.images, **options)
    assert assigned["fold"].astype(str).tolist() == expected
    assert assigned.drop(columns="fold").equals(rows)

    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    paths = [f"{tmp_path}/rows.csv", f"--images={photos.images}", f"--output={tmp_path}/f.csv"]
    assert main(["folds", *paths, *flags]) == 0
    assert oracle.table(tmp_path / "f.csv") == assigned.astype(str).to_dict("records")


def test_unshuffled_folds_are_scikit_learns(photos, rows, tmp_path):
    rows = rows.drop(columns="patient").sample(frac=1, random_state=0).reset_index(drop=True)
    folds = oracle.splits(convert(rows, tmp_path / "o", images=photos.images, shuffle=False).path)
    for number, (_, held) in enumerate(StratifiedKFold(5).split(rows, rows["label"])):
        assert {folds[name] for name in rows.loc[held, "image_id"]} == {f"fold0{number}"}


def test_a_leak_in_given_folds_leaves_the_smaller_side_out(photos, rows, tmp_path):
    rows["kfold"] = [n // 3 % 2 for n in range(29)] + [0]
    result = convert(rows, tmp_path / "out", images=photos.images, fold_column="kfold")
    expected = {row.image_id: f"fold0{row.kfold}" for row in rows[:29].itertuples()}
    assert oracle.splits(result.path) == expected
    assert rejected(result) == {"00029.jpg": "it shares a group with 00027.jpg, which is in fold01"}
    assert oracle.manifest(result.path)["leaks"] == []


def test_a_copy_of_a_held_out_image_is_trained_on_only_once_that_has_gone(photos, rows, tmp_path):
    rows = rows.drop(columns="patient").assign(split=["train"] * 24 + ["val"] * 6)
    job = {"output": tmp_path / "out", "images": photos.images, "max_changed": 2}
    convert(rows, **job)
    photos.add("twin.jpg", "cat", saved(ImageOps.mirror(Image.open(photos.images / "00000.jpg"))))
    result = convert(pd.concat([rows, rows[-1:].assign(image_id="twin.jpg")]), **job)
    assert rejected(result) == {"00000.jpg": "it's a copy of twin.jpg, which is in val"}
    assert (result.added, result.removed) == (1, 1)
    assert "00000.jpg" not in oracle.splits(result.path)
    assert main(["verify", result.path]) == 0
    assert oracle.splits(convert(rows, **job).path)["00000.jpg"] == "train"


def test_splits_that_leak_throughout_stop_the_run(photos, rows, tmp_path):
    rows["split"] = ["train", "train", "val"] * 10
    with pytest.raises(
        InputError, match=r"(?s)20 of the 20 training rows.*--folds 5.*--leaks keep"
    ):
        convert(rows, tmp_path / "out", images=photos.images)


def test_unshuffled_folds_lose_a_copy_and_stay_as_they_are(photos):
    photos.add("twin.jpg", "cat", photo("00000.jpg"))
    assert list(rejected(photos.convert(shuffle=False))) == ["twin.jpg"]
    assert not photos.convert().changed


def test_extra_rows_and_later_rows_bring_no_leak_to_a_split_by_time(photos, rows, tmp_path):
    rows["day"] = range(30)
    more = {"early.jpg": 3, "late.jpg": 27, "twin.jpg": 4}
    for name in (*more, "visit.jpg"):
        photos.add(name, "cat", photo("00029.jpg") if name == "twin.jpg" else None)
    extra = pd.DataFrame({"image_id": list(more), "label": "cat", "day": list(more.values())})
    extra.to_csv(tmp_path / "extra.csv", index=False)
    job = {"images": photos.images, "extra": tmp_path / "extra.csv", "extra_images": photos.images}
    convert(rows, tmp_path / "out", time_column="day", **job)
    rows.loc[len(rows)] = ["visit.jpg", "cat", "p0", 40]
    result = convert(rows, tmp_path / "out")
    assert set(oracle.splits(Path(result.path) / "extra")) == {"early.jpg"}
    assert rejected(result) == {
        "late.jpg": "it's from after the end of train in time",
        "visit.jpg": "it's from after the end of train in time",
        "twin.jpg": "it's a copy of 00029.jpg, which is in val",
    }


def test_a_doubted_row_is_validated_on_and_never_trained_on(photos, tmp_path):
    before = oracle.splits(photos.convert(folds=3).path)
    lines = "image_name,finding\n00000.jpg,suspect_label\n00001.jpg,blurred\n00001.jpg,leak\n"
    (tmp_path / "audit.csv").write_text(lines)
    result = photos.convert(exclude=tmp_path / "audit.csv", max_changed=1)
    assert list(rejected(result)) == ["00001.jpg"]
    assert before.keys() - oracle.splits(result.path).keys() == {"00000.jpg", "00001.jpg"}
    data = foldpack.open(result.path)
    for fold in range(3):
        training, validation = (set(data.table(s)["image_name"]) for s in data.partition(fold))
        held = {name for name, split in before.items() if split == f"fold0{fold}"}
        assert validation == held - {"00001.jpg"}
        assert training == before.keys() - held - {"00000.jpg", "00001.jpg"}
    listed = pd.read_csv(Path(result.path) / "folds.csv")
    assert f"fold0{listed['fold'][0]}" == before["00000.jpg"]
    with pytest.raises(InputError, match=r"missing: 00000\.jpg"):
        data.score(listed[["image_name", "label"]][1:])
    assert main(["verify", result.path]) == 0
    assert not photos.convert().changed
    assert oracle.splits(photos.convert(reset="exclude").path) == before


def test_copies_balance_the_classes_inside_their_folds(photos):
    folder = Path(photos.convert(folds=3, balance=True).path)
    originals, copies = oracle.records(folder), oracle.records(folder / "augmented")
    assert set(originals) == set(photos.labels)
    everything = [*originals.values(), *copies.values()]
    assert set(Counter((r["split"], *r["label"]) for r in everything).values()) == {7}
    assert len({record["image"][0] for record in everything}) == 42
    for copy in copies.values():
        source = originals[copy["source_name"][0].decode()]
        assert (copy["split"], copy["label"]) == (source["split"], source["label"])


def test_validation_and_test_get_no_copies(photos):
    result = photos.convert(split="train=0.6,val=0.2,test=0.2", balance=True)
    assert set(oracle.splits(Path(result.path) / "augmented").values()) == {"train"}


def test_copies_follow_their_source_through_a_refresh(photos):
    copies = oracle.records(Path(photos.convert(folds=3, balance=True).path) / "augmented")
    gone, edited, *_ = sorted({copy["source_name"][0].decode() for copy in copies.values()})
    del photos.labels[gone]
    photos.add(edited, "dog", photo("edited"))
    after = oracle.records(Path(photos.convert(folds=3, balance=True).path) / "augmented")
    assert not any(name.startswith(gone) for name in after)
    assert f"{edited}#0" in after.keys() & copies.keys()
    for name in after.keys() & copies.keys():
        assert (after[name]["image"] == copies[name]["image"]) != name.startswith(edited)
    assert not photos.convert(folds=3, balance=True).changed
