"""One set of images gives the same version in every form, and refreshes from any of them."""

import pytest

from tests.support import oracle, shards
from tests.support.archives import packed
from tests.support.converting import convert
from tests.support.photos import photo
from tests.support.s3_server import KEYS

CLASSES = ["cat", "dog"]
FILES = {f"{CLASSES[n % 3 == 0]}/{n}.jpg": photo(n, (16, 12)) for n in range(14)}
FILES["cat/again.jpg"] = FILES["cat/1.jpg"]
LATER = FILES | {"dog/new.jpg": photo("new", (16, 12)), "cat/2.jpg": photo("edited", (16, 12))}


def as_folder(files, folder):
    for name, data in files.items():
        (folder / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "pets" / name).write_bytes(data)
    return folder / "pets"


def in_form(form, files, folder, request):
    if form == "parquet":
        rows = [(name, CLASSES.index(name[:3]), data) for name, data in files.items()]
        return shards.parquet(folder / "pets.parquet", rows, CLASSES)
    if form == "public s3":
        s3, path = request.getfixturevalue("s3"), request.getfixturevalue("s3_bucket")
        s3.put_folder(as_folder(files, folder), path)
        s3.publish(path)
        for name in KEYS:
            request.getfixturevalue("monkeypatch").delenv(name, raising=False)
        return path
    (folder / f"pets.{form}").write_bytes(packed(form, {f"pets/{n}": files[n] for n in files}))
    return folder / f"pets.{form}"


def outcome(result):
    folds = sorted(tuple(row.values()) for row in oracle.table(f"{result.path}/folds.csv"))
    return oracle.shards(result.path), folds, result.converted


@pytest.fixture(scope="module")
def from_the_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    runs = (convert(as_folder(files, folder), folder / "out", folds=3) for files in (FILES, LATER))
    found = list(map(outcome, runs))
    assert [converted for *_, converted in found] == [15, 2]
    return found


@pytest.mark.parametrize("form", ["zip", "tar.gz", "parquet", "public s3"])
def test_it_gives_the_folders_records_and_folds(form, from_the_folder, tmp_path, request):
    for files, expected in zip((FILES, LATER), from_the_folder, strict=True):
        source = in_form(form, files, tmp_path, request)
        assert outcome(convert(source, tmp_path / "out", folds=3)) == expected
