"""What is particular to archives. test_contract.py reads them as it does any store."""

import gzip
import random
import tarfile
import tracemalloc
import zipfile

import pytest

from foldpack.records import storage
from foldpack.records.errors import DamageError, InputError, UnusableError
from foldpack.records.storage import archives
from foldpack.records.storage.archives import REPLACED
from tests.support.archives import KINDS, encrypted, link, packed

FILES = {f"cat/{n}.jpg": random.Random(n).randbytes(700) for n in range(4)}
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def save(tmp_path):
    def save(kind, data):
        storage.write(path := f"{tmp_path}/data.{kind}", data)
        return path

    return save


def contents(path):
    unusable = []
    files = storage.walk(path, unusable=unusable.append)
    read = {storage.relative(file.path, path): storage.read(file.path) for file in files}
    for entry in unusable:
        assert storage.stat(entry.path) is None
        with pytest.raises(UnusableError, match=entry.reason):
            storage.read(entry.path)
    return read, {storage.relative(entry.path, path): entry.reason for entry in unusable}


@every_kind
def test_links_and_members_that_leave_cost_only_themselves(save, kind):
    leaving = ["../up.jpg", "/etc/x.jpg", "cat/../../y.jpg", "C:/z.jpg"]
    odd = dict.fromkeys(leaving, b"x") | link(kind, "cat/9.jpg", "/etc/passwd")
    read, unusable = contents(save(kind, packed(kind, odd | FILES)))
    assert read == FILES
    assert unusable.pop("cat/9.jpg").startswith("it's a link")
    assert unusable == dict.fromkeys(leaving, "its name leads out of the archive")


def test_a_tar_holds_other_things_than_files(save):
    pipe, hard = tarfile.TarInfo("pipe"), tarfile.TarInfo("hard")
    pipe.type, hard.type, hard.linkname = tarfile.FIFOTYPE, tarfile.LNKTYPE, "cat/0.jpg"
    read, unusable = contents(save("tar", packed("tar", FILES | {pipe: b"", hard: b""})))
    assert read == FILES
    assert "named pipe" in unusable["pipe"]
    assert "a link" in unusable["hard"]


def test_a_zip_member_may_be_encrypted_or_oddly_compressed(save):
    odd = zipfile.ZipInfo("odd.jpg")
    odd.compress_type = zipfile.ZIP_BZIP2
    data = encrypted(packed("zip", FILES | {"secret.jpg": b"x", odd: b"x"}), "secret.jpg")
    read, unusable = contents(save("zip", data))
    assert read == FILES
    assert "encrypted" in unusable["secret.jpg"]
    assert "method 12" in unusable["odd.jpg"]


@pytest.mark.parametrize("kind", [*KINDS, "tar.bz2", "tar.xz"])
def test_names_are_those_that_unpacking_gives(save, kind):
    long = "é" * 100 + "/x"
    files = {"./a/1": b"old", "a//2": b"2", "a/1": b"new", long: b"3", "empty": b""}
    expected = {"a/1": b"new", "a/2": b"2", long: b"3", "empty": b""}
    assert contents(save(kind, packed(kind, files))) == (expected, {"a/1 (replaced 1)": REPLACED})


def test_zips_as_finder_and_powershell_write_them(save):
    data = packed("zip", {"caf__/1.jpg": b"1", "dog\\2.jpg": b"2"}).replace(b"__", "é".encode())
    assert contents(save("zip", data)) == ({"café/1.jpg": b"1", "dog/2.jpg": b"2"}, {})


@every_kind
def test_a_cut_archive_is_never_taken_for_a_shorter_one(save, kind):
    data = packed(kind, FILES)
    end = len(data.rstrip(b"\0")) if kind == "tar" else len(data)
    for length in {*range(0, end, 128), end - 1}:
        with pytest.raises(InputError, match=f"data.{kind} is cut short or damaged"):
            contents(save(kind, data[:length]))


def test_a_cut_zip_is_not_taken_for_a_zip_inside_it(save):
    data = packed("zip", {"in.zip": packed("zip", FILES), "b": bytes(900)}, zipfile.ZIP_STORED)
    with pytest.raises(InputError, match="cut short or damaged"):
        contents(save("zip", data[:-500]))


