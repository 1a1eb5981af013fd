"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import foldpack
from foldpack import cli
from foldpack.runners import local
from tests.support import converting, trainers
from tests.support.photos import make_set, photo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages(having=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """What every page assumes: train.csv, boxes.csv, train_images/, test_images/ and out/."""
    folder = tmp_path_factory.mktemp("project")
    photos = make_set(folder, {0: 40, 1: 25, 2: 15, 3: 10, 4: 10}, size=(96, 64))
    (folder / "test_images").mkdir()
    for number in range(10):
        (folder / "test_images" / f"{number}.jpg").write_bytes(photo(number, (96, 64)))
    boxes = (
        f"{image.name},{label},{left},8,{left + 30},40\n"
        for image in sorted(photos.images.iterdir())
        for label, left in (("leaf", 4), ("spot", 50))
    )
    (folder / "boxes.csv").write_text("image,class,xmin,ymin,xmax,ymax\n" + "".join(boxes))
    photos.convert(folds=5, test_images=folder / "test_images")
    return folder


@pages(lambda page: blocks(page, "python"))
def test_the_python_runs(page, project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)
    names = {"__name__": "docs"}
    for block in blocks(page, "python"):
        if "import DataLoader" in block and not trainers.OPTED_IN:
            pytest.skip(trainers.needs_trainers.kwargs["reason"])
        exec(compile(block, page.name, "exec"), names)


@pages(lambda page: any("foldpack " in block for block in blocks(page, "sh")))
def test_the_commands_parse(page, monkeypatch):
    for command in cli.COMMANDS.values():
        monkeypatch.setattr(command, "run", lambda **_: 0)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("foldpack "):
            assert cli.main(shlex.split(line, comments=True)[1:]) == 0, line


@pages()
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_reference_is_current_and_whole():
    made = runpy.run_path(ROOT / "scripts" / "reference.py")["pages"]()
    for path, text in made.items():
        assert path.read_text("utf-8") == text, "run python scripts/reference.py"
    commands, python = made.values()
    flags = (name for one in cli.COMMANDS.values() for flag in one.flags for name in flag.names)
    assert [name for name in flags if name.startswith("--") and name not in commands] == []
    assert [name for name in foldpack.__all__ if f"### `foldpack.{name}`" not in python] == []
    assert not re.search(r"^#### .*\n\n(```text\n[^`]*```\n\n)?#", python, re.MULTILINE)
