"""Whatever a source holds is written, rejected, or listed as unused."""

import json
import os
import random

import pytest

from foldpack.cli import main
from foldpack.records.errors import InputError
from tests.support import converting, oracle
from tests.support.photos import photo
from tests.support.sources import good, parse, read, rejects, table, touch, warnings


def unused(source):
    found = source.facts.unused
    return {os.path.basename(e): kind for e, kind in zip(found.entry, found.kind, strict=True)}


def test_images_that_no_row_names_are_counted(tmp_path):
    touch(tmp_path, *(f"{n}.jpg" for n in range(8)), "notes.txt", "deeper/8.jpg")
    path = table(tmp_path, "file_name,label\n0.jpg,a\n1,b\n2.JPG,a\n3.jpg,\n", "metadata.csv")
    unlisted = dict.fromkeys(["4.jpg", "5.jpg", "6.jpg", "7.jpg"], "unlisted")
    assert unused(read(path)) == unlisted | {"notes.txt": "other_file"}
    assert "left out 4 images that no row names" in warnings(read(path))
    for whole in (read(tmp_path), read(path, images=tmp_path)):
        assert "left out 5 images that no row names" in warnings(whole)


def test_the_search_for_them_skips_test_images_outputs_and_loops(tmp_path):
    touch(
        tmp_path, "a.jpg", "tests/t.jpg", "old/_commits/v0001.json", "old/v0001/x.jpg", ".git/b.jpg"
    )
    (tmp_path / "again").symlink_to(tmp_path)
    path = table(tmp_path, "image,label\na.jpg,cat\n")
    found = read(path, images=tmp_path, test_images=tmp_path / "tests")
    assert unused(found) == {".git": "other_file"}


def test_an_entry_that_cannot_be_read_costs_only_itself(tmp_path):
    touch(tmp_path, "cat/1.jpg", "dog/2.jpg", "dog/9.jpg")
    (tmp_path / "dog" / "7.jpg").symlink_to("7.jpg")
    (tmp_path / "dog" / "more").symlink_to("/nowhere")
    os.mkfifo(tmp_path / "dog" / "8.png")
    listed = "image,label\ncat/1.jpg,cat\ndog/2,dog\ndog/7.jpg,dog\ndog/8,dog\ndog/9.jpg,dog\n"
    for source in (read(tmp_path), read(table(tmp_path, listed, ".t.csv"))):
        assert len(good(source)) == 3
        bad = source.rows[source.rows.reject_kind != ""]
        assert list(bad.reject_kind) == ["unusable"] * 2
        assert ["circle" in bad.reason.iloc[0], "named pipe" in bad.reason.iloc[1]] == [True] * 2
        assert unused(source) == {"more": "unusable"}
        assert "a link to /nowhere" in warnings(source)


def test_lines_that_are_not_rows_are_listed(tmp_path):
    lines = ["Pets", "image,label", "a.jpg,cat", "# checked", "image,label", "#b.jpg,dog", "```"]
    source = parse(tmp_path, "\n".join([*lines, ""]))
    assert good(source) == {"a.jpg": "cat", "#b.jpg": "dog"}
    assert sorted(entry.split()[1] for entry in source.facts.unused.entry) == list("1457")
    assert source.facts.seen == 6


def test_comments_below_a_commented_header_are_not_rows(tmp_path):
    head = "#Image CLASS-ID KIND\n#CLASS-ID: 1:2 breeds\n#KIND: 1:Cat 2:Dog\n"
    body = "".join(f"pet_{n} {n % 2 + 1} 1\n" for n in range(10))
    source = parse(tmp_path, head + body, label_column="CLASS-ID")
    assert (len(good(source)), set(good(source).values()), rejects(source)) == (10, {"1", "2"}, {})


def test_ids_may_start_with_a_hash(tmp_path):
    assert good(parse(tmp_path, "id,label\n#1,cat\n#2,dog\n")) == {"#1": "cat", "#2": "dog"}


