"""What every engine is given, and must make of it."""

from foldpack.cli import main
from tests.support import oracle
from tests.support.photos import make_set

OPTIONS = {"folds": 3, "balance": True, "max_bad": 1, "max_changed": "50%"}


def two_nights(folder):
    """A set with a duplicate and a reject, and then the same with every kind of change."""
    photos = make_set(folder, {"cat": 12, "dog": 6})
    photos.add("twin.jpg", "cat", (photos.images / "00000.jpg").read_bytes())
    photos.add("broken.jpg", "dog", b"<html>")
    photos.save()
    yield photos
    photos.add("new.jpg", "eel")
    photos.labels["00003.jpg"] = "dog"
    del photos.labels["00005.jpg"]
    photos.save()
    yield photos


def assert_same(version, expected):
    assert oracle.shards(version) == oracle.shards(expected)
    assert oracle.files(version, "*.csv") == oracle.files(expected, "*.csv")
    assert main(["verify", str(version)]) == 0
