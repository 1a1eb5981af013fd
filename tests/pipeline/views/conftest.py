import os
import shutil
import types

import pytest
from playwright.sync_api import sync_playwright

from foldpack.cli import main
from tests.support.converting import convert
from tests.support.photos import make_set, photo

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def shown(browser):
    """Open a page. Any console message, error or other request fails the test."""
    page, files, events = browser.new_page(offline=True), set(), []
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, lambda found: events.append(getattr(found, "url", None) or str(found)))

    def opened(file):
        files.add(file.as_uri())
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield opened
    page.close()
    assert {event for event in events if not event.startswith("data:")} == files


@pytest.fixture
def run(capsys):
    """Run a command, and insist on its exit status."""

    def command(*words, status=0):
        capsys.readouterr()
        found = main([*map(str, words)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return command


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """18 cats and 6 dogs in 3 balanced folds, and 2 unlabelled test images; bytes as they were."""
    folder = tmp_path_factory.mktemp("pets")
    photos = make_set(folder, {"cat": 18, "dog": 6})
    (tests := folder / "test_images").mkdir()
    for name in ("t1.jpg", "t2.jpg"):
        (tests / name).write_bytes(photo(name))
    options = {"folds": 3, "balance": True, "encoding": "keep", "test_images": tests}
    convert(photos.table, folder / "out", images=photos.images, **options)
    return types.SimpleNamespace(out=folder / "out", photos=photos)
