"""What all stores must do alike: every one in reading, and those that can in writing."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from foldpack.records import storage
from foldpack.records.errors import InputError
from tests.support.archives import KINDS, packed

ODD_NAMES = [
    "a[1].jpg",
    "a1.jpg",
    "a*.jpg",
    "a b#c.jpg",
    "a%20b.jpg",
    "a?b=+.jpg",
    "é猫.jpg",
    "x.gz",
]


WRITABLE = ["disk", "bucket", "s3_bucket"]
ARCHIVES = [*(f"disk {kind}" for kind in KINDS), "bucket zip", "bucket tar.gz", "s3_bucket tar"]


def folder_in(place, request):
    if place == "disk":
        return str(request.getfixturevalue("tmp_path") / "data")
    return request.getfixturevalue(place)


@pytest.fixture(params=WRITABLE)
def root(request):
    return folder_in(request.param, request)


@pytest.fixture(params=WRITABLE + ARCHIVES)
def holding(request):
    """Makes a folder of some files. Those given by name alone hold their name."""
    place, _, kind = request.param.partition(" ")
    root = folder_in(place, request)

    def make(*names, **contents):
        files = {name: name.encode() for name in names} | contents
        if kind:
            storage.write(f"{root}.{kind}", packed(kind, files))
            return f"{root}.{kind}"
        for name, data in files.items():
            storage.write(f"{root}/{name}", data)
        return root

    return make


def fill(root, *names):
    for name in names:
        storage.write(f"{root}/{name}", name.encode())


def test_names_are_literal(holding):
    root = holding(*ODD_NAMES)
    assert storage.children(root).files == sorted(ODD_NAMES)
    for name in ODD_NAMES:
        assert storage.read(f"{root}/{name}") == name.encode()
        assert storage.stat(f"{root}/{name}") in list(storage.walk(root))
        assert storage.stat(f"{root}/{name}").size == len(name.encode())


def test_names_are_literal_in_copying_and_deleting(root):
    fill(root, *ODD_NAMES)
    for name in ODD_NAMES:
        storage.link_new(f"{root}/{name}", f"{root}/copy/{name}")
        assert storage.read(f"{root}/copy/{name}") == name.encode()
    storage.delete(f"{root}/a[1].jpg")
    storage.delete(f"{root}/a*.jpg")
    assert storage.children(root).files == sorted(set(ODD_NAMES) - {"a[1].jpg", "a*.jpg"})


no_files = pytest.mark.parametrize(
    "name", ["absent", "folder", "file/below", "line\nbreak", pytest.param("x" * 2000, id="long")]
)


@no_files
def test_what_is_no_file_is_missing(holding, name):
    root = holding("folder/inner", "file")
    path = f"{root}/{name}"
    assert storage.stat(path) is None
    for action in (storage.read, storage.open_read):
        with pytest.raises(FileNotFoundError):
            action(path)


@no_files
def test_deleting_what_is_no_file_does_nothing(root, name):
    fill(root, "folder/inner", "file")
    storage.delete(f"{root}/{name}")
    assert storage.read(f"{root}/folder/inner") == b"folder/inner"


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_ranges_are_slices(holding, data):
    path = f"{holding(file=data)}/file"
    for offset in (0, 3, 10, 11):
        assert storage.read(path, offset) == data[offset:]
        for length in (0, 1, 7, 50):
            assert storage.read(path, offset, length) == data[offset : offset + length]


def test_a_stream_reads_and_seeks_like_memory(holding):
    rng = random.Random(0)
    data = rng.randbytes(3_000_000)
    path = f"{holding('first', file=data)}/file"
    expected = io.BytesIO(data)
    with storage.open_read(path) as stream:
        assert stream.read() == data
        for _ in range(30):
            position, size = rng.randrange(3_100_000), rng.choice([1, 12, 9000, 700_000])
            assert stream.seek(position) == expected.seek(position)
            assert stream.read(size) == expected.read(size)
            assert stream.tell() == expected.tell()
        stream.seek(-5, io.SEEK_END)
        assert stream.read() == data[-5:]


def test_listings(holding):
    root = holding("a.txt", "a/1", "a/b/2", "a0", "a-b/3", "skip/4", "skip/deep/5")
    storage.write(f"{root}-sibling/6", b"")
    assert storage.children(root) == (["a", "a-b", "skip"], ["a.txt", "a0"], ())
    assert storage.children(f"{root}/a") == (["b"], ["1"], ())
    assert storage.children(f"{root}/absent") == ([], [], ())
    assert storage.children(f"{root}-sibling") == ([], ["6"], ())
    assert storage.stat(f"{root}-sibling/6").size == 0
    walked = storage.walk(root, lambda folder: folder != f"{root}/skip")
    assert {storage.relative(f.path, root) for f in walked} == {
        "a.txt",
        "a/1",
        "a/b/2",
        "a0",
        "a-b/3",
    }
    assert [f.path for f in storage.glob(f"{root}/a*/?")] == [f"{root}/a-b/3", f"{root}/a/1"]
    assert [storage.is_folder(f"{root}/{name}") for name in ("a", "a0", "sk")] == [
        True,
        False,
        False,
    ]


def test_an_upload_shows_only_when_committed(root):
    storage.write(path := f"{root}/file", b"old")
    before = storage.stat(path)
    upload = storage.create(path)
    upload.write(b"abandoned")
    assert storage.read(path) == b"old"
    upload.abort()
    assert list(storage.walk(root)) == [before]
    storage.write(path, b"newer")
    assert storage.read(path) == b"newer"
    assert storage.stat(path).stamp != before.stamp


def test_one_of_many_racing_writers_wins(root):
    path = f"{root}/claim"
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: storage.write_new(path, bytes([n])), range(16)))
    assert won.count(True) == 1
    assert storage.read(path) == bytes([won.index(True)])
    assert not storage.write_new(path, storage.read(path))


def test_a_link_never_replaces(root):
    fill(root, "first", "second")
    for source in ("first", "second", "absent"):
        storage.link_new(f"{root}/{source}", f"{root}/in/target")
    assert storage.read(f"{root}/in/target") == b"first"
    with pytest.raises(FileNotFoundError):
        storage.link_new(f"{root}/absent", f"{root}/other")


def test_checking_for_writes_leaves_nothing(root):
    storage.check_writable(root)
    assert not storage.is_folder(root)


def test_overlapped_keeps_the_order_and_raises(root):
    names = [str(number) for number in range(100)]
    fill(root, *names)
    paths = [f"{root}/{name}" for name in (*names, "absent")]
    results = storage.overlapped(storage.read, paths, root)
    assert [next(results).decode() for _ in names] == names
    with pytest.raises(FileNotFoundError):
        next(results)


def test_paths_are_normalised_and_other_schemes_named():
    assert storage.normalise("GS://b/x/") == storage.normalise(Path("gs://b/x")) == "gs://b/x"
    assert storage.normalise("S3://b/x/") == storage.normalise(Path("s3://b/x")) == "s3://b/x"
    with pytest.raises(InputError, match="az:// isn't supported"):
        storage.normalise("az://b/x")
    with pytest.raises(InputError, match="names no bucket"):
        storage.normalise("gs://")


def test_a_file_in_the_way_is_not_writable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="isn't a folder"):
        storage.check_writable(str(tmp_path / "file" / "out"))
