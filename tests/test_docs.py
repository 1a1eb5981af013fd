"""The manual's commands and Python run as printed, its links lead somewhere, and it stays short."""

import contextlib
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import foldpack
from foldpack import cli
from foldpack.runners import dask_cluster, local
from tests.support import converting, manual, trainers
from tests.support.cluster import Cluster

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = ("commands.md", "python.md")
FOLLOWED = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]
# These install or need an account. Our scripts run in tests/deploy, the runners' tests and .ci/run.
NOT_RUN = ("pip ", "gcloud ", "dask ", "deploy/", "./run_")
SCHEDULER = "tcp://127.0.0.1:8786"


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return manual.make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def servers(request, tmp_path):
    """Return a function that points a command at servers on loopback."""

    def pointed(line):
        for scheme, fixture in (("gs", "bucket"), ("s3", "s3_bucket")):
            if (named := f"{scheme}://my-bucket") in line:
                line = line.replace(named, request.getfixturevalue(fixture))
        if SCHEDULER in line:
            assert not issubclass(dask_cluster.DaskRun, converting.InProcess)
            (cluster := stack.enter_context(Cluster(tmp_path / "dask"))).add_worker("only")
            line = line.replace(SCHEDULER, cluster.address)
        return line

    with contextlib.ExitStack() as stack:
        yield pointed


@pages(FOLLOWED)
def test_following_a_page_works(page, project, servers, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    if page.name == "README.md":
        shutil.rmtree("out")
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)
    names, ran = {"__name__": "docs"}, 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block)
        elif language == "python" and ("torch" not in block or trainers.OPTED_IN):
            exec(compile(block, page.name, "exec"), names)
            ran += 1
        elif language == "sh":
            lines = block.replace("\\\n", " ").splitlines()
            for line in (line for line in lines if not line.startswith(NOT_RUN)):
                program, *words = shlex.split(servers(line), comments=True)
                is_ours = program == "foldpack"
                assert not (cli.main(words) if is_ours else subprocess.call([program, *words])), (
                    line
                )
                ran += 1
    assert ran
    if page.name == "tutorial.md":
        assert foldpack.open("records/v0001").score("oof.csv").metrics["accuracy"]["value"] > 0.7


@pages(PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_manual_stays_short_and_the_readme_names_every_page():
    lines = {page: len(page.read_text().splitlines()) for page in PAGES}
    assert sum(count for page, count in lines.items() if page.name not in GENERATED) <= 2000
    assert lines[ROOT / "docs/performance.md"] < 120
    named = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert set(PAGES) - {ROOT / path for path in named} == {ROOT / "README.md"}


def test_the_reference_is_current_and_whole():
    made = runpy.run_path(ROOT / "scripts" / "reference.py")["pages"]()
    for path, text in made.items():
        assert path.read_text("utf-8") == text, "run python scripts/reference.py"
    commands, python = made.values()
    flags = (name for one in cli.COMMANDS.values() for flag in one.flags for name in flag.names)
    assert [name for name in flags if name.startswith("--") and name not in commands] == []
    assert [name for name in foldpack.__all__ if f"### `foldpack.{name}`" not in python] == []
    assert not re.search(r"^#### .*\n\n(```text\n[^`]*```\n\n)?#", python, re.MULTILINE)
