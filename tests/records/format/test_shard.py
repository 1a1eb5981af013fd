import gzip
import hashlib
import random

import pytest

from foldpack.records.format import framing
from foldpack.records.format.framing import ShardWriter

PAYLOADS = [b"a" * 5000, b"", random.Random(0).randbytes(300_000), b"a" * 5000]


@pytest.fixture(params=[None, "gzip"])
def written(request, tmp_path):
    path = tmp_path / "a.tfrec"
    with ShardWriter(str(path), request.param) as writer:
        places = [writer.add(payload) for payload in PAYLOADS]
    return path, request.param, writer, places


def test_size_hash_and_places_are_those_of_the_file(written):
    path, compression, writer, places = written
    data = path.read_bytes()
    assert (writer.size, writer.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    assert [framing.unframe(data[at : at + n], compression) for at, n in places] == PAYLOADS
    assert (gzip.decompress(data) if compression else data) == b"".join(
        map(framing.frame, PAYLOADS)
    )


def test_tensorflow_reads_it(written):
    import tensorflow as tf

    path, compression, *_ = written
    records = tf.data.TFRecordDataset(str(path), "GZIP" if compression else "")
    assert list(records.as_numpy_iterator()) == PAYLOADS


def test_beam_reads_it(written):
    import apache_beam as beam
    from apache_beam.testing.util import assert_that, equal_to

    path, compression, *_ = written
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        read = beam.io.ReadFromTFRecord(str(path), compression_type=compression or "uncompressed")
        assert_that(pipeline | read, equal_to(PAYLOADS))


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(TypeError), ShardWriter(str(tmp_path / "a.tfrec")) as writer:
        writer.add(None)
    assert list(tmp_path.iterdir()) == []
