"""What only a disk can hold: links, pipes, devices and closed folders."""

import os
import pickle
import socket
import tempfile
from pathlib import Path

import pytest

from foldpack.records import storage
from foldpack.records.errors import StorageError, UnusableError

NOBODY = 65534


def bind_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))


@pytest.fixture
def folder():
    """Anyone may enter it, and its path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as made:
        os.chmod(made, 0o777)
        yield Path(made)


@pytest.fixture
def without_privileges():
    """Root may open any folder."""
    if is_root := os.getuid() == 0:
        os.setresuid(NOBODY, NOBODY, 0)
    yield
    if is_root:
        os.setresuid(0, 0, 0)


def walked(folder):
    unusable = []
    files = storage.walk(str(folder), unusable=unusable.append)
    return sorted(storage.relative(file.path, str(folder)) for file in files), unusable


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: path.symlink_to(path.name), "it's a link that leads round in a circle"),
        (lambda path: path.symlink_to("gone.jpg"), "it's a link to gone.jpg, which isn't there"),
        (lambda path: path.symlink_to(os.devnull), "it's a device, not a file"),
        (os.mkfifo, "it's a named pipe, not a file"),
        (bind_socket, "it's a socket, not a file"),
    ],
)
def test_an_unusable_entry_costs_only_itself(folder, make, reason):
    names = [f"{number:02}.jpg" for number in range(20)]
    for name in names[1:]:
        (folder / name).touch()
    (folder / names[0]).symlink_to(names[1])
    make(folder / "7.jpg")
    path = str(folder / "7.jpg")
    assert walked(folder) == (names, [(path, reason)])
    assert storage.children(str(folder)) == ([], names, ((path, reason),))
    assert len(list(storage.walk(str(folder)))) == 20
    assert storage.stat(path) is None
    for action in (storage.read, storage.open_read):
        with pytest.raises(UnusableError) as caught:
            action(path)
        assert str(pickle.loads(pickle.dumps(caught.value))) == f"can't read {path}: {reason}"


def test_a_link_to_a_folder_is_followed_unless_it_loops(folder):
    (folder / "a").mkdir()
    (folder / "a" / "1.jpg").touch()
    (folder / "a" / "up").symlink_to("..")
    (folder / "b").symlink_to("a")
    files, unusable = walked(folder)
    assert files == ["a/1.jpg", "b/1.jpg"]
    reason = "it leads back to a folder that it lies in"
    assert unusable == [(f"{folder}/a/up", reason), (f"{folder}/b/up", reason)]


@pytest.mark.parametrize("mode", [0o000, 0o444, 0o111])
def test_a_closed_folder_is_never_passed_over_in_silence(without_privileges, folder, mode):
    for name in "abc":
        (folder / name).mkdir()
        (folder / name / "1.jpg").touch()
    (folder / "b").chmod(mode)
    closed = (f"{folder}/b", "it's a folder that you have no permission to open")
    assert walked(folder) == (["a/1.jpg", "c/1.jpg"], [closed])
    assert storage.children(str(folder)) == (["a", "b", "c"], [], (closed,))
    with pytest.raises(StorageError, match="no permission"):
        list(storage.walk(str(folder)))
    assert len(list(storage.walk(str(folder), lambda inner: inner != closed[0]))) == 2
