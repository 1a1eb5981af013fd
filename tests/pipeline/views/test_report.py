"""The report, as a real browser shows it."""

import shutil

import pandas as pd
import pytest

import foldpack
from foldpack.views.report import histogram
from tests.support import tfrecords
from tests.support.converting import convert
from tests.support.photos import make_set, photo

HOSTILE = [
    "<script>window.pwned=1</script>",
    '"><img src=x onerror=window.pwned=1>',
    "</table><style>*{display:none}</style>",
    "{{ 7*7 }} &amp;",
]


@pytest.fixture
def report(shown, run, tmp_path):
    def opened(out):
        run("report", out, "--output", tmp_path / "report.html")
        return shown(tmp_path / "report.html")

    return opened


def rows(page, section):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    found = page.locator(f"#{section} tbody tr:not([hidden])").evaluate_all(cells)
    return [[cell for cell in row if cell] for row in found]


def test_counts_before_and_after_balancing(pets, report):
    page = report(pets.out)
    assert rows(page, "classes") == [
        ["cat id 0", "18", "75.0%", "6", "6", "6", "0"],
        ["dog id 1", "6→ 18", "25.0%", "2→ 6", "2→ 6", "2→ 6", "0"],
    ]
    for row, label in zip(page.locator("#classes tbody tr").all(), ("cat", "dog"), strict=True):
        names = row.locator("img").evaluate_all("images => images.map(image => image.alt)")
        assert [pets.photos.labels[name] for name in names] == [label] * 5
    assert rows(page, "sizes") == [["48 × 32", "26"]]
    shards = [row[:2] for row in rows(page, "shards")]
    assert shards == [["fold00", "8"], ["fold01", "8"], ["fold02", "8"], ["test unlabelled", "2"]]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_a_messy_refresh_with_hostile_names(report, tmp_path):
    photos = make_set(tmp_path, dict.fromkeys(HOSTILE, 5))
    options = {"images": photos.images, "folds": 2, "max_bad": "100%", "max_changed": "100%"}
    convert(photos.table, tmp_path / "out", **options)
    twin, broken = '"><b onclick=x>.jpg', "<i>.jpg"
    photos.add(twin, HOSTILE[1], photo("00000.jpg"))
    photos.add(broken, HOSTILE[0], b"<html>")
    photos.add("00006.jpg", HOSTILE[1], photo("another"))
    photos.labels["00001.jpg"] = HOSTILE[2]
    del photos.labels["00019.jpg"]
    photos.save()
    convert(photos.table, tmp_path / "out", **options)
    page = report(tmp_path / "out")
    assert sorted(page.locator("#classes bdi").all_inner_texts()) == sorted(HOSTILE)
    assert page.evaluate("window.pwned") is None
    assert [page.locator(s).count() for s in ("script", "style", "[onerror], [onclick]")] == [
        1,
        1,
        0,
    ]
    assert rows(page, "changes") == [
        ["Added", "1", twin],
        ["Removed", "1", "00019.jpg"],
        ["Relabelled", "1", f"00001.jpg ({HOSTILE[0]} → {HOSTILE[2]})"],
        ["Edited", "1", "00006.jpg"],
    ]
    [(reason, count, example)] = rows(page, "rejects")
    assert (reason, count, example.split()[0]) == ("not an image", "1", broken)
    assert "labels differ" in page.inner_text("#duplicates")
    left, right = page.locator("#duplicates img").all()
    assert {image.get_attribute("alt") for image in (left, right)} == {"00000.jpg", twin}
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    shutil.rmtree(tmp_path / "out" / "v0001")
    assert "only the counts are known" in report(tmp_path / "out").inner_text("#changes")


def test_a_thousand_classes_can_be_searched_and_sorted(report, tmp_path):
    labels = [*range(1000), *range(1, 1000), 777]
    records = ({"image": photo(label % 7), "label": label} for label in labels)
    foldpack.write(records, tmp_path / "out", classes=[f"kind {n}." for n in range(1000)])
    page = report(tmp_path / "out")
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert page.locator("#classes tbody tr:has(img)").count() == 1000
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    for order, first in (("Largest first", "kind 777."), ("Smallest first", "kind 0.")):
        page.select_option("select", label=order)
        assert page.locator("#classes bdi").first.inner_text() == first
    page.fill("input", "KIND 42.")
    assert [row[0] for row in rows(page, "classes")] == ["kind 42. id 42"]


def test_numbers_for_labels_and_a_leak(report, tmp_path):
    photos = make_set(tmp_path, {1.5: 2, 3.5: 2})
    frame = pd.read_csv(photos.table).assign(fold=[0, 0, 1, 1], patient=["a", "<b>", "<b>", "c"])
    options = {"label_kind": "regression", "fold_column": "fold", "leaks": "keep"}
    convert(frame, tmp_path / "out", images=photos.images, **options)
    page = report(tmp_path / "out")
    means = [row[:3] for row in rows(page, "labels")]
    assert means == [["fold00", "2", "1.5"], ["fold01", "2", "3.5"]]
    assert "Group <b>: 2 records in fold00, fold01" in page.inner_text("#leaks")
    assert page.locator("#samples img").count() == 4
    assert page.inner_text("#sought").startswith("Copies sought: byte-identical, resized")


def test_records_without_images(report, tmp_path):
    foldpack.write([{"age": 3}], tmp_path / "out")
    assert rows(report(tmp_path / "out"), "shards")[0][:2] == ["train unlabelled", "1"]


def test_other_peoples_records_are_sent_to_inspect(run, tmp_path):
    path = tfrecords.write(tmp_path / "a.tfrec", tfrecords.kaggle_records(2))
    assert "foldpack inspect" in run("report", path, "-o", tmp_path / "r.html", status=2).err


@pytest.mark.parametrize("values", [1, 31, 48, 64, 1024])
def test_even_whole_numbers_give_even_bars(values):
    bins = histogram(range(100, 100 + values))
    assert len({count for *_, count in bins}) == 1
    assert (bins[0][0], bins[-1][1], sum(b[2] for b in bins)) == (100, 99 + values, values)
