import json
import shutil

import pytest

from foldpack.cli import main
from foldpack.records import storage
from foldpack.records.errors import ConflictError, DamageError, InputError, StorageError
from foldpack.records.versions import commit, finding
from foldpack.records.versions.copying import Copy
from tests.support.converting import convert
from tests.support.uploads import files, paths, write_source


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Two versions, which share some shards."""
    root = tmp_path_factory.mktemp("source")
    for count in (30, 31):
        convert(**paths(write_source(root, count)), folds=3, dali_index=True)
    return root / "out"


@pytest.fixture
def out(converted, tmp_path):
    return shutil.copytree(converted, tmp_path / "original")


@pytest.fixture(params=["disk", "bucket"])
def destination(request, tmp_path):
    return str(tmp_path / "copy") if request.param == "disk" else request.getfixturevalue("bucket")


def copy(source, destination):
    return list(Copy(str(source), str(destination)).run())


def versions_in(folder):
    named = {storage.relative(f.path, str(folder)): f.path for f in storage.walk(str(folder))}
    return {name: storage.read(path) for name, path in named.items() if name.startswith("v")}


def flip(path):
    data = storage.read(str(path))
    storage.write(str(path), data[:20] + bytes([data[20] ^ 1]) + data[21:])


def test_there_and_back(out, destination, tmp_path):
    first, second = copy(out, destination)
    assert first.sent == len(files(out / "v0001")) - 1
    assert second.linked >= 2
    copy(destination, tmp_path / "back")
    assert versions_in(out) == versions_in(destination) == versions_in(tmp_path / "back")
    assert main(["verify", destination]) == 0


def test_what_is_there_is_skipped_unless_damaged(out, destination):
    copy(out, destination)
    assert [(c.sent, c.linked) for c in copy(out, destination)] == [(0, 0), (0, 0)]
    flip(f"{destination}/v0002/{min(out.glob('v0002/*.tfrec')).name}")
    storage.delete(f"{destination}/v0002/folds.csv")
    assert [c.sent for c in copy(out, destination)] == [0, 2]
    assert versions_in(out) == versions_in(destination)


@pytest.mark.parametrize("suffix", ["", "/v0002"])
def test_one_version_keeps_its_number_and_can_be_refreshed(out, destination, tmp_path, suffix):
    moved = (out / "v0002").rename(tmp_path / "best")
    copy(moved, destination + suffix)
    assert finding.list_versions(destination) == [2]
    job = paths(write_source(tmp_path / "grown", 33)) | {"output": destination}
    result = convert(**job, folds=3, dali_index=True)
    assert (result.version, result.converted, result.reused) == (3, 2, 31)
    before, after = (storage.read(f"{destination}/{v}/folds.csv") for v in ("v0002", "v0003"))
    assert set(before.splitlines()) < set(after.splitlines())


def test_a_different_version_is_never_overwritten(out, destination, tmp_path):
    convert(**paths(write_source(tmp_path / "other", 9)) | {"output": destination})
    before = versions_in(destination)
    with pytest.raises(InputError, match="v0001 belongs to a different version"):
        copy(out, destination)
    assert versions_in(destination) == before


@pytest.mark.parametrize("damage", [flip, lambda path: path.unlink()], ids=["flipped", "missing"])
def test_a_damaged_source_is_not_published(out, destination, damage):
    shard = min(out.glob("v0001/*.tfrec"))
    damage(shard)
    with pytest.raises(DamageError, match=shard.name):
        copy(out, destination)
    assert finding.list_versions(destination) == []
    assert storage.stat(f"{destination}/v0001/{shard.name}") is None


def test_the_manifest_goes_last_and_a_failed_copy_resumes(out, bucket, emulator, monkeypatch):
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.2")
    emulator.inject(503, "upload", "index.parquet")
    with pytest.raises(StorageError):
        copy(out / "v0001", bucket)
    arrived = emulator.files(f"{bucket}/v0001")
    assert "manifest.json" not in arrived
    emulator.reset()
    assert copy(out / "v0001", bucket)[0].skipped == len(arrived) > 0
    assert [name for kind, name in emulator.requests if kind == "upload"][-1].endswith(
        "manifest.json"
    )
    assert emulator.count("download", "tfrec") == 0
    assert emulator.files(f"{bucket}/v0001") == files(out / "v0001")


def test_a_rival_run_cannot_publish_over_a_copy(out, destination):
    rival = commit.next_target(destination)
    copy(out / "v0001", destination)
    with pytest.raises(ConflictError):
        commit.publish(rival, {})


def test_leftovers_are_cleared_and_strangers_refused(out, tmp_path):
    (folder := tmp_path / "copy" / "v0001").mkdir(parents=True)
    (folder / "folds.csv.0a1b2c3d.partial").write_text("half")
    (folder / "mine.tfrec").write_text("mine")
    with pytest.raises(InputError, match=r"mine\.tfrec isn't part of"):
        copy(out, folder.parent)
    (folder / "mine.tfrec").unlink()
    copy(out, folder.parent)
    assert files(folder) == files(out / "v0001")


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("original", "original", "into itself"),
        ("original/v0001", "original/v0001/inner", "into itself"),
        ("original/v0001", "copy/v0007", "keeps its own number"),
        ("original", "copy/v0001", "named like a version"),
        ("absent", "copy", "isn't a folder"),
    ],
)
def test_wrong_calls(out, tmp_path, source, destination, message):
    with pytest.raises(InputError, match=message):
        copy(tmp_path / source, tmp_path / destination)


def test_the_command(out, emulator, capsys):
    command = ["copy", str(out), "gs://made-by-copy/records"]
    assert main(command) == 2
    assert "--create-bucket" in capsys.readouterr().err
    assert main([*command, "--create-bucket", "--json"]) == 0
    assert [v["version"] for v in json.loads(capsys.readouterr().out)["versions"]] == [1, 2]
    assert main(command) == 0
    assert "gs://made-by-copy/records/v0002: 0 copied" in capsys.readouterr().out