def test_a_conversion_lists_them_and_its_totals_add_up(tmp_path):
    for name in ("a", "b", "c", "=d"):
        (tmp_path / f"{name}.jpg").write_bytes(photo(name))
    path = table(tmp_path, "My pets\nimage,label\na.jpg,cat\nb.jpg,cat\nc.jpg,\n")
    result = converting.convert(path, tmp_path / "out", folds=2, max_bad=1)
    manifest = oracle.manifest(result.path)
    assert (manifest["seen"], manifest["records"], manifest["rejected"]) == (5, 2, 1)
    assert manifest["unused"] == {"skipped_line": 1, "unlisted": 1}
    assert "Seen and not used: 2 (1 skipped line, 1 unlisted)" in str(result)
    listed = oracle.table(tmp_path / "out" / "v0001" / "unused.csv")
    assert [line["reason"] for line in listed] == [
        "it lies above the table: 'My pets'",
        "no row names it",
    ]
    assert main(["verify", result.path]) == 0


FOLDERS = ["cat", "dog", "train", "test", "images", "masks", "fold_0", ".git", "x y", "zoë"]
FILES = ["{}.jpg", "{}.PNG", "{}.jpg", "{}.jpeg", "{}", "{}.txt", "._{}.jpg", "{}.xml"]


def mess(folder, chance):
    """Make a tree, and return each entry that a reader would meet in it."""
    places = [
        chance.sample(FOLDERS[: chance.choice([2, 4, 10])], chance.choice([1, 1, 2]))
        for _ in range(4)
    ]
    met = set()
    for number in range(chance.randrange(4, 25)):
        parts = [*chance.choice([*places * 5, []]), chance.choice(FILES).format(number)]
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        odd = [lambda p: p.symlink_to(p.name), lambda p: p.symlink_to("gone"), os.mkfifo]
        chance.choice([*odd, *[lambda p: p.write_bytes(b"image")] * 12])(path)
        met.add("/".join(parts[: parts.index(".git") + 1] if ".git" in parts else parts))
    return met


def test_every_entry_of_a_messy_folder_is_accounted_for(tmp_path, monkeypatch):
    converted = 0
    for seed in range(120):
        chance, folder = random.Random(seed), tmp_path / str(seed)
        met = mess(folder, chance)
        monkeypatch.chdir(folder)
        try:
            source = read(
                folder, path_pattern=chance.choice([None, None, "{label}/*", "**/{label}/*"])
            )
        except InputError:
            continue
        rows = source.rows
        ids = [
            "test/" * (o != "source") + n for o, n in zip(rows.origin, rows.image_name, strict=True)
        ]
        assert sorted([*ids, *source.facts.unused.entry]) == sorted(met), seed
        assert source.facts.seen == len(met), seed
        converted += 1
    assert converted > 50


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_every_line_of_a_messy_table_is_accounted_for(tmp_path, monkeypatch, form):
    converted = 0
    for seed in range(40):
        chance, folder = random.Random(seed), tmp_path / str(seed)
        there = {f"{n}.jpg" for n in range(12) if chance.random() < 0.8}
        touch(folder, *there)
        monkeypatch.chdir(folder)
        pairs = [
            (f"{chance.randrange(12)}.jpg", chance.choice(["a", "b", "b", ""])) for _ in range(10)
        ]
        if form == "csv":
            lines, noise = (
                list(map(",".join, pairs)),
                ["# a note", "image,label", "", ",", "Total,9"],
            )
        else:
            lines, noise = (
                [json.dumps({"image": i, "label": y}) for i, y in pairs],
                ["// a note", ""],
            )
        lines += chance.choices(noise, k=3)
        chance.shuffle(lines)
        header = ["image,label"] * (form == "csv")
        try:
            source = read(table(folder, "\n".join([*header, *lines, ""])))
        except InputError:
            continue
        left = source.facts.unused
        skipped = [int(entry.split()[1]) for entry in left.entry[left.kind == "skipped_line"]]
        filled = [n for n, line in enumerate(lines, len(header) + 1) if line.strip(",")]
        assert len(filled) == len(source.rows) + len(skipped), seed
        assert set(left.entry[left.kind == "unlisted"]) == there - {i for i, _ in pairs}, seed
        assert source.facts.seen == len(source.rows) + len(left), seed
        converted += 1
    assert converted > 30
