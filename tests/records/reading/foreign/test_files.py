"""Which files a path means."""

import pytest

from foldpack.records.errors import InputError
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign.files import split_of_file
from tests.support import tfrecords
from tests.support.photos import make_set


@pytest.fixture
def folder(tmp_path):
    for name in ("a.tfrec", "b[1].tfrec", "deep/plain", ".hidden.tfrec", "beam-temp-1/c.tfrec"):
        tfrecords.write(tmp_path / name, [b"x"])
    (tmp_path / "manifest.json").write_text('{"someone": "else"}')
    return tmp_path


def test_a_folder_a_glob_and_a_literal_name(folder):
    def found(path):
        return [file.removeprefix(f"{folder}/") for file in foreign.find_files(str(folder / path))]

    assert foreign.own_version(str(folder)) is None
    assert found("") == ["a.tfrec", "b[1].tfrec", "deep/plain"]
    assert found("*") == ["a.tfrec", "b[1].tfrec"]
    assert found("b[1].tfrec") == ["b[1].tfrec"]


def test_a_shells_glob_may_take_in_other_files(folder):
    given = [str(folder / name) for name in ("a.tfrec", "manifest.json", "deep", "a.tfrec")]
    assert foreign.files.find_all(given) == [str(folder / "a.tfrec"), str(folder / "deep/plain")]


@pytest.mark.parametrize(
    ("path", "said"), [("*.rec", "no file or folder matches"), ("*.json", "none of the files")]
)
def test_nothing_found_is_explained(folder, path, said):
    with pytest.raises(InputError, match=said):
        foreign.find_files(str(folder / path))


def test_images_with_records_beside_them_are_still_images(tmp_path):
    photos = make_set(tmp_path)
    tfrecords.write(tmp_path / "old.tfrec", [b"x"])
    assert not foreign.holds_tfrecords(str(tmp_path))
    assert not foreign.holds_tfrecords(str(photos.table))
    assert foreign.holds_tfrecords(str(tmp_path / "*.tfrec"))


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("/d/ld_train00-1338.tfrec", "train"),
        ("/d/validation-00000-of-00128", "val"),
        ("/d/test/00-512x512-462.tfrec", "test"),
        ("/d/train_tfrecords_512x512/00.tfrec", "train"),
        ("/my_test_project/a.tfrec", ""),
        ("/d/latest.tfrec", ""),
        ("/d/train_val.tfrec", ""),
    ],
)
def test_a_files_name_gives_its_split(path, split):
    assert split_of_file(path) == split
