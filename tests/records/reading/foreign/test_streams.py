"""Framing and compression: what is read, and where damage is said to be."""

import gzip
import struct
import tracemalloc

import pytest

from foldpack.records.errors import DamageError
from foldpack.records.format import framing
from foldpack.records.reading import foreign
from tests.support import tfrecords

PAYLOADS = [bytes([n]) * 100 for n in range(5)]
FRAMED = 116


def payloads(path):
    return [payload for _, payload in foreign.files.read_file(str(path))]


def problems(path, decode=False):
    return foreign.verify_files(str(path), decode)[2]


def header(length):
    """A length with a true checksum: that of a payload which spells the length."""
    spelled = struct.pack("<Q", length)
    return spelled + framing.frame(spelled)[-4:]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("name", ["data", "data.tfrecord.gz"])
def test_compression_is_found_by_content(tmp_path, compression, name):
    path = tfrecords.write(tmp_path / name, PAYLOADS, compression)
    assert foreign.files.compression_of(str(path)) == (compression.lower() or None)
    assert list(foreign.files.read_file(str(path))) == [
        (n * FRAMED, p) for n, p in enumerate(PAYLOADS)
    ]
    assert foreign.find_files(str(tmp_path)) == [str(path)]


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78])
def test_a_length_that_spells_a_signature_is_no_compression(tmp_path, length):
    assert payloads(tfrecords.write(tmp_path / "a", [b"x" * length])) == [b"x" * length]


def test_gzip_files_joined_with_cat_are_read_to_the_end(tmp_path):
    path = tfrecords.write(tmp_path / "a", PAYLOADS, "GZIP")
    path.write_bytes(path.read_bytes() * 2)
    assert payloads(path) == PAYLOADS * 2


def test_any_flipped_byte_is_placed_in_its_record(tmp_path):
    path = tfrecords.write(tmp_path / "a.tfrec", PAYLOADS[:3])
    whole = path.read_bytes()
    assert foreign.verify_files(str(path), False) == (1, 3, [])
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        number = at // FRAMED
        [problem] = problems(path)
        assert f"a.tfrec: record {number} at offset {number * FRAMED}" in problem


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_any_cut_is_noticed_unless_it_falls_between_plain_records(tmp_path, compression):
    path = tfrecords.write(tmp_path / "a.tfrec", PAYLOADS[:3], compression)
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert bool(problems(path)) == bool(compression or length % FRAMED), length


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("length", "said"), [(2**31 - 1, "is cut short"), (2**62, "claims an impossible")]
)
def test_a_length_that_lies_allocates_little(tmp_path, pack, length, said):
    path = tmp_path / "a.tfrec"
    path.write_bytes(pack(framing.frame(PAYLOADS[0]) + header(length) + b"x" * 1000))
    tracemalloc.start()
    try:
        with pytest.raises(DamageError, match=f"record 1 at offset {FRAMED} {said}"):
            payloads(path)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_each_damaged_file_is_named_even_if_its_start_is_gone(tmp_path):
    paths = [tfrecords.write(tmp_path / f"part{n}", PAYLOADS) for n in range(3)]
    paths[0].write_bytes(b"\0" * 500)
    paths[2].write_bytes(paths[2].read_bytes()[:-1])
    (tmp_path / "notes.txt").write_text("not a record")
    files, records, found = foreign.verify_files(str(tmp_path), False)
    assert (files, records) == (3, 9)
    assert "part0: record 0 at offset 0" in found[0]
    assert f"part2: record 4 at offset {4 * FRAMED} is cut short" in found[1]


def test_only_decoding_sees_a_bad_image_in_a_sound_record(tmp_path):
    records = tfrecords.kaggle_records(4)
    records[2]["image"] = records[2]["image"][:-200]
    path = tfrecords.write(tmp_path / "a.tfrec", records)
    assert problems(path) == []
    [problem] = problems(path, decode=True)
    assert "record 2 at" in problem
    assert "bad image" in problem