@pytest.mark.parametrize("junk", [b"x" * 512, bytes(512)])
def test_a_damaged_tar_header_is_not_the_end(save, junk):
    data = packed("tar", FILES)
    start = data.index(b"cat/2.jpg")
    with pytest.raises(InputError, match="cut short or damaged"):
        contents(save("tar", data[:start] + junk + data[start + 512 :]))


def test_a_compressed_tar_is_held_to_its_checksum(save):
    data = gzip.compress(packed("tar", FILES), compresslevel=0)
    with pytest.raises(InputError, match="CRC check failed"):
        contents(save("tar.gz", data.replace(FILES["cat/2.jpg"], FILES["cat/1.jpg"])))


def test_a_member_that_lies_about_its_size_costs_no_memory(save):
    data = packed("zip", {"a": bytes(50 << 20), "b": b""})
    start = data.index(b"PK\x01\x02") + 24
    path = save("zip", data[:start] + (1000).to_bytes(4, "little") + data[start + 4 :])
    member = archives.holding(path).directory.members["a"]
    tracemalloc.start()
    with pytest.raises(UnusableError, match="size and checksum"):
        storage.read(f"{path}/a")
    with pytest.raises(UnusableError, match="size and checksum"):
        archives.unpack(storage.read(path, 0, member.length), member.packing, member.size, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_range_is_enough_unless_the_archive_has_changed(save, kind):
    path = save(kind, data := packed(kind, FILES))
    member = archives.holding(path).directory.members["cat/1.jpg"]

    def unpack(data):
        part = data[member.offset : member.offset + member.length]
        return archives.unpack(part, member.packing, member.size, path)

    assert unpack(data) == FILES["cat/1.jpg"]
    for other in (packed(kind, dict(reversed(FILES.items()))), data[:100]):
        with pytest.raises(DamageError, match="changed while it was being read"):
            unpack(other)


@every_kind
def test_a_stamp_changes_with_a_member_of_the_same_size_and_time(save, kind):
    before = storage.stat(f"{save(kind, packed(kind, FILES))}/cat/1.jpg")
    save(kind, packed(kind, FILES | {"cat/1.jpg": bytes(700)}))
    assert storage.stat(before.path).stamp != before.stamp
    assert storage.read(before.path) == bytes(700)


def test_processes_share_a_stage_which_holds_nothing_too_large(bucket, emulator):
    emulator.put(path := f"{bucket}/data.tgz", packed("tar.gz", FILES | {"big": bytes(9000)}))
    file = next(storage.walk(bucket))
    for _ in range(2):  # each as another process would
        (archive := archives.Archive(file)).stage(f"{bucket}/stage", 1000)
        assert archive.read(f"{path}/cat/3.jpg", 0, None) == FILES["cat/3.jpg"]
    assert emulator.count("download", "data.tgz") == 1
    assert b"".join(FILES.values()) in emulator.files(f"{bucket}/stage").values()
    assert archive.stat(f"{path}/big").size == 9000
    with pytest.raises(UnusableError, match="--max-file-size"):
        archive.read(f"{path}/big", 0, None)


def test_listing_a_tar_in_a_bucket_takes_few_requests(bucket, emulator):
    emulator.put(
        path := f"{bucket}/a.tar", packed("tar", {f"{n}": bytes(300_000) for n in range(60)})
    )
    assert len(list(storage.walk(path))) == 60
    assert emulator.count("download") < 10


def test_what_counts_as_an_archive(save, tmp_path):
    path = save("zip", data := packed("zip", FILES | {"in.zip": packed("zip", FILES)}))
    assert (storage.is_folder(path), storage.stat(path), storage.read(path)) == (True, None, data)
    assert [file.path for file in storage.walk(str(tmp_path))] == [path]
    assert storage.stat(f"{path}/cat/0.jpg").size == 700
    with pytest.raises(InputError, match="an archive inside an archive"):
        storage.children(f"{path}/in.zip/cat")
    for action in (storage.check_writable, lambda folder: storage.write(f"{folder}/a", b"")):
        with pytest.raises(InputError, match="an archive is only read"):
            action(path)
    assert storage.stat(save("zip", packed("zip", {"train.csv": b"", "__MACOSX/._train": b""})))
    storage.write(inner := f"{tmp_path}/unpacked.zip/a", b"a")
    assert storage.read(inner) == b"a"
